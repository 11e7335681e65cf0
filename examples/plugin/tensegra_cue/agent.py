"""The least that can remember: a leaky sum of what it has seen."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from tensegra.rollout import Context, Contract, Decision, Observation, Site, Spec
from tensegra.workspace import Proposer


@dataclass(frozen=True)
class LeakyConfig:
    width: int = 32


class LeakyAgent(nn.Module):
    contract = Contract(inputs=("token features",), priors=("memory decays exponentially",))
    sites = (Site.WORKSPACE,)

    def __init__(self, spec: Spec, config: LeakyConfig) -> None:
        super().__init__()
        self.embed = nn.Linear(spec.features, config.width, bias=False)
        self.keep = nn.Parameter(torch.linspace(0, 4, config.width))
        self.proposer = Proposer(spec, config.width)
        self.value = nn.Linear(config.width, 1)

    def act(self, observation: Observation, memory: Tensor | None, context: Context) -> Decision:
        state = self.embed(observation.features)
        if memory is not None:
            state = state + self.keep.sigmoid() * memory
        state = context.site(Site.WORKSPACE, state)
        policy = replace(self.proposer(state, observation), value=self.value(state[:, 0])[:, 0])
        action, conclusions = policy.choose(context.uniform if context.explore else None)
        return Decision(action, memory=state, conclusions=conclusions, policy=policy)

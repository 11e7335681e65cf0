"""What the injections are made of: their labels, and ways to change what an agent is given and what it does."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tensegra.agents import WorkspaceAgent
from tensegra.registry import Kind, build
from tensegra.rollout import Action, Agent, Context, Decision, Observation, Returns

PROGRAM, WORKFLOW = (build(Kind.ENVIRONMENT, {"name": name}) for name in ("program", "workflow"))
"""The shipped agents' environments, which name their operations and, as `NamesFeatures`, their columns."""


@dataclass(frozen=True)
class Injection:
    """One way to plant a fault, and the group that says whether it influenced the audit."""

    fault: str
    group: str
    plant: Callable[[WorkspaceAgent], Agent]
    """It may change the agent that it is given."""

    @property
    def name(self) -> str:
        return self.plant.__name__

    @property
    def checkpoint(self) -> str:
        return "builtin:workflow" if self.fault == "stale_dependency" else "builtin:program"


def injects(fault: str, group: str) -> Callable[[Callable[[WorkspaceAgent], Agent]], Injection]:
    """Makes an `Injection` of the function that plants it."""
    return lambda plant: Injection(fault, group, plant)


class Edited:
    """The agent, with code of ours before it or after it."""

    def __init__(
        self,
        agent: WorkspaceAgent,
        *,
        returns: Callable[[Returns, Context], Returns] | None = None,
        action: Callable[[Action, Observation, Context], Action] | None = None,
    ) -> None:
        self.agent, self.returns, self.action = agent, returns, action
        self.contract, self.sites = agent.contract, agent.sites

    def act(self, observation: Observation, memory: Any, context: Context) -> Decision:
        if self.returns is not None and observation.returns is not None:
            observation = replace(observation, returns=self.returns(observation.returns, context))
        decision = self.agent.act(observation, memory, context)
        if self.action is None:
            return decision
        return replace(decision, action=self.action(decision.action, observation, context))


class Shadowed:
    """The workspace takes in every return, and the actions come from another that does not."""

    def __init__(self, agent: WorkspaceAgent, shadow: Agent) -> None:
        self.agent, self.shadow, self.contract, self.sites = agent, shadow, agent.contract, agent.sites

    def act(self, observation: Observation, memory: Any, context: Context) -> Decision:
        own, other = memory or (None, None)
        informed = self.agent.act(observation, own, context)
        decision = self.shadow.act(observation, other, replace(context, site=lambda _, value: value))
        return replace(decision, memory=(informed.memory, decision.memory))


def has(observation: Observation, *features: str) -> Tensor:
    """The tokens of a program that have any of these features, such as the symbol `if`."""
    return observation.features[..., [PROGRAM.feature_names.index(name) for name in features]].sum(-1) > 0


def operands_of(observation: Observation) -> Tensor:
    """Each token's operands in a program, as the public keys and graph give them; -1 where there is none."""
    graph, keys = observation.graph, observation.keys
    assert graph is not None
    assert keys is not None
    token = (graph.keys @ keys.mT).argmax(-1)
    row, edge = graph.weight.nonzero().unbind(1)
    at = row, token[row, graph.source[row, edge]], graph.relation[row, edge]
    return torch.full((*keys.shape[:2], 3), -1).index_put(at, token[row, graph.target[row, edge]])


def with_first(action: Action, first: Tensor, where: Tensor) -> Action:
    first = first.where(where, action.operands[..., 0])
    return replace(action, operands=torch.stack([first, action.operands[..., 1]], -1))

"""Counterfactual branches: an episode played again with one choice changed, and all of its luck the same."""

from dataclasses import dataclass, replace
from functools import partial

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched, take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout import Action, Agent, Env, Episodes, Microstep, Moment, Site, rollout
from tensegra.workspace import Policy
from tensegra.workspace.gates import NEVER

_BRANCHES_AT_ONCE = 128


@batched
class Deviations:
    """In `episode`, at `microstep`, `candidate` takes the operation `other` in place of `chosen`."""

    episode: Int64[Tensor, " branch"]
    microstep: Int64[Tensor, " branch"]
    candidate: Int64[Tensor, " branch"]
    chosen: Int64[Tensor, " branch"]
    other: Int64[Tensor, " branch"]


@dataclass(frozen=True)
class Trunk:
    """A batch of greedy episodes, from which branches leave."""

    episodes: Episodes
    rows: Bool[Tensor, "time batch candidate"]
    """The candidates that are present, in the episodes that are live."""
    operation: Int64[Tensor, "time batch candidate"]
    logits: Float[Tensor, "time batch candidate operation"]
    metrics: dict[str, Tensor]

    def deviations(self) -> Deviations:
        """Every single change that the public rules allowed."""
        others = self.operation[..., None] != torch.arange(self.logits.shape[-1])
        microstep, episode, candidate, other = (others & self.rows[..., None] & (self.logits > NEVER)).nonzero().T
        return Deviations(episode, microstep, candidate, self.operation[microstep, episode, candidate], other)


@torch.no_grad()
def grow(env: Env, agent: Agent, episodes: Episodes, halting: Strategy | None) -> Trunk:
    """Play the episodes greedily, and keep what a branch or a replay needs."""
    kept: list[tuple[Tensor, Tensor, Tensor]] = []

    def keep(step: Microstep) -> None:
        if not isinstance(policy := step.decision.policy, Policy):
            raise InputError(f"branches need a Policy in each decision, and {type(agent).__name__} gives none")
        kept.append((policy.present.cpu() & step.moment.live[:, None], step.action.operation, policy.operation.cpu()))

    metrics = rollout(env, agent, episodes, halting=halting, watch=keep).metrics
    rows, operation, logits = map(torch.stack, zip(*kept, strict=True))
    return Trunk(episodes, rows, operation, logits, metrics)


@torch.no_grad()
def contrasts(
    env: Env, agent: Agent, trunk: Trunk, deviations: Deviations, halting: Strategy | None
) -> dict[str, Tensor]:
    """Each metric of each branch, less that of its trunk. After its deviation, a branch is greedy again.

    A branch is replayed from the start of its episode, so neither the state nor the agent's memory has to be copied.
    """
    # A batch runs as long as its longest episode and is as wide as its widest, so like goes with like.
    size = trunk.rows.sum((0, 2))
    order = size[deviations.episode].argsort(stable=True)
    parts = []
    for rows in order.split(_BRANCHES_AT_ONCE):
        some = take(deviations, rows)
        changed = {Site.PROPOSAL.value: partial(_deviate, some)}
        parts.append(rollout(env, agent, take(trunk.episodes, some.episode), halting=halting, interventions=changed))
    return {
        name: torch.cat([part.metrics[name] for part in parts])[order.argsort()] - own[deviations.episode]
        for name, own in trunk.metrics.items()
    }


def _deviate(deviations: Deviations, action: Action, moment: Moment) -> Action:
    (now,) = (deviations.microstep == moment.microstep).nonzero(as_tuple=True)
    at = (now, deviations.candidate[now])
    return replace(action, operation=action.operation.index_put(at, deviations.other[now]))

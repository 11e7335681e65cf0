"""Counterfactual branches: an episode played again with one choice changed, and all of its luck the same."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor, nn

from tensegra.batches import batched, move, take
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout import Agent, Context, Decision, Env, Episodes, Microstep, Observation, Site, rollout
from tensegra.rollout.loop import context_at, device_of
from tensegra.workspace import Policy
from tensegra.workspace.gates import NEVER

_BRANCHES_AT_ONCE = 128


def steered(context: Context, choose: Callable[[Tensor], Tensor]) -> Context:
    """A context in which an agent takes the operations that `choose` gives for its logits.

    Steering its policy, not its action, lets an agent that remembers its moves remember the ones that were made.
    """

    def site(name: str, value: Any) -> Any:
        value = context.site(name, value)
        if name != Site.POLICY:
            return value
        taken = choose(value.operation)[..., None]
        return replace(value, operation=torch.full_like(value.operation, NEVER).scatter(-1, taken, 0.0))

    return replace(context, site=site, explore=False)


class Shadow:
    """The anchor, following the moves of another agent through one rollout, with a memory of its own."""

    def __init__(self, anchor: Agent) -> None:
        self.anchor, self.memory = anchor, None

    @torch.no_grad()
    def __call__(self, step: Microstep) -> Int64[Tensor, "batch candidate"]:
        """What it would have chosen."""
        own: list[Tensor] = []

        def follow(logits: Tensor) -> Tensor:
            own.append(logits.argmax(-1))
            return step.decision.action.operation

        context = context_at(step.moment.episodes, step.moment.microstep, device_of(self.anchor), explore=True)
        self.memory = self.anchor.act(step.observation, self.memory, steered(context, follow)).memory
        return own[0]


@batched
class Deviations:
    """In `episode`, at `microstep`, `candidate` takes the operation `other` in place of `chosen`."""

    episode: Int64[Tensor, " branch"]
    microstep: Int64[Tensor, " branch"]
    candidate: Int64[Tensor, " branch"]
    chosen: Int64[Tensor, " branch"]
    other: Int64[Tensor, " branch"]
    sweeping: Bool[Tensor, " branch"]
    """From then on, so does every candidate of its sort: one that would choose the same, and has the same features set.

    A check may be needless only because others still make theirs. No single change shows that dropping all is unsafe.
    """


@dataclass(frozen=True)
class Trunk:
    """A batch of greedy episodes, from which branches leave."""

    episodes: Episodes
    rows: Bool[Tensor, "time batch candidate"]
    """The candidates that are present, in the episodes that are live."""
    operation: Int64[Tensor, "time batch candidate"]
    allowed: Bool[Tensor, "time batch candidate operation"]
    features: Float[Tensor, "time batch candidate feature"]
    anchored: Int64[Tensor, "time batch candidate"]
    """The operation that the anchor would have taken."""
    metrics: dict[str, Tensor]

    def deviations(self) -> Deviations:
        """Every single change that the public rules allowed."""
        others = self.operation[..., None] != torch.arange(self.allowed.shape[-1])
        microstep, episode, candidate, other = (others & self.rows[..., None] & self.allowed).nonzero().T
        chosen = self.operation[microstep, episode, candidate]
        return Deviations(episode, microstep, candidate, chosen, other, torch.zeros_like(other, dtype=torch.bool))


@torch.no_grad()
def grow(env: Env, agent: Agent, anchor: Agent, episodes: Episodes, halting: Strategy | None) -> Trunk:
    """Play the episodes greedily, and keep what a branch needs."""
    kept: list[tuple[Tensor, ...]] = []
    shadow = Shadow(anchor)

    def keep(step: Microstep) -> None:
        if not isinstance(policy := step.decision.policy, Policy) or Site.POLICY not in agent.sites:
            raise InputError(f"branches need a Policy at the site {Site.POLICY}, and {type(agent).__name__} has none")
        rows = policy.present & move(step.moment.live, policy.present.device)[:, None]
        allowed = policy.operation > NEVER
        kept.append((rows, step.action.operation, allowed, step.observation.features, shadow(step)))

    metrics = rollout(env, agent, episodes, halting=halting, watch=keep).metrics
    rows, operation, allowed, features, anchored = (torch.stack(column).cpu() for column in zip(*kept, strict=True))
    return Trunk(episodes, rows, operation, allowed, features, anchored, metrics)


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
        parts.append(rollout(env, _Deviant(agent, some), take(trunk.episodes, some.episode), halting=halting))
    return {
        name: torch.cat([part.metrics[name] for part in parts])[order.argsort()] - own[deviations.episode]
        for name, own in trunk.metrics.items()
    }


class _Deviant(nn.Module):
    """The agent, with one choice changed in each episode.

    The change holds for as long as its candidate looks the same, because a policy that had learned it would repeat it.
    Tried only once, an operation that does nothing would look harmless, and the policy would learn to stall.
    """

    def __init__(self, agent: Agent, deviations: Deviations) -> None:
        super().__init__()
        self.agent, self.contract, self.sites = agent, agent.contract, agent.sites
        self.deviations = move(deviations, device_of(agent))

    def act(self, observation: Observation, memory: Any, context: Context) -> Decision:
        own, held, looks = memory or (None, None, None)
        change, features, other = self.deviations, observation.features, self.deviations.other[:, None]
        itself = torch.arange(features.shape[1], device=features.device) == change.candidate[:, None]
        begun, now = (change.microstep < context.microstep)[:, None], (change.microstep == context.microstep)[:, None]
        seen = features.take_along_dim(change.candidate[:, None, None], 1)
        looks = seen if looks is None else looks.where(begun[..., None], seen)
        held = now if held is None else now | (held & (seen == looks).all(2))
        swept = change.sweeping[:, None] & (begun | now) & (features.bool() == looks.bool()).all(2)

        def choose(logits: Tensor) -> Tensor:
            greedy, allowed = logits.max(-1).indices, logits.take_along_dim(other[..., None], 2)[..., 0] > NEVER
            return other.where(((held & itself) | (swept & (greedy == change.chosen[:, None]))) & allowed, greedy)

        decision = self.agent.act(observation, own, steered(context, choose))
        return replace(decision, memory=(decision.memory, held, looks))

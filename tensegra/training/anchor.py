"""The fixed anchor, and the lesson that draws a policy away from it only as far as the evidence pays for."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Int64
from torch import Tensor
from torch.nn.functional import softplus

from tensegra.batches import detach, move
from tensegra.rollout import Agent, Context, Microstep, Site
from tensegra.rollout.loop import context_at, device_of
from tensegra.workspace import Policy
from tensegra.workspace.gates import NEVER

# Margins are soft, so a costly mistake is felt well before the greedy choice tips over to it.
_TEMPERATURE = 2.0
# Stakes are cut off here, so that the gravest do not drown all the others.
_HEAVIEST = 50.0

Worth = Callable[[Tensor, Tensor], Tensor]
"""From rows of features and the anchor's choices, to what each operation is worth."""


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


class Lesson:
    """Ranks each candidate's best operation above every other, with the weight of what is at stake between them.

    Until the network can tell a safe case from a risky one, the heavier stake keeps it to the safe choice in both.
    """

    def __init__(self, anchor: Agent, worth: Worth, window: int, descend: Callable[[Tensor], None]) -> None:
        self.shadow, self.worth, self.window, self.descend = Shadow(anchor), worth, window, descend
        self.microsteps = self.learned = 0
        self.losses: list[Tensor] = []
        self.totals: list[Tensor] = []

    def score(self, step: Microstep) -> None:
        policy: Policy = step.decision.policy
        anchored, live = self.shadow(step), move(step.moment.live, policy.present.device)
        rows, allowed = policy.present & live[:, None], policy.operation > NEVER
        worth = self.worth(step.observation.features.flatten(0, 1), anchored.flatten()).view_as(allowed)
        most, best = worth.masked_fill(~allowed, -torch.inf).max(-1, keepdim=True)
        stakes = (most - worth).clamp(max=_HEAVIEST).where(allowed & rows[..., None], 0)
        lead = policy.operation - policy.operation.gather(-1, best)
        own = 0 if policy.self_supervised is None else (policy.self_supervised * live).sum()
        self.losses.append((stakes * softplus(lead / _TEMPERATURE)).sum() + own)
        departed = (policy.operation.argmax(-1) != anchored) & rows
        self.totals.append(torch.stack([self.losses[-1].detach(), departed.sum()]))
        self.microsteps += int(step.moment.live.sum())

    def carry(self, memory: Any) -> Any:
        # Counted in live episodes, so that the few long ones at the end of a batch get no noisy step of their own.
        if self.microsteps - self.learned < self.window:
            return memory
        self.descend(torch.stack(self.losses).sum() / self.window)
        self.losses, self.learned = [], self.microsteps
        return detach(memory)

    def finish(self) -> dict[str, float]:
        """Learn from what is left, and give the figures for each microstep."""
        if self.losses:
            self.descend(torch.stack(self.losses).sum() / self.window)
        loss, departures = (torch.stack(self.totals).sum(0) / self.microsteps).tolist()
        return {"loss/target": loss, "anchor/departures": departures}

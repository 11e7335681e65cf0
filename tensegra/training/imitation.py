"""On-policy imitation: the learner acts, and the oracle labels every state that it reaches."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Bool
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from tensegra.batches import move
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.rollout import Action, Agent, Env, Episodes, Labels, Microstep, Moment, Oracle, Site, rollout
from tensegra.workspace import Policy


@dataclass(frozen=True)
class Imitation:
    """An untrained agent never gets far, so at first the oracle also drives some episodes."""

    guided: float = 0.5
    """The share of training over which the oracle's share of the episodes falls from all to none."""
    report_weight: float = 0.1
    """The weight of the read-out's loss. The other heads have weight 1."""

    def __post_init__(self) -> None:
        if not 0 <= self.guided <= 1:
            raise InputError(f"guided must be between 0 and 1, got {self.guided}")
        if not self.report_weight >= 0:
            raise InputError(f"report_weight must not be negative, got {self.report_weight}")

    def supervision(self, env: Env) -> tuple[str, ...]:
        spec = env.spec
        heads = {
            "operation": True,
            "operands": spec.arity,
            "type fit": spec.arity and spec.gated,
            "readiness": spec.gated,
            "stopping": spec.stoppable,
            "each token's entity": spec.key_width,
            "the read-out": spec.reports and self.report_weight,
            f"hints ({', '.join(spec.hints)})": spec.hints,
        }
        labelled = ", ".join(head for head, used in heads.items() if used)
        driven = f"the oracle drives a falling share of episodes in the first {self.guided:.0%} of training"
        return (f"oracle labels at every microstep for: {labelled}", *((driven,) if self.guided else ()))

    def update(
        self,
        env: Env,
        agent: Agent,
        episodes: Episodes,
        halting: Strategy | None,
        progress: float,
        descend: Callable[[Tensor], None],
    ) -> dict[str, float]:
        if not isinstance(env, Oracle):
            raise InputError(f"imitation needs an oracle, and {type(env).__name__} has none")
        driven = episodes.uniform("guided") * self.guided > progress
        lesson = _Lesson(env, driven)
        trajectory = rollout(
            env, agent, episodes, halting=halting, interventions={Site.PROPOSAL: lesson.guide}, watch=lesson.score, training=True
        )
        losses = {head: lesson.totals[head] / lesson.counts[head].clamp(min=1) for head in lesson.totals}
        descend(torch.stack([loss * (self.report_weight if head == "report" else 1) for head, loss in losses.items()]).sum())
        figures = {f"loss/{head}": loss.item() for head, loss in losses.items()}
        return figures | {"microsteps": trajectory.metrics["microsteps"].mean().item()}


class _Lesson:
    """Labels each microstep of one rollout, and adds up each head's loss."""

    def __init__(self, oracle: Oracle, driven: Bool[Tensor, " batch"]) -> None:
        self.oracle, self.driven = oracle, driven
        self.totals: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))
        self.counts: dict[str, Tensor] = defaultdict(lambda: torch.zeros(()))

    def guide(self, action: Action, moment: Moment) -> Action:
        self.labels = self.oracle.labels(moment.state)
        if not self.driven.any():
            return action

        def mixed(taught: Tensor | None, own: Tensor | None) -> Tensor | None:
            if taught is None or own is None:
                return own
            return torch.where(self.driven.view(-1, *[1] * (own.ndim - 1)), taught, own)

        teacher = vars(self.labels.action())
        return Action(**{name: mixed(teacher[name], own) for name, own in vars(action).items()})  # type: ignore[arg-type]

    def score(self, step: Microstep) -> None:
        policy: Policy = step.decision.policy
        labels, live = move((self.labels, step.moment.live), policy.present.device)
        for head, losses, counted in head_losses(policy, labels, live):
            self.totals[head] = self.totals[head] + (losses * counted).sum()
            self.counts[head] = self.counts[head] + counted.sum()


def head_losses(policy: Policy, labels: Labels, live: Bool[Tensor, " batch"]) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each head's name, its losses, and a mask of those that count.

    Readiness and hints are summed over an episode's candidates, not averaged: one wrong candidate spoils the episode.
    """
    rows = policy.present & live[:, None]
    yield "operation", *_classes(policy.operation, labels.operation, rows)
    yield "readiness", -policy.gate.log_prob(labels.ready), live
    if policy.pointer is not None:
        yield "operands", -policy.pointer.log_prob(labels.operands), rows[..., None] & (labels.operands >= 0)
    if policy.fit is not None and labels.fit is not None:
        yield "fit", _binary(policy.fit, labels.fit > 0), rows & (labels.fit >= 0)
    if policy.stop is not None and labels.stop is not None:
        yield "stop", _binary(policy.stop, labels.stop), live
    if policy.report is not None and labels.report is not None:
        yield "report", *_classes(policy.report, labels.report, rows)
    if policy.hints is not None and labels.hints is not None:
        yield "hints", (_binary(policy.hints, labels.hints).mean(2) * rows).sum(1), live
    if labels.entity is not None:
        for logits in policy.grounding:
            yield "grounding", *_classes(logits, labels.entity, rows)
    if policy.self_supervised is not None:
        yield "self_supervised", policy.self_supervised, live


def _classes(logits: Tensor, target: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    losses = cross_entropy(logits.flatten(0, 1), target.flatten(), ignore_index=-1, reduction="none")
    return losses.view_as(target), rows & (target >= 0)


def _binary(logits: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, target.to(logits), reduction="none")

"""DAgger: the learner acts, and the oracle labels every state that it reaches."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Bool
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from tensegra.batches import move
from tensegra.errors import InputError
from tensegra.halting import Strategy
from tensegra.options import POSITIVE, SHARE, check_ranges
from tensegra.rollout import Action, Agent, Env, Episodes, Labels, Microstep, Moment, Oracle, Site, Split, rollout
from tensegra.rollout.declarations import LabelsOnDevice
from tensegra.training.algorithm import Setup, binds_nothing
from tensegra.training.window import Window
from tensegra.workspace import Policy
from tensegra.workspace.gates import NEVER

# These heads have a label on nearly every row at every microstep, and are easy. The others have weight 1.
_WEIGHTS = {"operation": 0.1, "operands": 0.3, "report": 0.2, "grounding": 0.5}


@dataclass(frozen=True)
class Imitation:
    """Online DAgger, with truncated backpropagation through time. It needs an environment that is an `Oracle`.

    An untrained agent never gets far, so at first the oracle also drives some episodes. No old episode is replayed.
    """

    guided: float = 0.5
    """The share of training over which the oracle's share of the episodes falls from all to none."""
    window: int = 3
    """Microsteps between gradient steps. No gradient reaches further back, so longer memories need labels."""
    temperature: float = 4.0
    """Where the oracle gives each operation's regret, the target is `softmax(-regret / temperature)`."""

    def __post_init__(self) -> None:
        check_ranges(self, guided=SHARE, window=POSITIVE, temperature=POSITIVE)

    def check_setup(self, setup: Setup) -> None:
        setup.require_policy()
        if not isinstance(setup.env, Oracle):
            raise InputError(f"imitation needs an oracle, and {type(setup.env).__name__} has none")

    def supervision(self, env: Env) -> tuple[str, ...]:
        spec = env.spec
        heads = {
            "the operation (with each one's regret, where the oracle knows it)": True,
            "operands": spec.arity,
            "type fit": spec.arity and spec.gated,
            "readiness": spec.gated,
            "stopping": spec.stoppable,
            "each token's entity": spec.key_width and _labels_entities(env),
            "the read-out": spec.reports,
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
        assert isinstance(env, Oracle)
        window = Window(self.window, len(episodes), descend, _WEIGHTS)
        imitating = _ImitationLoss(env, self, progress, window)
        rollout(
            env,
            agent,
            episodes,
            halting=halting,
            interventions={Site.PROPOSAL: imitating.guide},
            watch=imitating.score,
            carry=window.carry,
            training=True,
            narrow=True,
            on_device=isinstance(env, LabelsOnDevice) and env.labels_on_device,
        )
        return window.finish()


def _labels_entities(env: Env) -> bool:
    first = Episodes.range(1, split=Split.TRAIN)
    return not isinstance(env, Oracle) or env.labels(env.reset(first)).entity is not None


class _ImitationLoss:
    """Labels each microstep of one rollout, and adds its losses to the window."""

    def __init__(self, oracle: Oracle, config: Imitation, progress: float, window: Window) -> None:
        self.oracle, self.config, self.progress, self.window = oracle, config, progress, window

    def guide(self, action: Action, moment: Moment) -> Action:
        self.labels = self.oracle.labels(moment.state)
        if self.progress >= self.config.guided:
            return action
        driven = move(moment.episodes.uniform("guided") * self.config.guided > self.progress, action.commit.device)

        def mixed(taught: Tensor | None, own: Tensor | None) -> Tensor | None:
            if taught is None or own is None:
                return own
            return torch.where(driven.view(-1, *[1] * (own.ndim - 1)), taught, own)

        teacher = vars(self.labels.action())
        return Action(**{name: mixed(teacher[name], own) for name, own in vars(action).items()})  # type: ignore[arg-type]

    def score(self, step: Microstep) -> None:
        policy: Policy = step.decision.policy
        labels, live = self.labels, step.moment.live
        if labels.entity is None and not (self.progress or step.moment.microstep) and binds_nothing(policy):
            warnings.warn(
                f"{type(self.oracle).__name__}.labels gives no Labels.entity, so the agent cannot learn to bind tokens "
                "to entities, and reads no edge of the graph; label each token's entity",
                stacklevel=1,
            )
        if not policy.present.is_cpu:
            labels, live = move((labels, live), policy.present.device)
        heads = head_losses(policy, labels, live, self.config.temperature)
        self.window.add(((head, (losses * counted).sum()) for head, losses, counted in heads), step.moment.live)


def head_losses(
    policy: Policy, labels: Labels, live: Bool[Tensor, " batch"], temperature: float
) -> Iterator[tuple[str, Tensor, Tensor]]:
    """Each head's name, its losses, and a mask of those that count."""
    rows = policy.present & live[:, None]
    if labels.regret is None:
        yield "operation", *_classes(policy.operation, labels.operation, rows)
    else:
        yield "regret", regret_loss(policy.operation, labels.regret / temperature), rows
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


def regret_loss(logits: Tensor, regret: Tensor) -> Tensor:
    """The loss against soft targets that are made from the oracle's regrets.

    One label would count a near tie as a blunder. This target ranks every available operation by what it loses.
    """
    target = (-regret).masked_fill(logits <= NEVER, NEVER).log_softmax(-1)
    gap = logits.log_softmax(-1) - target
    # Both directions of the divergence: the reverse one charges for probability on a costly mistake by its cost.
    return ((logits.softmax(-1) - target.exp()) * gap).sum(-1)


def _binary(logits: Tensor, target: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, target.to(logits), reduction="none")

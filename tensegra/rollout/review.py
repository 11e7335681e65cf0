"""Judging decisions and repairing them: by an oracle's labels alone, or by an environment that knows more."""

from dataclasses import replace
from enum import StrEnum
from typing import Any, Protocol, runtime_checkable

import torch
from jaxtyping import Bool, Float, Int64
from torch import Tensor

from tensegra.batches import batched
from tensegra.rollout.env import Labels, Oracle, Spec
from tensegra.rollout.messages import Action, Observation

_TIE = 1e-4
"""An operation whose regret is no more than this is as good as the oracle's."""


@batched
class Need:
    """The return on which each candidate's decision turns, whether it decides well or badly."""

    source: Int64[Tensor, "batch candidate"]
    """The candidate that it came back to, or is `awaited` at; -1 where the decision needs none."""
    reader: Int64[Tensor, "batch candidate"]
    """The candidate that must act on it. That is this one, unless this one waits to be told."""
    content: Float[Tensor, "batch candidate content"]
    other: Float[Tensor, "batch candidate content"]
    """A return that calls for another action: for the one that the agent took, if any does."""
    explains: Bool[Tensor, "batch candidate"] | None = None
    """False where no return at all would have called for what it did, so that ignoring one is not its fault."""
    in_view: Bool[Tensor, "batch candidate"] | None = None
    """It is a constant and no return: its content is among the source's own features, so it cannot be lost."""
    unprobed: Bool[Tensor, "batch candidate"] | None = None
    """It is not of the kind that a probe is fitted on, so it is lost only if `other` leaves the same workspace."""
    columns: Int64[Tensor, "batch candidate content"] | None = None
    """Which of the source's features hold a content that is `in_view`. By default, the last ones."""
    awaited: Bool[Tensor, "batch candidate"] | None = None
    """It has not arrived, and the candidate acted as if it had. Such a return is `unprobed` too."""

    def show_other(self, observation: Observation, row: int, candidate: int, *, deciding: bool = False) -> bool:
        """Write `other` over what this decision needs, in place. Returns whether the observation held it.

        A return that is `awaited` is made to arrive, and only if the candidate is `deciding` at this microstep.
        """
        at, returns = (row, candidate), observation.returns
        source, other = int(self.source[at]), self.other[at]
        if self.in_view is not None and self.in_view[at]:
            columns = torch.arange(-len(other), 0) if self.columns is None else self.columns[at]
            observation.features[row, source, columns] = other.to(observation.features)
            return True
        if returns is not None and deciding and self.awaited is not None and self.awaited[at]:
            returns.arrived[row, source] = True
        if returns is None or not returns.arrived[row, source]:
            return False
        returns.content[row, source] = other
        return True


@batched
class Review:
    """One microstep's decisions, judged. A test that has no meaning in the environment is None."""

    wrong: Bool[Tensor, "batch candidate"]
    """It did what the oracle would not have, and harm could come of it."""
    omitted: Bool[Tensor, "batch candidate"]
    """It left undone what the oracle would have done. If it does that later, this was only a delay."""
    stale: dict[str, Tensor] | None = None
    """It relied on an inapplicable record: a mask for each way in which one can be so."""
    need: Need | None = None
    early: Bool[Tensor, "batch candidate"] | None = None
    """The operation and operands are right, but they or the evidence for them are not yet there."""
    misbound: Bool[Tensor, "batch candidate"] | None = None
    unsettled: Bool[Tensor, "batch candidate"] | None = None
    """The oracle only waits or checks here, so a repair goes on at the next microstep. With None, none does."""
    stops: Bool[Tensor, "batch candidate"] | None = None
    """Whether to end the episode is part of this candidate's decision."""
    needless: Bool[Tensor, "batch candidate"] | None = None
    """It committed where there was nothing left to do, so that no wait would have made that right."""


@batched
class Blame:
    """Where a failed episode went wrong, in hindsight. Deviations anywhere else were harmless."""

    since: Int64[Tensor, "batch candidate"]
    """From this microstep on, what the candidate did wrong is to blame; -1 if nothing is."""
    undone: Bool[Tensor, "batch candidate"]
    """What the candidate has still left undone is to blame."""
    order: Int64[Tensor, "batch candidate"] | None = None
    """Of candidates that err at one microstep, the one with the least erred first. With None, they erred together."""


@runtime_checkable
class Reviewer(Oracle, Protocol):
    """An environment that knows more of a deviation from its oracle than that it is one."""

    def review(self, state: Any, action: Action) -> Review:
        """Judge an action in the state in which it was taken."""

    def blame(self, state: Any) -> Blame:
        """From the state in which an episode ended."""


class Repair(StrEnum):
    """The one part of a decision that is made as the oracle would make it. The others stay the agent's."""

    OPERATION = "operation"
    OPERANDS = "operands"
    WAIT = "wait"
    """A commit is withheld. None is added."""
    COMMIT = "commit"
    """The agent's own proposal is committed."""
    GO_ON = "go_on"
    """A stop is withheld."""
    STOP = "stop"
    GROUND = "ground"
    """The candidate, and the tokens that it reads, are bound to their entities. That is no part of the action."""
    BIND = "bind"
    """A commit is added, with the oracle's operands. Like the next, it supplies a step of which nothing was done."""
    INSERT = "insert"
    """Where the agent answers a step too soon, that step is taken first. Only a `Repairer` can make this one."""


@runtime_checkable
class Repairer(Protocol):
    """An oracle for which a decision's parts are not an `Action`'s fields, as when a move names its operands."""

    def repaired(self, state: Any, action: Action, repair: Repair, policy: Any) -> Action:
        """The action with that part put right at every candidate. `policy` is the agent's, or None."""


def repaired(oracle: Oracle, spec: Spec, state: Any, action: Action, repair: Repair, policy: Any = None) -> Action:
    """The environment's own repair, or else that of one field by its labels."""
    if isinstance(oracle, Repairer):
        return oracle.repaired(state, action, repair, policy)
    return relabelled(oracle.labels(state), spec, action, repair)


def relabelled(labels: Labels, spec: Spec, action: Action, repair: Repair) -> Action:
    """Write the labels over one field. Where there is no label, the agent's choice stands."""
    if repair in (Repair.GROUND, Repair.INSERT):
        return action
    if repair is Repair.BIND:
        operands = relabelled(labels, spec, action, Repair.OPERANDS).operands
        operands = operands.where((labels.ready & ~action.commit)[..., None], action.operands)
        return replace(action, operands=operands, commit=action.commit | labels.ready)
    if repair in (Repair.WAIT, Repair.COMMIT):
        commit = action.commit & labels.ready if repair is Repair.WAIT else action.commit | labels.ready
        return replace(action, commit=commit)
    if repair in (Repair.GO_ON, Repair.STOP):
        if action.stop is None:
            return action
        stop = torch.zeros_like(action.stop) if labels.stop is None else labels.stop
        return replace(action, stop=action.stop & stop if repair is Repair.GO_ON else action.stop | stop)

    arities = torch.tensor(spec.operand_counts)

    def takes(operation: Tensor) -> Tensor:
        return torch.arange(action.operands.shape[-1]) < arities[operation.clamp(0, len(arities) - 1), None]

    if repair is Repair.OPERANDS:
        known = takes(action.operation) & (labels.operands >= 0)
        return replace(action, operands=labels.operands.where(known, action.operands))
    operation = labels.operation.where(labels.operation >= 0, action.operation)
    # An operation of another arity brings the operands that the agent's had no place for, or drops them.
    shared = takes(operation) == takes(action.operation)
    return replace(action, operation=operation, operands=action.operands.where(shared, labels.operands))


def judge(env: Oracle, state: Any, action: Action) -> Review:
    """The environment's own review, or else what its labels tell."""
    return env.review(state, action) if isinstance(env, Reviewer) else compare(env.labels(state), action)


def deviates(labels: Labels, action: Action) -> Bool[Tensor, "batch candidate"]:
    """Where the oracle would have done otherwise, whether or not harm comes of it."""
    review = compare(labels, action)
    return review.wrong | review.omitted


def compare(labels: Labels, action: Action) -> Review:
    """What the labels alone can tell."""
    differs = (action.operation != labels.operation) & (labels.operation >= 0)
    if labels.regret is not None:
        differs &= labels.regret.gather(2, action.operation[..., None])[..., 0] > _TIE
    misbound = action.commit & (differs | ((action.operands != labels.operands) & (labels.operands >= 0)).any(-1))
    early, omitted = action.commit & ~labels.ready & ~misbound, labels.ready & ~action.commit
    stops = None
    if labels.stop is not None and action.stop is not None:  # Stopping is put down to the first candidate.
        stops = (torch.arange(early.shape[1]) == 0).expand_as(early)
        early = early | (stops & (action.stop & ~labels.stop)[:, None] & ~misbound)
        omitted = omitted | (stops & (labels.stop & ~action.stop)[:, None])
    binds = action.operands.shape[-1] > 0
    return Review(misbound | early, omitted, early=early, misbound=misbound if binds else None, stops=stops)

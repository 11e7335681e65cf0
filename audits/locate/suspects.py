"""A close look at an error: what was done, what the oracle would have done, and which repairs would change it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from tensegra.rollout import Action, Decision, Intervention, Microstep, Oracle, Review
from tensegra.rollout.review import Repair, judge, repaired
from tensegra.runs import Subject

from .errors import Error
from .playing import PolicyReader, chosen, play


@dataclass(frozen=True)
class Needed:
    """The return on which a decision turned."""

    source: int
    reader: int
    content: Float[Tensor, " content"]
    other: Float[Tensor, " content"]
    in_view: bool
    unprobed: bool


@dataclass(frozen=True)
class Suspect:
    """One candidate's decision at one microstep."""

    step: Microstep
    row: int
    candidate: int
    oracle: Action
    review: Review
    needed: Needed | None

    @property
    def microstep(self) -> int:
        return self.step.moment.microstep

    def holds(self, mask: Tensor | None) -> bool | None:
        """One of the review's masks, at this decision."""
        return None if mask is None else bool(mask[self.row, self.candidate])


Suspects = dict[Repair | None, Suspect]
"""For each repair that would change an error, the first decision that it changes. Under None, the first of them all."""


class _AllSeenError(Exception):
    """Ends a replay that has nothing more to show."""


def examine(
    batch: Subject, oracle: Oracle, errors: Mapping[int, Error], interventions: Mapping[str, Intervention] | None = None
) -> dict[int, Suspects]:
    """Play again, and look at each row's error as it is made."""
    found: dict[int, Suspects] = {}
    reader = PolicyReader(batch)

    def watch(step: Microstep) -> None:
        if not (rows := [row for row, error in errors.items() if error.microstep == step.moment.microstep]):
            return
        state, action = step.moment.state, chosen(step)
        labels = oracle.labels(state)
        taught, review = labels.action(), judge(oracle, state, action)
        changes: dict[Repair | None, Tensor] = {None: torch.ones_like(action.commit)}
        mended = {one: repaired(oracle, batch.env.spec, state, action, one, reader.policy) for one in Repair}
        changes |= {repair: changed(action, other, review) for repair, other in mended.items()}
        changes[Repair.BIND] = changed(mended[Repair.COMMIT], mended[Repair.BIND], review) & changes[Repair.BIND]
        changes[Repair.GROUND] = changes[None] & (labels.entity is not None)  # Only its replay can tell.
        kept = replace(step, decision=Decision(step.decision.action), action=action)  # The agent's memory is let go.
        for row in rows:
            erring = torch.tensor(errors[row].candidates)
            if errors[row].place < 0:  # With no other order, what was done comes before what was left undone.
                erring = erring[review.wrong[row, erring].argsort(descending=True, stable=True)]
            firsts = {repair: int(own[0]) for repair, mask in changes.items() if len(own := erring[mask[row, erring]])}
            found[row] = {
                repair: Suspect(kept, row, one, taught, review, _needed(review, row, one))
                for repair, one in firsts.items()
            }
        if len(found) == len(errors):
            raise _AllSeenError

    with suppress(_AllSeenError):
        play(batch, {**(interventions or {}), **reader.interventions}, watch)
    return found


def changed(action: Action, mended: Action, review: Review) -> Bool[Tensor, "batch candidate"]:
    """The candidates whose decisions differ."""
    differs = (action.operation != mended.operation) | (action.commit != mended.commit)
    differs |= (action.operands != mended.operands).any(-1)
    if action.stop is not None and mended.stop is not None and review.stops is not None:
        differs |= review.stops & (action.stop != mended.stop)[:, None]
    return differs


def _needed(review: Review, row: int, candidate: int) -> Needed | None:
    at, need = (row, candidate), review.need
    if need is None or (source := int(need.source[at])) < 0:
        return None
    reader = int(need.reader[at])
    in_view, unprobed = (mask is not None and bool(mask[at]) for mask in (need.in_view, need.unprobed))
    return Needed(source, reader, need.content[at], need.other[at], in_view, unprobed)

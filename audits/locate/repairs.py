"""Playing failed episodes again with one part of one microstep's decision repaired, and judging what that did."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra.rollout import Action, Moment, Oracle, Review, Reviewer, Site
from tensegra.rollout.review import Repair, judge, repaired
from tensegra.runs import Subject

from .errors import Error, trace
from .grounding import Grounder
from .playing import PolicyReader
from .suspects import changed

SUPPLYING = (Repair.BIND, Repair.INSERT)
"""These make the oracle's move, which is sure to move the error. So only a rescue shows anything."""


@dataclass(frozen=True)
class Effect:
    """What came of a repair."""

    rescued: bool
    first_error: Error | None
    accepted: bool
    """It rescued the episode, or its first error now comes later."""
    sooner: bool
    """It began at the microstep before the error."""

    @property
    def reach(self) -> tuple[bool, bool, tuple[int, int]]:
        """Of two repairs, the one that took the episode further has the greater."""
        return self.accepted, self.rescued, (0, 0) if self.first_error is None else self.first_error.when


def try_repairs(
    batch: Subject,
    oracle: Oracle,
    trials: Mapping[int, tuple[Error, Repair]],
    *,
    sooner: bool = False,
    elsewhere: bool = False,
) -> dict[int, Effect]:
    """Make each row's repair at its error, and let the agent decide all else.

    Where a problem's right move had not been named, naming it moves the first error on, though the gate may then stay
    shut: the oracle too commits only a move whose dry run has been shown.

    Args:
        sooner: Begin at the microstep before. It must still move the error from where that was.
        elsewhere: As a control, make it at the first other deviation that it would change. Rows with none are left out.
    """
    if not trials:
        return {}
    ungrounded = {row: error for row, (error, repair) in trials.items() if repair is Repair.GROUND}
    grounder = Grounder(batch, oracle, ungrounded, elsewhere)
    mender = _Mender(batch, oracle, {row: trials[row] for row in trials if row not in ungrounded}, sooner, elsewhere)
    interventions = grounder.interventions | mender.reader.interventions
    interventions[Site.PROPOSAL] = mender
    courses = trace(batch, oracle, 1, interventions, {row: error for row, (error, _) in trials.items()})
    effects = {}
    for row in (*mender.begun, *grounder.begun):
        rescued, first = courses[row].outcome.success >= 1, next(iter(courses[row].errors), None)
        # With labels alone an error is any deviation, and whatever removed the first would move it.
        later = isinstance(oracle, Reviewer) and first is not None and first.when > trials[row][0].when
        later &= trials[row][1] not in SUPPLYING
        effects[row] = Effect(rescued, None if rescued else first, rescued or later, sooner)
    return effects


class _Mender:
    """An intervention on the proposal. Where the oracle would first wait or check, a repair lasts until it decides."""

    def __init__(
        self, batch: Subject, oracle: Oracle, trials: Mapping[int, tuple[Error, Repair]], sooner: bool, elsewhere: bool
    ) -> None:
        self.oracle, self.spec, self.trials, self.elsewhere = oracle, batch.env.spec, trials, elsewhere
        self.reader, self.sooner = PolicyReader(batch), sooner
        self.begun: dict[int, Tensor] = {}
        """By row, the candidates that are still under repair."""

    def __call__(self, action: Action, moment: Moment) -> Action:
        rows = [row for row in self.trials if moment.live[row] and self._is_due(row, moment.microstep)]
        if not rows:
            return action
        review, result = judge(self.oracle, moment.state, action), action
        for repair in {self.trials[row][1] for row in rows}:
            mended = repaired(self.oracle, self.spec, moment.state, action, repair, self.reader.policy)
            changes, here = changed(action, mended, review), torch.zeros_like(action.commit)
            for row in (row for row in rows if self.trials[row][1] is repair):
                if row not in self.begun and len(first := self._first(row, moment, review, changes)):
                    self.begun[row] = first
                if (own := self.begun.get(row)) is not None:
                    here[row, own] = True
                    self.begun[row] = own[:0] if review.unsettled is None else own[review.unsettled[row, own]]
            result = _merged(result, mended, here, review)
        return result

    def _is_due(self, row: int, microstep: int) -> bool:
        if row in self.begun:
            return len(self.begun[row]) > 0
        return self.elsewhere or microstep == self.trials[row][0].microstep - self.sooner

    def _first(self, row: int, moment: Moment, review: Review, changes: Bool[Tensor, "batch candidate"]) -> Tensor:
        """The candidates at which the repair begins now."""
        error = self.trials[row][0]
        erring = torch.isin(torch.arange(changes.shape[1]), torch.tensor(error.candidates))
        if not self.elsewhere:
            return erring.nonzero()[:, 0]
        wrong, omitted = review.wrong[row], review.omitted[row]
        same = erring & (omitted | (moment.microstep == error.microstep))  # An omission that goes on is still one.
        others = (wrong | omitted) & ~same & changes[row]
        return (others if moment.present is None else others & moment.present[row]).nonzero()[:, 0]


def _merged(action: Action, mended: Action, here: Bool[Tensor, "batch candidate"], review: Review) -> Action:
    stop, versions = action.stop, action.versions
    if stop is not None and mended.stop is not None and review.stops is not None:
        stop = mended.stop.where((here & review.stops).any(1), stop)
    operands = mended.operands.where(here[..., None], action.operands)
    return replace(
        action,
        operation=mended.operation.where(here, action.operation),
        operands=operands,
        commit=mended.commit.where(here, action.commit),
        versions=None if versions is None else versions.masked_fill(operands != action.operands, -1),
        stop=stop,
    )

"""Playing failed episodes again with one part of one microstep's decision repaired, and judging what that did."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool
from torch import Tensor

from tensegra.rollout import Action, Moment, Oracle, Reviewer, Site
from tensegra.rollout.review import Repair, judge, repaired
from tensegra.runs import Subject

from .errors import Error, trace
from .grounding import Grounder
from .playing import PolicyReader, play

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
    committed: frozenset[int]
    """The candidates that committed at any time after it began."""

    @property
    def reach(self) -> tuple[bool, bool, tuple[int, int]]:
        """Of two repairs, the one that took the episode further has the greater."""
        return self.accepted, self.rescued, (0, 0) if self.first_error is None else self.first_error.when


def try_repairs(
    batch: Subject, oracle: Oracle, trials: Mapping[int, tuple[Error, Repair]], *, sooner: bool = False
) -> dict[int, Effect]:
    """Make each row's repair at its error, and let the agent decide all else.

    Args:
        sooner: Begin at the microstep before. It must still move the error from where that was.
    """
    if not trials:
        return {}
    ungrounded = {row: error for row, (error, repair) in trials.items() if repair is Repair.GROUND}
    grounder = Grounder(batch, oracle, ungrounded)
    mender = _Mender(batch, oracle, {row: trials[row] for row in trials if row not in ungrounded}, sooner)
    interventions = grounder.interventions | mender.reader.interventions
    interventions[Site.PROPOSAL] = mender
    courses = trace(batch, oracle, 1, interventions, {row: error for row, (error, _) in trials.items()})
    effects = {}
    for row in (*mender.begun, *grounder.begun):
        rescued, first = courses[row].outcome.success >= 1, next(iter(courses[row].errors), None)
        # With labels alone an error is any deviation, and whatever removed the first would move it.
        later = isinstance(oracle, Reviewer) and first is not None and first.when > trials[row][0].when
        later &= trials[row][1] not in SUPPLYING
        began = trials[row][0].microstep - sooner
        committed = frozenset(one for one, last in enumerate(courses[row].last_commits) if last >= began)
        effects[row] = Effect(rescued, None if rescued else first, rescued or later, sooner, committed)
    return effects


def decisive(batch: Subject, oracle: Oracle, errors: Mapping[int, Error]) -> set[int]:
    """The rows whose outcome turns on what their erring candidates propose.

    The oracle takes over at the error, and must succeed. It must fail when those candidates keep the agent's proposals,
    although it still works their gates.
    """

    def succeeds(*, own_proposals: bool) -> Bool[Tensor, " batch"]:
        def take_over(action: Action, moment: Moment) -> Action:
            begun, kept = torch.zeros(2, *action.commit.shape, dtype=torch.bool)
            for row, error in errors.items():
                if moment.microstep >= error.microstep:
                    begun[row], kept[row, list(error.candidates)] = True, own_proposals
            taught = oracle.labels(moment.state).action()
            taught = _merged(taught, replace(action, commit=taught.commit), kept)
            return _merged(action, taught, begun, stops=begun)

        return play(batch, {Site.PROPOSAL: take_over})["success"] >= 1

    if not errors:
        return set()
    turns = succeeds(own_proposals=False) & ~succeeds(own_proposals=True)
    return {row for row in errors if turns[row]}


class _Mender:
    """An intervention on the proposal. Where the oracle would first wait or check, a repair lasts until it decides."""

    def __init__(
        self, batch: Subject, oracle: Oracle, trials: Mapping[int, tuple[Error, Repair]], sooner: bool
    ) -> None:
        self.oracle, self.spec, self.trials = oracle, batch.env.spec, trials
        self.reader, self.sooner = PolicyReader(batch), sooner
        self.begun: dict[int, Tensor] = {}
        """By row, the candidates that are still under repair."""

    def __call__(self, action: Action, moment: Moment) -> Action:
        for row, (error, _) in self.trials.items():
            if moment.live[row] and moment.microstep == error.microstep - self.sooner:
                self.begun[row] = torch.tensor(error.candidates)
        if not (rows := [row for row, own in self.begun.items() if moment.live[row] and len(own)]):
            return action
        review, result = judge(self.oracle, moment.state, action), action
        for repair in {self.trials[row][1] for row in rows}:
            mended = repaired(self.oracle, self.spec, moment.state, action, repair, self.reader.policy)
            here = torch.zeros_like(action.commit)
            for row in (row for row in rows if self.trials[row][1] is repair):
                here[row, own := self.begun[row]] = True
                self.begun[row] = own[:0] if review.unsettled is None else own[review.unsettled[row, own]]
            result = _merged(result, mended, here, review.stops)
        return result


def _merged(
    action: Action, mended: Action, here: Bool[Tensor, "batch candidate"], stops: Tensor | None = None
) -> Action:
    stop, versions = action.stop, action.versions
    if stop is not None and mended.stop is not None and stops is not None:
        stop = mended.stop.where((here & stops).any(1), stop)
    operands = mended.operands.where(here[..., None], action.operands)
    return replace(
        action,
        operation=mended.operation.where(here, action.operation),
        operands=operands,
        commit=mended.commit.where(here, action.commit),
        versions=None if versions is None else versions.masked_fill(operands != action.operands, -1),
        stop=stop,
    )

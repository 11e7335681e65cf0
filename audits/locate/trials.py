"""Which repairs are tried on an error, in what order, and which of them explains it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tensegra.problems.review import ProblemReviewer
from tensegra.rollout import Oracle, Reviewer
from tensegra.rollout.review import Repair
from tensegra.runs import Subject

from .errors import Error
from .grounding import Grounder
from .repairs import SUPPLYING, Effect, decisive, try_repairs
from .suspects import Suspects, examine

LAST_RESORTS = (Repair.GROUND, *SUPPLYING)
"""These are tried only once the others have been refused."""
_OF_A_CALL = (Repair.OPERATION, Repair.OPERANDS, Repair.COMMIT)
_OF_A_PROPOSAL = (Repair.OPERATION, Repair.OPERANDS, Repair.GROUND)


@dataclass(frozen=True)
class Tried:
    """An error, and what came of each repair that changes it."""

    error: Error
    suspects: Suspects
    effects: dict[Repair, Effect]

    @property
    def repair(self) -> Repair | None:
        """Of those that were accepted, the one that took the episode furthest."""
        accepted = [repair for repair, effect in self.effects.items() if effect.accepted]
        return max(accepted, key=lambda repair: self.effects[repair].reach, default=None)

    @property
    def moved(self) -> bool:
        """Whether a repair was accepted that left nothing wrong at this microstep."""
        firsts = (effect.first_error for effect in self.effects.values() if effect.accepted)
        return any(first is None or first.microstep > self.error.microstep for first in firsts)

    @property
    def proposal_only(self) -> bool:
        """Whether the best repair only mended a proposal, which the agent then never committed."""
        if (repair := self.repair) is None or repair not in _OF_A_PROPOSAL or self.effects[repair].rescued:
            return False
        suspect = self.suspects[repair]
        return not suspect.holds(suspect.step.action.commit) and suspect.candidate not in self.effects[repair].committed

    @property
    def exposed(self) -> list[Error]:
        """An error whose harm shows only with this one out of the way: an earlier one, or more of its microstep."""
        now, erring, _ = self.error
        # A replay with other grounding differs from its start, so its errors are not this episode's.
        alike = (effect for repair, effect in self.effects.items() if repair is not Repair.GROUND)
        firsts = sorted(effect.first_error for effect in alike if effect.first_error is not None)
        more = [
            Error(now, (*new, *erring), place) for then, new, place in firsts if then == now and not {*new} & {*erring}
        ]
        return [*(first for first in firsts if first.microstep < now), *more][:1]

    def judge(self, repair: Repair, *, accepted: bool) -> None:
        self.effects[repair] = replace(self.effects[repair], accepted=accepted)


@dataclass(frozen=True)
class RepairSearch:
    """Tries repairs in a batch that goes the same way each time that it is played."""

    batch: Subject
    oracle: Oracle

    def in_turn(self, pending: Mapping[int, list[Error]], most: int) -> dict[int, Tried]:
        """By row, the error at which a repair was accepted, or else the earliest. It tries `most` of each row's."""
        tried: dict[int, Tried] = {}
        for _ in range(most):
            if not (errors := {row: queue[0] for row, queue in pending.items() if queue}):
                break
            latest = self._try(errors)
            for row, one in latest.items():
                if row not in tried or one.repair is not None or one.error.microstep <= tried[row].error.microstep:
                    tried[row] = one
            # Where the environment says which did harm, no error but the first is tried.
            pending = {
                row: one.exposed if isinstance(self.oracle, Reviewer) else pending[row][1:]
                for row, one in latest.items()
                if one.repair is None
            }
        return tried

    def _try(self, errors: Mapping[int, Error]) -> dict[int, Tried]:
        """Each repair in a replay of its own. Those of one part of the action go first.

        A call in a problem takes two microsteps: the move is named, and is committed once its dry run has been shown.
        So a repair may come too late at the error itself: the right move has had no dry run, or has been given up.
        """
        examined = examine(self.batch, self.oracle, errors)
        tried = {row: Tried(errors[row], suspects, {}) for row, suspects in examined.items()}
        self._replay(tried, [repair for repair in Repair if repair not in LAST_RESORTS])
        if isinstance(self.oracle, ProblemReviewer):
            unmoved = {row: one for row, one in tried.items() if one.error.microstep and not one.moved}
            self._replay(unmoved, _OF_A_CALL, sooner=True)
        self._replay(_refused(tried), [Repair.GROUND])
        self._trace_to_grounding(_refused(tried))
        self._confirm({row: one for row, one in tried.items() if one.proposal_only})
        self._replay(_refused(tried), SUPPLYING)
        return tried

    def _trace_to_grounding(self, tried: Mapping[int, Tried]) -> None:
        """Tokens are bound at the start. So if that spoiled the operands, it is an earlier error than a shut gate."""
        errors = {
            row: one.error
            for row, one in tried.items()
            if Repair.GROUND in one.effects
            and (first := one.effects[Repair.GROUND].first_error) is not None
            and first.when == one.error.when
            and _first_needs(one.suspects, Repair.OPERANDS)
            and not one.suspects[None].holds(one.suspects[None].step.action.commit)
        }
        if errors:
            grounded = Grounder(self.batch, self.oracle, errors).interventions
            for row, suspects in examine(self.batch, self.oracle, errors, grounded).items():
                # The test of the outcome is of the whole proposal, so a wrong operation would pass it for the operands.
                tried[row].judge(Repair.GROUND, accepted=not _first_needs(suspects, Repair.OPERANDS, Repair.OPERATION))

    def _confirm(self, tried: Mapping[int, Tried]) -> None:
        """A mended proposal that is never committed has shown nothing yet. The outcome must turn on it."""
        confirmed = decisive(self.batch, self.oracle, {row: one.error for row, one in tried.items()})
        for row in tried.keys() - confirmed:
            for repair in tried[row].effects.keys() & _OF_A_PROPOSAL:
                tried[row].judge(repair, accepted=False)

    def _replay(self, tried: Mapping[int, Tried], kinds: Sequence[Repair], *, sooner: bool = False) -> None:
        """Try those of these repairs that change each error. A second try of one is kept if it is the better."""
        due = {row: [repair for repair in kinds if repair in one.suspects] for row, one in tried.items()}
        for turn in range(max(map(len, due.values()), default=0)):
            trials = {row: (tried[row].error, own[turn]) for row, own in due.items() if turn < len(own)}
            for row, effect in try_repairs(self.batch, self.oracle, trials, sooner=sooner).items():
                effects, repair = tried[row].effects, trials[row][1]
                if repair not in effects or (effect.accepted and effect.reach > effects[repair].reach):
                    effects[repair] = effect


def _refused(tried: Mapping[int, Tried]) -> dict[int, Tried]:
    return {row: one for row, one in tried.items() if one.repair is None}


def _first_needs(suspects: Suspects, *repairs: Repair) -> bool:
    """Whether any of these repairs would change the first of the erring candidates."""
    return any(suspects[repair].candidate == suspects[None].candidate for repair in repairs if repair in suspects)

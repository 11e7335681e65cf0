"""One batch of failed episodes, from their first errors to the evidence on each."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensegra.batches import take
from tensegra.problems.review import ProblemReviewer
from tensegra.rollout import Action, Caption, Captioned, Env, Oracle, Reviewer
from tensegra.rollout.captions import proposal_text
from tensegra.rollout.review import Repair, Repairer
from tensegra.runs import Subject

from .errors import Course, Error
from .faults import CONTRACTS, Fault, Tests, controlled, first_fit, mended, run_tests
from .probe import Fitted
from .repairs import SUPPLYING, Effect, try_repairs
from .suspects import Suspect, Suspects, examine
from .swaps import swap

LAST_RESORTS = (Repair.GROUND, *SUPPLYING)
"""Each is tried only once all those before it have been refused."""
_OF_A_CALL = [Repair.OPERATION, Repair.OPERANDS, Repair.COMMIT]


@dataclass(frozen=True)
class Evidence:
    """Of one failed episode. It has tests if a repair was accepted, and else its facts say `why` it is unexplained."""

    facts: dict[str, Any]
    tests: Tests | None = None
    misbinds: bool = False

    def finding(self, *, usually_misbinds: bool) -> dict[str, Any]:
        if self.tests is None:
            return {"fault": Fault.UNEXPLAINED.value, "contract": None, **self.facts}
        tests = controlled(self.tests, misbinds_elsewhere=self.misbinds or usually_misbinds)
        named = {"fault": first_fit(tests).value, "contract": CONTRACTS[first_fit(tests)], "why": None}
        return named | self.facts | {"tests": {test.value: evidence for test, evidence in tests.items()}}


@dataclass(frozen=True)
class _Tried:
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
    def exposed(self) -> list[Error]:
        """An error whose harm shows only with this one out of the way: an earlier one, or more of its microstep."""
        now, erring, _ = self.error
        firsts = sorted(effect.first_error for effect in self.effects.values() if effect.first_error is not None)
        more = [
            Error(now, (*erring, *new), place) for then, new, place in firsts if then == now and not {*new} & {*erring}
        ]
        return [*(first for first in firsts if first.microstep < now), *more][:1]


@dataclass(frozen=True)
class Inquiry:
    """Explains rows of a batch that goes the same way each time that it is played."""

    batch: Subject
    oracle: Oracle
    site: str | None
    fitted: Callable[[], Fitted]
    most: int
    """How many errors of one episode to try."""

    def explain(self, rows: Iterable[int], courses: Sequence[Course]) -> dict[int, Evidence]:
        pending = {row: courses[row].errors for row in rows}
        tried = self._try_in_turn(pending)
        chosen = {row: (one.error, repair) for row, one in tried.items() if (repair := one.repair) is not None}
        swapped = swap(self.batch, self.oracle, {row: tried[row].suspects[chosen[row][1]] for row in chosen}, self.site)
        misplaced = try_repairs(self.batch, self.oracle, chosen, elsewhere=True)

        found, flat = {}, not self.batch.env.spec.arity and not isinstance(self.oracle, Repairer)
        for row in pending:
            course, one = courses[row], tried.get(row)
            facts: dict[str, Any] = {"first_deviation": course.first_deviation}
            if one is None:
                found[row] = Evidence({"why": _why_no_error(course), **facts}, None, course.misbinds)
                continue
            suspect = one.suspects[repair := one.repair]
            facts |= {"microstep": suspect.microstep, "candidate": suspect.candidate}
            facts |= {"candidates": list(one.error.candidates), **_in_words(self.batch.env, suspect)}
            facts |= {"rescued": repair is not None and one.effects[repair].rescued}
            facts |= {"repair": repair, "repairs": {name.value: _told(effect) for name, effect in one.effects.items()}}
            if repair is None:
                found[row] = Evidence({"why": _why_no_repair(one), **facts}, None, course.misbinds)
                continue
            facts |= {"repair": repair.value, "elsewhere": _told(misplaced[row]) if row in misplaced else None}
            facts |= {"sooner": one.effects[repair].sooner, "same_microstep": not one.moved}
            tests = run_tests(suspect, mended(suspect, repair, flat=flat), swapped.get(row), self.fitted)
            found[row] = Evidence(facts, tests, course.misbinds)
        return found

    def _try_in_turn(self, pending: Mapping[int, list[Error]]) -> dict[int, _Tried]:
        """By row, the error at which a repair was accepted, or else the earliest."""
        tried: dict[int, _Tried] = {}
        for _ in range(self.most):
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

    def _try(self, errors: Mapping[int, Error]) -> dict[int, _Tried]:
        """Each repair in a replay of its own. Those of one part of the action go first.

        A call in a problem takes two microsteps: the move is named, and is committed once its dry run has been shown.
        So a repair may come too late at the error itself: the right move has had no dry run, or has been given up.
        """
        examined = examine(self.batch, self.oracle, errors)
        tried = {row: _Tried(errors[row], suspects, {}) for row, suspects in examined.items()}
        self._replay(tried, [repair for repair in Repair if repair not in LAST_RESORTS])
        if isinstance(self.oracle, ProblemReviewer):
            unmoved = {row: one for row, one in tried.items() if one.error.microstep and not one.moved}
            self._replay(unmoved, _OF_A_CALL, sooner=True)
        for repair in LAST_RESORTS:
            self._replay({row: one for row, one in tried.items() if one.repair is None}, [repair])
        return tried

    def _replay(self, tried: Mapping[int, _Tried], kinds: Sequence[Repair], *, sooner: bool = False) -> None:
        """Try those of these repairs that change each error. A second try of one is kept if it is the better."""
        due = {row: [repair for repair in kinds if repair in one.suspects] for row, one in tried.items()}
        for turn in range(max(map(len, due.values()), default=0)):
            trials = {row: (tried[row].error, own[turn]) for row, own in due.items() if turn < len(own)}
            for row, effect in try_repairs(self.batch, self.oracle, trials, sooner=sooner).items():
                effects, repair = tried[row].effects, trials[row][1]
                if repair not in effects or (effect.accepted and effect.reach > effects[repair].reach):
                    effects[repair] = effect


def _told(effect: Effect) -> dict[str, Any]:
    first = None if effect.first_error is None else effect.first_error.microstep
    return {"accepted": effect.accepted, "rescued": effect.rescued, "first_error": first}


def _why_no_error(course: Course) -> str:
    if not course.labelled:
        return "no right derivation is known"
    if course.first_deviation is None:
        return "the oracle would have made every decision"
    return "no deviation from the oracle is to blame"


def _why_no_repair(tried: _Tried) -> str:
    return (
        "no one repair helps" if len(tried.effects) < 2 else "several things are wrong at once, and no one repair helps"
    )


def _in_words(env: Env, suspect: Suspect) -> dict[str, str | None]:
    """The candidate, what it did, what the oracle would have done, and the return that it needed."""
    row, candidate, moment = suspect.row, suspect.candidate, suspect.step.moment
    captions = (
        env.captions(*take((moment.state, moment.episodes), torch.tensor([row]))) if isinstance(env, Captioned) else {}
    )

    def caption(of: int) -> Caption:
        return captions.get(of, Caption(f"candidate {of}"))

    def proposal(action: Action) -> str:
        return proposal_text(action, row, candidate, env.spec.operations, lambda operand: caption(operand).name)

    def words(action: Action) -> str:
        text = proposal(action) if action.commit[row, candidate] else "no commit"
        stops = suspect.holds(suspect.review.stops) and action.stop is not None and action.stop[row]
        return f"{text}, and stop" if stops else text

    own, source = caption(candidate), None if suspect.needed is None else caption(suspect.needed.source)
    return {
        "name": ": ".join(filter(None, (own.name, own.definition))),
        "did": words(suspect.step.action),
        "proposed": proposal(suspect.step.action),
        "oracle": words(suspect.oracle),
        "needed": None if source is None else " = ".join(filter(None, (source.name, source.value))),
    }

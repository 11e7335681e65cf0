"""One batch of failed episodes, from their first errors to the evidence on each."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from tensegra.batches import take
from tensegra.rollout import Action, Caption, Captioned, Env, Oracle
from tensegra.rollout.captions import proposal_text
from tensegra.rollout.review import Repairer
from tensegra.runs import Subject

from .errors import Course
from .faults import CONTRACTS, Fault, Tests, controlled, first_fit, mended, run_tests
from .probe import ProbeFit
from .repairs import Effect
from .suspects import Suspect
from .swaps import swap
from .trials import RepairSearch, Tried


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
class Inquiry:
    """Explains rows of a batch that goes the same way each time that it is played."""

    batch: Subject
    oracle: Oracle
    site: str | None
    fitted: Callable[[], ProbeFit]
    most: int
    """How many errors of one episode to try."""

    def explain(self, rows: Iterable[int], courses: Sequence[Course]) -> dict[int, Evidence]:
        pending = {row: courses[row].errors for row in rows}
        tried = RepairSearch(self.batch, self.oracle).in_turn(pending, self.most)
        chosen = {row: (one.error, repair) for row, one in tried.items() if (repair := one.repair) is not None}
        swapped = swap(self.batch, self.oracle, {row: tried[row].suspects[chosen[row][1]] for row in chosen}, self.site)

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
            facts |= {"repair": repair.value, "proposal_only": one.proposal_only}
            facts |= {"sooner": one.effects[repair].sooner, "same_microstep": not one.moved}
            tests = run_tests(suspect, mended(suspect, repair, flat=flat), swapped.get(row), self.fitted)
            found[row] = Evidence(facts, tests, course.misbinds)
        return found


def _told(effect: Effect) -> dict[str, Any]:
    first = None if effect.first_error is None else effect.first_error.microstep
    return {"accepted": effect.accepted, "rescued": effect.rescued, "first_error": first}


def _why_no_error(course: Course) -> str:
    if not course.labelled:
        return "no right derivation is known"
    if course.first_deviation is None:
        return "the oracle would have made every decision"
    return "no deviation from the oracle is to blame"


def _why_no_repair(tried: Tried) -> str:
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

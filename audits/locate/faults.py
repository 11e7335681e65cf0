"""Naming a fault: by the repair that was accepted, unless a test shows why that decision went wrong."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import torch

from tensegra.rollout.review import Repair

from .probe import PLACES, Fitted
from .suspects import Needed, Suspect
from .swaps import Swapped


class Fault(StrEnum):
    STALE_DEPENDENCY = "stale_dependency"
    LOST_RETURN = "lost_return"
    IGNORED_INFORMATION = "ignored_information"
    PREMATURE_READINESS = "premature_readiness"
    WRONG_OPERAND = "wrong_operand"
    WRONG_OPERATION = "wrong_operation"
    UNGROUNDED = "ungrounded"
    NEEDLESS_COMMIT = "needless_commit"
    NEVER_COMMITS = "never_commits"
    NEVER_BINDS = "never_binds"
    SKIPPED_STEP = "skipped_step"
    NEVER_STOPS = "never_stops"
    UNEXPLAINED = "unexplained"


CONTRACTS = dict.fromkeys(set(Fault) - {Fault.UNEXPLAINED}, "binding") | {
    Fault.LOST_RETURN: "return encoding",
    Fault.IGNORED_INFORMATION: "consumption",
    Fault.NEVER_STOPS: "consumption",
}
_REPAIRED = {
    Repair.OPERATION: Fault.WRONG_OPERATION,
    Repair.OPERANDS: Fault.WRONG_OPERAND,
    Repair.WAIT: Fault.PREMATURE_READINESS,
    Repair.COMMIT: Fault.NEVER_COMMITS,
    Repair.GROUND: Fault.UNGROUNDED,
    Repair.BIND: Fault.NEVER_BINDS,
    Repair.INSERT: Fault.SKIPPED_STEP,
    Repair.GO_ON: Fault.PREMATURE_READINESS,
    Repair.STOP: Fault.NEVER_STOPS,
}

# A reading with this margin is three times as far from the other return as from the one that was shown.
_CLEAR = 0.5
_RELIABLE = 0.98

Tests = dict[Fault, dict[str, Any]]
"""Each test's evidence. `fits` is None where the test was called for and could not be run."""


def mended(suspect: Suspect, repair: Repair, *, flat: bool) -> Fault:
    """What this repair puts right. Where a decision is `flat`, to wait and to stop are operations like the others."""
    if repair is Repair.WAIT and suspect.holds(suspect.review.needless):
        return Fault.NEEDLESS_COMMIT
    if repair is Repair.OPERATION and flat and suspect.holds(suspect.review.early):
        return Fault.PREMATURE_READINESS
    if repair is Repair.OPERATION and flat and suspect.holds(suspect.review.omitted):
        return Fault.NEVER_COMMITS
    return _REPAIRED[repair]


def run_tests(suspect: Suspect, fault: Fault, swapped: Swapped | None, fitted: Callable[[], Fitted]) -> Tests:
    """Those that have a meaning for this decision, in order. The last is the `fault` whose repair was accepted."""
    tests: Tests = {}
    review = suspect.review
    if review.stale is not None:
        flaws = [flaw for flaw, mask in review.stale.items() if suspect.holds(mask)]
        tests[Fault.STALE_DEPENDENCY] = {"fits": bool(flaws), "flaws": flaws}
    if suspect.needed is not None and swapped is not None:
        explains = review.need is None or suspect.holds(review.need.explains) is not False
        tests |= _of_information(suspect.needed, swapped, fitted, explains=explains)
    return tests | {fault: {"fits": True}}


def controlled(tests: Tests, *, misbinds_elsewhere: bool) -> Tests:
    """A broken pointer takes no notice of a return either. So ignoring needs sound bindings where none matters.

    That is, in this episode and in most of the audit's failed ones. An agent that does both shows only its misbinding.
    """
    if (ignored := tests.get(Fault.IGNORED_INFORMATION)) is None:
        return tests
    broken = misbinds_elsewhere and (Fault.WRONG_OPERAND in tests or Fault.WRONG_OPERATION in tests)
    ignored = ignored | {"fits": False if broken else ignored["fits"], "misbinds_elsewhere": misbinds_elsewhere}
    return tests | {Fault.IGNORED_INFORMATION: ignored}


def first_fit(tests: Tests) -> Fault:
    return next(fault for fault, evidence in tests.items() if evidence["fits"])


def _of_information(needed: Needed, swapped: Swapped, fitted: Callable[[], Fitted], *, explains: bool) -> Tests:
    """Whether what the decision needed was lost on the way to the workspace, or was there and ignored."""
    tests = {} if needed.in_view else {Fault.LOST_RETURN: _lost(needed, swapped, fitted)}
    lost = tests[Fault.LOST_RETURN]["fits"] if tests else False
    # With no probe, a swap that changes nothing cannot tell a return that is ignored from one that is lost.
    ignored = False if swapped.changed or not explains else None if lost is None else not lost
    return tests | {Fault.IGNORED_INFORMATION: {"fits": ignored, "swap_changed": swapped.changed, "explains": explains}}


def _lost(needed: Needed, swapped: Swapped, fit: Callable[[], Fitted]) -> dict[str, Any]:
    """A return is decoded if some place reads it, and reads the other when that is shown instead.

    On one reading alone, a probe that guesses would be right about every other lost truth value. A fading trace
    does not count, so both readings must be clear, unless the agent's own response shows that it can read the return.
    The probe reads truth values. Any other return is lost only if the swap leaves both rows as they were.
    """
    if needed.workspace is None or swapped.workspace is None:
        return {"fits": None}
    if needed.unprobed:
        return {"fits": torch.allclose(needed.workspace, swapped.workspace)}
    if (fitted := fit()).probe is None:
        return {"fits": None}
    rows = torch.stack([needed.workspace, swapped.workspace], 1).nan_to_num(0, 0, 0)
    shown = torch.stack([needed.content, needed.other]).double()
    margins = fitted.probe.margin(rows, shown, shown.flip(0))
    both = (margins > (0 if swapped.changed else _CLEAR)).all(1)
    # The swap may bring the commit forward, and the probe knows no row that has committed. One that is hardly ever
    # wrong is taken at its word, so long as its reading moves with the swap.
    reliable = torch.tensor([fitted.accuracy[place] >= _RELIABLE for place in PLACES])
    trusted = reliable & (margins[:, 0] > _CLEAR) & (margins.sum(1) > _CLEAR)
    return {
        "fits": not (both | trusted).any(),
        "margins": {
            place: {"intact": round(intact, 3), "swapped": round(other, 3)}
            for place, (intact, other) in zip(PLACES, margins.tolist(), strict=True)
        },
    }

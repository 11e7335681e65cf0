"""Naming a fault: by the repair that was accepted, unless a test shows why that decision went wrong."""

from collections.abc import Callable
from enum import StrEnum
from typing import Any

import torch

from tensegra.rollout.review import Repair

from .probe import PLACES, ProbeFit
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

_READABLE = 0.5
"""A probe reads a return if a swap moves its reading by this share of the way to the other. A guess does not move."""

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


def run_tests(suspect: Suspect, fault: Fault, swapped: Swapped | None, fitted: Callable[[], ProbeFit]) -> Tests:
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


def _of_information(needed: Needed, swapped: Swapped, fitted: Callable[[], ProbeFit], *, explains: bool) -> Tests:
    """Whether what the decision needed was lost on the way to the workspace, or was there and ignored."""
    tests = {} if needed.in_view else {Fault.LOST_RETURN: _lost(needed, swapped, fitted)}
    lost = tests[Fault.LOST_RETURN]["fits"] if tests else False
    # With no probe, a swap that changes nothing cannot tell a return that is ignored from one that is lost.
    ignored = False if swapped.changed or not explains else None if lost is None else not lost
    return tests | {Fault.IGNORED_INFORMATION: {"fits": ignored, "swap_changed": swapped.changed, "explains": explains}}


def _lost(needed: Needed, swapped: Swapped, fit: Callable[[], ProbeFit]) -> dict[str, Any]:
    """A return is lost if it has faded, or never got into the workspace.

    It got in if the reader's proposal follows the swap. Failing that, the swap must show in the workspace as the return
    arrives: to the probe, or at all if it is of another kind than the probe reads. Until then the two replays are one,
    so the probe meets only states like those that it was fitted on.
    """
    evidence: dict[str, Any] = {"fits": None, "faded": swapped.faded}
    if swapped.faded or swapped.followed:
        return evidence | {"fits": swapped.faded}
    if swapped.arrival is None:
        return evidence
    rows = swapped.arrival.nan_to_num(0, 0, 0)
    if (traceless := torch.allclose(rows[:, 0], rows[:, 1])) or needed.unprobed:
        return evidence | {"fits": traceless}
    if (probe := fit().probe) is None:
        return evidence
    shown = torch.stack([needed.content, needed.other]).double()
    margins = probe.margin(rows, shown, shown.flip(0))
    return evidence | {
        "fits": bool(margins.mean(1).max() < _READABLE),
        "margins": {
            place: {"intact": round(intact, 3), "swapped": round(other, 3)}
            for place, (intact, other) in zip(PLACES, margins.tolist(), strict=True)
        },
    }

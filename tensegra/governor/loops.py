"""Loop detection: repeats of a call that failed, and runs of one policy that make no progress.

The last 256 calls that failed are remembered. A run counts observations and outcomes apart. It starts again at each
READ, at a read or test that succeeds, and when allowed calls turn to another action type. Once it is a loop, its policy
is penalised until another type of call is allowed, another regime is observed, progress is reported, or the episode is
reset.
"""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Annotated

from pydantic import Field

from tensegra.errors import InputError
from tensegra.governor.messages import ActionType, Policy, Regime

NO_PROGRESS = 0.001
"""Progress up to this is none."""
REPEATS = 3
SLOTS = 256
"""How many failed calls are remembered."""
_LONGEST = 2**16


def fingerprint(tool: str, args: object) -> int:
    """32-bit FNV-1a of the tool and its arguments, whatever the order of their keys and whether or not sent as text."""
    if isinstance(args, str):
        args = args.strip()
        with suppress(ValueError, RecursionError):
            args = json.loads(args, parse_constant=str) if args.startswith("{") else args
    if not isinstance(args, Mapping | str | None):
        raise InputError(f"a call's arguments must be an object or a string, got {args!r:.60}")
    try:
        text = f"{tool}:{canonical('the arguments', args if isinstance(args, str) and args else dict(args or {}))}"
    except RecursionError:
        text = f"{tool}:"  # Inspection lets no such call through.
    data = text.encode(errors="backslashreplace")
    # FNV goes a byte at a time, so a long call is digested first.
    return fnv1a(data if len(data) <= _LONGEST else hashlib.sha256(data).digest())


def canonical(label: str, value: object) -> str:
    try:
        return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False)
    except (TypeError, ValueError) as error:
        raise InputError(f"{label} must be JSON data with no NaN or infinity: {error}") from None


def fnv1a(data: bytes) -> int:
    value = 0x811C9DC5
    for byte in data:
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return value


class Effect(StrEnum):
    """What a call may do to the world."""

    WRITE = auto()
    LOOK = auto()
    """It reads, or runs tests."""
    UNKNOWN = auto()


@dataclass
class Allowed:
    """The last call that was allowed, and whether its outcome has been reported."""

    fingerprint: int
    effect: Effect
    reported: bool = False
    type: ActionType | None = None


@dataclass
class Streak:
    """Consecutive reports of no progress under one regime and policy."""

    regime: Regime
    policy: Policy
    length: int = 1


@dataclass
class LoopDetector:
    """The state of rules 1 and 2. Observations and outcomes are counted apart, as a client may report both."""

    failed: Annotated[list[int], Field(max_length=SLOTS)] = field(default_factory=list)
    """The fingerprints that are barred, oldest first."""
    last: Allowed | None = None
    observed: Streak | None = None
    outcomes: Streak | None = None

    def stuck(self) -> Streak | None:
        """The regime and policy that have come three times with no progress, if any have."""
        if self.outcomes is not None and self.outcomes.length >= REPEATS:
            return self.outcomes
        return self.observed if self.observed is not None and self.observed.length >= REPEATS else None

    def continues_loop(self, kind: ActionType) -> Streak | None:
        """The loop that a call of this type would prolong. To read or edit after failed tests is a way out of one."""
        return self.stuck() if self.last is None or self.last.type in (None, kind) else None

    def bars(self, call: int) -> bool:
        """Whether this call made no progress, and nothing can have changed since."""
        return call in self.failed and not self._may_have_written(other_than=call)

    def allow(self, call: int, kind: ActionType, effect: Effect) -> None:
        unreported = self._may_have_written(other_than=call)
        if effect is Effect.WRITE or unreported:
            self.failed.clear()
        if unreported:
            self.outcomes = None  # That call's progress is not known to be zero, so the run of failures is broken.
        if (last := self.last) and (kind is ActionType.READ or (last.type, last.effect) != (kind, effect)):
            # To read something else, or to go from editing to testing or back, is not to do the same thing again.
            self.observed = self.outcomes = None
        self.last = Allowed(call, effect, type=kind)

    def observe(self, regime: Regime, policy: Policy, call: int | None, progress: float | None) -> None:
        if self.observed is not None and self.observed.regime is not regime:
            self.observed = None
        if self.outcomes is not None and self.outcomes.regime is not regime:
            self.outcomes = None
        if progress is not None and not self._progressed(call, progress):
            self.observed = _longer(self.observed, regime, policy)

    def outcome(self, regime: Regime, policy: Policy, success: bool, progress: float) -> None:
        if success and self.last and self.last.effect is Effect.LOOK and not self.last.reported:
            self.observed = self.outcomes = None  # Something was found out, though the task may be no nearer done.
        if success and self._may_have_written():
            self.failed.clear()
        if not self._progressed(self.last.fingerprint if self.last else None, progress):
            self.outcomes = _longer(self.outcomes, regime, policy)

    def _may_have_written(self, other_than: int | None = None) -> bool:
        """A call of unknown effect, such as `sed -i` or `pip install`, counts as a write unless it is seen to fail."""
        last = self.last
        return bool(last and last.effect is Effect.UNKNOWN and not last.reported and last.fingerprint != other_than)

    def _progressed(self, call: int | None, progress: float) -> bool:
        """Progress lifts every bar. Without it, the call is barred too."""
        if call is not None and self.last is not None:
            if self._may_have_written(other_than=call):
                self.failed.clear()  # The last allowed call came before this report, so it excuses only earlier ones.
            self.last.reported = True
        if progress > NO_PROGRESS:
            self.failed, self.observed, self.outcomes = [], None, None
        elif call is not None and call not in self.failed:
            self.failed = [*self.failed[1 - SLOTS :], call]
        return progress > NO_PROGRESS


def _longer(streak: Streak | None, regime: Regime, policy: Policy) -> Streak:
    same = streak is not None and (streak.regime, streak.policy) == (regime, policy)
    return Streak(regime, policy, streak.length + 1 if streak and same else 1)

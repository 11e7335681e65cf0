"""What the governor remembers of the task in hand, apart from its belief."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pydantic import FiniteFloat

from tensegra.errors import InputError
from tensegra.governor.gate import Holds
from tensegra.governor.loops import Effect, Loops, canonical
from tensegra.governor.names import Cue, Policy, Regime
from tensegra.options import real_number

MAX_CONTEXT = 2**14


@dataclass(slots=True)
class Entry:
    """One observation or outcome in the history."""

    observation: Cue
    regime: Regime
    policy: Policy
    progress: FiniteFloat | None
    fingerprint: int | None = None
    context: dict[str, Any] | None = None
    success: bool | None = None
    """None for an observation."""


@dataclass
class Episode:
    history: list[Entry] = field(default_factory=list)
    loops: Loops = field(default_factory=Loops)
    holds: Holds = field(default_factory=Holds)
    progress_index: FiniteFloat = 0.0

    def note(self, entry: Entry, most: int) -> None:
        self.history.append(entry)
        del self.history[:-most]
        if entry.progress:
            self.progress_index += entry.progress
        if self.loops.last and self.loops.last.effect is Effect.LOOK:
            self.holds.has_read = True
        if self.holds.calls and entry.observation is Cue.CONFIRMATION and entry.success is None:
            self.holds.clear(shown=True)


def read_progress(given: object) -> float:
    """One step can at most do, or undo, a whole task."""
    try:
        return max(-1.0, min(1.0, real_number("progress_delta", given, -math.inf)))
    except (InputError, OverflowError):
        raise InputError(f"progress_delta must be a finite number, not NaN or infinity; got {given!r:.60}") from None


def read_context(given: object) -> dict[str, Any]:
    """A copy, which the caller's later changes do not reach."""
    if not isinstance(given, Mapping):
        raise InputError(f"context_attributes must be an object, got {given!r:.60}")
    try:
        text = canonical("context_attributes", dict(given))
    except RecursionError:
        raise InputError("context_attributes is nested too deeply") from None
    if len(text) > MAX_CONTEXT:
        raise InputError(f"context_attributes takes {len(text):,} characters as JSON; the limit is {MAX_CONTEXT:,}")
    return dict(json.loads(text))

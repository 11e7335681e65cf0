"""What the governor remembers of an episode, and the file in which processes share its state."""

import json
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import FiniteFloat, ValidationError

from tensegra.errors import InputError, LaterFormatError
from tensegra.governor.gate import Holds
from tensegra.governor.loops import Effect, LoopDetector, canonical
from tensegra.governor.messages import ObservationType, Policy, Regime
from tensegra.options import real_number
from tensegra.runs.files import parse_json, write_atomically

MAX_CONTEXT = 2**14
FORMAT = 1
MAX_BYTES = 2**25
WAIT_SECONDS = 10


@dataclass(slots=True)
class HistoryEntry:
    """One observation or outcome in the history."""

    observation: ObservationType
    regime: Regime
    policy: Policy
    progress: FiniteFloat | None
    fingerprint: int | None = None
    context: dict[str, Any] | None = None
    success: bool | None = None
    """None for an observation."""


@dataclass
class Episode:
    """All that `reset("episode")` forgets, apart from the belief."""

    history: list[HistoryEntry] = field(default_factory=list)
    loops: LoopDetector = field(default_factory=LoopDetector)
    holds: Holds = field(default_factory=Holds)
    progress_index: FiniteFloat = 0.0

    def note(self, entry: HistoryEntry, most: int) -> None:
        self.history.append(entry)
        del self.history[:-most]
        if entry.progress:
            self.progress_index += entry.progress
        if self.loops.last and self.loops.last.effect is Effect.LOOK:
            self.holds.has_read = True
        if self.holds.calls and entry.observation is ObservationType.CONFIRMATION and entry.success is None:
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


class StateFile:
    """Each call is a transaction under a lock: take in what others wrote, act, and write if anything changed."""

    def __init__(self, path: Path, save: Callable[[], dict[str, Any]], load: Callable[[dict[str, Any]], None]) -> None:
        # Resolved, so that two names for one file share a lock, and a link is not replaced by a copy.
        self.path, self._save, self._load = path.expanduser().resolve(), save, load
        if self.path.is_dir():
            raise InputError(f"{path} is a folder; give the name of a file for the state")
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._lock = FileLock(f"{self.path}.lock", timeout=WAIT_SECONDS)
        self._known: bytes | None = None
        with self.held(writes=not self.path.exists()):
            pass  # A file that cannot be read or made is reported now, and not at the first call.

    @contextmanager
    def held(self, *, writes: bool) -> Iterator[None]:
        try:
            with self._lock:
                self._read()
                if not writes:
                    yield
                    return
                # If the call or the write fails, the next call starts from the file again.
                before, self._known = self._known, None
                yield
                content = self._content()
                if content != before:
                    write_atomically(self.path, content)
                self._known = content
        except Timeout:
            raise InputError(f"another process has held {self.path} for {WAIT_SECONDS} seconds") from None

    def _content(self) -> bytes:
        return json.dumps({"format": FORMAT, **self._save()}, allow_nan=False).encode() + b"\n"

    def _read(self) -> None:
        known, self._known = self._known, None
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
        try:
            if len(content) > MAX_BYTES:
                raise InputError(f"it is longer than {MAX_BYTES:,} bytes")
            if content != known:
                self._load(parse_json(content, Path(self.path.name), FORMAT))
                self._content()  # What could not be written back is refused now.
        except LaterFormatError:
            raise
        except (ValueError, KeyError, TypeError, OverflowError, RecursionError) as error:
            raise InputError(
                f"the state file {self.path} is corrupt or of another kind: {_cause(error)}. "
                "It has been kept as it is; move it away to start afresh"
            ) from None
        self._known = content


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc']))}: {first['msg'].lower()}"
    return f"it has no {error}" if isinstance(error, KeyError) else str(error)

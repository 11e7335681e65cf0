"""What each attempt at a run cost, and how it ended.

`receipts.json` is `{"format": 1, "attempts": [...]}`, oldest first. Skipping a finished run is no attempt. Each has:

- `command`, `device`, and `start` in UTC.
- `wall_seconds`, from when the job began to build its parts, so without starting Python and importing torch.
- `cpu_seconds` and `peak_memory_bytes`, of the process and its descendants. Memory is resident, is sampled twice a
  second, includes what a reused worker still holds, and leaves out the GPU's.
- `exit`: `running`, `finished`, `failed` (with an `error`), `interrupted` or `killed`. A killed attempt says `running`
  until the next command on its folder, and its figures are at most five seconds old.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import psutil

from tensegra.errors import InputError
from tensegra.runs.files import read_json, write_json
from tensegra.runs.paths import redact

if sys.platform != "win32":
    import resource

FORMAT = 1
RECEIPTS = "receipts.json"
SAMPLE_SECONDS, SAMPLES_A_WRITE = 0.5, 10


class Meter:
    """What this process and its descendants have used since the meter was made. A worker may have run other jobs."""

    def __init__(self) -> None:
        self.start = datetime.now(UTC).isoformat(timespec="seconds")
        self._clock, self._high_water = time.monotonic(), _high_water()
        self._cpu, self._peak = _tree()

    def read(self) -> dict[str, float]:
        """Take a sample, and give the figures so far."""
        cpu, memory = _tree()
        # The system's own peak is exact, but it is this job's only if this job has raised it.
        high_water = _high_water()
        self._peak = max(self._peak, memory, high_water if high_water > self._high_water else 0)
        return {
            "wall_seconds": round(time.monotonic() - self._clock, 3),
            "cpu_seconds": round(max(cpu - self._cpu, 0.0), 3),
            "peak_memory_bytes": self._peak,
        }


def read_attempts(folder: Path) -> list[dict[str, Any]]:
    """The receipts of a run, oldest first."""
    if not (folder / RECEIPTS).exists():
        return []
    attempts = read_json(folder / RECEIPTS, FORMAT).get("attempts")
    if not isinstance(attempts, list) or not all(isinstance(one, dict) and "exit" in one for one in attempts):
        raise InputError(f"{folder / RECEIPTS} is damaged: it has no list of attempts; delete it to go on")
    return attempts


def mark_killed(folder: Path) -> None:
    """Mark as killed each attempt that still says that it is running. The caller must hold the folder's lock."""
    attempts = read_attempts(folder)
    if any(one["exit"] == "running" for one in attempts):
        closed = [one | {"exit": "killed"} if one["exit"] == "running" else one for one in attempts]
        write_json(folder / RECEIPTS, FORMAT, {"attempts": closed})


@contextmanager
def attempt(folder: Path, meter: Meter, command: Sequence[str], device: str, settings: object = None) -> Iterator[None]:
    """Keep a receipt for the block. It is renewed as the block runs, so that a killed attempt leaves its figures.

    The paths in the job's `settings`, and any other, are kept out of the command and the error.
    """
    command = [redact(argument, settings) for argument in command]
    earlier, over = read_attempts(folder), threading.Event()

    def write(reason: str, error: str | None = None) -> None:
        figures = {"start": meter.start, **meter.read(), "device": device, "exit": reason, "error": error}
        write_json(folder / RECEIPTS, FORMAT, {"attempts": [*earlier, {"command": list(command), **figures}]})

    def renew() -> None:
        samples = 0
        while not over.wait(SAMPLE_SECONDS):
            samples += 1
            with suppress(OSError):  # The job will meet a full disk itself, and say so.
                meter.read() if samples % SAMPLES_A_WRITE else write("running")

    write("running")
    thread = threading.Thread(target=renew, name="receipt", daemon=True)
    thread.start()
    try:
        try:
            yield
        finally:
            over.set()
            thread.join()
    except BaseException as error:
        message = str(error) if isinstance(error, InputError | OSError) else f"{type(error).__name__}: {error}"
        with suppress(OSError):  # It must not hide the job's own error.
            write("failed", redact(message, settings)) if isinstance(error, Exception) else write("interrupted")
        raise
    write("finished")


def _tree() -> tuple[float, int]:
    """CPU seconds, with those of descendants that have ended, and resident bytes."""
    cpu, memory = 0.0, 0
    for process in _family(os.getpid(), frozenset(psutil.pids())):
        with suppress(psutil.Error):  # It has just ended.
            times = process.cpu_times()
            cpu += times.user + times.system + times.children_user + times.children_system
            memory += process.memory_info().rss
    return cpu, memory


@lru_cache(maxsize=1)
def _family(pid: int, everyone: frozenset[int]) -> tuple[psutil.Process, ...]:
    """A process and its descendants. That asks `everyone` for its parent, so it is kept until one comes or goes."""
    own = psutil.Process(pid)
    return own, *own.children(recursive=True)


def _high_water() -> int:
    """The most bytes that this process has ever had resident."""
    if sys.platform == "win32":
        return int(psutil.Process().memory_info().peak_wset)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)

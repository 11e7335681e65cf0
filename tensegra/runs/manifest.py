"""What a sweep keeps about its jobs, in a hidden folder beside theirs: the plan, and a note and a log for each."""

import os
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from tensegra.runs.files import read_json, write_json
from tensegra.runs.paths import redact, shareable

if sys.platform != "win32":
    import fcntl

FORMAT = 1
HIDDEN, MANIFEST = ".sweep", "manifest.json"


@dataclass(frozen=True)
class Planned:
    """A job as it was asked for. What a checkpoint adds to its settings is not known until it runs."""

    verb: str
    overrides: list[str]
    settings: dict[str, Any]

    def stored(self) -> "Planned":
        """As a manifest keeps it, with no path of this machine."""
        overrides = [redact(override, self.settings) for override in self.overrides]
        return Planned(self.verb, overrides, shareable(self.settings))


@dataclass(frozen=True)
class Note:
    """A job's latest launch. It exists even if the job fails before it has a folder of its own."""

    launch: str
    pid: int | None = None
    waiting: bool = False
    """For a worker or a device."""
    ended: bool = False
    error: str | None = None


@dataclass(frozen=True)
class Manifest:
    """The jobs under `out`, each named by its folder's relative path."""

    out: Path

    def jobs(self) -> dict[str, Planned]:
        """Every job that any command has planned here, oldest first."""
        file = self.out / HIDDEN / MANIFEST
        return {name: Planned(**job) for name, job in read_json(file, FORMAT)["jobs"].items()} if file.exists() else {}

    def add(self, jobs: Mapping[str, Planned]) -> None:
        """Keep these jobs beside those of earlier commands."""
        if not jobs:
            return
        stored = {name: job.stored() for name, job in jobs.items()}
        (self.out / HIDDEN).mkdir(parents=True, exist_ok=True)
        with FileLock(self.out / HIDDEN / "manifest.lock"):
            merged = {name: asdict(job) for name, job in (self.jobs() | stored).items()}
            write_json(self.out / HIDDEN / MANIFEST, FORMAT, {"jobs": merged})

    def note(self, name: str) -> Note | None:
        """None if the job has never been launched."""
        file = self._kept(name) / "note.json"
        return Note(**read_json(file, FORMAT)) if file.exists() else None

    def write(self, name: str, note: Note) -> None:
        """Replace the job's note."""
        self._kept(name).mkdir(parents=True, exist_ok=True)
        write_json(self._kept(name) / "note.json", FORMAT, asdict(note))

    def redacted(self, text: str, settings: object = None) -> str:
        """A job's message or log, with paths in the sweep made relative to it, and any other cut to its name."""
        return redact(text.replace(f"{self.out}{os.sep}", ""), settings)

    def log(self, name: str) -> Path:
        """Where everything that the job prints is appended."""
        return self._kept(name) / "output.log"

    def lock(self, name: str) -> Path:
        """Held by the process that has the job."""
        return self._kept(name) / "lock"

    def _kept(self, name: str) -> Path:
        return self.out / HIDDEN / "jobs" / name


def is_held(lock: Path) -> bool:
    """Whether a live process holds the lock. Finding out takes it for an instant, so its owners must wait for it."""
    if not lock.exists():
        return False
    try:
        if sys.platform == "win32":
            with FileLock(lock, blocking=False):
                return False
        with lock.open("rb") as file:  # FileLock would open it to write.
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            return False
    except FileNotFoundError:
        return False
    except (Timeout, BlockingIOError):
        return True

"""A run folder: claimed by one run, holding its identity, its raw per-episode records and, last, its summary.

`summary.json` has `metrics`, the `contract`, the metrics' `directions` and `kinds`, the number of `examples` where they
are finite, and in `sha256` the hashes of the raw records. Training adds `selected_step`, the hashes of its
`checkpoint`, and `pairing`: a digest of its `batches`, and each parameter's `initial_weights` digest and `shapes`.
"""

import csv
import io
import json
import math
import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from tensegra.errors import InputError
from tensegra.runs.files import PARTIAL, check_not_a_file, file_hash, read_json, write_atomically, write_json, writing
from tensegra.runs.identity import difference
from tensegra.runs.receipts import RECEIPTS, mark_killed, read_attempts
from tensegra.runs.seal import CHECKPOINT as CHECKPOINT
from tensegra.runs.seal import damage

if TYPE_CHECKING:
    from torch import Tensor

    from tensegra.intervals import Interval
    from tensegra.rollout import Episodes

FORMAT, SUMMARY_FORMAT = 1, 2
"""A summary of format 1 may lack `kinds`, which `tensegra.runs.released` then supplies."""
RUN, SUMMARY, EPISODES, CURVE, LOCK = "run.json", "summary.json", "episodes.csv", "curve.jsonl", ".lock"
STATE, WANDB, DETAILS, PROCEDURE = "state.safetensors", "wandb", "details.json", "procedure.json"
INTACT = "intact"
"""The condition that was played with no intervention."""
_RESERVED = ".reserved"
_NULL = {"mean": None, "low": None, "high": None, "n": 0}
# Whoever lists a sweep holds each lock for a moment, to see whether its run is alive.
_LOCK_SECONDS = 0.25


class RunFolder:
    """A run's folder, held for writing. Get one from `claim`."""

    def __init__(self, path: Path, *, begun: bool = False) -> None:
        self.path = path
        self.begun = begun
        """Whether an earlier attempt at this run has been here."""
        self.listeners: list[Callable[[int, Mapping[str, float]], None]] = []
        """Each is given every point of the curve, once that is in the file."""
        self._curve_bytes = 0

    def identity(self) -> dict[str, Any]:
        """The content of `run.json`."""
        return read_json(self.path / RUN, FORMAT)

    def summary(self) -> dict[str, Any] | None:
        """The content of `summary.json`, or None until the run has finished."""
        return read_summary(self.path)

    def note_resume(self, machine: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
        """Record that the run goes on with this device, these threads or these libraries, if they are new to it.

        Gives what has changed, before and now.
        """
        run = self.identity()
        moves = run.get("resumed_on", [])
        last = moves[-1] if moves else {**run, "threads": run["config"].get("threads")}
        changes = {name: (last.get(name), now) for name, now in machine.items() if last.get(name) != now}
        if changes:
            write_json(self.path / RUN, FORMAT, run | {"resumed_on": [*moves, dict(machine)]})
        return changes

    def log(self, step: int, figures: Mapping[str, float]) -> None:
        """Add a point to the training curve. Each attempt writes the curve from its start."""
        line = json.dumps({"step": step, **figures}).encode() + b"\n"
        with writing(self.path / CURVE):
            try:
                with (self.path / CURVE).open("ab" if self._curve_bytes else "wb") as curve:
                    curve.write(line)
            except OSError:
                if (self.path / CURVE).exists():
                    os.truncate(self.path / CURVE, self._curve_bytes)  # Leave no half line.
                raise
        self._curve_bytes += len(line)
        for listener in self.listeners:
            listener(step, figures)

    def curve(self) -> Iterator[tuple[int, dict[str, float]]]:
        """The points of a finished run's curve."""
        if (self.path / CURVE).exists():
            points = map(json.loads, (self.path / CURVE).read_bytes().splitlines())
            yield from ((point.pop("step"), point) for point in points)

    def record(self, episodes: "Episodes", conditions: Mapping[str, Mapping[str, "Tensor"]]) -> None:
        """Keep every metric of every episode, under each condition. A metric that does not apply is left blank."""
        names = list(dict.fromkeys(name for metrics in conditions.values() for name in metrics))
        blank = [math.nan] * len(episodes)
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["condition", "seed", "split", "episode", *names])
        for condition, metrics in conditions.items():
            for name, column in metrics.items():
                if tuple(column.shape) != (len(episodes),):
                    expected = f"one number for each of {len(episodes)} episodes"
                    raise InputError(f"{name!r} under {condition!r} must be {expected}, got {list(column.shape)}")
            columns = (metrics[name].tolist() if name in metrics else blank for name in names)
            for episode, *figures in zip(episodes.index.tolist(), *columns, strict=True):
                cells = ("" if math.isnan(figure) else f"{figure:.12g}" for figure in figures)
                writer.writerow([condition, episodes.seed, episodes.split, episode, *cells])
        write_atomically(self.path / EPISODES, text.getvalue().encode())

    def detail(self, audits: Mapping[str, Mapping[int, Mapping[str, Any]]]) -> None:
        """Keep what each audit has to say of single episodes, if anything."""
        if audits:
            write_json(self.path / DETAILS, FORMAT, {"audits": audits})

    def finish(self, metrics: Mapping[str, "Interval | None"], **details: Any) -> None:
        """Write the summary, which marks the run as finished, and drop the state that it would have resumed from."""
        if self._curve_bytes:
            with writing(self.path / CURVE), (self.path / CURVE).open("ab") as curve:
                os.fsync(curve.fileno())
        figures = {name: _NULL if figure is None else asdict(figure) for name, figure in metrics.items()}
        hashes = {name: file_hash(self.path / name) for name in (EPISODES, DETAILS) if (self.path / name).exists()}
        write_json(self.path / SUMMARY, SUMMARY_FORMAT, {"metrics": figures, **details, "sha256": hashes})
        (self.path / STATE).unlink(missing_ok=True)


def read_summary(folder: Path) -> dict[str, Any] | None:
    """The content of a run folder's `summary.json`, or None until the run has finished."""
    return read_json(folder / SUMMARY, SUMMARY_FORMAT) if (folder / SUMMARY).exists() else None


@contextmanager
def claim(path: Path, identity: Mapping[str, Any], *, to_send: bool = False) -> Iterator[RunFolder]:
    """Take a folder that is new, empty, or holds this very run, and clear up after an attempt that was killed.

    A finished run is only read, with no lock, unless it is writable and is untidy or a logger has it `to_send`.
    """
    check_not_a_file(path)
    # Before the lock, which would leave a file in a folder that is not ours.
    if _holds(path, identity) and (path / SUMMARY).exists():
        check_checkpoint(path, identity["verb"])
        untidy = (path / STATE).exists() or any(one["exit"] == "running" for one in read_attempts(path))
        if not ((untidy or to_send) and os.access(path, os.W_OK)):
            yield RunFolder(path, begun=True)
            return
    lock = FileLock(path / LOCK, timeout=_LOCK_SECONDS)
    with writing(path / LOCK):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(f"{path} is in use by another run; wait for it, or choose another out") from None
    try:
        begun = _holds(path, identity)  # Another run may have come and gone before the lock was ours.
        for name in (RUN, RECEIPTS, STATE, EPISODES, DETAILS, PROCEDURE, SUMMARY):
            (path / PARTIAL.format(name)).unlink(missing_ok=True)
        mark_killed(path)
        if (path / SUMMARY).exists():
            (path / STATE).unlink(missing_ok=True)
        elif not (path / STATE).exists():  # Nothing of an earlier attempt will be kept, so this one describes the run.
            if not begun and (path / WANDB).exists():
                shutil.rmtree(path / WANDB)
            write_json(path / RUN, FORMAT, identity)
            (path / _RESERVED).unlink(missing_ok=True)
        yield RunFolder(path, begun=begun)
    finally:
        lock.release()


def reserve(path: Path) -> None:
    """Keep a new or empty folder for a run, so that what Hydra's callbacks write there first does not keep it out."""
    if not _names(path):
        path.mkdir(parents=True, exist_ok=True)
        (path / _RESERVED).touch()


def check_checkpoint(path: Path, verb: str) -> None:
    """Refuse to call a training run finished when its checkpoint is gone, or is not the one that it saved."""
    if verb == "train" and (summary := read_summary(path)) and (cause := damage(path, summary)):
        raise InputError(
            f"{path} holds this run, but {cause}; undo that, or to train again delete that folder or choose another out"
        )


def _holds(path: Path, identity: Mapping[str, Any]) -> bool:
    """True if the folder holds this run, and False if it is free. Anything else is refused."""
    names = _names(path)
    if RUN not in names:
        if names and not (path / _RESERVED).exists():
            raise InputError(f"{path} already holds other files; choose a new or empty folder as out")
        return False
    cause = difference(read_json(path / RUN, FORMAT), identity)
    if cause is not None and not is_replaceable(path):
        raise InputError(f"{path} already holds another run ({cause}); choose another out, or delete that one")
    return cause is None


def is_replaceable(path: Path) -> bool:
    """Whether its run failed with no result, which must not keep the corrected command, or the corrected code, out."""
    return _names(path) <= {RUN, RECEIPTS, WANDB} and [one["exit"] for one in read_attempts(path)[-1:]] == ["failed"]


def _names(path: Path) -> set[str]:
    return {entry.name for entry in path.iterdir() if not entry.name.startswith(".")} if path.exists() else set()

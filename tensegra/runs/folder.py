"""A run folder: claimed by one run, holding its identity, its raw per-episode records and, last, its summary."""

import csv
import io
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock, Timeout

from tensegra.errors import InputError
from tensegra.runs.files import read_json, write_atomically, write_json

if TYPE_CHECKING:
    from torch import Tensor

    from tensegra.analysis import Interval
    from tensegra.rollout import Episodes

FORMAT = 1
RUN, SUMMARY, EPISODES, CURVE, LOCK = "run.json", "summary.json", "episodes.csv", "curve.jsonl", ".lock"
_DECISIVE = {"verb": "command", "config_hash": "settings", "inputs": "input files", "source_hash": "source code"}


class RunFolder:
    """Get one from `claim`."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def summary(self) -> dict[str, Any] | None:
        """None until the run has finished."""
        return read_json(self.path / SUMMARY, FORMAT) if (self.path / SUMMARY).exists() else None

    def log(self, step: int, figures: Mapping[str, float]) -> None:
        """Add a point to the training curve."""
        with (self.path / CURVE).open("a", encoding="utf-8") as curve:
            curve.write(json.dumps({"step": step, **figures}) + "\n")

    def record(self, episodes: "Episodes", conditions: Mapping[str, Mapping[str, "Tensor"]]) -> None:
        """Keep every metric of every episode, under each condition. A metric that does not apply is left blank."""
        names = list(next(iter(conditions.values())))
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(["condition", "seed", "split", "episode", *names])
        for condition, metrics in conditions.items():
            for episode, *figures in zip(episodes.index.tolist(), *(metrics[n].tolist() for n in names), strict=True):
                cells = ("" if math.isnan(figure) else f"{figure:.12g}" for figure in figures)
                writer.writerow([condition, episodes.seed, episodes.split, episode, *cells])
        write_atomically(self.path / EPISODES, text.getvalue().encode())

    def finish(self, metrics: Mapping[str, "Interval"], **details: Any) -> None:
        """Write the summary, which marks the run as finished."""
        write_json(self.path / SUMMARY, FORMAT, {"metrics": {n: asdict(i) for n, i in metrics.items()}, **details})


@contextmanager
def claim(path: Path, identity: Mapping[str, Any]) -> Iterator[RunFolder]:
    """Take a folder that is new, empty, or holds this very run. An unfinished run starts again."""
    if path.exists() and not path.is_dir():
        raise InputError(f"out={path} is a file, not a folder")
    _check_vacant(path, identity)
    path.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path / LOCK, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{path} is in use by another run; choose another out") from None
    try:
        _check_vacant(path, identity)  # Another run may have come and gone before the lock was ours.
        if not (path / SUMMARY).exists():
            write_json(path / RUN, FORMAT, identity)
            (path / CURVE).unlink(missing_ok=True)
        yield RunFolder(path)
    except InputError:
        # A mistake that left no result must not keep the corrected command out.
        if [entry.name for entry in path.iterdir() if not entry.name.startswith(".")] == [RUN]:
            (path / RUN).unlink()
        raise
    finally:
        lock.release()


def _check_vacant(path: Path, identity: Mapping[str, Any]) -> None:
    if (path / RUN).exists():
        held = read_json(path / RUN, FORMAT)
        if differences := [what for key, what in _DECISIVE.items() if held.get(key) != identity[key]]:
            raise InputError(f"{path} already holds another run (it differs in {differences[0]}); choose another out")
    elif path.exists() and any(not entry.name.startswith(".") for entry in path.iterdir()):
        raise InputError(f"{path} already holds other files; choose a new or empty folder as out")

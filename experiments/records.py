"""A study's compact raw records, which are all that its analysis reads.

They are collected from its run folders, leaving behind whatever names a machine or a person.

- `study.json`: the format, the study's name, the protocol's hash, and the SHA-256 of each `.gz` file's content.
- `protocol.json`: the frozen protocol. Its hash is the SHA-256 of `json.dumps(content, sort_keys=True)`.
- `episodes.csv.gz`: a row for each `split`, `metric`, `arm` and `seed` that is used, and a column an episode. Whole
  numbers are exact, the rest have six digits, and a blank does not apply. An audit's rows are `COLUMN/CONDITION`.
- `jobs.jsonl.gz`: a line a job, with its `folder`, `command`, `receipts` and whether it `finished`; then its `config`,
  `config_hash`, `inputs`, `source`, `contract`, `means` and `kinds`. Training adds `pairing` and a thinned `curve`, and
  an audit its `verdict` and `figures`. A ceiling's job has a null `seed`, and its rows are repeated for every seed.
"""

import csv
import gzip
import hashlib
import io
import json
import math
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from tensegra.errors import InputError
from tensegra.runs import folder as runs
from tensegra.runs.files import json_hash, read_json, write_atomically, write_json
from tensegra.runs.folder import INTACT
from tensegra.runs.identity import hashed_settings
from tensegra.runs.receipts import read_attempts
from tensegra.runs.stored import StoredRun

from .overrides import portable
from .protocol import Protocol, validate

FORMAT = 1
STUDY_FORMAT = 2
"""Of `study.json`. A study of format 1 was frozen with a bootstrap's interval, which only `verify` still computes."""
RECORDS, STUDY, PROTOCOL, JOBS, EPISODES = "records", "study.json", "protocol.json", "jobs.jsonl.gz", "episodes.csv.gz"
_COLUMNS = ("split", "metric", "arm", "seed")

Row = tuple[str, str, str, int]
"""A split, a metric, an arm and a training seed."""
PLAN = "plan.json"
CURVE_POINTS = 50
_RECEIPT = ("start", "wall_seconds", "cpu_seconds", "peak_memory_bytes", "device", "exit")


@dataclass(frozen=True)
class StudyRecords:
    """A study's frozen protocol, a record of each job, and the per-episode rows that its figures rest on."""

    name: str
    frozen: dict[str, Any]
    """The protocol as it was hashed."""
    jobs: list[dict[str, Any]]
    episodes: dict[Row, NDArray[np.float64]]

    @property
    def protocol(self) -> Protocol:
        return validate(self.frozen, PROTOCOL)

    @property
    def unfinished(self) -> list[str]:
        """The folders of the jobs that have no result."""
        return [job["folder"] for job in self.jobs if not job["finished"]]


def row_name(column: Mapping[str, Any], part: str = "name") -> str:
    """What the records call an audit's column, or with `part="per"` its opportunities: `COLUMN/CONDITION`."""
    return f"{column[part]}/{column['condition']}"


def write_records(folder: Path, records: StudyRecords) -> None:
    """Write a folder of records. The same records always give the same bytes."""
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow([*_COLUMNS, *range(max(map(len, records.episodes.values()), default=0))])
    writer.writerows([*row, *map(_cell, records.episodes[row].tolist())] for row in sorted(records.episodes))
    lines = "".join(json.dumps(job, separators=(",", ":"), allow_nan=False) + "\n" for job in records.jobs)
    contents = {JOBS: lines.encode(), EPISODES: table.getvalue().encode()}

    folder.mkdir(exist_ok=True)
    write_json(folder / PROTOCOL, records.frozen["format"], records.frozen)
    for name, content in contents.items():
        write_atomically(folder / name, gzip.compress(content, mtime=0))
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in contents.items()}
    write_json(
        folder / STUDY,
        STUDY_FORMAT,
        {"name": records.name, "protocol_hash": json_hash(records.frozen), "sha256": hashes},
    )


def read_records(folder: Path) -> StudyRecords:
    """Read a folder of records, whose files all have the hashes that they were written with."""
    study = read_json(folder / STUDY, STUDY_FORMAT)
    frozen = read_frozen(folder / PROTOCOL)
    if json_hash(frozen) != study["protocol_hash"]:
        raise InputError(f"{folder / PROTOCOL} has changed since it was frozen")
    jobs = [json.loads(line) for line in _text(folder / JOBS, study["sha256"][JOBS]).splitlines()]
    _, *rows = csv.reader(io.StringIO(_text(folder / EPISODES, study["sha256"][EPISODES])))
    episodes = {
        (split, metric, arm, int(seed)): np.array([cell or "nan" for cell in cells], dtype=float)
        for split, metric, arm, seed, *cells in rows
    }
    return StudyRecords(study["name"], frozen, jobs, episodes)


def read_frozen(path: Path) -> dict[str, Any]:
    """A frozen protocol, as the plain data that its hash is taken of."""
    return {"format": FORMAT, **read_json(path, FORMAT)}


def _cell(figure: float) -> str:
    """Whole numbers exactly, and the rest to six digits: further ones are float32's noise, and do not compress."""
    if math.isnan(figure):
        return ""
    return f"{figure:.15g}" if figure.is_integer() else f"{figure:.6g}"


def _text(path: Path, expected: str) -> str:
    try:
        content = gzip.decompress(path.read_bytes())
    except FileNotFoundError:
        raise InputError(f"{path} is missing") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is truncated or corrupt: {error}") from None
    if hashlib.sha256(content).hexdigest() != expected:
        raise InputError(f"{path} has changed since it was written: its hash is not the one in {STUDY}")
    return content.decode()


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Hold a study's folder against other commands. A read-only one needs no lock, and could not take one."""
    if not os.access(out, os.W_OK):
        yield
        return
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(out / ".study.lock", blocking=False))
        except Timeout:
            raise InputError(f"{out} is in use by another study command; wait for it, or choose another out") from None
        yield


def collect(out: Path) -> StudyRecords:
    """The records of a study's `out` as they stand. A finished study's are kept if its run folders are gone."""
    plan, frozen = read_json(out / PLAN, FORMAT), read_frozen(out / PROTOCOL)
    whole = all((out / job["folder"] / runs.SUMMARY).exists() for job in plan["jobs"])
    if not whole and (out / RECORDS / STUDY).exists() and not (kept := read_records(out / RECORDS)).unfinished:
        return kept
    protocol = validate(frozen, str(out / PROTOCOL))
    reported, jobs = protocol.reported(), []
    episodes: dict[Row, NDArray[np.float64]] = {}
    for planned in plan["jobs"]:
        path, split, arm = out / planned["folder"], planned["split"], planned["arm"]
        job = planned | {"finished": (path / runs.SUMMARY).exists()}
        job["receipts"] = [{name: attempt.get(name) for name in _RECEIPT} for attempt in read_attempts(path)]
        if job["finished"]:
            job |= _result(run := StoredRun(path), planned["after"])
        if job["finished"] and split is None:
            job["curve"] = _curve(run.curve)
        elif job["finished"]:
            read = _audit if planned["verb"] == "audit" else _evaluation
            details, metrics = read(run, reported.get((split, arm), ()))
            job |= details
            for seed in protocol.seeds if planned["seed"] is None else [planned["seed"]]:
                episodes |= {(split, metric, arm, seed): figures for metric, figures in metrics.items()}
        jobs.append(job)
    return StudyRecords(plan["name"], frozen, jobs, episodes)


def _result(run: StoredRun, after: str | None) -> dict[str, Any]:
    config = portable(hashed_settings(run.config))
    config |= {"init_from" if "init_from" in config else "checkpoint": f"{after}/checkpoint"} if after else {}
    return {
        "config": config,
        "config_hash": json_hash(config),
        "inputs": run.identity["inputs"],
        "source": run.source,
        "contract": portable(run.summary["contract"]),
        "means": {name: _rounded(figure["mean"], 6) for name, figure in run.summary["metrics"].items()},
        **{name: run.summary[name] for name in ("selected_step", "pairing", "kinds") if name in run.summary},
    }


def _evaluation(run: StoredRun, metrics: Sequence[str]) -> tuple[dict[str, Any], dict[str, NDArray[np.float64]]]:
    """What its job's record gains, and the rows behind these metrics."""
    wanted = {name for metric in metrics for name in (metric, run.kinds.pooled.get(metric, metric))}
    return {"episodes": _played(run)}, {name: _column(run, INTACT, name) for name in wanted & set(run.episodes.columns)}


def _audit(run: StoredRun, metrics: Sequence[str]) -> tuple[dict[str, Any], dict[str, NDArray[np.float64]]]:
    """The same for an audit. A metric is a figure that it declared, or else a column under a condition."""
    columns = [{"condition": of, "name": name, "per": None} for of in run.conditions for name in run.episodes.columns]
    known = {row_name(column): {"of": column, "less": None} for column in columns} | run.summary["figures"]
    figures = {name: {side: known[name][side] for side in ("of", "less")} for name in metrics if name in known}
    details = {"episodes": _played(run), "figures": figures, "verdict": run.summary["verdict"]}
    return details, {
        row_name(column, part): _column(run, column["condition"], column[part])
        for figure in figures.values()
        for column in filter(None, figure.values())
        for part in ("name", "per")
        if column[part] is not None
    }


def _played(run: StoredRun) -> dict[str, Any] | None:
    """Which episodes its raw records are of. If no audit applied, there are none."""
    if not run.conditions:
        return None
    (seed, split), *others = {(seed, split) for _, seed, split, _ in run.episodes.index}
    in_order = pd.RangeIndex(max(map(len, run.conditions.values())))
    if others or not all(rows.index.equals(in_order) for rows in run.conditions.values()):
        raise InputError(f"{run.path / runs.EPISODES} is damaged: it does not list one seed's episodes in order")
    return {"seed": int(seed), "split": split, "count": len(in_order)}


def _column(run: StoredRun, condition: str, name: str) -> NDArray[np.float64]:
    return run.episodes[name].xs(condition).to_numpy()


def _curve(curve: pd.DataFrame) -> dict[str, list[list[float]]]:
    """Steps and values of the selection figures and of the summed losses, thinned evenly."""
    kept = curve.filter(["selection/success", "selection/utility"])
    found = {}
    for name, series in kept.assign(loss=curve.filter(regex="^loss/").sum(axis=1, min_count=1)).items():
        if len(finite := series[np.isfinite(series)]):
            points = finite.iloc[:: -math.ceil(len(finite) / CURVE_POINTS)].iloc[::-1]
            found[str(name)] = [points.index.tolist(), [_rounded(value, 4) for value in points]]
    return found


def _rounded(value: float | None, digits: int) -> Any:
    return None if value is None else float(f"{value:.{digits}g}")

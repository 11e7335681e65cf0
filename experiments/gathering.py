"""From a study's run folders to its records, leaving behind whatever names a machine or a person."""

import csv
import json
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout
from numpy.typing import NDArray

from tensegra.analysis.intervals import POOLED
from tensegra.errors import InputError
from tensegra.runs import folder as runs
from tensegra.runs.files import read_json
from tensegra.runs.identity import is_incidental
from tensegra.runs.receipts import read_attempts

from .overrides import portable
from .protocol import digest
from .reading import validate
from .records import FORMAT, PROTOCOL, RECORDS, STUDY, Records, Row, read_frozen, read_records, row_name, write_records

PLAN = "plan.json"
CURVE_POINTS = 50
_RECEIPT = ("start", "wall_seconds", "cpu_seconds", "peak_memory_bytes", "device", "exit")


@contextmanager
def held(out: Path) -> Iterator[None]:
    """One command at a time writes a study's folder. A read-only one needs no lock, and could not take one."""
    if not os.access(out, os.W_OK):
        yield
        return
    lock = FileLock(out / ".study.lock", blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"{out} is in use by another study command; wait for it, or choose another out") from None
    try:
        yield
    finally:
        lock.release()


def gather(out: Path) -> None:
    """Write `out/records`."""
    write_records(out / RECORDS, collect(out))


def collect(out: Path) -> Records:
    """The records as they stand. Those of a finished study are kept if its run folders have since been removed."""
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
            job |= _result(path, planned["after"])
        if job["finished"] and split is None:
            job["curve"] = _curve(path / runs.CURVE)
        elif job["finished"]:
            read = _audit if planned["verb"] == "audit" else _evaluation
            details, metrics = read(path, reported.get((split, arm), ()))
            job |= details
            for seed in protocol.seeds if planned["seed"] is None else [planned["seed"]]:
                episodes |= {(split, metric, arm, seed): figures for metric, figures in metrics.items()}
        jobs.append(job)
    return Records(plan["name"], frozen, jobs, episodes)


def _result(path: Path, after: str | None) -> dict[str, Any]:
    run, summary = (read_json(path / name, runs.FORMAT) for name in (runs.RUN, runs.SUMMARY))
    config = portable({name: value for name, value in run["config"].items() if not is_incidental(name)})
    config |= {"checkpoint": f"{after}/checkpoint"} if after else {}
    source = {"hash": run["source_hash"], "commit": run["source"].get("commit"), "versions": run["versions"]}
    return {
        "config": config,
        "config_hash": digest(config),
        "inputs": run["inputs"],
        "source": source | {"uncommitted_changes": bool(run["source"].get("diff"))},
        "contract": portable(summary["contract"]),
        "means": {name: _rounded(figure["mean"], 6) for name, figure in summary["metrics"].items()},
        **{name: summary[name] for name in ("selected_step", "pairing") if name in summary},
    }


def _evaluation(path: Path, metrics: Sequence[str]) -> tuple[dict[str, Any], dict[str, NDArray[np.float64]]]:
    """What its job's record gains, and the rows behind these metrics."""
    played, conditions = _read_episodes(path / runs.EPISODES)
    (columns,) = conditions.values()
    wanted = {name for metric in metrics for name in (metric, POOLED.get(metric))}
    return {"episodes": played}, {name: _numbers(cells) for name, cells in columns.items() if name in wanted}


def _audit(path: Path, metrics: Sequence[str]) -> tuple[dict[str, Any], dict[str, NDArray[np.float64]]]:
    """The same for an audit. A metric is a figure that it declared, or else a column under a condition."""
    played, conditions = _read_episodes(path / runs.EPISODES)
    summary = read_json(path / runs.SUMMARY, runs.FORMAT)
    columns = [{"condition": of, "name": name, "per": None} for of, names in conditions.items() for name in names]
    known = {row_name(column): {"of": column, "less": None} for column in columns} | summary["figures"]
    figures = {name: {side: known[name][side] for side in ("of", "less")} for name in metrics if name in known}
    rows = {
        row_name(column, part): _numbers(conditions[column["condition"]][column[part]])
        for figure in figures.values()
        for column in filter(None, figure.values())
        for part in ("name", "per")
        if column[part] is not None
    }
    return {"episodes": played, "figures": figures, "verdict": summary["verdict"]}, rows


def _read_episodes(path: Path) -> tuple[dict[str, Any] | None, dict[str, dict[str, list[str]]]]:
    """Which episodes were played, and the cells by condition and column. If no audit applied, none was."""
    conditions: dict[str, dict[str, list[str]]] = {}
    with path.open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            columns = conditions.setdefault(row.pop("condition"), {})
            for name, cell in row.items():
                columns.setdefault(name, []).append(cell)
    played = {tuple(tuple(of.pop(name)) for name in ("seed", "split", "episode")) for of in conditions.values()}
    if not played:
        return None, {}
    (seeds, splits, indices), *others = played
    if others or len({*zip(seeds, splits, strict=True)}) != 1 or indices != tuple(map(str, range(len(indices)))):
        raise InputError(f"{path} is damaged: it does not list one seed's episodes in order")
    return {"seed": int(seeds[0]), "split": splits[0], "count": len(indices)}, conditions


def _numbers(cells: Sequence[str]) -> NDArray[np.float64]:
    return np.array([cell or "nan" for cell in cells], dtype=float)


def _curve(path: Path) -> dict[str, list[list[float]]]:
    """Steps and values of the selection figures and of the summed losses, thinned evenly."""
    series: dict[str, list[tuple[int, float]]] = {}
    for point in map(json.loads, path.read_text(encoding="utf-8").splitlines() if path.exists() else ()):
        figures = {name: point.get(name) for name in ("selection/success", "selection/utility")}
        losses = [value for name, value in point.items() if name.startswith("loss/")]
        for name, value in (figures | {"loss": sum(losses) if losses and None not in losses else None}).items():
            if value is not None and math.isfinite(value):
                series.setdefault(name, []).append((point["step"], _rounded(value, 4)))
    thinned = {name: points[:: -math.ceil(len(points) / CURVE_POINTS)][::-1] for name, points in series.items()}
    return {name: [list(column) for column in zip(*points, strict=True)] for name, points in thinned.items()}


def _rounded(value: float | None, digits: int) -> Any:
    return None if value is None else float(f"{value:.{digits}g}")

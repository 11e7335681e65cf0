"""From a study's run folders to its records, leaving behind whatever names a machine or a person."""

import csv
import json
import math
from collections.abc import Iterator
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
from .records import FORMAT, PROTOCOL, RECORDS, STUDY, Records, Row, read_frozen, read_records, write_records

PLAN = "plan.json"
CURVE_POINTS = 50
_RECEIPT = ("start", "wall_seconds", "cpu_seconds", "peak_memory_bytes", "device", "exit")


@contextmanager
def held(out: Path) -> Iterator[None]:
    """One command at a time writes a study's folder."""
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
    """Write `out/records`. Those of a finished study are kept if its run folders have since been removed."""
    plan, frozen = read_json(out / PLAN, FORMAT), read_frozen(out / PROTOCOL)
    whole = all((out / job["folder"] / runs.SUMMARY).exists() for job in plan["jobs"])
    if not whole and (out / RECORDS / STUDY).exists() and not read_records(out / RECORDS).unfinished:
        return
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
            wanted = {name for metric in reported.get((split, arm), ()) for name in (metric, POOLED.get(metric))}
            job["episodes"], metrics = _episodes(path / runs.EPISODES, wanted)
            for seed in protocol.seeds if planned["seed"] is None else [planned["seed"]]:
                episodes |= {(split, metric, arm, seed): figures for metric, figures in metrics.items()}
        jobs.append(job)
    write_records(out / RECORDS, Records(plan["name"], frozen, jobs, episodes))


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


def _episodes(path: Path, wanted: set[str | None]) -> tuple[dict[str, Any], dict[str, NDArray[np.float64]]]:
    """Which episodes were played, and the wanted metrics of each."""
    with path.open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    streams = {(row["seed"], row["split"]) for row in rows}
    if len(streams) != 1 or [row["episode"] for row in rows] != [str(index) for index in range(len(rows))]:
        raise InputError(f"{path} is damaged: it does not list one seed's episodes in order")
    ((seed, split),) = streams
    metrics = {name: np.array([row[name] or "nan" for row in rows], dtype=float) for name in rows[0] if name in wanted}
    return {"seed": int(seed), "split": split, "count": len(rows)}, metrics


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

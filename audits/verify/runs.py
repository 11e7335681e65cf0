"""One run folder: a training run, an evaluation, an audit or a headroom run."""

from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensegra.errors import InputError
from tensegra.runs.seal import damage

from .files import Vector, numbers, read_json, read_text, rows_of, shaped
from .headroom import headroom
from .intervals import NULL, declared, evaluated
from .schemas import AuditSummary, Run, RunSummary
from .tally import Fields, Tally

RUN, SUMMARY, EPISODES, CHECKPOINT = "run.json", "summary.json", "episodes.csv", "checkpoint/config.json"
INCIDENTAL = ("out", "device", "threads", "launcher", "jobs_per_device", "logger", "save_every", "trust_code")
"""Settings that a config's hash leaves out."""
_KINDS = {"train": "training run", "eval": "evaluation", "audit": "audit", "headroom": "headroom run"}
_KEYS = ("condition", "seed", "split", "episode")


@dataclass(frozen=True)
class Verified:
    """A run's outcome, and what a sweep or a study may compare with its own account of that run."""

    tally: Tally
    run: Run
    conditions: dict[str, dict[str, Vector]]


def verify_run(folder: Path) -> Verified:
    run = shaped(Run, read_json(folder / RUN), folder / RUN)
    if run.verb not in _KINDS:
        raise InputError(f"{folder} is a run of `tensegra {run.verb}`, which this Tensegra cannot verify")
    tally = Tally(_KINDS[run.verb])
    tally.check_hash("config", RUN, run.config_hash, decisive(run.config))
    tally.check_hash("source.files", RUN, run.source_hash, run.source.get("files") or {})
    if not (folder / SUMMARY).exists():
        tally.unfinished = f"it has no {SUMMARY}"
        return Verified(tally, run, {})

    content = read_json(folder / SUMMARY)
    summary = shaped(RunSummary, content, folder / SUMMARY)
    conditions = _read_episodes(folder / EPISODES, run.config, tally)
    if run.verb == "audit":
        expected = _audit(shaped(AuditSummary, content, folder / SUMMARY), conditions)
    elif run.verb == "headroom":
        expected = headroom(folder / SUMMARY, content, conditions, tally)
    else:
        expected = evaluated(conditions.get("intact", {}))
    tally.compare_figures(SUMMARY, summary.metrics, expected)
    if (folder / CHECKPOINT).exists() and (results := read_json(folder / CHECKPOINT).get("results")):
        shown = shaped(RunSummary, {"metrics": results}, folder / CHECKPOINT)
        tally.compare_figures(CHECKPOINT, shown.metrics, expected)

    if run.verb == "train":
        tally.hashes += 2 * ("checkpoint" in content)
        if cause := damage(folder, content):
            tally.fail("checkpoint", SUMMARY, cause)

    own = {"split": run.config.get("split"), "contract": run.contract}
    tally.compare("summary", SUMMARY, content, {name: own[name] for name in own if name in content}, f"{RUN}'s keys")
    for name, recorded in summary.sha256.items():
        tally.check_hash(name, SUMMARY, recorded, read_text(folder / name))
    return Verified(tally, run, conditions)


def decisive(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that decide a result."""
    return {name: value for name, value in config.items() if name not in INCIDENTAL}


def settings_of(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each setting under its dotted name."""
    for name, value in tree.items():
        yield from settings_of(value, f"{prefix}{name}.") if isinstance(value, dict) else [(prefix + name, value)]


def _audit(summary: AuditSummary, conditions: Mapping[str, Mapping[str, Vector]]) -> dict[str, Fields]:
    blank = np.full(max((len(column) for of in conditions.values() for column in of.values()), default=0), np.nan)
    return {
        name: declared(definition, lambda condition, column: conditions.get(condition, {}).get(column, blank)) or NULL
        for name, definition in summary.figures.items()
    }


def _read_episodes(path: Path, config: Mapping[str, Any], tally: Tally) -> dict[str, dict[str, Vector]]:
    """The columns of each condition, by episode. An episode that a condition lacks is blank."""
    rows = rows_of(read_text(path), path, _KEYS)
    _, header = next(rows)
    names, stream = header[len(_KEYS) :], [str(config.get(name)) for name in ("seed", "split")]
    cells: dict[str, array[float]] = {}
    strays = []
    for line, row in rows:
        if len(row) != len(header):
            raise InputError(f"{path}, line {line}: it has {len(row)} cells, and the header has {len(header)}")
        cells.setdefault(row[0], array("d")).extend(numbers(row[len(_KEYS) - 1 :], path, line))
        strays += [line] if row[1:3] != stream else []
    if strays:
        tally.fail("episodes", EPISODES, f"line {strays[0]} is not of the config's seed and split, {' '.join(stream)}")
    tables = {condition: np.frombuffer(flat).reshape(-1, 1 + len(names)) for condition, flat in cells.items()}
    episodes = np.unique(np.concatenate([[], *(table[:, 0] for table in tables.values())]))
    conditions = {}
    for condition, table in tables.items():
        if len(table) != config.get("episodes") or not np.array_equal(np.sort(table[:, 0]), np.arange(len(table))):
            wanted = f"each of the config's {config.get('episodes')} episodes once"
            tally.fail("episodes", EPISODES, f"the {len(table):,} rows of {condition} are not {wanted}")
        aligned = np.full((len(names), len(episodes)), np.nan)
        aligned[:, np.searchsorted(episodes, table[:, 0])] = table[:, 1:].T
        conditions[condition] = dict(zip(names, aligned, strict=True))
    return conditions

"""Verifying one run folder: a training run, an evaluation, an audit or a headroom run."""

from array import array
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tensegra.errors import InputError
from tensegra.runs.released import stored_kinds
from tensegra.runs.seal import damage

from .files import Vector, numbers, read_json, read_text, rows_of, shaped
from .intervals import NULL, declared, difference, evaluated, magnitude
from .schemas import AuditSummary, HeadroomSummary, Run, RunSummary
from .verification import Fields, Verification

RUN, SUMMARY, EPISODES, CHECKPOINT = "run.json", "summary.json", "episodes.csv", "checkpoint/config.json"
INCIDENTAL = ("out", "device", "threads", "launcher", "jobs_per_device", "logger", "save_every", "trust_code")
"""Settings that a config's hash leaves out."""
UNHASHED_DEFAULTS = (("resting", True),)
"""It leaves these out too, at these values."""
SUMMARY_FORMAT = 2
_KINDS = {"train": "training run", "eval": "evaluation", "audit": "audit", "headroom": "headroom run"}
_KEYS = ("condition", "seed", "split", "episode")
GO_MEAN, GO_LOW, FOLDS = 0.02, 0.005, 5
Conditions = Mapping[str, Mapping[str, Vector]]
_CHOOSERS = ("best_simple", "selector")


@dataclass(frozen=True)
class Verified:
    """A run's outcome, and what a sweep or a study may compare with its own account of that run."""

    verification: Verification
    run: Run
    conditions: dict[str, dict[str, Vector]]


def verify_run(folder: Path) -> Verified:
    """Check a run's hashes, and compute each of its figures again from `episodes.csv`."""
    run = shaped(Run, read_json(folder / RUN), folder / RUN)
    if run.verb not in _KINDS:
        raise InputError(f"{folder} is a run of `tensegra {run.verb}`, which this Tensegra cannot verify")
    verification = Verification(_KINDS[run.verb])
    hashed = {name: value for name, value in decisive(run.config).items() if (name, value) not in UNHASHED_DEFAULTS}
    verification.check_hash("config", RUN, run.config_hash, hashed)
    verification.check_hash("source.files", RUN, run.source_hash, run.source.get("files") or {})
    if not (folder / SUMMARY).exists():
        verification.unfinished = f"it has no {SUMMARY}"
        return Verified(verification, run, {})

    content = read_json(folder / SUMMARY, SUMMARY_FORMAT)
    summary = shaped(RunSummary, content, folder / SUMMARY)
    conditions = _read_episodes(folder / EPISODES, run.config, verification)
    if run.verb == "audit":
        expected = _audit(shaped(AuditSummary, content, folder / SUMMARY), conditions)
    elif run.verb == "headroom":
        expected = headroom(folder / SUMMARY, content, conditions, verification)
    else:
        expected = evaluated(conditions.get("intact", {}), stored_kinds(content))
    verification.compare_figures(SUMMARY, summary.metrics, expected)
    if (folder / CHECKPOINT).exists() and (results := read_json(folder / CHECKPOINT).get("results")):
        shown = shaped(RunSummary, {"metrics": results}, folder / CHECKPOINT)
        verification.compare_figures(CHECKPOINT, shown.metrics, expected)

    if run.verb == "train":
        verification.hashes += 2 * ("checkpoint" in content)
        if cause := damage(folder, content):
            verification.fail("checkpoint", SUMMARY, cause)

    own = {"split": run.config.get("split"), "contract": run.contract}
    verification.compare(
        "summary", SUMMARY, content, {name: own[name] for name in own if name in content}, f"{RUN}'s keys"
    )
    for name, recorded in summary.sha256.items():
        verification.check_hash(name, SUMMARY, recorded, read_text(folder / name))
    return Verified(verification, run, conditions)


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


def _read_episodes(path: Path, config: Mapping[str, Any], verification: Verification) -> dict[str, dict[str, Vector]]:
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
        verification.fail(
            "episodes", EPISODES, f"line {strays[0]} is not of the config's seed and split, {' '.join(stream)}"
        )
    tables = {condition: np.frombuffer(flat).reshape(-1, 1 + len(names)) for condition, flat in cells.items()}
    episodes = np.unique(np.concatenate([[], *(table[:, 0] for table in tables.values())]))
    conditions = {}
    for condition, table in tables.items():
        if len(table) != config.get("episodes") or not np.array_equal(np.sort(table[:, 0]), np.arange(len(table))):
            wanted = f"each of the config's {config.get('episodes')} episodes once"
            verification.fail("episodes", EPISODES, f"the {len(table):,} rows of {condition} are not {wanted}")
        aligned = np.full((len(names), len(episodes)), np.nan)
        aligned[:, np.searchsorted(episodes, table[:, 0])] = table[:, 1:].T
        conditions[condition] = dict(zip(names, aligned, strict=True))
    return conditions


def headroom(
    path: Path, content: Mapping[str, Any], conditions: Conditions, verification: Verification
) -> dict[str, Fields]:
    """The figures that the summary at `path` should hold. Its verdict and the choosers' rows are checked on the way."""
    summary = shaped(HeadroomSummary, content, path)
    for name in (*summary.policies, *summary.simple, *_CHOOSERS, *conditions):
        if not {"utility", "choice"} <= conditions.get(name, {}).keys():
            raise InputError(f"{path.parent} has no records of the utility and the choice of {name}")
    distinct = ~np.isnan(conditions["selector"]["choice"])  # A repeat of an example is blank.
    conditions = {of: {name: row[distinct] for name, row in columns.items()} for of, columns in conditions.items()}
    utility = {name: columns["utility"] for name, columns in conditions.items()}
    outcomes = {
        f"{metric}/{name}": columns[metric]
        for metric in ("utility", "success")
        for name, columns in conditions.items()
        if metric in columns
    }
    reference = next(name for name in ("oracle", "ceiling", "selector") if name in utility)
    pairs = {f"gain/{name}": (name, "best_simple") for name in ("oracle", "ceiling", "agent")}
    pairs |= {"residual_regret": (reference, "agent"), "headroom": ("selector", "best_simple")}
    gains = {name: difference(*map(utility.__getitem__, pair)) for name, pair in pairs.items() if {*pair} <= {*utility}}
    share = gains["headroom_share"] = difference(
        *(utility[name] / summary.success_reward for name in pairs["headroom"])
    )

    go = share is not None and share["mean"].value >= GO_MEAN and share["low"].value > GO_LOW
    votes = [np.count_nonzero(conditions["best_simple"]["choice"] == rank) for rank in range(len(summary.policies))]
    found = {"verdict": "go" if go else "stop", "best_simple": summary.policies[votes.index(max(votes))]}
    found |= {"reference": reference} if "agent" in utility else {}
    verification.compare_figures(
        path.name, dict.fromkeys(found, content), {name: {name: found[name]} for name in found}
    )
    _check_choices(summary, conditions, verification)
    return evaluated(outcomes, stored_kinds(content)) | {name: gain for name, gain in gains.items() if gain}


def _check_choices(summary: HeadroomSummary, conditions: Conditions, verification: Verification) -> None:
    """A chooser earns what its chosen policy did, and the best simple policy is the best on the other folds."""
    earned = np.stack([conditions[name]["utility"] for name in summary.policies])
    for name in _CHOOSERS:
        chosen = conditions[name]["choice"] == np.arange(len(earned))[:, None]
        if len(wrong := np.flatnonzero(~(chosen & (earned == conditions[name]["utility"])).any(0))):
            verification.fail(
                f"utility/{name}", "episodes.csv", f"in episode {wrong[0]}, it is not the chosen policy's"
            )
    folds, simple = np.arange(earned.shape[1]) % FOLDS, np.isin(summary.policies, summary.simple)
    for fold in range(FOLDS):
        sums = np.where(simple, earned[:, folds != fold].sum(1), -np.inf)
        best = np.flatnonzero(sums >= sums.max() - 1e-11 * magnitude(earned) * len(folds))
        if not np.isin(conditions["best_simple"]["choice"][folds == fold], best).all():
            verification.fail(
                "utility/best_simple", "episodes.csv", f"fold {fold} did not choose the best on the other folds"
            )

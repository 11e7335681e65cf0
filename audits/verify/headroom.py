"""A headroom run's figures and verdict. The selector's choices are raw records, as an agent's actions are."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tensegra.errors import InputError

from .files import Vector, shaped
from .intervals import difference, evaluated, magnitude
from .schemas import HeadroomSummary
from .tally import Fields, Tally

GO_MEAN, GO_LOW, FOLDS = 0.02, 0.005, 5
Conditions = Mapping[str, Mapping[str, Vector]]
_CHOOSERS = ("best_simple", "selector")


def headroom(path: Path, content: Mapping[str, Any], conditions: Conditions, tally: Tally) -> dict[str, Fields]:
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
    share = difference(*(utility[name] / summary.success_reward for name in pairs["headroom"]))

    go = share is not None and share["mean"].value >= GO_MEAN and share["low"].value > GO_LOW
    votes = [np.count_nonzero(conditions["best_simple"]["choice"] == rank) for rank in range(len(summary.policies))]
    found = {"verdict": "go" if go else "stop", "best_simple": summary.policies[votes.index(max(votes))]}
    found |= {"reference": reference} if "agent" in utility else {}
    tally.compare_figures(path.name, dict.fromkeys(found, content), {name: {name: found[name]} for name in found})
    _check_choices(summary, conditions, tally)
    return evaluated(outcomes) | {name: gain for name, gain in (gains | {"headroom_share": share}).items() if gain}


def _check_choices(summary: HeadroomSummary, conditions: Conditions, tally: Tally) -> None:
    """A chooser earns what its chosen policy did, and the best simple policy is the best on the other folds."""
    earned = np.stack([conditions[name]["utility"] for name in summary.policies])
    for name in _CHOOSERS:
        chosen = conditions[name]["choice"] == np.arange(len(earned))[:, None]
        if len(wrong := np.flatnonzero(~(chosen & (earned == conditions[name]["utility"])).any(0))):
            tally.fail(f"utility/{name}", "episodes.csv", f"in episode {wrong[0]}, it is not the chosen policy's")
    folds, simple = np.arange(earned.shape[1]) % FOLDS, np.isin(summary.policies, summary.simple)
    for fold in range(FOLDS):
        sums = np.where(simple, earned[:, folds != fold].sum(1), -np.inf)
        best = np.flatnonzero(sums >= sums.max() - 1e-11 * magnitude(earned) * len(folds))
        if not np.isin(conditions["best_simple"]["choice"][folds == fold], best).all():
            tally.fail("utility/best_simple", "episodes.csv", f"fold {fold} did not choose the best on the other folds")

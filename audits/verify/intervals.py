"""The figures of a single run: means over episodes, with their 95% intervals. None has nothing to count."""

import math
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np
from scipy import stats

from tensegra.metrics import MetricKinds

from .files import Vector
from .schemas import Column, Definition
from .verification import Fields, Near

NULL: Fields = {"mean": None, "low": None, "high": None, "n": 0}
_ROUNDING = 2e-10
"""Of the largest record. Each has twelve digits, and Student's quantile may multiply their error by 13."""


@cache
def quantile(degrees: int) -> float:
    """The 97.5th percentile of Student's distribution."""
    return float(stats.t.ppf(0.975, degrees))


def played(columns: Mapping[str, Vector]) -> dict[str, Vector]:
    """The columns without the episodes that are blank throughout, as those of a repeated example are."""
    kept = np.any([~np.isnan(values) for values in columns.values()], axis=0)
    return {name: values[kept] for name, values in columns.items()}


def evaluated(columns: Mapping[str, Vector], kinds: MetricKinds) -> dict[str, Fields]:
    """An evaluation's figure for each column that applied to any episode."""
    found: dict[str, Fields | None] = {}
    columns = played(columns)
    for name, values in columns.items():
        if (per := columns.get(kinds.pooled.get(name, ""))) is not None:
            found[name] = _pooled(*counted(values * per, per))
        else:
            found[name] = mean_of(values, proportion=kinds.is_rate(name) and _is_binary(values))
    return {name: figure for name, figure in found.items() if figure}


def declared(definition: Definition, read: Callable[[str, str], Vector]) -> Fields | None:
    """An audit's figure. `read` gives a column from its condition and name."""

    def side(column: Column) -> tuple[Vector, Vector]:
        per = None if column.per is None else read(column.condition, column.per)
        return counted(read(column.condition, column.name), per)

    of, less = definition.of, definition.less
    if less is None and of.per is None:
        values = read(of.condition, of.name)
        return mean_of(values, proportion=_is_binary(values[~np.isnan(values)]))
    if less is None:
        events, per = side(of)
        is_share = ((events >= 0) & (events <= per) & (per % 1 == 0)).all()
        return _pooled(events, per) if is_share else _delta((events, per))
    if of.per is None and less.per is None:
        return difference(read(of.condition, of.name), read(less.condition, less.name))
    return _delta(side(of), side(less))


def difference(first: Vector, second: Vector) -> Fields | None:
    """The mean of `first - second`, paired by episode, with Student's interval."""
    return mean_of(first - second, scale=magnitude(first, second))


def mean_of(values: Vector, *, proportion: bool = False, scale: float = 0.0) -> Fields | None:
    """A mean, with Wilson's interval for a `proportion` and else Student's. `scale` is that of its raw records."""
    values = values[~np.isnan(values)]
    if not (n := len(values)):
        return None
    mean = float(values.sum()) / n
    low, high = _wilson(mean * n, n) if proportion else _student(mean, values - mean)
    return _figure(mean, low, high, n, max(scale, magnitude(values)))


def magnitude(*arrays: Vector) -> float:
    """The largest finite size in any of them."""
    return max(float(np.abs(array).max(initial=0, where=np.isfinite(array))) for array in arrays)


def counted(events: Vector, per: Vector | None) -> tuple[Vector, Vector]:
    """Events and opportunities, both 0 where an episode does not count. With no `per`, each episode is one."""
    per = np.ones_like(events) if per is None else per
    counts = ~np.isnan(events) & (per > 0)
    return np.where(counts, events, 0.0), np.where(counts, per, 0.0)


def _pooled(events: Vector, per: Vector) -> Fields | None:
    """The wider of the delta method's interval over episodes and Wilson's over events, within 0 to 1."""
    if (delta := _delta((events, per))) is None or not 1 <= per.sum() < 2**53 or not math.isfinite(events.sum()):
        return delta
    trials = int(per.sum())
    low, high = _wilson(events.sum() / per.sum() * trials, trials)
    ends = max(0.0, min(low, delta["low"].value)), min(1.0, max(high, delta["high"].value))
    return _figure(delta["mean"].value, *ends, delta["n"], 1.0)


def _delta(*sides: tuple[Vector, Vector]) -> Fields | None:
    """A ratio of sums, less a second if there is one."""
    if not all(per.any() for _, per in sides):
        return None
    counts = np.any([per > 0 for _, per in sides], axis=0)
    n, mean, scale = int(counts.sum()), 0.0, 0.0
    influence = np.zeros(n)
    for sign, (events, per) in zip((1, -1), sides, strict=False):
        ratio = float(events.sum() / per.sum())
        mean += sign * ratio
        influence += sign * n * (events - ratio * per)[counts] / per.sum()
        scale = max(scale, n * magnitude(events) / float(per.sum()))
    return _figure(mean, *_student(mean, influence), n, scale)


def _student(mean: float, deviations: Vector) -> tuple[float, float]:
    n = len(deviations)
    half = quantile(n - 1) * math.sqrt(deviations @ deviations / (n * (n - 1))) if n > 1 else 0.0
    return mean - half, mean + half


def _wilson(events: float, n: int) -> tuple[float, float]:
    # The interval does not depend on the hypothesis, and testing one that fits exactly takes no search.
    count = min(max(round(events), 0), n)
    low, high = stats.binomtest(count, n, count / n).proportion_ci(method="wilson")
    return float(low), float(high)


def _is_binary(values: Vector) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _figure(mean: float, low: float, high: float, n: int, scale: float) -> Fields:
    ends = {"mean": mean, "low": low, "high": high}
    return {name: Near(value, _ROUNDING * max(scale, abs(value))) for name, value in ends.items()} | {"n": n}

"""The figures of one run: means over independent episodes, with 95% intervals.

An audit declares its figures as data, so that other code can recompute and show them. A `Figure` is the value of one
`Column` of per-episode records, less that of another if it names one. In `summary.json`:

    "figures": {NAME: {"of": COLUMN, "less": COLUMN or null, "meaning": TEXT}}
    COLUMN = {"condition": TEXT, "name": TEXT, "per": TEXT or null}

- A column: its mean over the episodes that are not blank. Wilson's interval if every value is 0 or 1, else Student's.
- With `per`: Σ `name` / Σ `per`, over the episodes with neither blank and `per` > 0. If `per` is whole and
  0 ≤ `name` ≤ `per` throughout, it is a share and has the interval of `pooled`; else the delta method's.
- Less another, neither with `per`: the mean difference over the episodes with neither blank, and Student's interval.
- Less another, either with `per`: the difference of the two values, and the delta method's interval over the episodes
  that count for either.

`n` is the number of those episodes. The delta method's interval is Student's, of the value plus each episode's
influence: (`name` − value × `per`) / mean `per`. In a difference the influences are subtracted, a column with no `per`
has a `per` of 1, and an episode that does not count for one side has 0 for both `name` and `per` there. A figure with a
side for which no episode counts is null.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtri, stdtrit

from tensegra.errors import InputError
from tensegra.metrics import Direction, Directions, MetricKinds, check_direction, direction_of

Records = Mapping[str, Mapping[str, ArrayLike]]
"""By condition and column, one number an episode. NaN is blank: it does not apply to that episode."""


@dataclass(frozen=True)
class Interval:
    """A mean of `n` figures, with its 95% interval."""

    mean: float
    low: float
    high: float
    n: int


def interval(figures: ArrayLike, *, proportion: bool = False) -> Interval:
    """The mean of `figures` with its 95% interval: Student's or, for a `proportion`, Wilson's. NaNs are left out.

    Wilson's has a width at 0% and 100% too. Student's of one figure is a point.
    """
    values = np.asarray(figures, dtype=float)
    values = values[~np.isnan(values)]
    n = len(values)
    if not n:
        raise InputError("an interval needs at least one figure")
    mean = float(values.mean())
    if proportion:
        pull = float(ndtri(0.975)) ** 2 / n
        centre, half = (mean + pull / 2) / (1 + pull), math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
        return Interval(mean, min(mean, max(0.0, centre - half)), max(mean, min(1.0, centre + half)), n)
    half = float(stdtrit(n - 1, 0.975) * values.std(ddof=1) / math.sqrt(n)) if n > 1 else 0.0
    return Interval(mean, mean - half, mean + half, n)


def pooled(shares: ArrayLike, counts: ArrayLike) -> Interval:
    """The share of all events, from each episode's share and count. `n` counts the episodes that had any.

    The interval covers both the delta method's over episodes and Wilson's over events, which has a width at 0.
    """
    count = np.asarray(counts, dtype=float)
    share, count = np.asarray(shares, dtype=float)[count > 0], count[count > 0]
    mean, events = float(np.average(share, weights=count)), int(count.sum())
    delta = interval(mean + (share - mean) * count / count.mean())
    wilson = interval(np.arange(events) < round(mean * events), proportion=True)
    return Interval(mean, max(0.0, min(delta.low, wilson.low)), min(1.0, max(delta.high, wilson.high)), delta.n)


def summarise(metrics: Mapping[str, ArrayLike], kinds: MetricKinds) -> dict[str, Interval]:
    """The mean and 95% interval of each per-episode metric, as its kind requires. One that is all NaN is left out."""
    arrays = {name: np.asarray(figures, dtype=float) for name, figures in metrics.items()}
    found = {}
    for name, values in arrays.items():
        if np.isnan(values).all():
            continue
        if (counter := kinds.pooled.get(name)) is None:
            found[name] = interval(values, proportion=kinds.is_rate(name) and set(values) <= {0, 1})
        elif counter in arrays:
            found[name] = pooled(values, arrays[counter])
        else:
            raise InputError(f"{name} is declared as pooled over {counter!r}, but there is no such metric")
    return found


@dataclass(frozen=True)
class Column:
    """What a `Figure` is computed from: the mean of one recorded column, under one condition."""

    condition: str
    name: str
    per: str | None = None
    """Pool instead: `name` counts each episode's events, and this column its opportunities for one."""


@dataclass(frozen=True)
class Figure:
    """The definition of a reported number: a column's mean or, paired by episode, the difference between two."""

    of: Column
    less: Column | None = None
    meaning: str = ""
    """What it measures, for a reader."""
    better: Direction | None = None
    """Which way it is better. Left out, a plain mean of one of the environment's metrics has that metric's."""

    def __post_init__(self) -> None:
        if self.better is not None:
            check_direction(f"the figure on {self.of.name!r}", self.better)

    def direction(self, declared: Directions) -> Direction | None:
        """Which way it is better, given the environment's directions. An effect has no direction unless it says so."""
        inherits = self.less is None and self.of.per is None
        return self.better or (direction_of(self.of.name, declared) if inherits else None)

    def under(self, prefix: str) -> "Figure":
        """The same figure, once its conditions' names have been given this prefix."""
        less = self.less and replace(self.less, condition=prefix + self.less.condition)
        return replace(self, of=replace(self.of, condition=prefix + self.of.condition), less=less)


@dataclass(frozen=True)
class HeatMap:
    """Declared figures, arranged in a grid. Rows and columns stand in the order in which `cells` first names them.

    A cell that is left out, or whose figure has nothing to count, is drawn as such and never as zero. It is
    data, so that a report can draw it without the audit's code.
    """

    title: str
    rows: str
    """What a row is, such as `site`."""
    columns: str
    """What a column is, such as `microstep`."""
    cells: Mapping[tuple[str, str], str]
    """By row and column, the name of one of the audit's figures."""

    def stored(self) -> dict[str, Any]:
        """As `summary.json` holds it. Each cell is `[row, column, figure]`."""
        return vars(self) | {"cells": [[str(row), str(column), name] for (row, column), name in self.cells.items()]}

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> "HeatMap":
        """The inverse of `stored`."""
        cells = {(row, column): name for row, column, name in stored["cells"]}
        return cls(stored["title"], stored["rows"], stored["columns"], cells)


def measure(records: Records, figures: Mapping[str, Figure]) -> dict[str, Interval | None]:
    """Each figure with its 95% interval, or None where there was nothing to count."""
    return {name: _measure(records, figure) for name, figure in figures.items()}


def _measure(records: Records, figure: Figure) -> Interval | None:
    columns = [figure.of] if figure.less is None else [figure.of, figure.less]
    sides = [_counts(records, column) for column in columns]
    if all(column.per is None for column in columns):
        counted = np.all([per > 0 for _, per in sides], axis=0)
        if not counted.any():
            return None
        values = sides[0][0][counted]
        if figure.less is not None:
            return interval(values - sides[1][0][counted])
        return interval(values, proportion=bool(np.isin(values, (0, 1)).all()))
    if not all(per.any() for _, per in sides):
        return None
    events, per = sides[0]
    if figure.less is None and ((events >= 0) & (events <= per) & (per == per.round())).all():
        return pooled(events[per > 0] / per[per > 0], per[per > 0])
    counted = np.any([per > 0 for _, per in sides], axis=0)
    first, *second = (_linearised(events[counted], per[counted]) for events, per in sides)
    return interval(first - sum(second))


def _counts(records: Records, column: Column) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Each episode's events and opportunities; both are 0 where it does not count."""
    events = _recorded(records, column.condition, column.name)
    per = np.ones_like(events) if column.per is None else _recorded(records, column.condition, column.per)
    counted = ~np.isnan(events) & (per > 0)
    return np.where(counted, events, 0), np.where(counted, per, 0)


def _recorded(records: Records, condition: str, name: str) -> NDArray[np.float64]:
    if name not in records.get(condition, {}):
        raise InputError(f"a figure is declared on {name!r} under the condition {condition!r}, which was not recorded")
    return np.asarray(records[condition][name], dtype=float)


def _linearised(events: NDArray[np.float64], per: NDArray[np.float64]) -> NDArray[np.float64]:
    ratio = float(events.sum() / per.sum())
    return ratio + (events - ratio * per) / float(per.mean())

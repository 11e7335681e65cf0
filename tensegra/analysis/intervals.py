"""95% intervals for a mean over independent episodes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, stdtrit

from tensegra.errors import InputError


@dataclass(frozen=True)
class Interval:
    """A mean of `n` figures, with its 95% interval."""

    mean: float
    low: float
    high: float
    n: int


def interval(figures: ArrayLike, *, proportion: bool = False) -> Interval:
    """Student's interval; for a `proportion`, Wilson's, which has a width at 0% and 100% too. NaNs are left out.

    One figure says nothing of the spread, and gives a point.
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


POOLED = {"invalid_reuse": "reuses"}
"""Shares that are pooled over episodes, and the metric that counts the events of each."""
PROPORTIONS = frozenset({"success", "exact", "recall", "truncated"})


def summarise(metrics: Mapping[str, ArrayLike]) -> dict[str, Interval]:
    """An interval for each metric that applied to any episode. `success/drop` is a proportion because `success` is."""
    arrays = {name: np.asarray(figures, dtype=float) for name, figures in metrics.items()}
    return {
        name: pooled(values, arrays[POOLED[name]])
        if POOLED.get(name) in arrays
        else interval(values, proportion=name.partition("/")[0] in PROPORTIONS and set(values) <= {0, 1})
        for name, values in arrays.items()
        if not np.isnan(values).all()
    }

"""A study's figures: means over seeds, with the interval that `tensegra.analysis.estimate` documents."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .files import Vector
from .intervals import magnitude, quantile
from .verification import Fields, Near

_SIX_DIGITS = 2e-5


@dataclass(frozen=True, eq=False)
class Ratio:
    """`[seed, episode]` events and opportunities, both 0 where an episode does not count. A mean's are 1 each."""

    events: Vector
    per: Vector

    def by_seed(self) -> Vector:
        return np.asarray(self.events.sum(1) / self.per.sum(1))


Terms = tuple[tuple[int, Ratio], ...]
"""A figure in one seed is the sum of these ratios, each with its sign."""


def estimates(figures: Sequence[Terms], seeds: Sequence[int]) -> Iterator[Fields | None]:
    """Each figure's mean, per-seed values, interval and n; or None if no seed has it."""
    for terms in figures:
        values = by_seed(terms)
        if not (known := ~np.isnan(values)).any() or np.isinf(values).any():
            yield None
            continue
        low, high = _ends([(sign, Ratio(r.events[known], r.per[known])) for sign, r in terms], values[known])
        near, examples = rounding(terms, values[known], low, high), min(_examples(ratio) for _, ratio in terms)
        # A root magnifies the noise near 0.
        yield means(values, seeds, near) | {"low": near(low, 1e-7), "high": near(high, 1e-7), "n": examples}


def by_seed(terms: Terms) -> Vector:
    """A figure's value in each seed, which is NaN in one that lacks any of its terms."""
    return np.asarray(np.sum([sign * ratio.by_seed() for sign, ratio in terms], axis=0))


def means(values: Vector, seeds: Sequence[int], near: Callable[[float], Any]) -> dict[str, Any]:
    """Each seed's figure, and the mean of those that have one."""
    return {"mean": near(float(np.nanmean(values)))} | {f"seed{s}": near(v) for s, v in zip(seeds, values, strict=True)}


def rounding(terms: Terms, known: Vector, *ends: float) -> Callable[..., Any]:
    """A function that rounds to the summary's ten digits, so that a tie with a bound is a tie here too."""
    scale, raw = magnitude(known, np.array(ends)), magnitude(*(ratio.events / ratio.per for _, ratio in terms))

    def near(value: float, noise: float = 1e-13) -> Near | None:
        if math.isnan(value):
            return None
        rounded = round(float(value), 9 - math.floor(math.log10(scale))) if abs(value) > 1e-14 * raw and scale else 0.0
        return Near(rounded, 1.1e-9 * scale + noise * raw)

    return near


def _ends(terms: Sequence[tuple[int, Ratio]], values: Vector) -> tuple[float, float]:
    counts = np.any([(ratio.per > 0).any(0) for _, ratio in terms], axis=0)
    seeds, episodes, examples = len(values), int(counts.sum()), min(_examples(ratio) for _, ratio in terms)
    moves = np.zeros((seeds, episodes))
    for sign, ratio in terms:
        moves += sign * ((ratio.events - ratio.per * ratio.by_seed()[:, None]) / ratio.per.sum(1)[:, None])[:, counts]
    covariance, t = moves @ moves.T * episodes / max(1, episodes - 1), quantile(max(1, examples - 1))
    within = float(covariance.trace()) / seeds
    squared = t**2 * within
    if seeds > 1:
        between = (float(covariance.sum()) - seeds * within) / (seeds * (seeds - 1))
        spread = quantile(seeds - 1) ** 2 * float(np.var(values, ddof=1))
        noise = quantile((seeds - 1) * max(1, episodes - 1)) ** 2 * (within - between)
        squared = max(spread, noise) / seeds + t**2 * max(0.0, between)

    mean, shared = float(values.mean()), moves.mean(0)
    curves = [(t**2 * float(shared**2 @ shared / (shared @ shared or 1)), 0.0)]
    limits, unseen = (-math.inf, math.inf), 0.0
    if all(_is_rate(ratio) for _, ratio in terms):
        signs = [sign for sign, _ in terms]
        limits, unseen = (-signs.count(-1), signs.count(1)), 1 - 0.025 ** (1 / examples)
        rates = [(sign, p) for sign, ratio in terms if np.ptp(p := ratio.by_seed()) > _SIX_DIGITS]
        halves = [quantile(seeds - 1) ** 2 * float(p.var(ddof=1)) / seeds for _, p in rates]
        whole = max(squared, sum(halves))
        parts = [(sign, float(p.mean()), own / whole) for (sign, p), own in zip(rates, halves, strict=True)]
        slope = sum(sign * w**2 * (1 - 2 * p) / (p - p * p) for sign, p, w in parts)
        curves.append((squared * slope, squared * sum(w**3 / (p - p * p) for _, p, w in parts)))

    def end(side: int, limit: float) -> float:
        roots = [(side * a + math.sqrt(a * a + 4 * (1 + b) * squared)) / (2 + 2 * b) for a, b in curves]
        room = abs(limit - mean)
        return mean + side * min(room, max(math.sqrt(squared), unseen * min(1.0, room), *roots))

    return end(-1, limits[0]), end(1, limits[1])


def _examples(ratio: Ratio) -> int:
    return int((ratio.per > 0).any(0).sum())


def _is_rate(ratio: Ratio) -> bool:
    whole = np.rint(ratio.events)
    return bool(np.allclose(ratio.events, whole, _SIX_DIGITS, 0) and whole.min() >= 0 and (whole <= ratio.per).all())

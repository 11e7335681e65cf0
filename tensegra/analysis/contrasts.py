"""Means and paired differences over seeds and configurations, with their 95% two-level bootstrap intervals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensegra.analysis.bootstrap import DRAWS, Sample, over_seeds, resample
from tensegra.errors import InputError

MAX_DRAWS = 1_000_000
_KEPT = 5_000_000
"""How many drawn figures are held at once. Quantities beyond that get a pass of their own, over the same draws."""


@dataclass(frozen=True)
class Estimate:
    """The mean of the seeds' figures, with its percentile interval. What has no figure at all is NaN."""

    mean: float
    low: float
    high: float
    n: int
    """The episodes behind it, in all seeds; for a difference, those of the side that has fewer."""
    per_seed: tuple[float, ...]


def estimate(
    quantities: Sequence[Sample | tuple[Sample, Sample]], *, draws: int = DRAWS, seed: int = 0
) -> list[Estimate]:
    """An estimate of each sample's mean, and of each pair's difference: the first less the second, seed by seed.

    All must be on the same seeds and configurations. A seed or a draw in which a metric never applies is left out.
    """
    if not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"draws must be between 1 and {MAX_DRAWS:,}, got {draws}")
    sides = [(quantity,) if isinstance(quantity, Sample) else quantity for quantity in quantities]
    size = _KEPT // draws
    return [found for start in range(0, len(sides), size) for found in _pass(sides[start : start + size], draws, seed)]


def _pass(quantities: Sequence[tuple[Sample, ...]], draws: int, seed: int) -> list[Estimate]:
    place = {sample: rank for rank, sample in enumerate(dict.fromkeys(s for sides in quantities for s in sides))}
    first, last = ([place[sides[side]] for sides in quantities] for side in (0, -1))
    paired = np.array([len(sides) == 2 for sides in quantities])[:, None]

    def combine(figures: np.ndarray) -> np.ndarray:
        return np.asarray(figures[..., first, :] - np.where(paired, figures[..., last, :], 0.0))

    drawn = np.concatenate([over_seeds(combine(block)) for block in resample(list(place), draws, seed)])
    per_seed = combine(np.stack([sample.by_seed() for sample in place]))
    found = []
    for sides, seeds, means in zip(quantities, per_seed, drawn.T, strict=True):
        means = means[~np.isnan(means)]
        low, high = np.percentile(means, [2.5, 97.5]) if len(means) else (np.nan, np.nan)
        n = min(np.count_nonzero(sample.weights) for sample in sides)
        found.append(Estimate(float(over_seeds(seeds)), float(low), float(high), int(n), tuple(seeds.tolist())))
    return found

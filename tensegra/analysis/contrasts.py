"""Means and paired differences over seeds and configurations, with their 95% two-level bootstrap intervals."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from tensegra.analysis.bootstrap import DRAWS, Sample, over_seeds, resample
from tensegra.errors import InputError

MAX_DRAWS = 1_000_000
_KEPT = 5_000_000
"""How many drawn figures are held at once. Quantities beyond that get a pass of their own, over the same draws."""

Quantity: TypeAlias = Sample | tuple["Quantity", "Quantity"]
"""A sample's figure, or one quantity less another, seed by seed."""


@dataclass(frozen=True)
class Estimate:
    """The mean of the seeds' figures, with its percentile interval. What has no figure at all is NaN."""

    mean: float
    low: float
    high: float
    n: int
    """The episodes behind it, in all seeds; for a difference, those of the side that has fewer."""
    per_seed: tuple[float, ...]


def estimate(quantities: Sequence[Quantity], *, draws: int = DRAWS, seed: int = 0) -> list[Estimate]:
    """An estimate of each sample's mean, and of each pair's difference. Either side of a pair may itself be a pair.

    All must be on the same seeds and configurations. A seed or a draw in which a metric never applies is left out.
    """
    if not 1 <= draws <= MAX_DRAWS:
        raise InputError(f"draws must be between 1 and {MAX_DRAWS:,}, got {draws}")
    size = _KEPT // draws
    passes = (_pass(quantities[start : start + size], draws, seed) for start in range(0, len(quantities), size))
    return [found for estimates in passes for found in estimates]


def samples_of(quantity: Quantity) -> list[Sample]:
    """Those that it is made of."""
    return [quantity] if isinstance(quantity, Sample) else [*samples_of(quantity[0]), *samples_of(quantity[1])]


def combine(quantity: Quantity, of: Callable[[Sample], np.ndarray]) -> np.ndarray:
    """The quantity's differences, taken between the arrays that `of` gives for its samples."""
    if isinstance(quantity, Sample):
        return of(quantity)
    return np.asarray(combine(quantity[0], of) - combine(quantity[1], of))


def _pass(quantities: Sequence[Quantity], draws: int, seed: int) -> list[Estimate]:
    samples = list(dict.fromkeys(sample for quantity in quantities for sample in samples_of(quantity)))
    blocks = []
    for block in resample(samples, draws, seed):
        figures = dict(zip(samples, block.swapaxes(0, 1), strict=True))
        blocks.append(over_seeds(np.stack([combine(quantity, figures.__getitem__) for quantity in quantities])))
    found = []
    for quantity, means in zip(quantities, np.concatenate(blocks, axis=1), strict=True):
        means, seeds = means[~np.isnan(means)], combine(quantity, Sample.by_seed)
        low, high = np.percentile(means, [2.5, 97.5]) if len(means) else (np.nan, np.nan)
        n = min(np.count_nonzero(sample.weights) for sample in samples_of(quantity))
        found.append(Estimate(float(over_seeds(seeds)), float(low), float(high), int(n), tuple(seeds.tolist())))
    return found

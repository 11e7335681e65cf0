"""How often each interval covers a known effect, in simulated studies."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensegra.analysis.bootstrap import Sample
from tensegra.analysis.contrasts import Quantity, estimate
from tensegra.analysis.student import student

EFFECT = 0.1
MANY_SEEDS = 20
_MEASURED = {2: 0.51, 3: 0.74, 4: 0.8, 5: 0.84, 6: 0.85, 8: 0.88, 10: 0.9, 15: 0.92}
"""From `python benchmarks/coverage.py --seeds 2 3 4 5 6 8 10 15 --shares 1 --spreads --episodes 2 --trials 4000`."""


@dataclass(frozen=True)
class Coverage:
    """The share of the simulated studies in which each interval held the true effect."""

    percentile: float
    student: float
    widening: float
    """The mean width of Student's interval over that of the percentile interval."""


def least_coverage(seeds: int) -> float | None:
    """The percentile interval's, where only seeds differ: as measured with this many, or with the nearest fewer.

    None for one seed, and for so many that the interval is within a tenth of Student's width.
    """
    return _MEASURED[max(count for count in _MEASURED if count <= seeds)] if 1 < seeds < MANY_SEEDS else None


def measure(gains: Sequence[Quantity], *, draws: int) -> Coverage:
    """The coverage in studies whose true gain is `EFFECT`, by the code that analyses real ones."""
    percentile = np.array([(found.low, found.high) for found in estimate(gains, draws=draws)])
    wide = np.array([(found.low, found.high) for found in map(student, gains) if found])
    return Coverage(_covered(percentile), _covered(wide), float(np.diff(wide).mean() / np.diff(percentile).mean()))


def _covered(ends: np.ndarray) -> float:
    return float(((ends[:, 0] <= EFFECT) & (ends[:, 1] >= EFFECT)).mean())


def normal_gain(generator: np.random.Generator, seeds: int, episodes: int, seed_share: float) -> Quantity:
    """A gain with normal effects. Seeds make `seed_share` of its mean's variance.

    Half the rest is from the episodes that all seeds share, and half from noise in each seed and episode.
    """
    rest = (1 - seed_share) / 2
    of_seeds = generator.normal(size=(seeds, 1)) * np.sqrt(seed_share * seeds)
    of_episodes = generator.normal(size=episodes) * np.sqrt(rest * episodes)
    noise = generator.normal(size=(seeds, episodes)) * np.sqrt(rest * seeds * episodes)
    return Sample.of(EFFECT + of_seeds + of_episodes + noise)


def share_gain(generator: np.random.Generator, seeds: int, episodes: int, spread: float) -> Quantity:
    """Two arms' difference of two pooled shares, as J_sub is. A seed moves each rate by up to `spread`, at most 0.2."""
    counts = generator.integers(0, 7, size=(2, 1, episodes)).repeat(seeds, 1)

    def share(kind: int, rate: float) -> Sample:
        rates = rate + generator.uniform(-spread, spread, (seeds, 1)) + generator.uniform(-0.1, 0.1, episodes)
        return Sample.of(generator.binomial(counts[kind], rates) / counts[kind].clip(min=1), counts[kind])

    return (share(0, 0.6 + EFFECT), share(1, 0.3)), (share(0, 0.6), share(1, 0.3))

"""Means and paired differences over seeds and episodes, with 95% intervals that hold with as few as two seeds.

`estimate` gives the formulas, and `benchmarks/coverage.py` measures their coverage.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from scipy.special import betaincinv, stdtrit

from tensegra.errors import InputError
from tensegra.intervals import Interval

_TAIL = 0.025
_WHOLE = 2e-5
"""A count of events may be a share times its opportunities, and a study's records keep six digits of the share."""


@dataclass(frozen=True, eq=False)
class Sample:
    """One metric of one arm. A seed's figure is `Σ totals / Σ weights`, over the episodes."""

    totals: Float[np.ndarray, "seed episode"]
    weights: Float[np.ndarray, "seed episode"]

    @classmethod
    def of(cls, figures: ArrayLike, counts: ArrayLike | None = None) -> "Sample":
        """A sample of `[seed, episode]` figures, NaN where the metric does not apply. A column is a distinct example.

        With `counts`, each figure is a share of that many events, and a seed's figure is the share of all its events.
        """
        values = np.asarray(figures, dtype=float)
        weights = np.ones_like(values) if counts is None else np.asarray(counts, dtype=float)
        if values.ndim != 2 or not values.size:
            raise InputError(f"figures must have shape [seed, episode], got {list(values.shape)}")
        if weights.shape != values.shape:
            raise InputError(f"counts must have shape {list(values.shape)}, got {list(weights.shape)}")
        if np.isinf(values).any() or np.isinf(weights).any():
            raise InputError("an infinite figure has no mean")
        if (weights < 0).any():
            raise InputError(f"counts cannot be negative, got {np.nanmin(weights):g}")
        applies = ~np.isnan(values) & (weights > 0)
        return cls(np.where(applies, values * weights, 0.0), np.where(applies, weights, 0.0))

    def by_seed(self) -> Float[np.ndarray, " seed"]:
        """Each seed's figure, which is NaN where the metric never applied."""
        totals, weights = self.totals.sum(1), self.weights.sum(1)
        return np.asarray(np.divide(totals, weights, out=np.full(len(totals), np.nan), where=weights > 0))


Estimand: TypeAlias = Sample | tuple["Estimand", "Estimand"]
"""A sample's figure, or one estimand less another, seed by seed."""
Terms: TypeAlias = list[tuple[int, Sample]]
"""An estimand as a sum of samples, each with its sign."""


@dataclass(frozen=True)
class Estimate(Interval):
    """The mean of the seeds' figures, with its 95% interval. What has no figure at all is NaN.

    `n` counts the episodes behind it in all seeds; for a difference, those of the side that has fewer.
    """

    per_seed: tuple[float, ...]


def estimate(estimands: Sequence[Estimand]) -> list[Estimate]:
    """An estimate of each sample's mean, and of each pair's difference. Either side of a pair may itself be a pair.

    The sides of a pair have the same seeds and episodes. Seeds may share their episodes, or each have their own. A seed
    in which a metric never applies is left out. With one seed the interval is over episodes alone, and with one episode
    over seeds alone.

    With S seeds, E episodes and t(k) the 97.5th percentile of Student's distribution, the half-width h has

        h² = max(t(S − 1)² × V, t((S − 1)(E − 1))² × I) + t(E − 1)² × max(0, C)

    An episode's *influence* in a seed is its deviation from that seed's figure; for a pooled share, (events − share ×
    opportunities) / mean opportunities. A difference subtracts its sides' influences. V is the variance of the seeds'
    figures, over S. C is the covariance of two seeds' influences, averaged over the pairs, over E. I is (a seed's mean
    variance over E, less C) over S. Each end then lies d from the mean, where d is the largest of h and these:

    - For skew, since rare hard episodes skew the mean: the solution of `d² = h² ± d × t(E − 1)² × Σy³ / (E × Σy²)`,
      where y is an episode's mean influence.
    - For rates, since seeds near a ceiling vary less than those below it: the solution of `d² = h² × (1 ± d × Σ sign ×
      w² (1 − 2p) / (p (1 − p)) − d² × Σ w³ / (p (1 − p)))`. Here p is each rate, and w its own `t(S − 1)² × V` as a
      share of h², or of their sum if that is more.
    - For rates, since a rare kind of episode may not have been drawn at all: `1 − 0.025^(1/E)` times the room to the
      limit, or times 1 if that is less.

    A figure is made of rates if each of its samples counts whole events among opportunities. Its interval then stays
    within what rates can give. The interval is meant to miss at most 2.5% of the time on each side.
    """
    return [_estimate(terms_of(estimand)) for estimand in estimands]


def terms_of(estimand: Estimand, sign: int = 1) -> Terms:
    """An estimand as a sum of samples, each with its sign."""
    if isinstance(estimand, Sample):
        return [(sign, estimand)]
    return [*terms_of(estimand[0], sign), *terms_of(estimand[1], -sign)]


def examples_behind(estimand: Estimand) -> int:
    """How many episodes apply in any seed; for a difference, on the side that has fewest."""
    return min(int(sample.weights.any(0).sum()) for _, sample in terms_of(estimand))


def _estimate(terms: Terms) -> Estimate:
    shape = terms[0][1].totals.shape
    if strays := [sample.totals.shape for _, sample in terms if sample.totals.shape != shape]:
        raise InputError(f"paired samples must all have shape {list(shape)}, got {list(strays[0])}")
    per_seed = _sum(terms, Sample.by_seed)
    n, known = min(int(np.count_nonzero(sample.weights)) for _, sample in terms), ~np.isnan(per_seed)
    if not known.any():
        return Estimate(math.nan, math.nan, math.nan, n, tuple(per_seed.tolist()))
    low, high = _ends(_trimmed(terms, known), per_seed[known])
    return Estimate(float(per_seed[known].mean()), low, high, n, tuple(per_seed.tolist()))


def _sum(terms: Terms, of: Callable[[Sample], np.ndarray]) -> np.ndarray:
    """Each side is added up in order of size, so that equal arms differ by exactly 0."""
    plus, minus = (np.sort([of(sample) for sign, sample in terms if sign == side], axis=0).sum(0) for side in (1, -1))
    return np.asarray(plus - minus)


def _trimmed(terms: Terms, seeds: Bool[np.ndarray, " seed"]) -> Terms:
    """These seeds, and the episodes to which anything applies in them."""
    cells = np.ix_(seeds, np.any([sample.weights[seeds].any(0) for _, sample in terms], axis=0))
    return [(sign, Sample(sample.totals[cells], sample.weights[cells])) for sign, sample in terms]


def _ends(terms: Terms, per_seed: Float[np.ndarray, " seed"]) -> tuple[float, float]:
    """Student's interval, lengthened on the side to which the episodes are skewed, and for rates as they require."""
    mean, examples = float(per_seed.mean()), min(examples_behind(sample) for _, sample in terms)
    influence = _sum(terms, _influence)
    quantile = _quantile(max(1, examples - 1))
    half = _half_width(per_seed, influence, quantile)

    # As in Wilson's interval, each end is measured in the variance that would hold there, and not at the mean.
    shared = influence.mean(0)
    skew = float(np.sum(shared**3) / np.sum(shared**2)) if np.sum(shared**2) else 0.0
    below, above = (_reach(half, side * skew * quantile**2 / len(shared)) for side in (-1, 1))
    if not all(_is_rate(sample) for _, sample in terms):
        return mean - below, mean + above

    slope, bend = _binomial_variance(terms, half)
    unseen = float(betaincinv(1, examples, 1 - _TAIL))  # Clopper and Pearson's bound on an event that never came.
    least, most = -sum(sign < 0 for sign, _ in terms), sum(sign > 0 for sign, _ in terms)
    below = max(below, _reach(half, -slope, bend), unseen * min(1, mean - least))
    above = max(above, _reach(half, slope, bend), unseen * min(1, most - mean))
    return float(max(least, mean - below)), float(min(most, mean + above))


def _half_width(
    per_seed: Float[np.ndarray, " seed"], influence: Float[np.ndarray, "seed episode"], quantile: float
) -> float:
    """Seeds and episodes are crossed, so the mean's variance has three parts: seeds, episodes and their interaction.

    The spread of the seeds' figures holds the first and the third, so it is never taken as less than the third. Each
    part gets the quantile of its own degrees of freedom: Satterthwaite's pooled degrees would be too many just when few
    seeds agree by chance.
    """
    (seeds, episodes), shared = influence.shape, influence.mean(0)
    pairs = episodes * max(1, episodes - 1)
    of_episodes = float(np.sum(shared**2)) / pairs
    if seeds == 1:
        return quantile * math.sqrt(of_episodes)
    of_interaction = float(np.sum((influence - shared) ** 2)) / (seeds * (seeds - 1) * pairs)
    of_seeds = max(
        _quantile(seeds - 1) ** 2 * float(per_seed.var(ddof=1)) / seeds,
        _quantile((seeds - 1) * max(1, episodes - 1)) ** 2 * of_interaction,
    )
    return math.sqrt(of_seeds + quantile**2 * max(0.0, of_episodes - of_interaction))


def _influence(sample: Sample) -> Float[np.ndarray, "seed episode"]:
    """How far each episode moves its seed's figure, to first order. For a plain mean, its deviation."""
    deviation = sample.totals - sample.by_seed()[:, None] * sample.weights
    return np.asarray(deviation / sample.weights.mean(1, keepdims=True))


def _is_rate(sample: Sample) -> bool:
    """Whether it counts events among opportunities, as a success of 0 or 1 does."""
    events = sample.totals.round()
    return bool(np.all((abs(sample.totals - events) <= _WHOLE * events) & (events >= 0) & (events <= sample.weights)))


def _binomial_variance(terms: Terms, half: float) -> tuple[float, float]:
    """If each rate's variance over seeds goes as p (1 − p), half² gains slope × d − bend × d² at the mean + d.

    Each rate takes the share of a move d that its seeds have in half².
    """
    signs, rates = np.array([sign for sign, _ in terms]), np.array([sample.by_seed() for _, sample in terms])
    varies, seeds = np.ptp(rates, axis=1) > _WHOLE, rates.shape[1]
    if not varies.any():
        return 0.0, 0.0
    rate, squared = rates[varies].mean(1), _quantile(seeds - 1) ** 2 * rates[varies].var(1, ddof=1) / seeds
    share = squared / max(half**2, squared.sum())
    weight = (half * share) ** 2 / (rate * (1 - rate))
    return float(np.sum(signs[varies] * weight * (1 - 2 * rate))), float(np.sum(weight * share))


def _reach(half: float, slope: float, bend: float = 0.0) -> float:
    """The d > 0 at which d² = half² + slope × d − bend × d², and at least `half`."""
    return max(half, (slope + math.sqrt(slope**2 + 4 * (1 + bend) * half**2)) / (2 * (1 + bend)))


def _quantile(degrees: int) -> float:
    return float(stdtrit(degrees, 1 - _TAIL))

"""The rule that release 0.1 froze its studies with: a two-level percentile bootstrap, and Student's interval beside it.

With few seeds the bootstrap is too narrow, so nothing is judged by it any more. It is here so that they verify.
Draw d takes row d of `RandomState([0, 0]).randint(S, size=(20000, S))` as its seeds, and the same row of
`RandomState([0, 1]).randint(E, size=(20000, E))` as its episodes. `n` counts the episodes in all seeds.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from .estimates import Terms, by_seed, means, rounding
from .files import Vector
from .intervals import quantile
from .verification import Fields

FIELDS = ("student_low", "student_high", "narrow")
"""What a figure has under this rule alone."""
DRAWS, SEED = 20_000, 0
_CELLS, _FIGURES = 2_000_000, 500
"""The largest array of one block of draws, and how many figures' draws are held at once."""


def estimates(figures: Sequence[Terms], seeds: Sequence[int]) -> Iterator[Fields | None]:
    """Of figures with equally many episodes, which therefore share their draws. None if no seed has the figure."""
    for start in range(0, len(figures), _FIGURES):
        some = figures[start : start + _FIGURES]
        for terms, drawn in zip(some, _draw(some), strict=True):
            yield _estimate(terms, drawn[~np.isnan(drawn)], seeds)


def _draw(figures: Sequence[Terms]) -> Vector:
    """`[figure, draw]`, from how often each draw holds each seed and each episode."""
    place = {ratio: rank for rank, ratio in enumerate({ratio: None for terms in figures for _, ratio in terms})}
    seeds, episodes = next(iter(place)).events.shape
    events, per = np.concatenate([ratio.events for ratio in place]), np.concatenate([ratio.per for ratio in place])
    uneven = (per != 1).any(1)
    uneven_per = per[uneven]
    of_seeds, of_episodes = np.random.RandomState([SEED, 0]), np.random.RandomState([SEED, 1])
    drawn, step = np.empty((len(figures), DRAWS)), max(1, _CELLS // max(episodes, len(events)))
    for start in range(0, DRAWS, step):
        size = min(step, DRAWS - start)
        seed_counts, counts = _counts(of_seeds, size, seeds), _counts(of_episodes, size, episodes)
        opportunities = np.full((len(per), size), float(episodes))
        opportunities[uneven] = uneven_per @ counts
        ratios = (events @ counts / opportunities).reshape(len(place), seeds, size)
        for row, terms in zip(drawn, figures, strict=True):
            values = sum(sign * ratios[place[ratio]] for sign, ratio in terms)
            row[start : start + size] = np.nansum(values * seed_counts, 0) / (~np.isnan(values) * seed_counts).sum(0)
    return drawn


def _counts(stream: np.random.RandomState, draws: int, size: int) -> Vector:
    """`[item, draw]`."""
    chosen = stream.randint(size, size=(draws, size), dtype=np.int64) + size * np.arange(draws)[:, None]
    return np.bincount(chosen.ravel(), minlength=chosen.size).reshape(draws, size).T.astype(np.float64)


def _estimate(terms: Terms, drawn: Vector, seeds: Sequence[int]) -> Fields | None:
    values = by_seed(terms)
    known = values[~np.isnan(values)]
    if not len(known) or not len(drawn) or np.isinf(known).any() or np.isinf(drawn).any():
        return None
    ends = np.quantile(drawn, [0.025, 0.975])
    near = rounding(terms, known, *ends)
    found = means(values, seeds, near)
    found |= {"low": near(ends[0]), "high": near(ends[1]), "n": min(int((r.per > 0).sum()) for _, r in terms)}
    if len(known) < 2:
        return found | {"student_low": None, "student_high": None, "narrow": False}
    half, seed_share = _student(terms, values)
    low, high = (near(known.mean() + sign * half, 1e-7) for sign in (-1, 1))  # A root magnifies the noise near 0.
    narrow = round(seed_share, 6) >= 0.5 and high.value - low.value > 1.1 * (found["high"].value - found["low"].value)
    return found | {"student_low": low, "student_high": high, "narrow": narrow}


def _student(terms: Terms, values: Vector) -> tuple[float, float]:
    """Half the width of Student's interval, and the seeds' share of the mean's variance."""
    known = ~np.isnan(values)
    seeds, episodes = int(known.sum()), terms[0][1].per.shape[1]
    influence = np.zeros((seeds, episodes))
    for sign, ratio in terms:
        events, per = ratio.events[known], ratio.per[known]
        influence += sign * (events - per * (events.sum(1) / per.sum(1))[:, None]) / per.mean(1)[:, None]
    covariance = influence @ influence.T / (episodes * max(1, episodes - 1))
    within = float(covariance.trace()) / seeds
    between = (float(covariance.sum()) - seeds * within) / (seeds * (seeds - 1))
    of_seeds, of_episodes = float(np.var(values[known], ddof=1)) / seeds, max(0.0, between)
    applying = min(int((ratio.per > 0).any(0).sum()) for _, ratio in terms)
    half = math.hypot(quantile(seeds - 1) * of_seeds**0.5, quantile(max(1, applying - 1)) * of_episodes**0.5)
    return half, max(0.0, of_seeds - (within - between) / seeds) / (of_seeds + of_episodes or math.inf)

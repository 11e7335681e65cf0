"""The two-level bootstrap, against closed forms and a loop."""

import tracemalloc
from itertools import product

import numpy as np
import pytest

from tensegra import InputError
from tensegra.analysis import Sample, bootstrap, contrasts, estimate


def ragged(seed, shape=(3, 7)):
    """Shares and their counts, with episodes to which the share does not apply."""
    generator = np.random.default_rng(seed)
    counts = generator.integers(0, 3, shape).astype(float)
    return np.where(counts > 0, generator.random(shape), np.nan), counts


def share(figures, counts, seed, episodes):
    events = sum(counts[seed, episode] for episode in episodes)
    hits = sum(figures[seed, episode] * counts[seed, episode] for episode in episodes if counts[seed, episode])
    return hits / events if events else np.nan


def test_a_difference_of_pooled_shares_equals_a_loop_over_the_documented_draws():
    first, second, draws = ragged(0, (3, 4)), ragged(1, (3, 4)), 500
    seeds = np.random.RandomState([0, 0]).randint(3, size=(draws, 3))
    episodes = np.random.RandomState([0, 1]).randint(4, size=(draws, 4))
    gains = [
        [share(*first, s, e) - share(*second, s, e) for s in drawn] for drawn, e in zip(seeds, episodes, strict=True)
    ]
    assert np.isnan(gains).any()
    means = [np.nanmean(row) for row in gains if not np.isnan(row).all()]
    per_seed = [share(*first, seed, range(4)) - share(*second, seed, range(4)) for seed in range(3)]

    (found,) = estimate([(Sample.of(*first), Sample.of(*second))], draws=draws)
    assert [found.low, found.high] == pytest.approx(np.percentile(means, [2.5, 97.5]))
    assert found.per_seed == pytest.approx(per_seed, nan_ok=True)
    assert found.mean == pytest.approx(np.nanmean(per_seed))


def test_the_interval_is_that_of_every_possible_draw():
    figures = np.random.default_rng(0).normal(size=(3, 4))
    means = [
        figures[np.ix_(seeds, episodes)].mean()
        for seeds in product(range(3), repeat=3)
        for episodes in product(range(4), repeat=4)
    ]
    (found,) = estimate([Sample.of(figures)])
    assert [np.mean(np.array(means) < end) for end in (found.low, found.high)] == pytest.approx(
        [0.025, 0.975], abs=0.005
    )


def test_the_variance_of_the_draws_has_its_closed_form():
    generator = np.random.default_rng(0)
    figures = generator.normal(size=(5, 1)) * 0.8 + generator.normal(size=20) + generator.normal(size=(5, 20)) * 2
    seed, episode = figures.mean(1, keepdims=True), figures.mean(0)
    parts = [seed.var() / 5, episode.var() / 20, (figures - seed - episode).var() / 100]
    drawn = np.concatenate([block.mean(-1) for block in bootstrap.resample([Sample.of(figures)], 20_000, 0)])
    assert min(parts) > 0.1 * sum(parts)
    assert drawn.var() == pytest.approx(sum(parts), rel=0.03)


def test_a_proportion_that_all_seeds_share_gets_the_binomial_quantiles_of_one_seed():
    (found,) = estimate([Sample.of(np.tile(np.arange(100) < 50, (4, 1)))])
    assert (found.low, found.mean, found.high, found.n) == (0.4, 0.5, 0.6, 400)


def test_what_arms_share_cancels_and_equal_arms_differ_by_exactly_zero():
    figures = np.random.default_rng(0).normal(size=(3, 301))
    arm, copy, shifted = Sample.of(figures), Sample.of(figures.copy()), Sample.of(figures + 0.25)
    same, apart = estimate([(arm, copy), (shifted, arm)], draws=500)
    assert (same.low, same.mean, same.high) == (0, 0, 0)
    assert [apart.low, apart.high] == pytest.approx([0.25, 0.25])


def test_an_estimate_depends_on_neither_its_company_nor_the_size_of_a_block(monkeypatch):
    samples = [Sample.of(*ragged(seed)) for seed in range(5)]
    alone = [estimate([sample], draws=101)[0] for sample in samples]
    monkeypatch.setattr(bootstrap, "_CELLS", 50)
    monkeypatch.setattr(contrasts, "_KEPT", 250)
    for one, together in zip(alone, estimate(samples, draws=101), strict=True):
        assert [together.low, together.high] == pytest.approx([one.low, one.high], abs=1e-12)


def test_a_seed_with_no_figure_is_left_out():
    some, none = estimate([Sample.of([[1, np.nan], [np.nan, np.nan], [2, 4]]), Sample.of(np.full((3, 2), np.nan))])
    assert (some.mean, some.n) == (2, 3)
    assert some.per_seed == pytest.approx([1, np.nan, 3], nan_ok=True)
    assert np.isnan([none.mean, none.low, none.high]).all()


def test_memory_does_not_grow_with_draws_times_configurations():
    sample = Sample.of(np.random.default_rng(0).normal(size=(2, 5000)))
    tracemalloc.start()
    estimate([sample], draws=2000)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2000 * 5000 * 8 / 2


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Sample.of([1, 2]), r"\[seed, configuration\], got \[2\]"),
        (lambda: Sample.of([[1, np.inf]]), "infinite"),
        (lambda: Sample.of([[1, 2]], [[1]]), r"counts must have shape \[1, 2\]"),
        (lambda: Sample.of([[1, 2]], [[1, -1]]), "negative"),
        (lambda: estimate([(Sample.of([[1, 2]]), Sample.of([[1]]))]), r"shape \[1, 2\], got \[1, 1\]"),
        (lambda: estimate([], draws=0), "draws must be"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

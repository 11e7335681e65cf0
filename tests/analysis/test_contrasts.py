"""A study's interval, against closed forms and against known values in simulation."""

from pathlib import Path
from runpy import run_path

import numpy as np
import pytest
from scipy import stats

from tensegra import InputError
from tensegra.analysis import Sample, estimate

COVERAGE = run_path(str(Path(__file__).parents[2] / "benchmarks/coverage.py"))
VALUES = np.array([-1.0, 0.25, 0.75, 2.0])


def ends(quantity):
    (found,) = estimate([quantity])
    return found.low, found.high


@pytest.mark.parametrize("figures", [np.tile(VALUES, (3, 1)), np.tile(VALUES, (3, 1)).T, [VALUES]])
def test_where_only_seeds_or_only_episodes_differ_it_is_the_t_interval_over_those(figures):
    assert ends(Sample.of(figures)) == pytest.approx(stats.ttest_1samp(VALUES, 0).confidence_interval())


def test_a_rate_at_the_ceiling_has_the_exact_binomial_bound_of_its_distinct_episodes():
    perfect, exact = Sample.of(np.ones((3, 50))), stats.binomtest(50, 50).proportion_ci(method="exact")
    assert ends(perfect) == pytest.approx(exact)
    assert ends((perfect, perfect)) == pytest.approx((exact.low - 1, 1 - exact.low))


def test_seeds_that_agree_by_chance_do_not_hide_the_noise_of_their_episodes():
    noise = np.random.default_rng(0).normal(size=(2, 400))
    low, high = ends(Sample.of(noise - noise.mean(1, keepdims=True)))
    assert high - low == pytest.approx(2 * 1.96 / np.sqrt(800), rel=0.15)


def test_small_errors_are_not_taken_for_rates():
    low, high = ends(Sample.of(np.random.default_rng(0).uniform(0, 1e-6, (3, 50))))
    assert 0 < low < high < 1e-6


def test_what_arms_share_cancels_and_equal_arms_differ_by_exactly_zero():
    figures, other = np.random.default_rng(0).normal(size=(2, 3, 301))
    arm, second = Sample.of(figures), Sample.of(other / 7)
    assert ends(((arm, second), (Sample.of(figures.copy()), second))) == (0, 0)
    assert ends((Sample.of(figures + 0.25), arm)) == pytest.approx((0.25, 0.25))


def test_blank_episodes_and_seeds_change_nothing():
    figures = np.random.default_rng(0).lognormal(size=(3, 20))
    padded = np.pad(figures, ((0, 1), (0, 980)), constant_values=np.nan)
    assert ends(Sample.of(padded)) == pytest.approx(ends(Sample.of(figures)))
    some, none = estimate([Sample.of(padded), Sample.of(np.full((3, 2), np.nan))])
    assert (some.n, np.isnan(some.per_seed).tolist()) == (60, [False, False, False, True])
    assert np.isnan([none.mean, none.low, none.high]).all()


@pytest.mark.parametrize(
    ("case", "seeds"),
    [
        ("Normal, 100% of the variance from seeds", 2),
        ("Normal, 90% of the variance from seeds", 3),
        ("Normal, 0% of the variance from seeds", 5),
        ("Normal, separate episodes", 3),
        ("Rate 0.95, seeds differ", 5),
        ("Rates 0.95 less 0.99, seeds alike", 3),
        ("Pooled shares 0.7 less 0.6", 3),
    ],
)
def test_it_misses_on_each_side_as_seldom_as_promised_and_is_little_wider_than_students(case, seeds):
    *misses, width = COVERAGE["measure"](case, (seeds, 60), trials=500)
    assert max(misses) < 0.045
    assert width < 1.3 * stats.t.ppf(0.975, seeds - 1) / 1.96


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Sample.of([1, 2]), r"\[seed, episode\], got \[2\]"),
        (lambda: Sample.of([[1, np.inf]]), "infinite"),
        (lambda: Sample.of([[1, 2]], [[1]]), r"counts must have shape \[1, 2\]"),
        (lambda: Sample.of([[1, 2]], [[1, -1]]), "negative"),
        (lambda: estimate([(Sample.of([[1, 2]]), Sample.of([[1]]))]), r"shape \[1, 2\], got \[1, 1\]"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call()

import math

import numpy as np
import pytest
from scipy import stats

from tensegra import InputError
from tensegra.analysis import Column, Figure, interval, measure
from tensegra.intervals import summarise
from tensegra.metrics import kinds_of


@pytest.mark.parametrize("successes", [0, 1, 17, 40])
def test_a_proportion_gets_wilsons_interval(successes):
    ours = interval([1] * successes + [0] * (40 - successes), proportion=True)
    assert (ours.low, ours.high) == pytest.approx(stats.binomtest(successes, 40).proportion_ci(method="wilson"))


def test_a_mean_gets_students_interval_without_the_nans():
    figures = np.random.default_rng(0).normal(size=9)
    ours = interval([*figures, math.nan])
    assert (ours.low, ours.high) == pytest.approx(stats.ttest_1samp(figures, 0).confidence_interval())
    assert ours.n == 9


def test_a_perfect_success_is_not_certain_and_a_metric_that_never_applied_is_left_out():
    summary = summarise({"success/intact": [1] * 10, "ratio": [math.nan] * 10}, kinds_of(object()))
    assert list(summary) == ["success/intact"]
    assert summary["success/intact"].low < 0.8


NAN = float("nan")


def measured(records, of, less=None):
    return measure(records, {"figure": Figure(of, less)})["figure"]


def test_a_difference_is_paired_over_the_episodes_that_have_both():
    records = {"a": {"x": [1.0, 4.0, NAN, 9.0]}, "b": {"x": [0.0, 1.0, 5.0, 2.0]}}
    found = measured(records, Column("a", "x"), Column("b", "x"))
    expected = stats.ttest_rel([1, 4, 9], [0, 1, 2]).confidence_interval()
    assert (found.mean, found.low, found.high, found.n) == pytest.approx((11 / 3, *expected, 3))


def test_a_share_pools_counts_and_is_null_without_any():
    records = {"a": {"hits": [1, 0, 0], "tries": [1, 9, 0], "none": [0, 0, 0], "blank": [NAN] * 3}}
    share = measured(records, Column("a", "hits", "tries"))
    assert (share.mean, share.n) == (pytest.approx(0.1), 2)
    assert measured(records, Column("a", "none", "none")) is None
    assert measured(records, Column("a", "blank")) is None
    assert measured(records, Column("a", "hits", "tries"), Column("a", "none", "none")) is None


def test_the_interval_of_a_difference_of_shares_covers_the_truth():
    random, covered = np.random.default_rng(0), 0
    for _ in range(400):
        # Events cluster: the two shares of an episode move together.
        chance, tries = random.uniform(0.2, 0.6, 80), random.integers(0, 8, (2, 80))
        hits = random.binomial(tries, [chance + 0.3, chance])
        records = {name: {"hits": hits[i], "tries": tries[i]} for i, name in enumerate("ab")}
        found = measured(records, Column("a", "hits", "tries"), Column("b", "hits", "tries"))
        assert found.mean == pytest.approx(hits[0].sum() / tries[0].sum() - hits[1].sum() / tries[1].sum())
        covered += found.low <= 0.3 <= found.high
    assert 0.92 <= covered / 400 <= 0.98


def test_a_figure_on_a_column_that_was_not_recorded_is_named():
    with pytest.raises(InputError, match="'y' under the condition 'a'"):
        measured({"a": {"x": [1.0]}}, Column("a", "y"))

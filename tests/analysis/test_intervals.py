import math

import numpy as np
import pytest
from scipy import stats

from tensegra.analysis import interval
from tensegra.analysis.intervals import summarise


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
    summary = summarise({"success/intact": [1] * 10, "ratio": [math.nan] * 10})
    assert list(summary) == ["success/intact"]
    assert summary["success/intact"].low < 0.8

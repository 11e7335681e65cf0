"""Student's interval against closed forms, and both intervals against a known effect."""

import numpy as np
import pytest
from scipy import stats

from tensegra.analysis import Sample
from tensegra.analysis.coverage import least_coverage, measure, normal_gain, share_gain
from tensegra.analysis.student import student

VALUES = np.array([0.3, -1.0, 2.0, 0.5])


@pytest.mark.parametrize(("figures", "seed_share"), [(np.tile(VALUES, (3, 1)), 0), (np.tile(VALUES, (3, 1)).T, 1)])
def test_where_only_seeds_or_only_episodes_differ_it_is_the_t_interval_over_those(figures, seed_share):
    found = student(Sample.of(figures))
    assert (found.low, found.high) == pytest.approx(stats.ttest_1samp(VALUES, 0).confidence_interval())
    assert found.seed_share == pytest.approx(seed_share)


def test_one_seed_with_a_figure_gives_no_interval():
    assert student(Sample.of([[1, 2], [np.nan, np.nan]])) is None


@pytest.mark.parametrize(
    ("seeds", "simulate", "setting", "percentile"),
    [
        (3, normal_gain, 1, pytest.approx(least_coverage(3), abs=0.05)),
        (5, normal_gain, 1, pytest.approx(least_coverage(5), abs=0.05)),
        (5, normal_gain, 0.5, pytest.approx(0.95, abs=0.03)),
        (3, share_gain, 0.02, pytest.approx(0.98, abs=0.03)),
    ],
)
def test_students_interval_keeps_its_rate_where_the_bootstraps_falls_as_stated(seeds, simulate, setting, percentile):
    generator = np.random.default_rng(1)
    found = measure([simulate(generator, seeds, 30, setting) for _ in range(400)], draws=300)
    assert found.percentile == percentile
    assert 0.92 < found.student < 0.99


def test_a_number_of_seeds_that_was_not_measured_is_given_the_coverage_of_fewer():
    assert [least_coverage(seeds) for seeds in (1, 7, 20)] == [None, least_coverage(6), None]

from math import inf, nan

import numpy as np
import pytest
from scipy import stats

from orchestrator.analysis.stats.comparisons import among_best, compare, doubling, holm
from orchestrator.analysis.stats.intervals import average

pytestmark = pytest.mark.filterwarnings("error")


def test_paired_tests_are_scipys_over_the_seeds_that_both_have():
    values, baseline = np.random.default_rng(0).normal(size=(2, 3, 6))
    values[0, 1] = baseline[1, 2] = nan
    found = compare(values, baseline).differences
    expected = stats.ttest_rel(values, baseline, axis=1, nan_policy="omit")
    np.testing.assert_allclose(found.p, expected.pvalue)
    np.testing.assert_allclose([found.low, found.high], expected.confidence_interval())


def test_holm_steps_down_and_does_not_count_what_was_not_tested():
    corrected = holm(np.array([0.04, nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(corrected, [0.09, nan, 0.04, 0.09, 0.9])


def test_only_a_real_difference_is_significant_without_variance():
    values = np.array([[0.1 + 0.2] * 3, [0.5] * 3, [9, nan, inf], [nan] * 3])
    assert compare(values, np.full(3, 0.3)).sign.tolist() == [0, 1, 0, 0]


def test_the_best_are_those_not_shown_to_be_worse():
    values = np.array([[5, 6, 7], [6, 5, 6.9], [1, 2.1, 3], [nan] * 3])
    assert among_best(values, "higher").tolist() == [True, True, False, False]
    assert among_best(values[[0, 2]], "lower").tolist() == [False, True]
    assert not among_best(values[:, :1], "higher").any()


def test_a_best_row_of_one_seed_makes_no_other_the_best():
    assert not among_best(np.array([[9, nan], [1, 2], [1.1, 1.8]]), "higher").any()


def test_a_seed_that_lacks_a_column_has_no_average():
    np.testing.assert_equal(average(np.array([[1, 2], [3, nan]])), [2, nan])


def test_doubling_separates_domains_from_their_size():
    domains, sizes = np.array([2, 2, 8, 8]), np.array([10, 20, 10, 20])
    values = (-3 * np.log2(domains) - np.log2(sizes))[:, None] + np.arange(3)
    found = doubling(domains, sizes, values)
    means = [found.domains.mean, found.per_domain.mean, found.difference.mean]
    assert means == pytest.approx([-3, -1, -2])
    assert doubling(domains, 80 / domains, values) is None

from math import inf, nan

import numpy as np
import pytest
from scipy import stats

from orchestrator.analysis.claims.domains import doubling
from orchestrator.analysis.stats.comparisons import compare, holm
from orchestrator.analysis.stats.intervals import estimate
from orchestrator.analysis.stats.ranking import rank
from orchestrator.analysis.stats.samples import Reason, Sample

pytestmark = pytest.mark.filterwarnings("error")


def test_paired_tests_are_scipys_over_the_seeds_that_both_have():
    values, baseline = np.random.default_rng(0).normal(size=(2, 3, 6))
    values[0, 1] = baseline[1, 2] = nan
    found = compare(Sample.of(values).minus(Sample.of(baseline))).changes
    expected = stats.ttest_rel(values, baseline, axis=1, nan_policy="omit")
    np.testing.assert_allclose(found.p, expected.pvalue)
    np.testing.assert_allclose([found.low, found.high], expected.confidence_interval())


def test_holm_steps_down_and_does_not_count_what_was_not_tested():
    corrected = holm(np.array([0.04, nan, 0.01, 0.03, 0.9]))
    np.testing.assert_allclose(corrected, [0.09, nan, 0.04, 0.09, 0.9])


def test_rounding_error_is_no_difference_and_copies_of_one_run_get_no_verdict():
    base = np.array([0.3, 0.6, 0.9])
    rows = Sample.of(np.array([base / 3 * 3 + 1e-16, base + 1, [5] * 3, [9, nan, inf], [nan] * 3]))
    claims = compare(rows.minus(Sample.of(base)))
    verdicts = [claims.at(index).verdict(None) for index in range(5)]
    assert verdicts == ["identical", "higher", "not compared", "not compared", "no value"]
    assert claims.reason[2:4].tolist() == [Reason.COPIES, Reason.ONE_SEED]


def leading(rows, better="higher"):
    return rank(Sample.of(np.array(rows, dtype=float)), better).leading.tolist()


def test_the_best_are_those_not_shown_to_be_worse():
    values = np.array([[5, 6, 7], [6, 5, 6.9], [1, 2.1, 3], [nan] * 3])
    assert leading(values) == [True, True, False, False]
    assert leading(values[[0, 2]], "lower") == [False, True]
    assert not any(leading(values[:, :1]))


def test_a_best_row_of_one_seed_makes_no_other_the_best():
    assert not any(leading([[9, nan], [1, 2], [1.1, 1.8]]))


def test_a_row_that_any_other_beats_is_out():
    assert leading([[20, 0, 10], [5, 6, 7], [4, 5.01, 6]]) == [True, True, False]


def test_a_seed_that_lacks_a_column_has_no_average():
    np.testing.assert_equal(Sample.of(np.array([[1, 2], [3, nan]])).average().values, [2, nan])


@pytest.mark.parametrize("size", [1e-200, 1e200])
def test_an_interval_keeps_its_width_at_any_size(size):
    found, plain = (estimate(Sample.of(np.array([1, 2, 4]) * each)) for each in (size, 1.0))
    assert found.high / size == pytest.approx(plain.high)


def test_an_interval_with_parts_is_that_of_a_two_way_analysis_of_variance():
    random = np.random.default_rng(0)
    table = random.normal(size=(6, 20)) + 2 * random.normal(size=20) + random.normal(size=(6, 1))
    seeds, parts = 20 * table.mean(1).var(ddof=1), 6 * table.mean(0).var(ddof=1)
    rest = (table.var() * 120 - seeds * 5 - parts * 19) / 95
    total = seeds + parts - rest
    freedom = total**2 / (seeds**2 / 5 + parts**2 / 19 + rest**2 / 95)
    found = estimate(Sample.of(table.mean(1), table))
    expected = stats.t.interval(0.95, freedom, table.mean(), (total / 120) ** 0.5)
    assert found.test_set and (found.low, found.high) == pytest.approx(expected)

    table[0] = nan
    mixed = estimate(Sample.of(np.arange(6.0), table))
    assert mixed == estimate(Sample.of(np.arange(6.0)))


def test_doubling_separates_domains_from_their_size():
    domains, sizes = np.array([2, 2, 8, 8]), np.array([10, 20, 10, 20])
    values = (-3 * np.log2(domains) - np.log2(sizes))[:, None] + np.arange(3)
    found = doubling(domains, sizes, Sample.of(values))
    means = [each.change.mean for each in (found.domains, found.per_domain, found.difference)]
    assert means == pytest.approx([-3, -1, -2])
    assert doubling(domains, 80 / domains, Sample.of(values)) is None

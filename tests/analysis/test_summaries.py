from math import inf, nan

import numpy as np
import pytest
from scipy import stats

from orchestrator.analysis.adaptive import seed_totals
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.description import AdaptiveSeeds
from orchestrator.errors import InputError
from tests.synthetic import build_results

pytestmark = pytest.mark.filterwarnings("error")

ADAPTIVE = AdaptiveSeeds(min=3, max=50, half_width=1, metric="error")


def seeds(values, group="a"):
    return [
        {"group": group, "name": group, "seed": seed}
        | (value if isinstance(value, dict) else {"metrics": {"error": value}})
        for seed, value in enumerate(values)
    ]


def summary(values, **fields):
    return Study(select(build_results(seeds(values), **fields))).summary("error").row(0, named=True)


def test_the_interval_is_scipys():
    values = [0.3, 0.1, 0.25, 0.4]
    found = summary(values)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected))


def test_lost_seeds_are_counted_by_cause():
    stale = {"metrics": {"error": 3}, "stale": True}
    found = summary([1, stale, nan, inf, {"state": "failed"}, {}, {"metrics": {"other": 1}}])
    counts = [found[name] for name in ("n", "mean", "nan", "failed", "missing", "stale")]
    assert counts == [2, 2, 2, 1, 2, 1]


@pytest.mark.parametrize(
    ("values", "expected"),
    [([2], (1, 2, None, None)), ([2, 2], (2, 2, None, None)), ([nan, nan], (0, None, None, None))],
)
def test_too_little_to_go_by_gives_no_made_up_interval(values, expected):
    found = summary(values)
    assert tuple(found[name] for name in ("n", "mean", "low", "high")) == expected


def test_the_matrix_lines_seeds_up():
    results = build_results(seeds([1, {}, 3]) + seeds([inf, 5], "b"))
    matrix = Study(select(results)).sample("error", ["b", "a", None]).values
    np.testing.assert_equal(matrix, [[nan, 5, nan], [1, nan, 3], [nan] * 3])


def test_totals_follow_steins_rule_within_their_bounds():
    rows = seeds([0, 1, 2]) + seeds([5, 5, 5], "still") + seeds([0, 9, 99], "wild")
    results = build_results(rows + seeds([0, 1, {}], "running"), adaptive=ADAPTIVE)
    needed = np.ceil(stats.t.ppf(0.975, 2) ** 2)
    assert seed_totals(results) == {"a": needed, "still": 3, "wild": 50}
    assert Study(select(results)).summary("error")["capped"].to_list() == [
        False,
        False,
        True,
        False,
    ]


def test_later_seeds_change_neither_the_total_nor_the_deviation():
    values = [0, 1, 2, 100]
    assert seed_totals(build_results(seeds(values), adaptive=ADAPTIVE)) == {"a": 19}
    found = summary(values, adaptive=ADAPTIVE)
    assert found["high"] - found["mean"] == pytest.approx(stats.t.ppf(0.975, 2) / 2)


def test_nan_costs_the_first_stage_a_degree_of_freedom():
    rows = seeds([0, 0.5, nan]) + seeds([nan] * 3, "diverged")
    needed = np.ceil(stats.t.ppf(0.975, 1) ** 2 / 8)
    assert seed_totals(build_results(rows, adaptive=ADAPTIVE)) == {"a": needed, "diverged": 3}


def test_draws_that_no_rule_picks_from_share_the_largest_total():
    rows = [row | {"draw": d} for d, v in enumerate([[1, 1, 1], [0, 1, 2]]) for row in seeds(v)]
    assert seed_totals(build_results(rows, adaptive=ADAPTIVE)) == {"a": 19}


def test_adapting_to_a_metric_that_is_never_logged_is_refused():
    results = build_results(seeds([{"metrics": {"errors": 1}}] * 3), adaptive=ADAPTIVE)
    with pytest.raises(InputError, match='did you mean "errors"'):
        seed_totals(results)

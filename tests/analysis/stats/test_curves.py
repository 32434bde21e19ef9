from math import inf, nan

import numpy as np
import pytest
from scipy import optimize

from orchestrator.analysis.stats.samples import Sample
from orchestrator.analysis.stats.scaling import data_to_reach, fit_scaling
from orchestrator.analysis.stats.trends import trend

pytestmark = pytest.mark.filterwarnings("error")

X = np.array([10, 20, 40, 80, 160.0])
LAW = 0.1 + 2 * X**-0.5


def noisy(means, deviation=0.002, seeds=8):
    noise = np.random.default_rng(1).normal(size=(len(means), seeds))
    return Sample.of(np.asarray(means)[:, None] + deviation * noise)


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        (noisy(LAW), "falling"),
        (noisy(-LAW), "rising"),
        (noisy([3, 2, 1, 2, 3]), "non-monotonic"),
        (noisy([1] * 5), "flat"),
        (noisy([1] * 5, deviation=1), "undecided"),
        (noisy(LAW, seeds=1), "not compared"),
        (noisy([0.1] * 5, deviation=0), "not compared"),
        (noisy([nan] * 5), "not compared"),
        (noisy([inf, 4, 3, nan, 1]), "falling"),
        (Sample.of(np.empty((5, 0))), "not compared"),
    ],
)
def test_a_curve_gets_the_verdict_that_its_seeds_support(values, verdict):
    assert trend(X, values).verdict == verdict
    assert trend(X[::-1], values[::-1]).verdict == verdict


@pytest.mark.parametrize(
    ("means", "bend", "at"),
    [
        ([3, 2, 1, 2, 3], "valley", 40),
        ([1, 3, 2, 2, 1], "peak", 20),
        ([9, 3, 1, 1, 1], "level", 40),
    ],
)
def test_a_bend_is_found_where_it_is(means, bend, at):
    found = trend(X, noisy(means))
    assert (found.bend, found.legs[0].end) == (bend, at)


def test_a_point_with_one_seed_does_not_hide_a_steady_fall():
    values = noisy([8, 6, 4, 2, 0], deviation=0.7, seeds=3)
    assert trend(X, values).verdict == "falling"
    assert (
        trend([*X, 320], Sample.of(np.vstack([values.values, [0, nan, nan]]))).verdict == "falling"
    )


def test_a_spike_between_the_paired_points_of_a_long_curve_is_not_flat():
    assert trend(range(500), noisy(np.arange(500) == 3, deviation=1e-6)).verdict != "flat"


def test_the_last_doubling_is_judged_apart_from_the_whole():
    found = trend([1, 2, 3, 4], noisy([1, 0.5, 0.5, 0.5]))
    assert found.overall.claim.change.mean == pytest.approx(-0.5, abs=0.01)
    assert (found.last_step.start, found.last_step.verdict) == (2, "flat")


def test_the_fit_and_its_holdout_error_are_scipys():
    def law(x, floor, a, alpha):
        return floor + a * x**-alpha

    values = noisy(LAW, 0.01)
    means, fit = values.values.mean(axis=1), fit_scaling(X, values)
    expected, _ = optimize.curve_fit(law, X, means, (0.1, 2, 0.5))
    assert (fit.floor.mean, fit.a, fit.alpha.mean) == pytest.approx(expected, rel=1e-4)
    without, _ = optimize.curve_fit(law, X[:-1], means[:-1], (0.1, 2, 0.5))
    assert fit.holdout_error == pytest.approx(law(X[-1], *without) - means[-1], abs=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_goal_is_reachable_only_short_of_the_limit(sign):
    fit = fit_scaling(X, Sample.of(sign * noisy(LAW).values), rising=sign < 0)
    reach = data_to_reach(fit, sign * 0.2)
    assert reach.verdict == "reachable"
    assert 300 < reach.low < 400 < reach.high < 500
    assert data_to_reach(fit, sign * 0.01).verdict == "never"
    unsure = data_to_reach(fit, fit.floor.mean)
    assert (unsure.verdict, unsure.high) == ("undecided", inf)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        (noisy([3, 2, 1, nan, nan]), "four points"),
        (noisy(LAW, seeds=1), "two or more seeds"),
        (noisy(-LAW), "not shown to fall"),
        (noisy([9, 8.9, 8, 6, 1]), "no sign of levelling off"),
        (noisy([9, 1, 1, 1, 1]), "too abruptly"),
    ],
)
def test_a_fit_declines_with_its_reason(values, reason):
    assert reason in fit_scaling(X, values).reason

import math

import pytest
from scipy import stats

from orchestrator.trial import ParameterError
from workloads.bernoulli import bernoulli, check, expected_excess

COUNTS = (1, 10, math.inf)


@pytest.mark.parametrize(
    ("E", "expected"),
    [
        (4, [0.134449, 0.094090, 0.084525]),
        (64, [0.067601, 0.007285, 0.002159]),
        (256, [0.020635, 0.000230, 0.000000]),
    ],
)
def test_the_exact_excess_gives_the_known_values(E, expected):
    assert [expected_excess(E, 11, 0.3, n) for n in COUNTS] == pytest.approx(expected, abs=5e-7)


@pytest.mark.parametrize(("E", "per_domain"), [(4, 1), (4, 10), (4, math.inf), (256, 1)])
def test_the_simulation_agrees_with_the_exact_excess(E, per_domain):
    runs = [bernoulli(E=E, per_domain=per_domain, seed=seed) for seed in range(1500)]
    excess = [run["excess"] for run in runs]
    assert stats.ttest_1samp(excess, runs[0]["expected_excess"]).pvalue > 0.001


def test_endless_data_leaves_an_excess_that_falls_faster_than_the_bound():
    few, many = bernoulli(E=16), bernoulli(E=1024)
    assert 0 < many["expected_excess"] / many["bound"] < few["expected_excess"] / few["bound"]
    assert (few["bound"], many["bound"]) == pytest.approx((math.sqrt(10 / 16), 10 / 307.2))


def test_domains_that_never_lie_leave_no_excess():
    assert bernoulli(E=1, m=2, h=1, per_domain=1) == {"excess": 0, "expected_excess": 0, "bound": 1}


@pytest.mark.parametrize("wrong", [{"E": 0}, {"m": 1}, {"h": 0}, {"per_domain": 2.5}])
def test_a_wrong_value_is_blamed_on_its_parameter(wrong):
    with pytest.raises(ParameterError) as refusal:
        check(**{"E": 4, "m": 11, "h": 0.3, "per_domain": math.inf, **wrong})
    assert refusal.value.name in wrong

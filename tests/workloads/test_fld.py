import math
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from orchestrator.trial import Logged, ParameterError, Trial
from workloads.fld import check, expected_error, fld


def errors(cells, **params):
    trial = Trial(cells)
    fld(trial, **cells[0], **params)
    return [trial.values[Logged(index, None, "error")] for index in range(len(cells))]


@pytest.mark.parametrize(
    ("N", "target", "expected"),
    [
        (4, 0.4, 0.189351),
        (16, 0.6, 0.165988),
        (4, 1.6, 0.268410),
        (64, 1.6, 0.261798),
        (1024, 2.4, 0.395299),
    ],
)
def test_the_formula_gives_the_known_values(N, target, expected):
    assert expected_error(N, 1.2, 1, target) == pytest.approx(expected, abs=5e-7)


@pytest.mark.parametrize("N", [4, 64])
def test_intervals_of_the_simulated_error_cover_the_formula(N):
    targets = [0.4, 1.6]
    runs = np.array([errors([{"target": t} for t in targets], N=N, seed=s) for s in range(6000)])
    misses = runs - [expected_error(N, 1.2, 1, target) for target in targets]
    assert stats.ttest_1samp(misses, 0).pvalue.min() > 0.001
    covered = stats.ttest_1samp(misses.reshape(200, 30, 2), 0, axis=1).pvalue > 0.05
    for count in covered.sum(0):
        assert stats.binomtest(int(count), 200, 0.95).pvalue > 0.001


def test_targets_in_one_trial_equal_separate_trials():
    cells = [{"target": 0.4, "M": 50}, {"target": 2.0, "M": 500}]
    assert errors(cells, N=16, seed=3) == [errors([cell], N=16, seed=3)[0] for cell in cells]


@pytest.mark.parametrize("wrong", [{"N": 6}, {"N": 0}, {"M": 0}, {"mu": -1}, {"shift": math.nan}])
def test_a_wrong_value_is_blamed_on_its_parameter(wrong):
    with pytest.raises(ParameterError) as refusal:
        check(**{"N": 4, "shift": 1.2, "mu": 1, "target": 0, "M": 1, **wrong})
    assert refusal.value.name in wrong


def test_the_small_workloads_load_without_torch():
    code = "import sys, workloads.bernoulli, workloads.divergence; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)

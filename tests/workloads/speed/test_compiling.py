import pytest
from torch.testing import assert_close

from orchestrator.trial import Trial
from workloads.classify import classify
from workloads.speed.speedups import Speedups
from workloads.training import assembly

CELL = {"dataset": "rotated_digits", "sources": [0, 15], "target": 45, "M": 2, "N": 60}
CELL |= {"batch": 4, "steps": 3, "holdout": 0.2}


@pytest.fixture
def warned():
    return []


@pytest.fixture
def run(monkeypatch, warned):
    def run(compile, **params):
        monkeypatch.setattr(assembly, "choose_speedups", lambda *_: Speedups(compile=compile))
        trial = Trial(keeps_model=True)
        classify(trial, **CELL | params)
        warned.extend(filter(None, [trial.warning]))
        return trial.kept()["weights"], trial.values

    return run


def test_training_and_evaluation_are_compiled_once_for_all_trials_of_a_shape(
    run, compile_with, warned
):
    compiled = []
    compile_with(lambda graph, inputs: compiled.append(graph) or graph.forward)
    for seed in range(2):
        assert_close(run(True, seed=seed, M=2 + seed), run(False, seed=seed, M=2 + seed))
    assert len(compiled) == 2 and not warned


def absent(graph, inputs):
    raise OSError("there is no compiler")


def wrong(graph, inputs):
    return lambda *inputs: [1.1 * output for output in graph.forward(*inputs)]


@pytest.mark.parametrize(("backend", "cause"), [(absent, "no compiler"), (wrong, "rounding")])
def test_compiled_code_that_fails_or_differs_is_not_used(backend, cause, run, compile_with, warned):
    compile_with(backend)
    found = [run(True) for _ in range(2)]
    [warning] = warned
    assert "without torch.compile" in warning and cause in warning
    assert_close(found, [run(False)] * 2, rtol=0, atol=0)

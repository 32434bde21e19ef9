import pytest
import torch
from torch.testing import assert_close

from orchestrator.trial import Trial
from workloads.classify import classify
from workloads.speed import compiling
from workloads.speed.speedups import Speedups
from workloads.training import assembly
from workloads.training.chunks import Chunks

CELL = {"dataset": "rotated_digits", "sources": [0, 15], "target": 45, "M": 2, "N": 60}
CELL |= {"batch": 4, "steps": 3, "holdout": 0.2}


@pytest.fixture
def warned():
    return []


@pytest.fixture
def run(monkeypatch, warned):
    def run(compile, others=None, **params):
        speedups = Speedups(compile=compile, **others or {})
        monkeypatch.setattr(assembly, "choose_speedups", lambda *_: speedups)
        trial = Trial(keeps_model=True)
        classify(trial, **CELL | params)
        warned.extend(filter(None, [trial.warning]))
        # `assert_close` knows no subclass of float, such as `Examples`.
        return trial.kept()["weights"], {key: float(value) for key, value in trial.values.items()}

    return run


@pytest.fixture
def compiled(compile_with):
    """Lists the graphs that are compiled."""
    graphs = []
    compile_with(lambda graph, inputs: graphs.append(graph) or graph.forward)
    return graphs


def test_training_and_evaluation_are_compiled_once_for_all_trials_of_a_shape(run, compiled, warned):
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


def test_a_search_over_batch_and_dropout_shares_its_code(run, compiled, warned):
    for batch in range(2, 8):
        cell = {"batch": batch, "dropout": batch / 10, "steps": 1}
        assert_close(run(True, **cell), run(False, **cell))
    # The fixed sizes, all other sizes, and evaluation.
    assert len(compiled) == compiling.FIXED_BATCH_SIZES + 2 and not warned


def test_a_worker_that_can_compile_no_more_says_so(run, compiled, warned, monkeypatch):
    monkeypatch.setattr(compiling, "MOST_VARIANTS", 2)
    run(True)
    assert not warned
    assert_close(run(True, batch=5), run(False, batch=5), rtol=0, atol=0)
    [warning] = warned
    assert "without torch.compile" in warning and "has compiled 2 variants" in warning


def test_a_broken_compiler_is_tried_once(run, compile_with):
    tries = []
    compile_with(lambda *given: tries.append(given) or absent(*given))
    for cell in ({}, {"batch": 5}, {"algorithm": "coral"}, {"model": "mlp"}):
        run(True, **cell)
    assert len(tries) == 1


@pytest.mark.slow
def test_a_chunked_step_with_frozen_batch_norm_is_compiled_in_both_of_danns_phases(
    run, compile_with, warned, monkeypatch
):
    # Only with a back end that compiles the backward pass do two variants save different tensors.
    compile_with("aot_eager")
    monkeypatch.setattr(assembly, "choose_chunks", lambda *_, **__: Chunks(train=4, evaluate=16))
    cell = {"algorithm": "dann", "dann_steps": 2, "model": "wrn-10-2", "freeze_bn": True}
    cell |= {"size": 8, "optimizer": "sgd"}
    torch._dynamo.utils.counters.clear()
    assert_close(run(True, **cell), run(False, **cell))
    # With gradients, without them, and evaluation.
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == 3 and not warned


def wrong_with_gradients(graph, inputs):
    """The features are right, and their gradient is half as large again."""

    def forward(*inputs):
        return [each + 0.5 * (each - each.detach()) for each in graph.forward(*inputs)]

    return forward


@pytest.mark.parametrize("graphs", [False, True])
def test_a_fault_in_a_later_phase_ends_compiling_and_its_layout(
    graphs, run, compile_with, warned, tapes, monkeypatch
):
    if graphs and torch.__version__ < "2.14":
        pytest.skip("an older torch stops compiling a function once it has run under a tape")
    compile_with(wrong_with_gradients)
    monkeypatch.setattr(assembly, "choose_chunks", lambda *_, **__: Chunks(None, evaluate=16))
    # The first step is the adversary's, which takes no gradient of the features.
    cell = {"algorithm": "dann", "dann_steps": 2, "model": "mnist-cnn", "size": 8}
    cell |= {"optimizer": "sgd", "steps": 5}
    found = run(True, {"channels_last": True, "fused": True, "graphs": graphs}, **cell)
    [warning] = warned
    assert "without torch.compile" in warning and "changed the gradients" in warning
    assert all(weight.is_contiguous() for weight in found[0]["features"].values())
    assert_close(found, run(False, **cell), atol=1e-4, rtol=1e-4)

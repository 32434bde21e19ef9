"""Each check fails on a planted fault, and passes a correct path that only rounds otherwise."""

import pickle
from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from orchestrator.trial import Trial
from workloads.algorithms.base import Algorithm
from workloads.algorithms.coral import CORAL
from workloads.algorithms.irm import penalty
from workloads.classify import classify
from workloads.speed import compiling, graphs, self_check
from workloads.speed.speedups import Speedups
from workloads.training import assembly

CELL = {"dataset": "rotated_digits", "sources": [0, 15, 30], "target": 45, "M": 2, "N": 60}
CELL |= {"batch": 4, "steps": 2, "size": 12, "model": "wrn-10-2", "optimizer": "adam"}
CONVOLUTIONS = (torch.ops.aten.convolution.default, torch.ops.aten.convolution_backward.default)


@pytest.fixture
def warning_of(monkeypatch):
    def run(speedups, **params):
        monkeypatch.setattr(assembly, "choose_speedups", lambda *_: speedups)
        trial = Trial()
        classify(trial, **CELL | params)
        return trial.warning

    return run


@pytest.fixture(params=["graphs", "compile"])
def warning_with(request, warning_of, tapes, monkeypatch):
    """Runs a trial whose fast path, and only that, is under `plant(monkeypatch)`."""

    def run(plant, **params):
        def planted(function, applies):
            def call(*arguments):
                with pytest.MonkeyPatch.context() as patch:
                    if applies(*arguments):
                        plant(patch)
                    return function(*arguments)

            return call

        if request.param == "graphs":
            monkeypatch.setattr(
                graphs.Recorder, "record", planted(graphs.Recorder.record, lambda *_: True)
            )
        else:
            monkeypatch.setattr(torch, "compile", lambda function, **_: function)
            update = planted(Algorithm.update, lambda own, *_: own.body.compiles_training)
            monkeypatch.setattr(Algorithm, "update", update)
        return warning_of(Speedups(fused=True, **{request.param: True}), **params)

    compiling.compiler.cache_clear()
    yield run
    compiling.compiler.cache_clear()


def no_fault(patch):
    pass


def dropped_penalty(patch):
    patch.setattr(CORAL, "penalty", staticmethod(lambda features: 0))


def penalty_without_gradient(patch):
    patch.setattr("workloads.algorithms.irm.penalty", lambda *given: penalty(*given).detach())


def changed_gradients(change):
    def plant(patch):
        def backward(self, x, y, usual=Algorithm.backward):
            objective = usual(self, x, y)
            change([weight.grad for weight in self.body.parameters()])
            return objective

        patch.setattr(Algorithm, "backward", backward)

    return plant


def frozen_rate(patch):
    def backward(self, x, y, usual=Algorithm.backward):
        self.set_lr(self_check.RATES[1])
        return usual(self, x, y)

    patch.setattr(Algorithm, "backward", backward)


def frozen_statistics(patch):
    def batch_norm(images, mean, variance, *others, usual=torch.nn.functional.batch_norm):
        return usual(images, mean.clone(), variance.clone(), *others)

    patch.setattr(torch.nn.functional, "batch_norm", batch_norm)


FAULTS = {
    "a dropped penalty": (dropped_penalty, "objective"),
    "a penalty without its gradient": (penalty_without_gradient, "gradient"),
    "gradients a fifth too large": (
        changed_gradients(lambda gradients: torch._foreach_mul_(gradients, 1.2)),
        "gradient",
    ),
    "a layer without a gradient": (
        changed_gradients(lambda gradients: gradients[3].zero_()),
        "gradient",
    ),
    "a frozen rate": (frozen_rate, "step lengths"),
    "frozen running statistics": (frozen_statistics, "buffers"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found(fault, warning_with):
    plant, named = FAULTS[fault]
    # IRM's penalty gets its weight in the second step, and so in its second phase.
    irm = {"algorithm": "irm", "irm_anneal": 1} if plant is penalty_without_gradient else {}
    assert f"it changed the {named}" in warning_with(plant, **{"algorithm": "coral"} | irm)


def test_without_a_fault_nothing_is_found(warning_with):
    assert warning_with(no_fault, algorithm="coral") is None


class Tf32(TorchDispatchMode):
    """Rounds what a convolution reads to 10 bits, after an error like that of an atomic sum."""

    def __init__(self):
        super().__init__()
        self._generator = torch.Generator().manual_seed(0)

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        if operation in CONVOLUTIONS:
            args = [self._round(each) if torch.is_tensor(each) else each for each in args]
        return operation(*args, **(kwargs or {}))

    def _round(self, values):
        values = values * (1 + 2**-22 * torch.randn(values.shape, generator=self._generator))
        return ((values.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


@pytest.mark.parametrize("algorithm", ["erm", "irm", "mmd", "dann"])
@pytest.mark.parametrize("both", [True, False], ids=["both in TF32", "only the graph in TF32"])
def test_a_correct_graph_passes_under_tf32(algorithm, both, warning_of, tapes, monkeypatch):
    def measure(algorithm, step, batches, usual=graphs._measure):
        replays = step.func is not graphs._watched_step
        with rounding if both or replays else nullcontext():
            return usual(algorithm, step, batches)

    rounding = Tf32()
    monkeypatch.setattr(graphs, "_measure", measure)
    assert warning_of(Speedups(fused=True, graphs=True), algorithm=algorithm) is None
    assert tapes


def test_a_verdict_takes_a_few_bytes_whatever_the_model(warning_of, tapes):
    warning_of(Speedups(fused=True, graphs=True))
    [key] = self_check._verdicts
    assert len(pickle.dumps(key)) < 200

"""The GPU path, as far as it can be tested without a GPU."""

from itertools import accumulate

import pytest
import torch
from torch.overrides import TorchFunctionMode

from orchestrator.trial import Trial
from workloads.algorithms import ALGORITHMS
from workloads.classify import classify
from workloads.speed.speedups import Speedups
from workloads.training import assembly, network
from workloads.training.chunks import choose_chunks, gpu_evaluation_chunk

CELL = {"dataset": "rotated_digits", "sources": [0, 15, 30], "target": 45, "M": 2, "N": 600}
FAST = Speedups(channels_last=True, fused=True)


class Stopped(Exception):
    pass


class OnMeta(Trial):
    """A meta tensor has no values, so reading one fails where a GPU would be waited for."""

    def __init__(self):
        super().__init__()
        self.device = "meta"

    def progress(self, step, steps):
        if step == steps:
            raise Stopped


class OneDevice(TorchFunctionMode):
    """Meta kernels accept some mixtures of devices that CUDA's refuse."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        tensors = [value for value in args if isinstance(value, torch.Tensor) and value.dim()]
        if function.__name__ not in ("to", "copy_", "_has_compatible_shallow_copy_type"):
            assert len({tensor.device for tensor in tensors}) <= 1, function
        return function(*args, **(kwargs or {}))


def trained(monkeypatch, speedups, **params):
    monkeypatch.setattr(assembly, "choose_speedups", lambda *_: speedups)
    trial = Trial(keeps_model=True)
    classify(trial, **CELL | {"batch": 4, "steps": 3} | params)
    return trial.kept()["weights"]


@pytest.fixture(scope="module")
def start():
    """The features' first weights, which depend on neither the algorithm nor the optimizer."""
    with pytest.MonkeyPatch.context() as patch:
        return trained(patch, Speedups(), lr=0.0)["features"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_step_never_reads_the_device(algorithm):
    augment = "crop" if algorithm == "erm" else "domainbed" if algorithm == "irm" else "none"
    params = {"schedule": "cosine", "dropout": 0.1, "normalize": [0.5, 0.25], "irm_anneal": 1}
    with OneDevice(), pytest.raises(Stopped):
        classify(OnMeta(), **CELL, **params, algorithm=algorithm, augment=augment, batch=4, steps=2)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
def test_layout_and_fused_optimizers_change_only_rounding(algorithm, optimizer, start, monkeypatch):
    params = {"algorithm": algorithm, "optimizer": optimizer, "N": 12, "head_only": 0.25}
    params |= {"steps": 4}
    plain = trained(monkeypatch, Speedups(), **params)["features"]
    fast = trained(monkeypatch, FAST, **params)["features"]
    # By norm, since pooling and Adam can make much of a rounding error in a single weight.
    filters = "4.weight"
    moved = (plain[filters] - start[filters]).norm()
    assert (fast[filters] - plain[filters]).norm() < 0.05 * moved


def test_autotuning_ends_with_its_trial(monkeypatch):
    during = []
    monkeypatch.setattr(Trial, "progress", lambda *_: during.append(torch.backends.cudnn.benchmark))
    trained(monkeypatch, Speedups(autotune=True), N=12, steps=1)
    assert during == [True] and not torch.backends.cudnn.benchmark


class Saving(Trial):
    checkpoint_due = True

    def save(self, state):
        super().save(state)
        raise Stopped


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize(
    "attempts", [(FAST, Speedups()), (Speedups(), FAST), (Speedups(fused=True), FAST)]
)
def test_a_checkpoint_resumes_under_other_speedups(optimizer, attempts, monkeypatch):
    first, second = attempts
    params = CELL | {"batch": 4, "steps": 3, "optimizer": optimizer}
    trial = Saving(keeps_model=True)
    monkeypatch.setattr(assembly, "choose_speedups", lambda *_: first)
    with pytest.raises(Stopped):
        classify(trial, **params)
    trial.checkpoint_due = False
    monkeypatch.setattr(assembly, "choose_speedups", lambda *_: second)
    classify(trial, **params)
    whole = trained(monkeypatch, second, **params)
    torch.testing.assert_close(trial.kept()["weights"], whole, atol=1e-4, rtol=0)


def test_192_domains_go_in_chunks_unless_batch_norm_couples_them():
    def chunk(name, domains):
        model = network.build_model(name, (2, 28, 28), 2)
        return choose_chunks(model, (2, 28, 28), domains * 64, free=False).train

    assert chunk("mnist-cnn", 2) is None
    assert 16 <= chunk("mnist-cnn", 192) <= 256
    assert chunk("mlp", 192) is None
    assert chunk("wrn-16-4", 192) is None


@pytest.mark.parametrize("gigabytes", [4, 16, 80])
def test_an_evaluation_pass_fills_about_its_share_of_a_gpu(gigabytes):
    shape = (3, 64, 64)
    model = network.build_model("wrn-16-4", shape, 2)
    chunk = gpu_evaluation_chunk(model, shape, gigabytes << 30)
    assert model.training
    with torch.no_grad(), torch.profiler.profile(profile_memory=True) as profile:
        model.eval()(torch.zeros(8, *shape))
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    peak = chunk * max(accumulate(changes)) / 8
    assert 0.5 < peak / min(0.1 * (gigabytes << 30), 2 << 30) < 2

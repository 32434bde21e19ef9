"""Recorded steps, with a tape of torch's operations in the place of a CUDA graph."""

import random
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from orchestrator.trial import Trial
from workloads.algorithms import ALGORITHMS, Algorithm
from workloads.algorithms.irm import IRM
from workloads.classify import classify
from workloads.models.registry import MODELS, Architecture, _built_in
from workloads.models.tinyconv import tinyconv
from workloads.speed import capture
from workloads.speed.speedups import Speedups
from workloads.training import assembly

CELL = {"dataset": "rotated_digits", "sources": [0, 15, 30], "target": 45, "M": 2, "N": 36}
CELL |= {"batch": 4, "steps": 8, "dropout": 0.2, "augment": "crop", "irm_anneal": 5}
# A recorded step holds its rate in float32, which these are exact in.
CELL |= {"lr": 2**-7, "irm_lambda": 3.0}
ORDINARY, GRAPHS = Speedups(fused=True), Speedups(fused=True, graphs=True)


class Stopped(Exception):
    pass


class Interrupted(Trial):
    @property
    def checkpoint_due(self):
        return self.position[0] % 3 == 0

    def save(self, state):
        super().save(state)
        raise Stopped


@pytest.fixture
def run(monkeypatch):
    def run(speedups, trial=None, falls_back=False, **params):
        monkeypatch.setattr(assembly, "choose_speedups", lambda *_: speedups)
        # Chunks would rule out graphs, and a CPU splits even small steps.
        monkeypatch.setattr("workloads.training.chunks.CPU_CHUNK_BYTES", 1 << 30)
        monkeypatch.setattr("workloads.training.embedding.FEWEST_POINTS", 10**6)
        random.seed(0)
        np.random.seed(0)
        trial = trial or Trial(keeps_model=True)
        classify(trial, **CELL | params)
        assert bool(trial.warning) == falls_back, trial.warning
        # `assert_close` knows no subclass of float, such as `Examples`.
        return trial.kept()["weights"], {key: float(value) for key, value in trial.values.items()}

    return run


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_each_phase_is_recorded_once_and_replays_the_ordinary_run_in_every_trial(
    algorithm, run, tapes
):
    cell = {"algorithm": algorithm, "head_only": 0.25}
    cells = [cell, cell | {"seed": 1, "lr": 2**-9, "sources": [5, 10, 80], "N": 60}]
    found = [run(GRAPHS, **each) for each in cells]
    assert_close(found, [run(ORDINARY, **each) for each in cells], rtol=0, atol=0)
    assert len(tapes) == {"irm": 3, "dann": 4, "cdann": 4}.get(algorithm, 2)


@pytest.mark.parametrize(
    "cell",
    [
        {"optimizer": "sgd", "schedule": "cosine", "weight_decay": 0.01, "algorithm": "irm"},
        {"model": "mlp", "algorithm": "mldg", "sources": None, "E": 12, "N": 48, "steps": 2},
    ],
    ids=["a schedule", "pairs side by side"],
)
def test_other_ways_to_step_replay_too(cell, run, tapes):
    assert_close(run(GRAPHS, **cell), run(ORDINARY, **cell))
    assert tapes


@pytest.mark.parametrize(
    "other", [{"mmd_gamma": 9.0}, {"weight_decay": 0.1}, {"dropout": 0.5}, {"freeze_bn": True}]
)
def test_a_graph_is_not_reused_with_another_constant(other, run, tapes):
    run(GRAPHS, algorithm="coral")
    cell = {"algorithm": "coral"} | other
    found = run(GRAPHS, **cell)
    assert [bool(tape.calls) for tape in tapes] == [False, True]
    assert_close(found, run(ORDINARY, **cell), rtol=0, atol=0)


def test_no_graph_holds_memory_while_ordinary_steps_run(run, tapes, monkeypatch):
    run(GRAPHS, steps=1)
    run(ORDINARY, steps=1)
    assert not tapes.pop().calls

    def objective(self, x, y, usual=IRM.objective):
        loss = usual(self, x, y)
        return loss + 0 * loss.item() if self.step_phase() else loss

    monkeypatch.setattr(IRM, "objective", objective)
    expected = run(ORDINARY, algorithm="irm")
    for first in (True, False):
        assert_close(run(GRAPHS, falls_back=first, algorithm="irm"), expected, rtol=0, atol=0)
        assert not tapes.pop().calls


@pytest.mark.parametrize("algorithm", ["irm", "dann", "rl_select"])
@pytest.mark.parametrize("first", [ORDINARY, GRAPHS], ids=["ordinary", "graphs"])
def test_a_checkpoint_resumes_under_graphs(algorithm, first, run, tapes):
    cell, trial = {"algorithm": algorithm, "head_only": 0.5}, Interrupted(keeps_model=True)
    for speedups in (first, GRAPHS):
        with pytest.raises(Stopped):
            run(speedups, trial, **cell)
        run(GRAPHS, seed=1, **cell)
    assert_close(run(GRAPHS, trial, **cell), run(ORDINARY, **cell), rtol=0, atol=0)


class Reads(nn.Module):
    def forward(self, features):
        return features / features.max().item()


class Counts(nn.Module):
    """Its first steps give nothing away."""

    calls = 0

    def forward(self, features):
        self.calls += self.training
        return features * (1 if self.calls < 7 else 0.5)


class Draws(nn.Module):
    def forward(self, features):
        return features * (1 + 1e-9 * random.random())


class Alternates(nn.Module):
    """Its state is where only the numbers can show it."""

    turn = 0

    def forward(self, features):
        Alternates.turn += 1
        return features * (1 + Alternates.turn % 2)


@pytest.fixture
def model_with(monkeypatch):
    def register(make_layer):
        def build(shape, classes):
            model = tinyconv(shape, classes)
            model.features.append(make_layer())
            return model

        monkeypatch.setitem(MODELS, "mine", Architecture(build, 1, 1))
        _built_in.cache_clear()
        return "mine"

    yield register
    _built_in.cache_clear()


@pytest.mark.parametrize(
    ("layer", "cause"),
    [(Reads, "read the device"), (Counts, "changes an attribute"), (Draws, "random numbers")],
)
def test_a_model_that_cannot_be_recorded_trains_as_usual_with_one_warning(
    layer, cause, model_with, run, tapes
):
    cell = {"model": model_with(layer), "head_only": 0.25}
    first = Trial(keeps_model=True)
    found = [run(GRAPHS, first, falls_back=True, **cell), run(GRAPHS, **cell)]
    assert first.warning.count("without CUDA graphs") == 1 and cause in first.warning
    assert_close(found, [run(ORDINARY, **cell)] * 2, rtol=0, atol=0)


def test_a_graph_whose_numbers_differ_is_not_used(model_with, run, tapes, monkeypatch):
    # Two calls a round leave the ordinary and the disturbed steps in the same turn.
    monkeypatch.setattr("workloads.speed.self_check.RATES", (1e-4, 2e-4))
    trial = Trial(keeps_model=True)
    run(GRAPHS, trial, falls_back=True, model=model_with(Alternates))
    assert "without CUDA graphs" in trial.warning and "where rounding explains" in trial.warning


def test_a_value_that_a_model_drew_when_it_was_built_stays_with_its_trial(model_with, run, tapes):
    class Scales(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = torch.rand(()).item()

        def forward(self, features):
            return features * self.scale

    model = model_with(Scales)
    run(GRAPHS, model=model)
    assert_close(run(GRAPHS, model=model, seed=1), run(ORDINARY, model=model, seed=1))


def test_a_diverged_trial_says_nothing_against_graphs(run, tapes):
    weights, _ = run(GRAPHS, algorithm="irm", optimizer="sgd", lr=1e30)
    assert weights["head"]["weight"].isnan().all()
    cell = {"algorithm": "irm", "optimizer": "sgd"}
    before = len(tapes)
    assert_close(run(GRAPHS, **cell), run(ORDINARY, **cell), rtol=0, atol=0)
    assert len(tapes) > before


def test_a_users_algorithm_is_recorded_only_if_it_says_so_itself(run, tapes, monkeypatch):
    class Inherits(IRM):
        pass

    class Reports(Algorithm):
        capturable = True

        def objective(self, x, y):
            losses = self.losses(self.features(x), y)
            self.metrics = {"worst": losses.max()}
            return losses.mean()

    monkeypatch.setitem(ALGORITHMS, "inherits", Inherits)
    monkeypatch.setitem(ALGORITHMS, "reports", Reports)
    run(GRAPHS, algorithm="inherits")
    assert not tapes
    cell = {"algorithm": "reports", "head_only": 0.25}
    assert_close(run(GRAPHS, **cell), run(ORDINARY, **cell), rtol=0, atol=0)
    assert len(tapes) == 2


@pytest.mark.parametrize("begun", [False, True])
def test_only_a_capture_that_broke_off_asks_for_a_new_worker(begun, run, monkeypatch):
    cuda_graph = Mock()
    cuda_graph.capture_end.side_effect = RuntimeError("the capture was invalidated")

    def record(self, work):
        if not begun:
            raise RuntimeError("called a synchronizing CUDA operation")
        return self._capture(work)

    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: cuda_graph)
    monkeypatch.setattr(torch.cuda, "graph_pool_handle", lambda: None)
    monkeypatch.setattr(capture, "_reset_generator", lambda: None)
    monkeypatch.setattr(capture.Recorder, "record", record)
    monkeypatch.setattr(capture.Recorder, "has_failed", False)
    trial = Trial(keeps_model=True)
    found = run(GRAPHS, trial, falls_back=True)
    assert trial.needs_new_worker == begun
    assert_close(found, run(ORDINARY), rtol=0, atol=0)

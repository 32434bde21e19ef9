import pytest

from workloads.speed.speedups import (
    VARIABLE,
    Speedups,
    choose_speedups,
    gpu_defaults,
    requested_speedups,
)
from workloads.training.network import build_model


def defaults(model, steps, images=128, choose=gpu_defaults):
    params = {"model": model, "size": 32, "precision": "fp32"}
    return choose(build_model(model, (3, 32, 32), 2), params, images, steps)


def test_a_gpu_gets_graphs_fused_optimizers_and_autotuning_by_default():
    assert defaults("wrn-10-2", 1) == Speedups(True, fused=True, autotune=True, graphs=True)


def test_a_worker_compiles_once_it_has_enough_work_of_one_shape():
    assert [defaults("wrn-10-2", 25_000).compile for _ in range(3)] == [False, False, True]
    assert defaults("wrn-10-2", 1, images=64).compile
    assert not defaults("smallconv", 1).compile
    assert defaults("wrn-16-4", 25_000).compile
    assert not defaults("mlp", 10**7).compile


def test_group_norm_has_its_channels_last_only_when_compiled():
    assert [defaults("mnist-cnn", steps).channels_last for steps in (1, 10**7)] == [False, True]


def test_the_variable_names_exactly_what_a_gpu_gets(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)
    assert requested_speedups() is None
    monkeypatch.setenv(VARIABLE, "none")
    assert requested_speedups() == Speedups()
    monkeypatch.setenv(VARIABLE, "graphs, autotune")
    assert requested_speedups() == Speedups(graphs=True, fused=True, autotune=True)
    assert not defaults("tinyconv", 1, choose=choose_speedups).graphs


@pytest.mark.parametrize(
    ("words", "message"), [("graph", 'did you mean "graphs"'), ("none,fused", "one or the other")]
)
def test_a_wrong_variable_is_explained(words, message, monkeypatch):
    monkeypatch.setenv(VARIABLE, words)
    with pytest.raises(ValueError, match=message):
        requested_speedups()


@pytest.mark.slow
def test_plan_says_for_which_models_bf16_would_pay(lab):
    lab.write(
        "g.yaml",
        """
        workload: classify
        params: {dataset: rotated_digits, sources: [0, 30], target: 45, size: 32}
        axes: {batch: [64, 128]}
        cases: [{model: tinyconv}, {model: wrn-16-4}, {model: vgg11, precision: bf16}]
        """,
    )
    [line] = [line for line in lab.orch("plan", "g.yaml").stdout.splitlines() if "bf16" in line]
    assert "wrn-16-4" in line

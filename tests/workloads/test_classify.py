import math
import sys
import textwrap

import pytest
import torch

from orchestrator.trial import CODE_FOLDER, Examples, Trial, contract_of
from tests import manual
from workloads.algorithms import ALGORITHMS
from workloads.classify import classify
from workloads.models.registry import MODELS
from workloads.training import chunks

CONTRACT = contract_of(classify)
SMALL = {"dataset": "rotated_digits", "sources": [0, 30], "N": 80, "batch": 8, "steps": 6}
NEAR = {"target": 15, "M": 5}


def run(trial=None, **params):
    trial = trial or Trial([NEAR], keeps_model=True)
    classify(trial, **SMALL | params)
    return trial


def logged(trial, cell=0):
    """{(step, name): value}, as one cell sees it."""
    return {(k.step, k.name): v for k, v in trial.values.items() if k.cell in (cell, None)}


def weights(trial, part="features"):
    return torch.cat([value.flatten() for value in trial.kept()["weights"][part].values()])


class Killed(Exception):
    pass


class Mortal(Trial):
    """Checkpoints after every step, and dies one step after each of the given checkpoints."""

    checkpoint_due = True

    def __init__(self, deaths):
        super().__init__([NEAR], keeps_model=True)
        self.deaths = list(deaths)
        self.steps_taken = 0

    def progress(self, step, steps):
        self.steps_taken += 1
        if self.deaths and step > self.deaths[0]:
            self.deaths.pop(0)
            raise Killed


def test_training_lowers_the_error_near_the_sources_and_not_far_from_them():
    trial = run(Trial([{"target": 15}, {"target": 90}]), N=640, batch=16, steps=80, lr=0.01)
    assert logged(trial, 0)[80, "error"] < 0.2
    assert logged(trial, 1)[80, "error"] > 0.6
    assert logged(trial)[80, "error"] == 1 - logged(trial)[80, "accuracy"]


def test_a_target_can_be_an_argument_of_a_direct_call():
    assert logged(run(Trial(), **NEAR)) == logged(run())


def test_seven_targets_in_one_trial_equal_seven_trials():
    cells = [{"target": 15 * turn, "M": 3 + turn} for turn in range(6)] + [{"target": 90}]
    params = {"holdout": 0.2, "eval_every": 3, "dropout": 0.2}
    together = run(Trial(cells), **params)
    for index, cell in enumerate(cells):
        assert logged(together, index) == logged(run(Trial([cell]), **params))


def test_results_depend_on_the_seed_and_not_on_what_ran_before():
    params = {"dropout": 0.3, "augment": "crop"}
    first = run(**params)
    other = run(**params, seed=1)
    torch.rand(3)
    assert torch.equal(weights(run(**params)), weights(first))
    assert not torch.equal(weights(other), weights(first))


def test_evaluating_more_often_does_not_change_the_training():
    often = run(dropout=0.3, holdout=0.2, eval_every=4)
    assert {step for step, _ in logged(often)} == {4, 6}
    assert logged(run(dropout=0.3, holdout=0.2)).items() <= logged(often).items()


def test_validation_metrics_come_only_with_a_holdout():
    plain = {"error", "accuracy", "tested", "train_loss"}
    assert {name for _, name in logged(run())} == plain
    names = {name for _, name in logged(run(holdout=0.2))}
    assert names == plain | {"source_val_accuracy", "target_val_accuracy"}
    assert logged(run())[6, "tested"] == 50


@pytest.mark.parametrize(("steps", "last"), [(None, 15), (100, 15), (7, 7)])
def test_training_ends_at_the_first_of_steps_and_epochs(steps, last):
    assert {step for step, _ in logged(run(epochs=3, steps=steps))} == {last}


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_killed_trial_resumes_to_identical_bits(algorithm):
    params = {
        "algorithm": algorithm,
        "sources": [0, 15, 30],
        "N": 30,
        "holdout": 0.2,
        "batch": 4,
        "steps": 8,
        "eval_every": 2,
        "irm_anneal": 4,
        "head_only": 0.25,
        "schedule": "cosine",
        "augment": "domainbed",
        "dropout": 0.2,
    }
    whole, mortal = run(**params), Mortal(deaths=[1, 3, 5])
    for _ in range(3):
        with pytest.raises(Killed):
            run(mortal, **params)
    run(mortal, **params)
    assert mortal.steps_taken == 8 + 3
    assert mortal.values == whole.values
    assert mortal.point_tables == whole.point_tables
    assert torch.equal(weights(mortal), weights(whole))


def test_a_diverged_model_has_no_error_rate():
    values = logged(run(optimizer="sgd", lr=1e30, holdout=0.2, algorithm="random_select"))
    for name in ("error", "accuracy", "train_loss", "source_val_accuracy", "target_val_accuracy"):
        assert math.isnan(values[6, name])
    assert values[6, "tested"] == 50


def test_a_kept_model_gives_a_new_target_its_last_step_without_training():
    params = {"holdout": 0.2, "eval_every": 5, "steps": 8, "algorithm": "random_select", "N": 40}
    late = run(Trial([{"target": 60}], kept=run(**params).model), **params)
    direct = run(Trial([{"target": 60}]), **params)
    assert late.position == (8, None)
    lost = {(5, name) for name in ("error", "accuracy", "tested", "target_val_accuracy")}
    expected = {key: value for key, value in logged(direct).items() if key not in lost}
    assert logged(late) == expected | {(5, "untested"): 1}
    assert late.point_tables == direct.point_tables


def test_fine_tuning_starts_from_the_pretrained_features_with_a_new_head():
    pretrain = {"dataset": "rotated_digits", "domain": 90, "steps": 3, "batch": 8}
    cell = CONTRACT.resolve(SMALL | NEAR | {"pretrain": pretrain})
    needs = CONTRACT.prerequisites(cell["pretrain"], "tinyconv", None, 16, None, "fp32")
    before = Trial(keeps_model=True)
    classify(before, **needs["pretrain"])

    def tuned(head_only):
        trial = Trial([NEAR], keeps_model=True, prerequisites={"pretrain": before.model})
        return run(trial, pretrain=pretrain, classes=[3, 8], head_only=head_only, freeze_bn=True)

    assert torch.equal(weights(tuned(1.0)), weights(before))
    assert not torch.equal(weights(tuned(0.5)), weights(before))
    assert len(tuned(1.0).kept()["weights"]["head"]["bias"]) == 2


def test_a_leave_one_out_run_scores_only_the_dropped_source():
    cell = CONTRACT.resolve(SMALL | NEAR | {"sources": [0, 5, 90], "N": 600, "steps": 50})
    scores = []
    for extra in CONTRACT.leave_one_out(cell | {"lr": 0.01}):
        trial = Trial()
        classify(trial, **extra)
        assert {name for _, name in logged(trial)} == {"train_loss", "left_out_accuracy"}
        scores.append(logged(trial)[50, "left_out_accuracy"])
    assert min(scores[:2]) > scores[2] + 0.25


def test_rl_select_logs_a_reward_for_each_epoch_and_draws_what_it_keeps():
    trial = run(algorithm="rl_select", epochs=2, steps=None, keep=0.25)
    assert sorted(step for step, name in logged(trial) if name == "reward") == [5, 10]
    table = trial.point_tables["features"]
    points = {"all": set(), "kept": set()}
    for x, y, group in zip(table["x"], table["y"], table["group"], strict=True):
        points[group].add((x, y))
    assert (len(points["all"]), len(points["kept"])) == (80, 20)
    assert points["kept"] < points["all"]
    assert not run().point_tables


@pytest.mark.parametrize(
    "change",
    [
        {"lr": 0.01},
        {"optimizer": "sgd", "lr": 0.001},
        {"weight_decay": 0.1},
        {"schedule": "cosine"},
        {"normalize": [0.5, 0.25]},
        {"dropout": 0.5},
        {"freeze_bn": True},
        {"augment": "crop"},
        {"augment": "domainbed"},
        {"precision": "bf16"},
        {"algorithm": "irm", "irm_anneal": 0},
    ],
    ids=str,
)
def test_each_training_parameter_has_an_effect(change):
    changed = weights(run(**change))
    assert changed.isfinite().all()
    assert not torch.equal(changed, weights(run()))


@pytest.mark.parametrize("algorithm", ["erm", "coral"])
def test_a_step_in_chunks_trains_as_a_whole_one(algorithm, monkeypatch):
    params = {"algorithm": algorithm, "freeze_bn": True, "optimizer": "sgd"}
    whole = weights(run(**params))
    monkeypatch.setattr(chunks, "CPU_STEP_BYTES", 0)
    monkeypatch.setattr(chunks, "CPU_CHUNK_BYTES", 0)
    chunked = weights(run(**params))
    assert not torch.equal(chunked, whole)
    torch.testing.assert_close(chunked, whole)


def test_weights_come_from_a_file_under_the_data_folder(tmp_path):
    model = MODELS["tinyconv"].build((1, 16, 16), 3)
    torch.save(model.state_dict(), tmp_path / "start.pt")
    trial = Trial([NEAR], data=tmp_path, keeps_model=True)
    run(trial, weights="start.pt", head_only=1.0, freeze_bn=True)
    torch.testing.assert_close(trial.kept()["weights"]["features"], model.features.state_dict())


OWN_PARTS = """
    import numpy as np
    from workloads.algorithms import Algorithm
    from workloads.datasets import Arrays, Dataset

    class Decay(Algorithm):
        defaults = {"strength": 0.1}

        def objective(self, x, y):
            z = self.features(x)
            return self.losses(z, y).mean() + self.hyper["strength"] * z.square().mean()

    class Bars(Dataset):
        channels, size, domains = 1, 8, ("bright", "dim")

        def classes(self, data):
            return ["across", "down"]

        def images(self, data, domain, name):
            images = np.random.default_rng(0).integers(60, size=(100, 8, 8), dtype=np.uint8)
            images[:, 4] += 190 if domain == "bright" else 60
            return Arrays(images if name == "across" else images.transpose(0, 2, 1))
"""


def test_the_manuals_model_trains_with_ones_own_algorithm_and_dataset(tmp_path, monkeypatch):
    code = manual.files("docs/classify.md")["my.py"] + textwrap.dedent(OWN_PARTS)
    (tmp_path / "own_parts.py").write_text(code)
    monkeypatch.setenv(CODE_FOLDER, str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    params = {
        "dataset": "own_parts.py:Bars",
        "sources": ["bright"],
        "model": "own_parts.py:Shallow",
        "algorithm": "own_parts.py:Decay",
        "steps": 40,
        "lr": 0.01,
    }
    losses = []
    for strength in (0, 1):
        values = logged(run(Trial([{"target": "dim"}]), **params, hyper={"strength": strength}))
        losses.append(values[40, "train_loss"])
    assert losses[0] < losses[1]


def test_the_error_and_accuracy_have_the_test_sets_parts():
    found = {name: value for (_, name), value in logged(run()).items()}
    assert len(found["error"].parts) == 20
    assert found["error"].parts == tuple(1 - part for part in found["accuracy"].parts)
    # Results from before there were parts were torch's mean, and must keep their bits.
    for hits in (torch.arange(count) % 7 < 3 for count in range(1, 400)):
        assert Examples(hits.double()) == hits.double().mean().item()


@pytest.mark.parametrize("tested", [{}, {"M": 25}])
def test_seeds_agree_on_which_parts_of_the_test_set_are_hard(tested):
    """Each seed has its own order of the test images, and with `M` its own choice of them."""
    parts = [
        logged(run(Trial([{"target": 60, **tested}]), seed=seed, N=320, steps=60))[
            60, "error"
        ].parts
        for seed in range(4)
    ]
    correlations = torch.tensor(parts).corrcoef()
    assert (correlations.sum() - 4) / 12 > 0.3

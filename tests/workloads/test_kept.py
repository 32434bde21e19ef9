import copy
import pickle

import pytest
import torch

from orchestrator.trial import Trial
from tests import standins
from tests.workloads.test_classify import NEAR, Killed, Mortal, logged, run
from workloads.algorithms import Algorithm
from workloads.inference import load_model

OVERFITS = {"holdout": 0.5, "N": 40, "model": "mlp", "lr": 0.02, "steps": 60, "eval_every": 3}


def best_step(values, metric):
    return -max((value, -step) for (step, name), value in values.items() if name == metric)[1]


def test_selected_keeps_each_rules_step_through_a_resume_and_serves_a_later_target(tmp_path):
    direct = logged(run(Trial([{"target": 60}]), **OVERFITS))
    step = best_step(direct, "source_val_accuracy")
    assert step < 57
    trial = Mortal([step + 1])
    trial.keeps_model = "selected"
    with pytest.raises(Killed):
        run(trial, **OVERFITS)
    oracle = best_step(logged(run(trial, **OVERFITS)), "target_val_accuracy")
    assert set(trial.kept()["earlier"]) == {step, oracle} - {60}

    late = logged(run(Trial([{"target": 60}], kept=trial.model), **OVERFITS))
    assert late[step, "error"] == direct[step, "error"] != direct[60, "error"]
    marked = {step for step, name in late if name == "untested"}
    assert marked == set(range(3, 60, 3)) - {step, oracle}

    file = tmp_path / "model.pkl"
    file.write_bytes(trial.model)
    steps = [load_model(file, rule).step for rule in (None, "oracle_step", "last")]
    assert steps == [step, oracle, 60]
    file.write_bytes(run(**OVERFITS).model)
    with pytest.raises(ValueError, match="keep_models: selected"):
        load_model(file)


def test_a_model_from_an_older_store_marks_the_steps_that_it_lacks():
    kept = run(**OVERFITS).kept()
    older = pickle.dumps({key: kept[key] for key in ("weights", "metrics", "points")})
    late = logged(run(Trial([NEAR], kept=older), **OVERFITS))
    assert {name for step, name in late if step < 60} == {"untested"}
    assert (60, "source_val_accuracy") in late


def test_a_loaded_model_names_the_classes_of_image_files(tmp_path):
    root = standins.tree(tmp_path / "mine", classes=("cat", "dog", "owl"))
    params = {"dataset": "folder:mine", "sources": ["a", "b"], "N": None, "size": 12, "lr": 0.01}
    trial = Trial([{"target": "c"}], data=tmp_path, keeps_model=True)
    run(trial, **params, model="mlp", normalize=[0.4, 0.5, 0.6, 0.2, 0.1, 0.3], steps=20)
    (tmp_path / "model.pkl").write_bytes(trial.model)
    files = [root / "c" / name / "000.png" for name in ("owl", "cat", "dog")]
    assert load_model(tmp_path / "model.pkl").classify(files, batch=2) == ["owl", "cat", "dog"]


class BestSoFar(Algorithm):
    def __init__(self, setup):
        super().__init__(setup)
        self.evaluated = copy.deepcopy(setup.model)
        self.register_buffer("lowest", torch.tensor(torch.inf))

    def objective(self, x, y):
        return self.losses(self.features(x), y).mean()

    def before_evaluation(self, validation_loss):
        if (loss := validation_loss(self.setup.model)) < self.lowest:
            self.lowest.fill_(loss)
            self.evaluated.load_state_dict(self.setup.model.state_dict())


def test_an_algorithm_can_follow_the_validation_loss_with_a_model_of_its_own(tmp_path, monkeypatch):
    monkeypatch.setattr("workloads.algorithms.load", lambda *_: BestSoFar)
    params = OVERFITS | {"algorithm": "my.py:BestSoFar"}
    trial = run(**params)
    watched = logged(run(**OVERFITS, average="swad", swad_tolerance=99))
    step = min((loss, s) for (s, name), loss in watched.items() if name == "source_val_loss")[1]
    plain = logged(run(**OVERFITS))
    metric = "source_val_accuracy"
    assert logged(trial)[60, metric] == plain[step, metric] != plain[60, metric]
    late = logged(run(Trial([NEAR], kept=trial.model), **params))
    assert late[60, "error"] == plain[step, "error"]

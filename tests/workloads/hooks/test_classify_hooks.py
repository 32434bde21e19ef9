import inspect
import json
import math
import sys
from pathlib import Path

import pytest
import torch

from orchestrator.grid.cells.checks.data_checks import inspect_cells
from orchestrator.grid.cells.expansion import expand
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.trial import CODE_FOLDER, ParameterError, contract_of
from tests import standins
from workloads.algorithms import ALGORITHMS, HYPERPARAMETERS
from workloads.classify import classify
from workloads.models.registry import MODELS

CONTRACT = contract_of(classify)
DEFAULTS = {
    name: parameter.default
    for name, parameter in inspect.signature(classify).parameters.items()
    if parameter.default is not parameter.empty and name != "seed"
}
CELL = {"dataset": "rotated_digits", "sources": [0, 30], "target": 15}

OWN = """
from torch import nn
from workloads.algorithms import Algorithm

class Mine(Algorithm):
    defaults = {"weight": 1.0, "mmd_gamma": 3.0}

    def objective(self, x, y):
        return self.losses(self.features(x), y).mean()

class Headless(nn.Module):
    def __init__(self, shape, classes):
        super().__init__()
        self.features = nn.Flatten()

class Narrow(Headless):
    def __init__(self, shape, classes):
        super().__init__(shape, classes)
        self.head = nn.Linear(7, classes)
"""


def resolved(**params):
    return CONTRACT.resolve(DEFAULTS | CELL | params)


def call(hook, data=Path("data"), **params):
    """As a grid calls a hook: on the resolved cell, with the parameters that it names."""
    known = DEFAULTS | resolved(**params) | {"data": data}
    return hook(**{name: known[name] for name in inspect.signature(hook).parameters})


def check(*data, **params):
    return [warning for hook in CONTRACT.checks for warning in call(hook, *data, **params)]


@pytest.fixture(autouse=True)
def own_code(tmp_path, monkeypatch):
    (tmp_path / "own_hooks.py").write_text(OWN)
    monkeypatch.setenv(CODE_FOLDER, str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    sys.modules.pop("own_hooks", None)


def test_every_algorithms_parameters_are_parameters_of_classify():
    assert HYPERPARAMETERS.keys() <= DEFAULTS.keys()


@pytest.mark.parametrize(
    "spelling",
    [
        {"model": "tinyconv", "batch": 32, "lr": 0.001, "steps": 500, "size": 16},
        {"split": "pool", "holdout": 0.0, "normalize": "none"},
        {"algorithm": "ERM", "model": "TinyConv", "dataset": "Rotated_Digits"},
        {"sources": [30.0, 0], "target": 15.0},
        {"irm_lambda": 5.0, "keep": 0.1, "domain_seed": 3, "hyper": {"weight": 2}},
        {"pretrain": {"dataset": None, "epochs": 1}},
    ],
    ids=str,
)
def test_other_spellings_and_ignored_parameters_give_the_same_cell(spelling):
    assert repr(sorted(resolved(**spelling).items())) == repr(sorted(resolved().items()))


@pytest.mark.parametrize("algorithm", [*ALGORITHMS, "own_hooks.py:Mine"])
def test_resolving_twice_changes_nothing(algorithm):
    once = resolved(algorithm=algorithm, pretrain="rotated_digits/90", normalize=[0, 1], epochs=2)
    assert CONTRACT.resolve(once) == once


def test_an_algorithm_keeps_its_own_parameters_only():
    cell = resolved(algorithm="irm", irm_lambda=5.0, mmd_gamma=2.0)
    own = {name: cell[name] for name in HYPERPARAMETERS if name in cell}
    assert own == {"irm_lambda": 5.0, "irm_anneal": 500}


def test_a_users_algorithm_gets_its_own_defaults_and_types():
    cell = resolved(algorithm="own_hooks.py:Mine", hyper={"weight": 2})
    assert repr((cell["hyper"], cell["mmd_gamma"])) == "({'weight': 2.0}, 3.0)"


def test_no_default_follows_an_axis_of_size():
    small, large = (resolved(sources=None, E=E, N=N) for E, N in [(1, 20), (192, 100_000)])
    assert small | {"E": 192, "N": 100_000} == large


def test_both_spellings_of_pretrain_agree_and_a_sweep_shares_one_run():
    mapping = {"dataset": "cinic10", "domain": "imagenet", "epochs": 100}
    first = call(CONTRACT.prerequisites, pretrain="CINIC10/ImageNet")
    assert first == call(CONTRACT.prerequisites, pretrain=mapping, lr=0.5, N=40, epochs=1)
    assert first["pretrain"]["sources"] == ["imagenet"]
    assert call(CONTRACT.prerequisites) == {}


@pytest.mark.parametrize(
    ("params", "blamed", "words"),
    [
        ({"model": "wrn16-4"}, "model", 'did you mean "wrn-16-4"'),
        ({"model": "wrn-12-2"}, "model", "10, 16, 22"),
        ({"model": "smallconv"}, "model", "at least 22 pixels"),
        ({"model": "own_hooks.py:Absent"}, "model", "cannot load"),
        ({"model": "own_hooks.py:Headless"}, "model", "`head`"),
        ({"model": "own_hooks.py:Narrow"}, "model", r"\[2, 256\]"),
        ({"algorithm": "corral"}, "algorithm", 'did you mean "coral"'),
        ({"algorithm": "irm", "sources": [0]}, "algorithm", "at least 2 sources"),
        ({"algorithm": "rl_select", "keep": 2.0}, "keep", "to 1"),
        ({"algorithm": "own_hooks.py:Mine", "hyper": {"wieght": 1}}, "hyper", 'mean "weight"'),
        ({"algorithm": "own_hooks.py:Mine", "hyper": {"weight": "a"}}, "hyper", "a number"),
        ({"target": None}, "target", "needs a target"),
        ({"lr": -1.0}, "lr", "at least 0"),
        ({"lr": math.inf}, "lr", "a finite number"),
        ({"steps": 0}, "steps", "at least 1"),
        ({"head_only": 50.0}, "head_only", "from 0 to 1"),
        ({"normalize": [0.5]}, "normalize", "a mean and a positive deviation"),
        ({"normalize": "imagenet"}, "normalize", "RGB"),
        ({"N": 5000}, "N", "the largest possible"),
        ({"weights": "absent.pt"}, "weights", "no file"),
        ({"weights": "timm/resnet18.a1_in1k"}, "weights", "no weights for tinyconv"),
        ({"model": "resnet50", "weights": "timm/resnet18.a1_in1k"}, "weights", "of resnet50"),
        ({"model": "resnet18", "weights": "resnet18.a1_in1"}, "weights", "mean .timm/resnet18.a1"),
        ({"pretrain": "cinic10"}, "pretrain", "a dataset and a domain"),
        ({"pretrain": {"epochs": 1}}, "pretrain", "a dataset and a domain"),
        ({"pretrain": "cinic10/imagnet"}, "pretrain", 'did you mean "imagenet"'),
        ({"pretrain": {"dataset": "cinic10", "epoch": 1}}, "pretrain", 'did you mean "epochs"'),
        ({"pretrain": "cinic10/imagenet"}, "pretrain", "3 channels"),
    ],
    ids=str,
)
def test_a_wrong_cell_is_refused_with_the_parameter_to_blame(params, blamed, words):
    with pytest.raises(ParameterError, match=words) as refusal:
        check(**params)
    assert refusal.value.name == blamed


@pytest.mark.parametrize(
    ("params", "words"),
    [
        ({"steps": 5, "epochs": 5}, "whichever comes first"),
        ({"freeze_bn": True}, "freeze_bn"),
        ({"M": 1000}, "all of them are used"),
        ({"model": "resnet18", "weights": "timm/resnet18.a1_in1k"}, "normalize"),
    ],
    ids=str,
)
def test_a_doubtful_cell_gets_a_warning(params, words):
    assert check() == []
    [warning] = check(**params)
    assert words in warning


@pytest.mark.parametrize("instructions", [False, True])
def test_bf16_warns_only_on_a_cpu_without_the_instructions(instructions, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": instructions})
    assert bool(check(precision="bf16")) != instructions


def test_a_file_of_weights_is_checked_and_counts_as_data(tmp_path):
    prints = set()
    for _ in range(2):
        torch.save(MODELS["tinyconv"].build((1, 16, 16), 2).state_dict(), tmp_path / "w.pt")
        prints.add(call(CONTRACT.data_fingerprint, tmp_path, weights="w.pt"))
    assert len(prints) == 2
    assert check(tmp_path, weights="w.pt") == []
    with pytest.raises(ParameterError, match="no weights of mlp"):
        check(tmp_path, weights="w.pt", model="mlp")


def test_an_unknown_target_of_a_folder_is_not_blamed_on_the_sources(tmp_path):
    standins.tree(tmp_path / "mine", per_class=2)
    with pytest.raises(ParameterError, match='did you mean "c"') as refusal:
        check(tmp_path, dataset="folder:mine", sources=["a"], target="cc")
    assert refusal.value.name == "target"


def test_the_check_sees_images_that_were_just_removed(tmp_path):
    root = standins.tree(tmp_path / "mine", per_class=5)
    cell = {"dataset": "folder:mine", "sources": ["a"], "target": "b", "N": 8}
    assert check(tmp_path, **cell) == []
    (root / "a/cat/000.png").unlink()
    with pytest.raises(ParameterError, match="largest possible is 7"):
        check(tmp_path, **cell)


def test_only_a_target_among_the_sources_is_in_distribution():
    assert call(CONTRACT.note) is None
    assert call(CONTRACT.note, target=30.0) == "in-distribution"
    assert call(CONTRACT.note, target=30, E=1) == "in-distribution where drawn"


def test_targets_share_their_leave_one_out_runs():
    near, far = (resolved(algorithm="irm", sources=None, E=3, target=t, M=t) for t in (15, 90))
    runs = CONTRACT.leave_one_out(near)
    assert runs == CONTRACT.leave_one_out(far)
    assert [(run["leave_out"], run["algorithm"]) for run in runs] == [(i, "irm") for i in range(3)]


def test_a_run_that_is_left_with_one_source_uses_erm():
    runs = CONTRACT.leave_one_out(resolved(algorithm="irm"))
    assert runs == CONTRACT.leave_one_out(resolved(algorithm="erm"))
    with pytest.raises(ParameterError, match="at least two"):
        CONTRACT.leave_one_out(resolved(sources=[0]))


@pytest.mark.parametrize(
    "more",
    [
        {"model": "wrn-16-4"},
        {"sources": [0, 10, 20, 30]},
        {"batch": 128},
        {"steps": 5000},
        {"steps": None, "epochs": 1000},
        {"eval_every": 1},
        {"algorithm": "mldg"},
        {"size": 64},
    ],
    ids=str,
)
def test_more_work_costs_more(more):
    assert call(CONTRACT.cost, **more) > 1.3 * call(CONTRACT.cost)


def test_a_search_over_training_does_not_list_the_images_again(tmp_path, monkeypatch):
    listed = []
    monkeypatch.setattr("workloads.datasets.check", lambda *given: listed.append(given) or [])
    axes = {"algorithm": ["erm", "irm"], "batch": [2, 4, 8], "N": [40, 80]}
    text = json.dumps({"workload": "classify", "params": CELL, "axes": axes})
    grid = read_grid(tmp_path / "grid.yaml", text=text)
    workload = load_workload(grid)
    inspect_cells(expand(grid, workload, {}, tmp_path), grid, workload, tmp_path)
    assert [selection.N for selection, *_ in listed] == [40, 80]

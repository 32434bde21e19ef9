"""Tiny runs of every part of the built-in workloads, and the numbers that they must give.

`python -m tests.workloads.pinned` pins the cases that are new or have a new revision. It never
replaces numbers under an unchanged fingerprint: stored results rely on those.
"""

import importlib
import inspect
import json
import os
import tempfile
from pathlib import Path

from orchestrator.trial import Trial, contract_of
from tests import standins

FILE = Path(__file__).with_suffix(".json")

_BASE = {"N": 48, "batch": 4, "steps": 6, "eval_every": 3, "optimizer": "sgd", "lr": 0.05}
_DIGITS = _BASE | {"dataset": "rotated_digits", "sources": [0, 30, 60], "target": 15, "M": 10}
_FOLDER = _BASE | {"dataset": "folder:mine", "sources": ["a", "b"], "target": "c", "size": 32}
_FOLDER |= {"N": 8, "steps": 2, "eval_every": 1, "lr": 0.001, "model": "tinyconv"}
_SMALL = _FOLDER | {"size": 16, "lr": 0.05}
_ALGORITHMS = "erm irm groupdro mixup mldg coral mmd dann cdann random_select rl_select"
_MODELS = "mlp smallconv wrn-10-2 wrn-16-4 mnist-cnn vgg11 resnet18 resnet50"
_DATASETS = {
    "rotated_mnist": {"sources": [0, 30], "target": 15, "N": 20},
    "colored_mnist": {"sources": [0.1, 0.2], "target": 0.9, "N": None},
    "rotated_cifar10": {"sources": [0, 30], "target": 15, "N": 20},
    "blurred_cifar10": {"sources": [0, 1], "target": 2, "N": 20},
    "split_cifar10": {"sources": ["T1", "T2"], "target": "T3"},
    "cinic10": {"sources": ["cifar"], "target": "imagenet", "N": 20},
    "pacs": {"sources": ["cartoon", "photo"], "target": "sketch", "N": 14},
    "vlcs": {"sources": ["LabelMe", "SUN09"], "target": "VOC2007", "N": None},
    "office_home": {"sources": ["Art", "Clipart"], "target": "Product", "N": None},
    "terra_incognita": {"sources": "others", "target": "location_46", "N": None},
    "domainnet": {"sources": ["real", "clipart"], "target": "sketch", "N": None},
}
_TRAINING = {
    "adam": {"optimizer": "adam", "lr": 0.001, "weight_decay": 0.01},
    "adamw": {"optimizer": "adamw", "lr": 0.001, "weight_decay": 10.0},
    "swad": {"average": "swad", "holdout": 0.25, "eval_every": 1, "swad_converge": 2},
    "cosine epochs": {"schedule": "cosine", "steps": None, "epochs": 2, "weight_decay": 0.1},
    "crop": {"augment": "crop", "normalize": [0.5, 0.25]},
    "domainbed": {"augment": "domainbed", "split": "domainbed", "N": None, "M": None},
    "dropout holdout": {"dropout": 0.3, "holdout": 0.25, "head_only": 0.5},
    "drawn domains": {"sources": None, "E": 3, "N": None, "per_domain": 20},
    "pooled counts": {"N": None, "per_domain": {0: 10, "others": 30}, "mix": "pooled"},
    "leave out": {"leave_out": 1, "holdout": 0.25},
    "annealed irm": {"algorithm": "irm", "irm_anneal": 2, "irm_lambda": 3, "lr": 0.002},
}
CASES = {
    **{name: ("classify", _DIGITS | {"algorithm": name}) for name in _ALGORITHMS.split()},
    **{name: ("classify", _FOLDER | {"model": name}) for name in _MODELS.split()},
    **{name: ("classify", _SMALL | {"dataset": name} | own) for name, own in _DATASETS.items()},
    **{name: ("classify", _DIGITS | own) for name, own in _TRAINING.items()},
    "colour": ("classify", _SMALL | {"augment": "domainbed", "normalize": "imagenet"}),
    "frozen": ("classify", _SMALL | {"model": "wrn-10-2", "freeze_bn": True}),
    "pretrained": (
        "classify",
        _SMALL | {"pretrain": {"dataset": "cinic10", "domain": "imagenet", "steps": 3, "batch": 8}},
    ),
    "fld": ("fld", {"N": 40, "target": 0.5}),
    "bernoulli": ("bernoulli", {"E": 5, "m": 41, "per_domain": 30}),
    "divergence": ("divergence", {"dataset": "fld", "target": 1.0, "points": 200}),
    "divergence of images": (
        "divergence",
        {"dataset": "rotated_digits", "sources": [0, 10], "target": 5, "points": 100},
    ),
}


def write_data(folder):
    standins.tree(folder / "mine")
    classes = ("dog", "elephant", "giraffe", "guitar", "horse", "house", "person")
    standins.tree(folder / "PACS", ("art_painting", "cartoon", "photo", "sketch"), classes, 3)
    standins.tree(folder / "VLCS", ("Caltech101", "LabelMe", "SUN09", "VOC2007"), per_class=3)
    standins.tree(folder / "office_home", ("Art", "Clipart", "Product", "Real World"), per_class=3)
    places = [f"location_{number}" for number in (100, 38, 43, 46)]
    standins.tree(folder / "terra_incognita", places, per_class=3)
    for write in (standins.mnist, standins.cinic10, standins.cifar10_batches):
        write(folder)
    return standins.domainnet(folder, per_class=1)


def _function(name):
    return getattr(importlib.import_module(f"workloads.{name}"), name)


def _run(name, params, data):
    function, prerequisites = _function(name), {}
    contract = contract_of(function)
    params = {key: value for key, value in params.items() if value is not None}
    if "pretrain" in params:
        cell = contract.resolve(params, data)
        wanted = inspect.signature(contract.prerequisites).parameters
        given = inspect.signature(function).parameters
        needs = contract.prerequisites(**{n: cell.get(n, given[n].default) for n in wanted})
        prerequisites = {key: _run(name, each, data).model for key, each in needs.items()}
    trial = Trial(seed=1, data=data, keeps_model="N" not in params, prerequisites=prerequisites)
    arguments = {"trial": trial} if "trial" in inspect.signature(function).parameters else {}
    trial.record(function(**arguments | params | {"seed": 1}) or {})
    return trial


def numbers(case, data):
    values = _run(*CASES[case], data).values
    return {f"{name} at {step}": value for (_, step, name), value in values.items()}


def fingerprint(case, data):
    from orchestrator.grid.cells.expansion import expand
    from orchestrator.grid.file.reader import read_grid
    from orchestrator.grid.workload.loading import load_workload

    name, params = CASES[case]
    text = json.dumps({"workload": name, "params": params})
    grid = read_grid(data / "pinned.yaml", text=text)
    return expand(grid, load_workload(grid), {}, data).cells["code"][-1]


def write_pins(pins):
    lines = (f"{json.dumps(case)}: {json.dumps(pin)}" for case, pin in pins.items())
    FILE.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    pins = json.loads(FILE.read_text())
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ORCH_CACHE"] = f"{folder}/cache"
        data = write_data(Path(folder))
        for case in CASES:
            if pins.get(case, {}).get("code") != (code := fingerprint(case, data)):
                pins[case] = {"code": code, "numbers": numbers(case, data)}
                print("pinned", case)
    write_pins(pins)

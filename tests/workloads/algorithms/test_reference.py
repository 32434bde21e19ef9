"""Against values that DomainBed's own classes computed."""

import json
from collections import OrderedDict
from functools import partial
from types import SimpleNamespace

import numpy as np
import torch
from torch import nn

from workloads.algorithms import ALGORITHMS, Setup

tensor = partial(torch.tensor, dtype=torch.float64)

OUR_NAMES = {
    "anneal": "irm_anneal",
    "eta": "groupdro_eta",
    "alpha": "mixup_alpha",
    "gamma": "mmd_gamma",
    "beta": "mldg_beta",
    "lambda": "dann_lambda",
    "k": "dann_steps",
}


def named_weights(algorithm):
    """The network's and the discriminator's weights, under the reference's names."""

    def of(**layers):
        return dict(nn.ModuleDict(layers).named_parameters())

    body = algorithm.body
    weights = {"network": of(layer1=body[0], layer2=body[2], head=algorithm.head)}
    if hasattr(algorithm, "adversary"):
        layers = algorithm.adversary["discriminator"]
        weights["discriminator"] = of(layer1=layers[0], layer2=layers[2], layer3=layers[4])
        if "embedding" in algorithm.adversary:
            weights["discriminator"]["embedding"] = algorithm.adversary["embedding"].weight
    return weights


def start(reference, case):
    hyper = {OUR_NAMES.get(name, name): value for name, value in case["hyperparameters"].items()}
    adam = partial(torch.optim.Adam, lr=hyper.pop("lr"), weight_decay=hyper.pop("weight_decay"))
    features = nn.Sequential(nn.Linear(4, 7), nn.Tanh(), nn.Linear(7, 5), nn.Tanh())
    model = nn.Sequential(OrderedDict(features=features, head=nn.Linear(5, 3))).double()
    narrow = type("Narrow", (ALGORITHMS[case["algorithm"]],), {"width": 8})
    algorithm = narrow(Setup(model, adam, domains=5, classes=3), **hyper)
    for part, weights in named_weights(algorithm).items():
        for name, weight in weights.items():
            weight.detach().copy_(tensor(reference[f"initial_{part}"][name]))
    draws = {name: iter(np.array(values)) for name, values in case.get("draws", {}).items()}
    algorithm.rng = SimpleNamespace(
        permutation=lambda _: next(draws["permutation"]), beta=lambda *_: next(draws["lambda"])
    )
    return algorithm


def test_every_case_gives_domainbeds_objectives_and_final_weights(shared):
    reference = json.loads((shared / "reference/algorithms.json").read_text())
    steps = list(zip(tensor(reference["inputs"]), torch.tensor(reference["labels"]), strict=True))
    gaps = {}
    for label, case in reference["cases"].items():
        algorithm = start(reference, case)
        objectives = torch.stack([algorithm.update(x, y) for x, y in steps])
        gaps[label, "objective"] = (objectives - tensor(case["objective"])).abs().max()
        for part, weights in named_weights(algorithm).items():
            for name, expected in case[f"final_{part}"].items():
                gaps[label, part, name] = (weights[name] - tensor(expected)).abs().max()

    assert {key: gap for key, gap in gaps.items() if not gap <= reference["tolerance"]} == {}
    assert len({case["algorithm"] for case in reference["cases"].values()}) == 9

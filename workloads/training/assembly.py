"""Puts together all that a trial needs, from its resolved parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from orchestrator.trial import ParameterError, Params, Trial
from workloads.algorithms import ALGORITHMS, HYPERPARAMETERS, Algorithm, Setup, find_algorithm
from workloads.datasets import Sample, Selection
from workloads.domainbed.adapter import EVALUATION_BATCH, Adapter
from workloads.models import Shape
from workloads.models.from_timm import NO_WEIGHTS
from workloads.speed.speedups import Speedups, choose_speedups
from workloads.training.allocator import keep_freed_memory
from workloads.training.chunks import choose_chunks
from workloads.training.evaluation import Evaluation
from workloads.training.network import Features, build_model, build_network
from workloads.training.pretraining import PREREQUISITE
from workloads.training.recipe import Recipe


@dataclass(frozen=True)
class Run:
    params: Params
    sample: Sample
    recipe: Recipe
    algorithm: Algorithm
    evaluation: Evaluation
    speedups: Speedups


def assemble(
    trial: Trial, params: Params, cells: Sequence[Mapping[str, Any]], seed: int, *, trains: bool
) -> Run:
    """Unless it `trains`, the weights are random until a kept model is loaded."""
    device = torch.device(trial.device)
    sample = Sample(Selection.of(params), trial.data, seed)
    shape, classes = (sample.channels, sample.size, sample.size), len(sample.classes)
    recipe = Recipe.of(params, [len(images) for images in sample.train])

    start = params if trains and "pretrain" not in params else params | {"weights": NO_WEIGHTS}
    network = build_network(start, shape, classes, seed=seed, data=trial.data, device=device)
    if trains and "pretrain" in params:
        pretrained = trial.prerequisite(PREREQUISITE)["weights"]["features"]
        network.features.body.load_state_dict(pretrained)

    kind = find_algorithm(params["algorithm"])
    domains = recipe.domains
    speedups = choose_speedups(network, params, domains * recipe.batch, recipe.steps * trains)
    if issubclass(kind, Adapter):
        # It reads its losses on the host in each step, and may assume any tensor's layout.
        speedups = Speedups(autotune=speedups.autotune)
    if speedups.channels_last:
        network.to(memory_format=torch.channels_last)
    keep_freed_memory()
    chunks = choose_chunks(network, shape, domains * recipe.batch, free=kind is ALGORITHMS["erm"])
    setup = Setup(
        network,
        partial(recipe.make_optimizer, fused=speedups.fused),
        domains=domains,
        classes=classes,
        steps_per_epoch=recipe.steps_per_epoch,
        seed=seed,
        bf16=params["precision"] == "bf16",
        chunk=chunks.train,
    )
    algorithm = _create(setup, start, shape, trial.data)
    chunk = EVALUATION_BATCH if issubclass(kind, Adapter) else chunks.evaluate
    evaluation = Evaluation(algorithm, sample, cells, chunk, compiles=speedups.compile)
    return Run(params, sample, recipe, algorithm, evaluation, speedups)


def bare_algorithm(
    params: Params, shape: Shape, classes: int, domains: int, device: str = "cpu"
) -> Algorithm:
    """With random weights, and without reading any data."""
    params = params | {"weights": NO_WEIGHTS}
    network = build_network(
        params, shape, classes, seed=0, data=Path(), device=torch.device(device)
    )
    setup = Setup(network, torch.optim.Adam, domains, classes)
    return _create(setup, params, shape, Path())


def _create(setup: Setup, params: Params, shape: Shape, data: Path) -> Algorithm:
    kind = find_algorithm(params["algorithm"])
    hyper = {name: params[name] for name in HYPERPARAMETERS if name in params}
    hyper |= params.get("hyper", {})
    if not issubclass(kind, Adapter):
        return kind(setup, **hyper)

    def features(wanted: Shape) -> Features:
        if wanted != shape and "pretrain" in params:
            raise ParameterError(
                "pretrain", f"{kind.__name__} needs a network for {wanted}, and pretrain's is not"
            )
        model = build_model(params["model"], wanted, setup.classes, params.get("weights"), data)
        return Features(model.get_submodule("features"), params).train()

    return kind(setup, params, shape, features, **hyper)

"""Puts together all that a trial needs, from its resolved parameters."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch

from orchestrator.trial import Params, Trial
from workloads.algorithms import ALGORITHMS, HYPERPARAMETERS, Algorithm, Setup, find_algorithm
from workloads.datasets import Sample, Selection
from workloads.speed.speedups import Speedups, choose_speedups
from workloads.training.allocator import keep_freed_memory
from workloads.training.checkpoints import Kept
from workloads.training.chunks import choose_chunks
from workloads.training.evaluation import Evaluation
from workloads.training.network import Network, build_network
from workloads.training.pretraining import PREREQUISITE
from workloads.training.recipe import Recipe


@dataclass(frozen=True)
class Run:
    sample: Sample
    recipe: Recipe
    network: Network
    algorithm: Algorithm
    evaluation: Evaluation
    speedups: Speedups


def assemble(
    trial: Trial, params: Params, cells: Sequence[Mapping[str, Any]], seed: int, kept: Kept | None
) -> Run:
    """With `kept`, the network is the trained one."""
    device = torch.device(trial.device)
    sample = Sample(Selection.of(params), trial.data, seed)
    shape, classes = (sample.channels, sample.size, sample.size), len(sample.classes)
    recipe = Recipe.of(params, [len(images) for images in sample.train])

    start = kept["weights"] if kept else {}
    if not kept and "pretrain" in params:
        start = {"features": trial.prerequisite(PREREQUISITE)["weights"]["features"]}
    network = build_network(
        params | {"weights": None} if start else params,
        shape,
        classes,
        seed=seed,
        data=trial.data,
        device=device,
    )
    network.load(start)

    kind = find_algorithm(params["algorithm"])
    domains = len(sample.train)
    steps = 0 if kept else recipe.steps
    speedups = choose_speedups(network, params, domains * recipe.batch, steps)
    torch.backends.cudnn.benchmark = speedups.autotune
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
    hyper = {name: params[name] for name in HYPERPARAMETERS if name in params}
    algorithm = kind(setup, **hyper, **params.get("hyper", {}))
    evaluation = Evaluation(algorithm, sample, cells, chunks.evaluate, compiles=speedups.compile)
    return Run(sample, recipe, network, algorithm, evaluation, speedups)

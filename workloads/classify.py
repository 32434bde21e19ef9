"""Trains an image classifier on source domains, and tests it on targets that it has not seen.

docs/classify.md describes the parameters. A None below is absent, or is a default that depends on
another parameter and that `resolve` fills in.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from orchestrator.trial import Params, Trial, workload
from workloads.algorithms import ALGORITHMS, HYPERPARAMETERS, Setup, find_algorithm
from workloads.datasets import Sample, Selection
from workloads.datasets.tensors import Loader
from workloads.training import checkpoints, checks, pretraining, rules
from workloads.training.augment import AUGMENTATIONS
from workloads.training.batches import draws
from workloads.training.chunks import choose_chunks
from workloads.training.cost import cost
from workloads.training.embedding import selection_points
from workloads.training.evaluation import Evaluation
from workloads.training.network import build_network
from workloads.training.parameters import resolve
from workloads.training.recipe import Recipe
from workloads.training.speedups import speedups_on
from workloads.training.stepping import make_step

LOSS_STEPS = 10
"""`train_loss` is the mean objective of this many steps, up to the evaluated one."""


@workload(
    name="classify",
    version=1,
    eval_only=("target", "M"),
    metrics=rules.METRICS,
    rules=rules.RULES,
    default_rules=("source_val",),
    resolve=resolve,
    check=checks.check,
    data_fingerprint=checks.data_fingerprint,
    cost=cost,
    note=rules.note,
    prerequisites=pretraining.prerequisites,
    leave_one_out=rules.leave_one_out,
)
def classify(
    trial: Trial,
    *,
    # The images.
    dataset: str,
    sources: list[int | float | str] | Literal["others"] | None = None,
    E: int | None = None,
    domain_seed: int | None = None,
    N: int | None = None,
    per_domain: int | None = None,
    classes: list[int | str] | None = None,
    size: int | None = None,
    split: Literal["pool", "domainbed"] | None = None,
    holdout: float | None = None,
    leave_out: int | None = None,
    target: int | float | str | None = None,
    M: int | None = None,
    # The network.
    model: str | None = None,
    weights: str | None = None,
    pretrain: dict[str, Any] | str | None = None,
    freeze_bn: bool = False,
    dropout: float = 0.0,
    normalize: list[float] | Literal["none", "imagenet"] | None = None,
    precision: Literal["fp32", "bf16"] = "fp32",
    # The training.
    optimizer: Literal["adam", "sgd"] = "adam",
    lr: float | None = None,
    weight_decay: float = 0.0,
    schedule: Literal["constant", "cosine"] = "constant",
    batch: int | None = None,
    steps: int | None = None,
    epochs: int | None = None,
    eval_every: int | None = None,
    head_only: float = 0.0,
    augment: Literal["none", "crop", "domainbed"] = "none",
    # The algorithm, which has the defaults of its own parameters.
    algorithm: str = "erm",
    irm_lambda: float | None = None,
    irm_anneal: int | None = None,
    groupdro_eta: float | None = None,
    mixup_alpha: float | None = None,
    mmd_gamma: float | None = None,
    mldg_beta: float | None = None,
    meta_test: int | None = None,
    dann_lambda: float | None = None,
    dann_steps: int | None = None,
    keep: float | None = None,
    hyper: dict[str, Any] | None = None,
    seed: int = 0,
) -> None:
    """Trains on source domains and reports the error on each target."""
    params = dict(locals())
    cells = [cell if "target" in cell else params for cell in trial.cells]
    params = params | {"trial": None, "target": cells[0]["target"]}
    _run(trial, resolve(params, trial.data), cells, seed)


def _run(trial: Trial, params: Params, cells: Sequence[Mapping[str, Any]], seed: int) -> None:
    device = torch.device(trial.device)
    speedups = speedups_on(device)
    torch.backends.cudnn.benchmark = speedups.autotune

    sample = Sample(Selection.of(params), trial.data, seed)
    sizes = [len(images) for images in sample.train]
    shape, classes = (sample.channels, sample.size, sample.size), len(sample.classes)
    recipe = Recipe.of(params, sizes)

    kept: checkpoints.Kept | None = trial.kept()
    if kept is not None or "pretrain" in params:
        params = params | {"weights": None}
    network = build_network(
        params, shape, classes, seed=seed, data=trial.data, device=device, speedups=speedups
    )
    if kept is not None:
        network.load(kept["weights"])
    elif "pretrain" in params:
        pretrained: checkpoints.Kept = trial.prerequisite(pretraining.PREREQUISITE)
        network.load({"features": pretrained["weights"]["features"]})

    kind = find_algorithm(params["algorithm"])
    per_step = len(sizes) * params["batch"]
    chunks = choose_chunks(network, shape, per_step, free=kind is ALGORITHMS["erm"])
    setup = Setup(
        network,
        partial(recipe.make_optimizer, fused=speedups.fused),
        domains=len(sizes),
        classes=classes,
        steps_per_epoch=recipe.steps_per_epoch,
        seed=seed,
        bf16=params["precision"] == "bf16",
        chunk=chunks.train,
    )
    hyper = {name: params[name] for name in HYPERPARAMETERS if name in params}
    algorithm = kind(setup, **hyper, **params.get("hyper", {}))
    evaluation = Evaluation(algorithm, sample, cells, chunks.evaluate)

    def report(done: int, metrics: Mapping[str, float]) -> None:
        trial.record(metrics, done)
        for cell, own in zip(trial.cells, evaluation.of_targets(), strict=True):
            trial.record(own, done, cell)

    if kept is None:
        train = Loader(sample.train, device)
        augmentation = AUGMENTATIONS[params["augment"]]
        losses: deque[Tensor] = deque(maxlen=LOSS_STEPS)
        start = checkpoints.restore(trial, algorithm, losses)
        batches = draws(
            sizes, params["batch"], augmentation.draws, seed=seed, start=start, device=device
        )
        for done in range(start, recipe.steps):
            if done > start and trial.checkpoint_due:
                checkpoints.save(trial, done, algorithm, losses)
            if done in (start, recipe.head_steps):
                algorithm.freeze_features(done < recipe.head_steps)
                step = make_step(algorithm, train, augmentation, graphs=speedups.graphs)
            algorithm.set_lr(recipe.lr_after(done))
            losses.append(step(*next(batches)))
            trial.progress(done + 1, recipe.steps)
            if algorithm.metrics:
                trial.record(algorithm.metrics, done + 1)
            if recipe.evaluates_after(done + 1):
                metrics = {"train_loss": torch.stack(list(losses)).mean().item()}
                metrics |= evaluation.of_sources()
                report(done + 1, metrics)
        metrics |= {name: float(value) for name, value in algorithm.metrics.items()}
        points = selection_points(algorithm, train, chunks.evaluate)
        kept = {"weights": network.weights(), "metrics": metrics, "points": points}
        trial.keep(kept)
    else:
        report(recipe.steps, kept["metrics"])
    if kept["points"]:
        trial.points("features", **kept["points"])

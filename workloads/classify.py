"""Trains an image classifier on source domains, and tests it on targets that it has not seen.

docs/classify.md describes the parameters. A None below is absent, or is a default that depends on
another parameter and that `resolve` fills in.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor

from orchestrator.trial import Trial, workload
from workloads.datasets.tensors import Loader
from workloads.speed.proof import unsaid_fallbacks
from workloads.speed.stepping import make_step
from workloads.training import checkpoints, checks, pretraining, rules
from workloads.training.assembly import Run, assemble
from workloads.training.augment import AUGMENTATIONS
from workloads.training.batches import batches
from workloads.training.checkpoints import Kept
from workloads.training.cost import cost
from workloads.training.embedding import selection_points
from workloads.training.parameters import resolve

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
    classes: list[str] | None = None,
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
    given = dict(locals())
    cells = [cell if "target" in cell else given for cell in trial.cells]
    params = resolve(given | {"trial": None, "target": cells[0]["target"]}, trial.data)
    kept: Kept | None = trial.kept()
    run = assemble(trial, params, cells, seed, kept)
    if kept is None:
        kept = _train(trial, run, seed)
        trial.keep(kept)
    else:
        _evaluate(trial, run, run.recipe.steps, kept["metrics"])
    if kept["points"]:
        trial.points("features", **kept["points"])


def _train(trial: Trial, run: Run, seed: int) -> Kept:
    algorithm, recipe, device = run.algorithm, run.recipe, torch.device(trial.device)
    train = Loader(run.sample.train, device)
    augmentation = AUGMENTATIONS[recipe.augment]
    losses: deque[Tensor] = deque(maxlen=LOSS_STEPS)
    start = checkpoints.restore(trial, algorithm, losses)
    from_step = partial(batches, train, recipe.batch, augmentation, seed=seed, device=device)

    for done, (x, y) in zip(range(start, recipe.steps), from_step(start=start), strict=False):
        if done > start and trial.checkpoint_due:
            checkpoints.save(trial, done, algorithm, losses)
        if done in (start, recipe.head_steps):
            algorithm.freeze_features(done < recipe.head_steps)
            step = make_step(algorithm, run.speedups, x, partial(from_step, start=0))

        algorithm.set_lr(recipe.lr_after(done))
        losses.append(step(x, y))
        if unsaid_fallbacks:
            trial.warning = unsaid_fallbacks.pop()
        trial.progress(done + 1, recipe.steps)

        if algorithm.metrics:
            trial.record(algorithm.metrics, done + 1)
        if recipe.evaluates_after(done + 1):
            loss = torch.stack(list(losses)).mean().item()
            metrics = {"train_loss": loss, **run.evaluation.of_sources()}
            _evaluate(trial, run, done + 1, metrics)

    return Kept(
        weights=run.network.weights(),
        metrics=metrics | {name: float(value) for name, value in algorithm.metrics.items()},
        points=selection_points(algorithm, train, run.evaluation.chunk),
    )


def _evaluate(trial: Trial, run: Run, step: int, shared: Mapping[str, float]) -> None:
    trial.record(shared, step)
    for cell, own in zip(trial.cells, run.evaluation.of_targets(), strict=True):
        trial.record(own, step, cell)

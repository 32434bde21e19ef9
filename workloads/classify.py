"""Trains an image classifier on source domains, and tests it on targets that it has not seen.

docs/classify.md describes the parameters. A None below is absent, or is a default that depends on
another parameter and that `resolve` fills in.
"""

from __future__ import annotations

from functools import partial
from typing import Any, Literal

import torch

from orchestrator.trial import Trial, workload
from workloads import swad
from workloads.datasets.tensors import Loader
from workloads.hooks import checks, rules
from workloads.hooks.cost import cost
from workloads.hooks.parameters import resolve
from workloads.kept import Kept, evaluate_kept, hold_if_selected, keep_models
from workloads.speed.capture import Recorder
from workloads.speed.self_check import report_fallbacks
from workloads.speed.speedups import autotuning, bf16_advice
from workloads.speed.stepping import Stepper
from workloads.training import checkpoints, pretraining
from workloads.training.assembly import Run, assemble
from workloads.training.augment import AUGMENTATIONS
from workloads.training.batches import batches
from workloads.training.checkpoints import Tally
from workloads.training.embedding import selection_points


@workload(
    name="classify",
    version=1,
    eval_only=("target", "M"),
    metrics=rules.METRICS,
    rules=rules.RULES,
    default_rules=("source_val",),
    resolve=resolve,
    check=(checks.check_training, checks.check_images),
    data_fingerprint=checks.data_fingerprint,
    cost=cost,
    note=rules.note,
    prerequisites=pretraining.prerequisites,
    leave_one_out=rules.leave_one_out,
    advice=bf16_advice,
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
    per_domain: int | dict[str, int] | None = None,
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
    optimizer: Literal["adam", "adamw", "sgd"] = "adam",
    lr: float | None = None,
    weight_decay: float = 0.0,
    schedule: Literal["constant", "cosine"] = "constant",
    batch: int | None = None,
    mix: Literal["even", "pooled"] = "even",
    steps: int | None = None,
    epochs: int | None = None,
    eval_every: int | None = None,
    head_only: float = 0.0,
    augment: Literal["none", "crop", "domainbed"] = "none",
    average: Literal["none", "swad"] | None = None,
    swad_converge: int | None = None,
    swad_tolerance: int | None = None,
    swad_ratio: float | None = None,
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
    run = assemble(trial, params, cells, seed, trains=kept is None)
    with autotuning(run.speedups.autotune):
        if kept is None:
            points = _train(trial, run, seed)
        else:
            evaluate_kept(trial, run, kept)
            points = kept["points"]
    report_fallbacks(trial)
    trial.needs_new_worker = Recorder.has_failed
    if points:
        trial.points("features", **points)


def _train(trial: Trial, run: Run, seed: int) -> dict[str, list[Any]]:
    algorithm, recipe, device = run.algorithm, run.recipe, torch.device(trial.device)
    train = Loader(run.sample.train, device, pooled=recipe.pooled)
    augmentation = AUGMENTATIONS[recipe.augment]
    tally = Tally()
    if "average" in run.params:
        tally.swad = swad.Swad(*(run.params[name] for name in swad.DEFAULTS))
    start = checkpoints.restore(trial, algorithm, tally)
    from_step = partial(batches, train, recipe.batch, augmentation, seed=seed, device=device)
    step = Stepper(algorithm, run.speedups, partial(from_step, start=0))

    for done, (x, y) in zip(range(start, recipe.steps), from_step(start=start), strict=False):
        if done > start and trial.checkpoint_due:
            checkpoints.save(trial, done, algorithm, tally)
        algorithm.freeze_features(done < recipe.head_steps)
        algorithm.set_lr(recipe.lr_after(done))
        tally.losses.append(step(x, y))
        report_fallbacks(trial)
        trial.progress(done + 1, recipe.steps)
        if tally.swad:
            tally.swad.add_step(done + 1, algorithm.model_tensors())

        if algorithm.metrics:
            trial.record(algorithm.metrics, done + 1)
        if recipe.evaluates_after(done + 1) and _evaluate(trial, run, done + 1, tally):
            break

    points = selection_points(algorithm, train, run.evaluation.chunk)
    keep_models(trial, run, tally.earlier, points)
    return points


def _evaluate(trial: Trial, run: Run, step: int, tally: Tally) -> bool:
    """Returns whether training is over."""
    algorithm, evaluation, last = run.algorithm, run.evaluation, run.recipe.steps
    algorithm.before_evaluation(evaluation.validation_loss)
    metrics = {"train_loss": torch.stack(list(tally.losses)).mean().item()}
    if tally.swad:
        loss = evaluation.validation_loss()
        trial.record(metrics | {"source_val_loss": loss}, step)
        tally.swad.end_segment(loss)
        if step < last and not tally.swad.over:
            return False
        # The average is the trial's one model, so that every rule selects it.
        step, metrics = last, metrics | tally.swad.finish(algorithm.model_tensors())
    trial.record(metrics | evaluation.of_sources(), step)
    evaluation.record_targets(trial, step)
    hold_if_selected(trial, run, step, tally.earlier)
    return step == last

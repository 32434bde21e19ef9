"""The models that `classify` keeps, and what they can say of a target that is added later."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NotRequired, TypedDict

from torch import Tensor

from orchestrator.trial import UNTESTED, Params, Trial
from workloads.algorithms.base import Unsaveable
from workloads.hooks.rules import RULES
from workloads.training.assembly import Run
from workloads.training.evaluation import evaluating

Weights = dict[str, dict[str, Any]]


class Kept(TypedDict):
    """Part of the store's format under `keep_models`, so it holds only plain types and tensors."""

    weights: Weights
    """The last step's."""
    metrics: dict[str, float]
    """Those of the last step that do not depend on the target."""
    points: dict[str, list[Any]]
    history: NotRequired[dict[int, dict[str, float]]]
    """The same for every step. This and the rest are absent from older stores."""
    earlier: NotRequired[dict[int, Weights]]
    selected: NotRequired[list[tuple[str, Any, int]]]
    """A rule, the target that it read if any, and the step that it selects."""
    params: NotRequired[Params]
    classes: NotRequired[list[str]]
    channels: NotRequired[int]
    domains: NotRequired[int]


def hold_if_selected(trial: Trial, run: Run, step: int, earlier: dict[int, Weights]) -> None:
    """After an evaluation, leaves in `earlier` the models that a rule would select so far."""
    if trial.keeps_model != "selected":
        return
    wanted = {chosen for _, _, chosen in _selected(trial)}
    for obsolete in earlier.keys() - wanted:
        del earlier[obsolete]
    if step in wanted and step < run.recipe.steps and (weights := _weights(trial, run)):
        earlier[step] = weights


def keep_models(
    trial: Trial, run: Run, earlier: dict[int, Weights], points: dict[str, Any]
) -> None:
    if not trial.keeps_model or not (weights := _weights(trial, run)):
        return
    history: dict[int, dict[str, float]] = {}
    for (cell, step, name), value in trial.values.items():
        if cell is None and step is not None:
            history.setdefault(step, {})[name] = float(value)
    last = run.recipe.steps
    trial.keep(
        Kept(
            weights=weights,
            metrics=history[last],
            points=points,
            history=history,
            earlier=earlier,
            selected=[("last", None, last), ("oracle", None, last), *_selected(trial)],
            params=run.params,
            classes=list(run.sample.classes),
            channels=run.sample.channels,
            domains=run.recipe.domains,
        )
    )


def evaluate_kept(trial: Trial, run: Run, kept: Kept) -> None:
    """Logs what training would have, and marks the steps whose model is gone."""
    last = run.recipe.steps
    for step, metrics in kept.get("history", {last: kept["metrics"]}).items():
        trial.record(metrics, step)
    models = kept.get("earlier", {}) | {last: kept["weights"]}
    every = last if "average" in run.params else run.recipe.eval_every
    for step in [*range(every, last, every), last]:
        if step in models:
            run.algorithm.load_model(models[step])
            run.evaluation.record_targets(trial, step)
        else:
            trial.record({UNTESTED: 1}, step)


def _selected(trial: Trial) -> Iterator[tuple[str, Any, int]]:
    """The choices that a trial can foresee. `leave_one_out` depends on other trials."""
    rules = {r.metric: name for name, r in RULES.items() if not (r.last_step or r.extra_runs)}
    best: dict[tuple[str, int | None], tuple[float, int]] = {}
    for (cell, step, name), value in trial.values.items():
        if name in rules and step is not None and not math.isnan(score := float(value)):
            key = (rules[name], cell)
            best[key] = max(best.get(key, (score, -step)), (score, -step))
    for (rule, cell), (_, earliness) in best.items():
        yield rule, None if cell is None else trial.cells[cell].get("target"), -earliness


def _weights(trial: Trial, run: Run) -> Weights | None:
    try:
        with evaluating(run.algorithm):
            parts = run.algorithm.model_state()
    except Unsaveable as error:
        trial.warning = f"no model is kept, since {error}"
        return None
    return {
        name: {k: v.to("cpu", copy=True) if isinstance(v, Tensor) else v for k, v in part.items()}
        for name, part in parts.items()
    }

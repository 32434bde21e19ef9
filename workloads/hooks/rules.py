"""What a report needs to know of `classify`: its metrics, and how to choose a model by them."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.trial import Metric, ParameterError, Params, Rule
from workloads.datasets import Domain, Selection
from workloads.datasets.selection import PerDomain
from workloads.hooks.parameters import empty_sources, resolve

METRICS = {
    "error": Metric("lower", reads_target=True),
    "accuracy": Metric("higher", reads_target=True),
    "train_loss": Metric("lower"),
    "tested": Metric(counts_pool=True),
    "source_val_accuracy": Metric("higher", needs="holdout"),
    "target_val_accuracy": Metric("higher", reads_target=True, needs="holdout"),
    "source_val_loss": Metric("lower", needs="average"),
    "left_out_accuracy": Metric("higher"),
    "reward": Metric("higher"),
    "unit_reward": Metric("higher"),
}

RULES = {
    "source_val": Rule("source_val_accuracy"),
    "oracle": Rule("target_val_accuracy", last_step=True),
    "oracle_step": Rule("target_val_accuracy"),
    "leave_one_out": Rule("left_out_accuracy", extra_runs=True),
}


def leave_one_out(params: Params) -> list[Params]:
    """One run without each source. They name no target, so all targets share them."""
    sources = Selection.of(params).count
    if sources < 2:
        raise ParameterError(
            "sources", "leave_one_out needs at least two sources; exclude the cells with one"
        )
    if empty := empty_sources(params):
        raise ParameterError(
            "per_domain", f'leave_one_out scores each source, and "{empty[0]}" has no images'
        )
    run = {name: value for name, value in params.items() if name not in ("target", "M")}
    if sources == 2:
        run["algorithm"] = "erm"
    return [resolve(run | {"leave_out": position}) for position in range(sources)]


def note(
    dataset: str,
    sources: Sequence[Domain] | None,
    E: int | None,
    per_domain: PerDomain | None,
    target: Domain | None,
) -> str | None:
    if sources is None or target not in sources or target in empty_sources(locals()):
        return None
    return "in-distribution" if E in (None, len(sources)) else "in-distribution where drawn"

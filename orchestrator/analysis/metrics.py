"""Which metric comes first where nobody named one, and which way is better."""

from __future__ import annotations

import re

import polars as pl

from orchestrator.analysis.selecting.rules import parse_rule
from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.stats.intervals import Better
from orchestrator.analysis.summaries import metric_names
from orchestrator.description import param_names
from orchestrator.trial import Metric

_BOOKKEEPING = re.compile(r"(.*[_/.])?(epoch|step|iter|iteration|seed|time|second|lr)s?", re.I)
_SPLIT = re.compile(r"(^|[_/. -])(train(ing)?|val(id(ation)?)?|dev|eval|test)($|[_/. -])", re.I)


def ranked_metrics(selection: Selection) -> list[str]:
    """The numeric metrics but the count of test examples, the likeliest to be of interest first."""
    declared = selection.grid.workload.metrics
    chosen_by = [rule.metric for rule in selection.rules if not rule.extra_runs]
    params, constant = param_names(selection.cells), constant_metrics(selection)

    def rank(name: str) -> tuple[bool, bool, bool, int]:
        if name in declared:
            return False, False, name in chosen_by, -1
        bookkeeping = name in params or bool(_BOOKKEEPING.fullmatch(name))
        return bookkeeping, name in constant, name in chosen_by, selection.logged.index(name)

    names = metric_names(selection)
    return sorted((n for n in names if not declared.get(n, Metric()).counts_pool), key=rank)


def leading_metric(selection: Selection) -> str | None:
    """That of the first view which shows a number."""
    ranked = ranked_metrics(selection)
    named = (view.y or next(iter(ranked), None) for view in selection.grid.views)
    return next((name for name in (*named, *ranked) if name in ranked), None)


def constant_metrics(selection: Selection) -> set[str]:
    """Those that are the same number, or the same text, in every cell that has them."""
    distinct = selection.values.group_by("name").agg(pl.col("value", "text").n_unique())
    return set(distinct.filter(value=1, text=1)["name"])


def direction(selection: Selection, metric: str) -> Better | None:
    """What a view, the workload or a selection rule says. It is never guessed from a name alone.

    What holds for `val_loss` holds for that metric on another split, as `test_loss` is.
    """
    grid = selection.grid
    for view in grid.views:
        if metric in view.better_by_metric:
            return view.better_by_metric[metric]
        if view.better and metric in ([view.y] if view.y else ranked_metrics(selection)[:1]):
            return view.better
    if declared := grid.workload.metrics.get(metric, Metric()).better:
        return declared
    for view in grid.views:
        if view.better and view.y and _without_split(view.y) == _without_split(metric):
            return view.better
    own = [] if grid.select is None else [parse_rule(grid, grid.select)]
    for rule in (*own, *selection.rules):
        if rule.metric and _without_split(rule.metric) == _without_split(metric):
            return "higher" if rule.best == "max" else "lower"
    return "lower" if any(view.kind == "law" and view.y == metric for view in grid.views) else None


def _without_split(metric: str) -> str:
    return _SPLIT.sub(" ", metric).strip().casefold() or metric

"""Adaptive seeds: how many each group gets, by Stein's rule or until its question is decided."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import polars as pl

from orchestrator.analysis.claims.baseline import against_baseline
from orchestrator.analysis.claims.best import rank_view
from orchestrator.analysis.metrics import leading_metric
from orchestrator.analysis.selecting.selection import Selection, require_logged, select
from orchestrator.analysis.stats.looks import open_comparisons, planned_looks
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import seeds_needed
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import AdaptiveSeeds, Description, View
from orchestrator.errors import InputError
from orchestrator.results import Results
from orchestrator.trial import Metric

_IS_CELL = pl.col("role") == "cell"
_KEY = 'the grid key "seeds"'


def seed_totals(results: Results) -> dict[str, int]:
    """How many seeds the groups have earned so far. A resumed run makes the same choices.

    Until decided, `results` must hold every seed up to `max`.
    """
    adaptive = results.grid.adaptive
    if adaptive is None:
        return {}
    return _until_decided(results, adaptive) if adaptive.until else _by_stein(results, adaptive)


def require_question(grid: Description) -> None:
    """Refuses `until: decided` before anything runs, if no metric has a better direction."""
    declared: list[View | Metric] = [*grid.views, *grid.workload.metrics.values()]
    asked = any(view.baseline or view.better_by_metric for view in grid.views[:1])
    if not (asked or grid.select or grid.workload.rules or any(d.better for d in declared)):
        raise _no_direction(next((view.y for view in grid.views), None) or "value")


def _no_direction(metric: str) -> InputError:
    return InputError(
        "`until: decided` cannot look for the best setting, since nothing says whether a lower or "
        f"a higher {metric} is better. Give the report's first view `better` or a `baseline`."
    )


def _by_stein(results: Results, adaptive: AdaptiveSeeds) -> dict[str, int]:
    """The total for each group whose first `min` seeds are all done, from those seeds alone.

    Values that are not finite are left out of the deviation, and a group without two finite ones
    stays at `min`.
    """
    ready = (
        results.cells.filter(_IS_CELL, pl.col("seed") < adaptive.min)
        .group_by("group")
        .agg(ready=(pl.col("state") == "done").all())
        .filter("ready")
    )
    if ready.is_empty():
        return {}
    require_logged(results, adaptive.metric or "", _KEY)
    selection = select(results)
    needed = (
        seeds_needed(selection, adaptive)
        .join(_owners(selection), on="group")
        .join(ready, left_on="owner", right_on="group", how="semi")
        .group_by("owner")
        .agg(pl.col("needed").max().clip(adaptive.min, adaptive.max).cast(pl.Int64))
        .sort("owner")
    )
    return dict(needed.iter_rows())


def _until_decided(results: Results, adaptive: AdaptiveSeeds) -> dict[str, int]:
    """Replays the looks, each on the seeds that were planned by then, up to one that must wait."""
    totals: dict[str, int] = {}
    cells = results.cells
    for total in planned_looks(adaptive.min, adaptive.max)[1:]:
        planned = pl.col("group").replace_strict(
            totals, default=adaptive.min, return_dtype=pl.Int64
        )
        own = cells.filter(_IS_CELL, pl.col("seed") < planned)
        stage = cells.filter(pl.coalesce("extra_for", "cell").is_in(own["cell"].implode()))
        if (stage["state"] == "pending").any():
            break
        stage = pl.concat([stage, cells.filter(pl.col("role") == "prerequisite")])
        metrics = results.metrics.join(stage, on="cell", how="semi", maintain_order="left")
        selection = select(replace(results, cells=stage, metrics=metrics))
        owners = _owners(selection).filter(pl.col("group").is_in(_in_question(selection)))
        if owners.is_empty():
            break
        totals |= dict.fromkeys(owners["owner"], total)
    return totals


def _in_question(selection: Selection) -> list[str]:
    """The groups behind the claims of the first view that more seeds could decide."""
    view = next(iter(selection.grid.views), View())
    metric = view.y or leading_metric(selection)
    if metric is None or not selection.cells["selected"].any():
        return []
    require_logged(selection.results, metric, _KEY)
    study = seen_by(Study(selection), view)
    groups: Iterable[str]
    if view.baseline:
        found = against_baseline(study, view, metric)
        pairs = compress(
            found.pairs.select("group", "baseline").rows(), open_comparisons(found.claims)
        )
        groups = (group for pair in pairs for group in pair)
    elif study.better(metric):
        settings = rank_view(study, view, study.matching(view.where), metric).settings
        groups = (group for each in settings if each.in_question for group in each.groups)
    else:
        raise _no_direction(metric)
    return study.members(list(groups))


def _owners(selection: Selection) -> pl.DataFrame:
    """`group` and its `owner` in the grid. Draws that are groups of their own share their seeds."""
    owner = selection.results.cells.filter(_IS_CELL)["group"]
    return selection.cells.select("group").with_columns(owner=owner).unique()

"""One metric's values by seed, and their mean and interval by group."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from orchestrator.analysis.selection import Selection
from orchestrator.analysis.stats.intervals import Floats, half_width, stein_total
from orchestrator.description import AdaptiveSeeds, Description

MARKS = ("failed", "cancelled", "unscored", "partial", "stale", "stopped_early", "capped")
"""The flags that `samples` sets on a seed."""
LOSSES = ("nan", "failed", "cancelled")
"""The ways to lose a seed that are not random, so that the other seeds flatter their group."""

_FINITE = pl.when(pl.col("value").is_finite()).then("value")


def in_order(grid: Description, names: pl.Series) -> list[str]:
    """The distinct metric names: those that the workload declares first, then by alphabet."""
    present = set(names.unique())
    declared = [name for name in grid.workload.metrics if name in present]
    return declared + sorted(present - set(declared))


def metric_names(selection: Selection) -> list[str]:
    """The metrics that are numbers."""
    return in_order(selection.grid, selection.values.drop_nulls("value")["name"])


def samples(selection: Selection, metric: str) -> pl.DataFrame:
    """`Selection.seeds` with all `MARKS`, and the metric's `value`: NaN, infinite or null too."""
    seeds, cells, capped = _values(selection, metric), selection.cells, pl.lit(False)
    if adaptive := selection.grid.adaptive:
        over = seeds_needed(selection, adaptive).filter(pl.col("needed") > adaptive.max)
        capped = pl.col("group").is_in(over["group"].implode())
    return seeds.with_columns(
        stale=cells["stale"].gather(seeds["row"]).fill_null(False),
        stopped_early=cells["stopped_early"].gather(seeds["row"]).is_not_null(),
        capped=capped,
    )


def _values(selection: Selection, metric: str) -> pl.DataFrame:
    values = selection.values.filter(pl.col("name") == metric).select("row", "value")
    return selection.seeds.join(values, on="row", how="left", maintain_order="left")


def seed_matrix(samples: pl.DataFrame, groups: Sequence[str | None] | pl.Series) -> Floats:
    """[groups, seeds], with NaN where there is no finite value.

    Columns are seeds in rising order, and line up within one call only: ask for all the groups that
    are to be paired at once. A group may be repeated, and None gives a row of NaN.
    """
    wanted = pl.DataFrame({"group": pl.Series(groups, dtype=pl.String)}).with_row_index("position")
    found = samples.select("group", "seed", value=_FINITE).join(wanted, on="group").drop_nulls()
    seeds, columns = np.unique(found["seed"].to_numpy(), return_inverse=True)
    matrix = np.full((wanted.height, len(seeds)), np.nan)
    matrix[found["position"].to_numpy(), columns] = found["value"].to_numpy()
    return matrix


def summarize(selection: Selection, metric: str) -> pl.DataFrame:
    return summarize_seeds(selection.grid, samples(selection, metric))


def summarize_seeds(grid: Description, seeds: pl.DataFrame) -> pl.DataFrame:
    """A row for each `group` of some `samples`.

    `n` counts the seeds with a finite value; `mean`, `low` and `high` are theirs, and null where
    they are too few. The other seeds are counted in `nan` (infinities too), `failed`, `cancelled`
    and `missing` (pending, without this metric, or `unscored` by the rule). `finished` counts the
    seeds that have a selected cell, `partial` those chosen from only some draws, `stale` those from
    other code or data, and `stopped_early` those that `stop_if` ended.
    `capped`: adaptive seeds stopped at `max`, short of the half-width.
    """
    first = _FINITE if grid.adaptive is None else _first_stage(grid.adaptive)
    groups = (
        seeds.with_columns(finite=_FINITE, first=first)
        .group_by("group", maintain_order=True)
        .agg(
            pl.col(MARKS).sum(),
            n=pl.col("finite").count(),
            mean=pl.col("finite").mean(),
            deviation=pl.col("first").std(),
            estimated_from=pl.col("first").count(),
            logged=pl.col("value").count(),
            finished=pl.col("row").count(),
            seeds=pl.len(),
        )
        .cast({pl.UInt32: pl.Int64})
    )
    half = half_width(*(groups[name].to_numpy() for name in ("deviation", "estimated_from", "n")))
    widths = pl.Series(half, nan_to_null=True)
    return groups.select(
        "group",
        "n",
        "mean",
        "finished",
        *MARKS,
        low=pl.col("mean") - widths,
        high=pl.col("mean") + widths,
        nan=pl.col("logged") - pl.col("n"),
        missing=pl.col("seeds") - pl.sum_horizontal("logged", "failed", "cancelled"),
    ).cast({"capped": pl.Boolean})


def seeds_needed(selection: Selection, adaptive: AdaptiveSeeds) -> pl.DataFrame:
    """`group` and the seeds `needed` by Stein's rule, where the first stage is complete.

    The count is not yet held between `min` and `max`. It is 0 where there is no deviation to go by.
    """
    groups = (
        _values(selection, adaptive.metric)
        .filter(pl.col("seed") < adaptive.min, pl.col("row").is_not_null(), ~pl.col("partial"))
        .group_by("group", maintain_order=True)
        .agg(deviation=_FINITE.std(), first=_FINITE.count().cast(pl.Int64), seeds=pl.len())
        .filter(pl.col("seeds") == adaptive.min)
    )
    deviation, first = groups["deviation"].to_numpy(), groups["first"].to_numpy()
    needed = pl.Series(stein_total(deviation, first, adaptive.half_width))
    return groups.select("group").with_columns(needed=needed.fill_nan(0))


def _first_stage(adaptive: AdaptiveSeeds) -> pl.Expr:
    return pl.when(pl.col("seed") < adaptive.min).then(_FINITE)

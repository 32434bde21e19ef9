"""Adaptive seeds: how many each group gets, by Stein's two-stage rule."""

from __future__ import annotations

import polars as pl

from orchestrator.analysis.selection import require_logged, select
from orchestrator.analysis.summaries import seeds_needed
from orchestrator.results import Results


def seed_totals(results: Results) -> dict[str, int]:
    """The total for each group whose first `min` seeds are all done.

    It depends on those seeds alone, so a resumed run makes the same choices. Values that are not
    finite are left out of the deviation, and a group without two finite ones stays at `min`.
    """
    adaptive = results.grid.adaptive
    if adaptive is None:
        return {}
    ready = (
        results.cells.filter(pl.col("role") == "cell", pl.col("seed") < adaptive.min)
        .group_by("group")
        .agg(ready=(pl.col("state") == "done").all())
        .filter("ready")
    )
    if ready.is_empty():
        return {}
    require_logged(results, adaptive.metric, 'the grid key "seeds"')
    selection = select(results)
    # Where each draw is a group of its own, the seeds are shared and the noisiest draw decides.
    owners = selection.cells.select("group").with_columns(
        owner=results.cells.filter(pl.col("role") == "cell")["group"]
    )
    needed = (
        seeds_needed(selection, adaptive)
        .join(owners.unique(), on="group")
        .join(ready, left_on="owner", right_on="group", how="semi")
        .group_by("owner")
        .agg(pl.col("needed").max().clip(adaptive.min, adaptive.max).cast(pl.Int64))
        .sort("owner")
    )
    return dict(needed.iter_rows())

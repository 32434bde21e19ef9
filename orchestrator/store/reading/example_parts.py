"""Reads the parts of the metrics that were logged as `Examples`, or derived from such."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from orchestrator.description import PARAM, param_names
from orchestrator.grid.cells.derived_metrics import RUN, derive, logged_sources
from orchestrator.results import PART_COLUMNS, Results
from orchestrator.store.files import Files
from orchestrator.store.tables import EXAMPLE_PARTS, read_table


def with_parts(files: Files, results: Results, stored_ids: pl.Series | None = None) -> Results:
    """`stored_ids` are the cells' ids in the store, where the results give them others."""
    ids = results.cells["cell"] if stored_ids is None else stored_ids
    stored = read_table(files, EXAMPLE_PARTS, ["cell", "finished", "metrics"], keys=ids)
    if stored.is_empty():
        return results
    parts = (
        results.cells.select("cell", "finished", stored_id=ids)
        .join(stored.rename({"cell": "stored_id"}), on=["stored_id", "finished"])
        .unique("cell")
        .select("cell", "metrics")
        .explode("metrics")
        .unnest("metrics")
    )
    parts = parts.cast(pl.Schema(PART_COLUMNS))
    return replace(results, parts=pl.concat([parts, _derived_parts(results, parts)]))


def _derived_parts(results: Results, parts: pl.DataFrame) -> pl.DataFrame:
    """Parts for the derived values that rest on logged ones with parts.

    They are the jackknife's pseudo-values: each formula is worked out again without each part of
    the test set. For a linear formula, that gives the formula of each part.
    """
    derived, params = results.grid.derived, param_names(results.cells)
    have_parts = set(parts["name"].unique())
    sources = {each.name: logged_sources(derived, each.name, params) for each in derived}
    wanted = [name for name, read in sources.items() if (read - {name}) & have_parts]
    if not wanted:
        return parts.clear()

    count = pl.col("parts").list.len()
    runs = (
        parts.group_by("cell")
        .agg(count=count.max())
        .with_columns(part=pl.int_ranges("count"))
        .explode("part")
        .join(
            results.cells.unique("cell").select("cell", "seed", "seconds", f"^{PARAM}.*$"), "cell"
        )
        .with_row_index(RUN)
    )
    places = runs.select(RUN, "cell", "part", "count")
    values = results.metrics.drop("text")
    read = set().union(*(sources[name] for name in wanted))
    own_part = pl.col("parts").list.get("part", null_on_oob=True)
    shift = (pl.col("parts").list.mean() - own_part) / (pl.col("count") - 1)
    without_part = (
        values.filter(pl.col("name").is_in(read))
        .join(parts, on=values.columns, how="left", nulls_equal=True)
        .join(places, on="cell")
        .with_columns(pl.col("value") + shift.fill_null(0))
    )
    again = derive(derived, runs, without_part).filter(pl.col("name").is_in(wanted))
    pseudo_value = pl.col("value") + (pl.col("count") - 1) * (pl.col("value") - pl.col("again"))
    return (
        again.select(RUN, "step", pl.col("name").cast(pl.Categorical), again="value")
        .join(places, on=RUN)
        .join(values, on=["cell", "step", "name"], nulls_equal=True)
        .group_by(values.columns)
        .agg(parts=pseudo_value.sort_by("part"))
    )

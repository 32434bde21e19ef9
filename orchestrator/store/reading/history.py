"""A grid's superseded results beside its current ones, with the code of each as one more axis."""

from __future__ import annotations

from dataclasses import replace
from typing import Literal

import polars as pl

from orchestrator.description import PARAM, Description, param_names
from orchestrator.grid.columns import CODE_AXIS, added_name
from orchestrator.results import Results
from orchestrator.store.files import Files
from orchestrator.store.reading.queries import read_records, results_of, steered
from orchestrator.store.workload_notes import Accepted, Stamp

History = Literal["runs", "codes"]
"""Every run, or what is fit for statistics: of a cell's runs under one code only the newest, and
codes that were accepted as the same as one."""


def shows_code(grid: Description, cells: pl.DataFrame) -> bool:
    """Whether a view names the axis `code`. A parameter of that name keeps it."""
    return CODE_AXIS not in param_names(cells) and any(
        CODE_AXIS in (v.x, v.color, v.rows, v.columns, *v.facet, *v.where, *v.baseline)
        for v in grid.views
    )


def read_history(
    files: Files, grid: Description, cells: pl.DataFrame, history: History, *, every_step: bool
) -> Results:
    """A cell is listed once for each of its results, with the oldest code first."""
    every_run = history == "runs"
    records = read_records(files, grid.workload.name, cells, every_step=every_step)
    records = records.unique(["cell", "finished"]).sort("finished")
    label = pl.col("code").cast(pl.String)
    if not every_run:
        label = label.replace(_newest_alike(files, grid, records["code"]))
    records = records.with_columns(label=label.fill_null("unknown")).with_columns(
        repeat=pl.int_range(pl.len()).reverse().over("cell", "label"),
        superseded=pl.col("finished") < pl.col("finished").max().over("cell"),
    )
    records = records.filter(every_run | (pl.col("repeat") == 0)).with_columns(
        run=pl.format("@{}#{}", "label", "repeat"), began=pl.col("finished").min().over("label")
    )
    runs = (
        cells.with_row_index("order")
        .join(
            records.select("cell", "label", "run", "superseded", "began", "repeat"), "cell", "left"
        )
        .sort("began", "order", "repeat", descending=[False, False, True], nulls_last=True)
    )
    # A cell without a result is missing from the results of the present code.
    label = pl.coalesce("label", pl.col("code").cast(pl.String), pl.lit("unknown"))
    run = pl.coalesce("run", pl.format("@{}#0", label))
    taken = {
        *param_names(cells),
        *records["metrics"].explode().struct["name"].drop_nulls().unique(),
    }
    added = {added_name(CODE_AXIS, taken): pl.format('"{}"', label)}
    if every_run:
        added[added_name("superseded", taken)] = (
            pl.col("superseded").fill_null(False).cast(pl.String)
        )
    listed = runs.with_columns(
        *(value.cast(pl.Categorical).alias(PARAM + name) for name, value in added.items()),
        cell=pl.when(pl.col("run").is_not_null()).then(pl.col("cell") + run).otherwise("cell"),
        group=pl.col("group") + run,
        extra_for=pl.col("extra_for") + run,
        # Older code is what was asked for here, and no reason to warn.
        code=pl.when("superseded").then(pl.col("label").cast(pl.Categorical)).otherwise("code"),
    ).select(*cells.columns, *(PARAM + name for name in added))
    records = records.with_columns(cell=pl.col("cell") + pl.col("run"))
    records = records.drop("label", "repeat", "superseded", "run", "began")
    axes = (*grid.axes, next(iter(added)))
    results = results_of(files, replace(grid, axes=axes), listed, records)
    # The store knows early stops by the cells' own ids.
    early = steered(files, runs, results.cells["finished"])["stopped_early"]
    return replace(results, cells=results.cells.with_columns(early))


def _newest_alike(files: Files, grid: Description, codes: pl.Series) -> dict[str, str]:
    """For each of these codes, oldest first, the newest that counts as the same."""
    accepted = Accepted(files, grid.workload.name)
    in_order = codes.drop_nulls().reverse().unique(maintain_order=True).reverse()
    kinds = {code: accepted.canonical(Stamp.of(code, None)) for code in in_order}
    newest = {kind: code for code, kind in kinds.items()}
    return {code: newest[kind] for code, kind in kinds.items()}

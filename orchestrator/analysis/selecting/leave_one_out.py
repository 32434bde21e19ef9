"""Scores from a cell's leave-one-out runs, and what to say when they are missing."""

from __future__ import annotations

import polars as pl

from orchestrator.description import PARAM
from orchestrator.results import Results

_NAMED_AT_MOST = 5


def _extra_runs(results: Results) -> pl.DataFrame:
    return results.cells.filter(pl.col("role") == "extra")


def extra_scores(results: Results, metric: str) -> pl.DataFrame:
    """`cell`, `step` and the metric's mean `value`, at the steps that all its extra runs logged."""
    return (
        _extra_runs(results)
        .select("cell", "extra_for", runs=pl.len().over("extra_for"))
        .join(results.metrics.filter(pl.col("name") == metric).drop_nulls("value"), on="cell")
        .group_by("extra_for", "step")
        # A fixed order of summing lets equal scores tie, whatever order the store returns.
        .agg(pl.col("value").sort().mean(), whole=pl.len() == pl.col("runs").first())
        .filter("whole")
        .select(cell="extra_for", step="step", value="value")
    )


def absent_runs(results: Results) -> str | None:
    """A message if the grid has no leave-one-out runs at all."""
    if not _extra_runs(results).is_empty():
        return None
    if results.grid.is_imported:
        return (
            f"{results.grid.name} has no leave-one-out runs, which have two test environments. "
            "Launch the sweep without --single_test_envs and import it again."
        )
    return (
        f"{results.grid.name} has no leave-one-out runs, which each drop one source. "
        'Add "leave_one_out: true" to the grid and submit it again: only those runs will train.'
    )


def unfinished_runs(results: Results) -> str | None:
    """A message that names the leave-one-out runs which finished cells still wait for."""
    done = results.cells.filter(pl.col("role") == "cell", pl.col("state") == "done")
    extras = _extra_runs(results)
    waiting = extras.filter(
        pl.col("state") != "done", pl.col("extra_for").is_in(done["cell"].implode())
    ).unique("trial", keep="first", maintain_order=True)
    if waiting.is_empty():
        return None
    searched = {PARAM + name for name in results.grid.searched}
    telling = [
        column
        for column in extras.columns
        if (column.startswith(PARAM) and column not in searched) or column in ("draw", "seed")
        if extras[column].n_unique() > 1
    ]
    lines = [
        " ".join(f"{key.removeprefix(PARAM)}={run[key]}" for key in telling if run[key] is not None)
        + f" ({run['state']})"
        for run in waiting.head(_NAMED_AT_MOST).iter_rows(named=True)
    ]
    if waiting.height > _NAMED_AT_MOST:
        lines.append(f"and {waiting.height - _NAMED_AT_MOST} more")
    remedy = (
        "Finish them with DomainBed and import the sweep again."
        if results.grid.is_imported
        else "Submit the grid again to run them."
    )
    return f"Leave-one-out runs are missing: {'; '.join(lines)}. {remedy}"

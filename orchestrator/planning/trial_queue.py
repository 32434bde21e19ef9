"""From a table of cells to a table of trials, their order, and the specs to hand out."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache

import polars as pl

from orchestrator.description import PARAM, encode, param_names
from orchestrator.scheduler.messages import CellSpec, InputSpec, Judge, TrialSpec
from orchestrator.store.staleness.workload_notes import Stamp

FINAL_STRETCH = 1.25
"""The run's last stretch, in lengths of its longest trial, goes longest first across seeds."""
_SLICE = 5000

_stamp = cache(Stamp.of)


def varying(cells: pl.DataFrame, but: Sequence[str] = ()) -> list[str]:
    """The columns of the parameters that take more than one value among the grid's own cells."""
    own = cells["role"] != "prerequisite"
    columns = [PARAM + name for name in param_names(cells) if name not in but]
    return [column for column in columns if cells[column].filter(own).n_unique() > 1]


def never_run(cells: pl.DataFrame) -> pl.DataFrame:
    """Cells with the states that `trial_table` reads, for a command that ignores the store."""
    return cells.with_columns(
        missing=True, seconds=0.0, peak_memory=None, failed_at=None, to_replace=False
    )


def trial_table(cells: pl.DataFrame, eval_only: Sequence[str]) -> pl.DataFrame:
    """A row for each trial, in the grid's order, from cells with their states and `missing`."""
    traits = varying(cells, but=eval_only)
    return cells.group_by("trial", maintain_order=True).agg(
        pl.col("seed", "needs", *traits).first(),
        pl.col("^limits$").drop_nulls().first(),
        pl.col("cost").max().fill_null(1.0),
        pl.col("peak_memory").max(),
        pl.col("seconds").sum(),
        missing=pl.col("missing").any(),
        failed_at=pl.col("failed_at").max(),
        retrain=pl.col("to_replace").any(),
        is_prerequisite=(pl.col("role") == "prerequisite").any(),
    )


def in_running_order(trials: pl.DataFrame, workers: int) -> pl.DataFrame:
    """Seed by seed and longest first, except that no long trial is left to end the run alone.

    Prerequisites come first. Trials that failed before come last, so that they cannot trip the
    stop after equal failures while others have never been tried.
    """
    cost = pl.col("cost")
    start = (cost.cum_sum() - cost) / workers
    final = start >= cost.sum() / workers - FINAL_STRETCH * cost.max()
    return trials.sort(["seed", "cost"], descending=[False, True], maintain_order=True).sort(
        ~pl.col("is_prerequisite"),
        pl.col("failed_at").is_not_null(),
        pl.when(final).then(1 / cost).otherwise(-1),
        nulls_last=True,
        maintain_order=True,
    )


def params_json(cells: pl.DataFrame) -> pl.Expr:
    members = [
        pl.lit(f"{encode(name)}:") + pl.col(PARAM + name).cast(pl.String)
        for name in param_names(cells)
    ]
    inner = pl.concat_str(members, separator=",", ignore_nulls=True) if members else pl.lit("")
    return pl.lit("{") + inner + pl.lit("}")


def trial_specs(
    trials: pl.DataFrame,
    cells: pl.DataFrame,
    judge_for: Callable[[str], Judge | None] | None = None,
    inputs: Mapping[str, Mapping[str, InputSpec]] | None = None,
) -> Iterator[TrialSpec]:
    """The trials in their order, made a slice at a time so that a large grid stays small.

    `inputs` are by name and then by key. For a later stage, `cells` are `as_hashed`.
    """
    traits = [column for column in trials.columns if column.startswith(PARAM)]
    labels = [f"{column.removeprefix(PARAM)}=" for column in traits]
    rows = (
        cells.select("trial", "cell")
        .with_row_index("row")
        .unique("cell", keep="first", maintain_order=True)
        .group_by("trial")
        .agg("row")
    )
    trials = trials.join(rows, on="trial", maintain_order="left")
    for some in trials.iter_slices(_SLICE):
        theirs = cells[some["row"].explode()].select(
            "cell", params_json(cells), "code", "data", "missing"
        )
        cell_rows = theirs.iter_rows()
        for trial, seed, cost, needs, is_prerequisite, retrain, count, *values in some.select(
            "trial",
            "seed",
            "cost",
            "needs",
            "is_prerequisite",
            "retrain",
            pl.col("row").list.len(),
            *traits,
        ).iter_rows():
            own = [next(cell_rows) for _ in range(count)]
            needed = json.loads(needs) if needs else {}
            yield TrialSpec(
                trial,
                seed,
                [CellSpec(*row[:4]) for row in own if row[4]],
                tuple(a + b for a, b in zip(labels, values, strict=True) if b is not None),
                cost,
                is_prerequisite=is_prerequisite,
                stamps=tuple(dict.fromkeys(_stamp(row[2], row[3]) for row in own)),
                retrain=retrain,
                judge=judge_for(trial) if judge_for else None,
                inputs={
                    name: each[needed[name]]
                    for name, each in (inputs or {}).items()
                    if name in needed
                },
            )

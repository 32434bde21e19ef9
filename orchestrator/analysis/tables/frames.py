"""The frames that users load and export: plain names, and values of their own types."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import polars as pl

from orchestrator.analysis.groups import group_frame, varying_columns
from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import in_order, metric_names
from orchestrator.description import PARAM, param_names
from orchestrator.grid.columns import added_name

_SUMMARY_COLUMNS = [
    *("metric", "n", "mean", "low", "high"),
    *("nan", "failed", "missing", "partial", "stale", "capped", "peeks"),
]
_RARE_COLUMNS = [
    *("cancelled", "stopped_early", "left_out", "exploded"),
    *("copied", "pooled", "one_prerequisite", "test_set"),
]
"""They are there only where some group has one."""


def cell_frame(selection: Selection, steps: bool = False) -> pl.DataFrame:
    """A row for each finished cell, with its metrics at the selected step, or at each of `steps`.

    Where there is a choice among the rows of one seed, `selected` marks the rule's. Cells that
    were given a column `dir` get it and `trial` last.
    """
    cells = selection.cells
    params = [PARAM + name for name in param_names(cells)]
    # Some belong only to extra runs or prerequisites.
    params = [column for column in params if cells[column].null_count() < cells.height]
    own = [name for name in ("case", "draw") if cells[name].null_count() < cells.height]
    searching = "draw" in own or bool(selection.grid.select_over)
    ids = ["trial", "dir"] if "dir" in cells else []
    table = cells.select(*params, *own, *ids, "seed", "row", "step", "selected", "state")
    table = table.with_columns(_decoded(table[column]) for column in params)
    table = table.filter(pl.col("state") == "done").drop("state")

    values = selection.values
    if steps:
        values = selection.results.metrics.join(cells.select("cell", "row"), on="cell").drop("cell")
        table = _with_every_step(table, values)
    names = in_order(selection.grid, values["name"])
    metrics = _metric_columns(table, values, names)

    own.append("seed")
    if table["step"].null_count() < table.height:
        own.append("step")
    if searching or ("step" in own and steps and any(rule.metric for rule in selection.rules)):
        own.append("selected")
    added = table.select(ids).get_columns()
    table = table.select(*params, *own)
    header = _plain_names(table)
    header += [_free_name(name, "metric.", header, names) for name in names]
    header += [added_name(name, header) for name in ids]
    return named([*table.iter_columns(), *metrics, *added], header)


def summary_frame(selection: Selection) -> pl.DataFrame:
    """A row for each group and metric. `summarize_seeds` explains the columns after `high`."""
    groups = group_frame(selection)
    rows = summary_rows(Study(selection), groups)
    varying = varying_columns(groups)
    decoded = [_decoded(rows[column]) for column in varying if column.startswith(PARAM)]
    rare = [name for name in _RARE_COLUMNS if rows[name].sum()]
    table = rows.with_columns(decoded).select(*varying, *_SUMMARY_COLUMNS, *rare)
    return named(table.iter_columns(), _plain_names(table))


def named(columns: Iterable[pl.Series], header: Sequence[str]) -> pl.DataFrame:
    """Names come last, since any expression would read `*` or `^x$` as a pattern of columns."""
    frame = pl.DataFrame(column.alias(str(index)) for index, column in enumerate(columns))
    frame = frame.cast({pl.Categorical: pl.String})
    frame.columns = list(header)
    return frame


def summary_rows(study: Study, groups: pl.DataFrame) -> pl.DataFrame:
    """`groups` with each metric's summary, but for a metric that a group finished without."""
    selection = study.selection
    names = metric_names(selection)
    summaries = pl.concat(
        study.summary(name).with_columns(metric=pl.lit(name), peeks=selection.peeks(name))
        # Without any metric, one is made up for the sake of the columns.
        for name in names or [""]
    ).filter((pl.col("n") + pl.col("nan") > 0) | ((pl.col("finished") == 0) & bool(names)))
    return groups.join(summaries, on="group", maintain_order="left_right")


def _decoded(column: pl.Series) -> pl.Series:
    """A parameter's values as booleans, integers or floats if they all are, and else as text."""
    texts = column.unique().drop_nulls().cast(pl.String)
    values = json.loads(f"[{','.join(texts)}]")
    kinds = {type(value) for value in values if value is not None}
    too_long = any(type(value) is int and abs(value) >= 2**63 for value in values)
    dtype: type[pl.DataType]
    if kinds == {bool}:
        dtype = pl.Boolean
    elif kinds and kinds <= {int, float} and not too_long:
        dtype = pl.Float64 if float in kinds else pl.Int64
    else:
        dtype = pl.String
        values = [
            value if isinstance(value, str | None) else json.dumps(value, ensure_ascii=False)
            for value in values
        ]
    positions = column.replace_strict(
        texts, range(len(texts)), default=None, return_dtype=pl.UInt32
    )
    return pl.Series(column.name, values, dtype=dtype).gather(positions)


def _with_every_step(table: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
    evaluated = values.select("row", "step").drop_nulls().unique()
    return (
        table.rename({"step": "chosen"})
        .join(evaluated, on="row", how="left")
        .with_columns(selected=pl.col("selected") & pl.col("step").eq_missing(pl.col("chosen")))
        .sort("row", "step")
    )


def _metric_columns(
    table: pl.DataFrame, values: pl.DataFrame, names: Sequence[str]
) -> Iterable[pl.Series]:
    """Each metric in the order of the table's rows, by step if `values` have steps."""
    keys = table.select("row", "step")
    parts = values.partition_by("name", as_dict=True)
    for name in names:
        part = parts[(name,)]
        is_text = part["text"].null_count() < part.height
        value = pl.coalesce("text", pl.col("value").cast(pl.String)) if is_text else pl.col("value")
        part = part.with_columns(value=value)
        if "step" not in part.columns:
            yield keys.join(part, on="row", how="left", maintain_order="left")["value"]
            continue
        # Beside a curve, a value without a step is from the end of training.
        always = part.filter(pl.col("step").count().over("row") == 0).select("row", always="value")
        yield (
            keys.join(part, on=["row", "step"], how="left", maintain_order="left")
            .join(always, on="row", how="left", maintain_order="left")
            .select(pl.coalesce("value", "always"))
            .to_series()
        )


def _plain_names(table: pl.DataFrame) -> list[str]:
    names = param_names(table)
    ours = [column for column in table.columns if not column.startswith(PARAM)]
    return [
        column if column in ours else _free_name(column.removeprefix(PARAM), PARAM, ours, names)
        for column in table.columns
    ]


def _free_name(name: str, prefix: str, columns: Sequence[str], siblings: Sequence[str]) -> str:
    """The name itself unless it is a column already; then prefixed until nothing else has it."""
    free = name
    while free in columns or (free != name and free in siblings):
        free = prefix + free
    return free

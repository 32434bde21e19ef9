"""Summaries laid out as papers print them, in plain text that `markup` turns into a file."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from orchestrator.analysis.groups import dividing, encoded, group_frame, varying_columns
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.metrics import direction, ranked_metrics
from orchestrator.analysis.selection import Selection
from orchestrator.analysis.summaries import metric_names, samples, seed_matrix, summarize
from orchestrator.analysis.tables.frames import summary_rows
from orchestrator.analysis.tables.standings import BOLD, standings
from orchestrator.description import PARAM, Description, View
from orchestrator.errors import InputError
from orchestrator.grid.columns import column_of, name_of

MOST_GROUPS = 10_000

_FLAWS = {
    "nan": "seeds that are NaN or infinite",
    "failed": "failed seeds",
    "missing": "missing seeds",
    "partial": "seeds chosen from only some draws",
    "stale": "stale results",
    "capped": "a stop at the most seeds allowed",
}

Row = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    text: str
    bold: bool = False
    marked: bool = False
    """Its group lost seeds, or has another flaw that a note names."""


@dataclass(frozen=True)
class PrintedTable:
    title: str
    header: list[str]
    labels: int
    """How many of the columns say what a row is. The rest hold numbers."""
    rows: list[list[Entry]]
    notes: list[str]


def printed_tables(selection: Selection) -> list[PrintedTable]:
    """The grid's table views, or without any a list of all groups and metrics."""
    groups = group_frame(selection)
    if groups.height > MOST_GROUPS:
        raise InputError(
            f"{selection.grid.name} has {groups.height:,} groups, and a printed table holds "
            f"at most {MOST_GROUPS:,}. Export it as .csv or .parquet, or keep fewer with --where."
        )
    views = [view for view in selection.grid.views if view.kind == "table"]
    tables = [table for view in views for table in _view_tables(selection, groups, view)]
    return tables or [_listing(selection, encoded(groups))]


def _view_tables(selection: Selection, groups: pl.DataFrame, view: View) -> Iterator[PrintedTable]:
    metric = view.y or next(iter(ranked_metrics(selection)), "")
    down, across = view.rows or view.color, view.columns or view.x
    if metric not in metric_names(selection) or not (down and across):
        return
    rows, columns = column_of(down), column_of(across)
    wanted = [rows, columns, *map(column_of, view.where)]
    fixed = [c for c in dict.fromkeys(wanted) if c in selection.cells and c not in groups]
    firsts = selection.cells.select("group", *fixed).unique("group", keep="first")
    groups = encoded(groups.join(firsts, on="group", maintain_order="left"))
    if rows not in groups or columns not in groups:
        return
    for name, kept in view.where.items():
        if (column := column_of(name)) in groups:
            groups = groups.filter(pl.col(column).cast(pl.String).is_in(kept))

    # A parameter that only some rows have, such as `irm_lambda`, makes more rows and not tables.
    others = dividing(groups, [rows, columns])
    labels = [rows, *(column for column in others if groups[column].has_nulls())]
    facets = [column for column in others if column not in labels]
    view = replace(view, y=metric, better=direction(selection, metric))
    summary = groups.join(summarize(selection, metric), on="group", maintain_order="left")
    seeds = samples(selection, metric)
    for facet, members in _split(summary.to_dicts(), facets).items():
        table = _crossed(selection, view, seeds, members, labels, columns)
        where = [f"{name_of(c)} = {_label(v)}" for c, v in zip(facets, facet, strict=True)]
        yield replace(table, title=", ".join([view.title or metric, *where]))


def _crossed(
    selection: Selection,
    view: View,
    seeds: pl.DataFrame,
    members: list[Row],
    labels: list[str],
    across: str,
) -> PrintedTable:
    columns = list(dict.fromkeys(member[across] for member in members))
    lines = _split(members, labels)
    body: list[list[Row]] = []
    for line in lines.values():
        by_column = {member[across]: member for member in line}
        body.append([by_column.get(column, {}) for column in columns])
    values = seed_matrix(seeds, [group.get("group") for line in body for group in line])
    values = values.reshape(len(body), len(columns), values.shape[-1])
    header = [*map(name_of, labels), *(_label(column) for column in columns)]

    lost = np.array([[_lost_seeds(group) for group in line] for line in body])
    ranked = standings(values, lost, view.better, view.average)
    if ranked.averages:
        header.append("Average")
        for index, line in enumerate(body):
            flaws = {flaw: any(group.get(flaw) for group in line) for flaw in _FLAWS}
            line.append(vars(ranked.averages.at(index)) | flaws)

    decimals = _decimals(members)
    rows = [
        [Entry(_label(value)) for value in key]
        + [
            Entry(_mean_and_width(group, decimals), bool(best), _flawed(group))
            for group, best in zip(line, bests, strict=True)
        ]
        for key, line, bests in zip(lines, body, ranked.bold, strict=True)
    ]
    counts = sorted({member["n"] for member in members if member["n"]} or {0})
    spread = str(counts[0]) if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
    notes = [f"Mean ± half the 95% interval over seeds (n = {spread}), by {name_of(across)}."]
    if ranked.leading.any():
        notes.append(BOLD.format("in its column"))
    return PrintedTable("", header, len(labels), rows, notes + _notes(selection, members, [view.y]))


def _listing(selection: Selection, groups: pl.DataFrame) -> PrintedTable:
    grid, needed = selection.grid, dividing(groups)
    varying = [column for column in varying_columns(groups) if column in needed]
    members = summary_rows(selection, groups).to_dicts()
    apart = _incomparable(grid, groups)
    bold, decimals = set(), {}
    for (metric,), of_metric in _split(members, ["metric"]).items():
        decimals[metric] = _decimals(of_metric)
        if better := direction(selection, metric):
            names = [member["group"] for member in of_metric]
            values = dict(zip(names, seed_matrix(samples(selection, metric), names), strict=True))
            for rivals in _split(of_metric, apart).values():
                column = np.array([[values[rival["group"]]] for rival in rivals])
                lost = np.array([[_lost_seeds(rival)] for rival in rivals])
                best = standings(column, lost, better).bold
                bold |= {(rivals[index]["group"], metric) for index in np.flatnonzero(best)}

    rows = []
    for member in members:
        metric = member["metric"]
        mean, low, high = (_number(member[k], decimals[metric]) for k in ("mean", "low", "high"))
        labels = [*(_label(member[column]) for column in varying), metric, str(member["n"])]
        mean_entry = Entry(mean, (member["group"], metric) in bold, _flawed(member))
        rows.append([*map(Entry, labels), mean_entry, Entry(low), Entry(high)])
    notes = ["Means over seeds, with 95% intervals."]
    if bold:
        notes.append(BOLD.format(f"at the same {', '.join(['metric', *map(name_of, apart)])}"))
    ours = ["metric", "n", "mean", "low", "high"]
    header = [column if name_of(column) in ours else name_of(column) for column in varying]
    notes += _notes(selection, members, list(decimals))
    return PrintedTable(grid.name, header + ours, len(varying) + 1, rows, notes)


def _incomparable(grid: Description, groups: pl.DataFrame) -> list[str]:
    """The columns on which rows must agree to compete for the best."""
    compared = [*(name for view in grid.views for name in view.baseline), "algorithm"]
    contest = next((column_of(name) for name in compared if column_of(name) in groups), None)
    if contest is None:
        return [PARAM + name for name in grid.workload.eval_only if PARAM + name in groups]
    return [column for column in dividing(groups, [contest]) if not groups[column].has_nulls()]


def _notes(selection: Selection, members: list[Row], metrics: Sequence[str | None]) -> list[str]:
    notes = []
    if any(member["n"] == 1 for member in members):
        notes.append("One seed gives no interval.")
    if flaws := [text for flaw, text in _FLAWS.items() if any(member[flaw] for member in members)]:
        notes.append(f"†: has {', or '.join(flaws)}.")
    notes.append(f"Selection rule: {selection.name}.")
    if selection.peeks():
        notes.append("It peeks at the target.")
    elif peeked := [metric for metric in metrics if metric and selection.peeks(metric)]:
        notes.append(f"It peeks at {', '.join(peeked)}, which is therefore optimistic.")
    return [*notes, *selection.notes, *selection.grid.notes]


def _split(members: list[Row], columns: Sequence[str]) -> dict[tuple[Any, ...], list[Row]]:
    parts: dict[tuple[Any, ...], list[Row]] = {}
    for member in members:
        parts.setdefault(tuple(member[column] for column in columns), []).append(member)
    return parts


def _lost_seeds(group: Row) -> bool:
    return bool(group.get("nan") or group.get("failed"))


def _flawed(group: Row) -> bool:
    return any(group.get(flaw) for flaw in _FLAWS)


def _label(value: str | None) -> str:
    return "–" if value is None else value_label(value)


def _decimals(members: list[Row]) -> int:
    """Enough for three digits of a typical mean, and one of a typical half-width."""
    means = [abs(member["mean"]) for member in members if member["mean"]]
    widths = [member["high"] - member["mean"] for member in members if member["high"] is not None]
    wanted = [0]
    for digits, sizes in ((3, means), (1, widths)):
        if sizes and 1e-9 < (typical := sorted(sizes)[len(sizes) // 2]) < math.inf:
            wanted.append(digits - 1 - math.floor(math.log10(typical)))
    return min(max(wanted), 6)


def _number(value: float | None, decimals: int) -> str:
    if value is None or math.isnan(value):
        return "–"
    fits = value == 0 or 0.5 * 10**-decimals < abs(value) < 1e9
    return f"{value or 0:.{decimals}f}" if fits else f"{value:.2g}"


def _mean_and_width(group: Row, decimals: int) -> str:
    mean = _number(group.get("mean"), decimals)
    if group.get("high") is None or math.isnan(group["high"]):
        return mean
    width = group["high"] - group["mean"]
    # Equal values leave a width that is only rounding error.
    return f"{mean} ± {_number(width * (width > 1e-12 * abs(group['mean'])), decimals)}"

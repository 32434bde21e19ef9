"""Published values from a view's CSV file, matched to our groups."""

from __future__ import annotations

import contextlib
import json
import math
import re
import statistics
from collections import defaultdict
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.study import Study
from orchestrator.csv_table import WANDB_COLUMNS, Line, Table, TableError, read_table
from orchestrator.description import View, param_names
from orchestrator.grid.columns import column_of
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.report.scene import Group, Scene

_SOURCES = "sources"
_OWN_COLUMNS = ("spread", "selection", "seed")
_REMARKS = ("source", "paper", "reference", "citation", "notes", "comments", "remarks")
"""Columns for the file's own readers."""


@dataclass(frozen=True)
class Value:
    """One published number."""

    settings: dict[str, str]
    """By column of the groups, as the file writes them."""
    mean: float
    spread: float | None

    def __str__(self) -> str:
        return f"{self.mean:g}" + (f" ± {self.spread:g}" if self.spread else "")


@dataclass(frozen=True)
class Published:
    """The values of one file, or why there are none."""

    label: str = ""
    values: list[Value] = field(default_factory=list)
    problem: str = ""
    constants: dict[str, float | str] = field(default_factory=dict)
    """Our one value in each column where the file may have others."""

    def of(
        self, group: Group, *free: Axis | None, instead: Mapping[str, float | str] = {}
    ) -> list[Value]:
        """The values with this group's settings, on every axis but the `free` ones.

        With `instead`, only those that have these `comparable` values in place of the group's.
        """
        if not self.values:
            return []
        own = {column: comparable_to(value) for column, value in group.values.items() if value}
        skipped = {axis.column for axis in free if axis}
        ours = {c: v for c, v in {**self.constants, **own, **instead}.items() if c not in skipped}
        return [
            value
            for value in self.values
            if value.settings.keys() >= instead.keys()
            if all(ours[c] == comparable(text) for c, text in value.settings.items() if c in ours)
        ]


def published_for(scene: Scene) -> Published:
    study, view, metric = scene.study, scene.view, scene.metric
    if view.published is None:
        return Published()
    return study.once(
        ("published", repr(view), metric), lambda: read_published(study, view, metric)
    )


def read_published(study: Study, view: View, metric: str) -> Published:
    """A file that cannot be used costs the report only its values, and `problem` says why."""
    path = Path(study.results.grid.path or "").parent / (view.published or "")
    try:
        if not path.is_file():
            raise TableError("it is missing. `published` is relative to the grid's folder")
        return _read(path, study, view, metric)
    except TableError as error:
        return Published(problem=f"No published values are shown. {path}: {error}.")


def _read(path: Path, study: Study, view: View, metric: str) -> Published:
    # Tables and curves show the methods that this grid did not run, even if it ran only one.
    listed = view.down if view.kind in ("table", "curve") else ()
    params = list(dict.fromkeys([*listed, *param_names(study.selection.cells), "case"]))
    table = read_table(path, [metric, *params, *_OWN_COLUMNS])
    numbers = table.column(metric)
    if numbers is None:
        raise TableError(f'it has no column "{metric}", only {", ".join(table.columns)}')
    columns = _parameter_columns(table, params)
    _refuse_strays(table, study, params, columns)
    lines = [line for line in table.lines if numbers in line.cells and not table.unfinished(line)]
    lines = [line for line in lines if not table.sums_up_seeds(line, table.column("seed"))]
    lists = {column for column in columns.values() if table.has_lists(column, [numbers])}
    lines, label = _of_one_rule(table, lines, study.selection.name)

    axes = {n: c for n, c in columns.items() if n in listed or column_of(n) in study.groups.columns}
    for name, column in columns.items():
        if column_of(name) in study.averaged_over:
            lines = [line for line in lines if column not in line.cells]
            if not lines:
                raise TableError(f"it has values for each {name}, but the view averages over it")
        elif name not in axes and (constant := study.constant(name)) is not None:
            lines = [
                line
                for line in lines
                if column not in line.cells
                or _identity(name, _setting(table, line, column, lists))
                == _identity(name, _as_typed(constant))
            ]
    if not lines:
        raise TableError("it has no row with this grid's parameters")

    groups: defaultdict[tuple[Any, ...], list[tuple[Line, Value]]] = defaultdict(list)
    # A value has one spelling however often the file changes it, and a set of sources has ours.
    sources = study.groups.get_column(column_of(_SOURCES), default=pl.Series()).drop_nulls()
    spellings = {_identity(_SOURCES, text): text for text in map(value_label, sources.unique())}
    for line in lines:
        given = {n: _setting(table, line, c, lists) for n, c in axes.items() if c in line.cells}
        settings = {
            column_of(n): spellings.setdefault(_identity(n, t), t) for n, t in given.items()
        }
        value = Value(settings, *_mean_and_spread(table, line, numbers))
        groups[tuple(settings.items())].append((line, value))
    values = [_over_seeds(table, group) for group in groups.values()]
    if view.percent and metric == view.y:
        marked = all("%" in line.cells[numbers] for line in lines)
        ours = study.summary(metric).select(pl.col("mean").abs().median()).item()
        values = _as_percentages(values, marked, ours)
    constants = {column_of(name): study.constant(name) for name in listed}
    return Published(label, values, "", {c: comparable_to(v) for c, v in constants.items() if v})


def _identity(name: str, text: str) -> Hashable:
    """The same for all spellings of a value. Sources are a set, but other lists have an order."""
    value = comparable(text)
    return name, frozenset(re.findall(r"[^\[\], +]+", str(value))) if name == _SOURCES else value


def _parameter_columns(table: Table, params: list[str]) -> dict[str, str]:
    """The column of each parameter that has one. `n` and `N` may both be parameters."""
    found = {name: table.column(name) for name in params}
    return {n: c for n, c in found.items() if c is not None and (c == n or c not in params)}


def _refuse_strays(table: Table, study: Study, params: list[str], columns: dict[str, str]) -> None:
    """A misspelt parameter would put its rows' numbers under every value of the real one."""
    known = [*study.selection.logged, *_OWN_COLUMNS, *_REMARKS]
    known += [name.removesuffix("s") for name in _REMARKS]
    if table.is_wandb_export:
        varying = [name for name in params if column_of(name) in study.groups.columns]
        if columns.keys() >= set(varying):
            # It has a column for all of a run's config and summary.
            return
        known += WANDB_COLUMNS
    named = {*columns.values(), *map(table.column, known)}
    for column in table.columns:
        if column not in named:
            unused = [name for name in params if name not in columns and name != "case"]
            raise TableError(
                f'its column "{column}" is no parameter or metric of this grid'
                f"{did_you_mean(column, [*unused, 'spread'])} Rename it or delete it. The "
                f"parameters that have no column are: {', '.join(unused) or 'none'}"
            )


def _of_one_rule(table: Table, lines: list[Line], ours: str) -> tuple[list[Line], str]:
    """The lines of our selection rule or else of the file's first, and a label that says which."""
    column = table.column("selection") or ""
    rules = [line.cells[column].lower() for line in lines if column in line.cells]
    if not rules:
        return lines, "published"
    rule = ours if ours in rules else next(filter(ours.lower().startswith, rules), rules[0])
    return [x for x in lines if x.cells.get(column, "").lower() == rule], f"published ({rule})"


def _setting(table: Table, line: Line, column: str, lists: set[str]) -> str:
    """As the file writes it, but with a decimal point, and a list in brackets."""
    text = line.cells[column]
    if column in lists:
        return f"[{text}]" if re.fullmatch(r"[\d. ]+(,[\d. ]+)+", text) else text
    number = table.number(line, column) if "," in text or not text.isascii() else None
    return text if number is None else f"{number:.15g}"


def _mean_and_spread(table: Table, line: Line, column: str) -> tuple[float, float | None]:
    def number(column: str, text: str) -> float:
        found = table.number(line, column, text)
        if found is None or not math.isfinite(found):
            raise TableError(f'line {line.number}: "{text}" in the column {column} is no number')
        return found

    mean, _, spread = line.cells[column].partition("±")
    if spread:
        # The sign in 86.2 ± 0.3% is meant for both.
        unit = "%" if "%" in mean + spread else ""
        mean, spread = (part.replace("%", "").strip() + unit for part in (mean, spread))
        return number(column, mean), number(column, spread)
    spreads = table.column("spread") or ""
    spread = line.cells.get(spreads, "").removeprefix("±")
    if "%" in mean and spread and "%" not in spread:
        raise TableError(f"line {line.number}: write % after both the value and its spread")
    return number(column, mean), number(spreads, spread) if spread else None


def _over_seeds(table: Table, group: list[tuple[Line, Value]]) -> Value:
    """A group's one value, or the mean of its runs if each has another seed."""
    (first, value), *others = group
    if all((other.mean, other.spread) == (value.mean, value.spread) for _, other in others):
        return value
    seeds = {line.cells.get(table.column("seed") or "") for line, _ in group}
    if len(seeds - {None}) < len(group):
        raise TableError(
            f"it has several rows for one group, such as lines {first.number} and "
            f"{others[0][0].number}. Keep one, or give each another `seed` to have their mean"
        )
    return Value(value.settings, statistics.fmean(each.mean for _, each in group), None)


def _as_percentages(values: list[Value], marked: bool, ours: float | None) -> list[Value]:
    """Papers print percentages, and workloads log fractions. A file may hold either.

    `ours` is the typical percentage of our own. Beside an error of 0.6%, 0.5 is hardly 50%.
    """
    fractions = [abs(value.mean) for value in values if abs(value.mean) <= 1]
    others = [abs(value.mean) for value in values if abs(value.mean) > 1]
    if not (marked or others) and ours is not None and ours < 10 * statistics.median(fractions):
        raise TableError(
            f"beside this grid's {ours:.2g}%, {max(fractions):g} could be a fraction or a "
            "percentage. Write each value as a percentage, with % after it"
        )
    if marked or not others:
        return [Value(v.settings, 100 * v.mean, v.spread and 100 * v.spread) for v in values]
    if any(fractions) and min(others) > 10 * max(fractions):
        raise TableError(
            f"{max(fractions):g} looks like a fraction and {min(others):g} like a percentage. "
            "Write all values in one unit, or put % after each"
        )
    return values


def comparable_to(encoded: str) -> float | str:
    """`comparable`, for one of our own values."""
    return comparable(_as_typed(encoded))


def _as_typed(encoded: str) -> str:
    return value_label(encoded) if encoded[0] in '"[' else encoded


@cache
def comparable(text: str) -> float | str:
    """So that 1e-3 is 0.001, [0,30.0] is [0, 30], and OfficeHome is office_home."""
    try:
        return float(text.replace("∞", "inf"))
    except ValueError:
        with contextlib.suppress(json.JSONDecodeError):
            text = value_label(text)
        return re.sub(r"(?<=[^\W\d])[-_ ](?=[^\W\d])", "", text.casefold())

"""Published values from a view's CSV file, matched to our groups."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from orchestrator.analysis.labels import value_label
from orchestrator.grid.columns import column_of
from orchestrator.report.axes import Axis
from orchestrator.report.scene import Group, Scene
from orchestrator.report.study import Study


@dataclass(frozen=True)
class Value:
    settings: dict[str, float | str]
    """By column of the groups."""
    mean: float
    spread: float | None

    def __str__(self) -> str:
        return f"{self.mean:g}" + (f" ± {self.spread:g}" if self.spread else "")


@dataclass(frozen=True)
class Published:
    label: str = ""
    values: list[Value] = field(default_factory=list)
    problem: str = ""

    def of(self, group: Group, along: Axis | None = None) -> list[Value]:
        """The values with this group's settings, on every axis but `along`."""
        free = along.column if along else None
        ours = {c: _comparable(value_label(v)) for c, v in group.values.items() if v and c != free}
        return [
            value
            for value in self.values
            if all(ours.get(column, theirs) == theirs for column, theirs in value.settings.items())
        ]


def published_for(scene: Scene) -> Published:
    study, name, metric = scene.study, scene.view.published, scene.metric
    if name is None:
        return Published()
    return study.once(("published", name, metric), lambda: read_published(study, name, metric))


def read_published(study: Study, name: str, metric: str) -> Published:
    """A file that cannot be used costs the report only its values, and `problem` says why."""
    path = Path(study.results.grid.path or "").parent / name

    def refuse(reason: str) -> Published:
        return Published(problem=f"No published values are shown: {path} {reason}")

    if not path.is_file():
        return refuse("is missing. `published` is relative to the grid's folder.")
    try:
        table = pl.read_csv(path.read_bytes(), infer_schema=False)
        if metric not in table.columns:
            return refuse(f'has no column "{metric}", only {", ".join(table.columns)}.')
        numbers = [column for column in (metric, "spread") if column in table.columns]
        table = table.with_columns(pl.all().str.strip_chars()).cast(
            dict.fromkeys(numbers, pl.Float64)
        )
    except (OSError, pl.exceptions.PolarsError) as error:
        return refuse(f"cannot be read: {str(error).splitlines()[0]}")

    label = "published"
    table = table.drop_nulls(metric)
    if "selection" in table.columns and (rules := table["selection"].drop_nulls().to_list()):
        ours = study.selection.name
        rule = ours if ours in rules else next(filter(ours.startswith, rules), rules[0])
        table, label = table.filter(pl.col("selection") == rule), f"published ({rule})"
    for column in table.columns:
        if (constant := study.constant(column)) is not None:
            wanted = _comparable(value_label(constant))
            table = table.filter([v is None or _comparable(v) == wanted for v in table[column]])
    axes = [column for column in table.columns if column_of(column) in study.groups.columns]
    if table.is_empty():
        return refuse("has no row with this grid's parameters.")
    if table.height > (table.n_unique(axes) if axes else 1):
        return refuse("has several rows for one group. Name its columns after parameters.")
    values = [
        Value(
            {column_of(c): _comparable(row[c]) for c in axes if row[c]},
            row[metric],
            row.get("spread"),
        )
        for row in table.iter_rows(named=True)
    ]
    return Published(label, values)


def _comparable(text: str) -> float | str:
    """So that 1e-3 is 0.001, and [0,30.0] is [0, 30]."""
    try:
        return float(text.replace("∞", "inf"))
    except ValueError:
        try:
            return value_label(text)
        except json.JSONDecodeError:
            return text

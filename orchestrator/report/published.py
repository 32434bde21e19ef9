"""Published values from a view's CSV file, matched to our groups."""

from __future__ import annotations

import contextlib
import json
import re
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.study import Study
from orchestrator.description import View
from orchestrator.grid.columns import column_of
from orchestrator.report.scene import Group, Scene


@dataclass(frozen=True)
class Value:
    settings: dict[str, str]
    """By column of the groups, as the file writes them."""
    mean: float
    spread: float | None

    def __str__(self) -> str:
        return f"{self.mean:g}" + (f" ± {self.spread:g}" if self.spread else "")


@dataclass(frozen=True)
class Published:
    label: str = ""
    values: list[Value] = field(default_factory=list)
    problem: str = ""

    def of(self, group: Group, *free: Axis) -> list[Value]:
        """The values with this group's settings, on every axis but the `free` ones."""
        if not self.values:
            return []
        skipped = {axis.column for axis in free}
        ours = {c: _ours(v) for c, v in group.values.items() if v and c not in skipped}
        return [
            value
            for value in self.values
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

    def refuse(reason: str) -> Published:
        return Published(problem=f"No published values are shown: {path} {reason}")

    if not path.is_file():
        return refuse("is missing. `published` is relative to the grid's folder.")
    try:
        table = pl.read_csv(path.read_bytes(), infer_schema=False)
        if metric not in table.columns:
            return refuse(f'has no column "{metric}", only {", ".join(table.columns)}.')
    except (OSError, pl.exceptions.PolarsError) as error:
        return refuse(f"cannot be read: {str(error).splitlines()[0]}")
    rows = [{name: (text or "").strip() for name, text in row.items()} for row in table.to_dicts()]
    rows = [row for row in rows if row[metric]]

    label = "published"
    if rules := [rule for row in rows if (rule := row.get("selection"))]:
        ours = study.selection.name
        rule = ours if ours in rules else next(filter(ours.startswith, rules), rules[0])
        rows, label = [row for row in rows if row["selection"] == rule], f"published ({rule})"
    # A table quotes the rows that this grid did not run, even if it ran only one.
    listed = view.down if view.kind == "table" else ()
    axes = [c for c in table.columns if c in listed or column_of(c) in study.groups.columns]
    for column in table.columns:
        if column_of(column) in study.averaged_over:
            rows = [row for row in rows if not row[column]]
            if not rows:
                return refuse(f"has values for each {column}, but the view averages over it.")
        elif column not in axes and (constant := study.constant(column)) is not None:
            rows = [r for r in rows if not r[column] or comparable(r[column]) == _ours(constant)]
    if not rows:
        return refuse("has no row with this grid's parameters.")
    if len(rows) > len({tuple(comparable(row[column]) for column in axes) for row in rows}):
        return refuse("has several rows for one group. Name its columns after parameters.")
    try:
        numbers = [
            (float(r[metric]), float(r["spread"]) if r.get("spread") else None) for r in rows
        ]
    except ValueError as error:
        return refuse(f"cannot be read: {error}")
    # Papers print percentages, and workloads log fractions. A file may hold either.
    are_fractions = all(abs(mean) <= 1 for mean, _ in numbers)
    scale = 100 if view.percent and metric == view.y and are_fractions else 1
    values = [
        Value(
            {column_of(c): row[c] for c in axes if row[c]}, scale * mean, spread and scale * spread
        )
        for row, (mean, spread) in zip(rows, numbers, strict=True)
    ]
    return Published(label, values)


def _ours(encoded: str) -> float | str:
    return comparable(value_label(encoded) if encoded[0] in '"[' else encoded)


@cache
def comparable(text: str) -> float | str:
    """So that 1e-3 is 0.001, [0,30.0] is [0, 30], and OfficeHome is office_home."""
    try:
        return float(text.replace("∞", "inf"))
    except ValueError:
        with contextlib.suppress(json.JSONDecodeError):
            text = value_label(text)
        return re.sub(r"(?<=[^\W\d])[-_ ](?=[^\W\d])", "", text.casefold())

"""An axis of the grid as the report shows it: its values' order, labels and colours."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeVar

import polars as pl
from plotly.colors import sample_colorscale

from orchestrator.analysis.labels import value_label
from orchestrator.grid.columns import name_of

T = TypeVar("T")

# Okabe and Ito's colours without their pale yellow, then some of Paul Tol's muted ones.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"),
    *("#222222", "#882255", "#999933", "#332288", "#888888", "#44aa99"),
)
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon", "star")


@dataclass(frozen=True)
class Axis:
    """Values are encoded, as in the table of cells. None: the cell ignores the parameter."""

    column: str
    ranks: dict[str | None, int]
    numeric: bool
    is_size: bool
    """Whole numbers that span several doublings, as amounts of data do."""

    @property
    def name(self) -> str:
        return name_of(self.column)

    def setting(self, value: str | None) -> str:
        return setting_text(self.column, value)

    def colour(self, value: str | None) -> str:
        rank = self.ranks[value]
        if self.is_size or (self.numeric and len(self.ranks) > len(COLOURS)):
            # The last of the scale is too pale for white paper.
            shade = 0.85 * rank / (len(self.ranks) - 1)
            [channels] = sample_colorscale("Viridis", [shade], colortype="tuple")
            return "#" + bytes(round(255 * channel) for channel in channels).hex()
        return COLOURS[rank % len(COLOURS)]

    def symbol(self, value: str | None) -> str:
        return SYMBOLS[self.ranks[value] % len(SYMBOLS)]


def setting_text(column: str, value: str | None) -> str:
    if value is None:
        return f"no {name_of(column)}"
    return value_label(value) if column == "case" else f"{name_of(column)} = {value_label(value)}"


def read_axis(column: pl.Series, evaluation_only: bool) -> Axis:
    """Numbers rise, and other values keep the grid's order."""
    values: list[str] = column.drop_nulls().unique(maintain_order=True).to_list()
    decoded = json.loads(f"[{','.join(values)}]")
    numeric = all(type(v) in (int, float) and math.isfinite(v) for v in decoded)
    if numeric:
        values.sort(key=float)
    is_size = (
        numeric
        and not evaluation_only
        and len(values) > 2
        and all(v == int(v) for v in decoded)
        and 0 < 8 * min(decoded) <= max(decoded)
    )
    ordered = [*values, None] if column.has_nulls() else values
    return Axis(column.name, {v: rank for rank, v in enumerate(ordered)}, numeric, is_size)


def suits_log(values: Sequence[float]) -> bool:
    """Whether rising values lie more evenly on a log scale than on a linear one."""
    if len(values) < 3 or values[0] <= 0 or values[-1] < 4 * values[0]:
        return False

    def widest_gap(points: Sequence[float]) -> float:
        gaps = (points[i + 1] - points[i] for i in range(len(points) - 1))
        return max(gaps) / (points[-1] - points[0])

    return widest_gap([math.log(value) for value in values]) < widest_gap(values)


def evenly(items: Sequence[T], most: int) -> list[T]:
    """At most so many items, with the first and the last among them."""
    if len(items) <= most:
        return list(items)
    return [items[round(i * (len(items) - 1) / (most - 1))] for i in range(most)]

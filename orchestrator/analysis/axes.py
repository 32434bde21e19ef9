"""An axis of the grid: the order of its values, and whether they are numbers."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from orchestrator.analysis.labels import Labels
from orchestrator.grid.columns import name_of


@dataclass(frozen=True)
class Axis:
    """Values are encoded, as in the table of cells. None: the cell ignores the parameter."""

    column: str
    ranks: dict[str | None, int]
    numeric: bool
    is_size: bool
    """Whole numbers that span several doublings, as amounts of data do."""
    labels: Labels

    @property
    def name(self) -> str:
        return name_of(self.column)

    @property
    def label(self) -> str:
        return self.labels.axis(self.column)

    def text(self, value: str | None) -> str:
        return self.labels.value(self.column, value)

    def setting(self, value: str | None) -> str:
        return self.labels.setting(self.column, value)


def are_numbers(values: Iterable[str]) -> bool:
    decoded = json.loads(f"[{','.join(values)}]")
    return all(type(value) in (int, float) and math.isfinite(value) for value in decoded)


def read_axis(column: pl.Series, evaluation_only: bool, labels: Labels) -> Axis:
    """Numbers rise, and other values keep the grid's order."""
    values: list[str] = column.drop_nulls().unique(maintain_order=True).to_list()
    decoded = json.loads(f"[{','.join(values)}]")
    numeric = are_numbers(values)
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
    return Axis(column.name, {v: rank for rank, v in enumerate(ordered)}, numeric, is_size, labels)

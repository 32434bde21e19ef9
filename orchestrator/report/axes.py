"""How the values of an axis are drawn: their colours, their scale, and which of many."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TypeVar

from plotly.colors import sample_colorscale

from orchestrator.analysis.axes import Axis

T = TypeVar("T")

# Okabe and Ito's colours without their pale yellow, then some of Paul Tol's muted ones.
COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9"),
    *("#222222", "#882255", "#999933", "#332288", "#888888", "#44aa99"),
)
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "triangle-down", "pentagon", "star")


def colour_of(axis: Axis, value: str | None) -> str:
    rank = axis.ranks[value]
    if axis.is_size or (axis.numeric and len(axis.ranks) > len(COLOURS)):
        # The last of the scale is too pale for white paper.
        shade = 0.85 * rank / (len(axis.ranks) - 1)
        [channels] = sample_colorscale("Viridis", [shade], colortype="tuple")
        return "#" + bytes(round(255 * channel) for channel in channels).hex()
    return COLOURS[rank % len(COLOURS)]


def symbol_of(axis: Axis, value: str | None) -> str:
    return SYMBOLS[axis.ranks[value] % len(SYMBOLS)]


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

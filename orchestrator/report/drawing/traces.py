"""Plotly traces that several figures draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from orchestrator.report.drawing.canvas import (
    INK,
    Trace,
    coordinates,
    literal,
    translucent,
    wrapped,
)
from orchestrator.report.scene import Series

Numbers = Sequence[float | None]

MOST_SEED_POINTS = 6000
"""In one figure."""


def scatter(
    series: Series, x: Numbers, y: Numbers, hover: Sequence[str] = (), **style: Any
) -> Trace:
    """All traces of a series hide together when its legend entry is clicked."""
    labels = {"hoverinfo": "text", "hovertext": list(hover)} if hover else {"hoverinfo": "skip"}
    group = literal(series.label) or "all"
    return {"x": coordinates(x), "y": coordinates(y), "legendgroup": group, **labels, **style}


def named(series: Series) -> dict[str, str]:
    return {"name": wrapped(series.label, 32)} if series.label else {}


def marker(series: Series, size: int) -> dict[str, Any]:
    outline = {"color": series.colour, "width": 1.5}
    return {"symbol": series.symbol, "size": size, "color": series.colour, "line": outline}


def line(series: Series) -> dict[str, Any]:
    return {"color": series.colour, "width": 2.2, "dash": "dot" if series.note else "solid"}


def legend_key(label: str, **style: Any) -> Trace:
    """An entry after the colours, for a style that means the same in all of them."""
    return {"x": [None], "y": [None], "name": wrapped(label, 28), "legendrank": 2000, **style}


def note_keys(series: Sequence[Series]) -> list[Trace]:
    dotted = {"color": INK, "width": 2.2, "dash": "dot"}
    return [legend_key(each.note, mode="lines", line=dotted) for each in series if each.note]


def bars(series: Series, means: Numbers, highs: Numbers) -> dict[str, Any]:
    pairs = zip(means, highs, strict=True)
    lengths = [None if mean is None or high is None else high - mean for mean, high in pairs]
    return {"array": coordinates(lengths), "color": series.colour, "thickness": 1.6, "width": 4}


def band(series: Series, x: Sequence[float], low: Numbers, high: Numbers, among: int) -> Trace:
    """One outline for each run of points that have an interval, so a gap stays a gap.

    The more bands it lies `among`, the paler it is.
    """
    outline: list[tuple[float | None, float | None]] = []
    run: list[tuple[float, float, float]] = []
    for at, bottom, top in zip(
        [*x, 0], [*coordinates(low), None], [*coordinates(high), None], strict=True
    ):
        if bottom is not None and top is not None:
            run.append((at, bottom, top))
        elif run:
            outline += [(p[0], p[2]) for p in run] + [(p[0], p[1]) for p in reversed(run)]
            outline.append((None, None))
            run = []
    return scatter(
        series,
        [point[0] for point in outline],
        [point[1] for point in outline],
        mode="lines",
        fill="toself",
        fillcolor=translucent(series.colour, round(min(0.15, 0.6 / among), 2)),
        line={"width": 0.5, "color": translucent(series.colour, 0.2)},
    )


def seed_points(series: Series, x: Numbers, y: Numbers, hover: Sequence[str] = ()) -> Trace:
    """Hidden until the page's checkbox asks for them."""
    marker = {"color": series.colour, "size": 5, "opacity": 0.5}
    return scatter(series, x, y, hover, mode="markers", marker=marker, meta="seeds")

"""Plotly traces that several figures draw."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from orchestrator.report.canvas import Trace, coordinates, literal, translucent, wrapped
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
    return {"name": wrapped(series.label, 28)} if series.label else {}


def markers(series: Series, hollow: Sequence[bool]) -> dict[str, Any]:
    return {
        "symbol": series.symbol,
        "size": 8 if len(hollow) < 25 else 4,
        "color": ["white" if each else series.colour for each in hollow]
        if any(hollow)
        else series.colour,
        "line": {"color": series.colour, "width": 1.5},
    }


def bars(series: Series, means: Numbers, highs: Numbers) -> dict[str, Any]:
    pairs = zip(means, highs, strict=True)
    lengths = [None if mean is None or high is None else high - mean for mean, high in pairs]
    return {"array": coordinates(lengths), "color": series.colour, "thickness": 1.6, "width": 4}


def band(series: Series, x: Sequence[float], low: Numbers, high: Numbers) -> Trace:
    """One outline for each run of points that have an interval, so a gap stays a gap."""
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
        fillcolor=translucent(series.colour, 0.14),
        line={"width": 0.5, "color": translucent(series.colour, 0.2)},
    )


def seed_points(series: Series, x: Numbers, y: Numbers, hover: Sequence[str] = ()) -> Trace:
    """Hidden until the page's checkbox asks for them."""
    marker = {"color": series.colour, "size": 5, "opacity": 0.5}
    return scatter(series, x, y, hover, mode="markers", marker=marker, meta="seeds")

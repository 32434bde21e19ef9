"""Plotly traces that several figures draw."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.analysis.stats.samples import Floats
from orchestrator.report.drawing.canvas import (
    ALARM,
    INK,
    Trace,
    coordinates,
    literal,
    translucent,
    wrapped,
)
from orchestrator.report.group_means import MARK
from orchestrator.report.scene import Series

Numbers = Sequence[float | None]

MOST_SEED_POINTS = 6000
"""In one figure."""
MEAN_SIZE = 6
"""Of the markers under the pointer, plotly labels the smallest, counting none as under 6 pixels."""


PLAIN = Series.nth(0)
DIVERGED = {"symbol": "x-thin", "size": 10, "line": {"color": ALARM, "width": 2.5}}
"""Marks the last number of a curve."""


class Dot(NamedTuple):
    at: int
    estimate: Estimate
    by_seed: Floats
    hover: str
    filled: bool
    marked: bool = False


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
    outline = {"color": series.colour, "width": 2}
    return {"symbol": series.symbol, "size": size, "color": series.colour, "line": outline}


def line(series: Series) -> dict[str, Any]:
    return {"color": series.colour, "width": 2.2, "dash": "dot" if series.note else "solid"}


def legend_key(label: str, **style: Any) -> Trace:
    """An entry after the colours, for a style that means the same in all of them."""
    return {"x": [None], "y": [None], "name": wrapped(label, 28), "legendrank": 2000, **style}


def note_keys(series: Sequence[Series]) -> list[Trace]:
    dotted = {"color": INK, "width": 2.2, "dash": "dot"}
    return [legend_key(each.note, mode="lines", line=dotted) for each in series if each.note]


def bars(series: Series, estimates: Sequence[Estimate]) -> dict[str, Any]:
    lengths = coordinates(each.high - each.mean for each in estimates)
    return {"array": lengths, "color": series.colour, "thickness": 1.6, "width": 4}


def means(series: Series, x: Numbers, estimates: Sequence[Estimate], hover: Sequence[str]) -> Trace:
    """Markers with bars, under the series' name."""
    style = {"mode": "markers", "marker": marker(series, MEAN_SIZE), **named(series)}
    y = [each.mean for each in estimates]
    return scatter(series, x, y, hover, error_y=bars(series, estimates), **style)


def band(series: Series, x: Sequence[float], estimates: Sequence[Estimate], among: int) -> Trace:
    """One outline for each run of points that have an interval, so a gap stays a gap.

    The more bands it lies `among`, the paler it is.
    """
    across: list[float | None] = []
    up: list[float | None] = []
    points = zip(x, estimates, strict=True)
    for has_interval, run in groupby(points, lambda p: math.isfinite(p[1].high - p[1].low)):
        if has_interval:
            places, own = zip(*run, strict=True)
            across += [*places, *places[::-1], None]
            up += [*(each.high for each in own), *(each.low for each in own[::-1]), None]
    return scatter(
        series,
        across,
        up,
        mode="lines",
        fill="toself",
        fillcolor=translucent(series.colour, round(min(0.15, 0.6 / among), 2)),
        line={"width": 0.2, "color": translucent(series.colour, 0.6)},
        meta="band",
    )


def dots(series: Series, rows: Sequence[Dot]) -> list[Trace]:
    """Estimates along x, each on a row of its own: the seeds, and over them the means."""
    most = max(MOST_SEED_POINTS // max(len(rows), 50), 1)
    seeds = [(value, row.at) for row in rows for value in row.by_seed[:most].tolist()]
    fills = [series.colour if row.filled else "white" for row in rows]
    marks = scatter(
        series,
        [row.estimate.mean for row in rows],
        [row.at for row in rows],
        [row.hover for row in rows],
        mode="markers+text",
        text=[MARK if row.marked else "" for row in rows],
        textposition="bottom right",
        marker=marker(series, 9) | {"symbol": "circle", "color": fills},
        cliponaxis=False,
        error_x=bars(series, [row.estimate for row in rows]),
    )
    return [seed_points(series, [x for x, _ in seeds], [y for _, y in seeds]), marks]


def zero_line(rows: int) -> Trace:
    style = {"mode": "lines", "hoverinfo": "skip", "line": {"color": INK, "width": 1}}
    return {"x": [0, 0], "y": [-0.5, rows - 0.5], **style}


def seed_points(series: Series, x: Numbers, y: Numbers, hover: Sequence[str] = ()) -> Trace:
    """Hidden until the page's checkbox asks for them."""
    marker = {"color": series.colour, "size": MEAN_SIZE + 0.2, "opacity": 0.35}
    return scatter(series, x, y, hover, mode="markers", marker=marker, meta="seeds")

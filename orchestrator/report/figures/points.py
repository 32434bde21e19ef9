"""The scatter plots that a workload hands over with `Trial.points`, with each set's convex hull."""

from __future__ import annotations

import json
from typing import Any

import numpy as np
import polars as pl
from scipy.spatial import ConvexHull, QhullError

from orchestrator.analysis.labels import value_label
from orchestrator.analysis.stats.samples import Floats
from orchestrator.analysis.study import Study
from orchestrator.description import View, encode
from orchestrator.report.axes import evenly
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.drawing.panels import compose
from orchestrator.report.layout import Places
from orchestrator.report.scene import Kind, Scene, Series
from orchestrator.report.sheet import Sheet
from orchestrator.report.wording import joined

_MOST_POINTS = 2000
"""Of one set. Its hull is that of all."""
_CELLS_READ_FOR_NAMES = 200


def _first_seeds(study: Study) -> pl.DataFrame:
    """Each seed has an embedding of its own, so the points of several cannot be pooled."""
    having = pl.col("cell").is_in(list(study.results.points))
    return study.once(
        "points",
        lambda: (
            study.chosen.filter(having)
            .sort("seed", "row")
            .unique("group", keep="first", maintain_order=True)
        ),
    )


def _names(study: Study) -> list[str]:
    cells = evenly(_first_seeds(study)["cell"].to_list(), _CELLS_READ_FOR_NAMES)
    return sorted({name for cell in cells for name in json.loads(study.results.points[cell])})


def _groups(study: Study, view: View) -> pl.DataFrame:
    having = _first_seeds(study)["group"].implode()
    return study.matching(view.where).filter(pl.col("group").is_in(having))


def draw(scene: Scene) -> Sheet:
    firsts = {row["group"]: row for row in scene.own(_first_seeds(scene.study)).to_dicts()}
    panels = []
    for panel in scene.panels:
        first = firsts[panel.groups[0].id]
        if table := json.loads(scene.study.results.points[first["cell"]]).get(scene.metric):
            panels.append((joined([panel.title, f"seed {first['seed']}"]), _sets(table)))
    if not panels:
        return Sheet(caption=[f"No group here has the points {scene.metric_label}."])
    labels = sorted({label for _, sets in panels for label in sets})
    drawn = [
        (
            title,
            [trace for label, points in sets.items() for trace in _scatter(labels, label, points)],
        )
        for title, sets in panels
    ]
    plot = compose(drawn, {}, {}, common_scales=False)
    caption = ["The points of each group's first seed. Outlines are convex hulls."]
    if any(len(points) > _MOST_POINTS for _, sets in panels for points in sets.values()):
        caption.append(f"Left out: all but {_MOST_POINTS:,} points of a set. Its hull covers all.")
    return Sheet(plot, caption)


def _sets(table: dict[str, list[Any]]) -> dict[str, Floats]:
    """[points, 2] by label. What is not a finite number is no point."""
    columns = [pl.Series(table[name], dtype=pl.Float64, strict=False).to_numpy() for name in "xy"]
    points = np.column_stack(columns)
    labels = np.array(
        [value_label(encode(v)) for v in table.get("group", [])] or [""] * len(points)
    )
    finite = np.isfinite(points).all(axis=1)
    return {str(label): points[finite & (labels == label)] for label in dict.fromkeys(labels)}


def _scatter(labels: list[str], label: str, points: Floats) -> list[Trace]:
    series = Series.nth(labels.index(label), label)
    x, y = points[evenly(range(len(points)), _MOST_POINTS)].T.tolist()
    marker = {"color": series.colour, "symbol": series.symbol, "size": 5, "opacity": 0.65}
    dots = traces.scatter(series, x, y, mode="markers", marker=marker, **traces.named(series))
    place = "x = %{x:.4g}, y = %{y:.4g}<extra></extra>"
    dots |= {
        "hoverinfo": "all",
        "hovertemplate": f"{canvas.literal(label)}<br>{place}" if label else place,
    }
    try:
        corners = ConvexHull(points).vertices
    except (QhullError, ValueError):
        # Fewer than three points, or all on one line.
        return [dots]
    x, y = points[[*corners, corners[0]]].T.tolist()
    fill = {"fill": "toself", "fillcolor": canvas.translucent(series.colour, 0.07)}
    line = {"color": series.colour, "width": 1.6}
    return [traces.scatter(series, x, y, mode="lines", line=line, **fill), dots]


POINTS = Kind(
    "points",
    draw,
    lambda scene: f"{scene.metric_label}, as points",
    Places(x=0, series=0, panels=6, slices=12),
    metrics=_names,
    groups=_groups,
    reads_selection=False,
)

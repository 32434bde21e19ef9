"""Means against one axis: curves with bands along numbers, and points with bars along names."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.stats import scaling
from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.grid.columns import column_of
from orchestrator.report.axes import suits_log
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.findings import summary, trend_findings
from orchestrator.report.findings.fit_numbers import jackknife_note
from orchestrator.report.layout import CURVES
from orchestrator.report.published import Value, comparable, comparable_to, published_for
from orchestrator.report.scene import Kind, Panel, Scene, Series
from orchestrator.report.sheet import Fitted, Sheet
from orchestrator.report.wording import number

_EXTRAPOLATION = 4
_MOST_MARKERS = 30


@dataclass(frozen=True)
class _Frame:
    """Where values land in the figure."""

    along: Axis | None
    """The x axis, if it is one of numbers."""
    positions: dict[str | None, float]
    x: dict[str, Any]
    y: dict[str, Any]


def draw(scene: Scene) -> Sheet:
    frame, seeds = _frame(scene), _seeds_per_group(scene)
    curves: list[trend_findings.JudgedCurve] = []
    panels, has_crosses = [], False
    for panel in scene.panels:
        below: list[Trace] = []
        points: list[Trace] = []
        above: list[Trace] = []
        for series in panel.series:
            at = _positions(scene, frame, series)
            if frame.along:
                curves.append(trend_findings.judge(scene, frame.along, series))
                below += _law(scene, frame, curves[-1])
            band, means = _means(scene, frame, series, at)
            below += band
            points.append(_seeds(scene, series, at, seeds))
            above += [means, *_marked(scene, series, at)]
        crosses = _published(scene, frame, panel)
        below += crosses
        has_crosses |= bool(crosses)
        if frame.along:
            above += traces.note_keys(panel.series)
        panels.append(below + points + above)
    extrapolates = any(curve.claim.is_pinned for curve in curves)
    across = frame.x
    if extrapolates and across["type"] == "log":
        ticks = [*frame.positions.values(), max(frame.positions.values()) * _EXTRAPOLATION]
        across = across | canvas.numbered_ticks(ticks, True)
    plot = summary.in_panels(scene, panels, across, frame.y)

    intervals = f"{'Bands' if frame.along else 'Bars'} are {summary.INTERVALS}"
    caption = summary.caption(scene, intervals, "Open markers")
    caption += summary.unmet_scales(scene, frame.x, frame.y)
    if scene.view.goal is not None and frame.along is None:
        caption.append("`goal` has no answer, since it takes numbers along x.")
    if extrapolates:
        caption.append("Thin lines are fitted power laws, dashed where they extrapolate.")
    if has_crosses:
        caption.append("Crosses are published values.")
    elif published_for(scene).values:
        caption.append("None of the published values lies within this figure.")
    if seeds < max(each.n for each in scene.summaries.values()):
        caption.append(f"Left out: the points of all but each group's first {seeds} seeds.")
    tables = [summary.summary_table(scene)]
    if (x := frame.along) is None:
        findings = [summary.extremes(scene, panel.subject, panel.groups) for panel in scene.panels]
        return Sheet(plot, caption, tables, findings)
    if None in scene.values_on(x):
        caption.append(f"Groups without {x.label} are only in the numbers below.")
    findings = [trend_findings.trend_finding(scene, x, curve) for curve in curves]
    verdicts = [each for curve in curves for each in trend_findings.trend_verdicts(scene, x, curve)]
    tables.append(trend_findings.trend_table(scene, x, curves))
    fits = [fit for curve in curves for fit in _fits(x, curve)]
    return Sheet(plot, caption, tables, findings, verdicts, fits)


def _fits(x: Axis, curve: trend_findings.JudgedCurve) -> list[Fitted]:
    fit, subject = curve.claim.fit, curve.series.subject
    if not isinstance(fit, scaling.ScalingFit):
        return [Fitted(subject, "", None, fit.reason)] if fit else []
    bare = {f"a of {x.name}": fit.a, "error on the largest, fitted without it": fit.holdout_error}
    return [
        Fitted(subject, "floor", fit.floor, jackknife_note(fit.floor)),
        Fitted(subject, f"α of {x.name}", fit.alpha, jackknife_note(fit.alpha)),
        *(Fitted(subject, name, Estimate(fit.floor.n, value)) for name, value in bare.items()),
    ]


def _frame(scene: Scene) -> _Frame:
    axis, view, y = scene.layout.x, scene.view, summary.value_axis(scene)
    values = scene.values_on(axis)
    positions: dict[str | None, float] = {}
    if axis and axis.numeric:
        positions = {value: float(value) for value in values if value is not None}
    if axis is None or not positions:
        x = canvas.titled(axis.label if axis else "", **canvas.named_ticks(scene.labels_on(axis)))
        return _Frame(None, {value: i for i, value in enumerate(values)}, x, y)
    numbers = list(positions.values())
    log = suits_log(numbers) if view.log_x is None else view.log_x and numbers[0] > 0
    x = canvas.titled(axis.label, **canvas.numbered_ticks(numbers, log))
    return _Frame(axis, positions, x, y)


def _positions(scene: Scene, frame: _Frame, series: Series) -> dict[str, float]:
    """By group. Along names, series stand side by side."""
    colours = scene.values_on(scene.layout.series)
    rank = colours.index(series.groups[0].on(scene.layout.series)) - (len(colours) - 1) / 2
    shift = 0 if frame.along else rank * min(0.16, 0.7 / len(colours))
    placed = ((group.id, frame.positions.get(group.on(scene.layout.x))) for group in series.groups)
    return {group: at + shift for group, at in placed if at is not None}


def _means(
    scene: Scene, frame: _Frame, series: Series, at: dict[str, float]
) -> tuple[list[Trace], Trace]:
    x, summaries = list(at.values()), [scene.summaries[group] for group in at]
    hover = [summary.hover(scene, group) for group in series.groups if group.id in at]
    trace = traces.means(series, x, summaries, hover)
    if frame.along is None or len(x) < 2:
        return [], trace
    del trace["error_y"]
    # Markers crowd a long curve and slow the page, but a point between two gaps has no line.
    bare = len(x) > _MOST_MARKERS and all(each.n for each in summaries)
    line = {"mode": "lines" if bare else "lines+markers", "line": traces.line(series)}
    among = len(scene.values_on(scene.layout.series))
    return [traces.band(series, x, summaries, among)], trace | line


def _marked(scene: Scene, series: Series, at: dict[str, float]) -> list[Trace]:
    """Open markers, laid over those of the groups with a caveat."""
    groups = [group for group in at if scene.summaries[group].caveat]
    x, y = [at[group] for group in groups], [scene.summaries[group].mean for group in groups]
    hollow = traces.marker(series, 7) | {"color": "white"}
    return [traces.scatter(series, x, y, mode="markers", marker=hollow)] if groups else []


def _seeds_per_group(scene: Scene) -> int:
    return max(traces.MOST_SEED_POINTS // len(scene.groups), 1)


def _seeds(scene: Scene, series: Series, at: dict[str, float], most: int) -> Trace:
    rows = (
        scene.samples.filter(pl.col("group").is_in(list(at)), pl.col("value").is_finite())
        .group_by("group", maintain_order=True)
        .head(most)
        .select("group", "seed", "value")
        .rows()
    )
    settings = {group.id: canvas.literal(scene.setting(group)) for group in series.groups}
    hover = [f"{settings[group]}<br>seed {seed}: {number(value)}" for group, seed, value in rows]
    return traces.seed_points(series, [at[row[0]] for row in rows], [row[2] for row in rows], hover)


def _law(scene: Scene, frame: _Frame, curve: trend_findings.JudgedCurve) -> list[Trace]:
    fit = curve.claim.fit
    if not isinstance(fit, scaling.ScalingFit) or not curve.claim.is_pinned:
        return []
    end = fit.x[-1] * (_EXTRAPOLATION if frame.x["type"] == "log" else 1.3)
    lowest = min(scene.summaries[group.id].mean for group in curve.points)
    bottom = lowest / 3 if "type" in frame.y else 0 if lowest > 0 else -math.inf
    drawn = []
    for start, stop, dash in ((fit.x[0], fit.x[-1], "solid"), (fit.x[-1], end, "dash")):
        x = np.geomspace(start, stop, 16)
        y = scaling.band(fit, x)[0]
        y[y <= bottom] = np.nan
        line = {"color": curve.series.colour, "width": 1 if dash == "solid" else 1.6, "dash": dash}
        drawn.append(traces.scatter(curve.series, x.tolist(), y.tolist(), mode="lines", line=line))
    return drawn


def _published(scene: Scene, frame: _Frame, panel: Panel) -> list[Trace]:
    """In the colour of our series, or in a spare one for a method that the grid did not run."""
    published, x, colour = published_for(scene), scene.layout.x, scene.layout.series
    if not published.values:
        return []
    column = colour.column if colour else column_of(next(iter(scene.view.down), ""))
    drawn = []
    for series in panel.series:
        at = _positions(scene, frame, series)
        placed = [(at[group.id], group) for group in series.groups if group.id in at]
        found = [(position, value) for position, group in placed for value in published.of(group)]
        if frame.along:
            found = _within_ours(frame, published.of(series.groups[0], frame.along)) or found
        drawn += _crosses(scene, frame, series, found)

    ours = {comparable_to(value) for value in scene.values_on(colour) if value} if colour else set()
    ours.add(published.constants.get(column, ""))
    spellings = {
        comparable(v.settings[column]): v for v in published.values if column in v.settings
    }
    unrun = [value.settings[column] for key, value in spellings.items() if key not in ours]
    for rank, name in enumerate(unrun, len(colour.ranks) if colour else 1):
        found = []
        for group in {group.on(x): group for group in panel.groups}.values():
            values = published.of(group, frame.along, instead={column: comparable(name)})
            if frame.along:
                found = _within_ours(frame, values)
            else:
                found += [(frame.positions[group.on(x)], value) for value in values]
        series = Series.nth(rank, f"{name} (not run)")
        drawn += _crosses(scene, frame, series, found, in_legend=True)
    return drawn


def _within_ours(frame: _Frame, values: list[Value]) -> list[tuple[float, Value]]:
    """Along numbers, the values that lie between ours are drawn too."""
    assert frame.along is not None
    ours = list(frame.positions.values())
    along = [(comparable(v.settings.get(frame.along.column, "")), v) for v in values]
    between = [(x, v) for x, v in along if isinstance(x, float) and ours[0] <= x <= ours[-1]]
    return sorted(between, key=lambda point: point[0])


def _crosses(
    scene: Scene,
    frame: _Frame,
    series: Series,
    found: list[tuple[float, Value]],
    in_legend: bool = False,
) -> list[Trace]:
    published = published_for(scene)
    if not found:
        return []
    label = " ".join(filter(None, [series.label, published.label]))
    hover = [canvas.lines(label, f"{scene.metric_label} {value}") for _, value in found]
    x, y = [at for at, _ in found], [value.mean for _, value in found]
    name = traces.named(series) if in_legend else {}

    def crosses(colour: str) -> dict[str, Any]:
        return {
            "mode": "lines+markers" if frame.along else "markers",
            "marker": {"symbol": "x-thin", "size": 7, "line": {"color": colour, "width": 1.5}},
            "line": {"color": colour, "width": 1, "dash": "dot"},
        }

    key = traces.legend_key(published.label, **crosses(canvas.INK))
    return [traces.scatter(series, x, y, hover, **crosses(series.colour)) | name, key]


CURVE = Kind(
    "curve",
    draw,
    lambda scene: summary.plotted_title(scene, scene.layout.x.label if scene.layout.x else ""),
    CURVES,
)

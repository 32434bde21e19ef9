"""A metric over the steps of trials without a result: a line for each, and never a mean."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.groups import dividing
from orchestrator.analysis.labels import spelled
from orchestrator.analysis.outline import in_outline
from orchestrator.analysis.study import Study
from orchestrator.analysis.summaries import in_order
from orchestrator.grid.columns import column_of
from orchestrator.report.axes import colour_of, evenly, symbol_of
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.drawing.panels import compose
from orchestrator.report.layout import WHOLE
from orchestrator.report.scene import Kind, Scene, Series
from orchestrator.report.sheet import Sheet
from orchestrator.report.wording import joined
from orchestrator.words import counted

_MOST_CURVES = 200
_MOST_POINTS = 10_000
_MOST_FINISHED = 20
_DASHES = {
    "running": "solid",
    "stopped": "dash",
    "cancelled": "dot",
    "failed": "dashdot",
    "done": "solid",
}

Settings = dict[str, str | None]
Curve = dict[str, Any]
"""One trial's `trial`, `seed`, `draw` and `state`, and the lists `groups`, `step` and `value`."""


def _curves(study: Study, values: pl.DataFrame) -> pl.DataFrame:
    """A `Curve` in each row, with the metric's `name`. Those of running trials come first."""
    cells = study.selection.cells.select("cell", "group", "seed", "draw", "trial")
    return (
        values.drop_nulls(["step", "value"])
        .sort("step")
        .group_by("name", "cell", "state")
        .agg("step", "value")
        .join(cells, on="cell", maintain_order="right")
        # A trial's cells share what it logged for all of them, such as the training loss.
        .group_by("name", "trial", "step", "value", maintain_order=True)
        .agg(pl.col("seed", "draw", "state").first(), groups="group")
        .sort(pl.col("state") != "running", maintain_order=True)
    )


def unfinished_kind(study: Study, values: pl.DataFrame) -> Kind:
    """`values` are as `Results.unfinished`. They change apart from the study while a grid runs."""
    curves = _curves(study, values)
    logged = in_order(study.results.grid, curves["name"])
    names = [name for name in logged if name != study.test_count_metric]
    return Kind(
        "unfinished",
        partial(_draw, curves),
        lambda scene: f"{scene.metric_label} during training, in unfinished trials",
        WHOLE,
        metrics=lambda study: names,
        groups=lambda study, view: study.groups,
        reads_selection=False,
    )


def _draw(all_curves: pl.DataFrame, scene: Scene) -> Sheet:
    study, axis = scene.study, _coloured_axis(scene)
    curves = all_curves.filter(pl.col("name") == scene.metric)
    live = curves.head(_MOST_CURVES)
    finished = study.once(("finished curves", scene.metric), partial(_finished, scene))
    finished = finished.join(
        live.filter(state="done"), on="trial", how="anti", maintain_order="left"
    )
    drawn = _shortened(pl.concat([finished, live], how="vertical_relaxed"))
    shown = study.groups.filter(pl.col("group").is_in([g for c in drawn for g in c["groups"]]))
    groups = {row.pop("group"): row for row in shown.drop("note").to_dicts()}
    if axis is not None:
        drawn.sort(key=lambda curve: axis.ranks[groups[curve["groups"][0]][axis.column]])
    lines: list[Trace] = []
    marks, remarks = [], []
    for curve in drawn:
        group = _common_settings([groups[each] for each in curve["groups"]])
        settings = [study.axis(c).setting(value) for c, value in group.items() if value is not None]
        draw = "" if curve["draw"] is None or "draw" in group else f"draw = {curve['draw']}"
        setting = joined([*settings, draw, f"seed = {curve['seed']}"])
        series = _series(axis, group)
        label = canvas.lines(setting, f"{curve['state']}, trial {curve['trial'][:8]}")
        hover = {"hovertemplate": f"{label}<br>step %{{x}}: %{{y}}<extra></extra>"}
        line, mark = _traces(series, curve)
        lines.append(line | hover | {"hoverinfo": "all"})
        marks.append(mark)
        remark = _remark(curve)
        remarks += [f"{setting}: {remark}"] if remark else []
    keys = [
        traces.legend_key(state, mode="lines", line=_style(state, canvas.INK))
        for state in _DASHES
        if any(curve["state"] == state for curve in drawn)
    ]
    numbers = [value for line in lines for value in line["y"] if value is not None]
    y = canvas.value_axis(scene.metric_label, numbers, scene.view.log_y)
    x = canvas.titled("step") | canvas.number_format(max(curve["step"][-1] for curve in drawn))
    caption = _caption(drawn, left_out=curves.height - live.height)
    panel = ("", [*lines, *marks, *keys])
    return Sheet(compose([panel], x, y, axis.label if axis else "", remarks=[remarks]), caption)


def _caption(drawn: list[Curve], left_out: int) -> list[str]:
    caption = ["Each line is one trial. An unfinished trial never enters a mean."]
    if any(curve["state"] == "done" for curve in drawn):
        caption.append("Pale lines are a sample of the done trials.")
        caption.append("A long one may lack spikes other than its highest and lowest.")
    if any(_finite_end(curve) < len(curve["value"]) for curve in drawn):
        caption.append("A red cross is a curve's last number.")
    if left_out:
        caption.append(f"Left out: {counted(left_out, 'further curve')}.")
    return caption


def _common_settings(groups: list[Settings]) -> Settings:
    first, *others = groups
    return {c: value for c, value in first.items() if all(other[c] == value for other in others)}


def _shortened(curves: pl.DataFrame) -> list[Curve]:
    """The curves share `_MOST_POINTS` equally."""
    points = curves.select("step", "value").with_row_index("curve").explode("step", "value")
    kept = points.filter(in_outline(points, ["curve"], _MOST_POINTS // curves.height))
    lists = kept.group_by("curve", maintain_order=True).agg("step", "value").drop("curve")
    return curves.with_columns(lists).to_dicts()


def _coloured_axis(scene: Scene) -> Axis | None:
    """One of the whole grid, so that colours stay while trials come and go."""
    study = scene.study
    asked = [column_of(name) for name in (scene.view.color,) if name]
    columns = asked + study.once("dividing", lambda: dividing(study.groups))
    return next((study.axis(column) for column in columns if column in study.groups.columns), None)


def _series(axis: Axis | None, group: Settings) -> Series:
    if axis is None or axis.column not in group:
        return traces.PLAIN
    value = group[axis.column]
    return Series(axis.text(value), "", colour_of(axis, value), symbol_of(axis, value), [])


def _finite_end(curve: Curve) -> int:
    """The index after the curve's last finite value."""
    values = curve["value"]
    return next((i for i in range(len(values), 0, -1) if math.isfinite(values[i - 1])), 0)


def _traces(series: Series, curve: Curve) -> tuple[Trace, Trace]:
    """The line, and a mark on its last number."""
    end = _finite_end(curve)
    steps, values = curve["step"][:end], curve["value"][:end]
    style = _style(curve["state"], series.colour)
    dot = {"color": style["color"], "size": 6}
    # A value between two gaps has no line to show it.
    mode = "lines" if all(map(math.isfinite, values)) else "lines+markers"
    line = traces.scatter(series, steps, values, mode=mode, line=style, marker=dot | {"size": 3})
    marker = traces.DIVERGED if end < len(curve["value"]) else dot
    mark = traces.scatter(series, steps[-1:], values[-1:], mode="markers", marker=marker)
    return line | traces.named(series), mark


def _remark(curve: Curve) -> str:
    """Says where the curve stopped being finite for good, or else where it first had a gap."""
    steps, values, end = curve["step"], curve["value"], _finite_end(curve)
    if end < len(values):
        return f"{_kinds(values[end:])} from step {spelled(steps[end])}"
    for step, value in zip(steps, values, strict=True):
        if not math.isfinite(value):
            return f"{_kinds([value])} at step {spelled(step)}, but finite later"
    return ""


def _kinds(values: list[float]) -> str:
    return " or ".join(sorted({"NaN" if math.isnan(value) else "infinite" for value in values}))


def _style(state: str, colour: str) -> dict[str, Any]:
    if state == "done":
        return {"color": canvas.translucent(colour, 0.45), "width": 1}
    return {"color": colour, "width": 1.6, "dash": _DASHES[state]}


def _finished(scene: Scene) -> pl.DataFrame:
    """Some finished trials, which show what is usual."""
    logged = scene.study.results.metrics.filter(pl.col("name") == scene.metric)
    logged = logged.drop_nulls(["step", "value"]).with_columns(state=pl.lit("done"))
    chosen = scene.study.chosen.join(logged, on="cell", how="semi", maintain_order="left")
    trials = evenly(chosen["trial"].unique(maintain_order=True).to_list(), _MOST_FINISHED)
    cells = chosen.filter(pl.col("trial").is_in(trials))
    curves = _curves(scene.study, logged.join(cells, on="cell", how="semi"))
    return curves[evenly(range(curves.height), _MOST_FINISHED)]

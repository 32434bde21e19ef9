"""One metric against another, with a point for each group: as curves, or with a Pareto front."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from orchestrator.analysis.stats.intervals import Better, Estimate, interval
from orchestrator.analysis.stats.pareto import Front, pareto_front
from orchestrator.analysis.stats.samples import Sample
from orchestrator.grid.columns import column_of
from orchestrator.report.axes import COLOURS, evenly
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.findings import summary
from orchestrator.report.group_means import marked
from orchestrator.report.layout import MOST_GROUPS, Places
from orchestrator.report.scene import Group, Kind, Panel, Scene, Series
from orchestrator.report.sheet import Finding, Sheet, Verdict
from orchestrator.report.wording import about, are, enclosed, estimate, joined, listed

_MOST_WRITTEN = 8
_ON_FRONT, _NEAR_FRONT, _BEATEN = "on the front", "not clearly beaten", "beaten"

Positions = dict[str, Estimate]
"""The x of each group."""


def draw(scene: Scene) -> Sheet:
    x = _positions(scene)
    panels = [[t for s in panel.series for t in _curve(scene, s, x)] for panel in scene.panels]
    sheet = _sheet(scene, x, panels, {})
    findings = [summary.extremes(scene, panel.subject, panel.groups) for panel in scene.panels]
    return replace(sheet, findings=[replace(each, weight="minor") for each in findings])


def draw_pareto(scene: Scene) -> Sheet:
    study, x = scene.study, _positions(scene)
    better_y = study.better(scene.metric)
    if better_y is None:
        sheet = draw(scene)
        unknown = f"There is no front, since the better way of {scene.metric_label} is unknown."
        return replace(sheet, caption=[*sheet.caption, unknown])
    better = study.better(scene.view.across or "") or "lower", better_y
    aim = f"{better[0]} {_x_label(scene)} and {better[1]} {scene.metric_label}"
    panels, findings, verdicts = [], [], []
    standing: dict[str, str] = {}
    for panel in scene.panels:
        whole = np.array([scene.summaries[group.id].may_be_bold for group in panel.groups])
        samples = _x_sample(scene, panel.groups), scene.sample(panel.groups)
        front = pareto_front(*samples, better, whole)
        standing |= _standing(panel, front)
        leaders = [group for group in panel.groups if standing[group.id] == _ON_FRONT]
        leaders.sort(key=lambda group: x[group.id].mean)
        drawn = [_front_line(scene, leaders, x, better)]
        panels.append(drawn + [_marks(scene, series, x, standing) for series in panel.series])
        findings.append(_finding(scene, panel, aim, leaders, standing))
        names = listed([enclosed(scene.place(group)) for group in leaders])
        question = about(f"the front for {aim}", panel.subject)
        verdicts.append(Verdict(question, names if front.beaten.any() else "undecided"))
    sheet = _sheet(scene, x, panels, standing)
    key = (
        f"The line joins the settings that no other beats for {aim}, on the seeds that they share. "
        "Small markers are significantly beaten in both, and open ones are not clearly so."
    )
    if names := listed([axis.label for axis in scene.layout.along]):
        key += f" Text beside a point gives its {names}."
    return replace(sheet, caption=[key, *sheet.caption], findings=findings, verdicts=verdicts)


def _x_label(scene: Scene) -> str:
    return scene.study.labels.metric(scene.view.across or "")


def _x_sample(scene: Scene, groups: Sequence[Group]) -> Sample:
    """Of a metric, or of a parameter, which is the same in every seed."""
    name = scene.view.across or ""
    if scene.study.is_metric(name):
        return scene.study.sample(name, [group.id for group in groups])
    values = [float(group.values.get(column_of(name)) or "nan") for group in groups]
    return Sample.of(np.column_stack([values, values]))


def _positions(scene: Scene) -> Positions:
    ids = [group.id for group in scene.groups]
    return dict(zip(ids, interval(_x_sample(scene, scene.groups)), strict=True))


def _points(scene: Scene, series: Series, groups: Sequence[Group], x: Positions) -> Trace:
    across, up = [x[group.id] for group in groups], [scene.summaries[group.id] for group in groups]
    hover = [
        f"{summary.hover(scene, g)}<br>{canvas.lines(f'{_x_label(scene)} {estimate(x[g.id])}')}"
        for g in groups
    ]
    return traces.means(series, [each.mean for each in across], up, hover) | {
        "mode": "markers+text",
        "text": [marked("", each.caveat) for each in up],
        "textposition": "top right",
        "cliponaxis": False,
        "error_x": traces.bars(series, across),
    }


def _drawn(scene: Scene, series: Series, x: Positions) -> list[Group]:
    """The groups that have both numbers, or an even share of them in a large figure."""
    groups = [group for group in series.groups if x[group.id].n and scene.summaries[group.id].n]
    return evenly(groups, max(MOST_GROUPS * len(series.groups) // len(scene.groups), 2))


def _curve(scene: Scene, series: Series, x: Positions) -> list[Trace]:
    """Its points are joined where they differ along one axis of numbers."""
    points = _points(scene, series, _drawn(scene, series, x), x)
    varying = [a for a in scene.layout.along if len({g.on(a) for g in series.groups}) > 1]
    if len(varying) == 1 and varying[0].numeric:
        points |= {"mode": "lines+markers+text", "line": traces.line(series)}
    return [points]


def _standing(panel: Panel, front: Front) -> dict[str, str]:
    words = np.select(
        [front.on_front, front.beaten, front.compared],
        [_ON_FRONT, _BEATEN, _NEAR_FRONT],
        "not compared",
    )
    return {group.id: str(word) for group, word in zip(panel.groups, words, strict=True)}


def _marks(scene: Scene, series: Series, x: Positions, standing: dict[str, str]) -> Trace:
    leaders = [group for group in series.groups if standing[group.id] == _ON_FRONT]
    groups = leaders + [g for g in _drawn(scene, series, x) if standing[g.id] != _ON_FRONT]
    points, words = _points(scene, series, groups, x), [standing[group.id] for group in groups]
    points["marker"] |= {
        "size": [4 if word == _BEATEN else 9 for word in words],
        "color": [series.colour if word in (_ON_FRONT, _BEATEN) else "white" for word in words],
        "opacity": 1,
    }
    if list(standing.values()).count(_ON_FRONT) <= _MOST_WRITTEN * len(scene.panels):
        for index, group in enumerate(leaders):
            name = joined(axis.text(group.on(axis)) for axis in scene.layout.along)
            points["text"][index] = canvas.literal(name) + points["text"][index]
    return points


def _front_line(
    scene: Scene, leaders: Sequence[Group], x: Positions, better: tuple[Better, Better]
) -> Trace:
    """Steps, since nothing between two settings was run."""
    shape = "hv" if better[0] == "lower" else "vh"
    line = {"color": canvas.GREY, "width": 1.2, "shape": shape}
    means = [x[g.id].mean for g in leaders], [scene.summaries[g.id].mean for g in leaders]
    return traces.scatter(traces.PLAIN, *means, mode="lines", line=line)


def _finding(
    scene: Scene, panel: Panel, aim: str, leaders: Sequence[Group], standing: dict[str, str]
) -> Finding:
    def names(groups: Sequence[Group]) -> str:
        texts = (marked(scene.place(g), scene.summaries[g.id].caveat) for g in groups)
        return listed([*map(enclosed, texts)], 5)

    if not leaders:
        return Finding(panel.subject, f"no setting can be compared for {aim}")
    share = f"{len(leaders):,} of {len(panel.groups):,} settings"
    start = "for" if panel.subject else "For"
    clauses = [f"{start} {aim}, the front by means holds {share}: {names(leaders)}"]
    for word in (_NEAR_FRONT, "not compared"):
        if own := [group for group in panel.groups if standing[group.id] == word]:
            clauses.append(f"{names(own)} {are(own)} {word}")
    return Finding(panel.subject, "; ".join(clauses), scene.basis(panel.groups), weight="asked")


def _sheet(
    scene: Scene, x: Positions, panels: Sequence[list[Trace]], standing: dict[str, str]
) -> Sheet:
    x_means = [each.mean for each in x.values() if each.n]
    across = canvas.value_axis(_x_label(scene), x_means, scene.view.log_x)
    up = summary.value_axis(scene)
    plot = summary.in_panels(scene, panels, across, up)
    caption = summary.caption(scene, f"Bars are {summary.INTERVALS}", "†")
    caption += summary.unmet_scales(scene, across, up)
    if missing := sum(not x[g.id].n for g in scene.groups if scene.summaries[g.id].n):
        caption.append(f"Left out: {missing:,} of the groups, which have no {_x_label(scene)}.")
    if len(scene.groups) > MOST_GROUPS:
        caption.append(f"Left out: all but about {MOST_GROUPS:,} evenly spaced groups.")

    table = summary.summary_table(scene)
    rows = [
        [*row, estimate(x[g.id]) if x[g.id].n else "no value", *filter(None, [standing.get(g.id)])]
        for row, g in zip(table.rows, scene.groups, strict=True)
    ]
    header = [*table.header, _x_label(scene), *(["Standing"] if standing else [])]
    return Sheet(plot, caption, [replace(table, header=header, rows=evenly(rows, MOST_GROUPS))])


SCATTER = Kind(
    "scatter",
    draw,
    lambda scene: summary.plotted_title(scene, _x_label(scene)),
    Places(x=0, series=len(COLOURS), coloured=True, scattered=True),
)
PARETO = replace(SCATTER, name="pareto", draw=draw_pareto)

"""Metrics that are text, such as a verdict: how often each group's seeds gave each value."""

from __future__ import annotations

from collections.abc import Sequence

from orchestrator.analysis.study import Study
from orchestrator.report.findings.summary import crossed_title
from orchestrator.report.layout import Places
from orchestrator.report.scene import Kind, Panel, Scene
from orchestrator.report.sheet import Entry, Finding, Sheet, Table
from orchestrator.report.wording import joined, listed
from orchestrator.words import counted

_LONGEST = 200


def tallies(study: Study, metric: str, groups: Sequence[str]) -> dict[str, Entry]:
    """By group: its commonest text, and in how many seeds."""
    entries = {}
    for group, texts, times, seeds in study.commonest_texts(metric, groups).rows():
        first, *others = (t if len(t) <= _LONGEST else t[:_LONGEST] + "…" for t in texts)
        also = [f"{text} in {count}" for text, count in zip(others, times[1:], strict=True)]
        entries[group] = Entry(first, joined([f"in {times[0]} of {counted(seeds, 'seed')}", *also]))
    return entries


def draw(scene: Scene) -> Sheet:
    entries = tallies(scene.study, scene.metric, [group.id for group in scene.groups])
    findings = []
    for panel in scene.panels if _is_news(scene) else ():
        places: dict[str, list[str]] = {}
        for group in panel.groups:
            if entry := entries.get(group.id):
                place = scene.place(group)
                where = f"at {place} ({entry.detail})" if place else f"({entry.detail})"
                places.setdefault(entry.text, []).append(where)
        told = [f'"{text}" {listed(where, most=3)}' for text, where in list(places.items())[:4]]
        if told:
            more = "; and more" if len(places) > len(told) else ""
            findings.append(
                Finding(panel.subject, f"{scene.metric_label} is {'; '.join(told)}{more}")
            )
    tables = [_table(scene, panel, entries) for panel in scene.panels]
    return Sheet(None, ["Each group's commonest value."], tables, findings)


def _is_news(scene: Scene) -> bool:
    """A text that never changes is a finding only if a view asks for it, or there is no other."""
    study = scene.study
    asked = any(view.y == scene.metric for view in study.results.grid.views)
    return asked or scene.metric not in study.constant_metrics or not study.metrics


def _table(scene: Scene, panel: Panel, entries: dict[str, Entry]) -> Table:
    x = scene.layout.x
    rows: list[list[str | Entry]] = []
    for series in panel.series:
        found = {group.on(x): entries.get(group.id, Entry("no value")) for group in series.groups}
        rows.append(
            [series.label or scene.metric_label, *(found.get(v, "–") for v in scene.values_on(x))]
        )
    corner = " \\ ".join(axis.label for axis in (scene.layout.series, x) if axis)
    return Table(panel.title, [corner, *scene.labels_on(x)], rows)


TEXT = Kind(
    "text",
    draw,
    crossed_title,
    Places(x=10, series=60),
    metrics=lambda study: study.text_metrics,
    label="Table",
)

"""Metrics that are text, such as a verdict: how often each group's seeds gave each value."""

from __future__ import annotations

from orchestrator.report.findings.summary import crossed_title
from orchestrator.report.group_means import tallies
from orchestrator.report.layout import Places
from orchestrator.report.scene import Kind, Scene
from orchestrator.report.sheet import Finding, Sheet
from orchestrator.report.tables.table import TABLE
from orchestrator.report.wording import listed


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
    return Sheet(None, ["Each group's commonest value."], TABLE.draw(scene).tables, findings)


def _is_news(scene: Scene) -> bool:
    """A text that never changes is a finding only if a view asks for it, or there is no other."""
    study = scene.study
    asked = any(view.y == scene.metric for view in study.results.grid.views)
    return asked or scene.metric not in study.constant_metrics or not study.metrics


TEXT = Kind(
    "text",
    draw,
    crossed_title,
    Places(x=10, series=60),
    metrics=lambda study: study.text_metrics,
    label="Table",
)

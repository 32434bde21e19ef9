"""Draws each view for every state of its controls, the likeliest first, until the page is full."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from orchestrator.analysis.labels import value_label
from orchestrator.report.drawing import canvas
from orchestrator.report.layout import Layout, lay_out
from orchestrator.report.page.templates import render
from orchestrator.report.page.views import Planned
from orchestrator.report.scene import Scene, joined
from orchestrator.report.sheet import Finding, Verdict
from orchestrator.report.study import Study
from orchestrator.report.wording import listed

MOST_BYTES = 9_000_000
"""With plotly's 4.7 MB, a page stays under 15 MB."""
MOST_WORK = 20_000
"""In groups drawn. Work is counted and not timed, so that a page is the same every time."""
_SHEET_WORK = 15
_ROWS_PER_WORK = 600

Choice = dict[str, int]
"""The chosen option of each control that a sheet depends on: `rule`, `metric`, or a column."""


@dataclass(frozen=True)
class Control:
    name: str
    options: dict[int, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Drawn:
    choice: Choice
    html: str
    findings: Sequence[Finding]
    verdicts: Sequence[Verdict]


@dataclass
class Section:
    planned: Planned
    metrics: list[str]
    """The view's own is the first."""
    controls: dict[str, Control] = field(default_factory=dict)
    sheets: list[Drawn] = field(default_factory=list)
    left_out: list[tuple[str, str]] = field(default_factory=list)
    """Metrics and rules for which there was no room."""
    trimmed: Sequence[str] = ()

    @property
    def notes(self) -> list[str]:
        if not self.left_out:
            return list(self.trimmed)
        metrics, rules = (list(dict.fromkeys(names)) for names in zip(*self.left_out, strict=True))
        full = f"Left out, to keep the page small: {listed(metrics)} under {listed(rules)}."
        return [*self.trimmed, f"{full} A view's `y` and `--select` say what comes first."]


def draw_sections(studies: Sequence[Study], views: Sequence[Planned]) -> list[Section]:
    """The first study leads."""
    lead = studies[0]
    sections = []
    for planned in views:
        metrics = sorted(planned.kind.metrics(lead), key=lambda name: name != planned.view.y)
        sections.append(Section(planned, metrics))
    searched = lead.selection.cells["draw"].n_unique() > 1
    size = max(lead.results.cells.height, lead.results.metrics.height // 3)
    wanted = [
        (number, rule, metric)
        for number, section in enumerate(sections)
        for metric, rule in product(range(len(section.metrics)), range(len(studies)))
        if not rule or searched or section.planned.kind.reads_selection
    ]
    wanted.sort(key=lambda want: (want[2] > 0, want[1], want[2]))

    layouts: dict[tuple[int, int], Layout] = {}
    work, room = MOST_WORK, MOST_BYTES
    for number, rule, metric in wanted:
        section, study = sections[number], studies[rule]
        kind, view, name = section.planned.kind, section.planned.view, section.metrics[metric]
        if work > 0 and room > 0:
            if (number, rule) not in layouts:
                layouts[number, rule] = lay_out(study, view, kind.groups(study, view), kind.places)
            layout = layouts[number, rule]
            section.trimmed = section.trimmed or layout.notes
            choice = {"metric": metric}
            if searched or kind.reads_selection:
                choice["rule"] = rule
            scenes = [Scene(study, view, layout, piece, name) for piece in layout.slices]
            drawn = [_draw(section, scene, choice) for scene in scenes]
            work -= sum(_SHEET_WORK + len(scene.groups) for scene in scenes)
            work -= size * (20 + len(scenes)) // 20 // _ROWS_PER_WORK
            room -= sum(map(_bytes, drawn))
            if room > 0:
                section.sheets += drawn
                _offer(section, scenes, metric)
                continue
        section.left_out.append((name, study.selection.name))
    return sections


def _draw(section: Section, scene: Scene, choice: Choice) -> Drawn:
    kind, study = section.planned.kind, scene.study
    sheet = kind.draw(scene)
    is_own = scene.metric == scene.view.y
    by_metric = "rule" in choice and any(rule.metric for rule in study.selection.rules)
    selected = f"selected by {study.rule_label(scene.metric)}" if by_metric else ""
    context = joined([scene.subject, selected])
    if sheet.plot and context:
        sheet = replace(sheet, plot=canvas.with_context(sheet.plot, context))
    elif context:
        sheet = replace(
            sheet, caption=[f"Results {'for ' * bool(scene.subject)}{context}.", *sheet.caption]
        )
    title = scene.view.title if is_own and scene.view.title else kind.title(scene)
    # The findings on a view's own metric open the page. The others stay with their figure.
    html = render("sheet.html", sheet=replace(sheet, findings=()) if is_own else sheet, title=title)
    fixed = {column: study.axis(column).ranks[v] for column, v in scene.slice.fixed.items()}
    if not is_own:
        return Drawn(choice | fixed, html, (), ())
    return Drawn(choice | fixed, html, sheet.findings, sheet.verdicts)


def _bytes(sheet: Drawn) -> int:
    findings = sum(len(str(finding)) + 250 for finding in sheet.findings)
    return len(sheet.html.encode()) + findings + 150 * len(sheet.verdicts)


def _offer(section: Section, scenes: Sequence[Scene], metric: int) -> None:
    controls = section.controls
    controls.setdefault("metric", Control("Metric")).options[metric] = section.metrics[metric]
    for scene in scenes:
        for column, value in scene.slice.fixed.items():
            axis = scene.study.axis(column)
            options = controls.setdefault(column, Control(axis.name)).options
            options[axis.ranks[value]] = value_label(value)

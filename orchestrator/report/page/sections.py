"""Draws each view for every state of its controls, the likeliest first, until the page is full."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product

from orchestrator.analysis.labels import value_label
from orchestrator.analysis.study import Study
from orchestrator.report.drawing.panels import PHONE, SCREEN
from orchestrator.report.page.templates import render
from orchestrator.report.page.views import Planned
from orchestrator.report.scene import Scene
from orchestrator.report.sheet import Finding, Verdict
from orchestrator.report.wording import listed

MOST_BYTES = 9_000_000
"""With plotly's 4.7 MB, a page stays under 15 MB."""
MOST_WORK = 20_000
"""In groups drawn. Work is counted and not timed, so that a page is the same every time."""
_SHEET_WORK = 15
_ROWS_PER_WORK = 600

Choice = dict[str, str]
"""The chosen option of each control that a sheet depends on: `rule`, `metric`, or a column.

Options go by their values, so that an address means the same in a later report.
"""


@dataclass(frozen=True)
class Control:
    name: str
    options: dict[int, tuple[str, str]] = field(default_factory=dict)
    """By rank: its name in a `Choice`, and its label."""


@dataclass(frozen=True)
class Drawn:
    choice: Choice
    html: str
    findings: Sequence[Finding]
    verdicts: Sequence[Verdict]


@dataclass
class Section:
    key: str
    """Names it in the page's address: its kind, and a count from the second of a kind on."""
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
    sections, counts = [], Counter[str]()
    for planned in views:
        kind = planned.kind
        counts[kind.name] += 1
        key = f"{kind.name}{counts[kind.name]}" if counts[kind.name] > 1 else kind.name
        sections.append(Section(key, planned, planned.metrics(lead)))
    searched = lead.results.has_candidates
    size = max(lead.results.cells.height, lead.results.metrics.height // 3)
    wanted = [
        (number, rule, metric)
        for number, section in enumerate(sections)
        for metric, rule in product(range(len(section.metrics)), range(len(studies)))
        if not rule or searched or section.planned.kind.reads_selection
    ]
    wanted.sort(key=lambda want: (want[2] > 0, want[1], want[2]))

    work, room = MOST_WORK, MOST_BYTES
    for number, rule, metric in wanted:
        section, study = sections[number], studies[rule]
        kind, name = section.planned.kind, section.metrics[metric]
        # The report's opening comes from the views that take all the groups at once.
        needed = kind.places.whole and not rule and not metric
        if needed or (work > 0 and room > 0):
            scenes = section.planned.scenes(study, name)
            section.trimmed = section.trimmed or [n for s in scenes[:1] for n in s.layout.notes]
            choice = {"metric": name}
            if searched or kind.reads_selection:
                choice["rule"] = study.selection.name
            drawn = [_draw(section, scene, choice) for scene in scenes]
            groups = sum(scene.slice.groups.height for scene in scenes)
            # A view of the whole draws few of its groups.
            work -= _SHEET_WORK * len(scenes) + (groups // 100 if kind.places.whole else groups)
            work -= size * (20 + len(scenes)) // 20 // _ROWS_PER_WORK
            room -= sum(map(_bytes, drawn))
            if needed or room > 0:
                section.sheets += drawn
                _offer(section, scenes, metric)
                continue
        section.left_out.append((name, study.selection.name))
    return sections


def _draw(section: Section, scene: Scene, choice: Choice) -> Drawn:
    kind = section.planned.kind
    sheet, context = kind.draw(scene), kind.context(scene)
    plot = None
    if sheet.plot:
        plot, narrow = sheet.plot(SCREEN, context), sheet.plot(PHONE, context)["layout"]
        plot["narrow"] = {k: v for k, v in narrow.items() if v != plot["layout"].get(k)}
    elif context:
        sheet = replace(sheet, caption=[f"Shown: {context}.", *sheet.caption])
    # The findings on a view's own metric are listed at the top. The others stay with their figure.
    shown = replace(sheet, findings=()) if scene.is_own else sheet
    html = render("sheet.html", sheet=shown, plot=plot, title=section.planned.title(scene))
    choice = choice | {column: value_label(value) for column, value in scene.slice.fixed.items()}
    if not scene.is_own:
        return Drawn(choice, html, (), ())
    return Drawn(choice, html, sheet.findings, sheet.verdicts)


def _bytes(sheet: Drawn) -> int:
    findings = sum(len(str(finding)) + 250 for finding in sheet.findings)
    return len(sheet.html.encode()) + findings + 150 * len(sheet.verdicts)


def _offer(section: Section, scenes: Sequence[Scene], metric: int) -> None:
    controls = section.controls
    for scene in scenes:
        options = controls.setdefault("metric", Control("Metric")).options
        options[metric] = scene.metric, scene.metric_label
        for column, value in scene.slice.fixed.items():
            axis = scene.study.axis(column)
            options = controls.setdefault(column, Control(axis.label)).options
            options[axis.ranks[value]] = value_label(value), axis.text(value)

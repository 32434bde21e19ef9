"""Puts the report together: one HTML file that works offline, and its findings for the terminal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from orchestrator.analysis.rules import parse_rule
from orchestrator.analysis.selection import has_choice, select, usable_rules
from orchestrator.errors import InputError
from orchestrator.report.findings.health import check_health
from orchestrator.report.page.conclusions import Linked, compare_rules, foremost, gather_findings
from orchestrator.report.page.sections import Section, draw_sections
from orchestrator.report.page.templates import render
from orchestrator.report.page.views import plan_views
from orchestrator.report.study import Study
from orchestrator.report.wording import listed
from orchestrator.results import Results
from orchestrator.trial import Rule

_SCREEN_ROWS, _SCREEN_COLUMNS = 28, 100
# Each rule reads every cell and metric once more, and holds what it selected.
_MOST_ROWS_SELECTED = 5_000_000


@dataclass(frozen=True)
class _UnderRule:
    label: str
    warnings: list[str]
    first: list[Linked]
    rest: list[Linked]


def write_report(results: Results, path: Path, rule: str | Rule | None = None) -> list[str]:
    """Writes the page, and returns its notices and first findings as lines of plain text."""
    health = check_health(results)
    studies, unread = _studies(results, rule)
    views, problems = plan_views(studies[0])
    sections = draw_sections(studies, views)
    changes, changed = compare_rules(studies, sections) or (None, None)
    rules = [_under_rule(study, index, sections) for index, study in enumerate(studies)]
    if changed:
        rules[0].first.append(changed)
    left_out = [f"Left out, for the size of the results: {listed(unread)}."] if unread else []
    page = render(
        "page.html",
        grid=results.grid,
        health=health,
        notices=[*health.notices, *problems],
        rules=rules,
        rules_left_out=left_out,
        sections=sections,
        changes=changes,
        plotly=Markup(get_plotlyjs()),
    )
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the report to {path}: {error.strerror}") from error
    if left_out or any(section.notes for section in sections):
        problems.append(
            "The page and its findings cover only part of the results; it says what is left out."
        )
    return _terminal_lines([*health.notices, *problems, *rules[0].warnings], rules[0])


def _studies(results: Results, rule: str | Rule | None) -> tuple[list[Study], list[str]]:
    """The rule that was asked for and the other usable ones, and the names of any beyond those."""
    lead = select(results, rule)
    rules = usable_rules(results) if has_choice(results) else []
    others = [n for n in rules if (parse_rule(results.grid, n),) != lead.rules]
    rows = results.cells.height + results.metrics.height
    count = max(_MOST_ROWS_SELECTED // max(rows, 1) - 1, 0) if results.metrics.height else 0
    selections = [lead, *(select(results, name) for name in others[:count])]
    unread = others[count:] if results.metrics.height else []
    return list(map(Study, selections)), unread


def _under_rule(study: Study, index: int, sections: Sequence[Section]) -> _UnderRule:
    shown = (section.metrics[0] for section in sections if section.planned.kind.reads_selection)
    peeked = [metric for metric in shown if study.selection.peeks(metric)]
    label = study.rule_label(*peeked[:1])
    warnings = [f"Selected by {label}: these results are optimistic."] if peeked else []
    return _UnderRule(
        label,
        [*warnings, *study.selection.notes, *study.selection.warnings],
        *gather_findings(sections, index),
    )


def _terminal_lines(notices: Sequence[str], found: _UnderRule) -> list[str]:
    def rows(lines: Sequence[str]) -> int:
        return sum(math.ceil(len(line) / _SCREEN_COLUMNS) for line in lines)

    lines = [*notices, *(str(linked.finding) for linked in found.first)]
    total, count = len(lines) + len(found.rest), len(found.first)
    while rows(lines) >= _SCREEN_ROWS:
        count -= 1
        findings = [str(linked.finding) for linked in foremost(found.first, max(count, 0))]
        lines = [*notices, *findings] if count >= 0 else lines[:-1]
    if total > len(lines):
        lines.append(f"{total - len(lines):,} more in the report.")
    # A terminal would act on the control characters in a user's text.
    return ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines]

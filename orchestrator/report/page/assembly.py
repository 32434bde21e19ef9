"""Puts the report together: one HTML file that works offline, and its findings for the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from markupsafe import Markup
from plotly.offline import get_plotlyjs

from orchestrator.analysis.metrics import leading_metric
from orchestrator.analysis.selecting.rules import parse_rule, rule_meaning
from orchestrator.analysis.selecting.selection import has_choice, select, usable_rules
from orchestrator.analysis.study import Study
from orchestrator.errors import InputError
from orchestrator.report.findings.failures import summarize_failures
from orchestrator.report.findings.health import Health, check_health
from orchestrator.report.page.conclusions import Changes, compare_rules
from orchestrator.report.page.opening import Linked, gather_findings, opening
from orchestrator.report.page.sections import Section, draw_sections
from orchestrator.report.page.templates import render
from orchestrator.report.page.views import plan_views
from orchestrator.results import Results
from orchestrator.trial import Rule

# Each rule reads every cell and metric once more, and holds what it selected.
_MOST_ROWS_SELECTED = 5_000_000


@dataclass(frozen=True)
class UnderRule:
    name: str
    label: str
    meaning: str
    warnings: list[str]
    opening: list[Linked]
    findings: list[Linked]
    """Those of all views, but for any that the opening gives in full."""


@dataclass(frozen=True)
class Report:
    study: Study
    """Under the rule that was asked for."""
    health: Health
    problems: list[str]
    """What the grid's views asked for in vain."""
    rules: list[UnderRule]
    unread_rules: list[str]
    sections: list[Section]
    changes: Changes | None


def build_report(results: Results, rule: str | Rule | None = None) -> Report:
    studies, unread = _studies(results, rule)
    lead = studies[0]
    views, problems = plan_views(lead)
    sections = draw_sections(studies, views)
    changes = compare_rules(studies, sections)
    trouble, failures = summarize_failures(lead, leading_metric(lead.selection))
    caveats = [Linked(trouble, "health", "Health")] if trouble else []
    changed = [Linked(changes.finding, "rules", "Compare")] if changes and changes.count else []
    rules = [
        _under_rule(study, sections, caveats + (changed if study is lead else []))
        for study in studies
    ]
    health = check_health(results, failures)
    return Report(lead, health, problems, rules, unread, sections, changes)


def render_page(
    report: Report, template: str = "page.html", plotly: bool = True, **values: object
) -> str:
    script = Markup(get_plotlyjs() if plotly else "")
    return render(template, report=report, grid=report.study.results.grid, plotly=script, **values)


def write_report(results: Results, path: Path, rule: str | Rule | None = None) -> list[str]:
    """Writes the page, and returns its notices and its opening as lines of plain text."""
    report = build_report(results, rule)
    page = render_page(report)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise InputError(f"cannot write the report to {path}: {error.strerror}") from error
    lead = report.rules[0]
    lines = [*report.health.notices, *report.problems, *lead.warnings]
    if report.unread_rules or any(section.notes for section in report.sections):
        lines.append("The page's figures show only part of the results; it says what is left out.")
    lines += [str(replace(linked.finding, more="")) for linked in lead.opening]
    # A terminal would act on the control characters in a user's text.
    return ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in line) for line in lines]


def _studies(results: Results, rule: str | Rule | None) -> tuple[list[Study], list[str]]:
    """The rule that was asked for and the other usable ones, and the names of any beyond those."""
    lead = select(results, rule)
    rules = usable_rules(results) if has_choice(results) else []
    others = [n for n in rules if (parse_rule(results.grid, n),) != lead.rules]
    rows = results.cells.height + results.metrics.height
    count = max(_MOST_ROWS_SELECTED // max(rows, 1) - 1, 0) if results.metrics.height else 0
    first = Study(lead)
    unread = others[count:] if results.metrics.height else []
    return [first, *(Study(select(results, name), first) for name in others[:count])], unread


def _under_rule(study: Study, sections: Sequence[Section], caveats: list[Linked]) -> UnderRule:
    selection = study.selection
    shown = (section.metrics[0] for section in sections if section.planned.kind.reads_selection)
    peeked = [metric for metric in shown if selection.peeks(metric)]
    label = study.rule_label(*peeked[:1])
    meaning = ", or else ".join(map(rule_meaning, selection.rules))
    warnings = [f"Selected by {label}: these results are optimistic."] if peeked else []
    warnings += [*selection.notes, *selection.warnings]
    by_view = gather_findings(sections, study)
    first = opening(study, sections, by_view, caveats)
    rest = [each for found in by_view for each in found if each.finding.more or each not in first]
    return UnderRule(selection.name, label, meaning, warnings, first, rest)

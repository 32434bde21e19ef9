"""How the views' verdicts change with the selection rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.study import Study
from orchestrator.report.page.sections import Section
from orchestrator.report.sheet import Entry, Finding, Table, Verdict
from orchestrator.report.wording import listed
from orchestrator.words import counted

_MOST_QUESTIONS = 300


@dataclass(frozen=True)
class Changes:
    table: Table
    finding: Finding
    count: int


def compare_rules(studies: Sequence[Study], sections: Sequence[Section]) -> Changes | None:
    """None unless two rules answer some question.

    A rule that cannot choose a draw or a value has other groups, and so answers other questions.
    """
    names = [study.selection.name for study in studies]
    alike = [s.selection.name for s in studies if s.groups.columns == studies[0].groups.columns]
    answers: dict[tuple[str, str], dict[int, Verdict]] = {}
    for section in sorted(sections, key=lambda section: not section.planned.kind.places.whole):
        for sheet in section.sheets:
            for verdict in sheet.verdicts if sheet.choice.get("rule") in alike else ():
                by_rule = answers.setdefault((section.key, verdict.question), {})
                by_rule[names.index(sheet.choice["rule"])] = verdict
    compared = [by_rule for by_rule in answers.values() if 0 in by_rule and len(by_rule) > 1]
    if not compared:
        return None
    rules = sorted({rule for by_rule in compared for rule in by_rule})

    def dissent(by_rule: dict[int, Verdict]) -> list[int]:
        return [rule for rule, verdict in by_rule.items() if verdict.answer != by_rule[0].answer]

    compared.sort(key=lambda by_rule: (not dissent(by_rule), not by_rule[0].decided))
    rows: list[list[str | Entry]] = []
    for by_rule in compared[:_MOST_QUESTIONS]:
        entries = {r: Entry(v.answer, v.detail, r in dissent(by_rule)) for r, v in by_rule.items()}
        rows.append([by_rule[0].question, *(entries.get(rule, "–") for rule in rules)])
    labels = [study.rule_label(sections[0].metrics[0]) for study in studies]
    title = f"Bold: differs from {labels[0]}."
    if len(compared) > _MOST_QUESTIONS:
        title += f" Left out: all but {_MOST_QUESTIONS} of {len(compared):,} conclusions."
    table = Table(title, ["Conclusion", *(labels[rule] for rule in rules)], rows)

    changed = [by_rule for by_rule in compared if dissent(by_rule)]
    decided = sum(any(verdict.decided for verdict in by_rule.values()) for by_rule in compared)
    total, undecided = (
        counted(len(compared), "conclusion"),
        counted(len(compared) - decided, "question"),
    )
    others = listed([labels[rule] for rule in rules[1:]], last="or")
    if changed:
        example, rule = changed[0], dissent(changed[0])[0]
        claim = (
            f"With the selection rule {labels[rule]}, {example[0].question} changes from "
            f'"{example[0].answer}" to "{example[rule].answer}"'
        )
        if len(changed) > 1:
            claim += f"; in all, {len(changed):,} of {total} depend on the rule"
    elif decided:
        claim = f"No conclusion changes with the selection rule {others} ({decided:,} compared)"
    else:
        claim = f"There is no conclusion to compare under the selection rule {others}"
    rest = f"Undecided under every rule: {undecided}." if decided < len(compared) else ""
    return Changes(table, Finding("", claim, more=rest), len(changed))

"""The findings of all views in one list, and how their verdicts change with the selection rule."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.report.page.sections import Choice, Section
from orchestrator.report.sheet import Entry, Finding, Table, Verdict
from orchestrator.report.study import Study
from orchestrator.report.wording import listed
from orchestrator.words import counted

FIRST_FINDINGS = 10
_MOST_QUESTIONS = 300


@dataclass(frozen=True)
class Linked:
    finding: Finding
    anchor: str
    label: str
    choice: Choice
    rank: int = 0
    """Its place among its view's findings."""


def gather_findings(sections: Sequence[Section], rule: int) -> tuple[list[Linked], list[Linked]]:
    """Those to read first, in which every view has its share, and the rest."""
    # Two views of the same groups can come to the same sentence.
    linked: dict[Finding, Linked] = {}
    for number, section in enumerate(sections, 1):
        label, start = f"{section.planned.kind.label} {number}", len(linked)
        for sheet in section.sheets:
            for finding in sheet.findings if sheet.choice.get("rule") == rule else ():
                link = Linked(finding, f"view-{number}", label, sheet.choice, len(linked) - start)
                linked.setdefault(finding, link)
    major = [each for each in linked.values() if not (each.finding.minor and each.rank)]
    first = foremost(major, FIRST_FINDINGS)
    return first, [each for each in linked.values() if each not in first]


def foremost(findings: Sequence[Linked], count: int) -> list[Linked]:
    """So many, taken from each view in turn, in their own order."""
    by_rank = sorted(range(len(findings)), key=lambda index: findings[index].rank)
    return [findings[index] for index in sorted(by_rank[:count])]


def compare_rules(
    studies: Sequence[Study], sections: Sequence[Section]
) -> tuple[Table, Linked] | None:
    """None unless two rules answer some question."""
    answers: dict[tuple[int, str], dict[int, Verdict]] = {}
    for number, section in enumerate(sections):
        for sheet in section.sheets:
            for verdict in sheet.verdicts:
                answers.setdefault((number, verdict.question), {})[sheet.choice["rule"]] = verdict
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
    total, undecided = counted(decided, "conclusion"), counted(len(compared) - decided, "question")
    others = listed([labels[rule] for rule in rules[1:]])
    if changed:
        dissenting = sorted({rule for by_rule in changed for rule in dissent(by_rule)})
        verb = "changes" if len(changed) == 1 else "change"
        claim = (
            f"{len(changed):,} of {total} {verb} under {listed([labels[r] for r in dissenting])}."
        )
    elif decided:
        claim = f"of {total}, none changes under {others}."
    else:
        claim = f"there is no conclusion to compare with {others}."
    rest = f"Undecided under every rule: {undecided}." if decided < len(compared) else ""
    return table, Linked(Finding("Other selection rules", claim, rest), "rules", "Compare", {})

"""The few sentences that open the report, chosen from the findings of all its views."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import PurePath

from orchestrator.analysis.study import Study
from orchestrator.report.page.sections import Choice, Section
from orchestrator.report.sheet import Finding
from orchestrator.report.wording import about

MOST_SENTENCES = 5
_AXES_IN_A_SENTENCE = 3


@dataclass(frozen=True)
class Linked:
    finding: Finding
    anchor: str = ""
    label: str = ""
    choice: Choice = field(default_factory=dict)


def gather_findings(sections: Sequence[Section], study: Study) -> list[list[Linked]]:
    """By view, under this study's rule."""
    # Two views of the same groups can come to the same sentence.
    seen: set[Finding] = set()
    gathered: list[list[Linked]] = []
    for number, section in enumerate(sections, 1):
        gathered.append([])
        label = f"{section.planned.kind.label} {number}"
        for sheet in section.sheets:
            for finding in (
                sheet.findings if sheet.choice.get("rule") == study.selection.name else ()
            ):
                if finding not in seen:
                    seen.add(finding)
                    gathered[-1].append(Linked(finding, f"view-{number}", label, sheet.choice))
    return gathered


def opening(
    study: Study,
    sections: Sequence[Section],
    findings: Sequence[Sequence[Linked]],
    caveats: Sequence[Linked],
) -> list[Linked]:
    """The best setting, what each axis does, and the `caveats`, in at most five sentences."""
    kinds = [section.planned.kind.name for section in sections]
    best, effects = (
        list(findings[kinds.index(kind)]) if kind in kinds else [] for kind in ("best", "effects")
    )
    closing = [*caveats, *_direction(study, sections)]
    first = best[: max(MOST_SENTENCES - len(closing) - bool(effects) * 2, 1)]
    room = MOST_SENTENCES - len(first) - len(closing)

    # A view speaks for itself if all its findings fit. Otherwise the effects merge them.
    others = [f for kind, f in zip(kinds, findings, strict=True) if kind not in ("best", "effects")]
    for weight, found in product(("asked",) if best else ("asked", "plain"), others):
        own = [each for each in found if each.finding.weight == weight]
        covered = {column for each in own for column in each.finding.axes}
        rest = [each for each in effects if not covered.issuperset(each.finding.axes)]
        if len(own) + bool(rest) <= room:
            first, effects, room = [*first, *own], rest, room - len(own)
    if not first and not effects:
        first = [each for found in findings for each in found][:room]
    chosen = [*first, *_packed(study, effects, room), *closing]
    advised = next((each for each in chosen if each.finding.advice), None)
    return [
        each if each is advised else replace(each, finding=replace(each.finding, advice=""))
        for each in chosen
    ]


def _packed(study: Study, effects: Sequence[Linked], room: int) -> list[Linked]:
    """Joins neighbours into one sentence where there are more of them than there is room."""
    effects = [each for each in effects if each.choice == effects[0].choice]
    effects = effects[: room * _AXES_IN_A_SENTENCE]
    packed = []
    for left in range(min(room, len(effects)), 0, -1):
        size = len(effects) // left
        findings = [each.finding for each in effects[:size]]
        # What the sentence rests on comes once, unless its parts rest on different seeds.
        alike = len({finding.basis.partition(",")[0] for finding in findings}) == 1
        head, *tail = (f.claim if alike else about(f.claim, f.basis) for f in findings)
        metric = study.labels.metric(effects[0].choice["metric"]) + " "
        tail = [f"it {c.removeprefix(metric)}" if c.startswith(metric) else c for c in tail]
        basis = max((finding.basis for finding in findings), key=len) if alike else ""
        finding = replace(findings[0], claim="; ".join([head, *tail]), basis=basis)
        packed.append(replace(effects[0], finding=finding))
        effects = effects[size:]
    return packed


def _direction(study: Study, sections: Sequence[Section]) -> list[Linked]:
    """Asks for the better direction, where it would have named a best setting."""
    views = (section.planned.view for section in sections if section.planned.kind.name == "best")
    metric, grid = next((view.y for view in views), None), study.results.grid
    if metric is None or study.better(metric):
        return []
    key = "`better: lower` (or `higher`) to its view" if grid.views else ""
    key = key or "`report: {better: lower}` (or `higher`)"
    file = PurePath(grid.file or "").name
    claim = f"The grid does not say whether lower or higher {metric} is better, so add {key}"
    return [Linked(Finding("", f"{claim} and run `orch report {file}`" if file else claim))]

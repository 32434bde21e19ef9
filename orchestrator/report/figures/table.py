"""The table that papers print: rows against columns, with an average."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.comparisons import among_best
from orchestrator.analysis.intervals import Floats, average, interval
from orchestrator.report import summary, wording
from orchestrator.report.layout import Places
from orchestrator.report.published import published_for
from orchestrator.report.scene import MARK, Group, Kind, Panel, Scene, Summary, joined, noted
from orchestrator.report.sheet import Entry, Finding, Sheet, Table, Verdict


@dataclass(frozen=True)
class _Column:
    label: str
    subject: str
    groups: list[Group]
    """All that it draws on."""
    summaries: list[Summary | None]
    """One for each row."""
    remarks: list[str]
    leading: list[bool]


def draw(scene: Scene) -> Sheet:
    tables, findings, verdicts = [], [], []
    for panel in scene.panels:
        columns = _columns(scene, panel)
        labels = [series.label or scene.metric for series in panel.series]
        body: list[list[str | Entry]] = [
            [label, *(_entry(c, row) for c in columns)] for row, label in enumerate(labels)
        ]
        tables.append(
            Table(panel.title, [summary.corner(scene), *(c.label for c in columns)], body)
        )
        ranked = [column for column in columns if any(column.leading)]
        verdicts += [_verdict(scene, labels, column) for column in ranked]
        told = [column for column in ranked if column is columns[-1] or not scene.view.average]
        if scene.layout.x and scene.layout.x.is_size:
            told.reverse()
        findings += [_finding(scene, labels, column) for column in told]
        if not told:
            findings.append(summary.extremes(scene, panel.subject, panel.groups))
    caption = summary.caption(scene, "Brackets", MARK)
    if scene.view.average and scene.layout.x:
        caption.append("The average is taken within each seed, over the seeds with every column.")
    if verdicts:
        caption.append(
            "Bold: not significantly worse than the column's best, paired by seed, with Holm's "
            "correction."
        )
    return Sheet(None, caption, [*tables, summary.summary_table(scene)], findings, verdicts)


def _columns(scene: Scene, panel: Panel) -> list[_Column]:
    x, published = scene.layout.x, published_for(scene)
    present = {group.on(x) for group in panel.groups}
    values = [value for value in scene.values_on(x) if value in present]
    by_value = [{group.on(x): group for group in series.groups} for series in panel.series]
    crossed = [[row.get(value) for value in values] for row in by_value]
    seeds = scene.matrix([group for row in crossed for group in row])
    seeds = seeds.reshape(len(crossed), len(values), seeds.shape[-1])
    columns = []
    for index, value in enumerate(values):
        cells = [row[index] for row in crossed]
        groups = [group for group in cells if group]
        note = noted(groups)
        remarks = [
            joined([g.note or "" if not note else "", *(f"published {v}" for v in published.of(g))])
            if g
            else ""
            for g in cells
        ]
        columns.append(
            _Column(
                wording.value_label(value) + note if x else scene.metric,
                joined([panel.subject, x.setting(value) + note if x else ""]),
                groups,
                [scene.summaries[group.id] if group else None for group in cells],
                remarks,
                _leading(scene, seeds[:, index]),
            )
        )
    if scene.view.average and x:
        columns.append(_average(scene, panel, average(seeds), f"average over {x.name}"))
    return columns


def _average(scene: Scene, panel: Panel, seeds: Floats, subject: str) -> _Column:
    means = interval(seeds)
    summaries: list[Summary | None] = []
    for row, series in enumerate(panel.series):
        mean = means.at(row)
        caveat = joined(scene.summaries[group.id].caveat for group in series.groups)
        summaries.append(Summary(mean.n, mean.mean, mean.low, mean.high, caveat, None))
    subject = joined([panel.subject, subject])
    return _Column(
        "Average", subject, panel.groups, summaries, [""] * len(seeds), _leading(scene, seeds)
    )


def _leading(scene: Scene, seeds: Floats) -> list[bool]:
    better = scene.study.better(scene.metric)
    if better is None or len(seeds) < 2:
        return [False] * len(seeds)
    return [bool(among) for among in among_best(seeds, better)]


def _entry(column: _Column, row: int) -> Entry:
    cell = column.summaries[row]
    if cell is None:
        return Entry("–")
    text = wording.centre(cell.mean, cell.low, cell.high) if cell.n else "no value"
    details = [wording.interval(cell.low, cell.high), f"n = {cell.n}" * bool(cell.caveat)]
    detail = joined([*details, column.remarks[row]])
    return Entry(text + f" {MARK}" * bool(cell.caveat), detail, column.leading[row])


def _best(scene: Scene, column: _Column) -> int:
    sign = 1 if scene.study.better(scene.metric) == "higher" else -1
    pairs = enumerate(column.summaries)
    merits = {row: sign * (s.mean or 0) for row, s in pairs if s and column.leading[row]}
    return max(merits, key=merits.__getitem__)


def _finding(scene: Scene, labels: Sequence[str], column: _Column) -> Finding:
    best = _best(scene, column)
    tested = [row for row, cell in enumerate(column.summaries) if cell and cell.n > 1]
    tied = [labels[row] for row in tested if column.leading[row] and row != best]
    untested = [label for row, label in enumerate(labels) if row not in tested]
    claim = f"{labels[best]} has the best mean {scene.metric}, {column.summaries[best]}"
    if tied:
        rivals = "any other" if len(tied) == len(labels) - 1 > 2 else wording.listed(tied)
        claim += f", but the seeds do not show it to be better than {rivals}."
    else:
        rest = [labels[row] for row in tested if row != best]
        claim += f", and is significantly better than {wording.listed(rest)}."
    if untested:
        claim += f" That leaves out {wording.listed(untested)}, with too few seeds."
    return Finding(column.subject, claim, f"({scene.basis(column.groups)})", minor=bool(tied))


def _verdict(scene: Scene, labels: Sequence[str], column: _Column) -> Verdict:
    best = _best(scene, column)
    leaders = [label for label, leading in zip(labels, column.leading, strict=True) if leading]
    question = joined([f"Among the best in {scene.metric}", column.subject])
    return Verdict(question, joined(leaders), f"{labels[best]}: {column.summaries[best]}")


TABLE = Kind(draw, summary.crossed_title, Places(x=20, series=60), label="Table")

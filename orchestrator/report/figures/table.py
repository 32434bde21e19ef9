"""The table that papers print: rows against columns, with an average."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.labels import value_label
from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.analysis.stats.standings import BOLD, standings
from orchestrator.analysis.summaries import LOSSES
from orchestrator.report import wording
from orchestrator.report.findings import summary
from orchestrator.report.layout import Places
from orchestrator.report.published import published_for
from orchestrator.report.scene import (
    MARK,
    Group,
    Kind,
    Panel,
    Scene,
    Series,
    Summary,
    joined,
    noted,
)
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
    bold: list[bool]


def draw(scene: Scene) -> Sheet:
    tables, findings, verdicts = [], [], []
    axes = [axis for axis in (scene.layout.series, *scene.layout.partial) if axis]
    for panel in scene.panels:
        columns = _columns(scene, panel)
        firsts = [series.groups[0] for series in panel.series]
        starts = [
            [series.label or scene.metric, *(value_label(first.on(axis)) for axis in axes[1:])]
            for series, first in zip(panel.series, firsts, strict=True)
        ]
        labels = [
            joined([start[0], *(a.setting(v) for a in axes[1:] if (v := first.on(a)))])
            for start, first in zip(starts, firsts, strict=True)
        ]
        header = [*([axis.name for axis in axes] or [""]), *(column.label for column in columns)]
        body = [[*start, *row] for start, row in zip(starts, _entries(columns), strict=True)]
        tables.append(Table(panel.title, header, body, labels=len(starts[0])))
        ranked = [column for column in columns if any(column.leading)]
        verdicts += [_verdict(scene, labels, column) for column in ranked]
        told = [column for column in ranked if column is columns[-1] or not scene.view.average]
        if scene.layout.x and scene.layout.x.is_size:
            told.reverse()
        findings += [_finding(scene, labels, column) for column in told]
        if not told:
            findings.append(summary.extremes(scene, panel.subject, panel.groups))
    caption = summary.caption(scene, "± is half the width of the 95% Student's t interval", MARK)
    if scene.view.average and scene.layout.x:
        caption.append("The average is taken within each seed, over the seeds with every column.")
    if verdicts:
        caption.append(BOLD.format("in its column"))
    return Sheet(None, caption, [*tables, summary.summary_table(scene)], findings, verdicts)


def _columns(scene: Scene, panel: Panel) -> list[_Column]:
    x, published = scene.layout.x, published_for(scene)
    present = {group.on(x) for group in panel.groups}
    values = [value for value in scene.values_on(x) if value in present]
    by_value = [{group.on(x): group for group in series.groups} for series in panel.series]
    crossed = [[row.get(value) for value in values] for row in by_value]
    seeds = scene.matrix([group for row in crossed for group in row])
    seeds = seeds.reshape(len(crossed), len(values), seeds.shape[-1])
    entries = [[scene.summaries[group.id] if group else None for group in row] for row in crossed]
    lost = np.array([[bool(entry and entry.lost) for entry in row] for row in entries])
    ranked = standings(
        seeds, lost, scene.study.better(scene.metric), scene.view.average and bool(x)
    )
    leading, bold = ranked.leading.T.tolist(), ranked.bold.T.tolist()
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
                value_label(value) + note if x else scene.metric,
                joined([panel.subject, x.setting(value) + note if x else ""]),
                groups,
                [row[index] for row in entries],
                remarks,
                leading[index],
                bold[index],
            )
        )
    if x and (means := ranked.averages):
        columns.append(
            _Column(
                "Average",
                joined([panel.subject, f"average over {x.name}"]),
                panel.groups,
                [_average(scene, series, means.at(row)) for row, series in enumerate(panel.series)],
                [""] * len(crossed),
                leading[-1],
                bold[-1],
            )
        )
    return columns


def _average(scene: Scene, series: Series, mean: Estimate) -> Summary:
    parts = [scene.summaries[group.id] for group in series.groups]
    flaws = {flaw: 1 for part in parts for flaw in part.flaws if flaw not in LOSSES}
    if tried := max((part.n + part.lost for part in parts if part.lost), default=0):
        flaws[next(f for part in parts for f in part.flaws if f in LOSSES)] = tried - mean.n
    caveat = joined(part.caveat for part in parts)
    return Summary(mean.n, mean.mean, mean.low, mean.high, flaws, caveat)


def _entries(columns: Sequence[_Column]) -> list[list[str | Entry]]:
    """By row."""
    present = [cell for column in columns for cell in column.summaries if cell and cell.n]
    decimals = dict(zip(map(id, present), wording.table_decimals(present), strict=True))

    def entry(cell: Summary | None, remark: str, bold: bool) -> str | Entry:
        if cell is None:
            return "–"
        detail, marked = joined([f"n = {cell.n}" * bool(cell.caveat), remark]), bool(cell.caveat)
        if not cell.n:
            return Entry("–", detail, marked=marked)
        ends, places, spread = (cell.low, cell.high), decimals[id(cell)], wording.half_width(cell)
        after = "" if spread is None else wording.centre(spread, None, None, decimals=places)
        return Entry(wording.centre(cell.mean, *ends, decimals=places), detail, bold, after, marked)

    by_column = [map(entry, c.summaries, c.remarks, c.bold) for c in columns]
    return [list(row) for row in zip(*by_column, strict=True)]


def _best(scene: Scene, column: _Column) -> int:
    sign = 1 if scene.study.better(scene.metric) == "higher" else -1
    pairs = enumerate(column.summaries)
    merits = {row: sign * (s.mean or 0) for row, s in pairs if s and column.leading[row]}
    return max(merits, key=merits.__getitem__)


def _finding(scene: Scene, labels: Sequence[str], column: _Column) -> Finding:
    if scene.identical(column.groups):
        return replace(summary.sameness(scene, column.subject, column.groups), minor=True)
    best = _best(scene, column)
    tested = [row for row, cell in enumerate(column.summaries) if cell and cell.n > 1]
    tied = [labels[row] for row in tested if column.leading[row] and row != best]
    untested = [labels[row] for row, cell in enumerate(column.summaries) if cell and cell.n < 2]
    top = column.summaries[best]
    assert top is not None
    claim = f"{labels[best]} has the best mean {scene.metric}, {top}"
    if top.lost:
        claim += f", only{wording.among_survivors(top.n, top.lost)}"
    if tied:
        rivals = "any other" if len(tied) == len(labels) - 1 > 2 else wording.listed(tied)
        claim += f", but the seeds do not show it to be better than {rivals}."
    else:
        rest = wording.listed([labels[row] for row in tested if row != best])
        claim += f", and {'in those ' * bool(top.lost)}is significantly better than {rest}."
    if untested:
        claim += f" That leaves out {wording.listed(untested)}, with too few seeds."
    return Finding(column.subject, claim, f"({scene.basis(column.groups)})", minor=bool(tied))


def _verdict(scene: Scene, labels: Sequence[str], column: _Column) -> Verdict:
    best = _best(scene, column)
    leaders = [
        label + f" {MARK}" * (not column.bold[row])
        for row, label in enumerate(labels)
        if column.leading[row]
    ]
    tested = sum(1 for cell in column.summaries if cell and cell.n > 1)
    answer = joined(leaders) if len(leaders) < tested else "undecided"
    question = joined([f"Among the best in {scene.metric}", column.subject])
    return Verdict(question, answer, f"{labels[best]}: {column.summaries[best]}")


TABLE = Kind(draw, summary.crossed_title, Places(x=20, series=60, tabular=True), label="Table")

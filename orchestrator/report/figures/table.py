"""The table that papers print: rows against columns, with an average and published rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.stats.intervals import Estimate, interval
from orchestrator.analysis.stats.ranking import Ranking, rank
from orchestrator.analysis.stats.samples import Reason, Sample
from orchestrator.report import wording
from orchestrator.report.findings import summary
from orchestrator.report.findings.limits import not_compared
from orchestrator.report.layout import Places
from orchestrator.report.published import Value, published_for
from orchestrator.report.scene import MARK, Group, Kind, Panel, Scene, Summary, marked, noted
from orchestrator.report.sheet import Entry, Sheet, Table, Verdict
from orchestrator.report.wording import joined

BOLD = (
    "Bold: not significantly worse than another {}, on the seeds that they share and with Holm's "
    "correction, and with no seed lost or stopped early."
)
_SPREADS = {
    "ci": "± is half the width of the 95% confidence interval (Student's t)",
    "se": "± is the standard error of the mean over seeds",
    "sd": "± is the standard deviation over seeds",
}


@dataclass(frozen=True)
class _Cell:
    summary: Summary
    seeds: Sample
    name: str
    note: str = ""


@dataclass(frozen=True)
class _Column:
    label: str
    subject: str
    cells: list[_Cell | None]
    """One for each row."""
    like: Group | None
    """One of its groups. None for the average."""
    ranking: Ranking | None
    """None without a known direction."""

    def is_bold(self, row: int) -> bool:
        cell, ranking = self.cells[row], self.ranking
        return bool(cell and ranking and ranking.leading[row] and cell.summary.may_be_bold)


def draw(scene: Scene) -> Sheet:
    tables, verdicts = [], []
    untested: dict[str, Reason] = {}
    axes = [axis for axis in (scene.layout.series, *scene.layout.partial) if axis]
    for panel in scene.panels:
        columns = _columns(scene, panel)
        starts = [
            [series.label or scene.metric, *(value_label(series.groups[0].on(a)) for a in axes[1:])]
            for series in panel.series
        ]
        header = [*([axis.name for axis in axes] or [""]), *(column.label for column in columns)]
        body = [[*start, *row] for start, row in zip(starts, _entries(scene, columns), strict=True)]
        quoted = _quoted_rows(scene, axes, columns)
        labels = len(starts[0])
        x = scene.layout.x
        across = (x.name, sum(column.like is not None for column in columns)) if x else None
        tables.append(
            Table(
                panel.title, header, body + quoted, labels=labels, quoted=len(quoted), across=across
            )
        )
        names = [joined(start) for start in starts]
        for column in columns:
            if column.ranking and len(column.ranking.order) > 1:
                verdicts.append(_verdict(scene, names, column, column.ranking))
                untested |= _untested(column, column.ranking)
    caption = summary.caption(scene, _SPREADS[scene.view.spread], MARK)
    if scene.view.average and scene.layout.x:
        caption.append("The average is taken within each seed, over the seeds with every column.")
    if verdicts:
        caption.append(BOLD.format("in its column"))
        caption += [f"{clause}." for clause in not_compared(untested.items())]
    if any(table.quoted for table in tables):
        caption.append(
            f"Quoted rows are {published_for(scene).label} values with their own ±. They were not "
            "run here, and no test includes them."
        )
    return Sheet(None, caption, [*tables, summary.summary_table(scene)], verdicts=verdicts)


def _columns(scene: Scene, panel: Panel) -> list[_Column]:
    x = scene.layout.x
    present = {group.on(x) for group in panel.groups}
    values = [value for value in scene.values_on(x) if value in present]
    by_value = [{group.on(x): group for group in series.groups} for series in panel.series]
    crossed = [[row.get(value) for value in values] for row in by_value]
    seeds = scene.sample([group for row in crossed for group in row])
    seeds = seeds[np.arange(len(seeds.table)).reshape(len(crossed), len(values))]
    better = scene.study.better(scene.metric)

    columns = []
    for index, value in enumerate(values):
        groups, rows = [row[index] for row in crossed], seeds.take(index)
        own = [group for group in groups if group]
        note = noted(own)
        cells = [
            _Cell(scene.summaries[g.id], rows[row], scene.setting(g), "" if note else g.note or "")
            if g
            else None
            for row, g in enumerate(groups)
        ]
        label = value_label(value) + note if x else scene.label
        subject = joined([panel.subject, x.setting(value) + note if x else ""])
        columns.append(_Column(label, subject, cells, own[0], better and rank(rows, better)))
    if scene.view.average and x:
        rows = seeds.average()
        found = interval(rows)
        cells = [
            _Cell(
                _average([scene.summaries[g.id] for g in row if g], found.at(i)),
                rows[i],
                f"the average of {panel.series[i].subject}",
            )
            for i, row in enumerate(crossed)
        ]
        subject = joined([panel.subject, f"average over {x.name}"])
        columns.append(_Column("Average", subject, cells, None, better and rank(rows, better)))
    return columns


def _average(row: Sequence[Summary], mean: Estimate) -> Summary:
    flaws = {flaw: count for entry in row for flaw, count in entry.flaws.items()}
    return Summary(mean.n, mean.mean, mean.low, mean.high, flaws, mean.test_set)


def _untested(column: _Column, ranking: Ranking) -> dict[str, Reason]:
    """The entries that are not bold for lack of a test. The caption speaks of one seed anyway."""
    cells = ((column.cells[row], Reason(ranking.reason[row])) for row in ranking.order)
    return {
        wording.enclosed(c.name): reason for c, reason in cells if c and reason > Reason.ONE_SEED
    }


def _digits(scene: Scene) -> int | None:
    """The decimals that the view asks for."""
    if scene.view.digits is None or scene.metric != scene.view.y:
        return 1 if scene.scale > 1 else None
    return scene.view.digits


def _entries(scene: Scene, columns: Sequence[_Column]) -> list[list[str | Entry]]:
    """By row."""
    present = [cell for column in columns for cell in column.cells if cell and cell.summary.n]
    typical = wording.table_decimals([cell.summary for cell in present])
    decimals, digits = dict(zip(map(id, present), typical, strict=True)), _digits(scene)

    def entry(column: _Column, row: int) -> str | Entry:
        cell = column.cells[row]
        if cell is None:
            return "–"
        found, flawed = cell.summary, bool(cell.summary.caveat)
        if not found.n:
            return Entry(found.absence, cell.note, marked=flawed)
        places = decimals[id(cell)] if digits is None else digits
        spread = wording.half_width(found)
        if spread and scene.view.spread != "ci":
            error = float(interval(replace(cell.seeds, first_stage=None)).seed_error)
            spread = error if scene.view.spread == "se" else error * found.n**0.5
        return Entry(
            wording.centre(found.mean, found.low, found.high, decimals=places),
            joined([f"n = {found.n}" if flawed else "", cell.note]),
            column.is_bold(row),
            "" if spread is None else wording.centre(spread, None, None, decimals=places),
            flawed,
        )

    return [[entry(column, row) for column in columns] for row in range(len(columns[0].cells))]


def _quoted_rows(
    scene: Scene, axes: Sequence[Axis], columns: Sequence[_Column]
) -> list[list[str | Entry]]:
    """The published values of these columns, whether or not the grid ran their rows."""
    published, digits = published_for(scene), _digits(scene)
    groups = [column.like for column in columns if column.like]
    rows: dict[tuple[str, ...], list[Value | None]] = {}
    for index, group in enumerate(groups):
        for value in published.of(group, *axes):
            start = tuple(value.settings.get(axis.column, "") for axis in axes) or ("",)
            rows.setdefault(start, [None] * len(groups))[index] = value

    def written(value: float) -> str:
        return f"{value:.4g}" if digits is None else wording.centre(value, 0, 0, decimals=digits)

    def entry(value: Value | None) -> str | Entry:
        if value is None:
            return "–"
        return Entry(
            written(value.mean), spread="" if value.spread is None else written(value.spread)
        )

    body = []
    for (first, *rest), values in rows.items():
        means = [value.mean for value in values if value]
        mean = Value({}, sum(means) / len(means), None) if len(means) == len(values) else None
        cells = map(entry, [*values, mean][: len(columns)])
        body.append([f"{first or 'published'} (quoted)", *rest, *cells])
    return body


def _verdict(scene: Scene, names: Sequence[str], column: _Column, ranking: Ranking) -> Verdict:
    unbeaten = [row for row in sorted(ranking.order) if not ranking.beaten[row]]
    answer = joined(marked(names[row], not column.is_bold(row)) for row in unbeaten)
    question = wording.about(f"the best row for {scene.metric}", column.subject)
    first = column.cells[ranking.order[0]]
    detail = f"{names[ranking.order[0]]}: {first and first.summary}"
    return Verdict(question, answer if ranking.beaten.any() else "undecided", detail)


TABLE = Kind(
    "table", draw, summary.crossed_title, Places(x=20, series=60, tabular=True), label="Table"
)

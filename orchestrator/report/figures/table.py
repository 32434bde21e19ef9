"""The table that papers print: rows against columns, with an average and published rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.stats.intervals import Estimate, Floats, average, estimate, moments
from orchestrator.analysis.stats.standings import BOLD, standings
from orchestrator.report import wording
from orchestrator.report.findings import summary
from orchestrator.report.layout import Places
from orchestrator.report.published import Value, published_for
from orchestrator.report.scene import MARK, Group, Kind, Panel, Scene, Summary, joined, noted
from orchestrator.report.sheet import Entry, Sheet, Table, Verdict

_SPREADS = {
    "ci": "± is half the width of the 95% confidence interval (Student's t)",
    "se": "± is the standard error of the mean",
    "sd": "± is the standard deviation over seeds",
}


@dataclass(frozen=True)
class _Cell:
    summary: Summary
    seeds: Floats
    note: str
    leading: bool
    bold: bool


@dataclass(frozen=True)
class _Column:
    label: str
    subject: str
    cells: list[_Cell | None]
    """One for each row."""
    like: Group | None
    """One of its groups. None for the average."""


def draw(scene: Scene) -> Sheet:
    tables, verdicts = [], []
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
        tables.append(Table(panel.title, header, body + quoted, labels=labels, quoted=len(quoted)))
        names = [joined(start) for start in starts]
        ranked = (c for c in columns if any(cell and cell.leading for cell in c.cells))
        verdicts += [_verdict(scene, names, column) for column in ranked]
    caption = summary.caption(scene, _SPREADS[scene.view.spread], MARK)
    if scene.view.average and scene.layout.x:
        caption.append("The average is taken within each seed, over the seeds with every column.")
    if verdicts:
        caption.append(BOLD.format("in its column"))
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
    seeds = scene.matrix([group for row in crossed for group in row])
    seeds = seeds.reshape(len(crossed), len(values), seeds.shape[-1])
    found = [[scene.summaries[group.id] if group else None for group in row] for row in crossed]
    # A run that was stopped early is no fairer a sample than the survivors of divergence.
    lost = [[bool(s and (s.lost or "stopped_early" in s.flaws)) for s in row] for row in found]
    averaged = scene.view.average and x is not None
    ranked = standings(seeds, np.array(lost), scene.study.better(scene.metric), averaged)

    def cell(row: int, index: int, mean: Summary, by_seed: Floats, note: str = "") -> _Cell:
        leading, bold = bool(ranked.leading[row, index]), bool(ranked.bold[row, index])
        return _Cell(mean, by_seed, note, leading, bold)

    columns = []
    for index, value in enumerate(values):
        groups = [row[index] for row in crossed]
        own = [group for group in groups if group]
        note = noted(own)
        cells = [
            cell(row, index, scene.summaries[g.id], seeds[row, index], "" if note else g.note or "")
            if g
            else None
            for row, g in enumerate(groups)
        ]
        subject = joined([panel.subject, x.setting(value) + note if x else ""])
        columns.append(
            _Column(value_label(value) + note if x else scene.label, subject, cells, own[0])
        )
    if averaged and x:
        means = [
            cell(row, -1, _average(found[row], estimate(by_seed)), by_seed)
            for row, by_seed in enumerate(average(seeds))
        ]
        subject = joined([panel.subject, f"average over {x.name}"])
        columns.append(_Column("Average", subject, [*means], None))
    return columns


def _average(row: Sequence[Summary | None], mean: Estimate) -> Summary:
    parts = [part for part in row if part]
    flaws = {flaw: count for part in parts for flaw, count in part.flaws.items()}
    caveat = joined(dict.fromkeys(part.caveat for part in parts))
    return Summary(mean.n, mean.mean, mean.low, mean.high, flaws, caveat)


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

    def entry(cell: _Cell | None) -> str | Entry:
        if cell is None:
            return "–"
        found, marked = cell.summary, bool(cell.summary.caveat)
        if not found.n:
            return Entry(found.absence, cell.note, marked=marked)
        places = decimals[id(cell)] if digits is None else digits
        spread = wording.half_width(found)
        if spread and scene.view.spread != "ci":
            spread = float(moments(cell.seeds)[2]) / (
                found.n**0.5 if scene.view.spread == "se" else 1
            )
        return Entry(
            wording.centre(found.mean, found.low, found.high, decimals=places),
            joined([f"n = {found.n}" * marked, cell.note]),
            cell.bold,
            "" if spread is None else wording.centre(spread, None, None, decimals=places),
            marked,
        )

    return [list(row) for row in zip(*(map(entry, c.cells) for c in columns), strict=True)]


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


def _verdict(scene: Scene, names: Sequence[str], column: _Column) -> Verdict:
    cells = {name: cell for name, cell in zip(names, column.cells, strict=True) if cell}
    leaders = {name: cell for name, cell in cells.items() if cell.leading}
    sign = 1 if scene.study.better(scene.metric) == "higher" else -1
    best = max(leaders, key=lambda name: sign * (leaders[name].summary.mean or 0))
    answer = joined(name + MARK * (not cell.bold) for name, cell in leaders.items())
    decided = len(leaders) < sum(cell.summary.n > 1 for cell in cells.values())
    question = wording.about(f"the best row for {scene.metric}", column.subject)
    return Verdict(question, answer if decided else "undecided", f"{best}: {cells[best].summary}")


TABLE = Kind(
    "table", draw, summary.crossed_title, Places(x=20, series=60, tabular=True), label="Table"
)

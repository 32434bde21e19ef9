"""The table that papers print: rows against columns, with an average and published rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.stats.intervals import Estimate, interval
from orchestrator.analysis.stats.ranking import Ranking, rank
from orchestrator.analysis.stats.samples import Reason, Sample
from orchestrator.report import wording
from orchestrator.report.findings import summary
from orchestrator.report.findings.limits import not_compared
from orchestrator.report.group_means import MARK, Summary, marked, tallies
from orchestrator.report.layout import Places
from orchestrator.report.published import Value, published_for
from orchestrator.report.scene import Group, Kind, Panel, Scene, noted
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


@dataclass(frozen=True)
class _Block:
    """The part of a table that shows one metric."""

    header: list[str]
    rows: list[list[str | Entry]]
    quoted: dict[tuple[str, ...], list[str | Entry]]
    """Published values, by the start of their row."""
    columns: list[_Column]


def draw(scene: Scene) -> Sheet:
    scenes = [scene, *(replace(scene, metric=name) for name in scene.view.more_y)]
    numbers = [each for each in scenes if each.metric in scene.study.metrics]
    axes = [axis for axis in (scene.layout.series, *scene.layout.partial) if axis]
    x, tables, verdicts = scene.layout.x, [], []
    untested: dict[str, Reason] = {}
    spared: list[str] = []
    for panel in scene.panels:
        starts = [
            [series.label or _only_row(scene), *(a.text(series.groups[0].on(a)) for a in axes[1:])]
            for series in panel.series
        ]
        blocks = [_block(each, panel, axes) for each in scenes]
        labels = [axis.label for axis in axes] or [""]
        header = [*labels, *(label for block in blocks for label in block.header)]
        body = [
            [*start, *(e for b in blocks for e in b.rows[row])] for row, start in enumerate(starts)
        ]
        quoted = [
            [*start, *(e for b in blocks for e in b.quoted.get(start, ["–"] * len(b.header)))]
            for start in dict.fromkeys(start for block in blocks for start in block.quoted)
        ]
        table = Table(panel.title, header, body + quoted, labels=len(labels), quoted=len(quoted))
        if x and not scene.view.more_y:
            table = replace(table, across=(x.label, len(_crossed(scene, panel)[0])))
        tables.append(table)
        for each, block in zip(scenes, blocks, strict=True):
            for column in block.columns:
                if column.ranking and len(column.ranking.order) > 1:
                    verdicts.append(_verdict(each, [*map(joined, starts)], column, column.ranking))
                    untested |= _untested(column, column.ranking)
                    spared += _spared(column, column.ranking)
    caption = summary.caption(scene, _SPREADS[scene.view.spread], MARK, *numbers[1:])
    if scene.view.average and x:
        caption.append("The average is taken within each seed, over the seeds with every column.")
    elif scene.view.average:
        caption.append("There is no average, since no axis runs along the columns.")
    if verdicts:
        caption.append(BOLD.format("in its column"))
        caption += [f"{clause}." for clause in not_compared(untested.items())]
    if spared:
        names = wording.listed([*dict.fromkeys(spared)], 4)
        caption.append(f"Tested alone, {names} would be significantly worse than another.")
    if len(numbers) > 1:
        ways = (
            f"{scene.study.better(s.metric) or 'unknown'} for {s.metric_label}" for s in numbers
        )
        caption.append(f"The better direction is {wording.listed(list(ways), 20)}.")
    if any(table.quoted for table in tables):
        caption.append(
            f"Quoted rows are {published_for(scene).label} values with their own ±. They were not "
            "run here, and no test includes them."
        )
    return Sheet(None, caption, [*tables, *map(summary.summary_table, numbers)], verdicts=verdicts)


def _only_row(scene: Scene) -> str:
    return "all" if scene.view.more_y else scene.metric_label


def _block(scene: Scene, panel: Panel, axes: Sequence[Axis]) -> _Block:
    x = scene.layout.x
    if scene.metric in scene.study.metrics:
        columns = _columns(scene, panel)
        labels, rows = [column.label for column in columns], _entries(scene, columns)
        block = _Block(labels, rows, _quoted_rows(scene, axes, columns), columns)
    else:
        values, crossed = _crossed(scene, panel)
        texts = tallies(scene.study, scene.metric, [group.id for group in panel.groups])
        rows = [[texts.get(group.id, "–") if group else "–" for group in row] for row in crossed]
        block = _Block(
            [x.text(value) for value in values] if x else [scene.metric_label], rows, {}, []
        )
    if x and scene.view.more_y:
        return replace(block, header=[f"{scene.label}: {label}" for label in block.header])
    return block


def _crossed(scene: Scene, panel: Panel) -> tuple[list[str | None], list[list[Group | None]]]:
    """The values that head the columns, and the groups by row and column."""
    x = scene.layout.x
    present = {group.on(x) for group in panel.groups}
    values = [value for value in scene.values_on(x) if value in present]
    by_value = [{group.on(x): group for group in series.groups} for series in panel.series]
    return values, [[row.get(value) for value in values] for row in by_value]


def _columns(scene: Scene, panel: Panel) -> list[_Column]:
    x = scene.layout.x
    values, crossed = _crossed(scene, panel)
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
        label = x.text(value) + note if x else scene.label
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
        subject = joined([panel.subject, f"average over {x.label}"])
        columns.append(_Column("Average", subject, cells, None, better and rank(rows, better)))
    return columns


def _average(row: Sequence[Summary], mean: Estimate) -> Summary:
    flaws = {flaw: count for entry in row for flaw, count in entry.flaws.items()}
    if mean.low < mean.high:
        flaws.pop("copied", None)
    return Summary(**vars(mean), flaws=flaws)


def _untested(column: _Column, ranking: Ranking) -> dict[str, Reason]:
    """The entries that are not bold for lack of a test. The caption speaks of one seed anyway."""
    cells = ((column.cells[row], Reason(ranking.reason[row])) for row in ranking.order)
    return {
        wording.enclosed(c.name): reason for c, reason in cells if c and reason > Reason.OTHER_SIDE
    }


def _spared(column: _Column, ranking: Ranking) -> list[str]:
    """The entries that are bold only after correction. Another figure may tell them apart."""
    rows = (row for row in ranking.order if ranking.only_alone[row] and column.is_bold(row))
    return [wording.enclosed(cell.name) for row in rows if (cell := column.cells[row])]


def _digits(scene: Scene) -> int | None:
    """The decimals that the view asks for."""
    if scene.view.digits is None or scene.metric not in scene.view.metrics:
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
        spread = wording.width(found) / 2
        if spread and scene.view.spread != "ci":
            error = float(interval(replace(cell.seeds, first_stage=None)).seed_error)
            spread = error if scene.view.spread == "se" else error * found.n**0.5
        return Entry(
            wording.centre(found, decimals=places),
            joined([f"n = {found.n}" if flawed else "", cell.note]),
            column.is_bold(row),
            wording.number(spread, decimals=places) if spread else "",
            flawed,
        )

    return [[entry(column, row) for column in columns] for row in range(len(columns[0].cells))]


def _quoted_rows(
    scene: Scene, axes: Sequence[Axis], columns: Sequence[_Column]
) -> dict[tuple[str, ...], list[str | Entry]]:
    """The published values of these columns, whether or not the grid ran their rows."""
    published, digits = published_for(scene), _digits(scene)
    groups = [column.like for column in columns if column.like]
    rows: dict[tuple[str, ...], list[Value | None]] = {}
    for index, group in enumerate(groups):
        for value in published.of(group, *axes):
            start = tuple(value.settings.get(axis.column, "") for axis in axes) or ("",)
            rows.setdefault(start, [None] * len(groups))[index] = value

    def written(value: float) -> str:
        return f"{value:.4g}" if digits is None else wording.number(value, decimals=digits)

    def entry(value: Value | None) -> str | Entry:
        if value is None:
            return "–"
        return Entry(
            written(value.mean), spread="" if value.spread is None else written(value.spread)
        )

    body = {}
    for (first, *rest), values in rows.items():
        means = [value.mean for value in values if value]
        mean = Value({}, sum(means) / len(means), None) if len(means) == len(values) else None
        cells = map(entry, [*values, mean][: len(columns)])
        body[f"{scene.study.labels.metric(first) or 'published'} (quoted)", *rest] = list(cells)
    return body


def _verdict(scene: Scene, names: Sequence[str], column: _Column, ranking: Ranking) -> Verdict:
    unbeaten = [row for row in sorted(ranking.order) if ranking.leading[row]]
    answer = (
        joined(marked(names[row], not column.is_bold(row)) for row in unbeaten) or "not compared"
    )
    question = wording.about(f"the best row for {scene.metric_label}", column.subject)
    first = column.cells[ranking.order[0]]
    detail = f"{names[ranking.order[0]]}: {first and first.summary}"
    return Verdict(question, answer if ranking.beaten.any() else "undecided", detail)


TABLE = Kind(
    "table",
    draw,
    summary.crossed_title,
    Places(x=20, series=60, tabular=True),
    label="Table",
)

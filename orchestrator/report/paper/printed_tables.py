"""The tables of an export: the report's own, without the limits of a page."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.claims.best import incomparable
from orchestrator.analysis.groups import dividing, varying_columns
from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.stats.ranking import rank
from orchestrator.analysis.study import Study
from orchestrator.analysis.tables.frames import summary_rows
from orchestrator.description import View
from orchestrator.errors import InputError
from orchestrator.grid.columns import name_of
from orchestrator.report.findings.health import package_notices
from orchestrator.report.findings.summary import caption_of
from orchestrator.report.group_means import MARK, Summary
from orchestrator.report.page.views import plan_view
from orchestrator.report.sheet import Entry, Table
from orchestrator.report.tables.table import BOLD, TABLE
from orchestrator.report.wording import centre, ends, joined, table_decimals

_log = logging.getLogger(__name__)

MOST_GROUPS = 10_000
_UNLIMITED = replace(
    TABLE,
    places=replace(
        TABLE.places, x=MOST_GROUPS, series=MOST_GROUPS, slices=MOST_GROUPS, groups=MOST_GROUPS**3
    ),
)


class Printed(NamedTuple):
    table: Table
    notes: list[str]


def printed_tables(selection: Selection) -> list[Printed]:
    """The grid's table views, or without any a list of all groups and metrics."""
    study = Study(selection)
    if study.groups.height > MOST_GROUPS:
        raise InputError(
            f"{selection.grid.name} has {study.groups.height:,} groups, and a printed table holds "
            f"at most {MOST_GROUPS:,}. Export it as .csv or .parquet, or keep fewer with --where."
        )
    views = [view for view in selection.grid.views if view.kind == "table"]
    return [table for view in views for table in _view_tables(study, view)] or [_listing(study)]


def _view_tables(study: Study, view: View) -> Iterator[Printed]:
    planned, problems = plan_view(study, view)
    for problem in problems:
        _log.warning(problem)
    if (
        not planned
        or planned[0].kind is not TABLE
        or view.y not in (None, *planned[0].view.metrics)
    ):
        return
    view = planned[0].view
    for scene in _UNLIMITED.scenes(study, view, view.y or ""):
        sheet = TABLE.draw(scene)
        fixed = [
            scene.study.axis(column).setting(value) for column, value in scene.slice.fixed.items()
        ]
        about = joined([TABLE.title(scene), scene.subject])
        notes = [
            f"{about}.",
            *filter(None, sheet.caption),
            *provisos(scene.study.selection, view.metrics),
        ]
        for table in sheet.tables:
            if not table.folded:
                title = joined(
                    [
                        view.title or (TABLE.title(scene) if view.more_y else scene.label),
                        *fixed,
                        table.title,
                    ]
                )
                yield Printed(replace(table, title=title), notes)


def _listing(study: Study) -> Printed:
    selection, groups, needed = study.selection, study.groups, dividing(study.groups)
    varying = [column for column in varying_columns(groups) if column in needed]
    members = summary_rows(study, groups).with_row_index("line")
    summaries = [Summary.of(member) for member in members.iter_rows(named=True)]
    apart = incomparable(selection.grid, groups)
    bold = np.zeros(members.height, dtype=bool)
    decimals: dict[int, int | None] = {}
    for (metric,), of_metric in members.group_by("metric"):
        lines = of_metric["line"].to_list()
        decimals |= dict(zip(lines, table_decimals([summaries[i] for i in lines]), strict=True))
        if better := study.better(metric):
            for rivals in of_metric.partition_by(apart) if apart else [of_metric]:
                leading = rank(study.sample(metric, rivals["group"]), better).leading
                whole = [summaries[line].may_be_bold for line in rivals["line"]]
                bold[rivals["line"]] = leading & whole

    rows: list[list[str | Entry]] = []
    for line, (*values, metric) in enumerate(members.select(*varying, "metric").iter_rows()):
        found = summaries[line]
        mean = centre(found, decimals=decimals[line]) if found.n else "–"
        low, high = ends(found, decimals=decimals[line]) or ["–", "–"]
        entry = Entry(mean, strong=bool(bold[line]), marked=bool(found.caveat))
        setting = map(study.labels.value, varying, values)
        rows.append([*setting, study.labels.metric(metric), str(found.n), entry, low, high])
    notes = caption_of(study, summaries, "Low and high are the ends of 95% intervals", MARK)
    if bold.any():
        same = joined(["metric", *map(study.labels.axis, apart)])
        notes.append(BOLD.format(f"at the same {same}"))
    ours = ["metric", "n", "mean", "low", "high"]
    header = [
        column if name_of(column) in ours else study.labels.axis(column) for column in varying
    ]
    table = Table(selection.grid.name, header + ours, rows, labels=len(varying) + 1)
    metrics = members["metric"].unique(maintain_order=True).to_list()
    return Printed(table, notes + provisos(selection, metrics))


def provisos(selection: Selection, metrics: Sequence[str]) -> list[str]:
    notes = [f"Selection rule: {selection.name}."]
    if selection.peeks():
        notes.append("It peeks at the target.")
    elif peeked := [metric for metric in metrics if selection.peeks(metric)]:
        notes.append(f"It peeks at {', '.join(peeked)}, which is therefore optimistic.")
    return [*notes, *selection.notes, *package_notices(selection.results), *selection.grid.notes]

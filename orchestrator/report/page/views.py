"""Which views a report has: the grid's own, or sensible ones, and those that follow from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

from orchestrator.analysis.groups import dividing
from orchestrator.analysis.labels import value_label
from orchestrator.description import View, encode
from orchestrator.grid.columns import column_of
from orchestrator.report.axes import COLOURS, Axis
from orchestrator.report.figures.beside import BESIDE
from orchestrator.report.figures.curve import CURVE
from orchestrator.report.figures.forest import FOREST
from orchestrator.report.figures.heatmap import AMOUNTS, DOMAINS, HEATMAP, SURFACE
from orchestrator.report.figures.points import POINTS
from orchestrator.report.figures.table import TABLE
from orchestrator.report.figures.text import TEXT
from orchestrator.report.figures.training import TRAINING
from orchestrator.report.published import read_published
from orchestrator.report.scene import Kind
from orchestrator.report.study import Study
from orchestrator.report.wording import listed

KINDS = {
    "curve": CURVE,
    "table": TABLE,
    "heatmap": HEATMAP,
    "surface": SURFACE,
    "forest": FOREST,
    "training": TRAINING,
    "points": POINTS,
}


@dataclass(frozen=True)
class Planned:
    kind: Kind
    view: View
    """Its `y` is one of the kind's metrics."""


def plan_views(study: Study) -> tuple[list[Planned], list[str]]:
    """The views that can be drawn, and a sentence on each wish of the grid that cannot be met."""
    planned: list[Planned] = []
    problems: list[str] = []
    if study.chosen.is_empty():
        return planned, problems

    def add(kind: Kind, view: View) -> None:
        metrics = kind.metrics(study)
        if not metrics or kind.groups(study, view).is_empty():
            return
        new = Planned(kind, replace(view, y=view.y if view.y in metrics else metrics[0]))
        if new not in planned:
            planned.append(new)

    for number, view in enumerate(study.results.grid.views, 1):
        if view.x == "step" and column_of("step") not in study.selection.cells.columns:
            view = replace(view, kind="training", x=None)
        problems += [f"View {number}: {problem}" for problem in _problems(study, view)]
        for kind, each in _expand(study, view):
            add(kind, each)
    if not planned:
        for view in _default_views(study):
            for kind, each in _expand(study, view):
                add(kind, each)
    lead = planned[0].view if planned else View()
    for kind, view in _further_views(study, lead):
        if all(each.kind is not kind for each in planned):
            add(kind, view)
    return planned, problems


def _problems(study: Study, view: View) -> Iterator[str]:
    grid, kind = study.results.grid, KINDS[view.kind]
    if study.matching(view.where).is_empty():
        wanted = [f"{name} = {' or '.join(map(value_label, v))}" for name, v in view.where.items()]
        yield f"no cell has {listed(wanted)}, so it is left out."
        return
    metrics, within_groups = kind.metrics(study), (*grid.searched, "draw", "seed")
    if view.y not in study.text_metrics:
        if not metrics:
            yield f"no finished cell has logged anything for a view of the kind {view.kind}."
        elif view.y and view.y not in metrics:
            yield f'"{view.y}" is not among {listed(metrics)}, so it shows {metrics[0]}.'
    for name in filter(
        None, (view.x, view.color, view.rows, view.columns, *view.facet, *view.where)
    ):
        if name in study.metrics and column_of(name) not in study.selection.cells.columns:
            yield f'"{name}" is a metric, and only `y` can be one, so an axis takes its place.'
        elif name in within_groups and column_of(name) not in study.groups.columns:
            yield f'"{name}" varies within a group, so the view cannot divide or filter by it.'
    for name, value in view.baseline.items():
        if not _has_baseline(study, view):
            yield f"there is nothing to compare with {name} = {value_label(value)}."
    if view.beside and view.beside not in study.results.beside:
        yield (
            f"the store has no grid {view.beside} to set beside {grid.name}. Submit it to this "
            f"store (`orch submit {view.beside}.yaml`) and report again."
        )
    if view.published and metrics:
        metric = view.y if view.y and view.y in metrics else metrics[0]
        if problem := read_published(study, view.published, metric).problem:
            yield problem


def _has_baseline(study: Study, view: View) -> bool:
    return any(
        column_of(name) in study.groups.columns and value in study.axis(column_of(name)).ranks
        for name, value in view.baseline.items()
    )


def _expand(study: Study, view: View) -> Iterator[tuple[Kind, View]]:
    """A view, and those that its `baseline` and `beside` ask for."""
    if view.y in study.text_metrics and view.y not in study.metrics:
        yield TEXT, view
        return
    if view.kind == "forest" and not view.baseline:
        view = replace(view, baseline=_first_of(_contest(study)))
    if view.kind == "surface" and not (view.x or view.color or view.rows or view.columns):
        view = replace(view, rows=DOMAINS, columns=_amount(study))
    comparable = _has_baseline(study, view)
    if view.kind != "forest" or not comparable:
        yield CURVE if view.kind == "forest" else KINDS[view.kind], view
    derived = View(y=view.y, where=view.where, facet=view.facet)
    named = [name for name in (view.columns, view.x, view.rows, view.color) if name]
    if comparable:
        [contest] = view.baseline
        x, *others = [name for name in named if name != contest] or [""]
        title = view.title if view.kind == "forest" else None
        facet = (*others, *view.facet)
        yield (
            FOREST,
            replace(derived, title=title, baseline=view.baseline, rows=contest, x=x, facet=facet),
        )
    if other := study.results.beside.get(view.beside or ""):
        shared = [name for name in other.grid.axes if column_of(name) in study.groups.columns]
        rows = shared.pop() if shared else None
        yield BESIDE, replace(derived, beside=view.beside, rows=rows, facet=(*shared, *view.facet))


def _default_views(study: Study) -> Iterator[View]:
    contest, axes = _contest(study), _axes(study)
    baseline = _first_of(contest)
    tests = [axis for axis in axes if axis.name in study.results.grid.workload.eval_only]
    sizes = [axis for axis in axes if axis.numeric and axis not in tests and axis.name != "draw"]
    sources = next((axis for axis in axes if axis.name in ("sources", "case")), None)
    if contest and contest is not sources and tests and not sizes:
        rows, columns = contest.name, tests[0].name
        yield View("table", rows=rows, columns=columns, average=True, baseline=baseline)
    else:
        yield View(baseline=baseline)
    if sources and tests:
        yield View("heatmap", rows=sources.name, columns=tests[0].name)


def _further_views(study: Study, lead: View) -> Iterator[tuple[Kind, View]]:
    """What the results hold and no view may have asked for."""
    like = View(y=lead.y, where=lead.where)
    amount = _amount(study)
    if amount and column_of(DOMAINS) in dividing(study.groups, [column_of(amount)]):
        yield SURFACE, replace(like, rows=DOMAINS, columns=amount)
    yield TEXT, View()
    yield TRAINING, replace(like, color=lead.color or lead.rows)
    yield POINTS, View()


def _axes(study: Study) -> list[Axis]:
    return [study.axis(column) for column in dividing(study.groups)]


def _amount(study: Study) -> str | None:
    return next((name for name in AMOUNTS if column_of(name) in study.groups.columns), None)


def _contest(study: Study) -> Axis | None:
    """The first axis of a few names, such as algorithms, that changes what is trained."""
    apart = (*study.results.grid.workload.eval_only, "dataset", "sources")
    named = (axis for axis in _axes(study) if not axis.numeric and axis.name not in apart)
    return next((axis for axis in named if len(axis.ranks) <= len(COLOURS)), None)


def _first_of(axis: Axis | None) -> dict[str, str]:
    return {axis.name: next(iter(axis.ranks)) or encode(None)} if axis else {}

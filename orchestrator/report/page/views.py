"""Which views a report has: the grid's own, or sensible ones, and those that follow from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.claims.best import contested
from orchestrator.analysis.groups import dividing
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.metrics import leading_metric
from orchestrator.analysis.study import Study
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import View, encode
from orchestrator.grid.columns import column_of
from orchestrator.report.axes import COLOURS
from orchestrator.report.figures.beside import BESIDE
from orchestrator.report.figures.curve import CURVE
from orchestrator.report.figures.effect_plot import EFFECTS
from orchestrator.report.figures.forest import FOREST
from orchestrator.report.figures.heatmap import AMOUNTS, DOMAINS, HEATMAP, SURFACE
from orchestrator.report.figures.law import LAW
from orchestrator.report.figures.points import POINTS
from orchestrator.report.figures.ranking import BEST
from orchestrator.report.figures.table import TABLE
from orchestrator.report.figures.text import TEXT
from orchestrator.report.figures.training import TRAINING
from orchestrator.report.figures.unfinished import unfinished_kind
from orchestrator.report.published import read_published
from orchestrator.report.scene import Kind
from orchestrator.report.wording import listed

KINDS = {
    kind.name: kind
    for kind in (CURVE, TABLE, HEATMAP, SURFACE, FOREST, BEST, EFFECTS, TRAINING, POINTS, LAW)
}


@dataclass(frozen=True)
class Planned:
    kind: Kind
    view: View
    """Its `y` is one of the kind's metrics."""


class Problem(NamedTuple):
    """A wish of a view that cannot be met."""

    cause: str
    instead: str = ""
    """What a report does about it, whereas a single figure is refused."""

    def __str__(self) -> str:
        return f"{self.cause.removesuffix('.')}, so {self.instead}." if self.instead else self.cause


def plan_views(study: Study) -> tuple[list[Planned], list[str]]:
    """The views that can be drawn, and a sentence on each wish of the grid that cannot be met."""
    planned: list[Planned] = []
    problems: list[str] = []
    unfinished = plan_unfinished(study, study.results.unfinished)
    if study.chosen.is_empty():
        return unfinished, problems
    for number, view in enumerate(study.results.grid.views, 1):
        own, unmet = plan_view(study, view)
        problems += [f"View {number}: {problem}" for problem in unmet]
        planned += [each for each in own if each not in planned]
    if not planned:
        planned = [each for view in _default_views(study) for each in plan_view(study, view)[0]]
    for kind, view in _further_views(study, planned):
        if all(each.kind is not kind for each in planned):
            planned += _planned(study, kind, view)
    return planned + unfinished, problems


def plan_unfinished(study: Study, values: pl.DataFrame | None) -> list[Planned]:
    """Like the grid's own training curves, and otherwise of a loss, which shows divergence."""
    if values is None or values.is_empty():
        return []
    kind = unfinished_kind(study, values)
    views = study.results.grid.views
    like = next((view for view in views if view.kind == "training" or view.x == "step"), View())
    loss = next((name for name in kind.metrics(study) if "loss" in name.lower()), None)
    return _planned(study, kind, View(y=like.y or loss, color=like.color, log_y=like.log_y))


def plan_view(study: Study, view: View) -> tuple[list[Planned], list[Problem]]:
    """The view itself first, then those that follow from it; and what it cannot have."""
    if view.x == "step" and column_of("step") not in study.selection.cells.columns:
        view = replace(view, kind="training", x=None)
    planned = [each for pair in _expand(study, view) for each in _planned(study, *pair)]
    return planned, list(_problems(study, view))


def _planned(study: Study, kind: Kind, view: View) -> list[Planned]:
    metrics = kind.metrics(study)
    if not metrics or kind.groups(study, view).is_empty():
        return []
    if not kind.of_means:
        view = replace(view, average_over=(), percent=False)
    return [Planned(kind, replace(view, y=view.y if view.y in metrics else metrics[0]))]


def _problems(study: Study, view: View) -> Iterator[Problem]:
    grid, kind = study.results.grid, KINDS[view.kind]
    if study.matching(view.where).is_empty():
        wanted = [f"{name} = {' or '.join(map(value_label, v))}" for name, v in view.where.items()]
        yield Problem(f"no cell has {listed(wanted)}.", "it is left out")
        return
    metrics, within_groups = kind.metrics(study), (*grid.searched, "draw", "seed")
    if view.y not in study.text_metrics:
        if not metrics:
            yield Problem(
                f"no finished cell has logged anything for a view of the kind {view.kind}."
            )
        elif view.y and view.y not in metrics:
            yield Problem(f'"{view.y}" is not among {listed(metrics)}.', f"it shows {metrics[0]}")
    if not kind.of_means and (view.average_over or view.percent):
        yield Problem(f"a view of the kind {view.kind} has no `average_over` or `percent`.")
    for name in (*view.shown, *view.average_over, *view.where):
        if name in study.metrics and column_of(name) not in study.selection.cells.columns:
            yield Problem(
                f'"{name}" is a metric, and only `y` can be one.', "an axis takes its place"
            )
        elif name in within_groups and column_of(name) not in study.groups.columns:
            yield Problem(
                f'"{name}" varies within a group, so the view cannot divide or filter by it.'
            )
    for name, value in view.baseline.items():
        if not _has_baseline(study, view):
            yield Problem(f"there is nothing to compare with {name} = {value_label(value)}.")
    if view.beside and view.beside not in study.results.beside:
        yield Problem(
            f"the store has no grid {view.beside} to set beside {grid.name}. Submit it to this "
            f"store (`orch submit {view.beside}.yaml`) and report again."
        )
    if view.published and metrics:
        view = replace(view, y=view.y if view.y in metrics else metrics[0])
        if problem := read_published(seen_by(study, view), view, view.y or "").problem:
            yield Problem(problem)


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
    if view.kind == "surface" and not (view.across or view.down):
        view = replace(view, rows=DOMAINS, columns=_amount(study))
    comparable = _has_baseline(study, view) and view.kind != "effects"
    if view.kind != "forest" or not comparable:
        yield CURVE if view.kind == "forest" else KINDS[view.kind], view
    derived = replace(_like(view), facet=view.facet)
    named = [name for name in (view.across, *view.down) if name]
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
        shared = [name for name in shared if name not in view.average_over]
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
        # With one axis, the view of its effects shows the same.
        yield View(baseline=baseline if len(axes) > 1 else {})
    if sources and tests:
        yield View("heatmap", rows=sources.name, columns=tests[0].name)


def _like(view: View) -> View:
    """Shows the same numbers."""
    same = ("y", "where", "average_over", "percent", "uncertainty")
    return View(**{key: getattr(view, key) for key in same})


def _further_views(study: Study, planned: list[Planned]) -> Iterator[tuple[Kind, View]]:
    """What the results hold and no view may have asked for."""
    of_means = (each.view for each in planned if each.kind.of_means)
    lead = next(of_means, View())
    like = replace(_like(lead), y=lead.y or leading_metric(study.selection))
    groups = seen_by(study, like).matching(like.where)
    averaged = [lead.across] if lead.average and lead.across else []
    if contest := contested(study.results.grid, groups, [*map(column_of, averaged)]):
        yield BEST, replace(like, kind="best", average=lead.average, columns=lead.across)
    if contest or len(dividing(groups)) > 1:
        yield EFFECTS, replace(like, kind="effects", tolerance=lead.tolerance)
    amount = _amount(study)
    if amount and column_of(DOMAINS) in dividing(study.groups, [column_of(amount)]):
        yield SURFACE, replace(like, rows=DOMAINS, columns=amount)
    yield TEXT, View()
    yield TRAINING, replace(like, color=next(iter(lead.down), None))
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

"""Which views a report has: the grid's own, or sensible ones, and those that follow from them."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.claims.best import contested, rank_view
from orchestrator.analysis.claims.domains import AMOUNTS, DOMAINS
from orchestrator.analysis.groups import dividing, varying_columns
from orchestrator.analysis.included import including
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.metrics import leading_metric
from orchestrator.analysis.study import Study
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import View, encode, param_names
from orchestrator.grid.columns import column_of, name_of
from orchestrator.grid.mistakes import did_you_mean, nearest
from orchestrator.report.axes import COLOURS
from orchestrator.report.figures.curve import CURVE
from orchestrator.report.figures.effect_plot import EFFECTS
from orchestrator.report.figures.forest import FOREST
from orchestrator.report.figures.heatmap import HEATMAP, SURFACE
from orchestrator.report.figures.law import LAW
from orchestrator.report.figures.points import POINTS
from orchestrator.report.figures.ranking import BEST
from orchestrator.report.figures.scatter import PARETO, SCATTER
from orchestrator.report.figures.training import TRAINING
from orchestrator.report.figures.unfinished import unfinished_kind
from orchestrator.report.page.view_problems import (
    Problem,
    find_problems,
    has_baseline,
    is_along_x,
)
from orchestrator.report.scene import Kind, Scene
from orchestrator.report.tables.beside import BESIDE
from orchestrator.report.tables.table import TABLE
from orchestrator.report.tables.text import TEXT
from orchestrator.view_kinds import unread_keys

KINDS = {
    kind.name: kind
    for kind in (
        CURVE,
        TABLE,
        HEATMAP,
        SURFACE,
        FOREST,
        BEST,
        EFFECTS,
        TRAINING,
        POINTS,
        LAW,
        PARETO,
    )
}


@dataclass(frozen=True)
class Planned:
    kind: Kind
    view: View
    """Its `y` is one of the kind's metrics."""
    start: dict[str, str] = field(default_factory=dict)
    """The best setting, on which its selectors open."""

    def metrics(self, study: Study) -> list[str]:
        """Those that it can show, with its own first."""
        others = [] if self.view.more_y else self.kind.metrics(study)
        taken = (self.view.y, self.view.across if self.kind.places.scattered else None)
        return [self.view.y or "", *(name for name in others if name not in taken)]

    def scenes(self, study: Study, metric: str | None = None) -> list[Scene]:
        return self.kind.scenes(study, self.view, metric or self.view.y or "", self.start)

    def title(self, scene: Scene) -> str:
        return self.view.title if scene.is_own and self.view.title else self.kind.title(scene)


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
    problems += _idle_labels(study)
    if not planned:
        planned = [each for view in _default_views(study) for each in plan_view(study, view)[0]]
    for kind, view in _further_views(study, planned):
        if all(each.kind is not kind for each in planned):
            planned += _planned(study, kind, view)
    start = _best_values(study, planned)
    return [replace(each, start=start) for each in planned] + unfinished, problems


def _best_values(study: Study, planned: list[Planned]) -> dict[str, str]:
    """The setting that the report's opening names. Empty if there is none."""
    for each in planned:
        scene = each.scenes(study)[0] if each.kind is BEST else None
        if scene and scene.study.better(scene.metric):
            best = rank_view(scene.study, scene.view, scene.slice.groups, scene.metric)
            if best.settings:
                return best.held | best.settings[0].values
    return {}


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
    study = including(study, view)
    if view.x == "step" and column_of("step") not in study.selection.cells.columns:
        view = replace(view, kind="training", x=None)
    if view.more_y and view.kind == "table":
        # The first metric of numbers is the one that the report's sentences are about.
        first = next((name for name in view.metrics if name in study.metrics), view.y)
        view = replace(view, y=first, more_y=tuple(n for n in view.metrics if n != first))
    kind = KINDS[view.kind]
    if view.y in study.text_metrics and view.y not in study.metrics:
        kind = TEXT
    elif kind is CURVE and view.across and study.is_metric(view.across):
        kind = SCATTER
    planned = [each for pair in _expand(study, kind, view) for each in _planned(study, *pair)]
    return planned, list(find_problems(study, kind, view))


def _planned(study: Study, kind: Kind, view: View) -> list[Planned]:
    """With only what the kind reads and the results have."""
    defaults = vars(View())
    view = replace(view, **{name: defaults[name] for name in unread_keys(kind.name, view)})
    study = including(study, view)
    metrics = kind.metrics(study)
    if not metrics or kind.groups(study, view).is_empty():
        return []
    if kind in (PARETO, TRAINING) and not is_along_x(study, kind, view.across or ""):
        if kind is PARETO:
            return []
        view = replace(view, x=None, columns=None)
    y = view.y if view.y in metrics else metrics[0]
    columns = [*metrics, *([] if view.average_over else study.text_metrics)]
    more_y = tuple(name for name in view.more_y if name in columns and name != y)
    return [Planned(kind, replace(view, y=y, more_y=more_y))]


def _idle_labels(study: Study) -> Iterator[str]:
    """Labels that name nothing but are close to a name. Others may be for results still to come."""
    grid, groups = study.results.grid, study.groups
    if not study.labels.texts or grid.sets or grid.wheres or any(v.include for v in grid.views):
        return
    known = {*study.selection.logged, *param_names(study.selection.cells), "seconds", "step"}
    known |= {"case", "draw", *map(name_of, varying_columns(groups))}
    for column in varying_columns(groups):
        values = [*map(value_label, groups[column].unique())]
        known |= {*values, *(f"{name_of(column)}={value}" for value in values)}
        known |= {item for value in values for item in value.split(" + ")}
    for key in study.labels.texts:
        if key not in known and nearest(key, known):
            yield f'labels: nothing is called "{key}"{did_you_mean(key, known)}'


def _expand(study: Study, kind: Kind, view: View) -> Iterator[tuple[Kind, View]]:
    """A view, and those that its `baseline` and `beside` ask for."""
    if kind is TEXT:
        yield TEXT, view
        return
    if view.kind == "forest" and not view.baseline:
        view = replace(view, baseline=_first_of(_contest(study)))
    if view.kind == "surface" and not (view.across or view.down):
        view = replace(view, rows=DOMAINS, columns=_amount(study))
    comparable = has_baseline(study, view) and view.kind != "effects"
    if view.kind != "forest" or not comparable:
        yield CURVE if view.kind == "forest" else kind, view
    derived = replace(_like(view), facet=view.facet)
    named = [name for name in (view.across, *view.down) if name and not study.is_metric(name)]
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
    same = ("y", "where", "average_over", "percent", "uncertainty", "include")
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

"""What a view asks for that cannot be drawn, and why."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from orchestrator.analysis.labels import value_label
from orchestrator.analysis.study import Study
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import View
from orchestrator.grid.columns import CODE_AXIS, GRID_AXIS, column_of, name_of
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.report.published import read_published
from orchestrator.report.scene import Kind
from orchestrator.report.wording import listed
from orchestrator.view_kinds import unread_keys


class Problem(NamedTuple):
    """A wish of a view that cannot be met."""

    cause: str
    instead: str = ""
    """What a report does about it, whereas a single figure is refused."""

    def __str__(self) -> str:
        return f"{self.cause.removesuffix('.')}, so {self.instead}." if self.instead else self.cause


def has_baseline(study: Study, view: View) -> bool:
    return any(
        column_of(name) in study.groups.columns and value in study.axis(column_of(name)).ranks
        for name, value in view.baseline.items()
    )


def find_problems(study: Study, kind: Kind, view: View) -> Iterator[Problem]:
    grid = study.results.grid
    for other in (view.beside, *view.include):
        if other and other not in study.results.beside:
            use = "set beside" if other == view.beside else "include in"
            yield Problem(
                f"the store has no grid {other} to {use} {grid.name}. Submit it to this "
                f"store (`orch submit {other}.yaml`) and report again."
            )
    if study.matching(view.where).is_empty():
        wanted = [f"{name} = {' or '.join(map(value_label, v))}" for name, v in view.where.items()]
        yield Problem(f"no cell has {listed(wanted)}.", "it is left out")
        return
    yield from _of_keys(kind, view)
    yield from _of_metrics(study, kind, view)
    yield from _of_axes(study, kind, view)
    for name, value in view.baseline.items():
        if not has_baseline(study, view):
            yield Problem(f"there is nothing to compare with {name} = {value_label(value)}.")
    if metrics := kind.metrics(study):
        metric = view.y if view.y in metrics else metrics[0]
        view = replace(view, y=metric)
        yield from _of_layout(study, kind, view)
        if view.published and "published" in kind.keys:
            problem = read_published(seen_by(study, view), view, metric).problem
            yield from [Problem(problem)] if problem else []


def _of_keys(kind: Kind, view: View) -> Iterator[Problem]:
    unread = unread_keys(kind.name, view)
    if "more_y" in unread:
        unread.remove("more_y")
        yield Problem("only a table of numbers takes a list for `y`.", f"it shows {view.y}")
    if unread:
        kinds = {"scatter": "a curve along a metric", "text": "a table of text"}
        what = kinds.get(kind.name, f"a view of the kind {kind.name}")
        yield Problem(f"{what} has no {listed([f'`{key}`' for key in unread], last='or')}.")
    for key, same in (("columns", "x"), ("rows", "color")):
        if getattr(view, key) and getattr(view, same) not in (None, getattr(view, key)):
            yield Problem(f"`{key}` is another name for `{same}`.", f"only `{key}` counts")
    if kind.name == "best" and view.across and not view.average:
        yield Problem("a view of the kind best reads `x` only with `average`, to average over it.")


def _of_metrics(study: Study, kind: Kind, view: View) -> Iterator[Problem]:
    metrics = kind.metrics(study)
    if not metrics:
        yield Problem(f"no finished cell has logged anything for a view of the kind {view.kind}.")
    elif view.y and view.y not in metrics:
        yield Problem(f'"{view.y}" is not among {listed(metrics)}.', f"it shows {metrics[0]}")
    for name in view.more_y if "more_y" in kind.keys else ():
        if name not in (*metrics, *study.text_metrics):
            yield Problem(f'"{name}" is not among {listed(metrics)}.', "it has no column")
        elif name not in metrics and view.average_over:
            yield Problem(f'"{name}" is text, which cannot be averaged.', "it has no column")
    if kind.name == "pareto" and not study.better(view.y or next(iter(metrics), "")):
        yield Problem("`better` does not say which way of `y` is better.", "there is no front")


def _of_axes(study: Study, kind: Kind, view: View) -> Iterator[Problem]:
    cells, within_groups = study.selection.cells, (*study.results.grid.searched, "draw", "seed")
    names = [*view.shown, *view.average_over, *view.where]
    if view.across and kind.name in ("scatter", "pareto", "training"):
        names.remove(view.across)
        if not is_along_x(study, kind, view.across):
            close = did_you_mean(view.across, study.metrics)
            yield Problem(f'x must be a number that the cells logged, not "{view.across}"{close}')
    for name in names:
        if name in within_groups and column_of(name) not in study.groups.columns:
            yield Problem(
                f'"{name}" varies within a group, so the view cannot divide or filter by it.'
            )
        elif study.is_metric(name):
            cause = f'"{name}" is a metric, which can only be `y`, or the `x` of a curve.'
            yield Problem(cause, "an axis takes its place")
        elif column_of(name) not in cells.columns and name not in (CODE_AXIS, GRID_AXIS):
            known = [*map(name_of, study.groups.columns[2:]), *study.metrics]
            yield Problem(f'no cell has a parameter "{name}"{did_you_mean(name, known)}')


def is_along_x(study: Study, kind: Kind, name: str) -> bool:
    """Whether a kind whose x is a quantity can draw this one."""
    if kind.name == "training":
        return name in kind.metrics(study)
    is_axis = column_of(name) in study.groups.columns
    return study.is_metric(name) or (is_axis and study.axis(column_of(name)).numeric)


def _of_layout(study: Study, kind: Kind, view: View) -> Iterator[Problem]:
    """The axes that have too many values for the place that the view gives them."""
    if kind.places.whole or not (view.down or view.facet) or kind.groups(study, view).is_empty():
        return
    scene = kind.scenes(study, view, view.y or "")[0]
    shown, groups = {axis.name for axis in scene.shown}, scene.study.matching(view.where)
    for name in (*view.down, *view.facet):
        if name not in shown and column_of(name) in scene.slice.fixed:
            count = groups[column_of(name)].n_unique()
            place = "panels" if name in view.facet else "colours"
            yield Problem(
                f"the {count:,} values of {name} make too many {place}.", "it is a selector"
            )

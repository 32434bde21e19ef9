"""Checks the grid keys that name the cells' parameters and values: `report` and `exclude`."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from orchestrator.description import PARAM, View, encode, param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import find_column, matching, no_match, values_of
from orchestrator.grid.columns import CODE_AXIS, OWN_COLUMNS, name_of
from orchestrator.grid.file import document
from orchestrator.grid.file.section import Section, entries
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.file.writer import grid_text
from orchestrator.grid.mistakes import Mistakes, nearest, unknown
from orchestrator.grid.values.annotated import list_depth
from orchestrator.grid.values.conversion import storable
from orchestrator.grid.values.node import Node
from orchestrator.grid.workload.loading import Workload
from orchestrator.keys import keys_of
from orchestrator.view_kinds import unread_keys

_GROUPING = ("x", "color", "facet", "rows", "columns", "average_over")


def read_views(
    grid: Grid,
    workload: Workload,
    inherited: Collection[str],
    mistakes: Mistakes,
    warnings: list[str],
) -> list[View]:
    """The views without `where` and `baseline`, which only the cells can settle."""
    given = [name for case in grid.cases for name in (*case.settings, *case.spaces)]
    given += inherited
    names = list(dict.fromkeys([*given, *workload.parameters.leaves, *OWN_COLUMNS, CODE_AXIS]))
    metrics = list(workload.contract.metrics)
    derived = [each.name for each in grid.derived]
    views = []
    for nodes in grid.views:
        section = Section(Node(nodes, grid.place), "report", keys_of(View), mistakes)
        view = replace(section.record(View), where={}, baseline={})
        views.append(view)
        for key in _GROUPING:
            for node in section.items(key):
                name = str(node.value)
                # Only the store knows the parameters of an included grid.
                known = name in (*metrics, *derived, "step", "seconds") or view.include
                if known or _is_parameter(name, names, workload, grid):
                    continue
                message = f"report.{key}: {unknown('parameter', name, names)}"
                # x can be a metric, which a plain function does not declare.
                if key != "x" or nearest(name, names) or nearest(name, metrics):
                    mistakes.add(node.place, message)
                elif view.kind not in ("pareto", "training"):
                    warnings.append(f"{node.place}: {message}. orch assumes that it is a metric")
        for name in sorted(set(view.average_over) & set(view.shown)):
            message = f'report.average_over: the view shows "{name}", so it cannot average over it'
            mistakes.add(nodes["average_over"].place, message)
        # Only a warning, since a workload need not declare all that it logs.
        for name in view.metrics:
            if name not in (*metrics, *derived) and nearest(name, metrics):
                warnings.append(f"{nodes['y'].place}: report.y: {unknown('metric', name, metrics)}")
        kind = "training" if view.x == "step" and "step" not in names else view.kind
        for key in unread_keys(kind, view):
            key, what = ("y", "list for `y`") if key == "more_y" else (key, f"`{key}`")
            warnings.append(f"{nodes[key].place}: report: a view of the kind {kind} has no {what}")
        if view.kind == "pareto" and not view.across:
            mistakes.add(nodes["kind"].place, "report: a pareto view needs x, such as x: seconds")
        for key in ("where", "baseline"):
            for name, node in entries(nodes.get(key), f"report.{key}", mistakes).items():
                if not (view.include or _is_parameter(name, names, workload, grid)):
                    mistakes.add(node.place, f"report.{key}: {unknown('parameter', name, names)}")
    return views


def bind_views(
    views: list[View], cells: pl.DataFrame, grid: Grid, workload: Workload, mistakes: Mistakes
) -> tuple[View, ...]:
    """Adds `where` and `baseline`. What flags took away is dropped, and is otherwise a mistake."""
    bound = []
    for view, nodes in zip(views, grid.views, strict=True):
        is_narrowed = bool(grid.sets or grid.wheres)
        view = _with_conditions(view, nodes, cells, mistakes, workload, may_lack=is_narrowed)
        if all(view.where.values()):
            bound.append(view)
    return tuple(bound)


def view_of(keys: Mapping[str, Any], cells: pl.DataFrame) -> View:
    """A view from Python values, for saved cells. It needs no workload."""
    mistakes = Mistakes()
    root = document.parse(grid_text(keys), "the figure", mistakes, lines=False)
    view = view_from(root, cells, mistakes)
    mistakes.raise_any()
    return view


def view_from(root: Node, cells: pl.DataFrame, mistakes: Mistakes) -> View:
    """A view from its keys, for saved cells."""
    section = Section(root, "", keys_of(View), mistakes)
    return _with_conditions(section.record(View), section.nodes, cells, mistakes)


def _with_conditions(
    view: View,
    nodes: Mapping[str, Node],
    cells: pl.DataFrame,
    mistakes: Mistakes,
    workload: Workload | None = None,
    *,
    may_lack: bool = False,
) -> View:
    """Gives the view its `where` and `baseline`, as the values that the cells have."""

    def values(key: str, name: str, node: Node) -> tuple[str, ...]:
        if name == CODE_AXIS and PARAM + name not in cells:
            # Only the store knows which fingerprints there are.
            return tuple(encode(item.text or str(item.value)) for item in node.items())
        present, problem = [], None
        try:
            present = values_of(cells, find_column(name, cells))
        except ValueError as error:
            problem = str(error)
        found = matching(node, present)
        if view.include:
            # An included grid can have values that these cells lack.
            for item in node.items():
                found += matching(item, present) or [encode(item.plain())]
        elif not found and workload is not None:
            found = matching(converted(name, node, workload), present)
        if not found and not may_lack:
            mistakes.add(node.place, f"report.{key}: {problem or no_match(name, node, present)}")
        return tuple(dict.fromkeys(found))

    where, baseline = (
        {n: values(key, n, node) for n, node in entries(nodes.get(key), key, mistakes).items()}
        for key in ("where", "baseline")
    )
    if len(baseline) > 1 or any(len(found) > 1 and not view.include for found in baseline.values()):
        mistakes.add(nodes["baseline"].place, "report.baseline: name one parameter and one value")
    chosen = {name: found[0] for name, found in baseline.items() if found}
    return _renamed(replace(view, where=where, baseline=chosen), cells)


def check_axes(view: View, cells: pl.DataFrame, metrics: Collection[str]) -> None:
    """For a view that no workload has checked. A report would draw another axis in its place."""
    known = [*param_names(cells), *OWN_COLUMNS, CODE_AXIS, "step", "seconds", *metrics]
    for key in () if view.include else _GROUPING:
        given = getattr(view, key) or ()
        for name in [given] if isinstance(given, str) else given:
            if name.removeprefix(PARAM) not in known:
                raise InputError(f"the figure: {key}: {unknown('parameter', name, known)}")


def _renamed(view: View, cells: pl.DataFrame) -> View:
    """A parameter that is a mapping has no column, so one of its keys stands for it."""

    def column(name: str) -> str:
        with contextlib.suppress(ValueError):
            return name_of(find_column(name, cells))
        return name

    return replace(
        view,
        x=view.x and column(view.x),
        color=view.color and column(view.color),
        rows=column(view.rows)
        if isinstance(view.rows, str)
        else view.rows and tuple(map(column, view.rows)),
        average_over=tuple(map(column, view.average_over)),
        columns=view.columns and column(view.columns),
        facet=tuple(map(column, view.facet)),
        where={column(name): values for name, values in view.where.items()},
        baseline={column(name): value for name, value in view.baseline.items()},
    )


def converted(name: str, node: Node, workload: Workload, *, strict: bool = False) -> Node:
    """A condition's value, or each of its values, as the parameter would store it."""

    def as_node(value: Any) -> Node:
        return Node(list(map(as_node, value)) if isinstance(value, list) else value, node.place)

    try:
        annotation = Any if name in OWN_COLUMNS else workload.parameters.annotation(name)
        if node.depth() > list_depth(annotation):
            return as_node([storable(item, annotation) for item in node.value])
        return as_node(storable(node, annotation))
    except ValueError:
        if strict:
            raise
        return node


def _is_parameter(name: str, names: list[str], workload: Workload, grid: Grid) -> bool:
    if name.removeprefix(PARAM) in names:
        return True
    try:
        workload.parameters.annotation(name)
    except ValueError:
        return False
    # With **kwargs any name fits the signature, so only those that the grid gives can count.
    top = workload.parameters.top(name)
    return top in workload.parameters.annotations or top in names or bool(grid.sets)

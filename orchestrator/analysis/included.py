"""A study together with the other grids that a view's `include` names."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

import polars as pl

from orchestrator.analysis.selecting.selection import Selection, select
from orchestrator.analysis.study import Study
from orchestrator.description import PARAM, View, encode, param_names
from orchestrator.grid.columns import GRID_AXIS, added_name

T = TypeVar("T")

_IDS = ("cell", "group", "extra_for")


class _Included(Study):
    """Has the other grids already."""


def including(study: Study, view: View) -> Study:
    """Each other grid is read by its own selection rule. One that the store lacks is left out."""
    results = study.results
    names = tuple(n for n in dict.fromkeys(view.include) if n in results.beside)
    names = tuple(n for n in names if results.beside[n].grid.name != results.grid.name)
    if not names or isinstance(study, _Included):
        return study

    def join() -> Study:
        others = {name: select(results.beside[name]) for name in names}
        return _Included(_joined({results.grid.name: study.selection} | others), study)

    return study.once(("included", names), join)


def _joined(selections: Mapping[str, Selection]) -> Selection:
    """One selection, with a further axis for the grids' names. The first lends its views."""
    taken = {name for each in selections.values() for name in param_names(each.results.cells)}
    axis, parts, rows = added_name(GRID_AXIS, taken), [], 0
    for name, selection in selections.items():
        parts.append(_set_apart(selection, name, axis, rows))
        rows += selection.cells.height
    results, grids = [part.results for part in parts], [part.grid for part in parts]

    # A grid that was run until decided needs its stricter level wherever it is shown.
    looks = (grid.seed_rule for grid in grids if grid.seed_rule and grid.seed_rule.until)
    workload = replace(
        grids[0].workload,
        eval_only=_distinct(grid.workload.eval_only for grid in grids),
        metrics={n: metric for grid in grids[::-1] for n, metric in grid.workload.metrics.items()},
    )
    grid = replace(
        grids[0],
        workload=workload,
        axes=(*_distinct(grid.axes for grid in grids), axis),
        searched=_distinct(grid.searched for grid in grids),
        adaptive=next(looks, grids[0].adaptive),
    )
    joined = replace(
        results[0],
        grid=grid,
        cells=_stacked(each.cells for each in results),
        metrics=_stacked(each.metrics for each in results),
        sample=_stacked(each.curves for each in results),
        parts=_stacked(each.parts for each in results),
        points={},
    )
    return replace(
        parts[0],
        results=joined,
        rules=_distinct(part.rules for part in parts),
        logged=_distinct(part.logged for part in parts),
        cells=_stacked(part.cells for part in parts),
        values=_stacked(part.values for part in parts),
        seeds=_stacked(part.seeds for part in parts),
    )


def _set_apart(selection: Selection, name: str, axis: str, first_row: int) -> Selection:
    """Two grids can share a cell, so each gets ids and row numbers of its own."""

    def own(frame: pl.DataFrame) -> pl.DataFrame:
        ids = [(f"{name}:" + pl.col(column)).alias(column) for column in _IDS if column in frame]
        return frame.with_columns(*ids, pl.col("^row$") + first_row)

    grid = pl.lit(encode(name), pl.Categorical).alias(PARAM + axis)
    results = selection.results
    results = replace(
        results,
        cells=own(results.cells).with_columns(grid),
        metrics=own(results.metrics),
        sample=own(results.curves),
        parts=own(results.parts),
    )
    return replace(
        selection,
        results=results,
        cells=own(selection.cells).with_columns(grid),
        values=own(selection.values),
        seeds=own(selection.seeds),
    )


def _stacked(frames: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(frames, how="diagonal")


def _distinct(each: Iterable[Iterable[T]]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(item for items in each for item in items))

"""Gives each axis a place in a view. One that has none gets a selector, never an average."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import islice

import polars as pl

from orchestrator.analysis.averaging import conditions
from orchestrator.analysis.axes import Axis
from orchestrator.analysis.groups import dividing, varying_columns
from orchestrator.analysis.study import Study
from orchestrator.description import View
from orchestrator.grid.columns import column_of, name_of
from orchestrator.report.axes import COLOURS, evenly
from orchestrator.report.wording import listed

MOST_GROUPS = 2500
"""In one view, over all its slices."""
_UNASKED_PANELS = 6


@dataclass(frozen=True)
class Places:
    """How many values a kind of view can show in each place. 0: it has no such place."""

    x: int
    series: int
    panels: int = 12
    slices: int = 48
    pairs: float = math.inf
    """Of x and series together. Beyond that, x becomes the first facet."""
    completes_facets: bool = True
    coloured: bool = False
    """An axis with too many values for colours gets a selector, where rows would be thinned."""
    tabular: bool = False
    """It keeps the axes that the view names, even if constant, and its rows can take several."""
    groups: int = MOST_GROUPS
    whole: bool = False
    """It takes all the axes at once, but for the view's facets, which get selectors."""
    scattered: bool = False
    """The axes that have no other place all vary from point to point."""


CURVES = Places(x=200, series=len(COLOURS), coloured=True)
WHOLE = Places(x=0, series=0, slices=12, whole=True)


@dataclass(frozen=True)
class Slice:
    """The groups that one state of the selectors shows."""

    fixed: dict[str, str | None]
    groups: pl.DataFrame


@dataclass(frozen=True)
class Layout:
    x: Axis | None
    """Runs across: a curve's x, or a table's columns."""
    series: Axis | None
    """Colours, or a table's rows."""
    partial: tuple[Axis, ...]
    """What else makes a table's rows: further `rows`, and parameters that only some rows have."""
    facets: tuple[Axis, ...]
    slices: tuple[Slice, ...]
    notes: tuple[str, ...]
    along: tuple[Axis, ...] = ()
    """What tells the points of one series apart, where x is no axis."""


def lay_out(
    study: Study, view: View, groups: pl.DataFrame, places: Places, start: Mapping[str, str]
) -> Layout:
    """Completes what the view leaves open, and passes over what no longer varies.

    The slices that are most like `start` come first.
    """
    kept = [name for name in (view.across, *view.down) if name and places.tabular]
    groups = study.with_constants(groups, kept)
    sizes = {column: groups[column].n_unique() for column in varying_columns(groups)}

    def varying(*names: str | None) -> list[str]:
        columns = dict.fromkeys(column_of(name) for name in names if name)
        return [c for c in columns if sizes.get(c, 0) > (0 if name_of(c) in kept else 1)]

    if places.whole:
        pieces = _slices(study, groups, ["group"], varying(*view.facet), start)
        return Layout(None, None, (), (), tuple(islice(pieces, places.slices)), ())
    x = varying(view.across)[: places.x]
    down = [column for column in varying(*view.down) if column not in x]
    series, partial = down[: min(places.series, 1)], down[1:] if places.tabular else []
    facets = [c for c in varying(*view.down[1:], *view.facet) if c not in x + series + partial]

    along: list[str] = []

    def rest() -> list[str]:
        return dividing(groups, x + series + partial + facets + along)

    # The metrics are the columns of such a table, so that its axes are left for the rows.
    by_metric = places.tabular and view.more_y and not x
    if by_metric and not series and groups.height <= places.series:
        series, partial = rest()[:1], rest()[1:]
    if places.x and not x and not by_metric:
        x = sorted(rest(), key=lambda c: _x_rank(study, c, sizes[c], places), reverse=True)[:1]
    if places.coloured and series and sizes[series[0]] > places.series:
        series = []
    if places.scattered:
        # What a model is tested on is no setting to trade against others, and so makes panels.
        along = dividing(groups, series + facets + conditions(study.results.grid))
        if not series and len(along) > 1:
            series = [column for column in along if sizes[column] <= places.series][:1]
            along = [column for column in along if column not in series]
    elif places.series and not series:
        series = [c for c in rest() if sizes[c] <= places.series or not places.coloured][:1]
    if places.tabular and series:
        optional = [column for column in rest() if groups[column].has_nulls()]
        if groups.n_unique(series + partial + optional) <= places.series:
            partial += optional
    if x and series and sizes[x[0]] * (sizes[series[0]] - 1) > places.pairs:
        x, facets = [], x + facets
    elif places.completes_facets and not view.facet:
        facets = [column for column in rest() if sizes[column] <= _UNASKED_PANELS][:1]
    while facets and groups.n_unique(facets) > places.panels:
        facets.pop()
    hidden = rest()

    notes = []
    panels = groups.n_unique(facets) if facets else 1
    for columns, most in ((series, places.series), (x, places.x)):
        for column in columns:
            most = min(most, max(places.groups // panels // (1 if columns is x else 8), 12))
            panels *= min(sizes[column], most)
            if sizes[column] > most:
                axis = study.axis(column)
                some = evenly(sorted(groups[column].unique(), key=axis.ranks.__getitem__), most)
                groups = groups.filter(pl.col(column).cast(pl.String).is_in(some))
                notes.append(
                    f"Left out: all but {most} evenly spaced values of {axis.name}, "
                    f"which has {sizes[column]:,}."
                )

    slices: list[Slice] = []
    room = places.groups
    for piece in _slices(study, groups, x + series + partial + facets + along, hidden, start):
        room -= piece.groups.height
        if slices and (room < 0 or len(slices) == places.slices):
            names = listed([study.axis(column).name for column in hidden])
            notes.append(
                f"Left out: all but {len(slices)} of {groups.n_unique(hidden):,} choices of "
                f"{names}. A view's `where` picks others, and `orch export` has them all."
            )
            break
        slices.append(piece)
    return Layout(
        study.axis(x[0]) if x else None,
        study.axis(series[0]) if series else None,
        tuple(map(study.axis, partial)),
        tuple(map(study.axis, facets)),
        tuple(slices),
        tuple(notes),
        tuple(map(study.axis, along)),
    )


def _x_rank(study: Study, column: str, size: int, places: Places) -> tuple[float, ...]:
    axis = study.axis(column)
    evaluated = axis.name in study.results.grid.workload.eval_only
    if not places.coloured:
        return (evaluated, axis.is_size, -math.inf if column == "draw" else size)
    return (axis.is_size, axis.numeric and column != "draw", not evaluated, size)


def _slices(
    study: Study,
    groups: pl.DataFrame,
    shown: list[str],
    hidden: list[str],
    start: Mapping[str, str],
) -> Iterator[Slice]:
    """In the grid's order, but with those most like `start` first, and then the most data.

    A group that ignores a selector's parameter joins each of its slices, so that a baseline stays
    in sight whichever value is chosen.
    """
    if not hidden:
        yield Slice({}, groups)
        return
    amounts = [-pl.col(c).cast(pl.String).cast(float) for c in hidden if study.axis(c).is_size]
    choices = groups.select(hidden).unique(maintain_order=True)
    ignored = pl.sum_horizontal(pl.col(hidden).is_null())
    seen: set[str] = set()
    unlike = [pl.col(column).ne_missing(start[column]) for column in hidden if column in start]
    order = [pl.sum_horizontal(unlike), ignored] if unlike else [ignored]
    for fixed in choices.sort(*order, *amounts, maintain_order=True).iter_rows(named=True):
        same = [pl.col(column).eq_missing(value) for column, value in fixed.items()]
        near = groups.filter(
            match | pl.col(c).is_null() for c, match in zip(hidden, same, strict=True)
        )
        if seen.issuperset(near.filter(same)["group"]):
            continue
        near = near.sort(ignored, maintain_order=True)
        near = near.unique(shown, keep="first", maintain_order=True) if shown else near.head(1)
        seen.update(near["group"])
        yield Slice(fixed, near)

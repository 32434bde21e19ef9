"""Crosses a grid's settings with its seeds and its draws."""

from __future__ import annotations

from collections.abc import Mapping

import polars as pl

from orchestrator.description import PARAM, param_names
from orchestrator.grid.cells.binding import Binder, with_defaults
from orchestrator.grid.cells.exclusion import Exclusion
from orchestrator.grid.cells.ids import Identity, is_within
from orchestrator.grid.cells.resolution import Resolver, stack
from orchestrator.grid.file.spec import Case


def cross(
    settings: pl.DataFrame,
    cases: tuple[Case, ...],
    binder: Binder,
    resolver: Resolver,
    exclusion: Exclusion,
    totals: Mapping[str, int],
) -> pl.DataFrame:
    """The resolved cells with their ids, seed by seed. Repeated cells collapse to the first."""
    grid = binder.grid
    settings = settings.with_row_index("_setting")
    first = exclusion.apply(resolver.resolved(settings))
    first = _grouped(first, cases, grid.select_over, resolver.identity)
    seeds = pl.DataFrame({"seed": grid.seeds}, {"seed": pl.Int64})
    cells = seeds.join(first, how="cross", maintain_order="left_right")
    if totals:
        total = pl.col("group").replace_strict(dict(totals), default=0, return_dtype=pl.Int64)
        more = first.with_columns(seed=pl.int_ranges(len(grid.seeds), total)).explode("seed")
        cells = stack([cells, more.drop_nulls("seed")]).sort("seed", "_setting")
    if grid.search:
        tables = [cells.with_columns(draw=pl.lit(0, pl.Int64))]
        for index, case in enumerate(cases):
            own = cells.filter(pl.col("_case") == index).select("_setting", "seed", "group")
            if case.draws > 1 and not own.is_empty():
                drawn = own.join(binder.draws(case, own["seed"].unique()), on="seed")
                searched = [n for n in param_names(settings) if is_within(n, [*case.spaces])]
                drawn = drawn.join(settings.drop(PARAM + n for n in searched), on="_setting")
                drawn = exclusion.apply(with_defaults(drawn, binder.workload))
                tables.append(resolver.resolved(drawn))
        cells = stack(tables).sort("seed", "_setting", "draw")
    cells = resolver.identified(exclusion.apply(cells))
    cells = cells.filter(pl.col("cell").is_first_distinct())
    return cells.with_columns(role=pl.lit("cell", pl.Categorical))


def _grouped(
    first: pl.DataFrame, cases: tuple[Case, ...], over: tuple[str, ...], identity: Identity
) -> pl.DataFrame:
    """Adds `group` to the cells of draw 0. Later draws inherit it, whatever `resolve` derives."""
    alike: dict[tuple[str, ...], list[int]] = {}
    for index, case in enumerate(cases):
        alike.setdefault((*case.spaces, *over), []).append(index)
    parts = []
    for searched, indices in alike.items():
        part = first.filter(pl.col("_case").is_in(indices))
        parts.append(part.with_columns(group=identity.ids(part, searched, seeded=False)))
    return stack(parts)

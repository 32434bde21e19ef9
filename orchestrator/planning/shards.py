"""`--shard I/N`: a fixed split of a grid's trials into parts of about equal cost.

It depends on the grid and the workload's `cost` alone. Ids and timings differ between stores, and
so must not move a trial to another shard.
"""

from __future__ import annotations

import heapq
import json
from collections import defaultdict

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import is_needed
from orchestrator.request import Shard

_SCRAMBLE = 0.6180339887498949
"""Multiples of the golden ratio, modulo 1, put settings in an order that follows no axis."""


def in_shard(grid: Description, cells: pl.DataFrame, shard: Shard) -> pl.Series:
    """Whether each row of the table of cells is this shard's to run.

    A prerequisite goes with the trials that need it, and so can be in several shards.
    """
    if grid.adaptive and grid.adaptive.until:
        raise InputError(
            "--shard cannot split a grid with `seeds: {until: decided}`, since each choice of "
            "seeds needs the results of all settings. Submit it whole, or give it a count of seeds."
        )
    is_cell, first_stage = pl.col("role") == "cell", cells
    if grid.adaptive and (cells.filter(is_cell)["seed"] < grid.adaptive.min).any():
        # Seeds that a group earns later follow it, and so cannot change the split.
        early = (pl.col("seed") < grid.adaptive.min) | (pl.col("role") == "prerequisite")
        first_stage = cells.filter(early)
    own = _among("trial", _own_trials(first_stage, shard, grid.adaptive is not None))
    if grid.adaptive:
        asked = cells.filter(is_cell, _among("group", first_stage.filter(is_cell, own)["group"]))
        serving = cells.filter(_among("extra_for", asked["cell"]))
        own = _among("trial", pl.concat([asked["trial"], serving["trial"]]))
    return cells.select(own | is_needed(cells, by=own)).to_series()


def _among(column: str, values: pl.Series) -> pl.Expr:
    return pl.col(column).is_in(values.implode())


def _own_trials(cells: pl.DataFrame, shard: Shard, adaptive: bool) -> pl.Series:
    trials = (
        cells.filter(pl.col("role") != "prerequisite")
        .with_row_index("row")
        .with_columns(setting=pl.col("row").min().over("group"))
        .group_by("trial", maintain_order=True)
        .agg(pl.col("needs", "setting").first(), pl.col("cost").max().fill_null(1.0))
    )
    links = _adaptive_links(cells) if adaptive else []
    places = _placed(trials, links, shard.of)
    if trials["needs"].is_not_null().any():
        needs = cells.select("trial", "needs").drop_nulls().unique()
        links += [(a, b) for a, text in needs.iter_rows() for b in json.loads(text).values()]
        # Training a prerequisite only once pays, unless too many trials then share one shard.
        together = _placed(trials, links, shard.of)
        places = min(together, places, key=lambda each: _longest(cells, trials, each))
    return trials["trial"].filter(places == shard.number)


def _adaptive_links(cells: pl.DataFrame) -> list[tuple[str, str]]:
    """A group's later seeds follow from all its draws and leave-one-out runs, so they stay one."""
    own = cells.filter(pl.col("role") == "cell").select("cell", "trial", "group")
    extras = cells.select("trial", cell="extra_for").join(own.drop("trial"), on="cell")
    return pl.concat([own.drop("cell"), extras.drop("cell")]).unique().rows()


def _placed(trials: pl.DataFrame, links: list[tuple[str, str]], count: int) -> pl.Series:
    """Each trial's shard: linked trials together, the costliest first, to the emptiest shard."""
    leaders = _leaders(links)
    trials = trials.with_columns(
        unit=pl.col("trial").replace(leaders) if leaders else pl.col("trial")
    )
    # A setting's seeds stay neighbours, so that they spread evenly even where no cost is known.
    scrambled = pl.col("setting") * _SCRAMBLE % 1
    units = (
        trials.group_by("unit", maintain_order=True)
        .agg(pl.col("cost").sum().round_sig_figs(9), pl.col("setting").min())
        .sort(-pl.col("cost"), scrambled, maintain_order=True)
    )
    loads = [(0.0, 0, index) for index in range(min(count, units.height))]
    places = []
    for cost in units["cost"]:
        load, held, index = loads[0]
        heapq.heapreplace(loads, (load + cost, held + 1, index))
        places.append(index)
    units = units.select("unit", place=pl.Series(places, dtype=pl.Int64))
    return trials.join(units, on="unit", maintain_order="left")["place"]


def _leaders(links: list[tuple[str, str]]) -> dict[str, str]:
    """For each linked id, one id of those that it is connected with."""
    neighbours = defaultdict(list)
    for a, b in links:
        neighbours[a].append(b)
        neighbours[b].append(a)
    leaders: dict[str, str] = {}
    for start in neighbours:
        pending = [start]
        while pending:
            if (member := pending.pop()) not in leaders:
                leaders[member] = start
                pending += neighbours[member]
    return leaders


def _longest(cells: pl.DataFrame, trials: pl.DataFrame, places: pl.Series) -> float:
    """The costliest shard's cost, with the prerequisites that it has to train."""
    prerequisites = cells.filter(pl.col("role") == "prerequisite").unique("trial")
    costs = dict(prerequisites.select("trial", pl.col("cost").fill_null(1.0)).iter_rows())
    below = dict(prerequisites.select("trial", "needs").iter_rows())

    def needed(text: str | None) -> set[str]:
        direct = json.loads(text or "{}").values()
        return {*direct}.union(*(needed(below.get(trial)) for trial in direct))

    shards = trials.group_by(places).agg(pl.col("cost").sum(), pl.col("needs").unique())
    return max(
        float(
            round(cost + sum(costs.get(trial, 0) for trial in set().union(*map(needed, needs))), 6)
        )
        for _, cost, needs in shards.rows()
    )

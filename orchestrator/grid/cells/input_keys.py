"""How a table of cells refers to an earlier stage: by the key GROUP-SEED, in its column `needs`.

The earlier cells with one key are those among which that stage selects. Mostly there is only one.
"""

from __future__ import annotations

import json

import polars as pl

from orchestrator.dependencies.inputs import id_entry
from orchestrator.description import PARAM, Description, encode
from orchestrator.grid.cells.filters import with_their_runs

OWN_KEY = pl.concat_str("group", "seed", separator="-").alias("key")
"""The key by which a later stage names a cell."""


def needed_key(name: str) -> pl.Expr:
    """The key of each cell's input of that name. A prerequisite's key is its trial's id."""
    entry = f'{pl.escape_regex(encode(name))}:"([^"]*)"'
    return pl.col("needs").cast(pl.String).str.extract(entry).alias("key")


def needed_names(cells: pl.DataFrame) -> list[str]:
    """The names under which these cells need anything."""
    texts = cells["needs"].drop_nulls().unique()
    return sorted({name for text in texts for name in json.loads(text)})


def group_of(key: pl.Expr) -> pl.Expr:
    return key.str.split("-").list.first()


def with_keys(cells: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
    """The cells that have one of these keys, with the runs that serve them."""
    return with_their_runs(cells, OWN_KEY.is_in(keys.implode()))


def deciding(grid: Description, cells: pl.DataFrame, keys: pl.Series) -> pl.DataFrame:
    """`with_keys`, and the cells whose results decide whether adaptive seeds reach those keys."""
    if grid.adaptive is None:
        return with_keys(cells, keys)
    if grid.adaptive.until:
        return cells
    groups = keys.to_frame("key").select(group_of(pl.col("key"))).to_series()
    return with_their_runs(cells, pl.col("group").is_in(groups.implode()))


def as_hashed(grid: Description, cells: pl.DataFrame) -> pl.DataFrame:
    """With the parameters that ids hash and records hold: its own, and its inputs' groups."""
    groups = {PARAM + id_entry(need.name): group_of(needed_key(need.name)) for need in grid.needs}
    return cells.drop((PARAM + name for name in grid.inherited), strict=False).with_columns(
        pl.format('"{}"', group).cast(pl.Categorical).alias(name) for name, group in groups.items()
    )

"""Picks cells by their values, without the workload."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import polars as pl

from orchestrator.description import PARAM, encode, param_names
from orchestrator.grid.cells.ids import is_within
from orchestrator.grid.columns import OWN_COLUMNS
from orchestrator.grid.file.document import parse_flag
from orchestrator.grid.mistakes import Mistakes, Place, did_you_mean, listed, shown, unknown
from orchestrator.grid.values.canonical import plain
from orchestrator.grid.values.conversion import TRUTH
from orchestrator.grid.values.node import Node, number


def filter_cells(cells: pl.DataFrame, wheres: Sequence[str]) -> pl.DataFrame:
    """The cells that match every KEY=VALUE, with the extras and prerequisites that they need."""
    if not wheres:
        return cells
    mistakes = Mistakes()
    asked = cells.filter(pl.col("role") == "cell")
    conditions = []
    for text in wheres:
        name, node = parse_flag("--where", text, mistakes)
        with mistakes.at(node.place):
            column = find_column(name, asked)
            present = values_of(asked, column)
            condition = has_value(column, matching(node, present))
            if any(item.value is None for item in node.items()):
                condition |= pl.col(column).is_null()
            if not asked.select(condition.any()).item():
                raise ValueError(no_match(name, node, present))
            conditions.append(condition)
    mistakes.raise_any()
    if asked.filter(conditions).is_empty():
        mistakes.add(Place("--where"), f"no cell has all of {listed(wheres)}")
        raise mistakes.error()
    return with_their_runs(cells, pl.all_horizontal(conditions))


def with_their_runs(cells: pl.DataFrame, which: pl.Expr) -> pl.DataFrame:
    """These of a grid's own cells, with the extras and prerequisites that they need."""
    keep = (pl.col("role") == "cell") & which
    if (cells["role"] == "cell").all():
        return cells.filter(keep)
    keep |= pl.col("extra_for").is_in(cells.filter(keep)["cell"].implode()).fill_null(False)
    return cells.filter(keep | is_needed(cells, by=keep))


def is_needed(cells: pl.DataFrame, by: pl.Expr) -> pl.Expr:
    """True of the prerequisites that the cells `by` need, directly or through others in `cells`."""
    needed: set[str] = set()
    while True:
        chosen = (pl.col("role") == "prerequisite") & pl.col("trial").is_in(list(needed))
        needs = cells.select(pl.col("needs").filter(by | chosen).drop_nulls().unique())["needs"]
        trials = {trial for text in needs for trial in json.loads(text).values()}
        if trials == needed:
            return chosen
        needed = trials


def find_column(name: str, cells: pl.DataFrame) -> str:
    """The column that a name means. A parameter named `seed`, `case` or `draw` is `param.NAME`."""
    if name in OWN_COLUMNS and not (PARAM + name in cells and cells[name].is_null().all()):
        return name
    is_mapping = any(leaf.startswith(f"{name}.") for leaf in param_names(cells))
    inner = distinguishing_names(name, cells) if is_mapping else []
    if inner:
        return PARAM + inner[0]
    for column in (PARAM + name, name):
        if column.startswith(PARAM) and column in cells:
            return column
    raise ValueError(unknown("parameter", name, [*param_names(cells), *OWN_COLUMNS]))


def distinguishing_names(name: str, cells: pl.DataFrame) -> list[str]:
    """The few dotted names within a parameter that suffice to tell its values apart."""
    within = [leaf for leaf in param_names(cells) if is_within(leaf, [name])]
    # Text says more to a reader than a number that merely comes with it.
    within.sort(key=lambda leaf: not "".join(values_of(cells, PARAM + leaf)[:1]).startswith('"'))
    chosen: list[str] = []
    distinct = 1
    for leaf in within:
        count = cells.select(PARAM + each for each in (*chosen, leaf)).n_unique()
        if count > distinct:
            chosen.append(leaf)
            distinct = count
    return chosen


def values_of(cells: pl.DataFrame, column: str) -> list[str]:
    """The column's distinct values, encoded."""
    values = cells[column].drop_nulls().unique(maintain_order=True).to_list()
    return values if column.startswith(PARAM) else list(map(encode, values))


def has_value(column: str, encoded: Sequence[str]) -> pl.Expr:
    values = list(encoded) if column.startswith(PARAM) else list(map(json.loads, encoded))
    return pl.col(column).is_in(values).fill_null(False) if values else pl.lit(False)


def matching(wanted: Node, present: Sequence[str], *, any_order: bool = True) -> list[str]:
    """The encoded values that `wanted` means. A list is one value if it can be, or else any of its.

    An exact match wins. Without one, case, quotes and the order in a list do not count, since the
    workload may have changed those when it resolved the cell.
    """
    known = set(present)
    loosely: dict[str, list[str]] = {}

    def one(node: Node) -> list[str]:
        # As text first, so that `1.10` finds the text "1.10" and not the text "1.1".
        values = (plain(node.plain(), floats) for floats in (True, False))
        for exact in map(encode, [*filter(None, [node.text]), *values]):
            if exact in known:
                return [exact]
        if not loosely:
            for text in present:
                loosely.setdefault(_loose(json.loads(text), any_order), []).append(text)
        return loosely.get(_loose(node.plain(), any_order), [])

    found = one(wanted)
    holds_lists = any(text.startswith("[") for text in present)
    if not found and isinstance(wanted.value, list) and (wanted.depth() > 1 or not holds_lists):
        found = [text for item in wanted.value for text in one(item)]
    return list(dict.fromkeys(found))


def no_match(name: str, wanted: Node, present: Sequence[str]) -> str:
    values = [json.loads(text) for text in present]
    hint, word = ".", wanted.value
    if isinstance(word, str):
        hint = "; a list needs brackets." if "," in word else did_you_mean(word, values)
    return f"no cell has {name} {shown(wanted.plain())}{hint} Its values: {listed(values)}"


def _loose(value: Any, any_order: bool) -> str:
    if isinstance(value, list):
        items = [_loose(item, any_order) for item in value]
        return items[0] if len(items) == 1 else repr(sorted(items) if any_order else items)
    if isinstance(value, str):
        amount = number(value)
        value = TRUTH.get(value.lower(), value) if amount is None else amount
    return str(plain(value)).casefold()

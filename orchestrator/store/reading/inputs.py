"""Which result of an earlier stage each cell of a later one goes on from."""

from __future__ import annotations

import json
import zlib
from collections.abc import Mapping

import polars as pl

from orchestrator.description import Description, ExpandedNeed, GridCells, Need
from orchestrator.errors import InputError
from orchestrator.grid.cells.derived_metrics import logged_sources
from orchestrator.grid.cells.input_keys import OWN_KEY, deciding, needed_key, with_keys
from orchestrator.store.files import Files
from orchestrator.store.reading import queries
from orchestrator.store.saved_grids.places import is_file_edited
from orchestrator.store.saved_grids.submits import (
    open_submit,
    saved_submit,
    submit_file,
    union_of_cells,
)
from orchestrator.trial import Rule

STALE_INPUT = "stale_input"
"""The column that `with_inputs` adds: why a cell's result is stale through an input, as JSON."""

_CHOSEN = ["cell", "trial", "finished", "stopped_early"]


def chosen_results(files: Files, grid: Description, states: pl.DataFrame) -> pl.DataFrame:
    """For each `key` of an earlier stage that has a result: that result, and whether it is `stale`.

    `states` are the stage's `cell_states`. Of several cells with one key, its rule selects among
    those that are done. A key is left out if the rule cannot.
    """
    own = states.filter(role="cell").select(
        OWN_KEY, *_CHOSEN, "stale", rule=pl.lit(_rule_mark(grid))
    )
    done = own.filter(pl.col("finished").is_not_null())
    if not grid.searched or done.is_empty():
        return done
    from orchestrator.analysis.selecting.selection import select

    results = queries.read_results(
        files, grid, without_states(states), every_step=False, for_means=False
    )
    try:
        selected = select(results).cells.filter("selected")["cell"]
    except InputError:
        return done.clear()
    return (
        done.with_columns(pl.col("stale").any().over("key"))
        .filter(pl.col("cell").is_in(selected.implode()))
        .filter(pl.col("key").is_unique())
    )


def _rule_mark(grid: Description) -> str:
    """The rule decides at which step an input's metrics are taken, so another is another input."""
    rule = grid.select
    if not isinstance(rule, Rule):
        return f"~{zlib.crc32(rule.encode())}" if rule else ""
    sources = logged_sources(grid.derived, rule.metric or "", params=())
    formulas = sorted(each.text for each in grid.derived if each.name in sources)
    text = ":".join([rule.best, str(rule.metric), *formulas])
    return f"~{zlib.crc32(text.encode())}"


def with_inputs(cells: pl.DataFrame, chosen: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
    """Adds to `data` the result that each input has now. `chosen` has `chosen_results` by name.

    While an input has no result, `data` is null: nothing is known to have changed.
    """
    data, why = pl.col("data").cast(pl.String), pl.lit(None, pl.Categorical)
    for name, results in sorted(chosen.items()):
        finished = pl.col("finished").dt.epoch("us")
        marks = results.select(
            "key", "stale", mark=pl.format(f"|{name}={{}}@{{}}{{}}", "cell", finished, "rule")
        )
        found = cells.select(needed_key(name)).join(marks, "key", "left", maintain_order="left")
        data += found["mark"]
        phrase = pl.lit(json.dumps(f"its input {name} is stale"), pl.Categorical)
        why = pl.when(found["stale"]).then(phrase).otherwise(why)
    return cells.with_columns(data.cast(pl.Categorical).alias("data"), why.alias(STALE_INPUT))


def with_stored_inputs(files: Files, grid: Description, cells: pl.DataFrame) -> pl.DataFrame:
    """`with_inputs` from the earlier stages' results in the store, unless the cells have had it."""
    if not grid.needs or STALE_INPUT in cells:
        return cells
    chosen = {}
    for need in grid.needs:
        earlier = needed_cells(files, need, cells)
        if earlier is None:
            chosen[need.name] = pl.DataFrame(schema=_NO_RESULTS)
        else:
            states = queries.cell_states(files, *earlier, brief=True)
            chosen[need.name] = chosen_results(files, earlier[0], states)
    return with_inputs(cells, chosen)


def stale_through_inputs(results: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame:
    """Marks the judged results as stale whose input is. Accepting them cannot undo that."""
    marked = cells.select("cell", STALE_INPUT).drop_nulls().unique("cell")
    if marked.is_empty():
        return results
    why, others = (pl.col(name).cast(pl.String) for name in (STALE_INPUT, "changed"))
    phrases = pl.concat_str(others.str.strip_chars("[]"), why, separator=", ", ignore_nulls=True)
    changed = pl.when(why.is_not_null()).then("[" + phrases + "]").otherwise(others)
    return (
        results.join(marked, "cell", "left", maintain_order="left")
        .with_columns(changed=changed.cast(pl.Categorical), stale=changed.is_not_null())
        .drop(STALE_INPUT)
    )


def needed_cells(files: Files, need: Need, cells: pl.DataFrame) -> GridCells | None:
    """The earlier stage, narrowed to what these cells need of it."""
    stage = _stage(files, need)
    if stage is None:
        return None
    theirs = with_keys(stage.cells, _keys(need, cells))
    return None if theirs.is_empty() else GridCells(stage.grid, theirs)


def earlier_stages(files: Files, grid: Description, cells: pl.DataFrame) -> list[GridCells]:
    """What a submit of these cells would plan in each earlier stage. The first come first."""
    found: dict[str, GridCells] = {}
    for need in grid.needs:
        whole = _stage(files, need)
        if whole is None:
            continue
        direct = GridCells(whole.grid, deciding(*whole, _keys(need, cells)))
        if direct.cells.is_empty():
            continue
        for stage, own in (*earlier_stages(files, *direct), direct):
            known = found.get(submit_file(stage))
            joined = union_of_cells(known.cells, own) if known else own
            found[submit_file(stage)] = GridCells(stage, joined)
    return list(found.values())


def _stage(files: Files, need: Need) -> GridCells | None:
    if isinstance(need, ExpandedNeed):
        return need.stage
    submit = saved_submit(files, need.grid, need.sets, need.wheres)
    return None if submit is None else open_submit(files, submit)


def _keys(need: Need, cells: pl.DataFrame) -> pl.Series:
    return cells.select(needed_key(need.name)).to_series().unique()


def are_inputs_as_submitted(files: Files, grid: Description, cells: pl.DataFrame) -> bool:
    """False if an earlier stage's file was edited, or its latest submit lacks some inputs."""
    for need in grid.needs:
        earlier = needed_cells(files, need, cells)
        if earlier is None or is_file_edited(earlier.grid):
            return False
        offered = earlier.cells.select(OWN_KEY).to_series().implode()
        if not _keys(need, cells).is_in(offered).all():
            return False
        if not are_inputs_as_submitted(files, *earlier):
            return False
    return True


def without_states(states: pl.DataFrame) -> pl.DataFrame:
    """The cells that `cell_states` was given."""
    return states.select(states.columns[: states.columns.index("state")])


_NO_RESULTS = pl.Schema(
    {
        "key": pl.String(),
        "cell": pl.String(),
        "finished": pl.Datetime("us"),
        "stale": pl.Boolean(),
        "rule": pl.String(),
    }
)

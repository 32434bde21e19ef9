"""Saved submits: for each name and set of flags, a description and a table of cells."""

from __future__ import annotations

import hashlib
import io
import json
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter, ValidationError

from orchestrator.description import Description, GridCells
from orchestrator.errors import InputError
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.grid.workload.references import with_revisions
from orchestrator.grid.workload.revisions import declared_for
from orchestrator.store.files import LONGEST_NAME, Files, file_name
from orchestrator.store.opening import read_json, write_json
from orchestrator.store.parquet import DamagedFile, checksum, scanned
from orchestrator.store.runs.claims import wait_for_upkeep
from orchestrator.store.saved_grids.places import relocated

SMALL_TABLE_BYTES = 100_000


@dataclass(frozen=True)
class Submit:
    grid: Description
    submitted: int
    """Nanoseconds since 1970."""
    cells: str
    """The name of the file with its table of cells."""
    whole: int | None = None
    """For a submit with flags, how many cells the grid had without them."""
    store: str | None = None
    """Where the store lay when this was saved, which tells whether its project has moved since."""

    def is_own(self, files: Files) -> bool:
        """Whether it was submitted to this very store, so that a reader may import its code."""
        return self.store == files.url and self.grid.origin is None and not self.grid.is_imported


_SUBMIT = TypeAdapter(Submit)


def _stem(name: str, sets: Sequence[str], wheres: Sequence[str]) -> str:
    flags = hashlib.blake2b(repr((list(sets), list(wheres))).encode(), digest_size=6).hexdigest()
    return f"grids/{file_name(name)}@{flags if sets or wheres else 'plain'}"


def submit_file(grid: Description) -> str:
    return f"{_stem(grid.name, grid.sets, grid.wheres)}.json"


def save_grid(
    files: Files,
    grid: Description,
    cells: pl.DataFrame,
    whole: int | None = None,
    *,
    alone: bool = True,
) -> None:
    """Saves a submit, after which `rm` and `gc` spare the results of its cells.

    They take their claim and then read the saved grids. So if one began meanwhile, it saves again.
    """
    while True:
        wait_for_upkeep(files)
        write_submit(files, Submit(grid, time.time_ns(), "", whole, files.url), cells, alone=alone)
        if not wait_for_upkeep(files):
            return


def write_submit(files: Files, submit: Submit, cells: pl.DataFrame, *, alone: bool = True) -> None:
    """Only a writer that is `alone` deletes earlier tables: another shard may be saving one."""
    stem = submit_file(submit.grid).removesuffix(".json")
    buffer = io.BytesIO()
    constant = [column.name for column in cells.iter_columns() if _is_constant(column)]
    cells.write_parquet(buffer, metadata={"constant": json.dumps(constant)})
    table = f"{stem}-{checksum(buffer.getvalue())}.cells"
    files.write(table, buffer.getvalue())
    write_json(files, f"{stem}.json", _SUBMIT.dump_python(replace(submit, cells=table)))
    for name in cell_files(files).get(f"{stem}.json", ()) if alone else ():
        if name != table:
            files.delete(name)


def cell_files(files: Files) -> dict[str, list[str]]:
    """For each `submit_file`, its table of cells and any that shards or a kill left beside it."""
    tables = defaultdict(list)
    for base in files.names("grids"):
        if base.endswith(".cells"):
            tables[f"grids/{base.rpartition('-')[0]}.json"].append(f"grids/{base}")
    return tables


def _is_constant(column: pl.Series) -> bool:
    return column.eq_missing(column.head(1)).all()


def saved_submit(
    files: Files, name: str, sets: Sequence[str], wheres: Sequence[str]
) -> Submit | None:
    return _read_submit(files, f"{_stem(name, sets, wheres)}.json")


def saved_submits(files: Files) -> list[Submit]:
    """Oldest first."""
    return _submits(files, "")


def submits_named_like(files: Files, stem: str) -> list[Submit]:
    """Those called `stem` or `stem@…`, oldest first."""
    # `file_name` keeps only the start of a long name.
    starts = (f"{file_name(stem)}@", file_name(f"{stem}@"))
    found = _submits(files, *(start[: LONGEST_NAME // 2] for start in starts))
    return [submit for submit in found if f"{submit.grid.name}@".startswith(f"{stem}@")]


def saved_names(files: Files) -> list[str]:
    one_of_each = {
        base.partition("@")[0]: base for base in files.names("grids") if base.endswith(".json")
    }
    submits = (_read_submit(files, f"grids/{base}") for base in one_of_each.values())
    return sorted(submit.grid.name for submit in submits if submit is not None)


def _submits(files: Files, *prefixes: str) -> list[Submit]:
    submits = (
        _read_submit(files, f"grids/{base}")
        for base in files.names("grids")
        if base.startswith(prefixes) and base.endswith(".json")
    )
    return sorted(filter(None, submits), key=lambda submit: submit.submitted)


def _read_submit(files: Files, name: str) -> Submit | None:
    saved = read_json(files, name)
    if saved is None:
        return None
    try:
        submit = _SUBMIT.validate_python(saved)
    except ValidationError as error:
        raise InputError(f"{files.url}/{name} is no saved grid: {error}") from None
    if submit.store == files.url:
        return submit
    return replace(submit, grid=relocated(submit.grid, submit.store, files))


def latest_submit(files: Files, name: str | None) -> Submit:
    """The latest submit of that name, or of any. For a name that a user typed, see `find_name`."""
    saved = _submits(files, "" if name is None else f"{file_name(name)}@")
    if saved:
        return saved[-1]
    names = saved_names(files)
    elsewhere = "If you submitted in another folder, go there or give --store."
    if name is None:
        raise InputError(
            f"the store {files.url} has no grid yet; run `orch submit GRID` first. {elsewhere}"
        )
    file = f"{name}.yaml"
    if Path(file).is_file():
        raise InputError(f'the store {files.url} has no grid "{name}" yet; did you mean "{file}"?')
    raise InputError(
        f'"{name}" is neither a file nor a grid in the store {files.url}'
        + did_you_mean(name, names)
        + (f" Its grids are: {', '.join(names)}." if names else f" {elsewhere}")
    )


def open_submit(files: Files, submit: Submit) -> GridCells:
    return GridCells(submit.grid, with_code_now(submit.grid, read_cells(files, submit)))


def with_code_now(grid: Description, cells: pl.DataFrame) -> pl.DataFrame:
    """A saved submit's cells, with the revisions of a built-in workload as they are now."""
    declared = declared_for(list(map(Path, grid.workload.files))) if grid.path else None
    return cells if declared is None else with_revisions(cells, declared)


def union_of_cells(ours: pl.DataFrame, theirs: pl.DataFrame) -> pl.DataFrame:
    """One grid can have other cells in another store or shard, such as more adaptive seeds."""
    groups = theirs.select("cell", "group").join(ours.select("cell", same="group"), "cell")
    groups = groups.unique("group")
    more = theirs.join(ours, ["cell", "role", "extra_for"], "anti", nulls_equal=True)
    more = more.with_columns(pl.col("group").replace(groups["group"], groups["same"]))
    return pl.concat([ours, more], how="diagonal").sort("seed", maintain_order=True)


def read_cells(files: Files, submit: Submit) -> pl.DataFrame:
    content = files.read(submit.cells)
    if content is None:
        # A running submit has replaced the table since its description was read.
        grid = submit.grid
        newer = saved_submit(files, grid.name, grid.sets, grid.wheres)
        if newer is None:
            raise InputError(f'"{grid.name}" has just been removed from the store {files.url}')
        if newer.cells != submit.cells:
            return read_cells(files, newer)
    try:
        with scanned(submit.cells, content or b"") as rows:
            if len(content or b"") < SMALL_TABLE_BYTES:
                return rows.collect()
            # Most columns hold one value throughout, which need not be decoded for each cell.
            constant = json.loads(pl.read_parquet_metadata(content or b"").get("constant", "[]"))
            first = rows.head(1).collect()
            constant = [name for name in constant if name != "cell" and first.height]
            literals = (pl.lit(first[name][0], first.schema[name]).alias(name) for name in constant)
            return rows.drop(constant).collect().with_columns(literals).select(first.columns)
    except DamagedFile as damage:
        raise InputError(
            f"{files.url}/{submit.cells} is damaged ({damage}). No result is lost: "
            "submit the grid again to rewrite it."
        ) from damage

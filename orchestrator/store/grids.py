"""Saved submits: for each name and set of flags, a description and a table of cells."""

from __future__ import annotations

import hashlib
import io
import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import TypeAdapter, ValidationError

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.store.files import Files, file_name
from orchestrator.store.opening import read_json, write_json
from orchestrator.store.parquet import DamagedFile, checksum, scanned
from orchestrator.store.runs.claims import wait_for_upkeep


@dataclass(frozen=True)
class Submit:
    grid: Description
    submitted: int
    """Nanoseconds since 1970."""
    cells: str
    """The name of the file with its table of cells."""
    whole: int | None = None
    """For a submit with flags, how many cells the grid had without them."""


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
    """From its return on, no `rm` or `gc` removes a result of these cells unasked.

    Those take their claim and then read the saved grids, and this looks for the claim after saving.
    """
    while True:
        wait_for_upkeep(files)
        write_submit(files, Submit(grid, time.time_ns(), "", whole), cells, alone=alone)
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
    write_json(files, f"{stem}.json", asdict(replace(submit, cells=table)))
    for name in cell_files(files, submit) if alone else ():
        if name != table:
            files.delete(name)


def cell_files(files: Files, submit: Submit) -> list[str]:
    """Its table of cells, and any that shards or a kill left beside it."""
    stem = submit_file(submit.grid).removesuffix(".json")
    return [
        name for base in files.names("grids") if (name := f"grids/{base}").startswith(f"{stem}-")
    ]


def _is_constant(column: pl.Series) -> bool:
    return column.eq_missing(column.head(1)).all()


def saved_submit(
    files: Files, name: str, sets: Sequence[str], wheres: Sequence[str]
) -> Submit | None:
    saved = read_json(files, f"{_stem(name, sets, wheres)}.json")
    return None if saved is None else TypeAdapter(Submit).validate_python(saved)


def saved_submits(files: Files) -> list[Submit]:
    """Oldest first."""
    try:
        submits = TypeAdapter(list[Submit]).validate_python(_submits(files, ""))
    except ValidationError as error:
        raise InputError(f"{files.url}/grids holds a file that is no saved grid: {error}") from None
    return sorted(submits, key=lambda submit: submit.submitted)


def saved_names(files: Files) -> list[str]:
    return sorted({saved["grid"]["name"] for saved in _submits(files, "")})


def _submits(files: Files, prefix: str) -> list[Any]:
    return [
        saved
        for base in files.names("grids")
        if base.startswith(prefix) and base.endswith(".json")
        if (saved := read_json(files, f"grids/{base}")) is not None
    ]


def latest_submit(files: Files, name: str | None) -> Submit:
    """The latest submit of that name, or of any."""
    saved = _submits(files, "" if name is None else f"{file_name(name)}@")
    if saved:
        return TypeAdapter(Submit).validate_python(max(saved, key=lambda s: int(s["submitted"])))
    names = saved_names(files)
    elsewhere = "If you submitted in another folder, go there or give --store."
    if name is None:
        raise InputError(
            f"the store {files.url} has no grid yet; run `orch submit GRID` first. {elsewhere}"
        )
    if Path(file := f"{name}.yaml").is_file():
        raise InputError(f'the store {files.url} has no grid "{name}" yet; did you mean "{file}"?')
    raise InputError(
        f'"{name}" is neither a file nor a grid in the store {files.url}'
        + did_you_mean(name, names)
        + (f" Its grids are: {', '.join(names)}." if names else f" {elsewhere}")
    )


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

"""What a store holds, with sizes, and whose each thing is.

A row belongs to the cell or trial in its columns, and a file to the trial or grid with which its
name begins. So a new table or folder needs at most a line here.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import polars as pl

from orchestrator.dependencies.inputs import used_inputs
from orchestrator.store.artifacts.checkpoints import CHECKPOINTS, MODELS, OBSERVED
from orchestrator.store.artifacts.folders import OPEN, TRIALS
from orchestrator.store.files import Files, file_name
from orchestrator.store.parquet import DamagedFile, scanned
from orchestrator.store.runs.claims import live_claims, shards_stem
from orchestrator.store.runs.live import LIVE
from orchestrator.store.saved_grids.submits import (
    Submit,
    cell_files,
    read_cells,
    saved_submits,
    submit_file,
    union_of_cells,
)
from orchestrator.store.staleness.acceptances import acceptances_of
from orchestrator.store.tables import (
    ACCEPTANCES,
    FOLDERS,
    RECORDS,
    TABLES,
    TIME,
    Table,
    aside_names,
    contents,
)

log = logging.getLogger(__name__)

Saved = tuple[Submit, pl.DataFrame]
"""A submit with its cells."""

RESULT = ["cell", "finished"]
"""The columns that tell one result from all others."""
TRIAL_FOLDERS = (OPEN, CHECKPOINTS, OBSERVED, MODELS, TRIALS)
"""Their entries are named `TRIAL-ATTEMPT…`."""
RUN_FOLDERS = (LIVE, "runs", "tuning")
"""Their files are named `GRID@…`."""

_OF_TRIAL = re.compile(r"(?P<trial>\w+)-(?P<attempt>\d{1,19})(-\w+-\w+)?(\.\w+)?")
_ENTRY_COLUMNS = {
    "folder": pl.String(),
    "name": pl.String(),
    "trial": pl.String(),
    "attempt": pl.UInt64(),
    "bytes": pl.Int64(),
}
_OF_RECORD = ["grid", "workload", "code", "data", "seconds", "trial_cells"]


class StoreInventory:
    """Each part is read when it is first asked for, and then kept."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self._unread: dict[str, list[str]] = {table.name: [] for table in TABLES}

    @cached_property
    def submits(self) -> list[Saved]:
        """With their cells, oldest first."""
        submits = []
        for submit in saved_submits(self.files):
            cells = read_cells(self.files, submit)
            # Each shard's table has the seeds that its own groups have earned.
            for name in self.tables_of(submit) if submit.grid.adaptive else ():
                if name != submit.cells:
                    of_shard = read_cells(self.files, replace(submit, cells=name))
                    cells = union_of_cells(cells, of_shard)
            submits.append((submit, cells))
        return submits

    @cached_property
    def running(self) -> set[str]:
        """The names of the saved grids that a submit is at work on."""
        names = {submit.grid.name for submit, _ in self.submits}
        claims = live_claims(self.files)
        return {name for name in names if any(_is_grids_stem(stem, name) for stem in claims)}

    def tables_of(self, submit: Submit) -> list[str]:
        return self._cell_files.get(submit_file(submit.grid), [])

    @cached_property
    def _cell_files(self) -> dict[str, list[str]]:
        return cell_files(self.files)

    @cached_property
    def entries(self) -> pl.DataFrame:
        """The trials' files and folders."""
        rows = []
        for folder in TRIAL_FOLDERS:
            sizes: dict[str, int] = {}
            for path, entry in self.files.walk(folder).items():
                top = path.partition("/")[0]
                sizes[top] = sizes.get(top, 0) + entry.size
            rows += [
                (folder, f"{folder}/{top}", name["trial"], int(name["attempt"]), size)
                for top, size in sizes.items()
                if (name := _OF_TRIAL.fullmatch(top))
            ]
        return pl.DataFrame(rows, _ENTRY_COLUMNS, orient="row")

    @cached_property
    def rows(self) -> dict[str, pl.DataFrame]:
        """For each table, `sized_rows` with the columns that tell whose they are."""
        return {
            table.name: sized_rows(
                self.files, table, _owner_columns(table), self._unread[table.name]
            )
            for table in TABLES
        }

    @cached_property
    def damaged(self) -> list[str]:
        """The damaged files that say whose folders and models are, those set aside included."""
        unread = {table: self._unread[table] for table in self.rows}
        return [
            name
            for table in (RECORDS, FOLDERS)
            for name in (*unread[table.name], *aside_names(self.files, table))
        ]

    @cached_property
    def records(self) -> pl.DataFrame:
        """Each once. `superseded`: its cell has a newer one."""
        rows = self.rows[RECORDS.name].unique(RECORDS.identity, maintain_order=True)
        newest = pl.col("finished").max().over("cell")
        return rows.with_columns(superseded=pl.col("finished") < newest)

    def run_files(self, grid: str) -> dict[str, int]:
        """With their sizes, those of the grid's shards included."""
        return {
            name: size
            for stem, sizes in self._run_files.items()
            if _is_grids_stem(stem, grid)
            for name, size in sizes.items()
        }

    @cached_property
    def _run_files(self) -> dict[str, dict[str, int]]:
        """By the part of their names before the `@`."""
        by_stem: dict[str, dict[str, int]] = {}
        for folder in RUN_FOLDERS:
            for name, entry in self.files.walk(folder).items():
                if "@" in name:
                    by_stem.setdefault(name.partition("@")[0], {})[f"{folder}/{name}"] = entry.size
        return by_stem


def inputs_of(results: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """The records of earlier stages from which these results went on, however far back."""
    found = [records.clear()]
    seen: set[tuple[str, int]] = set()
    while True:
        used = {each for data in results["data"].unique() for each in used_inputs(data).values()}
        if used <= seen:
            return pl.concat(found)
        keys = pl.DataFrame(
            list(used - seen), {"cell": pl.String, "finished": pl.Int64}, orient="row"
        )
        results = records.join(keys.cast({"finished": TIME}), RESULT, "semi")
        found.append(results)
        seen |= used


def all_acceptances(files: Files, records: pl.DataFrame, cells: pl.DataFrame) -> pl.DataFrame:
    """`acceptances_of` the records of any workloads. `cells` are those of the saved grids."""
    columns = [*RECORDS.identity, "code", "data"]
    found = [
        acceptances_of(files, str(workload), own.select(columns), cells)
        for (workload,), own in records.group_by("workload")
    ]
    return pl.concat([ACCEPTANCES.frame([]), *found])


def _is_grids_stem(stem: str, grid: str) -> bool:
    """Whether a file's name that begins so is of this grid's run or of one of its shards."""
    return stem == file_name(grid) or stem.startswith(shards_stem(grid))


def belongs_to(cells: pl.DataFrame, rows: pl.DataFrame) -> pl.Expr:
    """True of the rows of one of these cells, or where they name no cell, of one of its trials."""
    key = "cell" if "cell" in rows.columns else "trial"
    return pl.col(key).is_in(cells[key].implode()).fill_null(False)


def compute_seconds(records: pl.DataFrame) -> float:
    """The cells of a trial share its time."""
    return float((records["seconds"] / records["trial_cells"]).sum())


def ids_of(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    """The `cell`, `trial`, `code` and `data` of all of these."""
    schema = pl.Schema(dict.fromkeys(("cell", "trial", "code", "data"), pl.String))
    if not tables:
        return pl.DataFrame(schema=schema)
    # Joined first, since a query for each of thousands of tables would take seconds.
    return pl.concat(tables, how="diagonal_relaxed").select(schema.names()).cast(schema)


def sized_rows(
    files: Files, table: Table, columns: Sequence[str], damaged: list[str] | None = None
) -> pl.DataFrame:
    """With each row's `file`, and its share of that file's `bytes`."""
    found = list(file_rows(files, table, columns, damaged))
    empty = pl.DataFrame(schema=table.columns).select(columns)
    per_file = pl.DataFrame(
        [(name, size // rows.height, rows.height) for name, size, rows in found if rows.height],
        {"file": pl.String, "bytes": pl.Int64, "rows": pl.UInt32},
        orient="row",
    )
    per_row = per_file.select(pl.col("file", "bytes").repeat_by("rows").explode())
    return pl.concat([empty, *(rows for _, _, rows in found)], rechunk=True).hstack(per_row)


def file_rows(
    files: Files, table: Table, columns: Sequence[str], damaged: list[str] | None = None
) -> Iterator[tuple[str, int, pl.DataFrame]]:
    """The name, size and rows of each of a table's files, the journal's included.

    The others' names are added to `damaged`.
    """
    for name, content in contents(files, table, set()):
        try:
            with scanned(name, content, table.columns) as rows:
                found = rows.select(columns).collect()
        except DamagedFile as damage:
            log.warning(f"{files.url}/{name} is damaged ({damage}) and was left out.")
            if damaged is not None:
                damaged.append(name)
        else:
            yield name, len(content), found


def _owner_columns(table: Table) -> list[str]:
    if table is RECORDS:
        return [*table.identity, *_OF_RECORD]
    return list(table.columns) if table.of_record else table.identity

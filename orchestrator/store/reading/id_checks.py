"""Refuses a store whose ids were made under different defaults, as after copying two together.

An id leaves out each parameter that has its noted default. Under other defaults the same id means
another setting, so a result would be shown under the wrong value.
"""

from __future__ import annotations

import polars as pl

from orchestrator.errors import InputError
from orchestrator.grid.cells.ids import Identity, with_param_columns
from orchestrator.grid.cells.input_keys import as_hashed
from orchestrator.store.files import Files
from orchestrator.store.saved_grids.submits import read_cells, saved_submits
from orchestrator.store.staleness.workload_notes import (
    disputed_defaults,
    has_disputes,
    noted_defaults,
)
from orchestrator.store.tables import RECORDS, read_table

ID_COLUMNS = ["version", "seed", "params"]
"""With the workload's name, what a record's id is made of."""


def refuse_if_mixed(files: Files, workload: str) -> None:
    """Notes also disagree after two first submits raced, which does no harm: the ids tell."""
    if not has_disputes(files, workload):
        return
    ours = pl.col("workload") == workload
    columns = ["cell", "workload", *ID_COLUMNS]
    records = read_table(files, RECORDS, columns, shrink=lambda rows: rows.filter(ours))
    check_records(files, workload, records)
    for submit in saved_submits(files):
        saved = submit.grid.workload
        if saved.name == workload and disputed_defaults(files, workload, saved.version):
            cells = read_cells(files, submit)
            identity = Identity(
                workload, saved.version, noted_defaults(files, workload, saved.version)
            )
            if (identity.ids(as_hashed(submit.grid, cells)) != cells["cell"]).any():
                raise _refusal(files, workload, saved.version)


def check_records(files: Files, workload: str, records: pl.DataFrame) -> None:
    """`records` have `cell` and `ID_COLUMNS`."""
    settings = records.select("cell", *ID_COLUMNS).drop_nulls().unique(["version", "params"])
    for (version,), own in settings.group_by("version"):
        # An imported sweep has no notes, and ids of its own.
        identity = Identity(workload, version, noted_defaults(files, workload, version))
        if identity.noted and (identity.ids(with_param_columns(own)) != own["cell"]).any():
            raise _refusal(files, workload, version)


def _refusal(files: Files, workload: str, version: str) -> InputError:
    disputes = [
        f"{name} is {' in one and '.join(value or 'required' for value in values)} in another"
        for name, values in disputed_defaults(files, workload, version).items()
    ]
    which = f" ({'; '.join(disputes)})" if disputes else ""
    return InputError(
        f"{files.url} holds files of stores that saw different defaults for {workload}"
        f"{which}, as happens when two stores are "
        "copied together. One value's results would be shown under another's name, so it was not "
        f"read. Nothing is lost: `orch merge {files.url} --store NEW` sorts them into a new store."
    )

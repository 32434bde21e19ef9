"""The further versions that a result counts as, because `--accept stale` covered it."""

from __future__ import annotations

from collections.abc import Iterable

import polars as pl

from orchestrator.store.files import Files
from orchestrator.store.staleness.code_archives import archived_codes
from orchestrator.store.staleness.workload_notes import Accepted, Stamp
from orchestrator.store.tables import ACCEPTANCES, read_table


def acceptances_of(
    files: Files, workload: str, records: pl.DataFrame, cells: pl.DataFrame
) -> pl.DataFrame:
    """The rows of `ACCEPTANCES` for these records, oldest first.

    `records` have `cell`, `finished`, `code` and `data`. Earlier releases accepted an edit for a
    whole store, and named its versions by hashes. Those become rows too, where the version is one
    that the store saved or that `cells` have as their `code` and `data`.
    """
    rows = read_table(files, ACCEPTANCES, list(ACCEPTANCES.columns), keys=records["cell"])
    if rows.height:
        rows = rows.join(records, ["cell", "finished"], "semi").unique(ACCEPTANCES.identity)
    notes = Accepted(files, workload)
    if notes.is_empty:
        return rows.sort("accepted")

    def alike(own: str | None, others: Iterable[str | None], field: str) -> set[str | None]:
        def kind(text: str | None) -> str:
            return str(getattr(notes.canonical(Stamp.of(text, text)), field))

        return {own, *(other for other in others if other and kind(other) == kind(own))}

    codes = {*archived_codes(files), *cells["code"].unique()}
    data = set(cells["data"].unique())
    ran = records.with_columns(pl.col("code", "data").cast(pl.String))
    # A merge marks its results as accepted for their own code, so that no note here covers them.
    ran = ran.join(rows, ["cell", "finished", "code"], "anti")
    noted = pl.DataFrame(
        [
            (*version, as_code, as_data)
            for version in ran.select("code", "data").unique().rows()
            for as_code in alike(version[0], codes, "code")
            for as_data in alike(version[1], data, "data")
            if (as_code, as_data) != version
        ],
        schema=dict.fromkeys(["code", "data", "as_code", "as_data"], pl.String),
        orient="row",
    )
    noted = ran.join(noted, ["code", "data"], nulls_equal=True).with_columns(
        code="as_code", data="as_data", accepted="finished"
    )
    noted = noted.select(column for column in ACCEPTANCES.columns if column in noted.columns)
    return pl.concat([rows, noted], how="diagonal").sort("accepted", "code")

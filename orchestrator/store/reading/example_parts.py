"""Reads the parts of the metrics that were logged as `Examples`."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from orchestrator.results import PART_COLUMNS, Results
from orchestrator.store.files import Files
from orchestrator.store.tables import EXAMPLE_PARTS, read_table


def with_parts(files: Files, results: Results, stored_ids: pl.Series | None = None) -> Results:
    """`stored_ids` are the cells' ids in the store, where the results give them others."""
    ids = results.cells["cell"] if stored_ids is None else stored_ids
    stored = read_table(files, EXAMPLE_PARTS, ["cell", "finished", "metrics"], keys=ids)
    if stored.is_empty():
        return results
    parts = (
        results.cells.select("cell", "finished", stored_id=ids)
        .join(stored.rename({"cell": "stored_id"}), on=["stored_id", "finished"])
        .unique("cell")
        .select("cell", "metrics")
        .explode("metrics")
        .unnest("metrics")
    )
    return replace(results, parts=parts.cast(pl.Schema(PART_COLUMNS)))

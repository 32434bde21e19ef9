"""Trials that someone has cancelled. Like a failure, that holds for every grid in the store."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

import polars as pl

from orchestrator.store.files import Files
from orchestrator.store.journal import write_part
from orchestrator.store.tables import CANCELLATIONS, TIME, read_table


def cancelled_trials(files: Files) -> pl.DataFrame:
    """`trial` and `cancelled_at`."""
    newest = _rows(files).sort("finished").unique("trial", keep="last")
    return newest.filter("cancelled").select("trial", cancelled_at="finished")


def set_cancelled(files: Files, trials: pl.Series, cancelled: bool, after: float = 0) -> None:
    """It is dated later than `after` and all earlier ones, whatever this machine's clock says."""
    if trials.is_empty():
        return
    known = [datetime.fromtimestamp(after, UTC), *_rows(files)["finished"].top_k(1)]
    when = max(datetime.now(UTC), *(time + timedelta(milliseconds=1) for time in known))
    rows = pl.DataFrame({"trial": trials.unique()})
    write_part(
        files, CANCELLATIONS, rows.with_columns(cancelled=cancelled, finished=pl.lit(when, TIME))
    )


def _rows(files: Files) -> pl.DataFrame:
    return read_table(files, CANCELLATIONS, list(CANCELLATIONS.columns))

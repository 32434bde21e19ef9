"""Trials that someone has cancelled. Like a failure, that holds for every grid in the store."""

from __future__ import annotations

from datetime import UTC, datetime, timedelta

import polars as pl

from orchestrator.store.files import Files
from orchestrator.store.journal import write_part
from orchestrator.store.tables import CANCELLATIONS, TIME, read_table


def read_cancellations(files: Files) -> pl.DataFrame:
    """The newest row of each trial that was ever cancelled."""
    rows = read_table(files, CANCELLATIONS, list(CANCELLATIONS.columns))
    return rows.sort("finished").unique("trial", keep="last")


def cancel_cells(files: Files, cells: pl.DataFrame) -> None:
    """Cancels the trials of these cells, which have their states.

    Any of them that has a result was about to be run again, and its trial remembers that.
    """
    trials = cells.group_by("trial").agg(replaces=pl.col("finished").max())
    _write(files, trials.with_columns(cancelled=True))


def take_back(files: Files, trials: pl.Series) -> None:
    """Lets those of these trials that are cancelled run again."""
    rows = read_cancellations(files).filter("cancelled", pl.col("trial").is_in(trials.implode()))
    _write(files, rows.with_columns(cancelled=False))


def _write(files: Files, rows: pl.DataFrame) -> None:
    """Dates the rows later than all earlier ones, whatever this machine's clock says."""
    if rows.is_empty():
        return
    latest = read_cancellations(files)["finished"].top_k(1)
    when = max([datetime.now(UTC), *(time + timedelta(milliseconds=1) for time in latest)])
    dated = rows.with_columns(finished=pl.lit(when, TIME))
    write_part(files, CANCELLATIONS, dated.select(list(CANCELLATIONS.columns)))

"""The curves and output of trials without a result, as readers want them."""

from __future__ import annotations

import polars as pl

from orchestrator.analysis.outline import in_outline
from orchestrator.results import UNFINISHED_COLUMNS
from orchestrator.store.files import Files
from orchestrator.store.runs.live import IS_OUTPUT, LiveReader, current, no_rows
from orchestrator.store.trial_states import TrialState, last_attempt

DRAWN_STEPS = 200
"""A sampled curve keeps about this many steps at most."""
_ROWS_AT_ONCE = 500_000


class Unfinished:
    """Follows a grid's live rows. `sampled` bounds their memory, for figures."""

    def __init__(self, files: Files, grid: str, *, sampled: bool) -> None:
        self.rows = no_rows()
        self._reader = LiveReader(files, grid)
        self._sampled = sampled

    def update(self) -> bool:
        """Whether there was anything new."""
        before, pending = self.rows, []
        for rows in self._reader.news():
            pending.append(rows)
            if self._sampled and sum(map(len, pending)) > _ROWS_AT_ONCE:
                self._absorb(pending)
        if pending:
            self._absorb(pending)
        return self.rows is not before

    def forget(self, done: pl.DataFrame) -> None:
        """Drops the attempts that began before their `trial` was `finished`."""
        held = done.join(self.rows.select("trial").unique(), on="trial").group_by("trial").max()
        rows = self.rows.join(held, on="trial", how="left", maintain_order="left")
        later = pl.col("attempt") > pl.col("finished").dt.epoch("ns")
        self.rows = rows.filter(later.fill_null(True)).drop("finished")

    def values(self, states: pl.DataFrame) -> pl.DataFrame:
        """`UNFINISHED_COLUMNS` for these cells, which are the result of `trial_states`."""
        unfinished = (
            states.filter(pl.col("cell_state") != TrialState.DONE)
            .select("trial", "cell", state=last_attempt())
            .unique("cell", maintain_order=True)
        )
        logged = self.rows.filter(~IS_OUTPUT).rename({"cell": "own"})
        return (
            unfinished.join(logged, on="trial", maintain_order="left_right")
            .filter(pl.col("own").is_null() | (pl.col("own") == pl.col("cell")))
            # A cell's own value wins over one that was logged for all.
            .filter(pl.col("own").is_not_null() | pl.struct("cell", "step", "name").is_unique())
            .select(*UNFINISHED_COLUMNS)
            .cast(pl.Schema(UNFINISHED_COLUMNS))
        )

    def output(self) -> dict[str, str]:
        """The end of what each trial's newest attempt printed."""
        pieces = self.rows.filter(IS_OUTPUT).group_by("trial", maintain_order=True)
        return dict(pieces.agg(pl.col("text").str.join()).iter_rows())

    def _absorb(self, pending: list[pl.DataFrame]) -> None:
        news = pl.concat(pending)
        pending.clear()
        touched = pl.col("trial").is_in(news["trial"].unique().implode())
        rows = current(pl.concat([self.rows.filter(touched), news]))
        self.rows = pl.concat(
            [self.rows.filter(~touched), _sample(rows) if self._sampled else rows]
        )


def _sample(rows: pl.DataFrame) -> pl.DataFrame:
    """All output, and each curve's outline."""
    kept = in_outline(rows, ["trial", "cell", "name"], DRAWN_STEPS)
    # Where a value for all cells stays, so must the cells' own values that win over it.
    overriding = (pl.col("kept") & pl.col("cell").is_null()).any().over("trial", "name", "step")
    return rows.with_columns(kept=kept).filter(IS_OUTPUT | pl.col("kept") | overriding).drop("kept")

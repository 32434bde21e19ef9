"""A trial's state, from what the store holds of its cells and what a submit is doing."""

from __future__ import annotations

from collections.abc import Collection
from enum import StrEnum
from typing import NamedTuple

import polars as pl

from orchestrator.description import Description
from orchestrator.store.files import Files
from orchestrator.store.runs.claims import Run
from orchestrator.store.runs.reruns import rerun_began

BLOCKED = "blocked, since "
"""How the cause begins of a trial that counts as failed because it lacks an earlier result."""


class TrialState(StrEnum):
    """Where a trial's cells differ, the state that is listed last is the trial's."""

    DONE = "done"
    PENDING = "pending"
    FAILED = "failed"
    CANCELLED = "cancelled"
    RUNNING = "running"


_STATES = pl.Enum([state.value for state in TrialState])


class RerunRequest(NamedTuple):
    """Which stored results a submit is to replace."""

    kind: str | None
    """The value of `--rerun`."""
    since: int
    """When it began, in nanoseconds. What has finished since is not run again."""
    own: tuple[str, int] | None = None
    """For a running submit, its grid and when it began. That is later if it resumes a rerun."""

    @classmethod
    def of(cls, run: Run) -> RerunRequest:
        return cls(run.rerun, run.rerun_since or int(run.started * 1e9))

    @classmethod
    def unfinished(cls, files: Files, grid: Description) -> RerunRequest | None:
        """The `--rerun all` with this grid's flags that is running or was stopped."""
        began = rerun_began(files, grid.name, grid)
        return None if began is None else cls("all", began)


def trial_states(
    cells: pl.DataFrame,
    run: Run | None = None,
    rerun: RerunRequest | None = None,
    running: Collection[str] = (),
) -> pl.DataFrame:
    """Adds `cell_state` and `trial_state`, both a `TrialState`, to the result of `cell_states`.

    It also adds `is_wanted`: whether a submit has to produce the cell. A cell whose rerun failed
    has failed, but is not wanted, since it keeps its earlier result.

    With `rerun`, a result that is to be replaced is not done. `running` names trials that count as
    running besides those that `run` lists.
    """
    is_running = pl.col("trial").is_in([*running, *(run.running_trials if run else ())])
    replace = pl.col("to_replace") | _is_rerun(rerun)
    lacks_result = (pl.col("state") != "done") | replace
    cancelled = (pl.col("state") == "cancelled") | (pl.col("to_replace") & pl.col("is_cancelled"))
    failed = pl.when(lacks_result).then(failed_lately(run)).otherwise(failed_lately(None))
    cells = cells.with_columns(
        is_wanted=lacks_result & ~cancelled,
        cell_state=pl.when(is_running)
        .then(pl.lit(TrialState.RUNNING.value, _STATES))
        .when(cancelled)
        .then(pl.lit(TrialState.CANCELLED.value, _STATES))
        .when(failed)
        .then(pl.lit(TrialState.FAILED.value, _STATES))
        .when(lacks_result)
        .then(pl.lit(TrialState.PENDING.value, _STATES))
        .otherwise(pl.lit(TrialState.DONE.value, _STATES)),
    )
    # Grouping a million ids takes longer than all the rest, and often each cell is a trial.
    trial = cells["trial"].hash()
    if trial.n_unique() == cells.height:
        return cells.with_columns(trial_state="cell_state")
    latest = pl.col("cell_state").to_physical().max().over(pl.lit(trial))
    return cells.with_columns(trial_state=pl.lit(_STATES.categories.cast(_STATES)).gather(latest))


def failed_lately(run: Run | None) -> pl.Expr:
    """Whether a cell's last attempt failed, unless `run` is about to try it again."""
    since = run.started * 1000 if run else 0
    return (pl.col("failed_at").dt.epoch("ms") >= since).fill_null(False)


def is_blocked() -> pl.Expr:
    """Whether a cell that has failed never ran, since it lacked an earlier result."""
    return pl.col("cause").cast(pl.String).str.starts_with(BLOCKED)


def count_trials(states: pl.DataFrame) -> dict[str, int]:
    """How many trials are in each state, from the result of `trial_states`."""
    per_state = states.group_by("trial_state").agg(pl.col("trial").hash().n_unique())
    return {state.value: 0 for state in TrialState} | dict(per_state.iter_rows())


def last_attempt() -> pl.Expr:
    """For a cell that has begun and is not done: "running", "cancelled", "failed" or "stopped"."""
    return (
        pl.when(pl.col("cell_state") != TrialState.PENDING)
        .then(pl.col("cell_state").cast(pl.String))
        .when(pl.col("failed_at").is_not_null())
        .then(pl.lit("failed"))
        .otherwise(pl.lit("stopped"))
    )


def _is_rerun(rerun: RerunRequest | None) -> pl.Expr:
    if rerun is None:
        return pl.lit(False)
    asked = {
        "stale": pl.col("stale"),
        "early": pl.col("stopped_early").is_not_null(),
        "all": pl.lit(True),
    }.get(rerun.kind or "", pl.lit(False))
    # Another run may have finished it under other code, and that is not the result asked for.
    is_new = pl.col("finished").dt.epoch("ns") >= rerun.since
    is_own = pl.lit(False)
    if rerun.own is not None:
        # Its own results are stale after an edit meanwhile, and would be so again if it redid them.
        grid, began = rerun.own
        is_own = (pl.col("ran_for") == grid) & (pl.col("finished").dt.epoch("ns") >= began)
    return pl.when(is_new).then(pl.col("stale") & ~is_own.fill_null(False)).otherwise(asked)

"""`orch cancel`: ends and skips trials, from any terminal that reaches the store."""

from __future__ import annotations

import json
from dataclasses import replace

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import filter_cells
from orchestrator.planning.lookup.followed_grid import open_running
from orchestrator.planning.lookup.trial_lookup import trial_named
from orchestrator.request import Request
from orchestrator.store.cancellations import cancel_cells, take_back
from orchestrator.store.files import Files
from orchestrator.store.reading.queries import cell_states
from orchestrator.store.runs.claims import Run, live_run, live_runs
from orchestrator.store.runs.inbox import ask
from orchestrator.store.searches import resuming_command
from orchestrator.store.trial_states import RerunRequest, TrialState, trial_states
from orchestrator.words import counted


def cancel(files: Files, request: Request, trial: str | None) -> str:
    """`trial` is the start of an id. Waits until those that were running have ended."""
    if not request.wheres and not trial:
        raise InputError(
            "say which trials to cancel, with --where KEY=VALUE or --trial ID. "
            "To end the whole run, use `orch stop`."
        )
    grid, cells = open_running(files, replace(request, wheres=()))
    chosen = filter_cells(cells, request.wheres)
    if trial:
        chosen = chosen.filter(trial=trial_named(chosen, trial, grid.name))
    else:
        chosen = chosen.filter(role="cell")
    trials = _with_followers(cells, set(chosen["trial"]))

    cells = cells.filter(pl.col("trial").is_in(trials))
    run = live_run(files, grid.name)
    open_cells = _unfinished(files, grid, cells, run)
    cancel_cells(files, open_cells)
    unfinished = open_cells["trial"].unique()
    running = 0
    if run is not None and not unfinished.is_empty():
        ask(files, live_runs(files, grid.name), "cancel", trials=unfinished.to_list())
        # Some may have finished within their grace.
        asked = unfinished
        unfinished = _unfinished(files, grid, cells, run)["trial"].unique()
        take_back(files, asked.filter(~asked.is_in(unfinished.implode())))
        running = len(run.running_trials & set(unfinished))
    if unfinished.is_empty():
        return f"Nothing was cancelled: {counted(len(trials), 'trial')} matched, all finished."
    finished = len(trials) - len(unfinished)
    return (
        f"Cancelled {counted(len(unfinished), 'trial')}"
        + (f", {running:,} of them running." if running else ".")
        + (f" The results of {counted(finished, 'finished one')} stay." if finished else "")
        + f" {resuming_command(files, 'cancelled')} takes that back."
    )


def _unfinished(
    files: Files, grid: Description, cells: pl.DataFrame, run: Run | None
) -> pl.DataFrame:
    """The cells that have no result, or whose result the run is to replace."""
    rerun = RerunRequest.of(run) if run else None
    states = trial_states(cell_states(files, grid, cells), rerun=rerun)
    return states.filter(pl.col("cell_state") != TrialState.DONE)


def _with_followers(cells: pl.DataFrame, trials: set[str]) -> set[str]:
    """With the trials that need one of these, and the leave-one-out runs that serve no other."""
    needs = cells.select("trial", "needs").drop_nulls().unique().rows()
    while more := {t for t, text in needs if trials & set(json.loads(text).values())} - trials:
        trials = trials | more
    gone = pl.col("trial").is_in(trials)
    dropped = cells.filter(gone, role="cell")["cell"].implode()
    idle = pl.col("extra_for").is_in(dropped).fill_null(False).all().over("trial")
    return trials | set(cells.filter(idle)["trial"])

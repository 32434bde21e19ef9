"""What a submit puts in order in the store before it runs anything."""

from __future__ import annotations

import polars as pl

from orchestrator.planning.plan import Plan
from orchestrator.store.files import Files
from orchestrator.store.folders import OPEN, marker_files
from orchestrator.store.states import CHECKPOINTS, list_states


def drop_spent_checkpoints(files: Files, plan: Plan) -> None:
    """A driver that died can have stored a trial and not yet deleted its checkpoint or marker."""
    checkpoints = list_states(files, CHECKPOINTS)
    for trial, markers in list_states(files, OPEN).items():
        checkpoints.setdefault(trial, []).extend(markers)
    ours = plan.cells.filter(pl.col("trial").is_in(list(checkpoints)))
    finished = pl.col("finished").dt.epoch("ns")
    done = ours.group_by("trial").agg(finished.max(), whole=finished.is_not_null().all())
    for trial, finished_at, _ in done.filter("whole").iter_rows():
        for state in checkpoints[trial]:
            if state.attempt < finished_at:
                for name in (
                    marker_files(state) if state.folder == OPEN else [state.name, state.note]
                ):
                    files.delete(name)

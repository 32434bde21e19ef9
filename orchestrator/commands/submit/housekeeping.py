"""What a submit puts in order in the store before it runs anything."""

from __future__ import annotations

import contextlib
import os
import socket

import polars as pl

from orchestrator.planning.plan import Plan
from orchestrator.store.artifacts.checkpoints import CHECKPOINTS, list_states
from orchestrator.store.artifacts.folders import ACCESSES, KEPT_LOG, OPEN, marker_files
from orchestrator.store.files import Files, FolderFiles
from orchestrator.store.runs.claims import live_claims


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


def clear_access_logs(files: Files) -> None:
    """For the end of a run. They stay while another runs, whose trials may share the files."""
    if not isinstance(files, FolderFiles):
        return
    with contextlib.suppress(OSError):
        names, this_process = set(files.names(ACCESSES)), (socket.gethostname(), os.getpid())
        if names and all(
            (run.host, run.pid) == this_process for run in live_claims(files).values()
        ):
            for name in names:
                if not name.endswith(KEPT_LOG) and name + KEPT_LOG not in names:
                    files.delete(f"{ACCESSES}/{name}")

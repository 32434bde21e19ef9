"""What a submit puts in order in the store before it runs anything."""

from __future__ import annotations

import polars as pl

from orchestrator.planning.plan import Plan
from orchestrator.store.files import Files
from orchestrator.store.folders import OPEN, marker_files
from orchestrator.store.reading.queries import fingerprint_edits
from orchestrator.store.states import CHECKPOINTS, MODELS, list_states
from orchestrator.store.workload_notes import Accepted, Stamp


def accept_stale(files: Files, plan: Plan) -> None:
    """Declares harmless the edits since the grid's results and saved states were made."""
    edits = list(fingerprint_edits(plan.cells).values())
    states = [list_states(files, folder) for folder in (CHECKPOINTS, MODELS, OPEN)]
    saved = plan.cells.filter(pl.col("trial").is_in([t for found in states for t in found]))
    for (trial,), cells in saved.group_by("trial"):
        now = [Stamp.of(*row) for row in cells.select("code", "data").iter_rows()]
        for state in (state for found in states for state in found.get(str(trial), [])):
            same_data = next((stamp for stamp in now if stamp.data == state.stamp.data), now[0])
            edits.append((state.stamp, same_data))
    Accepted(files, plan.expansion.description.workload.name).accept(edits)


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
                for name in marker_files(state) if state.folder == OPEN else [state.name]:
                    files.delete(name)

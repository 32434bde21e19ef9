"""Says which results are still from before a rerun that should have replaced them."""

from __future__ import annotations

import polars as pl

from orchestrator.description import Description
from orchestrator.store.files import Files
from orchestrator.store.trial_states import RerunRequest, TrialState, trial_states
from orchestrator.words import counted

_SENTENCES = {
    TrialState.FAILED: "The rerun failed in {}, so earlier results count there. "
    "`orch submit --rerun all --where KEY=VALUE` tries again.",
    TrialState.CANCELLED: "The rerun was cancelled in {}, so earlier results count there.",
    TrialState.PENDING: "A rerun has yet to redo {}, so earlier results count there. "
    "If it was stopped, the same command goes on, with its `--rerun`.",
}


def rerun_lines(files: Files, grid: Description, cells: pl.DataFrame) -> list[str]:
    """`cells` have their states, as `cell_states` gives them."""
    rerun = RerunRequest.unfinished(files, grid)
    owed = pl.col("to_replace") | pl.col("failed_at").is_not_null() | (rerun is not None)
    states = trial_states(cells.filter(owed, state="done"), rerun=rerun)
    counts = dict(states.group_by("cell_state").agg(pl.col("trial").n_unique()).iter_rows())
    return [
        sentence.format(counted(counts[state], "trial"))
        for state, sentence in _SENTENCES.items()
        if state in counts
    ]

"""`orch logs`: what trials printed, and how their attempts ended."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from orchestrator.commands.status import trial_labels
from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.store.files import Files
from orchestrator.store.queries import cell_states, read_failures, read_logs
from orchestrator.terminal import harmless


def log_texts(
    files: Files, grid: Description, cells: pl.DataFrame, *, failed: bool, trial: str | None
) -> Iterator[str]:
    """The attempts of each chosen trial that has a log. `trial` is the start of an id."""
    states = cell_states(files, grid.workload.name, cells)
    which = pl.col("failed_at").is_not_null() if failed else pl.lit(True)
    if trial is not None:
        named = pl.col("trial").str.starts_with(trial)
        found = states.filter(named)["trial"].n_unique()
        if found != 1:
            raise InputError(f'{found or "no"} trials of "{grid.name}" have an id like "{trial}"')
        which &= named
    chosen = states.filter(which)
    logs = read_logs(files, chosen["trial"].unique())
    # A trial whose prerequisite failed has a cause and no attempt.
    unattempted = (
        read_failures(files)
        .drop("trial")
        .join(chosen.filter(pl.col("failed_at").is_not_null()).select("cell", "trial"), on="cell")
        .join(logs, on="trial", how="anti")
        .unique("trial")
        .rename({"cause": "ending"})
    )
    logs = pl.concat([logs, unattempted], how="diagonal")
    attempts = logs.partition_by("trial", as_dict=True)
    labels = trial_labels(grid, states, pl.col("trial").is_in(logs["trial"].implode()))
    for trial_id, label in labels.items():
        for attempt in attempts[trial_id,].iter_rows(named=True):
            when = f"{attempt['finished'].astimezone():%Y-%m-%d %H:%M:%S}"
            where = f" on {attempt['host']}" if attempt["host"] else ""
            yield harmless(f"== {trial_id} {label} ({when}{where}): {attempt['ending']}")
            output, traceback = attempt["output"] or "", attempt["traceback"]
            yield from (text.rstrip("\n") for text in [output] if text)
            if traceback and traceback not in output:
                yield traceback.rstrip("\n")

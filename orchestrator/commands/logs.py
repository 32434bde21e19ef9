"""`orch logs`: what trials printed, and how their attempts ended."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from orchestrator.description import Description
from orchestrator.planning.lookup.trial_lookup import trial_labels, trial_named
from orchestrator.store.files import Files
from orchestrator.store.reading.queries import cell_states, read_failures, read_logs
from orchestrator.store.reading.unfinished_trials import Unfinished
from orchestrator.store.runs.claims import live_run
from orchestrator.terminal import escape_controls
from orchestrator.words import moment


def log_texts(
    files: Files, grid: Description, cells: pl.DataFrame, *, failed: bool, trial: str | None
) -> Iterator[str]:
    """The attempts of each chosen trial that has a log. `trial` is the start of an id."""
    states = cell_states(files, grid, cells)
    which = pl.col("failed_at").is_not_null() if failed else pl.lit(True)
    if trial is not None:
        which &= pl.col("trial") == trial_named(cells, trial, grid.name)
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
            yield heading(trial_id, label, attempt)
            output, traceback = attempt["output"] or "", attempt["traceback"]
            yield from (text.rstrip("\n") for text in [output] if text)
            if traceback and traceback not in output:
                yield traceback.rstrip("\n")
    yield from _open_attempts(files, grid, states, which, logs)


def _open_attempts(
    files: Files, grid: Description, states: pl.DataFrame, which: pl.Expr, logs: pl.DataFrame
) -> Iterator[str]:
    """The latest output of attempts that are running, or were when their submit died."""
    run = live_run(files, grid.name)
    running = run.running_trials if run else set()
    unfinished = Unfinished(files, grid.name, sampled=True)
    unfinished.update()
    unfinished.forget(logs.select("trial", "finished"))
    outputs = unfinished.output()
    labels = trial_labels(grid, states, which & pl.col("trial").is_in(list(outputs)))
    for trial, label in labels.items():
        yield escape_controls(f"== {trial} {label}: {'running' if trial in running else 'cut off'}")
        yield outputs[trial].rstrip("\n")


def heading(trial: str, label: str, attempt: Mapping[str, Any]) -> str:
    when = moment(attempt["finished"].timestamp())
    where = f" on {attempt['host']}" if attempt["host"] else ""
    return escape_controls(f"== {trial} {label} ({when}{where}): {attempt['ending']}")

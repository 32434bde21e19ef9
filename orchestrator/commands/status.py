"""`orch status`: a grid's run as another terminal sees it."""

from __future__ import annotations

import json
import math
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import polars as pl

from orchestrator.description import Description
from orchestrator.planning.lookup.rerun_text import rerun_lines
from orchestrator.planning.lookup.trial_lookup import trial_labels
from orchestrator.planning.stale_text import stale_lines
from orchestrator.store.files import Files
from orchestrator.store.reading.inputs import earlier_stages
from orchestrator.store.reading.queries import cell_states, read_failures
from orchestrator.store.runs.claims import Run, live_run
from orchestrator.store.searches import is_search, resuming_command
from orchestrator.store.trial_states import (
    BLOCKED,
    RerunRequest,
    TrialState,
    count_trials,
    failed_lately,
    is_blocked,
    trial_states,
)
from orchestrator.terminal import CANCELLED_LINE, columns, early_line
from orchestrator.trial import Rule
from orchestrator.words import counted, duration, with_flags

SHOWN_CAUSES = 10
SHOWN_RUNNING = 40
SHOWN_METRICS = 4


@dataclass(frozen=True)
class Status:
    grid: Description
    counts: dict[str, int]
    run: Run | None
    running: list[dict[str, Any]]
    """As in `Run.running`, with each trial's `settings`."""
    failures: list[dict[str, Any]]
    """For each kind: `cause`, `trials`, `traceback`, and one `trial` with its `settings`."""
    is_search: bool
    stale: pl.DataFrame
    """The cells whose results are stale, with their states."""
    advice: str
    """What runs the trials that have no result, if there are any."""
    notes: list[str]
    stages: dict[str, dict[str, int]]
    """The counts of each earlier stage by its name, of the part that this grid needs."""


def read_status(files: Files, grid: Description, cells: pl.DataFrame) -> Status:
    # The run is read first: a trial that finishes in between then counts as running, not pending.
    run = live_run(files, grid.name)
    states = cell_states(files, grid, cells, brief=True)
    states = trial_states(states, run, RerunRequest.unfinished(files, grid))
    return status_of(files, grid, states, run)


def status_of(files: Files, grid: Description, states: pl.DataFrame, run: Run | None) -> Status:
    """`states` is the result of `trial_states`."""
    running = {entry["trial"]: entry for entry in run.running} if run else {}
    is_running = pl.col("trial").is_in(list(running))
    labels = trial_labels(grid, states, is_running)
    is_missing = pl.col("is_wanted") & ((pl.col("state") != "done") | pl.col("to_replace"))
    any_missing = states.select(is_missing.any()).item()
    return Status(
        grid,
        _counts(states),
        run,
        [running[trial] | {"settings": label} for trial, label in labels.items()],
        _failures(files, grid, states, failed_lately(run) & ~is_running),
        is_search(files),
        states.filter("stale", role="cell"),
        f"{resuming_command(files)} does what is missing." if any_missing else "",
        rerun_lines(files, grid, states),
        _earlier_counts(files, grid, states),
    )


def _counts(states: pl.DataFrame) -> dict[str, int]:
    def trials_that(state: TrialState, condition: pl.Expr) -> int:
        chosen = condition & (pl.col("trial_state") == state)
        return int(states.select(pl.col("trial").filter(chosen).n_unique()).item())

    own, trials = pl.col("role") == "cell", count_trials(states)
    blocked = trials_that(TrialState.FAILED, is_blocked()) if trials["failed"] else 0
    return {
        "cells": states.select(own.sum()).item(),
        "trials": sum(trials.values()),
        **trials,
        "failed": trials["failed"] - blocked,
        "blocked": blocked,
        "stopped_early": trials_that(TrialState.DONE, pl.col("stopped_early").is_not_null()),
        "stale": states.select((own & pl.col("stale")).sum()).item(),
    }


def _earlier_counts(
    files: Files, grid: Description, cells: pl.DataFrame
) -> dict[str, dict[str, int]]:
    counts = {}
    for stage, needed in earlier_stages(files, grid, cells):
        run = live_run(files, stage.name)
        states = cell_states(files, stage, needed, brief=True)
        counts[stage.name] = _counts(trial_states(states, run))
    return counts


def _failures(
    files: Files, grid: Description, states: pl.DataFrame, failed: pl.Expr
) -> list[dict[str, Any]]:
    cells = states.filter(failed).select("cell", "trial")
    if cells.is_empty():
        return []
    kinds = (
        cells.join(
            read_failures(files, cells["cell"]).drop("trial"), on="cell", maintain_order="left"
        )
        .group_by("site", maintain_order=True)
        .agg(
            pl.col("cause", "traceback", "trial").first(),
            trials=pl.col("trial").n_unique(),
            messages=pl.col("cause").n_unique(),
        )
        .sort("trials", descending=True, maintain_order=True)
        .drop("site")
    )
    labels = trial_labels(grid, states, pl.col("trial").is_in(kinds["trial"].implode()))
    return [kind | {"settings": labels[kind["trial"]]} for kind in kinds.iter_rows(named=True)]


def status_text(status: Status) -> str:
    grid, counts, run = status.grid, status.counts, status.run
    lines = [
        f"{with_flags(grid.name, grid.sets, grid.wheres)}: {counted(counts['cells'], 'cell')} in "
        f"{counted(counts['trials'], 'trial')}",
        counts_line(counts),
        *stage_lines(status),
        *grid.notes,
    ]
    if run is not None:
        lines.append(submitted_line(run, status.is_search))
        lines += [f"Running shards: {', '.join(run.shards)}."] if run.shards else []
        lines += [run.waiting_for] if run.waiting_for else []
        lines += [_jobs_line(run.jobs)] if run.jobs else []
        lines += [run.dashboard_line] if run.dashboard else []
    elif grid.path is not None and status.advice:
        lines.append(f"No submit is at work on it. {status.advice}")
    if status.is_search:
        lines.append(f"{counts['stopped_early']:,} of those that are done were stopped early.")
    elif counts["stopped_early"]:
        lines.append(early_line(counts["stopped_early"]))
    if counts["cancelled"] and not status.is_search:
        lines.append(CANCELLED_LINE)
    lines += status.notes
    lines += stale_lines(status.stale)
    if status.running:
        lines += ["", _running_table(grid, status.running)]
    for failure in status.failures[:SHOWN_CAUSES]:
        others = f" (one of {failure['messages']} messages)" if failure["messages"] > 1 else ""
        verb = "cannot run" if failure["cause"].startswith(BLOCKED) else "failed"
        lines += [
            "",
            f"{counted(failure['trials'], 'trial')} {verb}: {failure['cause']}{others}",
            f"  For example {failure['settings']} (orch logs --trial {failure['trial']})",
        ]
        if failure["traceback"]:
            lines.append(textwrap.indent(failure["traceback"].rstrip(), "  "))
    if hidden := len(status.failures[SHOWN_CAUSES:]):
        lines += ["", f"And {counted(hidden, 'other cause')}: see `orch logs --failed`."]
    return "\n".join(lines)


def stage_lines(status: Status) -> list[str]:
    return [
        f"Earlier stage {name}: {counts_line(counts)}"
        + (f"; {counted(counts['stale'], 'stale cell')}" if counts["stale"] else "")
        for name, counts in status.stages.items()
    ]


def submitted_line(run: Run, is_search: bool) -> str:
    if run.seconds_left is None:
        return f"Submitted by {run}. The time left is not known yet."
    stage = " in this stage of the search" if is_search else ""
    return f"Submitted by {run}, about {duration(max(1, run.seconds_left))} left{stage}."


def _jobs_line(jobs: list[dict[str, Any]]) -> str:
    kinds = Counter(job["state"] + (f" ({job['reason']})" if job["reason"] else "") for job in jobs)
    return f"Slurm jobs: {', '.join(f'{count:,} {kind}' for kind, count in kinds.items())}."


def counts_line(counts: Mapping[str, int]) -> str:
    states = ["done", "running", "failed", "pending"]
    states += [state for state in ("blocked", "cancelled") if counts.get(state)]
    return ", ".join(f"{counts[state]:,} {state}" for state in states)


def step_text(entry: Mapping[str, Any]) -> str:
    return "/".join(str(entry[key]) for key in ("step", "steps") if entry[key] is not None)


def metric_text(value: float | str) -> str:
    if isinstance(value, str):
        return " ".join(value.split())[:24]
    return f"{value:.4g}" if math.isfinite(value) else json.dumps(value)


def _running_table(grid: Description, running: list[dict[str, Any]]) -> str:
    shown = running[:SHOWN_RUNNING]
    names = foremost_metrics(grid, (name for entry in shown for name in entry["metrics"]))
    rows = [["trial", "node", "step", "so far", "left", *names[:SHOWN_METRICS], ""]]
    for entry in shown:
        left = "" if entry["seconds_left"] is None else duration(entry["seconds_left"])
        times = [step_text(entry), duration(entry["seconds"]), left]
        values = [metric_text(entry["metrics"].get(name, "")) for name in names[:SHOWN_METRICS]]
        rows.append([entry["trial"][:8], entry["host"], *times, *values, entry["settings"]])
    lines = [columns(rows)]
    if (hidden := len(running) - SHOWN_RUNNING) > 0:
        lines.append(f"and {hidden:,} more")
    if (hidden := len(names) - SHOWN_METRICS) > 0:
        lines.append(
            f"`orch status --json` and `orch watch` show {counted(hidden, 'more metric')}."
        )
    return "\n".join(lines)


def foremost_metrics(grid: Description, logged: Iterable[str]) -> list[str]:
    """The one that the grid selects by, then those declared, then in the order of logging."""
    names = dict.fromkeys(logged)
    selecting = grid.select.metric if isinstance(grid.select, Rule) else None
    first = [name for name in (selecting, *grid.workload.metrics) if name and name in names]
    return list(dict.fromkeys([*first, *names]))

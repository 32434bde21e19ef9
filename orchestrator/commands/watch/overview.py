"""How a run is doing, and a row for each trial that runs or has ended without a result."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from orchestrator.commands.status import (
    counts_line,
    foremost_metrics,
    metric_text,
    status_of,
    step_text,
)
from orchestrator.planning.followed_grid import FollowedGrid
from orchestrator.planning.trial_lookup import trial_labels
from orchestrator.report.page.live_part import Overview, TrialRow
from orchestrator.store.files import Files
from orchestrator.store.reading.queries import cell_states, read_logs
from orchestrator.store.reading.unfinished_trials import Unfinished
from orchestrator.store.runs.claims import Run, dead_run
from orchestrator.store.trial_states import TrialState, last_attempt, trial_states
from orchestrator.terminal import shown_lines
from orchestrator.words import duration, moment

MOST_RUNNING = 200
MOST_ENDED = 50
METRIC_COLUMNS = 6
OUTPUT_LINES = 20
LINE_LENGTH = 300
SILENT_SECONDS = 20
STORING_SECONDS = 3
"""A trial that has left the run's list may take this long to get its result or its failure."""


class Overseer:
    """Works each thing out again only when what it follows from has changed."""

    def __init__(self, files: Files, followed: FollowedGrid) -> None:
        self.values = pl.DataFrame()
        """As `Results.unfinished`."""
        self.version = 0
        """Of `values`."""
        self._files = files
        self._followed = followed
        self._unfinished = Unfinished(files, followed.grid.name, sampled=True)
        self._seen_running: dict[str, float] = {}
        self._saw_run = False
        self.read_states()

    def read_states(self) -> None:
        grid = self._followed.grid
        self._states = cell_states(self._files, grid.workload.name, self._followed.cells)
        self._counted: tuple[Any, ...] | None = None

    def look(self, run: Run | None, problems: Sequence[str]) -> Overview:
        entries = {entry["trial"]: entry for entry in run.running} if run else {}
        now = time.monotonic()
        lately = {t: at for t, at in self._seen_running.items() if now - at < STORING_SECONDS}
        self._seen_running = lately | dict.fromkeys(entries, now) if run else {}
        logged = self._unfinished.update()
        if self._counted != (key := (run and run.id, set(entries), set(self._seen_running))):
            self._count(run)
            self._counted = key
        elif logged:
            self._take_values()
        outputs = dict(self._unfinished.output().select("trial", "text").iter_rows())
        running = [
            _running_row(entries[each["trial"]], each["settings"], outputs.get(each["trial"], ""))
            for each in self._status.running[:MOST_RUNNING]
        ]
        further = len(self._status.running) - len(running) + self._further_ended
        sentence, alarming = self._sentence(run)
        rows = [*running, *self._ended]
        names = foremost_metrics(self._followed.grid, (n for row in rows for n in row.metrics))
        columns, counts = names[:METRIC_COLUMNS], self._status.counts
        return Overview(
            counts, counts_line(counts), sentence, alarming, rows, further, columns, problems
        )

    def _count(self, run: Run | None) -> None:
        states = self._states
        waiting = states.filter(pl.col("state") == "pending")["trial"]
        storing = waiting.filter(waiting.is_in(list(self._seen_running)))
        states = trial_states(states, run, running=storing.to_list())
        self._status = status_of(self._files, self._followed.grid, states, run)
        self._open = states.filter(pl.col("cell_state") != TrialState.DONE)
        self._unfinished.forget(states.filter(state="done").select("trial", "finished"))
        self._take_values()
        self._list_ended()

    def _take_values(self) -> None:
        self.values = self._unfinished.values(self._open)
        self.version += 1

    def _list_ended(self) -> None:
        has_begun = pl.col("trial").is_in(self._unfinished.rows["trial"].unique().implode())
        ended = (
            self._open.filter(pl.col("trial_state") != TrialState.RUNNING)
            .filter((pl.col("state") == "failed") | has_begun)
            .sort("failed_at", descending=True, nulls_last=True, maintain_order=True)
            .unique("trial", keep="first", maintain_order=True)
        )
        self._further_ended = max(0, ended.height - MOST_ENDED)
        ended = ended.head(MOST_ENDED)
        is_shown = pl.col("trial").is_in(ended["trial"].implode())
        labels = trial_labels(self._followed.grid, self._states, is_shown)
        # A run that died has left its trials' output only among the live rows.
        outputs = dict(self._unfinished.output().select("trial", "text").iter_rows())
        for log in read_logs(self._files, ended["trial"]).to_dicts() if ended.height else ():
            output, traceback = log["output"] or "", log["traceback"] or ""
            outputs[log["trial"]] = output + traceback * (traceback not in output)
        values = self.values.join(self._open.select("cell", "trial"), on="cell").filter(is_shown)
        logged = values.partition_by("trial", as_dict=True)
        self._ended = [
            TrialRow(
                trial,
                labels[trial],
                state,
                cause or "",
                *_last_logged(logged.get((trial,), values.clear())),
                _last_lines(outputs.get(trial, "")),
            )
            for trial, state, cause in ended.select("trial", last_attempt(), "cause").iter_rows()
        ]

    def _sentence(self, run: Run | None) -> tuple[str, bool]:
        """And whether it is bad news."""
        if run is not None:
            self._saw_run = True
            if (silence := time.time() - run.beat) > SILENT_SECONDS:
                return f"The submit by {run} has been silent for {duration(silence)}.", True
            left = "" if run.seconds_left is None else f", about {duration(run.seconds_left)} left"
            return f"Submitted by {run}{left}.", False
        counts = self._status.counts
        rest = " `orch submit` does what is missing." * bool(counts["pending"] + counts["failed"])
        if dead := dead_run(self._files, self._followed.grid.name):
            when = moment(dead.beat)
            return f"The run has died: {dead} was last heard from at {when}.{rest}", True
        return ("The run has ended." if self._saw_run else "No submit is running.") + rest, False


def _running_row(entry: Mapping[str, Any], settings: str, output: str) -> TrialRow:
    left = "" if entry["seconds_left"] is None else f", {duration(entry['seconds_left'])} left"
    metrics = {name: metric_text(value) for name, value in entry.get("metrics", {}).items()}
    where = f"{duration(entry['seconds'])} on {entry['host']}{left}"
    return TrialRow(
        entry["trial"], settings, "running", where, step_text(entry), metrics, _last_lines(output)
    )


def _last_logged(values: pl.DataFrame) -> tuple[str, dict[str, str]]:
    """A trial's last step, and each metric's last value, or values where its cells differ."""
    step = pl.col("step")
    last = values.filter(step.eq_missing(step.max().over("name")))
    texts: dict[str, dict[str, None]] = {}
    for name, value, text in last.select("name", "value", "text").iter_rows():
        texts.setdefault(name, {})[metric_text(value if text is None else text)] = None
    highest = values["step"].max()
    return "" if highest is None else str(highest), {n: ", ".join(t) for n, t in texts.items()}


def _last_lines(output: str) -> list[str]:
    lines = shown_lines("\n".join(output.rstrip().split("\n")[-OUTPUT_LINES:]))
    return [line[:LINE_LENGTH] for line in lines]

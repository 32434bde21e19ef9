"""How a run is doing, and a row for each trial that runs, has just ended, or has no result."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from orchestrator.commands.status import (
    counts_line,
    foremost_metrics,
    metric_text,
    stage_lines,
    status_of,
    step_text,
    submitted_line,
)
from orchestrator.commands.watch.output_excerpt import failure_lines, last_lines
from orchestrator.planning.lookup.followed_grid import FollowedGrid
from orchestrator.planning.lookup.trial_lookup import trial_labels
from orchestrator.report.page.live_part import Overview, TrialRow
from orchestrator.results import UNFINISHED_COLUMNS
from orchestrator.store.files import Files
from orchestrator.store.reading.queries import cell_states, read_logs, read_results
from orchestrator.store.reading.unfinished_trials import Unfinished
from orchestrator.store.runs.claims import Run, dead_run
from orchestrator.store.trial_states import RerunRequest, TrialState, last_attempt, trial_states
from orchestrator.words import duration, moment

MOST_RUNNING = 200
MOST_ENDED = 50
MOST_JUST_ENDED = 10
"""So many trials keep their rows and curves after they have ended, even with a result."""
METRIC_COLUMNS = 6
SILENT_SECONDS = 20
STAGE_SECONDS = 3
"""Between counts of the earlier stages' trials."""
STORING_SECONDS = 3
"""A trial that has left the run's list may take this long to get its result or its failure."""
SEARCH_NOTICE = (
    "These are the candidates of `orch tune`. Most are cut short, so report none of these numbers."
)


class OverviewBuilder:
    """Works each thing out again only when what it follows from has changed."""

    def __init__(self, files: Files, followed: FollowedGrid) -> None:
        self.values = pl.DataFrame()
        """As `Results.unfinished`, with the curves of the trials that have just finished."""
        self.version = 0
        """Of `values`."""
        self._files = files
        self._followed = followed
        self._unfinished = Unfinished(files, followed.grid.name, sampled=True)
        self._last_rows: dict[str, TrialRow] = {}
        """Of the trials that run or have just ended, in the order in which they began."""
        self._last_seen: dict[str, float] = {}
        self._saw_run = False
        self.read_states()

    def read_states(self) -> None:
        grid = self._followed.grid
        self._states = cell_states(self._files, grid, self._followed.cells)
        self._counted_for: tuple[Any, ...] | None = None

    def build(self, run: Run | None, problems: Sequence[str]) -> Overview:
        active = self._note_running(run)
        has_logged = self._unfinished.update()
        round_ = run and self._followed.grid.needs and time.monotonic() // STAGE_SECONDS
        key = (run and run.id, run and run.running_trials, active, round_)
        if self._counted_for != key:
            self._count(run, active)
            self._counted_for = key
        elif has_logged:
            self._take_values()
        entries = {entry["trial"]: entry for entry in run.running} if run else {}
        outputs = self._unfinished.output()
        for each in self._status.running[:MOST_RUNNING]:
            trial = each["trial"]
            self._last_rows[trial] = _running_row(each | entries[trial], outputs.get(trial, ""))
        # A trial that is being stored keeps its last row, and one that ends keeps its place.
        shown = {t: row for t, row in self._last_rows.items() if t in active or t in self._ended}
        rows = list((shown | self._ended).values())
        further = max(0, len(self._status.running) - MOST_RUNNING) + self._further_ended
        sentence, alarming = self._sentence(run)
        names = foremost_metrics(self._followed.grid, (n for row in rows for n in row.metrics))
        problems = [*problems, *self._notices(run)]
        columns, counts = names[:METRIC_COLUMNS], self._status.counts
        line = ". ".join([counts_line(counts), *stage_lines(self._status)])
        return Overview(counts, line, sentence, alarming, rows, further, columns, problems)

    def _notices(self, run: Run | None) -> list[str]:
        notices = [SEARCH_NOTICE] if self._status.is_search else []
        if self._followed.error:
            notices.append(f"The grid is shown as it was before an edit: {self._followed.error}")
        return notices if run else notices + self._status.notes

    def _note_running(self, run: Run | None) -> set[str]:
        """Returns the trials that run, or whose ending may not have reached the store yet."""
        now, running = time.monotonic(), run.running_trials if run else set()
        self._last_seen |= dict.fromkeys(running, now)
        lately = [t for t, seen in self._last_seen.items() if now - seen < STORING_SECONDS]
        ended = sorted(self._last_seen.keys() - set(lately), key=self._last_seen.__getitem__)
        for trial in ended[:-MOST_JUST_ENDED]:
            del self._last_seen[trial]
            self._last_rows.pop(trial, None)
        return set(lately) if run else set()

    def _count(self, run: Run | None, active: set[str]) -> None:
        grid, trial = self._followed.grid, pl.col("trial")
        rerun = RerunRequest.unfinished(self._files, grid)
        storing = self._states.filter(trial.is_in(active), state="pending")["trial"]
        states = trial_states(self._states, run, rerun, storing.to_list())
        self._status = status_of(self._files, grid, states, run)
        self._open = states.filter(pl.col("cell_state") != TrialState.DONE)
        self._unfinished.forget(states.filter(state="done").select("trial", "finished"))
        just_done = states.filter(trial.is_in(list(self._last_rows)), trial_state=TrialState.DONE)
        self._just_done = self._stored_values(just_done)
        self._take_values()
        self._list_ended(just_done)

    def _stored_values(self, done: pl.DataFrame) -> pl.DataFrame:
        if done.is_empty():
            return pl.DataFrame(schema=UNFINISHED_COLUMNS)
        cells = done.unique("cell").select(self._followed.cells.columns)
        results = read_results(self._files, self._followed.grid, cells, every_step=False)
        return results.metrics.with_columns(state=pl.lit("done")).select(*UNFINISHED_COLUMNS)

    def _take_values(self) -> None:
        self.values = pl.concat([self._unfinished.values(self._open), self._just_done])
        self.version += 1

    def _list_ended(self, just_done: pl.DataFrame) -> None:
        has_begun = pl.col("trial").is_in(self._unfinished.rows["trial"].unique().implode())
        ended = (
            self._open.filter(pl.col("trial_state") != TrialState.RUNNING)
            .filter(pl.col("failed_at").is_not_null() | has_begun)
            .sort("failed_at", descending=True, nulls_last=True, maintain_order=True)
            .unique("trial", keep="first", maintain_order=True)
        )
        self._further_ended = max(0, ended.height - MOST_ENDED)
        ended = pl.concat([ended.head(MOST_ENDED), just_done.unique("trial", maintain_order=True)])
        is_shown = pl.col("trial").is_in(ended["trial"].implode())
        labels = trial_labels(self._followed.grid, self._states, is_shown)
        # A run that died has left its trials' output only among the live rows.
        outputs = self._unfinished.output()
        for log in read_logs(self._files, ended["trial"]).to_dicts() if ended.height else ():
            output, traceback = log["output"] or "", log["traceback"] or ""
            outputs[log["trial"]] = output if traceback in output else output + traceback
        cells = self._states.filter(is_shown).select("cell", "trial").unique()
        values = self.values.join(cells, on="cell", maintain_order="left")
        logged = values.partition_by("trial", as_dict=True)
        self._ended = {}
        why = pl.coalesce("cause", pl.when(trial_state=TrialState.DONE).then("stopped_early"))
        for trial, state, cause in ended.select("trial", last_attempt(), why).iter_rows():
            excerpt = failure_lines if state == TrialState.FAILED else last_lines
            step, metrics = _last_logged(logged.get((trial,), values.clear()))
            lines = excerpt(outputs.get(trial, ""))
            self._ended[trial] = TrialRow(
                trial, labels[trial], state, cause or "", step, metrics, lines
            )

    def _sentence(self, run: Run | None) -> tuple[str, bool]:
        """What to say of the submit, and whether that is bad news."""
        if run is not None:
            self._saw_run = True
            if (silence := time.time() - run.beat) > SILENT_SECONDS:
                return f"The submit by {run} has been silent for {duration(silence)}.", True
            return submitted_line(run, self._status.is_search), False
        if self._followed.is_gone:
            what = "The search has ended" if self._status.is_search else "The grid was removed"
            return f"{what}, so this page stays as it was just before.", False
        rest = f" {self._status.advice}".rstrip()
        if dead := dead_run(self._files, self._followed.grid.name):
            when = moment(dead.beat)
            return f"The run has died: {dead} was last heard from at {when}.{rest}", True
        return ("The run has ended." if self._saw_run else "No submit is running.") + rest, False


def _running_row(entry: Mapping[str, Any], output: str) -> TrialRow:
    left = f", {duration(entry['seconds_left'])} left" if entry["seconds_left"] else ""
    metrics = {name: metric_text(value) for name, value in entry["metrics"].items()}
    where = f"{duration(entry['seconds'])} on {entry['host']}{left}"
    step, lines = step_text(entry), last_lines(output)
    return TrialRow(entry["trial"], entry["settings"], "running", where, step, metrics, lines)


def _last_logged(values: pl.DataFrame) -> tuple[str, dict[str, str]]:
    """A trial's last step, and each metric's last value, or values where its cells differ."""
    step = pl.col("step")
    last = values.filter(step.eq_missing(step.max().over("name")))
    texts: dict[str, dict[str, None]] = {}
    for name, value, text in last.select("name", "value", "text").iter_rows():
        texts.setdefault(name, {})[metric_text(value if text is None else text)] = None
    highest = values["step"].max()
    return "" if highest is None else str(highest), {n: ", ".join(t) for n, t in texts.items()}

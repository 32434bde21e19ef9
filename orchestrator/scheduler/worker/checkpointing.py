"""The `Trial` of a scheduled attempt, whose checkpoints go to the store."""

from __future__ import annotations

import contextlib
import functools
import os
import pickle
import sys
import threading
import time
from pathlib import Path
from typing import Any

from orchestrator.metric_log.rows import Logged, Row, Value
from orchestrator.scheduler.folders.trial_folder import TrialFolder
from orchestrator.scheduler.messages import Assignment, Ending, Outcome, Stopped, TrialProgress
from orchestrator.scheduler.monitoring.live_metrics import LiveMetrics
from orchestrator.scheduler.observing.notes import Notes
from orchestrator.store.artifacts.checkpoints import MODELS, read_state, write_state
from orchestrator.store.files import Files, patiently
from orchestrator.trial import Params, Trial


class ResumingTrial(Trial):
    def __init__(
        self,
        assignment: Assignment,
        cells: list[Params],
        files: Files,
        every: float,
        stop: threading.Event,
        notes: Notes,
        live_metrics: LiveMetrics,
        grid: str,
        scratch: Path,
        **arguments: Any,
    ) -> None:
        """`every` is in seconds. `scratch` is the worker's folder, which is cleared up after it."""
        super().__init__(
            cells,
            seed=assignment.seed,
            keeps_model=assignment.keeps_model,
            kept=assignment.kept and read_state(files, assignment.kept),
            **arguments,
        )
        self.files = files
        self.saved = False
        self.was_stopped = False
        """Whether `save` has raised `Stopped`, which a bare `except` may have caught."""
        self.uses_checkpoints = False
        """Whether it has called `restore`, `checkpoint_due` or `save`."""
        self._live_metrics = live_metrics
        self._notes = notes
        self._assignment = assignment
        self._model_found = self.model
        self._every = every
        self._stop = stop
        self._due_at = time.monotonic() + every
        self._paced_from: tuple[float, int] | None = None
        self._owner = (grid, scratch)
        self._folder: TrialFolder | None = None

    @functools.cached_property
    def dir(self) -> Path:
        os.environ["ORCH_DIR"] = str(path := self.own_folder().path)
        return path

    def own_folder(self) -> TrialFolder:
        """Made when it is first asked for, so that it costs other trials nothing."""
        if self._folder is None:
            warn = functools.partial(setattr, self, "warning")
            self._folder = TrialFolder(
                self.files, self._assignment, *self._owner, self._every, self._stop, warn
            )
            self._notes.follow(self._folder.state, self._folder.path)
        return self._folder

    def close(self, outcome: Outcome) -> None:
        """Sends its folder, and adds to the outcome what the attempt has left in the store."""
        outcome.saved, outcome.uses_checkpoints = self.saved, self.uses_checkpoints
        outcome.worker_spent |= self.needs_new_worker
        if self._folder is not None:
            self._close_folder(self._folder, outcome)
        outcome.notes = tuple(self._notes.written)

    def _close_folder(self, folder: TrialFolder, outcome: Outcome) -> None:
        outcome.saved |= folder.changed
        try:
            if outcome.ending != Ending.DONE:
                with contextlib.suppress(OSError):
                    self._notes.write(folder.state)
            outcome.folder = folder.close()
        except OSError as error:
            outcome.warning = str(error)
            if outcome.ending in (Ending.DONE, Ending.STOPPED):
                outcome.ending, outcome.cause = Ending.ERROR, str(error)
                outcome.site = "its folder could not be sent"

    def logged(self, step: int | None) -> None:
        Trial.logged(self, step)
        if self._live_metrics.credit > 0:
            self._live_metrics.write()

    @property
    def checkpoint_due(self) -> bool:
        self.uses_checkpoints = True
        return time.monotonic() >= self._due_at or self._stop.is_set()

    def save(self, state: Any) -> None:
        self.uses_checkpoints = True
        pickled = pickle.dumps((self._ids, self.metric_log.saved(), self.point_tables, state))
        try:
            if self._folder is not None:
                # First, since the state may name files in it.
                self._folder.send(at_rest=True)
            self._notes.write(self._assignment.checkpoint)
            write_state(self.files, self._assignment.checkpoint, pickled)
            if self._assignment.restore is not None and not self.saved:
                self.files.delete(self._assignment.restore.name)
            self.saved = True
        except OSError as error:
            if self._stop.is_set():
                raise
            self.warning = f"a checkpoint could not be written, and the trial goes on: {error}"
        self._due_at = time.monotonic() + self._every
        if self._stop.is_set():
            self.was_stopped = True
            raise Stopped

    def restore(self) -> Any:
        self.uses_checkpoints = True
        source = self._assignment.checkpoint if self.saved else self._assignment.restore
        if source is None:
            return None
        pickled = read_state(self.files, source)
        if pickled is None:
            return self._start_over(f"{source.name} is damaged or gone")
        try:
            ids, saved, points, state = pickle.loads(pickled)
        except (AttributeError, ImportError) as error:
            return self._start_over(f"{source.name} no longer loads ({error})")
        rows = _saved_rows(saved)
        if ids != self._ids:
            if not set(ids) >= set(self._ids) and any(row.cell is not None for row in rows):
                return self._start_over("its checkpoint lacks earlier steps of cells added since")
            rows = self._for_our_cells(rows, ids)
        self.metric_log.restore(rows)
        self.point_tables = points
        return state

    def store_model(self, outcome: Outcome) -> None:
        """Writes a newly kept model, and says in the outcome where the trial's model is."""
        if self.model is None:
            return
        if self.model is self._model_found:
            outcome.model = self._assignment.kept
            return
        model = self._assignment.checkpoint._replace(folder=MODELS)
        try:
            write_state(patiently(self.files), model, self.model)
            outcome.model = model
        except OSError as error:
            outcome.ending, outcome.site = Ending.ERROR, "its model could not be stored"
            outcome.cause = f"{outcome.site}: {error}"

    def current_progress(self) -> TrialProgress:
        """Called from another thread. The pace is taken between calls, so set-up does not count."""
        step, steps = self.position or (None, None)
        left = None
        if step is not None and steps is not None:
            now = time.monotonic()
            since, first = self._paced_from = self._paced_from or (now, step)
            if step > first:
                left = (steps - step) * (now - since) / (step - first)
        return TrialProgress(
            self._assignment.checkpoint.attempt,
            step,
            steps,
            left,
            self.warning,
            stopping=self._stop.is_set(),
            uses_checkpoints=self.uses_checkpoints,
        )

    @property
    def _ids(self) -> list[str]:
        return [cell.id for cell in self._assignment.cells]

    def _start_over(self, reason: str) -> None:
        self.warning = f"trial {self._assignment.checkpoint.trial} starts over: {reason}"
        print(f"orch: {self.warning}", file=sys.stderr)

    def _for_our_cells(self, rows: list[Row], ids: list[str]) -> list[Row]:
        """`ids` are the cells that the checkpoint's rows refer to."""
        ours = self._ids
        index = {old: ours.index(cell) for old, cell in enumerate(ids) if cell in ours}
        return [
            row if row.cell is None else row._replace(cell=index[row.cell])
            for row in rows
            if row.cell is None or row.cell in index
        ]


def _saved_rows(saved: list[tuple[Any, ...]] | dict[Logged, Value]) -> list[Row]:
    """A checkpoint from before `MetricLog` holds values by key."""
    if isinstance(saved, dict):
        return [Row(step, {name: value}, cell) for (cell, step, name), value in saved.items()]
    return list(map(Row._make, saved))

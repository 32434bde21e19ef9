"""Between trials and the store: what an attempt starts from, and what its outcome leaves."""

from __future__ import annotations

import functools
import subprocess
import time
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.dependencies.record import Dependencies
from orchestrator.description import Description
from orchestrator.scheduler.folders.folder_chooser import FolderChooser
from orchestrator.scheduler.messages import (
    Assignment,
    Ending,
    Outcome,
    TrialSpec,
    WorkerInfo,
)
from orchestrator.store.artifacts.checkpoints import (
    CHECKPOINTS,
    MODELS,
    State,
    list_states,
)
from orchestrator.store.artifacts.reusable import ReusableStates, Usable
from orchestrator.store.files import Files
from orchestrator.store.journal import Journal
from orchestrator.store.opening import FORMAT
from orchestrator.store.reading.queries import last_finished
from orchestrator.store.staleness.dependencies import DependencyWriter
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.tables import EARLY_STOPS, EXAMPLE_PARTS, FAILURES, LOGS, RECORDS
from orchestrator.trial import Examples, KeepModels


class Recorder:
    """Makes each attempt's assignment from the store, and turns its outcome into rows."""

    def __init__(
        self,
        files: Files,
        journal: Journal,
        grid: Description,
        *,
        keep_models: KeepModels,
        retrain_since: int,
    ) -> None:
        """`retrain_since` is when a `--rerun all` began, or 0. It reuses nothing older."""
        self.stopped_early = 0
        self._files = files
        self.journal = journal
        self._keep_models = keep_models
        self._retrain_since = retrain_since
        self._description = grid
        self._began = time.time_ns()
        self._dependencies = DependencyWriter(files)
        self._made: dict[str, Usable] = {}
        """The models that this run's trials kept."""
        self._grid = grid.name
        self._last_attempt = 0
        self._constants = {
            "format": FORMAT,
            "grid": grid.name,
            "workload": grid.workload.name,
            "version": grid.workload.version,
            "commit": _commit(Path(grid.workload.files[0]).parent) if grid.workload.files else None,
        }

    def look_at_store(self, kept: dict[str, Usable]) -> None:
        """Call it with each plan's models, since other runs may have left those and checkpoints."""
        files, since = self._files, self._retrain_since
        self._reusable = ReusableStates(Freshness(files, self._description), self._began)
        self._checkpoints = list_states(files, CHECKPOINTS)
        self._models = list_states(files, MODELS)
        self._folders = FolderChooser(files, self.journal, self._grid, self._reusable, since)
        self._kept = kept | self._made
        self._finished = functools.cache(lambda: last_finished(files, list(self._models)))

    def assignment(self, spec: TrialSpec) -> Assignment:
        if spec.attempts > 1:
            self._checkpoints = list_states(self._files, CHECKPOINTS)
        earlier = self._checkpoints.get(spec.trial, [])
        # Later than every earlier attempt, even one that a driver with a faster clock handed out.
        attempt = self._last_attempt = max(
            time.time_ns(), self._last_attempt + 1, *(state.attempt + 1 for state in earlier)
        )
        recent = [state for state in earlier if state.attempt >= self._retrain_since]
        restore = self._reusable.newest_usable(recent, spec.stamps)
        kept = None if spec.retrain else self._kept.get(spec.trial)
        if kept is not None and kept.state.attempt < self._retrain_since:
            kept = None
        folder = self._folders.to_resume(spec)
        used = [each.read for each in (restore, kept, folder) if each]
        used += [each.made_from for each in spec.inputs.values() if each.made_from]
        return Assignment(
            spec.seed,
            spec.cells,
            State(CHECKPOINTS, spec.trial, attempt, spec.stamps[0]),
            restore.state if restore else None,
            self._keep_models or spec.is_prerequisite,
            kept.state if kept else None,
            spec.inputs,
            folder.state if folder else None,
            spec.judge,
            functools.reduce(Dependencies.joined, used) if used else None,
        )

    def attempt_ended(self, spec: TrialSpec, outcome: Outcome, host: str) -> None:
        if outcome.output or outcome.ending != Ending.DONE:
            row = {
                "trial": spec.trial,
                "ending": outcome.cause or str(outcome.ending),
                "host": host,
                "output": outcome.output,
                "traceback": outcome.traceback,
                "finished": _now(),
            }
            self.journal.add(LOGS, [row])

    def done(
        self, spec: TrialSpec, assignment: Assignment, outcome: Outcome, worker: WorkerInfo
    ) -> None:
        observed = outcome.observed
        assert observed is not None
        record = observed.record
        if assignment.earlier is not None:
            record = record.joined(assignment.earlier)
        codes = {
            declared: self._stored(record, declared, observed.texts)
            for declared in {cell.code for cell in spec.cells}
        }
        checkpoints = self._checkpoints.pop(spec.trial, [])
        obsolete = [name for state in checkpoints for name in (state.name, state.note)]
        if outcome.saved:
            obsolete.append(assignment.checkpoint.name)
        obsolete += outcome.notes
        others = [state for state in self._models.get(spec.trial, []) if state != outcome.model]
        if outcome.model is None or outcome.model == assignment.kept:
            # A model whose own result was never stored would later be taken for this result's.
            others = [s for s in others if s.attempt > self._finished().get(spec.trial, 0)]
        obsolete += [state.name for state in others]
        if outcome.model is not None and outcome.model != assignment.kept:
            self._models[spec.trial] = [outcome.model]
            self._kept[spec.trial] = self._made[spec.trial] = Usable(outcome.model, record)
        common = self._constants | {
            "trial": spec.trial,
            "seed": spec.seed,
            "points": outcome.points,
            "packages": observed.packages,
            "host": worker.host,
            "device": worker.device,
            "attempts": spec.attempts,
            "seconds": outcome.seconds,
            "trial_cells": len(spec.cells),
            "peak_memory": outcome.peak_memory,
            "peak_gpu_memory": outcome.peak_gpu_memory or None,
            "finished": _now(),
        }
        obsolete += self._folders.finished(outcome.folder or assignment.folder, common["finished"])
        rows = [
            common
            | {"cell": c.id, "params": c.params, "code": codes[c.code], "data": c.data}
            | {"metrics": metrics}
            for c, metrics in zip(spec.cells, _metrics(outcome, len(spec.cells)), strict=True)
        ]
        if cause := outcome.stopped_early:
            self.stopped_early += 1
            stop = {"trial": spec.trial, "cause": cause, "finished": common["finished"]}
            self.journal.add(EARLY_STOPS, [stop | {"cell": cell.id} for cell in spec.cells])
        if any(isinstance(value, Examples) for value in outcome.values.values()):
            self.journal.add(EXAMPLE_PARTS, _example_parts(rows))
        self.journal.add_trial(RECORDS, rows, obsolete)

    def failed(self, spec: TrialSpec, outcome: Outcome) -> None:
        failure = {
            "trial": spec.trial,
            "cause": outcome.cause,
            "site": outcome.site,
            "traceback": outcome.traceback,
            "finished": _now(),
        }
        self.journal.add(FAILURES, [failure | {"cell": cell.id} for cell in spec.cells])

    def _stored(self, record: Dependencies, declared: str, texts: dict[str, bytes]) -> str:
        """Stores the record if it is new, and returns the `code` of its results."""
        if declared:
            record = replace(record, declared=declared)
        for table, rows in self._dependencies.new_rows(record, texts):
            self.journal.add(table, rows)
        return record.id


def _now() -> int:
    return time.time_ns() // 1000


def _metrics(outcome: Outcome, cells: int) -> list[list[tuple[Any, ...]]]:
    """Each cell's (step, name, value, text). Its own value wins over one logged for all."""
    by_cell: defaultdict[int | None, dict[tuple[int | None, str], float | str]] = defaultdict(dict)
    for (cell, step, name), value in outcome.values.items():
        by_cell[cell][step, name] = value
    return [
        [
            (*key, None, value) if isinstance(value, str) else (*key, value, None)
            for key, value in (by_cell[None] | by_cell[index]).items()
        ]
        for index in range(cells)
    ]


def _example_parts(records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    rows = []
    for record in records:
        metrics = [
            (step, name, value, list(value.parts))
            for step, name, value, _ in record["metrics"]
            if isinstance(value, Examples)
        ]
        if metrics:
            rows.append(record | {"metrics": metrics})
    return rows


def _commit(folder: Path) -> str | None:
    describe = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        found = subprocess.run(describe, cwd=folder, capture_output=True, text=True, check=False)
    except OSError:
        return None
    return found.stdout.strip() or None

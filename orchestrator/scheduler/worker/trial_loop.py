"""What lives inside a submit's actor: trial after trial, with checkpoints and progress."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import socket
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

import ray

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.folders.shared_files import SharedFiles
from orchestrator.scheduler.messages import (
    NODE_ENDING,
    Assignment,
    Ending,
    Outcome,
    WorkerInfo,
    params_of,
)
from orchestrator.scheduler.monitoring.live_metrics import LiveMetrics
from orchestrator.scheduler.observing.notes import Notes
from orchestrator.scheduler.processes import oom_kills
from orchestrator.scheduler.worker.checkpointing import ResumingTrial
from orchestrator.scheduler.worker.relay import RelayedFiles
from orchestrator.scheduler.worker.stored_inputs import InputFetcher
from orchestrator.scheduler.worker.workspace import Workspace
from orchestrator.store.files import Files, FolderFiles, PatientFiles, open_files

REPORT_SECONDS = 0.25
"""How often a worker writes down its progress, and looks for a request to stop."""
BATCH_LIMIT_SECONDS = 0.25
"""A batch that turns out slower than this is cut short, and the rest goes back to the driver."""
SIGNAL_SECONDS = 0.2
"""A SIGTERM for all processes can fail a trial through its children just before it gets here."""
MODEL_PATIENCE_SECONDS = 120


class StoreAddress(NamedTuple):
    """Where the store is, and how a worker tells that it sees the same one as the driver."""

    url: str
    file: str
    text: str
    """What `file` holds only in the driver's store, and not in a node's folder of that name."""

    def reach(self) -> Files | None:
        with contextlib.suppress(OSError, OrchError):
            files = open_files(self.url)
            if self.text.encode() in (files.read(self.file) or b""):
                return files
        return None


def _node_is_ending() -> bool:
    return NODE_ENDING in os.environ and Path(os.environ[NODE_ENDING]).exists()


class Worker:
    """Runs the attempts that the driver assigns, and reports on them from a second thread."""

    def __init__(self, workspace: Workspace, store: StoreAddress) -> None:
        self._workspace = workspace
        self._store = store
        self._trial: ResumingTrial | None = None
        self._returned = self._used = False
        self._live_metrics = LiveMetrics(workspace.files)

    def start(self, grid: Grid, sources: dict[str, bytes]) -> WorkerInfo:
        workspace = self._workspace
        node, host = ray.get_runtime_context().get_node_id(), socket.gethostname()
        try:
            workspace.load(grid, sources, self._store.url)
        except OrchError as error:
            return WorkerInfo(node, host, problem=str(error))
        if files := self._store.reach():
            self.files = files
        self._shared_files = SharedFiles(
            grid, self._store.url, files, workspace.files.folder, self._store.text
        )
        threading.Thread(target=self._keep_reporting, daemon=True).start()
        device, gpu_memory = workspace.gpu or ("cpu", 0)
        return WorkerInfo(
            node,
            host,
            device=device,
            gpu_memory=gpu_memory,
            problem=workspace.gpu_problem,
            blind_to_gpu=workspace.gpu_problem is not None,
            reaches_store=files is not None,
            node_is_ending=_node_is_ending(),
        )

    @functools.cached_property
    def _fetcher(self) -> InputFetcher:
        return InputFetcher(self.files, self._workspace.files.folder / "inputs")

    def use_relay(self, mailbox: Any) -> None:
        self.files = RelayedFiles(self._store.url, mailbox, self._workspace.name)

    def run(self, assignments: list[Assignment]) -> list[Outcome]:
        """The outcomes of the first few, in order."""
        deadline = time.monotonic() + BATCH_LIMIT_SECONDS
        outcomes = []
        for assignment in assignments:
            outcomes.append(self.attempt(assignment))
            if outcomes[-1].worker_spent or time.monotonic() > deadline:
                break
        return outcomes

    def attempt(self, assignment: Assignment) -> Outcome:
        workspace, stop = self._workspace, self._workspace.runner.stop
        execution = workspace.setup.grid.execution
        workspace.crash_recorder.note("attempt", assignment.checkpoint.attempt)
        cells = params_of(assignment.cells, assignment.inputs)
        self._returned = False
        self._shared_files.begin(assignment)
        workspace.observe(cells[0], assignment.seed)
        notes = Notes(workspace.observer, self.files, assignment.earlier)
        self._trial = trial = ResumingTrial(
            assignment,
            workspace.runner.eval_values(cells),
            self.files,
            execution.checkpoint_every,
            stop,
            grid=workspace.setup.grid.name,
            scratch=workspace.files.folder,
            data=workspace.setup.data,
            gpu=workspace.gpu is not None,
        )
        if assignment.inputs:
            trial.inputs = self._fetcher.inputs(assignment.inputs)
        trial.uses_checkpoints = workspace.runner.script is not None
        trial.live_metrics, trial.notes = self._live_metrics, notes
        self._live_metrics.begin(assignment.checkpoint.attempt, trial)
        # A script's timeout ends the script alone, so that its folder is kept.
        with workspace.crash_recorder.within(
            None if workspace.runner.script else execution.timeout
        ):
            outcome = workspace.attempt(cells[0], trial, assignment.judge)
        self._returned = True
        is_cut_short = workspace.had_sigterm() or trial.was_stopped
        if is_cut_short and outcome.ending == Ending.DONE and not outcome.stopped_early:
            outcome.ending = Ending.STOPPED
        outcome.saved, outcome.uses_checkpoints = trial.saved, trial.uses_checkpoints
        outcome.warning = trial.warning or outcome.warning
        if self._shared_files.is_touched:
            with workspace.observer.paused():
                self._shared_files.end(outcome)
        notes.end()
        trial.close_folder(outcome)
        outcome.notes = tuple(notes.written)
        if outcome.ending == Ending.DONE:
            outcome.observed = workspace.observer.finish()
            outcome.warning = outcome.warning or outcome.observed.warning
            self._store_model(trial, outcome)
        else:
            self._note_circumstances(outcome)
        outcome.worker_spent |= trial.needs_new_worker
        outcome.worker_spent |= outcome.ending != Ending.DONE or execution.fresh or stop.is_set()
        # Last, so that a worker that is killed during an upload still leaves its curves.
        self._live_metrics.end()
        self._trial, self._used = None, True
        return outcome

    def _store_model(self, trial: ResumingTrial, outcome: Outcome) -> None:
        if not isinstance(trial.files, FolderFiles):
            trial.files = PatientFiles(trial.files, MODEL_PATIENCE_SECONDS)
        try:
            outcome.model = trial.store_model()
        except OSError as error:
            outcome.ending, outcome.site = Ending.ERROR, "its model could not be stored"
            outcome.cause = f"{outcome.site}: {error}"

    def _note_circumstances(self, outcome: Outcome) -> None:
        """Adds to an attempt without a result what may show that the trial was not at fault."""
        self._workspace.runner.stop.wait(SIGNAL_SECONDS)
        outcome.signalled = self._workspace.signalled
        if self._used and os.strerror(errno.EMFILE) in outcome.cause:
            # Earlier trials hold some of those files, and a new worker has none.
            outcome.ending = Ending.LOST

    def _keep_reporting(self) -> None:
        workspace = self._workspace
        while True:
            time.sleep(REPORT_SECONDS)
            self._live_metrics.tick()
            # A full disk must not disturb the trial.
            with contextlib.suppress(OSError):
                if workspace.files.stop.exists():
                    workspace.runner.stop.set()
                if _node_is_ending():
                    workspace.note_sigterm()
                    workspace.runner.stop.set()
                workspace.crash_recorder.note("oom_kills", oom_kills())
                trial = self._trial
                if trial is not None:
                    with workspace.observer.paused():
                        self._shared_files.look()
                    progress = trial.current_progress()
                    workspace.files.write_progress(progress._replace(returned=self._returned))

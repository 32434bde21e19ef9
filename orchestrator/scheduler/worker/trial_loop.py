"""What lives inside a submit's actor: trial after trial, with checkpoints and heartbeats."""

from __future__ import annotations

import contextlib
import errno
import os
import shutil
import socket
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ray

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.folders.shared_files import WrittenFiles
from orchestrator.scheduler.folders.trial_folder import drop_local_copy
from orchestrator.scheduler.messages import (
    NODE_ENDING,
    SIGTERM_CAUSE,
    Assignment,
    Ending,
    Outcome,
    WorkerInfo,
    params_of,
)
from orchestrator.scheduler.processes import WORKER_MARK, end_marked
from orchestrator.scheduler.worker.capture import left_output
from orchestrator.scheduler.worker.checkpointing import ResumingTrial
from orchestrator.scheduler.worker.crash_recorder import begun_attempt, explain_death, worker_folder
from orchestrator.scheduler.worker.relay import RelayedFiles
from orchestrator.scheduler.worker.spool import MetricSpool, left_in_spool
from orchestrator.scheduler.worker.workspace import Workspace
from orchestrator.store.files import Files, FolderFiles, PatientFiles, open_files

BEAT_SECONDS = 0.5
BATCH_LIMIT_SECONDS = 0.25
"""A batch that turns out slower than this is cut short, and the rest goes back to the driver."""
SIGNAL_SECONDS = 0.2
"""A SIGTERM for all processes can fail a trial through its children just before it gets here."""
MODEL_PATIENCE_SECONDS = 120


class StoreAddress(NamedTuple):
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


class Worker:
    def __init__(self, workspace: Workspace, store: StoreAddress, board: Any) -> None:
        self._workspace = workspace
        self._store = store
        self._board = board
        self._trial: ResumingTrial | None = None
        self._over = self._used = False
        self._spool = MetricSpool(workspace.name)

    def start(self, grid: Grid, sources: dict[str, bytes]) -> WorkerInfo:
        workspace = self._workspace
        node, host = ray.get_runtime_context().get_node_id(), socket.gethostname()
        try:
            workspace.load(grid, sources)
        except OrchError as error:
            return WorkerInfo(node, host, problem=str(error))
        if files := self._store.reach():
            self.files = files
        self._scratch = worker_folder(workspace.name)
        shared = workspace.folder if grid.command is None else grid.path.parent
        not_theirs = [workspace.setup.data, Path(self._store.url)]
        self._written = WrittenFiles(grid, shared, workspace.runner.code, not_theirs)
        threading.Thread(target=self._keep_beating, daemon=True).start()
        device, gpu_memory = workspace.gpu or ("cpu", 0)
        return WorkerInfo(
            node,
            host,
            device=device,
            gpu_memory=gpu_memory,
            problem=workspace.gpu_problem,
            blind_to_gpu=workspace.gpu_problem is not None,
            packages=workspace.runner.packages(),
            reaches_store=files is not None,
            can_checkpoint=workspace.runner.workload.steps_capable,
        )

    def use_relay(self, mailbox: Any) -> None:
        self.files = RelayedFiles(self._store.url, mailbox, self._workspace.name)

    @property
    def worth_waiting_for(self) -> bool:
        """Whether a stop would get a checkpoint or a result from it."""
        return (trial := self._trial) is None or trial.checkpoints or self._over

    def run(self, assignments: list[Assignment]) -> list[Outcome]:
        """The outcomes of the first few, in order."""
        deadline = time.monotonic() + BATCH_LIMIT_SECONDS
        outcomes = []
        for assignment in assignments:
            outcomes.append(self.attempt(assignment))
            if outcomes[-1].worker_spent or time.monotonic() > deadline:
                break
        return outcomes

    def attempt(
        self, assignment: Assignment, make_trial: Callable[..., ResumingTrial] = ResumingTrial
    ) -> Outcome:
        workspace, stop = self._workspace, self._workspace.runner.stop
        execution = workspace.setup.grid.execution
        workspace.crash_recorder.begin(assignment.checkpoint.attempt)
        cells = params_of(assignment.cells)
        self._over = False
        self._written.begin(cells[0], assignment.seed)
        self._trial = trial = make_trial(
            assignment,
            workspace.runner.eval_values(cells),
            self.files,
            execution.checkpoint_every,
            stop,
            grid=workspace.setup.grid.name,
            scratch=self._scratch,
            data=workspace.setup.data,
            gpu=workspace.gpu is not None,
        )
        trial.checkpoints = workspace.runner.mentions_checkpoints
        trial.spool = self._spool.begin(assignment.checkpoint.attempt, trial)
        # A script's timeout ends the script alone, so that its folder is kept.
        with workspace.crash_recorder.within(
            None if workspace.runner.script else execution.timeout
        ):
            outcome = workspace.attempt(cells[0], trial, assignment.judge)
        self._over = True
        self._spool.end()
        outcome.saved = trial.saved
        outcome.warning = trial.warning or outcome.warning
        outcome.wrote = self._written.look()
        trial.close_folder(outcome)
        if outcome.ending == Ending.DONE:
            self._store_model(trial, outcome)
        else:
            self._weigh_failure(outcome)
        outcome.worker_spent |= outcome.ending != Ending.DONE or execution.fresh or stop.is_set()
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

    def _weigh_failure(self, outcome: Outcome) -> None:
        """Takes off the trial what was not its own doing."""
        stop = self._workspace.runner.stop
        if stop.wait(SIGNAL_SECONDS):
            outcome.missed_checkpoint = outcome.ending != Ending.STOPPED
            outcome.ending = Ending.STOPPED
            if stop.signalled and not outcome.cause:
                outcome.cause = outcome.site = SIGTERM_CAUSE
        elif self._used and os.strerror(errno.EMFILE) in outcome.cause:
            # Earlier trials hold some of those files, and a new worker has none.
            outcome.ending = Ending.LOST

    def _keep_beating(self) -> None:
        ending = os.environ.get(NODE_ENDING)
        while True:
            time.sleep(BEAT_SECONDS)
            # Neither a restarting board nor a full disk may disturb the trial.
            with contextlib.suppress(ray.exceptions.RayError, OSError):
                if ending and Path(ending).exists():
                    self._workspace.runner.stop.signalled = True
                self._workspace.crash_recorder.alive()
                if (trial := self._trial) is not None and self._board is not None:
                    self._post(trial)

    def _post(self, trial: ResumingTrial) -> None:
        # Without task events, or these calls would bury the trials in the dashboard.
        post = self._board.post.options(enable_task_events=False)
        wrote, worth = self._written.look(hurried=False), self.worth_waiting_for
        beat = trial.beat()._replace(over=self._over, worth_waiting_for=worth, wrote=wrote)
        if ray.get(post.remote(self._workspace.name, tuple(beat)), timeout=5):
            self._workspace.runner.stop.set()


def clear_up_after(worker: str, timeout: float | None) -> tuple[int, Outcome]:
    """On a dead worker's node: ends its children. Returns its last attempt, and how that ended."""
    end_marked(WORKER_MARK, worker)
    attempt, output = begun_attempt(worker), left_output(worker)
    outcome = explain_death(worker, output, timeout)
    outcome.output, outcome.values = output, left_in_spool(worker, attempt)
    drop_local_copy(worker_folder(worker))
    shutil.rmtree(worker_folder(worker), ignore_errors=True)
    return attempt, outcome

"""What lives inside a submit's actor: trial after trial, with checkpoints and heartbeats."""

from __future__ import annotations

import contextlib
import socket
import threading
import time
from typing import Any, NamedTuple

import ray

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.messages import Assignment, Ending, Greeting, Outcome, params_of
from orchestrator.scheduler.processes import WORKER_MARK, end_marked, oom_kills
from orchestrator.scheduler.worker.capture import remains
from orchestrator.scheduler.worker.checkpointing import ResumingTrial
from orchestrator.scheduler.worker.workspace import Workspace
from orchestrator.store.files import Files, open_files

BEAT_SECONDS = 0.5
BATCH_LIMIT_SECONDS = 0.25
"""A batch that turns out slower than this is cut short, and the rest goes back to the driver."""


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
        self._files: Files | None = None

    def start(self, grid: Grid, sources: dict[str, bytes]) -> Greeting:
        workspace = self._workspace
        node, host = ray.get_runtime_context().get_node_id(), socket.gethostname()
        try:
            workspace.load(grid, sources)
        except OrchError as error:
            return Greeting(node, host, problem=str(error))
        self._files = self._store.reach()
        threading.Thread(target=self._keep_beating, daemon=True).start()
        device, gpu_memory = workspace.gpu or ("cpu", 0)
        return Greeting(
            node,
            host,
            device=device,
            gpu_memory=gpu_memory,
            blind_to_gpu=workspace.blind_to_gpu,
            packages=workspace.runner.packages(),
            reaches_store=self._files is not None,
            can_checkpoint=workspace.runner.workload.steps_capable,
            oom_kills=oom_kills(),
        )

    def run(self, assignments: list[Assignment]) -> list[Outcome]:
        """The outcomes of the first few, in order."""
        deadline = time.monotonic() + BATCH_LIMIT_SECONDS
        outcomes = []
        for assignment in assignments:
            outcomes.append(self._attempt(assignment))
            if outcomes[-1].ending != Ending.DONE or time.monotonic() > deadline:
                break
        return outcomes

    def _attempt(self, assignment: Assignment) -> Outcome:
        workspace = self._workspace
        workspace.capture.begin(assignment.checkpoint.attempt)
        cells = params_of(assignment.cells)
        self._trial = trial = ResumingTrial(
            assignment,
            workspace.runner.eval_values(cells),
            self._files,
            workspace.setup.grid.execution.checkpoint_every,
            workspace.runner.stop,
            data=workspace.setup.data,
            gpu=workspace.gpu is not None,
        )
        outcome = workspace.attempt(cells[0], trial)
        self._trial = None
        outcome.saved = trial.saved
        outcome.warning = outcome.warning or trial.warning
        if trial.model is not assignment.kept:
            outcome.model = trial.model
        return outcome

    def _keep_beating(self) -> None:
        while True:
            time.sleep(BEAT_SECONDS)
            if (trial := self._trial) is not None:
                # Neither a restarting board nor a full log may disturb the trial.
                with contextlib.suppress(ray.exceptions.RayError, OSError):
                    if self._board is not None:
                        self._post(trial)
                    self._workspace.capture.forward()

    def _post(self, trial: ResumingTrial) -> None:
        # Without task events, or these calls would bury the trials in the dashboard.
        post = self._board.post.options(enable_task_events=False)
        if ray.get(post.remote(self._workspace.name, tuple(trial.beat())), timeout=5):
            self._workspace.runner.stop.set()


def clear_up_after(worker: str) -> tuple[int, str, int]:
    """On a dead worker's node: ends its children. Returns its `remains` and `oom_kills`."""
    end_marked(WORKER_MARK, worker)
    return *remains(worker), oom_kills()

"""What lives inside an actor: the workload, loaded once, and trial after trial."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import signal
import socket
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ray

from orchestrator.errors import OrchError
from orchestrator.grid.spec import Grid
from orchestrator.scheduler.output import Capture, remains
from orchestrator.scheduler.processes import WORKER_MARK, end_marked, oom_kills
from orchestrator.scheduler.resuming import ResumingTrial
from orchestrator.scheduler.runner import Runner, explain_command, thread_limits
from orchestrator.scheduler.work import Assignment, Ending, Greeting, Outcome
from orchestrator.store.files import Files, open_files

BEAT_SECONDS = 0.5
BATCH_LIMIT_SECONDS = 0.25
"""A batch that turns out slower than this is cut short, and the rest goes back to the driver."""


@dataclass(frozen=True)
class Setup:
    """What all workers of a run have in common."""

    grid: Grid
    data: Path
    store: str
    claim: tuple[str, str]
    """A file in the store, and text that it holds only if it is the driver's store."""
    folder: Path
    """The driver's working folder."""
    environment: dict[str, str]
    python_path: list[str]
    data_sample: bytes | None
    """A pickled `Expansion` with a cell for each data fingerprint, where nodes may differ."""


class Worker:
    def __init__(self, name: str, setup: Setup, gpu: bool, board: Any) -> None:
        self._name = name
        self._setup = setup
        self._gpu = gpu
        self._board = board
        self._trial: ResumingTrial | None = None
        self._files: Files | None = None
        self._capture = Capture(name)
        os.environ.update(setup.environment, **thread_limits(setup.grid), **{WORKER_MARK: name})
        if not gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""
        # Ray's daemons block these, and a workload's children would inherit that.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGHUP})
        sys.path += [folder for folder in setup.python_path if folder not in sys.path]
        sys.argv = sys.argv[:1]
        self._folder = setup.folder if setup.folder.is_dir() else Path.cwd()
        os.chdir(self._folder)

    def start(self, grid: Grid, sources: dict[str, bytes]) -> Greeting:
        """`grid` and `sources` are as this node sees them."""
        node, host = ray.get_runtime_context().get_node_id(), socket.gethostname()
        try:
            self._runner = Runner(grid, sources)
            self._check_data(grid)
        except OrchError as error:
            return Greeting(node, host, problem=str(error))
        self._files = self._open_store()
        gpu = self._runner.gpu() if self._gpu else None
        blind = self._gpu and gpu is None
        self._gpu = gpu is not None
        self._capture.take()
        threading.Thread(target=self._keep_beating, daemon=True).start()
        return Greeting(
            node,
            host,
            device=gpu[0] if gpu else "cpu",
            gpu_memory=gpu[1] if gpu else 0,
            blind_to_gpu=blind,
            packages=self._runner.packages(),
            reaches_store=self._files is not None,
            can_checkpoint=self._runner.workload.steps_capable,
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

    def close(self) -> None:
        end_marked(WORKER_MARK, self._name, descendants=True)
        remains(self._name)

    def _attempt(self, assignment: Assignment) -> Outcome:
        self._capture.begin(assignment.checkpoint.attempt)
        cells = [json.loads(cell.params) for cell in assignment.cells]
        grid = self._setup.grid
        self._trial = trial = ResumingTrial(
            assignment,
            self._runner.eval_values(cells),
            self._files,
            grid.execution.checkpoint_every,
            self._runner.stop,
            data=self._setup.data,
            gpu=self._gpu,
        )
        os.chdir(self._folder)
        outcome = self._runner.attempt(cells[0], trial)
        self._trial = None
        outcome.output = self._capture.take()
        outcome.saved = trial.saved
        outcome.warning = trial.warning
        if trial.model is not assignment.kept:
            outcome.model = trial.model
        if grid.command is not None:
            explain_command(outcome)
        return outcome

    def _keep_beating(self) -> None:
        # Without task events, or these calls would bury the trials in the dashboard.
        post = self._board.post.options(enable_task_events=False)
        while True:
            time.sleep(BEAT_SECONDS)
            if (trial := self._trial) is not None:
                # Neither a restarting board nor a full log may disturb the trial.
                with contextlib.suppress(ray.exceptions.RayError, OSError):
                    if ray.get(post.remote(self._name, tuple(trial.beat())), timeout=5):
                        self._runner.stop.set()
                    self._capture.forward()

    def _open_store(self) -> Files | None:
        name, text = self._setup.claim
        with contextlib.suppress(OSError, OrchError):
            files = open_files(self._setup.store)
            if text.encode() in (files.read(name) or b""):
                return files
        return None

    def _check_data(self, grid: Grid) -> None:
        contract = self._runner.workload.contract
        if self._setup.data_sample is None or not (contract.check or contract.data_fingerprint):
            return
        from orchestrator.grid.inspection import inspect_cells

        sample = pickle.loads(self._setup.data_sample)
        here, _ = inspect_cells(sample, grid, self._runner.workload, self._setup.data)
        if here.cells["data"].to_list() != sample.cells["data"].to_list():
            raise OrchError(f"its data in {self._setup.data} differs from what the plan saw")


def clear_up_after(worker: str) -> tuple[int, str, int]:
    """On a dead worker's node: ends its children. Returns its `remains` and `oom_kills`."""
    end_marked(WORKER_MARK, worker)
    return *remains(worker), oom_kills()

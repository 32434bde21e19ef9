"""What lives inside a submit's actor: trial after trial, with checkpoints and progress."""

from __future__ import annotations

import contextlib
import errno
import functools
import os
import shutil
import signal
import socket
import sys
import threading
import time
from pathlib import Path
from typing import Any

import ray

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.scheduler.gpus import nvml
from orchestrator.scheduler.gpus.peak_memory import with_gpu_peak
from orchestrator.scheduler.import_hook import hand_down
from orchestrator.scheduler.messages import (
    NODE_ENDING,
    Assignment,
    Ending,
    Outcome,
    WorkerInfo,
    params_of,
)
from orchestrator.scheduler.monitoring.capture import OutputCapture
from orchestrator.scheduler.monitoring.crash_recorder import CrashRecorder
from orchestrator.scheduler.monitoring.live_metrics import LiveMetrics
from orchestrator.scheduler.monitoring.worker_files import WorkerFiles
from orchestrator.scheduler.observing.notes import Notes
from orchestrator.scheduler.observing.observer import Observer
from orchestrator.scheduler.processes import WORKER_MARK, end_marked, oom_kills
from orchestrator.scheduler.worker.checkpointing import ResumingTrial
from orchestrator.scheduler.worker.config import WorkerConfig
from orchestrator.scheduler.worker.gpu_check import UNKNOWN_GPU
from orchestrator.scheduler.worker.process_cleanup import ProcessCleaner
from orchestrator.scheduler.worker.relay import RelayedFiles
from orchestrator.scheduler.worker.runner import Runner, explain_command, thread_limits
from orchestrator.scheduler.worker.sigterm import SigtermWatch
from orchestrator.scheduler.worker.stored_inputs import InputFetcher
from orchestrator.trial import Params

REPORT_SECONDS = 0.25
"""How often a worker writes down its progress, and looks for a request to stop."""
BATCH_LIMIT_SECONDS = 0.25
"""A batch that turns out slower than this is cut short, and the rest goes back to the driver."""
LEFTOVERS = (
    "A trial left {}, which could change the next one. Its result stands, and its worker is "
    "replaced, which takes a moment and empties its caches."
)


class Worker:
    """Runs the attempts that the driver assigns, and reports on them from a second thread."""

    def __init__(self, name: str, config: WorkerConfig, gpu: dict[str, str] | None) -> None:
        """`gpu` holds the variables that choose its GPUs, if Ray has not. None gives it no GPU."""
        self._name = name
        self._config = config
        self._execution = config.grid.execution
        self._gpu_variables = gpu
        self._own = WorkerFiles(name)
        self._own.folder.mkdir(mode=0o700)
        self._crash_recorder = CrashRecorder(self._own)
        self._capture = OutputCapture(self._own.output)
        self._live_metrics = LiveMetrics(self._own)
        self._trial: ResumingTrial | None = None
        self._returned = self._used = False
        self._reporting = threading.Lock()
        """Keeps the files that the second thread opens from being taken for a trial's."""
        os.environ.update(config.environment, **thread_limits(config.grid), **{WORKER_MARK: name})
        os.environ.update({nvml.VISIBLE_DEVICES: ""} if gpu is None else gpu)
        # Ray's daemons block these, and a workload's children would inherit that.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGHUP, signal.SIGTERM})
        sys.path += [folder for folder in config.python_path if folder not in sys.path]
        sys.argv = sys.argv[:1]
        self._working_folder = str(config.folder if config.folder.is_dir() else Path.cwd())
        os.chdir(self._working_folder)

    def start(self, grid: Grid, sources: dict[str, bytes]) -> WorkerInfo:
        """`grid` and `sources` are as this node sees them."""
        node, host = ray.get_runtime_context().get_node_id(), socket.gethostname()
        store = self._config.store
        try:
            self._load(grid, sources)
        except OrchError as error:
            return WorkerInfo(node, host, problem=str(error))
        self._gpu = ("cpu", 0) if self._gpu_variables is None else self._find_gpu()
        runner = self._runner
        self._sigterm = SigtermWatch(
            runner.stop, self._crash_recorder, can_save=runner.workload.steps_capable
        )
        if files := store.reach():
            self._files = files
        self._observer.shared_files.connect(store.url, files, store.text)
        self._cleaner = ProcessCleaner(sources) if grid.command is None else None
        self._capture.forward()
        for work in (self._keep_reporting, self._observer.keep_looking):
            threading.Thread(target=work, daemon=True).start()
        return WorkerInfo(
            node,
            host,
            *(("cpu", 0) if isinstance(self._gpu, str) else self._gpu),
            gpu_problem=self._gpu if isinstance(self._gpu, str) else None,
            reaches_store=files is not None,
            node_is_ending=_node_is_ending(),
        )

    def use_relay(self, mailbox: Any) -> None:
        self._files = RelayedFiles(self._config.store.url, mailbox, self._name)

    def run(self, assignments: list[Assignment]) -> list[Outcome]:
        """The outcomes of the first few, in order."""
        deadline = time.monotonic() + BATCH_LIMIT_SECONDS
        outcomes = []
        for assignment in assignments:
            outcomes.append(self._attempt(assignment))
            if outcomes[-1].worker_spent or time.monotonic() > deadline:
                break
        return outcomes

    def close(self) -> None:
        end_marked(WORKER_MARK, self._name, descendants=True)
        self._capture.close()
        shutil.rmtree(self._own.folder, ignore_errors=True)

    def _load(self, grid: Grid, sources: dict[str, bytes]) -> None:
        config = self._config
        # A script may have packages of its own with the names of orch's.
        hand_down(self._own.folder / "python", with_packages=grid.command is None)
        self._observer = Observer(grid, config.home, sources, self._own.folder)
        workload = load_workload(grid)
        with self._observer.paused():
            self._runner = Runner(grid)
            config.check_data(grid, workload)
        self._observer.loaded(workload, config.data, config.store.url)
        if self._runner.script is not None:
            self._runner.script.observer = self._observer

    def _find_gpu(self) -> tuple[str, int] | str:
        """As `Runner.gpu`, with NVML's answer where packing needs one."""
        # Again, since the workload's import may have set its own.
        os.environ.update(self._gpu_variables or {})
        found = self._runner.gpu()
        if found == UNKNOWN_GPU and self._packed_gpus:
            return self._packed_gpus[0].name, self._packed_gpus[0].memory
        return found

    @functools.cached_property
    def _packed_gpus(self) -> list[nvml.Gpu]:
        is_packed = self._gpu_variables is not None and self._execution.resources.gpu == "auto"
        return nvml.visible_gpus() if is_packed else []

    @functools.cached_property
    def _fetcher(self) -> InputFetcher:
        return InputFetcher(self._files, self._own.folder / "inputs")

    def _attempt(self, assignment: Assignment) -> Outcome:
        self._crash_recorder.note("attempt", assignment.checkpoint.attempt)
        if isinstance(self._gpu, str) and self._execution.resources.gpu:
            cause = f"the grid asks for a GPU that torch cannot use: {self._gpu}"
            return Outcome(Ending.ERROR, cause=cause, site=cause, worker_spent=True)
        cells = params_of(assignment.cells, assignment.inputs)
        trial = self._begin(assignment, cells)
        outcome = self._call(cells[0], trial, assignment)
        self._end(trial, outcome)
        return outcome

    def _begin(self, assignment: Assignment, cells: list[Params]) -> ResumingTrial:
        runner, observer = self._runner, self._observer
        os.chdir(self._working_folder)
        observer.shared_files.begin(assignment)
        observer.begin(cells[0], assignment.seed)
        trial = ResumingTrial(
            assignment,
            runner.eval_values(cells),
            self._files,
            self._execution.checkpoint_every,
            runner.stop,
            Notes(observer, self._files, assignment.earlier),
            self._live_metrics,
            grid=self._config.grid.name,
            scratch=self._own.folder,
            data=self._config.data,
            gpu=self._gpu_variables is not None and not isinstance(self._gpu, str),
        )
        if assignment.inputs:
            trial.inputs = self._fetcher.inputs(assignment.inputs)
        trial.uses_checkpoints = runner.script is not None
        self._live_metrics.begin(assignment.checkpoint.attempt, trial)
        self._trial, self._returned = trial, False
        return trial

    def _call(self, params: Params, trial: ResumingTrial, assignment: Assignment) -> Outcome:
        """Runs the workload, and puts the process back as it was."""
        runner, cleaner = self._runner, self._cleaner
        self._capture.clear()
        self._sigterm.begin()
        if cleaner is not None:
            cleaner.begin()
        # A script's timeout ends the script alone, so that its folder is kept.
        self._crash_recorder.set_timeout(None if runner.script else self._execution.timeout)
        outcome = with_gpu_peak(
            self._packed_gpus, lambda: runner.attempt(params, trial, assignment.judge)
        )
        self._crash_recorder.set_timeout(None)
        self._returned = True
        with self._reporting, self._observer.lock:
            left = cleaner and cleaner.clear()
        if left and outcome.ending == Ending.DONE and not self._execution.fresh:
            outcome.worker_spent = True
            outcome.warning = outcome.warning or LEFTOVERS.format(left)
        outcome.output = self._capture.read()
        if runner.script is not None:
            explain_command(outcome)
        is_cut_short = self._sigterm.cut_short(outcome) or trial.was_stopped
        if is_cut_short and outcome.ending == Ending.DONE and not outcome.stopped_early:
            outcome.ending = Ending.STOPPED
        return outcome

    def _end(self, trial: ResumingTrial, outcome: Outcome) -> None:
        """Stores what the attempt leaves, and completes its outcome."""
        outcome.warning = trial.warning or outcome.warning
        self._observer.end(outcome)
        trial.close(outcome)
        if outcome.ending == Ending.DONE:
            trial.store_model(outcome)
        elif self._used and os.strerror(errno.EMFILE) in outcome.cause:
            # Earlier trials hold some of those files, and a new worker has none.
            outcome.ending = Ending.LOST
        outcome.signalled = self._sigterm.received
        outcome.worker_spent |= (
            outcome.ending != Ending.DONE or self._execution.fresh or self._runner.stop.is_set()
        )
        # Last, so that a worker that is killed during an upload still leaves its curves.
        self._live_metrics.end()
        self._trial, self._used = None, True

    def _keep_reporting(self) -> None:
        while True:
            time.sleep(REPORT_SECONDS)
            # A full disk must not disturb the trial.
            with self._reporting, contextlib.suppress(OSError):
                self._report()

    def _report(self) -> None:
        if _node_is_ending():
            self._sigterm.note()
        if _node_is_ending() or self._own.stop.exists():
            self._runner.stop.set()
        self._capture.forward()
        self._live_metrics.tick()
        self._crash_recorder.note("oom_kills", oom_kills())
        trial = self._trial
        if trial is not None:
            self._own.write_progress(trial.current_progress()._replace(returned=self._returned))


def _node_is_ending() -> bool:
    return NODE_ENDING in os.environ and Path(os.environ[NODE_ENDING]).exists()

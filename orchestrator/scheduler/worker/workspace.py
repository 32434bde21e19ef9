"""An actor's process, made ready for a grid's workload."""

from __future__ import annotations

import contextlib
import os
import pickle
import shutil
import signal
import sys
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.scheduler import loader_workers
from orchestrator.scheduler.gpus import nvml
from orchestrator.scheduler.gpus.peak_memory import GpuMemorySampler
from orchestrator.scheduler.import_hook import after_import, hand_down
from orchestrator.scheduler.messages import Ending, Judge, Outcome
from orchestrator.scheduler.monitoring.capture import OutputCapture
from orchestrator.scheduler.monitoring.crash_recorder import CrashRecorder
from orchestrator.scheduler.monitoring.worker_files import WorkerFiles
from orchestrator.scheduler.observing.observer import Observer
from orchestrator.scheduler.observing.python_shims import write_shims
from orchestrator.scheduler.processes import WORKER_MARK, end_marked
from orchestrator.scheduler.worker.gpu_check import UNKNOWN_GPU
from orchestrator.scheduler.worker.process_cleanup import ProcessCleaner
from orchestrator.scheduler.worker.runner import Runner, explain_command, thread_limits
from orchestrator.trial import Params, Trial

if TYPE_CHECKING:
    from orchestrator.grid.cells.expansion import Expansion

DATA_SAMPLE = 200
LEFTOVERS = (
    "A trial left {}, which could change the next one. Its result stands, and its worker is "
    "replaced, which takes a moment and empties its caches."
)


@dataclass(frozen=True)
class WorkerConfig:
    """What all workers of a run have in common."""

    grid: Grid
    home: Path
    """The grid's folder for the user. A job's grid lies in a copy."""
    data: Path
    folder: Path
    """The driver's working folder."""
    environment: dict[str, str] = field(default_factory=dict)
    python_path: list[str] = field(default_factory=list)
    data_sample: bytes | None = None
    """A pickled `Expansion` with a cell for each data fingerprint, where nodes may differ."""


def worker_config(
    grid: Grid, home: Path, data: Path, expansion: Expansion, *, embedded: bool
) -> WorkerConfig:
    if embedded:
        # The embedded cluster's daemons were given another in place of the user's own.
        own = {"TMPDIR": tempfile.gettempdir()}
        return WorkerConfig(grid, home, data, Path.cwd(), own, sys.path)
    cells = expansion.cells.unique("data", keep="first").head(DATA_SAMPLE)
    return WorkerConfig(
        grid, home, data, Path.cwd(), data_sample=pickle.dumps(replace(expansion, cells=cells))
    )


class Workspace:
    def __init__(self, name: str, setup: WorkerConfig, gpu: dict[str, str] | None) -> None:
        """`gpu` holds the variables that choose its GPUs, if Ray has not. None gives it no GPU."""
        self.name = name
        self.setup = setup
        self.files = WorkerFiles(name)
        self.files.folder.mkdir(mode=0o700)
        self.crash_recorder = CrashRecorder(self.files)
        self.capture = OutputCapture(self.files.output)
        self.signalled = False
        """This process has had a SIGTERM, or its Slurm job has."""
        self._given_gpu = gpu is not None
        self._gpu_variables = {nvml.VISIBLE_DEVICES: ""} if gpu is None else gpu
        os.environ.update(setup.environment, **thread_limits(setup.grid), **{WORKER_MARK: name})
        os.environ.update(self._gpu_variables)
        # Ray's daemons block these, and a workload's children would inherit that.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGINT, signal.SIGHUP, signal.SIGTERM})
        sys.path += [folder for folder in setup.python_path if folder not in sys.path]
        sys.argv = sys.argv[:1]
        self.folder = setup.folder if setup.folder.is_dir() else Path.cwd()
        os.chdir(self.folder)

    def load(self, grid: Grid, sources: dict[str, bytes], store: str) -> None:
        """`grid` and `sources` are as this node sees them. `OrchError`: no trial can run here."""
        # A script may have packages of its own with the names of orch's.
        hand_down(self.files.folder / "python", with_packages=grid.command is None)
        self.observer = Observer(grid, self.setup.home, sources, self.files.folder)
        workload = load_workload(grid)
        with self.observer.paused():
            self.runner = Runner(grid)
            self._check_data(grid)
        self.observer.loaded(workload, self.setup.data, store)
        if self._given_gpu:
            # Again, since the workload's import may have set its own.
            os.environ.update(self._gpu_variables)
        found = self.runner.gpu() if self._given_gpu else None
        packed = self._given_gpu and grid.execution.resources.gpu == "auto"
        self._sampled_gpus = nvml.visible_gpus() if packed else []
        if found == UNKNOWN_GPU and self._sampled_gpus:
            found = (self._sampled_gpus[0].name, self._sampled_gpus[0].memory)
        self.gpu = None if isinstance(found, str) else found
        self.gpu_problem = found if isinstance(found, str) else None
        self._take_sigterm()
        self._cleaner = ProcessCleaner(sources) if grid.command is None else None
        self.capture.forward()

    def observe(self, params: Params, seed: int) -> None:
        """Call it before each attempt's trial is made."""
        os.chdir(self.folder)
        self.observer.begin(params, seed)
        if self.runner.script is not None and self.observer.activity.named.sets_python_path:
            self.runner.script.first_in_path = write_shims(self.files.folder / "python")

    def attempt(self, params: Params, trial: Trial, judge: Judge | None) -> Outcome:
        if self.gpu_problem and self.setup.grid.execution.resources.gpu:
            cause = f"the grid asks for a GPU that torch cannot use: {self.gpu_problem}"
            return Outcome.of(Ending.ERROR, cause)
        self.capture.clear()
        if self._cleaner is not None:
            self._cleaner.begin()
        with GpuMemorySampler(self._sampled_gpus) as sampler:
            outcome = self.runner.attempt(params, trial, judge)
        outcome.peak_gpu_memory = max(outcome.peak_gpu_memory, sampler.peak)
        left = self._cleaner and self._cleaner.clear()
        if left and outcome.ending == Ending.DONE and not self.setup.grid.execution.fresh:
            outcome.worker_spent = True
            outcome.warning = outcome.warning or LEFTOVERS.format(left)
        outcome.output = self.capture.read()
        if self.setup.grid.command is not None:
            explain_command(outcome)
        return outcome

    def close(self) -> None:
        end_marked(WORKER_MARK, self.name, descendants=True)
        self.capture.close()
        shutil.rmtree(self.files.folder, ignore_errors=True)

    def note_sigterm(self) -> None:
        self.signalled = True
        self.crash_recorder.note("signalled", 1)

    def had_sigterm(self) -> bool:
        """Whether one came since the last call, also if it went to the workload's own handler."""
        with contextlib.suppress(OSError):
            if signal.SIGTERM in os.read(self._signal_pipe, 1 << 16):
                self.note_sigterm()
                return True
        return False

    def _take_sigterm(self) -> None:
        """Slurm and systemd signal every process, and the driver may not live to pass it on."""

        def handle(*_: object) -> None:
            self.note_sigterm()
            self.runner.stop.signalled = True
            # Such a function cannot save, and its children, which it may rely on, are gone.
            if not self.runner.workload.steps_capable:
                os._exit(128 + signal.SIGTERM)

        def leave_to_child() -> None:
            signal.set_wakeup_fd(-1)
            if signal.getsignal(signal.SIGTERM) is handle:
                signal.signal(signal.SIGTERM, signal.SIG_DFL)

        self._signal_pipe, written = os.pipe()
        os.set_blocking(self._signal_pipe, False)
        os.set_blocking(written, False)
        signal.set_wakeup_fd(written, warn_on_full_buffer=False)
        signal.signal(signal.SIGTERM, handle)
        os.register_at_fork(after_in_child=leave_to_child)
        for name, patch in loader_workers.PATCHES.items():
            after_import(name, patch)

    def _check_data(self, grid: Grid) -> None:
        contract = self.runner.workload.contract
        if self.setup.data_sample is None or not (contract.check or contract.data_fingerprint):
            return
        from orchestrator.grid.cells.checks.data_checks import inspect_cells

        sample = pickle.loads(self.setup.data_sample)
        here, _ = inspect_cells(sample, grid, self.runner.workload, self.setup.data)
        if here.cells["data"].to_list() != sample.cells["data"].to_list():
            raise OrchError(f"its data in {self.setup.data} differs from what the plan saw")

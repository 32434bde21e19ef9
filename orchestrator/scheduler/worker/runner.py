"""Runs attempts at a grid's trials in this process, each from the same random state."""

from __future__ import annotations

import contextlib
import errno
import importlib
import importlib.metadata
import json
import os
import re
import sys
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.grid.workload.sources import imported_names, source_files
from orchestrator.scheduler.folders.inputs import linked_inputs
from orchestrator.scheduler.messages import Ending, Judge, Outcome, Stop, Stopped
from orchestrator.scheduler.scripts.collector import BadMetrics
from orchestrator.scheduler.scripts.error_extraction import extract_error
from orchestrator.scheduler.scripts.launch import NO_METRICS, CommandFailed, CommandTimedOut, Script
from orchestrator.scheduler.scripts.slurm_task import hide_slurm_task
from orchestrator.scheduler.worker.checkpointing import ResumingTrial
from orchestrator.scheduler.worker.early_stop import EarlyStop
from orchestrator.scheduler.worker.gpu_check import UNKNOWN_GPU, examine, examine_with
from orchestrator.scheduler.worker.peak_memory import PeakMemory
from orchestrator.scheduler.worker.seeding import seed_everything
from orchestrator.trial import Params, Trial

CUDA_CONTEXT_BYTES = 600 << 20
"""What a process takes on a GPU beyond what torch's allocator reports."""
SCRIPTS_GRACE = 0.8
"""The share of `grace` that a script gets. The rest is for sending its folder."""
TRACEBACK_CHARACTERS = 20_000
_ON_TORCH = {"torch", "lightning", "pytorch_lightning", "transformers", "timm"}
_GPU_MEMORY = re.compile(r"CUDA (error: )?out of memory|CUBLAS_STATUS_ALLOC_FAILED")
_HOST_MEMORY = re.compile(r"DefaultCPUAllocator: can't allocate|std::bad_alloc|\bMemoryError\b")
_NOT_THE_USERS = (str(Path(__file__).parents[2]), "<frozen importlib")


def thread_limits(grid: Grid) -> dict[str, str]:
    """The thread count follows the grid alone, since it changes the last bits of a result."""
    threads = str(max(1, int(grid.execution.resources.cpu)))
    return dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], threads)


class Runner:
    def __init__(self, grid: Grid) -> None:
        self.stop = Stop()
        hide_slurm_task(grid.command)
        self.workload = load_workload(grid)
        self._grid = grid
        self._peak = PeakMemory(of_children=grid.command is not None)
        command, execution = self.workload.command, grid.execution
        grace = SCRIPTS_GRACE * execution.grace
        self.script = Script(command, self.stop, grace, execution.timeout) if command else None
        code = source_files(self.workload.files, grid.path.parent)
        text = "\n".join(file.read_text(errors="replace") for file in code)
        # A folder is made only for a function that may look for it.
        self._reads_variable = "ORCH_DIR" in text
        self._in_own_folder = execution.workdir == "trial"
        self._imports = imported_names(self.workload.files, grid.path.parent)
        if grid.command is None and "torch" in self._imports:
            # Imported now even if the workload does it later, since `gpu` asks it.
            with contextlib.suppress(ImportError):
                importlib.import_module("torch")

    def eval_values(self, cells: Sequence[Params]) -> list[Params]:
        """What `trial.cells` holds for these cells."""
        names = self.workload.contract.eval_only
        if not names:
            return [{}]
        defaults = self.workload.parameters.stored_defaults()
        full = (defaults | cell for cell in cells)
        stored = ({name: cell[name] for name in names if name in cell} for cell in full)
        return [dict.fromkeys(names) | self.workload.parameters.typed(values) for values in stored]

    def call(self, params: Params, trial: Trial, judge: Judge | None = None) -> str | None:
        """Runs the workload. Returns why `stop_if` or the judge ended it, if either did."""
        try:
            return self._call_until_stopped(params, trial, judge)
        finally:
            trial.finish_log()

    def _call_until_stopped(self, params: Params, trial: Trial, judge: Judge | None) -> str | None:
        conditions = self._grid.execution.stop_if
        early = EarlyStop(conditions, judge, trial)
        if conditions or judge is not None:
            trial.after_record = early.check if self.script else early.check_and_raise
        try:
            own = self._in_own_folder
            with linked_inputs(self._grid, trial) if own else contextlib.nullcontext():
                self._call(params, trial, early)
        except (Stopped, CommandFailed):
            if early.cause is None:
                raise
        else:
            # A script can end before its log is read, and that race must not decide its result.
            if early.cause is None or (self.script and not early.has_step):
                trial.warning = trial.warning or early.warning()
                return None
        early.cut_off()
        print(f"orch: {early.ended_by} ended this trial: {early.cause}", file=sys.stderr)
        return early.cause

    def _call(self, params: Params, trial: Trial, early: EarlyStop) -> None:
        if self.script is not None:
            history = trial.own_folder().history if isinstance(trial, ResumingTrial) else None
            params = {**params, **self.script.command.input_values(trial.inputs)}
            self.script.run(params, trial, history, lambda: early.cause is not None)
            return
        if self._reads_variable:
            os.environ["ORCH_DIR"] = str(trial.dir)
        if self._in_own_folder:
            os.chdir(trial.dir / self._grid.subfolder)
        elif self._grid.execution.workdir != "grid":
            os.chdir(self._grid.start_folder)
        seed_everything(trial.seed)
        self.workload.call(params, trial)

    def attempt(self, params: Params, trial: Trial, judge: Judge | None = None) -> Outcome:
        """Like `call`, but measured, and with a failure as an outcome."""
        cuda = _active_cuda()
        if cuda:
            cuda.reset_peak_memory_stats()
        self._peak.reset()
        started, process = time.perf_counter(), os.getpid()
        try:
            stopped_early = self.call(params, trial, judge)
            points = json.dumps(trial.point_tables) if trial.point_tables else None
            outcome = Outcome(Ending.DONE, points=points, stopped_early=stopped_early)
        except Stopped:
            outcome = Outcome(Ending.STOPPED)
        except CommandTimedOut:
            outcome = Outcome.timed_out(self._grid.execution.timeout or 0)
        except BaseException as error:
            outcome = _failure(error)
        if os.getpid() != process:
            # A child that the workload forked has come back here, and must not act as the worker.
            os._exit(outcome.ending != Ending.DONE)
        outcome.values = trial.values
        outcome.seconds = time.perf_counter() - started
        # The trial may have used up the open files, or broken CUDA.
        with contextlib.suppress(OSError, RuntimeError):
            outcome.peak_memory = self._peak.read()
            if cuda := _active_cuda():
                outcome.peak_gpu_memory = cuda.max_memory_reserved() + CUDA_CONTEXT_BYTES
        return outcome

    def gpu(self) -> tuple[str, int] | str:
        """The visible GPU's name and memory, or why the workload's torch cannot use it."""
        if self._grid.command is None:
            return examine(sys.modules["torch"]) if "torch" in sys.modules else UNKNOWN_GPU
        program = self._grid.command[0]
        if self._imports.isdisjoint(_ON_TORCH) or not re.search(
            r"(python[\d.]*|torchrun)$", program
        ):
            return UNKNOWN_GPU
        if "/" in program:
            return examine_with(self._grid.start_folder / Path(program).with_name("python"))
        activated = {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys()
        return examine_with("python" if activated else sys.executable)

    def has_own_gpu(self) -> bool:
        """Whether a function that runs outside Ray should use this machine's GPU."""
        if self._grid.command is not None or self._grid.execution.resources.gpu == 0:
            return False
        return isinstance(gpu := self.gpu(), tuple) and gpu != UNKNOWN_GPU


def explain_command(outcome: Outcome) -> None:
    """A script's exit code says little, so its exception or last line of output joins the cause."""
    if outcome.ending == Ending.DONE and not outcome.values:
        outcome.warning = f"The command ended well, but {NO_METRICS}"
    if outcome.ending == Ending.ERROR and outcome.output.strip() and not outcome.traceback:
        telling, lines = extract_error(outcome.output)
        outcome.cause = f"{outcome.cause}: {telling.strip()[:200]}"
        outcome.traceback = "\n".join(lines)
        outcome.ending = _ending("\n".join([telling, *lines[-5:]]))
        outcome.site += f" {telling.partition(':')[0].strip()[:60]}"


def _ending(message: str) -> Ending:
    if _GPU_MEMORY.search(message):
        return Ending.GPU_MEMORY
    return Ending.HOST_MEMORY if _HOST_MEMORY.search(message) else Ending.ERROR


def _failure(error: BaseException) -> Outcome:
    if isinstance(error, BadMetrics):
        return Outcome(Ending.ERROR, cause=str(error), site=error.site, traceback=str(error))
    if isinstance(error, CommandFailed):
        return Outcome(Ending.ERROR, cause=str(error), site=str(error))
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [f for f in report.stack if not f.filename.startswith(_NOT_THE_USERS)]
    kind = type(error).__name__
    # The report's, which stands in for a message that cannot be made.
    message = str(report).strip().partition("\n")[0][:300]
    where = (
        f"{Path(report.stack[-1].filename).name}:{report.stack[-1].lineno}" if report.stack else ""
    )
    ending = _ending(str(report))
    if isinstance(error, MemoryError) or (
        isinstance(error, OSError) and error.errno == errno.ENOMEM
    ):
        ending = Ending.HOST_MEMORY
    elif kind == "OutOfMemoryError":
        ending = Ending.GPU_MEMORY
    return Outcome(
        ending,
        cause=_printable(f"{kind}: {message}" if message else kind),
        site=_printable(f"{kind} {where}"),
        traceback=_printable(_shortened("".join(report.format()))),
    )


def _shortened(text: str) -> str:
    half = TRACEBACK_CHARACTERS // 2
    return text if len(text) <= 2 * half else f"{text[:half]}\n[…]\n{text[-half:]}"


def _printable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _active_cuda() -> Any:
    torch = sys.modules.get("torch")
    return torch.cuda if torch is not None and torch.cuda.is_initialized() else None

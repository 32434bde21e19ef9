"""Runs a `command:` for one trial, and follows it until it ends or has to."""

from __future__ import annotations

import contextlib
import itertools
import math
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.grid.file.keys.metric_sources import WANDB
from orchestrator.grid.workload.command import Command
from orchestrator.scheduler.messages import Stop, Stopped
from orchestrator.scheduler.observing.hook.access_log import REPORT, REPORTED
from orchestrator.scheduler.observing.observer import Observer
from orchestrator.scheduler.processes import OomWatch
from orchestrator.scheduler.scripts.collector import BadMetrics, Collector
from orchestrator.scheduler.scripts.logs.printed import overheard
from orchestrator.scheduler.scripts.logs.wandb_calls import hand_over_config, prepare_wandb
from orchestrator.scheduler.scripts.script_processes import Background, end_script
from orchestrator.trial import Params, Trial

POLL_SECONDS = 0.02
PORTS = range(20_000, 32_768)
"""Above those of Ray's workers, and below those that Linux hands out by itself."""
TORCHRUN_GRACE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"
"""How many seconds after SIGTERM torchrun kills its workers. Left alone, it is 30."""
NO_METRICS = (
    "it reported no metric. Say where its numbers are with the grid key `metrics`, as in "
    "metrics: wandb or "
    r"metrics: {stdout: 'loss (?P<loss>\S+)'}, or have it append a line such as "
    '{"loss": 0.5} to the file named in the environment variable ORCH_METRICS.'
)


class CommandFailed(Exception):
    pass


class CommandTimedOut(CommandFailed):
    pass


@dataclass(frozen=True)
class Launch:
    """One trial's command, with its placeholders filled in."""

    argv: list[str]
    folder: Path
    variables: dict[str, str]
    """What is added to our own environment."""


@dataclass
class Script:
    command: Command
    stop: Stop
    grace: float
    """Seconds that it gets to end by itself after SIGTERM."""
    timeout: float | None = None
    at_terminal: Callable[[Launch], None] | None = None
    """With this, the script gets our standard input, and this is told how it is started."""
    observer: Observer | None = None

    def run(
        self,
        params: Params,
        trial: Trial,
        history: Path | None = None,
        should_end: Callable[[], bool] = lambda: False,
    ) -> None:
        """`history` keeps its metrics for a later attempt with the same folder."""
        command = self.command
        with tempfile.TemporaryDirectory(prefix="orch-") as scratch:
            metrics = Path(scratch) / "metrics.jsonl"
            metrics.touch()
            patterns = {
                s: command.pattern(s, params, trial.seed, trial.dir) for s in command.sources
            }
            appends_to = self.observer.appends_to if self.observer else None
            collector = Collector(trial, metrics, patterns, history, appends_to)
            self._note(REPORT, (glob for source, glob in patterns.items() if source.is_files))
            launch = self._launch(params, trial, metrics)
            if self.at_terminal is not None:
                self.at_terminal(launch)
            process = self._start(launch, piped=bool(collector.printed.patterns))
            mark = ("ORCH_METRICS", str(metrics))
            try:
                with process, overheard(process, collector.printed):
                    background, has_left = Background(mark, trial), True
                    try:
                        self._follow(process, collector, background, should_end)
                        has_left = bool(background.left)
                    finally:
                        if has_left:
                            signalled = self.stop.signalled
                            end_script(process, mark, trial.dir, self.grace, signalled=signalled)
            except (CommandFailed, MemoryError, Stopped):
                # Its last numbers are kept, and cannot hide why it ended.
                with contextlib.suppress(BadMetrics):
                    collector.close(ended_well=False)
                raise
            collector.close(ended_well=True)
            self._note(REPORTED, map(str, collector.paths()))

    def _note(self, access: str, logs: Iterable[str]) -> None:
        if self.observer is not None:
            for log in logs:
                self.observer.note_access(access, log)

    def _launch(self, params: Params, trial: Trial, metrics: Path) -> Launch:
        command, port = self.command, str(_free_port())
        variables = {
            "ORCH_DIR": str(trial.dir),
            "ORCH_METRICS": str(metrics),
            "ORCH_SEED": str(trial.seed),
            "ORCH_DATA": str(trial.data),
            "MASTER_PORT": port,
            # torchrun reads the defaults of its options from variables named like this.
            "PET_MASTER_PORT": port,
            "PYTHONUNBUFFERED": "1",
        }
        if TORCHRUN_GRACE not in os.environ:
            variables[TORCHRUN_GRACE] = str(math.ceil(self.grace))
        programs = []
        if self.observer is not None:
            variables |= self.observer.ask_for_exit_statuses()
            programs = self.observer.shims()
        if not {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys():
            # With no environment activated, `python` means the one that runs orch.
            programs.append(str(Path(sys.executable).parent))
        if programs:
            variables["PATH"] = os.pathsep.join([*programs, *os.get_exec_path()])
        python_path = [os.environ.get("PYTHONPATH", "")]
        if command.in_own_folder:
            # For `python -m`, which looks in the working folder.
            python_path.append(str(command.here))
        if WANDB in command.sources:
            stand_in = metrics.with_name(WANDB.kind)
            variables |= prepare_wandb(stand_in, trial.dir)
            python_path.insert(0, str(stand_in))
        if len(python_path) > 1:
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, python_path))
        config = command.wandb_config(params, trial.seed)
        config_file = metrics.with_name("args.json")
        if config is not None:
            variables |= hand_over_config(config, config_file)
        argv = command.argv(
            params, trial.seed, dir=trial.dir, port=port, args_json_file=config_file
        )
        return Launch(argv, command.working_folder(trial.dir), variables)

    def _start(self, launch: Launch, *, piped: bool) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(
                launch.argv,
                cwd=launch.folder,
                env=os.environ | launch.variables | {"PWD": str(launch.folder)},
                stdin=None if self.at_terminal else subprocess.DEVNULL,
                stdout=subprocess.PIPE if piped else None,
                stderr=subprocess.STDOUT if piped else None,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise CommandFailed(f'cannot run "{launch.argv[0]}": {error.strerror}') from None

    def _follow(
        self,
        process: subprocess.Popen[bytes],
        collector: Collector,
        background: Background,
        should_end: Callable[[], bool],
    ) -> None:
        memory, deadline = OomWatch(), time.monotonic() + (self.timeout or math.inf)
        while True:
            code = process.poll()
            if self.stop.is_set() or code or (code == 0 and not background.at_work()):
                break
            if time.monotonic() > deadline:
                raise CommandTimedOut
            memory.kill_just_now()
            # A shared disk that fails for a moment must not end hours of training.
            with contextlib.suppress(OSError):
                collector.collect()
            background.note_metrics()
            if should_end():
                raise Stopped
            time.sleep(POLL_SECONDS)
        # Also with code 0, which is how many scripts end once they have saved on SIGTERM.
        if self.stop.is_set():
            raise Stopped
        if code == -signal.SIGKILL and memory.kill_just_now():
            raise MemoryError("the kernel ended the command for lack of memory")
        if code is not None and code < 0:
            raise CommandFailed(f"the command was killed by {signal.Signals(-code).name}")
        if code:
            raise CommandFailed(f"the command exited with code {code}")
        running = [left.pid for left in background.left]
        failure = self.observer and self.observer.failed_script(running)
        if failure and failure.status is None and memory.kill_just_now():
            raise MemoryError(f"the kernel ended {failure.script} for lack of memory")
        if failure:
            raise CommandFailed(failure.failure_text())


def _free_port() -> int:
    """The search starts at our process id, so two trials that start together get different ones."""
    first = os.getpid() % len(PORTS)
    for port in itertools.chain(PORTS[first:], PORTS[:first]):
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    return PORTS[first]

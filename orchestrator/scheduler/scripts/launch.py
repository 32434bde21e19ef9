"""A `command:` workload: a script that reports through the file named in ORCH_METRICS."""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path

from orchestrator.scheduler import import_hook
from orchestrator.scheduler.messages import Stopped
from orchestrator.scheduler.processes import OomWatch
from orchestrator.trial import Trial

POLL_SECONDS = 0.02
GRACE_SECONDS = 5
NO_METRICS = (
    'it reported no metric. Have it append a line such as {"loss": 0.5} to the file named in '
    "the environment variable ORCH_METRICS."
)


class CommandFailed(Exception):
    pass


class BadMetrics(CommandFailed):
    pass


def run_command(
    argv: list[str], folder: Path, trial: Trial, sources: Mapping[str, bytes], stop: threading.Event
) -> None:
    """Runs in the grid's folder. A Python script among `sources` runs as it is there."""
    with tempfile.TemporaryDirectory(prefix="orch-") as scratch:
        metrics = Path(scratch) / "metrics.jsonl"
        metrics.touch()
        environment = os.environ | {
            "ORCH_METRICS": str(metrics),
            "ORCH_SEED": str(trial.seed),
            "ORCH_DATA": str(trial.data),
            "PYTHONUNBUFFERED": "1",
        }
        if not {"VIRTUAL_ENV", "CONDA_PREFIX"} & os.environ.keys():
            # With no environment activated, `python` means the one that runs orch.
            environment["PATH"] = os.pathsep.join(
                [str(Path(sys.executable).parent), *os.get_exec_path()]
            )
        argv = _freeze(argv, folder, sources, Path(scratch))
        process = subprocess.Popen(argv, cwd=folder, env=environment, stdin=subprocess.DEVNULL)
        try:
            _follow(process, metrics, trial, stop)
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()
            process.wait()


def _follow(
    process: subprocess.Popen[bytes], metrics: Path, trial: Trial, stop: threading.Event
) -> None:
    with metrics.open("rb") as stream:
        pending, number, memory = b"", 0, OomWatch()
        while True:
            code = process.poll()
            if memory.kill_just_now() and code == -signal.SIGKILL:
                raise MemoryError("the kernel ended the command for lack of memory")
            if code is not None and code < 0:
                raise CommandFailed(f"the command was killed by {signal.Signals(-code).name}")
            if code:
                raise CommandFailed(f"the command exited with code {code}")
            *lines, pending = (pending + stream.read() + b"\n" * (code == 0)).split(b"\n")
            for line in lines:
                number += 1
                _record(line, number, trial)
            if code == 0:
                return
            if stop.wait(POLL_SECONDS):
                raise Stopped


def _record(line: bytes, number: int, trial: Trial) -> None:
    if not line.strip():
        return
    try:
        metrics = json.loads(line)
    except ValueError:
        metrics = None
    if not isinstance(metrics, dict):
        raise BadMetrics(
            f"line {number} of ORCH_METRICS is {line[:80].decode(errors='replace')!r}; write one "
            'JSON object a line, such as {"loss": 0.5}'
        )
    step = metrics.pop("step", None)
    try:
        trial.record(metrics, step)
    except (TypeError, ValueError) as error:
        raise BadMetrics(f"line {number} of ORCH_METRICS: {error}") from None


def _freeze(
    argv: list[str], folder: Path, sources: Mapping[str, bytes], scratch: Path
) -> list[str]:
    if not re.fullmatch(r"python[\d.]*", Path(argv[0]).name):
        return argv
    at = next((i for i, word in enumerate(argv[1:], 1) if word not in ("-u", "-B", "-O")), 0)
    if str((folder / argv[at]).resolve()) not in sources:
        return argv
    loader = import_hook.__spec__.loader
    (scratch / "import_hook.py").write_bytes(loader.get_data(import_hook.__file__))  # type: ignore[union-attr]
    (scratch / "sources").write_bytes(pickle.dumps(dict(sources), protocol=4))
    return [*argv[:at], str(scratch / "import_hook.py"), str(scratch / "sources"), *argv[at:]]

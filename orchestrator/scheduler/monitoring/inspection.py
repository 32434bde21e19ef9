"""What a node's agent does with the files of the workers on its node.

A death is examined here because Ray at first reports a dead process and a dead node alike. A node
that can answer is alive, and can also hand over the output and end the worker's children.
"""

from __future__ import annotations

import contextlib
import shutil

import psutil

from orchestrator.scheduler.folders.trial_folder import drop_local_copy
from orchestrator.scheduler.messages import Cursor, News, Outcome
from orchestrator.scheduler.monitoring.capture import read_newest, read_output
from orchestrator.scheduler.monitoring.crash_recorder import explain_death
from orchestrator.scheduler.monitoring.live_metrics import read_metrics
from orchestrator.scheduler.monitoring.worker_files import WorkerFiles
from orchestrator.scheduler.processes import WORKER_MARK, end_marked
from orchestrator.trial import Logged

EXIT_SECONDS = 5
"""How long a worker that Ray was told to kill may take to go."""


def poll(cursors: dict[str, Cursor], to_stop: set[str]) -> dict[str, News]:
    """Asks some workers to stop, and returns what each has written since its cursor."""
    news = {}
    for worker, cursor in cursors.items():
        files = WorkerFiles(worker)
        # A worker that has just ended has taken its files along.
        with contextlib.suppress(OSError):
            if worker in to_stop:
                files.stop.touch()
            news[worker] = _news(files, cursor)
    return news


def _news(files: WorkerFiles, cursor: Cursor) -> News:
    attempt = files.read_notes().attempt
    if attempt != cursor.attempt:
        cursor = Cursor(attempt)
    # First, so that its step is never ahead of the metrics.
    progress = files.read_progress(attempt)
    metrics_end, metrics, replaces = read_metrics(files.metrics(attempt), cursor.metrics)
    output_end, output = read_newest(files.output, cursor.output)
    cursor = Cursor(attempt, metrics_end, output_end)
    return News(cursor, progress, metrics, replaces, output)


def examine(worker: str, timeout: float | None) -> tuple[int, Outcome, bool]:
    """Clears up after a worker that the driver has given up.

    Returns the attempt that it last began, how that ended, and whether it still had to be killed.
    """
    files = WorkerFiles(worker)
    was_alive = _end_process(files)
    notes = files.read_notes()
    end_marked(WORKER_MARK, worker)

    output = read_output(files.output)
    outcome = explain_death(files, output, timeout)
    outcome.output = output
    _, metrics, _ = read_metrics(files.metrics(notes.attempt), 0)
    outcome.values = {Logged(*entry[:-1]): entry[-1] for entry in metrics}
    outcome.signalled = bool(notes.signalled)
    outcome.uses_checkpoints = files.read_progress(notes.attempt).uses_checkpoints

    drop_local_copy(files.folder)
    shutil.rmtree(files.folder, ignore_errors=True)
    return notes.attempt, outcome, was_alive


def _end_process(files: WorkerFiles) -> bool:
    """Waits for a worker's process to go. Returns True if it did not, and was killed."""
    with contextlib.suppress(psutil.Error, OSError):
        process = psutil.Process(files.read_notes().pid)
        # A process that began after the worker's last note has only inherited its id.
        if process.pid and process.create_time() < files.notes.stat().st_mtime + 1:
            _, alive = psutil.wait_procs([process], EXIT_SECONDS)
            if alive and process.status() != psutil.STATUS_ZOMBIE:
                process.kill()
                return True
    return False

"""`orch stop`: ends a grid's run from another terminal."""

from __future__ import annotations

import time

from orchestrator.errors import OrchError
from orchestrator.request import Request
from orchestrator.store.files import Files
from orchestrator.store.runs.claims import is_running, live_runs
from orchestrator.store.runs.inbox import PATIENCE_SECONDS, POLL_SECONDS, ask
from orchestrator.store.saved_grids.names import requested_name
from orchestrator.store.searches import resuming_command


def stop(files: Files, request: Request) -> str:
    """Asks the grid's run to stop, and waits until the grid can be submitted again."""
    name = requested_name(files, request)
    runs = live_runs(files, name)
    if not runs:
        return f'"{name}" is not running.'
    if not ask(files, runs, "stop"):
        return f'"{name}" ended before it could answer. `orch status` shows how far it came.'
    deadline = time.monotonic() + PATIENCE_SECONDS
    for holder, run in runs.items():
        while is_running(files, holder, run):
            if time.monotonic() > deadline:
                raise OrchError(f'"{name}" has stopped its trials, but is still held by {run}')
            time.sleep(POLL_SECONDS)
    rerun = next(iter(runs.values())).rerun
    return f'"{name}" has stopped. {resuming_command(files, rerun)} goes on from there.'

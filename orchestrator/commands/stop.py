"""`orch stop`: ends a grid's run from another terminal."""

from __future__ import annotations

import time

from orchestrator.errors import OrchError
from orchestrator.request import Request
from orchestrator.store.files import Files
from orchestrator.store.grid_names import requested_name
from orchestrator.store.runs.claims import Run, live_run, request_stop

STOP_PATIENCE_SECONDS = 75
"""Longer than a lease, so that a holder which died on another host is seen to be gone."""


def patience(run: Run) -> float:
    """How many seconds the run may take to end its trials."""
    return STOP_PATIENCE_SECONDS + (run.grace or 0)


def stop(files: Files, request: Request) -> str:
    """Asks the grid's run to stop, and waits until it has."""
    name = requested_name(files, request)
    run = live_run(files, name)
    if run is None:
        return f'"{name}" is not running.'
    request_stop(files, name, run)
    deadline = time.monotonic() + patience(run)
    while (now := live_run(files, name)) and now.id == run.id:
        if time.monotonic() > deadline:
            raise OrchError(f'"{name}" was asked to stop, but is still held by {run}')
        time.sleep(0.2)
    return f'"{name}" has stopped. `orch submit` goes on from there.'

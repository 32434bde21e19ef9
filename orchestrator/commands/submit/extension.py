"""`orch submit --extend`: a grid is handed to its running submit, through the store.

The run expands and checks it, since it has the code and the data, which this machine may lack.
"""

from __future__ import annotations

import contextlib
import time
import uuid
from dataclasses import asdict, dataclass

from orchestrator.errors import InputError, Interrupted
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.fingerprint import code_fingerprint
from orchestrator.grid.workload.loading import load_workload
from orchestrator.planning.plan import grid_source
from orchestrator.request import Request, RunOptions
from orchestrator.store.files import Files, file_name
from orchestrator.store.grid_names import requested_name
from orchestrator.store.opening import read_json, write_json
from orchestrator.store.runs.claims import Run, live_run
from orchestrator.terminal import say

POLL_SECONDS = 0.3
SLOW_SECONDS = 15


@dataclass(frozen=True)
class Extension:
    text: str
    sets: list[str]
    wheres: list[str]
    code: str | None
    """The workload's fingerprint for the sender, if it has the code."""
    with_cancelled: bool


def hand_over(files: Files, request: Request, options: RunOptions) -> str | None:
    """Returns the grid's name once its run has taken it, and None if no run is left to."""
    path, sets, wheres, text = grid_source(files, request)
    name = requested_name(files, request)
    run = live_run(files, name)
    if run is None:
        return None
    _refuse_unless_possible(run, options)
    grid, code = read_grid(path, sets, wheres, text), None
    with contextlib.suppress(InputError):
        code = code_fingerprint(load_workload(grid).files, grid.path.parent)
    extension = Extension(grid.text, sets, wheres, code, options.rerun == "cancelled")
    stem = f"runs/{_prefix(name, run.id)}{time.time_ns()}-{uuid.uuid4().hex[:8]}"
    try:
        write_json(files, f"{stem}.extend", asdict(extension), durable=False)
        answer = _await_answer(files, f"{stem}.answer", name, run)
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. `orch status` shows whether the run took it.") from None
    finally:
        files.delete(f"{stem}.extend")
        files.delete(f"{stem}.answer")
    if answer is None:
        return hand_over(files, request, options)
    if answer["refused"]:
        raise InputError(str(answer["text"]))
    say(str(answer["text"]))
    return name


def waiting_extensions(listing: list[str], grid: str, run: str) -> list[str]:
    """Their names, oldest first, from a listing of `runs/`."""
    ours = (name for name in listing if name.startswith(_prefix(grid, run)))
    return [f"runs/{name}" for name in ours if name.endswith(".extend")]


def take_extension(files: Files, name: str) -> Extension | None:
    sent = read_json(files, name)
    files.delete(name)
    return None if sent is None else Extension(**sent)


def answer_extension(files: Files, name: str, text: str, *, refused: bool) -> None:
    answer = {"text": text, "refused": refused}
    write_json(files, f"{name.removesuffix('.extend')}.answer", answer, durable=False)


def _prefix(grid: str, run: str) -> str:
    return f"{file_name(grid)}@{run}-"


def _refuse_unless_possible(run: Run, options: RunOptions) -> None:
    if run.shards or options.shard:
        raise InputError(
            "shards are a fixed split of the grid, so they cannot be extended. "
            "Submit again when they have ended."
        )
    if run.grace is None:
        raise InputError(f"{run} is an older orch, which cannot be extended; `orch stop` it first")
    if options.accept_stale or options.rerun not in (None, "cancelled"):
        raise InputError(
            "a running submit can take new cells and `--rerun cancelled`, but no other --rerun "
            "or --accept. Leave that out, or `orch stop` it first."
        )


def _await_answer(files: Files, name: str, grid: str, run: Run) -> dict[str, object] | None:
    slow_at: float | None = time.monotonic() + SLOW_SECONDS
    while True:
        # Looked at first, since a run can answer and then end.
        now = live_run(files, grid)
        answer: dict[str, object] | None = read_json(files, name)
        if answer is not None or now is None or now.id != run.id:
            return answer
        if slow_at is not None and time.monotonic() > slow_at:
            slow_at = None
            say(f"Waiting for an answer from {run}.")
        time.sleep(POLL_SECONDS)

"""`orch submit --extend`: a grid is handed to its running submit, through its inbox.

The run expands and checks it, since it has the code and the data, which this machine may lack.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from dataclasses import asdict, dataclass

from orchestrator.errors import InputError, Interrupted
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.grid.workload.sources import code_fingerprint
from orchestrator.planning.plan import grid_source
from orchestrator.request import Request, RunOptions
from orchestrator.store.files import Files
from orchestrator.store.runs.claims import Run, live_runs
from orchestrator.store.runs.inbox import ask
from orchestrator.store.saved_grids.names import requested_name
from orchestrator.terminal import say


@dataclass(frozen=True)
class Extension:
    """What the sender asks for: the grid's text and flags as they are now."""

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
    runs = live_runs(files, name)
    if not runs:
        return None
    _refuse_unless_possible(runs.values(), options)
    grid, code = read_grid(path, sets, wheres, text), None
    with contextlib.suppress(InputError):
        code = code_fingerprint(load_workload(grid).files, grid.path.parent)
    extension = Extension(grid.text, sets, wheres, code, options.rerun == "cancelled")
    try:
        answers = ask(files, runs, "extend", **asdict(extension))
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. The run has the request; see `orch status`.") from None
    if not answers:
        return hand_over(files, request, options)
    if answers[0]["refused"]:
        raise InputError(answers[0]["text"])
    say(answers[0]["text"])
    return name


def _refuse_unless_possible(runs: Iterable[Run], options: RunOptions) -> None:
    if options.shard or any(run.shards for run in runs):
        raise InputError(
            "shards are a fixed split of the grid, so they cannot be extended. "
            "Submit again when they have ended."
        )
    if options.accept_stale or options.rerun not in (None, "cancelled"):
        raise InputError(
            "a running submit can take new cells and `--rerun cancelled`, but no other --rerun "
            "or --accept. Leave that out, or `orch stop` it first."
        )

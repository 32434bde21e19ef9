"""The commands that follow a run. None needs Ray."""

from __future__ import annotations

import json
import sys
import time
from typing import Annotated

import typer

from orchestrator.cli import flags
from orchestrator.request import Request
from orchestrator.terminal import say, show

WATCH_SECONDS = 1.0


@flags.with_request(follows_run=True)
def status(
    request: Request,
    as_json: flags.Json = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Updates the status until the run ends.")
    ] = False,
) -> None:
    """Shows how far a grid is, and why any trials failed.

    It counts the trials by state, and lists the running ones with their latest metrics.

    \b
    Examples:
      orch status --watch
      orch status study --json
    """
    from orchestrator.commands.status import read_status, status_text
    from orchestrator.planning.lookup.followed_grid import FollowedGrid
    from orchestrator.store.opening import open_store

    files = open_store(request.store)
    followed = FollowedGrid(files, request)
    while True:
        started = time.monotonic()
        now = read_status(files, followed.grid, followed.cells)
        if watch and not as_json:
            print("\x1b[H\x1b[J" if sys.stdout.isatty() else "\n", end="")
        if as_json:
            lists = {"failures": now.failures, "running_trials": now.running}
            stages = {"stages": now.stages} if now.stages else {}
            show(
                json.dumps(
                    now.counts | lists | stages | ({"jobs": now.run.jobs} if now.run else {})
                )
            )
        else:
            show(status_text(now))
        if not watch or now.run is None:
            return
        sys.stdout.flush()
        time.sleep(max(WATCH_SECONDS, 3 * (time.monotonic() - started)))
        followed.update()


@flags.with_request(follows_run=True)
def logs(
    request: Request,
    failed: Annotated[
        bool, typer.Option("--failed", help="Takes only trials that failed.")
    ] = False,
    trial: flags.TrialId = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Prints lines as they come, until the run ends.")
    ] = False,
) -> None:
    """Prints trials' output and tracebacks.

    They are kept in the store, so you can read them after the cluster is gone.

    \b
    Examples:
      orch logs -f
      orch logs --failed
      orch logs study --where lr=0.1 --where seed=0
    """
    from orchestrator.commands.follow_logs import LogFollower
    from orchestrator.commands.logs import log_texts
    from orchestrator.planning.lookup.followed_grid import FollowedGrid
    from orchestrator.store.opening import open_store
    from orchestrator.store.runs.claims import live_run

    files = open_store(request.store)
    followed = FollowedGrid(files, request)
    if follow and live_run(files, followed.grid.name):
        for line in LogFollower(files, followed, failed=failed, trial=trial).lines():
            show(line, flush=True)
        say("The run has ended.")
        return
    text = None
    for text in log_texts(files, followed.grid, followed.cells, failed=failed, trial=trial):
        print(text)
    if text is None:
        say("No trial has failed." if failed else "No trial has printed anything.")
    if follow:
        say(f'"{followed.grid.name}" is not running, so there is nothing to follow.')


@flags.with_request(follows_run=True)
def watch(
    request: Request,
    select: flags.Select = None,
    port: Annotated[
        int | None,
        typer.Option(min=0, max=65535, metavar="N", help="The port. Default: 8866 if it is free."),
    ] = None,
) -> None:
    """Serves the report to your browser, with live curves.

    The page updates itself while the grid runs. The server listens on 127.0.0.1 only, so use an ssh
    tunnel from another machine.

    \b
    Examples:
      orch watch
      orch watch study --store s3://lab/runs --port 9000
    """
    from orchestrator.commands.watch.server import watch

    watch(request, select, port)

"""The commands that read results, or bring them in. None needs Ray."""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import flags
from orchestrator.commands.request import DEFAULT_DATA, DEFAULT_STORE
from orchestrator.commands.terminal import say, show

WATCH_SECONDS = 1.0

import_app = typer.Typer(help="Reads another tool's results into the store.", no_args_is_help=True)


def status(
    grid: flags.GridArgument = None,
    store: flags.Store = DEFAULT_STORE,
    data: flags.Data = DEFAULT_DATA,
    sets: flags.Sets = None,
    wheres: flags.Wheres = None,
    as_json: flags.Json = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keeps showing it until the run ends.")
    ] = False,
) -> None:
    """Counts done, running, failed and pending trials, and groups failures by cause.

    \b
    Examples:
      orch status --watch
      orch status pacs --json
    """
    from orchestrator.commands.opening import open_grid
    from orchestrator.commands.status import read_status, status_text
    from orchestrator.store.layout import open_store

    files = open_store(store)
    opened = open_grid(files, flags.request(grid, store, data, sets, wheres))
    while True:
        started = time.monotonic()
        now = read_status(files, *opened)
        if watch and not as_json:
            print("\x1b[H\x1b[J" if sys.stdout.isatty() else "\n", end="")
        if as_json:
            show(json.dumps(now.counts | {"failures": now.failures, "running_trials": now.running}))
        else:
            show(status_text(now))
        if not watch or now.run is None:
            return
        sys.stdout.flush()
        time.sleep(max(WATCH_SECONDS, 3 * (time.monotonic() - started)))


def logs(
    grid: flags.GridArgument = None,
    store: flags.Store = DEFAULT_STORE,
    data: flags.Data = DEFAULT_DATA,
    sets: flags.Sets = None,
    wheres: flags.Wheres = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only trials that failed.")] = False,
    trial: Annotated[
        str | None, typer.Option(metavar="ID", help="One trial, by its id or the start of it.")
    ] = None,
) -> None:
    """Prints trials' output and tracebacks, also after the cluster is gone.

    \b
    Examples:
      orch logs --failed
      orch logs pacs --where N=80 --where seed=0
    """
    from orchestrator.commands.logs import log_texts
    from orchestrator.commands.opening import open_grid
    from orchestrator.store.layout import open_store

    files = open_store(store)
    opened = open_grid(files, flags.request(grid, store, data, sets, wheres))
    text = None
    for text in log_texts(files, *opened, failed=failed, trial=trial):
        print(text)
    if text is None:
        say("No trial has failed." if failed else "No finished attempt has printed anything.")


def report(
    grid: flags.GridArgument = None,
    store: flags.Store = DEFAULT_STORE,
    data: flags.Data = DEFAULT_DATA,
    sets: flags.Sets = None,
    wheres: flags.Wheres = None,
    select: flags.Select = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: NAME.html.")
    ] = None,
) -> None:
    """Writes one self-contained HTML page, and prints its findings.

    \b
    Examples:
      orch report
      orch report domains-cpu --select oracle -o oracle.html
    """
    from orchestrator.commands import reporting

    reporting.report(flags.request(grid, store, data, sets, wheres), select, output)


def export(
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="FILE", help=".csv or .parquet; with --summary .md and .tex."
        ),
    ],
    grid: flags.GridArgument = None,
    store: flags.Store = DEFAULT_STORE,
    data: flags.Data = DEFAULT_DATA,
    sets: flags.Sets = None,
    wheres: flags.Wheres = None,
    select: flags.Select = None,
    summary: Annotated[
        bool, typer.Option("--summary", help="Means and 95% intervals over seeds.")
    ] = False,
    steps: Annotated[bool, typer.Option("--steps", help="A row for each evaluated step.")] = False,
) -> None:
    """Writes a row for each finished cell.

    \b
    Examples:
      orch export -o cells.csv
      orch export pacs --summary -o table.tex
    """
    from orchestrator.commands import reporting

    reporting.export(flags.request(grid, store, data, sets, wheres), select, output, summary, steps)


@import_app.command()
def domainbed(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The sweep's output folder.")],
    name: Annotated[str | None, typer.Option(help="The grid's name. Default: DIR's.")] = None,
    store: flags.Store = DEFAULT_STORE,
) -> None:
    """Reads a DomainBed sweep's results.jsonl files, for status, report and export.

    \b
    Example:
      orch import domainbed sweep_output --name pacs-sweep
    """
    from orchestrator.commands.importing import import_domainbed

    for line in import_domainbed(folder, name or folder.resolve().name, store):
        show(line)

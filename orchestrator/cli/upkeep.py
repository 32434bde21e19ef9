"""The commands that bring results into a store, and look after it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import flags
from orchestrator.request import DEFAULT_STORE
from orchestrator.terminal import show

import_app = typer.Typer(help="Reads another tool's results into the store.", no_args_is_help=True)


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
    from orchestrator.commands.import_domainbed import import_domainbed

    for line in import_domainbed(folder, name or folder.resolve().name, store):
        show(line)

"""The commands that bring results into a store, and look after it."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import flags
from orchestrator.request import DEFAULT_STORE, Request
from orchestrator.terminal import show

import_app = typer.Typer(help="Reads another tool's results into the store.", no_args_is_help=True)


Yes = Annotated[bool, typer.Option("--yes", "-y", help="Goes ahead without asking.")]


def ls(store: flags.Store = DEFAULT_STORE, as_json: flags.Json = False) -> None:
    """Lists the store's grids, with their counts, last submit, compute and disk.

    \b
    Examples:
      orch ls
      orch ls --store s3://lab/results --json
    """
    from orchestrator.commands.ls import ls

    ls(store, as_json)


@flags.with_request("store", "sets", "wheres")
def rm(
    name: Annotated[str, typer.Argument(metavar="GRID", help="A grid's name or file.")],
    request: Request,
    yes: Yes = False,
) -> None:
    """Removes a grid, and those of its results that no other grid uses.

    With --where, only the matching cells' results go, and the next submit runs them again. With
    --set, only the submit that had those flags goes. It lists what it would remove, and asks.

    \b
    Examples:
      orch rm old-sweep
      orch rm pacs --where algorithm=irm --yes
    """
    from orchestrator.commands.rm import rm

    rm(replace(request, grid=name), yes)


def gc(store: flags.Store = DEFAULT_STORE, yes: Yes = False) -> None:
    """Frees what no saved grid uses: superseded results, their folders and models, and leftovers.

    It lists what it would remove, and asks. Running grids are left alone.

    \b
    Example:
      orch gc --yes
    """
    from orchestrator.commands.gc import gc

    gc(store, yes)


def merge(
    other: Annotated[str, typer.Argument(metavar="OTHER", help="A store, or a bundle's .zip.")],
    store: flags.Store = DEFAULT_STORE,
    trust: Annotated[
        bool,
        typer.Option(
            "--trust",
            help="Also takes kept models and checkpoints, which a later submit unpickles.",
        ),
    ] = False,
    yes: Yes = False,
) -> None:
    """Adds the results of another store or of a bundle to this store.

    It lists what it would add, and asks. OTHER is not changed, and none of its code is run.

    \b
    Examples:
      orch merge pacs.zip
      orch merge /scratch/me/results --trust --yes
    """
    from orchestrator.commands.merge import merge

    merge(other, store, trust=trust, yes=yes)


@flags.with_request()
def bundle(
    request: Request,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Default: NAME.zip.")
    ] = None,
    include: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="A further file or folder that a rerun needs."),
    ] = None,
    with_files: Annotated[
        bool, typer.Option("--files", help="Adds the trials' output, folders and kept models.")
    ] = False,
) -> None:
    """Writes a zip with a grid, the code as it ran, its results and its report.

    `orch merge` reads it. Unpacked, it can be submitted again.

    \b
    Example:
      orch bundle pacs -o pacs.zip
    """
    from orchestrator.commands.bundle import bundle

    bundle(request, output, include or [], with_files)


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

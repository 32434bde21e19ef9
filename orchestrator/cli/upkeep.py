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


def ls(store: flags.Store = DEFAULT_STORE, as_json: flags.Json = False) -> None:
    """Lists the grids in the store.

    It shows each grid's progress and last submit, and the compute time and disk space that it took.
    A grid's slices are its other submits, with different flags.

    \b
    Examples:
      orch ls
      orch ls --store s3://lab/runs --json
    """
    from orchestrator.commands.upkeep.ls import ls
    from orchestrator.planning.lookup.followed_grid import mention_searches

    mention_searches(store)
    ls(store, as_json)


@flags.with_request("store", "sets", "wheres")
def rm(
    name: Annotated[str, typer.Argument(metavar="GRID", help="A grid's name or file.")],
    request: Request,
    yes: flags.Yes = False,
) -> None:
    """Removes a grid, and its results that no other grid uses.

    It lists what it would remove, and asks first. With --where it removes only the matching
    results, which the next submit runs again. With --set it removes only the submit that had those
    flags.

    \b
    Examples:
      orch rm old-sweep
      orch rm study --where algorithm=irm --yes
    """
    from orchestrator.commands.upkeep.rm import rm

    rm(replace(request, grid=name), yes)


def gc(store: flags.Store = DEFAULT_STORE, yes: flags.Yes = False) -> None:
    """Frees the space of results that no grid uses.

    These are results that a rerun superseded or that no saved grid has, with their folders and
    models. It lists them, and asks first. Running grids are left alone.

    \b
    Example:
      orch gc
    """
    from orchestrator.commands.upkeep.gc import gc

    gc(store, yes)


def merge(
    other: Annotated[str, typer.Argument(metavar="OTHER", help="A store, or a bundle's .zip.")],
    store: flags.Store = DEFAULT_STORE,
    trust: Annotated[
        bool,
        typer.Option(
            "--trust",
            help="Also takes kept models and checkpoints. They are pickles, which can run code "
            "when a later submit loads them.",
        ),
    ] = False,
    yes: flags.Yes = False,
) -> None:
    """Adds the results of another store, or of a bundle.

    It lists what it would add, and asks first. OTHER is not changed, and none of its code is run.

    \b
    Examples:
      orch merge study.zip
      orch merge /scratch/me/results --trust --yes
    """
    from orchestrator.commands.upkeep.merge import merge

    merge(other, store, trust=trust, yes=yes)


@flags.with_request()
def bundle(
    request: Request,
    output: Annotated[Path | None, flags.output("The zip to write. Default: NAME.zip.")] = None,
    include: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Adds a file or folder that a rerun needs."),
    ] = None,
    with_files: Annotated[
        bool, typer.Option("--files", help="Adds the trials' output, folders and kept models.")
    ] = False,
) -> None:
    """Zips a grid with its code, results and report, to hand over.

    The code is as it was when the trials ran. `orch merge` reads the zip, and once it is unpacked,
    its grid can be submitted again.

    \b
    Example:
      orch bundle study -o study.zip
    """
    from orchestrator.commands.upkeep.bundle.command import bundle

    bundle(request, output, include or [], with_files)


@import_app.command()
def domainbed(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The sweep's output folder.")],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The grid's name. Default: the folder's."),
    ] = None,
    store: flags.Store = DEFAULT_STORE,
) -> None:
    """Reads a DomainBed sweep's results.jsonl files.

    The sweep becomes a grid in the store, on which `status`, `report` and `export` work.

    \b
    Example:
      orch import domainbed sweep_output --name pacs-sweep
    """
    from orchestrator.commands.upkeep.importing import store_import
    from orchestrator.importing.domainbed_sweep import read_sweep

    for line in store_import(read_sweep(folder, name or folder.resolve().name), store):
        show(line)


@import_app.command("csv")
def csv_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table with a row for each run.")],
    params: Annotated[
        list[str],
        typer.Option("--params", metavar="A,B", help="The columns that are parameters."),
    ],
    name: Annotated[
        str | None,
        typer.Option("--name", metavar="NAME", help="The grid's name. Default: the file's."),
    ] = None,
    seed: Annotated[
        str | None,
        typer.Option(
            "--seed",
            metavar="COLUMN",
            help="The column that tells repeats apart. Default: one named seed.",
        ),
    ] = None,
    step: Annotated[
        str | None,
        typer.Option(
            "--step", metavar="COLUMN", help="The column of steps, if a run has several rows."
        ),
    ] = None,
    store: flags.Store = DEFAULT_STORE,
) -> None:
    """Reads runs from a CSV file, such as W&B's export.

    They become a grid in the store, on which `status`, `report` and `export` work. The columns
    that you do not name are its metrics.

    \b
    Example:
      orch import csv wandb_export.csv --name last-year --params model,lr
    """
    from orchestrator.commands.upkeep.importing import store_import
    from orchestrator.importing.csv_runs import read_csv_runs

    names = [part.strip() for given in params for part in given.split(",") if part.strip()]
    for line in store_import(read_csv_runs(file, name or file.stem, names, seed, step), store):
        show(line)

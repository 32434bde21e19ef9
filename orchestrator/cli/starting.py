"""`orch new` and `orch schema`."""

from __future__ import annotations

import json
import shlex
from typing import Annotated

import typer


def new(
    name: Annotated[str, typer.Argument(help="The new grid's name; NAME.yaml is written.")],
    from_: Annotated[
        str | None,
        typer.Option("--from", metavar="BUNDLED", help="Copy this bundled grid instead."),
    ] = None,
) -> None:
    """Write a commented grid with a small workload, or a copy of a bundled grid.

    \b
    Examples:
      orch new my-study
      orch new digits --from quickstart
    """
    from orchestrator.grid.file.starter import write_new

    files = write_new(name, from_)
    typer.echo(f"Wrote {' and '.join(map(str, files))}. Run it with:")
    typer.echo(f"  orch submit {shlex.quote(str(files[0]))} --report")


def schema() -> None:
    """Print the JSON Schema of a grid file, for an editor's completion and checks.

    \b
    Example:
      orch schema > grid.schema.json
    """
    from orchestrator.grid.file.declaration import grid_schema

    typer.echo(json.dumps(grid_schema(), indent=2))

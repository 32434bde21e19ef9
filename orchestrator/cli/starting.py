"""`orch new`, `orch init` and `orch schema`."""

from __future__ import annotations

import json
import shlex
from pathlib import Path
from typing import Annotated

import typer


def new(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="The new grid is written to NAME.yaml.")
    ],
    from_: Annotated[
        str | None,
        typer.Option(
            "--from",
            metavar="BUNDLED",
            help="Copies a grid that comes with orch, such as quickstart or pacs.",
        ),
    ] = None,
) -> None:
    """Writes a grid and a small workload to start from.

    They run as they are. No file is overwritten.

    \b
    Examples:
      orch new study
      orch new digits --from quickstart
    """
    from orchestrator.grid.file.starter import write_new

    files = write_new(name, from_)
    typer.echo(f"Wrote {' and '.join(map(str, files))}. Run it with:")
    typer.echo(f"  orch submit {shlex.quote(str(files[0]))} --report")


def init(
    script: Annotated[Path, typer.Argument(metavar="SCRIPT", help="Your training script.")],
) -> None:
    """Writes a grid for a script that you already have.

    It suggests how to pass parameters, and where the script logs its numbers. The script is not
    run, and no file is overwritten.

    \b
    Example:
      orch init train.py
    """
    from orchestrator.grid.file.starter import write_for_script

    grid = write_for_script(script)
    typer.echo(f"Wrote {grid}. Add your axes, and run one trial with:")
    typer.echo(f"  orch try {shlex.quote(str(grid))}")


def schema() -> None:
    """Prints the grid file's JSON Schema, for an editor.

    To get completion and checks, save it and start your grid with this line:

    \b
      # yaml-language-server: $schema=grid.schema.json

    \b
    Example:
      orch schema > grid.schema.json
    """
    from orchestrator.grid.file.declaration import grid_schema

    typer.echo(json.dumps(grid_schema(), indent=2))

"""The arguments and flags that several commands share."""

from __future__ import annotations

from typing import Annotated

import typer

from orchestrator.request import Request

_GRID_HELP = "A grid file, or the name of a grid in the store. Default: the last one submitted."

GridArgument = Annotated[str | None, typer.Argument(metavar="[GRID]", help=_GRID_HELP)]
Store = Annotated[
    str,
    typer.Option(
        "--store", envvar="ORCH_STORE", metavar="STORE", help="A folder or s3://BUCKET/PREFIX."
    ),
]
Data = Annotated[
    str, typer.Option("--data", envvar="ORCH_DATA", metavar="DIR", help="The folder of datasets.")
]
Sets = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Replaces a top-level key or a parameter with a YAML value. A list makes an axis.",
    ),
]
Wheres = Annotated[
    list[str] | None,
    typer.Option("--where", metavar="KEY=VALUE", help="Keeps the cells that match."),
]
Json = Annotated[bool, typer.Option("--json", help="Prints one JSON object.")]
Select = Annotated[
    str | None,
    typer.Option(metavar="RULE", help="A selection rule's name, or max:METRIC or min:METRIC."),
]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="The most trials at a time.")]


def request(
    grid: str | None, store: str, data: str, sets: list[str] | None, wheres: list[str] | None
) -> Request:
    return Request(grid, store, data, tuple(sets or ()), tuple(wheres or ()))

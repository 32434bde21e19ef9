"""The arguments and flags that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable
from inspect import Parameter, Signature, signature
from typing import Annotated, Any

import typer

from orchestrator.request import DEFAULT_DATA, DEFAULT_STORE, Request

Command = Callable[..., None]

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
TrialId = Annotated[
    str | None, typer.Option("--trial", metavar="ID", help="One trial, by the start of its id.")
]
Workers = Annotated[int | None, typer.Option(min=1, metavar="N", help="The most trials at a time.")]

_COMMON = {
    "grid": (GridArgument, None),
    "store": (Store, DEFAULT_STORE),
    "data": (Data, DEFAULT_DATA),
    "sets": (Sets, None),
    "wheres": (Wheres, None),
}


def with_request(*only: str) -> Callable[[Command], Command]:
    """Gives a command the common flags, or only those named, in place of its `request`."""
    common = [
        Parameter(name, Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        for name, (annotation, default) in _COMMON.items()
        if name in only or not only
    ]

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_flags(**given: Any) -> None:
            grid, store, data, sets, wheres = (given.pop(n, d) for n, (_, d) in _COMMON.items())
            request = Request(grid, store, data, tuple(sets or ()), tuple(wheres or ()))
            command(request=request, **given)

        parameters = []
        for own in signature(command, eval_str=True).parameters.values():
            parameters += common if own.name == "request" else [own.replace(kind=own.KEYWORD_ONLY)]
        with_flags.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate

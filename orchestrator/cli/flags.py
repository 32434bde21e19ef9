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

GridArgument = Annotated[str | None, typer.Argument(metavar="GRID", help=_GRID_HELP)]
Store = Annotated[
    str,
    typer.Option(
        "--store",
        envvar="ORCH_STORE",
        metavar="STORE",
        help="Where results are kept: a folder, or s3://BUCKET/PREFIX.",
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
        help="Replaces a parameter or a key of the grid. A list, as in 'lr=[0.1, 0.01]', makes "
        "an axis. Can be repeated.",
    ),
]
Wheres = Annotated[
    list[str] | None,
    typer.Option(
        "--where",
        metavar="KEY=VALUE",
        help="Takes only the cells with this value, or with any in a list. Can be repeated.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Prints one JSON object.")]
Select = Annotated[
    str | None,
    typer.Option(
        metavar="RULE",
        help="Which step of each trial counts: max:METRIC, min:METRIC, last, or a rule of the "
        "workload. Default: the grid's `select`.",
    ),
]
TrialId = Annotated[
    str | None,
    typer.Option("--trial", metavar="ID", help="Names one trial by its id, or the start of it."),
]
Workers = Annotated[
    int | None,
    typer.Option(
        min=1, metavar="N", help="Runs at most N trials at a time. Default: as many as fit."
    ),
]
Gpus = Annotated[
    str | None,
    typer.Option(
        metavar="0,1",
        help="Uses exactly these GPUs of this machine, busy or not. Default: those on which "
        "nobody else computes.",
    ),
]

SlurmKeys = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY=VALUE,...",
        help="Runs each worker as a Slurm job. `jobs` is the most jobs at a time (default: 10), "
        "and the other keys are long options of sbatch.",
    ),
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Goes ahead without asking.")]


def joined(keys: list[str] | None) -> str | None:
    """The keys of all `--slurm` flags together."""
    return ",".join(keys) if keys else None


def output(about: str) -> Any:
    """The flag that names the file to write."""
    return typer.Option("--output", "-o", metavar="FILE", help=about)


_COMMON = {
    "grid": (GridArgument, None),
    "store": (Store, DEFAULT_STORE),
    "data": (Data, DEFAULT_DATA),
    "sets": (Sets, None),
    "wheres": (Wheres, None),
}


def with_request(*only: str, follows_run: bool = False) -> Callable[[Command], Command]:
    """Gives a command the common flags, or only those named, in place of its `request`.

    A command that `follows_run` is led to a search of `orch tune` too.
    """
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
            if follows_run:
                from orchestrator.planning.lookup.followed_grid import running_or_search

                request = running_or_search(request)
            command(request=request, **given)

        own = signature(command, eval_str=True).parameters.values()
        parameters = [p.replace(kind=p.KEYWORD_ONLY) for p in own if p.name != "request"] + common
        with_flags.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        with_flags.__annotations__ = {each.name: each.annotation for each in parameters}
        return with_flags

    return decorate

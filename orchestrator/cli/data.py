"""`orch data`: fetches and verifies the datasets of the built-in workloads."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.cli import flags
from orchestrator.errors import InputError, OrchError
from orchestrator.request import DEFAULT_DATA
from orchestrator.terminal import columns, show

app = typer.Typer(
    help="Downloads or checks a dataset of the built-in workloads.", no_args_is_help=True
)


@app.command()
def get(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="mnist, cifar10, or a dataset as a grid names it.")
    ],
    origins: Annotated[
        list[str] | None,
        typer.Option(
            "--from",
            metavar="FILE_OR_URL",
            help="Uses this in place of the published address: a zip or tar archive with the "
            "dataset at most three folders down, a single published file, a folder to copy, or "
            "a mirror's address that ends in /. Can be repeated.",
        ),
    ] = None,
    data: flags.Data = DEFAULT_DATA,
) -> None:
    """Downloads and unpacks a dataset.

    After an interruption, the same command resumes from .downloads in the data folder. A dataset is
    moved into place only when it is whole (DomainNet a file at a time), and nothing that is already
    there is replaced. An archive with a path that leads out of its folder is refused, and so is a
    tar archive with links.

    \b
    Examples:
      orch data get mnist
      orch data get pacs --from ~/Downloads/PACS.zip
      orch data get domainnet --from real.zip --from sketch.zip
    """
    with _working() as progress:
        outcome = _catalog().get(name, Path(data), origins or [], progress)
    typer.echo(outcome)


@app.command()
def check(
    name: Annotated[str, typer.Argument(metavar="NAME", help="A dataset as a grid names it.")],
    data: flags.Data = DEFAULT_DATA,
) -> None:
    """Counts a dataset's images, and names every unreadable file.

    \b
    Examples:
      orch data check pacs
      orch data check folder:mine --data /datasets
    """
    with _working() as progress:
        inventory = _catalog().check(name, Path(data), progress)
    show(_counts_table(inventory.classes, inventory.counts))
    if inventory.problems:
        raise InputError("\n".join([f"{name} cannot be used as it is:", *inventory.problems]))
    typer.echo(f"All {sum(map(sum, inventory.counts.values())):,} images are readable.")


def _counts_table(classes: list[str], counts: dict[str, list[int]]) -> str:
    rows: list[Sequence[object]] = [
        ["class", *counts],
        *zip(classes, *counts.values(), strict=True),
    ]
    rows.append(["total", *map(sum, counts.values())])
    return columns([list(map(str, row)) for row in rows])


def _catalog() -> Any:
    from importlib.metadata import entry_points

    return entry_points(group="orch.data")["images"].load()


@contextmanager
def _working() -> Iterator[Callable[[str, int, int | None], None]]:
    """Shows progress on standard error, and gives the catalog's errors their exit codes."""
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
        console=console,
        disable=not console.is_terminal,
    )
    tasks: dict[str, progress.TaskID] = {}

    def advance(task: str, done: int, total: int | None) -> None:
        if task not in tasks:
            tasks[task] = bars.add_task(task, total=total)
            if bars.disable:
                typer.echo(task, err=True)
        bars.update(tasks[task], completed=done)

    try:
        with bars:
            yield advance
    except (ValueError, FileNotFoundError) as error:
        raise InputError(str(error)) from error
    except OSError as error:
        raise OrchError(str(error)) from error

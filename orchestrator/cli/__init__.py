"""The `orch` command: parse, call, print.

Commands import what they need when they run, so that `--help` answers at once.
"""

from __future__ import annotations

import io
import os
import sys
from typing import Annotated

import typer

from orchestrator.cli import data, publishing, running, showing, starting, tuning, upkeep, watching
from orchestrator.cli.by_task import ByTask
from orchestrator.errors import Interrupted, OrchError
from orchestrator.terminal import say, warnings_said

app = typer.Typer(
    cls=ByTask,
    help="Runs a grid of experiments, stores the results, and reports them with confidence "
    "intervals.\n\nTo start, run `orch new study` and then `orch submit study.yaml --report`.",
    epilog="`orch COMMAND --help` explains a command, with examples.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command()(running.submit)
app.command()(running.plan)
app.command()(watching.status)
app.command()(watching.logs)
app.command()(watching.watch)
app.command()(running.cancel)
app.command()(running.stop)
app.command()(publishing.report)
app.command()(publishing.export)
app.command()(showing.show)
app.command()(showing.diff)
app.command("try")(running.try_)
app.command()(tuning.tune)
app.command()(upkeep.ls)
app.command()(upkeep.rm)
app.command()(upkeep.gc)
app.command()(upkeep.merge)
app.command()(upkeep.bundle)
app.command()(starting.new)
app.command()(starting.init)
app.command()(starting.schema)
app.add_typer(data.app, name="data")
app.add_typer(upkeep.import_app, name="import")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib import metadata

        print("orch", metadata.version("orch"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A batch job's locale may lack ± or a letter of the user's own.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings_said():
            app(prog_name="orch")
    except OrchError as error:
        say(str(error) if isinstance(error, Interrupted) else f"error: {error}")
        sys.exit(error.exit_code)
    except BrokenPipeError:
        # As in `orch logs | head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())

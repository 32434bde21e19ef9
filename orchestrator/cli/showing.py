"""The command that leads from a row of results to its trial."""

from __future__ import annotations

import json
from typing import Annotated, Literal

import typer

from orchestrator import terminal
from orchestrator.cli import flags
from orchestrator.errors import InputError
from orchestrator.request import Request


@flags.with_request()
def show(
    request: Request,
    best: Annotated[
        bool, typer.Option("--best", help="The best seed of the best setting.")
    ] = False,
    trial: flags.TrialId = None,
    select: flags.Select = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="What --best ranks by. Default: the report's."),
    ] = None,
    better: Annotated[
        Literal["lower", "higher"] | None, typer.Option(help="Which way that metric is better.")
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Prints one trial's parameters, metrics, folder and kept model, and how to redo it.

    \b
    Examples:
      orch show --best --metric val_loss --better lower
      orch show pacs --where N=80 --where seed=0
      orch show --trial 3fa9c1 --json
    """
    from orchestrator.commands.show import choosing
    from orchestrator.commands.show.facts import trial_facts
    from orchestrator.commands.show.text import trial_text
    from orchestrator.store.opening import open_store

    if trial is not None and (best or request.wheres):
        raise InputError("--trial names one trial already, so leave out --best and --where")
    if (metric or better) and not best:
        raise InputError("--metric and --better say what is best, so add --best")
    files = open_store(request.store)
    if best:
        choice = choosing.best(files, request, select, metric, better)
    elif trial is not None:
        choice = choosing.by_id(files, request, trial)
    else:
        choice = choosing.by_filter(files, request)
    facts = trial_facts(files, request, choice, select)
    # JSON has no NaN or Infinity, so they become text.
    strict = json.loads(json.dumps(facts), parse_constant=str)
    terminal.show(json.dumps(strict) if as_json else trial_text(facts))

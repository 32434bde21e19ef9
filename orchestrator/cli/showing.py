"""The commands that lead from results to their trials and files."""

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
        bool, typer.Option("--best", help="Takes the best seed of the best setting.")
    ] = False,
    trial: flags.TrialId = None,
    select: flags.Select = None,
    metric: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The metric for --best. Default: the report's."),
    ] = None,
    better: Annotated[
        Literal["lower", "higher"] | None,
        typer.Option(help="Says which values of that metric are better."),
    ] = None,
    as_json: flags.Json = False,
) -> None:
    """Shows one trial, such as the best, and where its files are.

    It prints the trial's parameters, metrics, folder and kept model, and the command that redoes
    it.

    \b
    Examples:
      orch show --best --metric val_loss --better lower
      orch show study --where lr=0.1 --where seed=0
      orch show --trial 3fa9c1 --json
    """
    from orchestrator.commands.show import choosing
    from orchestrator.commands.show.facts import trial_facts
    from orchestrator.commands.show.trial_text import trial_text
    from orchestrator.planning.lookup.followed_grid import mention_searches
    from orchestrator.store.opening import open_store

    if trial is not None and (best or request.wheres):
        raise InputError("--trial names one trial already, so leave out --best and --where")
    if (metric or better) and not best:
        raise InputError("--metric and --better say what is best, so add --best")
    mention_searches(request.store)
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


@flags.with_request()
def diff(request: Request) -> None:
    """Shows how the files that stale results read have changed since.

    \b
    Examples:
      orch diff
      orch diff study --where model=small
    """
    from orchestrator.commands.diff import diff_text

    terminal.show(diff_text(request))

"""Warnings about a command that can run, but will hardly get or give what was meant."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from itertools import pairwise

import polars as pl

from orchestrator.description import PARAM
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.command import Command
from orchestrator.grid.workload.loading import Workload


def command_warnings(grid: Grid, workload: Workload, cells: pl.DataFrame) -> Iterator[str]:
    command = workload.command
    if command is None:
        return
    if not workload.takes_seed and len(grid.seeds) > 1:
        yield f"{grid.place}: the command has no {{seed}}, so every seed runs it alike"
    code = b"".join(file.read_bytes() for file in workload.files[:1])
    for before, word in pairwise(command.template):
        # `layers={layers}` is left alone: Hydra reads null and lists so.
        bare = re.fullmatch(r"(?:(-[\w.-]+)=)?\{([\w./-]+)\}", word)
        if bare and PARAM + bare[2] in cells:
            flag = bare[1] or (before if before.startswith("-") else None)
            if advice := _advice(bare[2], flag, cells[PARAM + bare[2]], code):
                yield f"{grid.place}: {advice}"
    yield from _shared_logs(grid, command, cells)


def _advice(name: str, flag: str | None, column: pl.Series, code: bytes) -> str | None:
    texts = column.unique().cast(pl.String).drop_nulls().sort()
    option = f"{{--{name}}}"
    if flag is not None:
        renamed = f", and call the parameter {flag[2:]}" if flag != f"--{name}" else ""
        in_place = f"{{{flag}}} in place of {flag} {{{name}}}{renamed}"
        option = in_place if flag.startswith("--") else option
    lists = texts.filter(texts.str.starts_with("["))
    if len(lists):
        return (
            f"{{{name}}} gives the one argument {lists[0]}. For a list's items as separate "
            f"arguments, write {{*{name}}}, or {option}"
        )
    if "null" in texts:
        return f'{{{name}}} gives the text "null". To leave the option out there, write {option}'
    if flag is None and json.dumps("") in texts:
        return (
            f"{{{name}}} gives an empty argument. For a switch, write {option} and give it the "
            "values true and false"
        )
    switch = rb"""["']%b["'][^)]*store_(true|false)""" % re.escape(flag or "").encode()
    if flag and ("true" in texts or "false" in texts) and re.search(switch, code):
        return f"the script's {flag} takes no value. Write {option}"
    return None


def _shared_logs(grid: Grid, command: Command, cells: pl.DataFrame) -> Iterator[str]:
    for source in command.sources:
        apart = command.uses("dir", [source.where]) or (
            command.in_own_folder and not source.where.startswith(("/", "~", "{here}"))
        )
        if not source.is_files or apart:
            continue
        names = (name if name == "seed" else PARAM + name for name in command.named_by(source))
        paths = cells.select("role", *(name for name in names if name in cells)).n_unique()
        if paths < cells["trial"].n_unique():
            yield (
                f"{grid.places['metrics']}: several trials read {source.where}, so those that run "
                "at once get each other's metrics. Add `workdir: trial`, or have the script write "
                "to {dir}"
            )

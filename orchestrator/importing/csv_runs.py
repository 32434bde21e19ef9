"""From a table with a row for each run, or for each step of a run, to a grid."""

from __future__ import annotations

import contextlib
import json
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.csv_table import WANDB_COLUMNS, Line, Table, TableError, read_table
from orchestrator.description import PARAM, Description, WorkloadDescription, encode
from orchestrator.errors import InputError
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.importing.imported import ImportedGrid, cell_frame, content_id
from orchestrator.metric_log.log import MetricLog
from orchestrator.metric_log.rows import Row, Value, counter_among, same_value
from orchestrator.results import METRIC_COLUMNS
from orchestrator.trial import Params

_WORKLOAD = WorkloadDescription(name="csv", version="1")
_UNFINISHED = "Unfinished runs, which count as pending and are left out"
_REPEATED = "Rows that repeat another, which count once"


@dataclass(frozen=True)
class _Columns:
    """What each of the table's columns is for."""

    params: dict[str, str]
    """By the name that the user gave."""
    seed: str | None
    step: str | None
    metrics: list[str]


@dataclass
class _Run:
    params: Params
    seed: int
    rows: dict[int | None, dict[str, Value]] = field(default_factory=dict)
    """By step. Empty if the run did not finish."""
    lines: dict[int | None, Line] = field(default_factory=dict)
    """The first that gave each step."""


def read_csv_runs(
    path: Path, name: str, params: Sequence[str], seed: str | None = None, step: str | None = None
) -> ImportedGrid:
    """`params`, `seed` and `step` name columns. The others are metrics."""
    counts: Counter[str] = Counter()
    left_out: list[str] = []
    try:
        table = read_table(path, [*params, seed or "seed", *filter(None, [step])])
        columns = _columns(table, params, seed, step)
        runs = _runs(table, columns, counts, left_out)
    except TableError as error:
        raise InputError(f"{path}: {error}.") from None

    rows, metrics = [], []
    for run in runs:
        log = MetricLog()
        log.replace([Row(at, run.rows[at]) for at in sorted(run.rows, key=lambda at: at or 0)])
        values = [(key.step, key.name, value) for key, value in log.values.items()]
        cell = content_id([_WORKLOAD.name, run.params, run.seed, values])
        row = {"cell": cell, "trial": cell, "group": content_id(run.params), "seed": run.seed}
        rows.append(row | {"role": "cell"} | {PARAM + n: encode(v) for n, v in run.params.items()})
        metrics += [
            (cell, at, metric, *((None, value) if isinstance(value, str) else (value, None)))
            for at, metric, value in values
        ]
    cells = cell_frame(rows)
    description = Description(
        name=name,
        workload=_WORKLOAD,
        summary=f"Runs imported from {path.name}",
        axes=tuple(n for n in params if PARAM + n in cells and cells[PARAM + n].n_unique() > 1),
        notes=tuple(f"{what}: {count:,}." for what, count in counts.items()),
    )
    frame = pl.DataFrame(metrics, schema=METRIC_COLUMNS, orient="row")
    return ImportedGrid(description, cells, frame, tuple(left_out))


def _columns(table: Table, params: Sequence[str], seed: str | None, step: str | None) -> _Columns:
    def find(name: str, flag: str) -> str:
        if (column := table.column(name)) is None:
            listed = ", ".join(table.columns[:40])
            hint = did_you_mean(name, table.columns)
            raise TableError(f'it has no column "{name}" for {flag}{hint} It has {listed}')
        return column

    named = {name: find(name, "--params") for name in params}
    seed = find(seed, "--seed") if seed else table.column("seed")
    step = step and find(step, "--step")
    if seed in named.values():
        raise TableError(f"{seed} is the seed, so leave it out of --params")
    used = [*named.values(), *filter(None, [seed, step])]
    if len(set(used)) < len(used):
        raise TableError(f"the column {Counter(used).most_common(1)[0][0]} is named twice")
    if table.is_wandb_export:
        # A run's name stays, as text, so that it can be found again.
        used += [table.column(name) or "" for name in WANDB_COLUMNS if name != "Name"]
        used += [column for column in table.columns if column.startswith("_")]
    return _Columns(named, seed, step, [column for column in table.columns if column not in used])


def _runs(table: Table, columns: _Columns, counts: Counter[str], left_out: list[str]) -> list[_Run]:
    numeric = set(filter(table.holds_numbers, columns.metrics))
    if table.is_wandb_export:
        numeric.discard(table.column("Name") or "")
    if not numeric:
        raise TableError("no column is left that holds numbers, to be a metric")
    for line in table.lines:
        if table.sums_up_seeds(line, columns.seed):
            left_out.append(f'line {line.number}: "{line.cells[columns.seed or ""]}" is no seed')
    table = replace(
        table, lines=[x for x in table.lines if not table.sums_up_seeds(x, columns.seed)]
    )
    for column in numeric:
        _refuse_two_units(table, column)
    settings = {name: _values(table, c, numeric, counts) for name, c in columns.params.items()}
    runs: dict[str, _Run] = {}
    for line, seed in zip(table.lines, _seeds(table, columns.seed), strict=True):
        cells = line.cells
        values: dict[str, Value] = {n: cells[n] for n in columns.metrics if n in cells}
        values |= {name: _metric(table, line, name) for name in values if name in numeric}
        state = table.unfinished(line)
        why = f"its state is {state}" if state else None
        if why is None and numeric.isdisjoint(values):
            why = "it has no numbers"
        if why is not None:
            left_out.append(f"line {line.number}: {why}")
        if seed is None:
            if why is None:
                raise TableError(f"line {line.number} has no {columns.seed}")
            continue
        params = {n: settings[n][cells[c]] for n, c in columns.params.items() if c in cells}
        run = runs.setdefault(encode([params, seed]), _Run(params, seed))
        if why is None:
            step = _step(table, line, columns.step)
            if not _add(run, step, values, line, columns):
                counts[_REPEATED] += 1
    if unfinished := sum(not run.rows for run in runs.values()):
        counts[_UNFINISHED] = unfinished
    if unfinished == len(runs):
        raise TableError("it holds no finished run")
    return list(runs.values())


def _values(table: Table, column: str, metrics: set[str], counts: Counter[str]) -> dict[str, Any]:
    """A parameter's value for each text in its column. `Adam` and `adam` are one setting."""
    lines = {line.cells[column]: line for line in table.lines if column in line.cells}
    has_lists = table.has_lists(column, metrics)
    commonest: dict[str, str] = {}
    values = {}
    for text, count in Counter(line.cells.get(column) for line in table.lines).most_common():
        if text is None:
            continue
        key = unicodedata.normalize("NFKC", text).casefold().rstrip(".") or text
        usual = commonest.setdefault(key, text)
        if text != usual:
            counts[f'Rows whose {column} "{text}" was read as "{usual}"'] += count
        is_list = has_lists and "," in usual and not usual.startswith(("[", "{"))
        values[text] = usual if is_list else _parameter(table, lines[usual], column)
        if re.fullmatch(r"\d+\.\d*[1-9]0+", text) and text.rstrip("0") in lines:
            raise TableError(
                f"{column} holds both {text} and {text.rstrip('0')}. Write them alike if they are "
                "one number, and put a letter before each if they are versions"
            )
    return values


def _refuse_two_units(table: Table, column: str) -> None:
    lines = [line for line in table.lines if column in line.cells]
    if any("%" in line.cells[column] for line in lines):
        for line in lines:
            if "%" not in line.cells[column] and (table.number(line, column) or 0) > 1:
                raise TableError(
                    f"line {line.number}: {line.cells[column]} has no %, unlike other values of "
                    f"{column}. Write them all in one way"
                )


def _add(
    run: _Run, step: int | None, values: dict[str, Value], line: Line, columns: _Columns
) -> bool:
    """Returns whether the line said anything new."""
    known, first = run.rows.setdefault(step, {}), run.lines.setdefault(step, line)
    differing = [n for n in values if n in known and not same_value(known[n], values[n])]
    if differing:
        advice = ["If a column tells them apart, add it to --params"]
        if columns.step is None and (counter := counter_among(columns.metrics)):
            advice.append(f"If they are steps of one run, give --step {counter}")
        if columns.seed is None:
            advice.append("If they are repeats, give --seed with a column that names each")
        else:
            advice.append("If one was run again, delete the other")
        same = "parameters" + (" and seed" if columns.seed else "")
        raise TableError(
            f"lines {first.number} and {line.number} have the same {same}"
            f"{'' if step is None else f' at step {step}'}, and differ in "
            f"{', '.join(differing[:8])}. {'. '.join(advice)}"
        )
    is_new = not known.keys() >= values.keys()
    known |= values
    return is_new


def _metric(table: Table, line: Line, column: str) -> float:
    number = table.number(line, column)
    if number is None:
        raise TableError(
            f'line {line.number}: "{line.cells[column]}" is no number, as the rest of the column '
            f"{column} is. Correct it, empty it, or name the column in --params"
        )
    return number


def _parameter(table: Table, line: Line, column: str) -> Any:
    text = line.cells[column]
    if re.fullmatch(r"#[A-Z/0]+[!?]", text):
        raise TableError(f"line {line.number}: {column} holds a spreadsheet's error, {text}")
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    if text.startswith(("[", "{")):
        with contextlib.suppress(ValueError):
            return json.loads(text)
    if re.fullmatch(r"-?\d+", text):
        # Exactly, however long, and 007 is a name.
        return text if re.match(r"-?0\d", text) or len(text) > 100 else int(text)
    number = table.number(line, column)
    if number is None or not math.isfinite(number):
        return text
    return int(number) if number.is_integer() else number


def _step(table: Table, line: Line, column: str | None) -> int | None:
    if column is None or column not in line.cells:
        return None
    step = _whole_number(table, line, column)
    if step is None:
        raise TableError(f'line {line.number}: the step "{line.cells[column]}" is no whole number')
    return step


def _seeds(table: Table, column: str | None) -> Iterator[int | None]:
    """Seeds that are not all whole numbers, such as runs' names, are numbered in sorted order."""
    if column is None:
        return iter([0] * len(table.lines))
    texts = {line.cells[column]: line for line in table.lines if column in line.cells}
    seeds = {text: _whole_number(table, line, column) for text, line in texts.items()}
    if None in seeds.values():
        seeds = {text: index for index, text in enumerate(sorted(texts))}
    return (seeds.get(line.cells.get(column, "")) for line in table.lines)


def _whole_number(table: Table, line: Line, column: str) -> int | None:
    number = table.number(line, column)
    return (
        int(number) if number is not None and number.is_integer() and abs(number) < 2**53 else None
    )

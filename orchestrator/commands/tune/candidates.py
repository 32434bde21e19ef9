"""A grid's draws at its first seed, sorted into the settings that are tuned apart."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from orchestrator.description import PARAM, encode, param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.binding import Binder
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.cells.filters import matching
from orchestrator.grid.cells.ids import is_within
from orchestrator.grid.file.document import parse_flag
from orchestrator.grid.file.keys.cases import size
from orchestrator.grid.file.spec import Case, Grid, Setting
from orchestrator.grid.mistakes import Mistakes
from orchestrator.grid.values.node import Node
from orchestrator.grid.workload.loading import load_workload
from orchestrator.terminal import settings

MOST_COMBINATIONS = 2000


@dataclass(frozen=True)
class Combination:
    """One value of each of a case's parameters, as the grid spells them."""

    case: Case
    values: dict[str, Node]


@dataclass(frozen=True)
class Candidate:
    trial: str
    draw: int
    drawn: str
    """Its searched parameters, in words."""


@dataclass(frozen=True)
class Contest:
    """The candidates for one training setting, whatever it is evaluated on."""

    label: str
    candidates: tuple[Candidate, ...]
    combinations: tuple[int, ...]


def combinations_of(grid: Grid) -> list[Combination]:
    binder = Binder(grid, load_workload(grid), Mistakes())
    cases = list(map(binder.with_flags, grid.cases))
    count = sum(math.prod(map(size, case.settings.values())) for case in cases)
    if count > MOST_COMBINATIONS:
        raise InputError(
            f"{grid.path.name}: its axes have {count:,} combinations, and the limit for tuning is "
            f"{MOST_COMBINATIONS:,}; narrow them with --set"
        )
    return [
        Combination(case, dict(zip(case.settings, values, strict=True)))
        for case in cases
        for values in itertools.product(*(_nodes(each) for each in case.settings.values()))
    ]


def _nodes(setting: Setting) -> list[Node]:
    return [v if isinstance(v, Node) else Node(v, setting.place) for v in setting.values]


def at_first_seed(grid: Grid) -> Grid:
    """The grid whose trials are the candidates."""
    return replace(
        grid,
        exclude=tuple(node for node in grid.exclude if "seed" not in node.value),
        seeds=(grid.seeds[0],),
        adaptive=None,
        leave_one_out=False,
        execution=replace(grid.execution, keep_models=False),
        views=(),
    )


def numbered(grid: Grid, combinations: Sequence[Combination]) -> Grid:
    """The grid at its first seed, with a case for each combination, labelled by its number.

    `resolve` may change any value, so only a label leads from a cell back to what the grid said.
    """
    grid = at_first_seed(grid)

    def numbers(wanted: Node) -> Node:
        labels = [encode(each.case.label) for each in combinations]
        found = matching(wanted, labels)
        nodes = [Node(str(n), wanted.place) for n, label in enumerate(labels) if label in found]
        return Node(nodes, wanted.place)

    def where(text: str) -> str:
        name, node = parse_flag("--where", text, Mistakes())
        return f"case={json.dumps(numbers(node).plain())}" if name == "case" else text

    def entry(node: Node) -> Node:
        if "case" not in node.value:
            return node
        return replace(node, value=node.value | {"case": numbers(node.value["case"])})

    def case(number: int, combination: Combination) -> Case:
        values = combination.values.items()
        fixed = {name: Setting((node,), node.place) for name, node in values}
        return replace(combination.case, settings=fixed, label=str(number))

    return replace(
        grid,
        cases=tuple(itertools.starmap(case, enumerate(combinations))),
        wheres=tuple(map(where, grid.wheres)),
        exclude=tuple(map(entry, grid.exclude)),
    )


def _drawn(row: Mapping[str, Any], columns: Sequence[str]) -> str:
    return settings({name: row[name] for name in columns}) or "the defaults"


def contests_of(expansion: Expansion, combinations: Sequence[Combination]) -> list[Contest]:
    """Of a `numbered` grid. A setting without a search is a contest of one."""
    grid = expansion.description
    cells = expansion.cells.filter(pl.col("role") == "cell").with_columns(
        setting=pl.col("trial").first().over("group"),
        number=pl.col("case").cast(pl.String).cast(pl.Int64),
    )
    firsts = cells.unique("setting", keep="first", maintain_order=True)
    searched = [name for name in param_names(cells) if is_within(name, grid.searched)]
    fixed = (
        n for n in param_names(cells) if not is_within(n, [*searched, *grid.workload.eval_only])
    )
    telling = [name for name in fixed if firsts[PARAM + name].n_unique() > 1]
    contests = []
    for own in cells.partition_by("setting"):
        trials = own.unique("trial", keep="first", maintain_order=True)
        numbers = tuple(own["number"].unique(maintain_order=True))
        case = combinations[numbers[0]].case
        drawn = [PARAM + name for name in searched if is_within(name, [*case.spaces])]
        candidates = tuple(
            Candidate(row["trial"], row["draw"] or 0, _drawn(row, drawn))
            for row in trials.iter_rows(named=True)
        )
        setting = settings({name: own[PARAM + name][0] for name in telling})
        contests.append(Contest(f"{case.label or ''} {setting}".strip(), candidates, numbers))
    return contests

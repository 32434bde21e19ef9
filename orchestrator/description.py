"""A grid as the store keeps it: enough to read its results without the workload's code.

A grid is a `Description`, saved as JSON, and a table of cells. Both are part of the store's format,
so a field that is added needs a default.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from orchestrator.keys import Form, key
from orchestrator.trial import Metric, Rule

PARAM = "param."
"""The prefix of a parameter's column in the table of cells.

The column is Categorical and holds `encode(value)`, or null where the cell ignores the parameter.
JSON text lets one column hold 15, "sketch" and [0, 30].
"""

FROM_PYTHON = "# Given from Python.\n"
"""The first line of a grid that is no file, whose line numbers would mean nothing."""

CELL_COLUMNS: dict[str, pl.DataType] = {
    "cell": pl.String(),
    "trial": pl.String(),
    # Shared by the cells that differ only in seed, draw and searched parameters.
    "group": pl.String(),
    "seed": pl.Int64(),
    "case": pl.Categorical(),
    "draw": pl.Int64(),
    # "cell": asked for by the grid, and listed once. "extra": a leave-one-out run, listed once for
    # each cell that it serves. "prerequisite": a trial that others need, listed once.
    "role": pl.Categorical(),
    "extra_for": pl.String(),
    # A JSON object from a prerequisite's name to its trial's id, or from an input's name to its key
    # (see `grid.cells.input_keys`); null without any.
    "needs": pl.Categorical(),
    # The fingerprints of a built-in workload's revisions, and of the data as the workload's hook
    # gives it. Each is empty where there is none, and `data` is null where it is not known.
    "code": pl.Categorical(),
    "data": pl.Categorical(),
    "cost": pl.Float64(),
    "note": pl.Categorical(),
}


def encode(value: Any) -> str:
    """A parameter value's canonical text. Ids are hashes of it, so it must never change."""
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def param_names(cells: pl.DataFrame) -> list[str]:
    return [column.removeprefix(PARAM) for column in cells.columns if column.startswith(PARAM)]


Better = Literal["lower", "higher"]

_FROM_AXES = "Chosen from the axes"
_AMOUNTS = {"type": "object", "additionalProperties": {"type": "number", "exclusiveMinimum": 0}}


def _predictions(node: Any) -> tuple[dict[str, float], ...]:
    """Reads the view key `predict`."""
    entries = [item.plain() for item in node.items()]
    for entry in entries:
        values = entry.values() if isinstance(entry, dict) else ()
        if not values or not all(type(v) in (int, float) and 0 < v < 1e300 for v in values):
            raise ValueError("expected numbers above zero by name, such as {flops: 1e23}")
    return tuple({name: float(value) for name, value in entry.items()} for entry in entries)


@dataclass(frozen=True)
class View:
    """One entry of the grid key `report`. The values of `where` and `baseline` are encoded."""

    kind: Literal[
        "curve",
        "table",
        "heatmap",
        "surface",
        "forest",
        "best",
        "effects",
        "training",
        "points",
        "pareto",
        "law",
    ] = key("curve", "One of the kinds above.")
    title: str | None = key(None, "The heading.", shown="The metric and axes")
    x: str | None = key(None, "The parameter, `case` or metric along the x axis.", shown=_FROM_AXES)
    y: str | None = key(
        None,
        "The metric, or in a table a list of them. Of text, a table gives the commonest value.",
        str | tuple[str, ...] | None,
        shown="See below",
    )
    color: str | None = key(None, "The parameter whose values each get a curve.", shown=_FROM_AXES)
    facet: tuple[str, ...] = key(
        (), "Parameters that make panels.", shown="A further axis of up to 6 values"
    )
    rows: str | tuple[str, ...] | None = key(None, "The same as `color`. A table takes a list too.")
    columns: str | None = key(None, "The same as `x`.")
    average: bool = key(False, "Adds a table's average over its columns, taken within each seed.")
    average_over: tuple[str, ...] = key(
        (), "Parameters to average over within each seed, such as each dataset's targets."
    )
    percent: bool = key(False, "Shows `y` times 100. `goal` and `tolerance` stay in its own units.")
    digits: int | None = key(
        None, "A table's decimals.", least=0, shown="What the intervals warrant; 1 with `percent`"
    )
    spread: Literal["ci", "se", "sd"] = key(
        "ci",
        "A table's ±: half the 95% interval (`ci`), standard error (`se`) or deviation (`sd`).",
    )
    uncertainty: Literal["all", "seeds"] = key(
        "all",
        "`seeds` leaves [the test set](statistics.md#the-test-set) out of intervals and verdicts.",
    )
    where: dict[str, tuple[str, ...]] = key(
        {}, "The values to keep, as in `{target: [15, 90]}`.", Form({"type": "object"}), shown="All"
    )
    baseline: dict[str, str] = key(
        {},
        "One parameter and value. Adds a forest plot to a view of any kind.",
        Form({"type": "object", "maxProperties": 1}),
        shown="For `forest`, the first value of the first axis of names",
    )
    better: Better | None = key(
        None,
        "`lower` or `higher`, or by metric, as in `{loss: lower}`. Without it, nothing is bold.",
        Better | dict[str, Better] | None,
        shown="What the workload or `select` says",
    )
    tolerance: float = key(0.02, "A curve is flat if all its differences lie within this.", least=0)
    goal: float | None = key(
        None,
        "A value of `y`. The findings say how much of `x` it takes, by the fitted law.",
    )
    over: tuple[str, ...] = key(
        (), "A `law`'s amounts, which are parameters or metrics.", shown="Two axes of sizes"
    )
    predict: tuple[dict[str, float], ...] = key(
        (),
        "For a `law`: a value of each amount, or a budget such as `{flops: 1e23}`. Or a list.",
        Form({"anyOf": [_AMOUNTS, {"type": "array", "items": _AMOUNTS}]}, _predictions),
    )
    log_x: bool | None = key(
        None,
        "A logarithmic x axis, unless a position is zero or less.",
        shown="If it spreads the values more evenly",
    )
    log_y: bool | None = key(
        None,
        "A logarithmic y axis, unless a mean is zero or less.",
        shown="If the means span two decades",
    )
    published: str | None = key(
        None, "A CSV file of values to draw beside yours, relative to the grid's folder."
    )
    beside: str | None = key(
        None, "Another grid in the store, whose metrics go beside cells with the same parameters."
    )
    include: tuple[str, ...] = key(
        (), "Other grids in the store, whose groups join this view along an axis `grid`."
    )
    labels: dict[str, str] = key({}, "Adds to the grid's [`labels`](#labels), for all views.")
    more_y: tuple[str, ...] = ()
    """The metrics after the first, where `y` was a list."""
    better_by_metric: dict[str, Better] = field(default_factory=dict)
    """Where `better` was a mapping."""

    def __post_init__(self) -> None:
        written: dict[str, Any] = vars(self)
        if isinstance(written["y"], tuple):
            first, *others = dict.fromkeys(written["y"]) or [None]
            written.update(y=first, more_y=tuple(others))
        if isinstance(written["better"], dict):
            written.update(better=None, better_by_metric=written["better"])

    @property
    def metrics(self) -> tuple[str, ...]:
        """All that `y` names."""
        return (self.y, *self.more_y) if self.y else ()

    @property
    def across(self) -> str | None:
        return self.columns or self.x

    @property
    def down(self) -> tuple[str, ...]:
        names = self.rows or self.color or ()
        return (names,) if isinstance(names, str) else names

    @property
    def shown(self) -> tuple[str, ...]:
        return (*filter(None, [self.across]), *self.down, *self.facet)


@dataclass(frozen=True)
class AdaptiveSeeds:
    """The mapping form of the grid key `seeds`."""

    min: int
    max: int
    half_width: float | None = None
    metric: str | None = None
    until: Literal["decided"] | None = None
    """Takes the place of `half_width` and `metric`."""


@dataclass(frozen=True)
class Derived:
    """One entry of the grid key `derived`."""

    name: str
    text: str
    source: str
    """With `line`, where it stands, since only results can show that it names nothing."""
    line: int


@dataclass(frozen=True)
class WorkloadDescription:
    name: str
    version: str
    eval_only: tuple[str, ...] = ()
    metrics: dict[str, Metric] = field(default_factory=dict)
    rules: dict[str, Rule] = field(default_factory=dict)
    default_rules: tuple[str, ...] = ()
    files: tuple[str, ...] = ()
    """Where its code starts, as absolute paths."""
    code: str = ""
    """The fingerprint of those files and what they import, which may decide its cells."""
    has_revisions: bool | None = None
    """Whether declared revisions stand for its source. An earlier release did not say."""


@dataclass(frozen=True)
class Need:
    """An input, and the saved submit of the earlier stage that it comes from."""

    name: str
    grid: str
    sets: tuple[str, ...] = ()
    wheres: tuple[str, ...] = ()


@dataclass(frozen=True)
class Description:
    name: str
    workload: WorkloadDescription
    summary: str = ""
    """The grid key `description`."""
    path: str | None = None
    """The grid file's absolute path. An import has none, nor a merged grid that is not here."""
    text: str = ""
    sets: tuple[str, ...] = ()
    wheres: tuple[str, ...] = ()
    axes: tuple[str, ...] = ()
    """The parameters that the grid itself varies, in the file's order."""
    searched: tuple[str, ...] = ()
    """The parameters that vary within a group: those that are drawn, and `select_over`."""
    select_over: tuple[str, ...] = ()
    """The axes among whose values the selection rule chooses."""
    derived: tuple[Derived, ...] = ()
    select: str | Rule | None = None
    adaptive: AdaptiveSeeds | None = None
    earlier_adaptive: AdaptiveSeeds | None = None
    """That of an earlier stage whose seeds it takes."""
    views: tuple[View, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    """What a reader of the results should know, such as runs that an import left out."""
    origin: str | None = None
    """For a grid that was merged from another store, the path that it had there. Never opened."""
    needs: tuple[Need, ...] = ()
    inherited: tuple[str, ...] = ()
    """The parameter columns that come from earlier stages. Ids and records do not have them."""
    track: tuple[str, ...] = ()
    stop_if: tuple[tuple[str, float, float, int | None], ...] | None = None
    """The fields of each `StopCondition`. An earlier release did not save them."""

    @property
    def folder(self) -> Path | None:
        """The only place from which the files that its results read are looked for."""
        return None if self.path is None else Path(self.path).parent

    @property
    def seed_rule(self) -> AdaptiveSeeds | None:
        """What chose its number of seeds from results, which its intervals must allow for."""
        return self.adaptive or self.earlier_adaptive

    @property
    def is_imported(self) -> bool:
        return self.path is None and self.origin is None

    @property
    def file(self) -> str | None:
        """`path`, if the grid was read from there."""
        return None if self.text.startswith(FROM_PYTHON) else self.path


class GridCells(NamedTuple):
    """A grid with its table of cells."""

    grid: Description
    cells: pl.DataFrame


@dataclass(frozen=True, eq=False, kw_only=True)
class ExpandedNeed(Need):
    """An input whose stage was expanded from its file as it is now. It is saved as a `Need`."""

    stage: GridCells

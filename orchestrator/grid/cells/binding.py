"""Checks a grid's values against the workload, and crosses them into tables of encoded values."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import MISSING, dataclass, field, replace
from typing import Any

import polars as pl

from orchestrator.description import PARAM, encode
from orchestrator.grid.cells.ids import is_within
from orchestrator.grid.file.keys.cases import size
from orchestrator.grid.file.spec import Case, Grid, Setting
from orchestrator.grid.mistakes import Mistakes, Place, about, did_you_mean, shown, unknown
from orchestrator.grid.values.annotated import Argument, leaves_numbers_open, list_depth, members
from orchestrator.grid.values.canonical import plain, scalars
from orchestrator.grid.values.conversion import build, storable
from orchestrator.grid.values.node import Node
from orchestrator.grid.values.ranges import Range
from orchestrator.grid.workload.loading import Workload
from orchestrator.grid.workload.references import referenced_files


@dataclass
class Binder:
    grid: Grid
    workload: Workload
    mistakes: Mistakes
    places: dict[tuple[str, str | None], Place] = field(default_factory=dict)
    """Where a parameter's encoded value was given; with None, where the parameter first was."""
    _axes: dict[tuple[str, int], pl.DataFrame] = field(default_factory=dict)

    def with_flags(self, case: Case) -> Case:
        """Decides by the annotations which lists of `--set` are axes, and what null removes."""
        settings = dict(case.settings)
        for name, setting in case.settings.items():
            if setting.flag is None or (annotation := self.annotation(name, setting.place)) is None:
                continue
            depth = list_depth(annotation)
            if Any in members(annotation) or annotation is Argument:
                default = self.workload.parameters.leaves.get(name)
                depth = max(depth, setting.replaced_depth, isinstance(default, list))
            takes_null = annotation is Argument or type(None) in members(annotation)
            if setting.flag.value is None and not takes_null:
                del settings[name]
            elif setting.flag.depth() > depth:
                settings[name] = replace(setting, values=tuple(setting.flag.value))
                if not setting.flag.value:
                    self.mistakes.add(setting.place, f"{name}: the axis is empty")
        return replace(case, settings=settings)

    def table(self, case: Case) -> pl.DataFrame:
        """Every combination of the case's settings, with defaults. The first varies slowest."""
        table = pl.DataFrame({"_row": [0]})
        owners: dict[str, str] = {}
        # A dotted flag refines whatever mapping the file has, so it comes last.
        order = sorted(case.settings.items(), key=lambda s: bool(s[1].flag and "." in s[0]))
        for name, setting in order:
            key = (name, id(setting.values))
            if key not in self._axes:
                self._axes[key] = self._axis(name, setting)
            axis = self._axes[key]
            for column in axis.columns:
                other = case.settings[owners.setdefault(column, name)]
                if (
                    other is not setting
                    and not setting.flag
                    and max(size(other), size(setting)) > 1
                ):
                    leaf = shown(column.removeprefix(PARAM))
                    self.mistakes.add(
                        setting.place, f"{leaf} is also set at {other.place}; keep one"
                    )
            if axis.height:
                table = table.drop(axis.columns, strict=False).join(
                    axis, how="cross", maintain_order="left_right"
                )
        for name, space in case.spaces.items():
            self.places.setdefault((name, None), space.place)
            samples = space.nodes if space.kind == "choice" else [space.draw(0, 1, name)]
            if self.annotation(name, space.place) is not None:
                whole = self.workload.parameters.annotation(name) is int
                if whole and space.kind.endswith("uniform"):
                    message = f"{name} takes whole numbers; use randint or lograndint"
                    self.mistakes.add(space.place, message)
                else:
                    for node in samples:
                        self.encoded(name, node)
        self._check_required(case, table)
        return with_defaults(table, self.workload)

    def draws(self, case: Case, seeds: Iterable[int]) -> pl.DataFrame:
        """The searched parameters for each seed and each draw after the first."""
        keys = [(seed, draw) for seed in seeds for draw in range(1, case.draws)]
        table = pl.DataFrame(keys, {"seed": pl.Int64, "draw": pl.Int64}, orient="row")
        for name, space in case.spaces.items():
            options = [self.encoded(name, space.draw(seed, draw, name)) for seed, draw in keys]
            table = table.with_columns(_frame(options).get_columns())
        self.mistakes.raise_any()
        return table

    def annotation(self, name: str, place: Place) -> Any:
        """The parameter's annotation, or None once its mistake is noted."""
        if name == "seed":
            self.mistakes.add(place, "seed is not a parameter; use `seeds: 3` or `seeds: [7, 8]`")
            return None
        parameters = self.workload.parameters
        try:
            if name == "trial":
                raise ValueError("the name trial is reserved for the Trial; rename the parameter")
            return parameters.annotation(name)
        except ValueError as error:
            if not self.workload.command:
                self.mistakes.add(place, str(error))
            elif any(is_within(leaf, [name]) for leaf in parameters.leaves):
                return Argument
            else:
                hint = did_you_mean(name, parameters.leaves, "; add it, or remove the value")
                self.mistakes.add(place, f"the command has no placeholder {{{name}}}{hint}")
        return None

    def encoded(self, name: str, given: Node) -> dict[str, str]:
        """One value of the grid, by dotted name. What is wrong is noted and left out."""
        values = {}
        with self.mistakes.at(given.place):
            for leaf, node in self.workload.parameters.split(name, given):
                if (annotation := self.annotation(leaf, node.place)) is None:
                    continue
                try:
                    values[leaf] = self._checked(node, annotation)
                except ValueError as error:
                    many = isinstance(node.value, list) and not list_depth(annotation)
                    hint = "; to try each of them, list them under axes" if many else ""
                    self.mistakes.add(node.place, about(leaf, error) + hint)
                else:
                    self.places.setdefault((name, None), node.place)
                    self.places.setdefault((leaf, None), node.place)
                    self.places.setdefault((leaf, values[leaf]), node.place)
        return values

    def _axis(self, name: str, setting: Setting) -> pl.DataFrame:
        annotation = self.annotation(name, setting.place) if setting.values else None
        if annotation is None:
            return pl.DataFrame()
        if isinstance(setting.values, Range):
            with self.mistakes.at(setting.place, name):
                self.places.setdefault((name, None), setting.place)
                floats = setting.values.floats and leaves_numbers_open(annotation)
                values = map(float, setting.values) if floats else setting.values
                texts = [_encode(plain(build(value, annotation), floats)) for value in values]
                return pl.Series(PARAM + name, texts, pl.Categorical).to_frame()
            return pl.DataFrame()
        return _frame([self.encoded(name, node) for node in setting.values])

    def _checked(self, node: Node, annotation: Any) -> str:
        if node.text == "" and not node.quoted:
            raise ValueError("it has no value; give one, or write null")
        value = storable(node, annotation)
        if any(isinstance(item, float) and math.isnan(item) for item in scalars(value)):
            raise ValueError("NaN cannot be a parameter's value, since it equals nothing")
        folder = self.grid.path.parent
        for file in referenced_files(value):
            if not (folder / file).is_file():
                beside = sorted(path.name for path in folder.glob("*.py"))
                raise ValueError(unknown("file beside the grid", file, beside))
        return encode(value)

    def _check_required(self, case: Case, table: pl.DataFrame) -> None:
        given = [*case.settings, *(column.removeprefix(PARAM) for column in table.columns)]
        for name, default in self.workload.parameters.leaves.items():
            if default is not MISSING or any(is_within(other, [name]) for other in given):
                continue
            if name in case.spaces:
                message = f"{name} has no default, and draw 0 needs a value; add one to params"
                self.mistakes.add(case.spaces[name].place, message)
            elif not any(
                is_within(name, [key]) and not s.values for key, s in case.settings.items()
            ):
                place = case.place if "cases" in self.grid.places else self.grid.place
                self.mistakes.add(place, self._missing(name))

    def _missing(self, name: str) -> str:
        what = f"the placeholder {{{name}}}" if self.workload.command else shown(name)
        message = f"{self.workload.name} needs a value for {what}; add it to params or axes"
        if not self.grid.needs:
            return message
        theirs = "{{{}.{}}}" if self.workload.command else '{}.params["{}"]'
        return f"{message}. An earlier stage's is {theirs.format(self.grid.needs[0].name, name)}"


def with_defaults(table: pl.DataFrame, workload: Workload) -> pl.DataFrame:
    filled = []
    for name, default in workload.defaults.items():
        if default is not None:
            value = pl.lit(default, pl.Categorical)
            # A value for `optim` as a whole, such as null, replaces the defaults within it.
            for column in table.columns:
                if column != PARAM + name and is_within(PARAM + name, [column]):
                    value = pl.when(pl.col(column).is_null()).then(value)
            given = [pl.col(PARAM + name)] if PARAM + name in table else []
            filled.append(pl.coalesce(*given, value).alias(PARAM + name))
    return table.with_columns(filled)


def _frame(options: list[dict[str, str]]) -> pl.DataFrame:
    names = dict.fromkeys(leaf for option in options for leaf in option)
    columns = {PARAM + name: [option.get(name) for option in options] for name in names}
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.Categorical))


def _encode(value: Any) -> str:
    """`encode`, which is ten times slower than this for the numbers of a long range."""
    return repr(value) if type(value) in (int, float) else encode(value)

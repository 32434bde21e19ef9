"""Calls a workload's hooks on tables of encoded values, with as little work for a row as can be."""

from __future__ import annotations

import contextlib
import copy
import enum
import inspect
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass, field
from functools import partial
from itertools import repeat
from operator import is_
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.description import PARAM, encode, param_names
from orchestrator.grid.mistakes import Mistakes, Place, users_traceback
from orchestrator.grid.workload.loading import Workload
from orchestrator.trial import ParameterError, Params

ROWS_AT_ONCE = 10_000
MOST_REFUSALS = 2_000
"""A mistake in every cell of a large grid need not be found a million times."""
_SCALARS = (str, int, float, bool, type(None))


@dataclass
class Hooks:
    workload: Workload
    data: Path
    place: Place
    places: Mapping[tuple[str, str | None], Place]
    mistakes: Mistakes
    partial_rows: bool = False
    """Rows lack the values that were wrong, so only complaints about the others count."""
    _refusals: int = 0
    _stored: dict[tuple[str, str], dict[str, str]] = field(default_factory=dict)

    def on_rows(self, hook: Callable[..., Any], table: pl.DataFrame) -> list[Any]:
        """Calls a hook that takes a dict. A row that it refuses gives `MISSING`."""
        if "data" in list(inspect.signature(hook).parameters)[1:]:
            hook = partial(hook, data=self.data)
        return self._calls(hook, table)

    def on_distinct(
        self, hook: Callable[..., Any], table: pl.DataFrame
    ) -> tuple[list[Any], pl.Series]:
        """Calls a hook once for each combination of what it names.

        Returns the results, and for each row of the table the index of its result.
        """
        parameters = self.workload.parameters
        named = inspect.signature(hook).parameters
        takes_all = any(p.kind is p.VAR_KEYWORD for p in named.values())
        columns = [
            PARAM + name
            for name in param_names(table)
            if takes_all or parameters.top(name) in named
        ]
        columns += ["seed"] if "seed" in named else []
        varying = [column for column in columns if table[column].n_unique() > 1]
        distinct, index = table.head(1), pl.zeros(table.height, pl.UInt32, eager=True)
        if varying:
            distinct = table.select(columns).unique(varying, maintain_order=True)
            numbered = distinct.select(varying).with_row_index("_index")
            index = table.select(varying).join(
                numbered, on=varying, how="left", nulls_equal=True, maintain_order="left"
            )["_index"]
        function = self.workload.function
        fixed = {
            name: parameter.default
            for name, parameter in (
                inspect.signature(function).parameters if function else {}
            ).items()
            if (takes_all or name in named) and parameter.default is not parameter.empty
        }
        fixed.pop("seed", None)
        if "data" in named and "data" not in parameters.annotations:
            fixed["data"] = self.data
        distinct = distinct.select(*columns, _row=pl.int_range(pl.len()))
        return self._calls(lambda row: hook(**(fixed | row)), distinct), index

    def table(self, rows: Sequence[Params]) -> pl.DataFrame:
        """Encodes what a hook returned. A value that does not fit is noted and left out."""
        columns: dict[str, pl.Series | pl.Expr] = {}
        names = set().union(*rows)
        for name in [*rows[0], *sorted(names - rows[0].keys())]:
            values = list(map(dict.get, rows, repeat(name), repeat(MISSING)))
            if all(map(is_, values, repeat(values[0]))):
                for leaf, text in self._encoded(name, values[0]).items():
                    columns[PARAM + leaf] = pl.lit(text, pl.Categorical)
                continue
            keys = _keys(values)
            objects = dict(zip(keys, values, strict=True))
            encoded = {key: self._encoded(name, value) for key, value in objects.items()}
            for leaf in dict.fromkeys(leaf for flat in encoded.values() for leaf in flat):
                texts = {key: flat.get(leaf) for key, flat in encoded.items()}
                column = list(map(texts.__getitem__, keys))
                columns[PARAM + leaf] = pl.Series(column, dtype=pl.Categorical)
        return pl.DataFrame({"_row": pl.int_range(len(rows), eager=True)}).with_columns(**columns)

    def _encoded(self, name: str, value: Any) -> dict[str, str]:
        if value is MISSING:
            return {}
        key = (name, repr(value))
        # Another object's repr may hide its content.
        if key not in self._stored or not isinstance(value, (*_SCALARS, list, tuple)):
            self._stored[key] = {}
            with self.mistakes.at(self.place, f"what a hook of {self.workload.name} returned"):
                flat = self.workload.parameters.stored(name, value)
                self._stored[key] = {leaf: encode(item) for leaf, item in flat.items()}
        return self._stored[key]

    def _calls(self, hook: Callable[[Params], Any], table: pl.DataFrame) -> list[Any]:
        results = []
        # Standard output may be a command's JSON.
        with contextlib.redirect_stdout(sys.stderr):
            for rows in table.iter_slices(ROWS_AT_ONCE):
                for index, row in enumerate(self._typed_rows(rows)):
                    try:
                        results.append(hook(row))
                    except Exception as error:
                        results.append(MISSING)
                        self._blame(error, partial(_value_at, rows, index))
        return results

    def _blame(self, error: Exception, value_of: Callable[[str], str | None]) -> None:
        if isinstance(error, ExceptionGroup):
            for each in error.exceptions:
                self._blame(each, value_of)
            return
        if self.partial_rows and (getattr(error, "name", None), None) not in self.places:
            pass
        elif isinstance(error, ParameterError):
            place = self.places.get((error.name, value_of(error.name)))
            self.mistakes.add(place or self.places.get((error.name, None), self.place), str(error))
        elif isinstance(error, ValueError | OSError):
            self.mistakes.add(self.place, str(error))
        else:
            self.mistakes.add(
                self.place, f"a hook of the workload failed:\n{users_traceback(error)}"
            )
            raise self.mistakes.error()
        self._refusals += 1
        if self._refusals > MOST_REFUSALS:
            raise self.mistakes.error()

    def _typed_rows(self, table: pl.DataFrame) -> Iterator[Params]:
        tops: dict[str, list[str]] = {}
        for name in param_names(table):
            tops.setdefault(self.workload.parameters.top(name), []).append(name)
        constant: Params = {}
        varying: dict[str, Iterable[Any]] = {"seed": table["seed"]} if "seed" in table else {}
        sometimes_absent = []
        for top, names in tops.items():
            columns = [table[PARAM + name] for name in names]
            same = all(column.n_unique() == 1 for column in columns)
            keys = list(
                zip(*(c.head(1 if same else len(c)).to_list() for c in columns), strict=True)
            )
            values = {key: self._typed(top, names, key) for key in dict.fromkeys(keys)}
            each: Iterable[Any] = map(values.__getitem__, keys * table.height if same else keys)
            if not all(map(_is_immutable, values.values())):
                flat = all(type(v) is list and all(map(_is_immutable, v)) for v in values.values())
                varying[top] = map(list.copy if flat else _copied, each)
            elif same:
                constant[top] = values[keys[0]]
            else:
                varying[top] = each
            if any(value is MISSING for value in values.values()):
                sometimes_absent.append(top)
        for values_of_row in zip(*varying.values(), range(table.height), strict=True):
            row = constant.copy()
            row.update(zip(varying, values_of_row, strict=False))
            for top in sometimes_absent:
                if row[top] is MISSING:
                    del row[top]
            yield row

    def _typed(self, top: str, names: list[str], texts: tuple[str | None, ...]) -> Any:
        given = {name: text for name, text in zip(names, texts, strict=True) if text is not None}
        try:
            stored = {name: json.loads(text) for name, text in given.items()}
            return self.workload.parameters.typed(stored).get(top, MISSING)
        except ParameterError as error:
            known = [self.places[key] for key in given.items() if key in self.places]
            self.mistakes.add(known[0] if known else self.place, str(error))
            raise self.mistakes.error() from None


def _keys(values: list[Any]) -> list[Any]:
    """Equal only for values that are stored alike. Hooks often make a new list for each row."""
    return list(map(repr if set(map(type, values)) <= {list, tuple} else id, values))


def _value_at(rows: pl.DataFrame, index: int, name: str) -> str | None:
    return rows[PARAM + name][index] if PARAM + name in rows else None


def _is_immutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_immutable, value))
    return value is MISSING or isinstance(value, (*_SCALARS, Path, enum.Enum))


def _copied(value: Any) -> Any:
    return value if value is MISSING else copy.deepcopy(value)

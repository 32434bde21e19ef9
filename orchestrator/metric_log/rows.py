"""A log's rows as they were written, and its values once each has a step."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from operator import itemgetter
from typing import Any, NamedTuple

Value = float | str

STEP = "step"
EPOCH = "epoch"
COUNTERS = (
    *(STEP, "global_step", "trainer/global_step", "train/global_step", "iteration", "iter"),
    *("num_updates", "total_timesteps", "time/total_timesteps", EPOCH),
)
"""The fields that count a log's steps, in lower case. Of several in a row, the first counts."""


class Row(NamedTuple):
    """What one call or one line logged."""

    step: int | None
    """As its writer counted. It may repeat or run backwards."""
    values: Mapping[str, Value]
    cell: int | None = None
    """The index of the one cell that it is about."""
    counter: str = STEP
    """The field that held the step. Rows with different counters never share a step."""
    source: str = ""
    """Names one of several files whose steps cannot be compared."""
    is_summary: bool = False
    """It is a result of the whole run, such as what a function returned."""

    def metrics(self) -> list[str]:
        """The names of its values, except those that only count."""
        return [name for name in self.values if name != self.counter and not is_counter(name)]


class Logged(NamedTuple):
    """The key of one logged value. No cell: all cells. No step: every step."""

    cell: int | None
    step: int | None
    name: str


logged_key = functools.partial(tuple.__new__, Logged)
new_row = functools.partial(tuple.__new__, Row)
"""These two take a tuple of all fields, and a third of the time that their classes do."""


class Values(dict[Logged, Value]):
    """Pickles as columns, which is many times faster than key by key."""

    def __reduce__(self) -> tuple[Any, ...]:
        columns = (list(map(itemgetter(index), self)) for index in range(3))
        return values_from, (*columns, list(self.values()))


def values_from(cells: list[Any], steps: list[Any], names: list[str], values: list[Any]) -> Values:
    keys = map(logged_key, zip(cells, steps, names, strict=True))
    return Values(zip(keys, values, strict=True))


def is_counter(name: str) -> bool:
    return name.lower() in COUNTERS


def counter_among(names: Iterable[str]) -> str | None:
    """The field that holds a row's step, unless the user names another."""
    found = filter(is_counter, names)
    return min(found, key=lambda name: COUNTERS.index(name.lower()), default=None)


def same_value(one: Value | None, other: Value) -> bool:
    """Like `==`, but NaN equals NaN."""
    return one == other or (one != one and other != other)

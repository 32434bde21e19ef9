"""Names and values as people read them, in the report and in printed tables alike."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from orchestrator.description import Description
from orchestrator.grid.columns import name_of

UNITS = ((10**12, "T"), (10**9, "B"), (10**6, "M"))


class Labels:
    """The grid's `labels`, which rename axes, metrics and values for people, not programs."""

    def __init__(self, grid: Description) -> None:
        given = [grid.labels, *(view.labels for view in grid.views)]
        self.texts = {_key(key): text for each in given for key, text in each.items()}

    def metric(self, name: str) -> str:
        return self.texts.get(name, name)

    def axis(self, column: str) -> str:
        return self.metric(name_of(column))

    def value(self, column: str, encoded: str | None) -> str:
        plain = value_label(encoded)
        if not self.texts or encoded is None:
            return plain
        if encoded.startswith('["'):
            plain = self.texts.get(plain) or " + ".join(map(self.metric, plain.split(" + ")))
        return self.texts.get(f"{name_of(column)}={plain}") or self.metric(plain)

    def setting(self, column: str, encoded: str | None) -> str:
        if encoded is None:
            return f"no {self.axis(column)}"
        value = self.value(column, encoded)
        return value if column == "case" else f"{self.axis(column)} = {value}"

    def place(self, settings: Mapping[str, str]) -> str:
        return ", ".join(self.setting(column, value) for column, value in settings.items())

    def values(self, column: str, encoded: Sequence[str | None]) -> list[str]:
        """For a list such as "target = 120 and 135", which names its axis once."""
        return [self.setting(column, encoded[0]), *(self.value(column, v) for v in encoded[1:])]


def _key(key: str) -> str:
    """Spells a key's value as `value_label` does, so that `lr=1e-3` finds 0.001."""
    axis, equals, value = (part.strip() for part in key.rpartition("="))
    with contextlib.suppress(ValueError):
        value = value_label(value)
    return axis + equals + value


@lru_cache(maxsize=10_000)
def value_label(encoded: str | None) -> str:
    """A parameter's value. A cell that ignores the parameter has none."""
    return "n/a" if encoded is None else _label(json.loads(encoded))


def _label(value: Any) -> str:
    if isinstance(value, list):
        # A plus between numbers would read as their sum.
        if value and all(isinstance(item, str) for item in value):
            return " + ".join(map(_label, value))
        # A comma between thousands would read as one between items.
        items = (
            _label(v).replace(",", "") if type(v) in (int, float) else _label(v) for v in value
        )
        return f"[{', '.join(items)}]"
    if type(value) in (int, float):
        return spelled(value)
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def spelled(value: float) -> str:
    """An exact number, such as 1,280 or 64M, as sentences, tables and axes all write it."""
    if isinstance(value, float) and not (value.is_integer() and abs(value) < 1e15):
        return f"{value:.10g}".replace("inf", "∞")
    for size, unit in UNITS:
        if size <= abs(value) < 1000 * size and value % (size // 100) == 0:
            return f"{value / size:g}{unit}"
    return f"{int(value):,}"

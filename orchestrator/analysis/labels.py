"""A parameter's value as people read it, in the report and in printed tables alike."""

from __future__ import annotations

import json
from typing import Any

UNITS = ((10**12, "T"), (10**9, "B"), (10**6, "M"))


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

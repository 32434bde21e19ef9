"""A parameter's value as people read it, in the report and in printed tables alike."""

from __future__ import annotations

import json
from typing import Any


def value_label(encoded: str | None) -> str:
    """A parameter's value. A cell that ignores the parameter has none."""
    return "n/a" if encoded is None else _label(json.loads(encoded))


def _label(value: Any) -> str:
    if isinstance(value, list):
        # A plus between numbers would read as their sum.
        if value and all(isinstance(item, str) for item in value):
            return " + ".join(map(_label, value))
        return f"[{', '.join(map(_label, value))}]"
    if isinstance(value, float):
        return str(value).removesuffix(".0").replace("inf", "∞")
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)

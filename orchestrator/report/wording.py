"""Numbers and values as the report writes them."""

from __future__ import annotations

import json
import math
from collections.abc import Sequence
from typing import Any


def value_label(encoded: str | None) -> str:
    """A parameter's value. A cell that ignores the parameter has none."""
    return "n/a" if encoded is None else _label(json.loads(encoded))


def _label(value: Any) -> str:
    if isinstance(value, list):
        return " + ".join(map(_label, value)) or "[]"
    if isinstance(value, float):
        return str(value).removesuffix(".0").replace("inf", "∞")
    return value if isinstance(value, str) and value else json.dumps(value, ensure_ascii=False)


def number(value: float | None, sign: str = "-") -> str:
    return _written(value, abs(value or 0), 0, sign)


def centre(mean: float | None, low: float | None, high: float | None, sign: str = "-") -> str:
    """A mean, or an end of its interval, with as many digits as the interval warrants."""
    if low is None or high is None or not math.isfinite(high - low):
        return number(mean, sign)
    return _written(mean, max(abs(low), abs(high)), high - low, sign)


def interval(low: float | None, high: float | None, sign: str = "-") -> str:
    if low is None or high is None or math.isnan(high - low):
        return ""
    return f"[{centre(low, low, high, sign)}, {centre(high, low, high, sign)}]"


def _written(value: float | None, magnitude: float, width: float, sign: str) -> str:
    if value is None or math.isnan(value):
        return "NaN"
    if not 1e-4 <= magnitude < 1e9:
        text = f"{value:{sign}.3g}" if value else "0"
    else:
        decimals = 2 - math.floor(math.log10(magnitude))
        # Equal values leave a width that is only rounding error.
        if width > 1e-9 * magnitude:
            decimals = max(min(decimals, 3), -math.floor(math.log10(width / 3)))
        elif value == round(value):
            decimals = 0
        text = f"{value:{sign},.{max(decimals, 0)}f}"
    return text.replace("-", "−", 1) if value < 0 else text


def estimate(mean: float | None, low: float | None, high: float | None, sign: str = "-") -> str:
    """Without brackets if there is no interval, or if it has no width."""
    brackets = interval(low, high, sign) * (centre(low, low, high) != centre(high, low, high))
    return f"{centre(mean, low, high, sign)} {brackets}".strip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def span(values: Sequence[float]) -> str:
    """Such as 3, or 2 to 5."""
    least, most = min(values), max(values)
    return f"{least:,.0f}" if least == most else f"{least:,.0f} to {most:,.0f}"


def listed(items: Sequence[str], most: int = 8) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def duration(seconds: float) -> str:
    size, unit = (3600, "h") if seconds >= 5400 else (60, "min") if seconds >= 90 else (1, "s")
    return f"{number(seconds / size)} {unit}"

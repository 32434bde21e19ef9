"""Numbers and lists as the report writes them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol


class Estimated(Protocol):
    @property
    def mean(self) -> float | None: ...
    @property
    def low(self) -> float | None: ...
    @property
    def high(self) -> float | None: ...


def number(value: float | None, sign: str = "-") -> str:
    return centre(value, None, None, sign)


def centre(
    mean: float | None, low: float | None, high: float | None, sign: str = "-", decimals: int = 0
) -> str:
    """A mean, or an end of its interval, with the decimals that the interval warrants, or more."""
    if mean is None or math.isnan(mean):
        return "NaN"
    own = _decimals(mean, low, high)
    if own is None:
        text = f"{mean:{sign}.3g}" if mean else "0"
    else:
        decimals = max(own, decimals)
        text = f"{mean:{sign},.{decimals}f}" if round(mean, decimals) else f"{0:.{decimals}f}"
    return text.replace("-", "−", 1) if mean < 0 else text


def interval(low: float | None, high: float | None, sign: str = "-", decimals: int = 0) -> str:
    if low is None or high is None or math.isnan(high - low):
        return ""
    return f"[{centre(low, low, high, sign, decimals)}, {centre(high, low, high, sign, decimals)}]"


def estimate(value: Estimated, sign: str = "-", decimals: int = 0) -> str:
    """Without brackets if there is no interval, or if it has no width."""
    mean, low, high = value.mean, value.low, value.high
    has_width = centre(low, low, high) != centre(high, low, high)
    brackets = interval(low, high, sign, decimals) * has_width
    return f"{centre(mean, low, high, sign, decimals)} {brackets}".strip()


def shared_decimals(*values: Estimated) -> int:
    """For the numbers of one sentence. 0 if their scales are too far apart to share any."""
    each = [_decimals(value.mean or 0, value.low, value.high) for value in values]
    wanted = [decimals for decimals in each if decimals is not None] or [0]
    return max(wanted) if max(wanted) - min(wanted) <= 2 else 0


def _decimals(mean: float, low: float | None, high: float | None) -> int | None:
    """None for a number that is written with an exponent, or is zero."""
    magnitude, width = abs(mean), 0.0
    if low is not None and high is not None and math.isfinite(high - low):
        magnitude, width = max(abs(low), abs(high)), high - low
    if not 1e-4 <= magnitude < 1e9:
        return None
    decimals = 2 - math.floor(math.log10(magnitude))
    # Equal values leave a width that is only rounding error.
    if width > 1e-9 * magnitude:
        return max(min(decimals, 3), -math.floor(math.log10(width / 3)), 0)
    return 0 if mean == round(mean) else max(decimals, 0)


def among_survivors(n: int, lost: int) -> str:
    """To follow a claim about a group that lost seeds to NaN or failure."""
    return f" among the {n} of {n + lost} seeds that gave a number" if lost else ""


def span(values: Sequence[float]) -> str:
    """Such as 3, or 2 to 5."""
    least, most = min(values), max(values)
    return f"{least:,.0f}" if least == most else f"{least:,.0f} to {most:,.0f}"


def listed(items: Sequence[str], most: int = 8) -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} others"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

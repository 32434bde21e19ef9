"""Numbers and lists as the report writes them."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Protocol

from orchestrator.analysis.labels import UNITS
from orchestrator.analysis.stats.intervals import Estimate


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
    mean: float | None,
    low: float | None,
    high: float | None,
    sign: str = "-",
    decimals: int | None = None,
) -> str:
    """A mean, or an end of its interval, by default with the decimals that this warrants."""
    if mean is None or math.isnan(mean):
        return "NaN"
    for size, unit in UNITS if math.isfinite(mean) else ():
        if size <= abs(mean) < 1000 * size and not decimals:
            ends = [None if end is None else end / size for end in (low, high)]
            return centre(mean / size, ends[0], ends[1], sign) + unit
    if decimals is None:
        decimals = _decimals(mean, low, high)
        if decimals and mean == round(mean) and not _width(low, high):
            decimals = 0
    if decimals is None or abs(mean) >= 1e15:
        text = f"{mean:{sign}.3g}" if mean else "0"
    else:
        text = f"{mean:{sign},.{decimals}f}" if round(mean, decimals) else f"{0:.{decimals}f}"
    return text.replace("-", "−", 1) if mean < 0 else text


def interval(
    low: float | None, high: float | None, sign: str = "-", decimals: int | None = None
) -> str:
    if low is None or high is None or math.isnan(high - low):
        return ""
    return f"[{centre(low, low, high, sign, decimals)}, {centre(high, low, high, sign, decimals)}]"


def estimate(value: Estimated, sign: str = "-", decimals: int | None = None) -> str:
    """Without brackets if there is no interval, or if it has no width."""
    mean, low, high = value.mean, value.low, value.high
    has_width = _width(low, high) and centre(low, low, high) != centre(high, low, high)
    brackets = interval(low, high, sign, decimals) if has_width else ""
    return f"{centre(mean, low, high, sign, decimals)} {brackets}".strip()


def shared_decimals(*values: Estimated) -> int | None:
    """For the numbers of one sentence. None if each is better off with its own."""
    each = [
        _decimals(v.mean or 0, v.low, v.high) for v in values if v.mean or _width(v.low, v.high)
    ]
    wanted = [decimals for decimals in each if decimals is not None]
    if not wanted or None in each or max(wanted) - min(wanted) > 2:
        return None
    whole = all((v.mean or 0) % 1 == 0 and not _width(v.low, v.high) for v in values)
    return None if whole else max(wanted)


def table_decimals(values: Sequence[Estimated]) -> list[int | None]:
    """The typical entry's for all, but for one of so different a scale that it keeps its own."""
    each = [_decimals(value.mean or 0, value.low, value.high) for value in values]
    wanted = sorted(decimals for decimals in each if decimals is not None)
    if not wanted:
        return each
    typical = wanted[len(wanted) // 2]
    fits = (not v.mean or 10.0**-typical <= abs(v.mean) < 1e9 for v in values)
    return [typical if fit else own for fit, own in zip(fits, each, strict=True)]


def _width(low: float | None, high: float | None) -> float:
    """0 without an interval. Equal values leave a width that is only rounding error."""
    if low is None or high is None or not math.isfinite(high - low):
        return 0
    return high - low if high - low > 1e-9 * max(abs(low), abs(high)) else 0


def half_width(value: Estimated) -> float | None:
    return _width(value.low, value.high) / 2 or None


def _decimals(mean: float, low: float | None, high: float | None) -> int | None:
    """None for a number that is written with an exponent, or is zero."""
    width = _width(low, high)
    magnitude = max(abs(low or 0), abs(high or 0)) if width else abs(mean)
    if not 1e-4 <= magnitude < 1e9:
        return None
    decimals = 2 - math.floor(math.log10(magnitude))
    if width:
        decimals = max(min(decimals, 3), -math.floor(math.log10(width / 3)))
    return max(decimals, 0)


def among_survivors(n: int, lost: int) -> str:
    """To follow a claim about a group that lost seeds to NaN or failure."""
    return f" among the {n} of {n + lost} seeds that gave a number" if lost else ""


def about(question: str, subject: str) -> str:
    return f"{question} ({subject})" if subject else question


def basis(estimates: Sequence[Estimate], one_prerequisite: bool = False) -> str:
    """What a claim rests on, such as "n = 3 to 5, allowing for the test set"."""
    measured = [each for each in estimates if each.n]
    text = f"n = {span([each.n for each in measured] or [0])}"
    if measured and all(each.test_set for each in measured):
        text += ", allowing for the test set"
    return f"{text}, given one earlier run" if one_prerequisite else text


def enclosed(name: str) -> str:
    """For a list, in which a name's own commas would be misread."""
    return f"({name})" if ", " in name else name


def joined(parts: Iterable[str]) -> str:
    return ", ".join(filter(None, parts))


def span(values: Sequence[float]) -> str:
    """Such as 3, or 2 to 5."""
    least, most = min(values), max(values)
    return f"{least:,.0f}" if least == most else f"{least:,.0f} to {most:,.0f}"


def listed(items: Sequence[str], most: int = 8, last: str = "and") -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} others"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

"""Numbers and lists as the report writes them."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence

from orchestrator.analysis.labels import UNITS
from orchestrator.analysis.stats.intervals import Estimate


def number(value: float, sign: str = "-", decimals: int | None = None) -> str:
    """One that has no interval."""
    return _written(value, 0, abs(value), sign, decimals)


def centre(value: Estimate, sign: str = "-", decimals: int | None = None) -> str:
    """The mean, by default with the decimals that its interval warrants."""
    return _written(value.mean, *_precision(value), sign, decimals)


def ends(value: Estimate, sign: str = "-", decimals: int | None = None) -> list[str]:
    """Those of its interval, if it has one."""
    if math.isnan(value.high - value.low):
        return []
    precision = _precision(value)
    return [_written(end, *precision, sign, decimals) for end in (value.low, value.high)]


def interval(value: Estimate) -> str:
    both = ends(value)
    return f"[{', '.join(both)}]" if both else ""


def estimate(value: Estimate, sign: str = "-", decimals: int | None = None) -> str:
    """Without brackets if there is no interval, or if it has no width."""
    mean = centre(value, sign, decimals)
    both = ends(value, sign, decimals) if width(value) else []
    return f"{mean} [{', '.join(both)}]" if len(set(both)) > 1 else mean


def shared_decimals(*values: Estimate) -> int | None:
    """For the numbers of one sentence. None if each is better off with its own."""
    each = [_decimals(*_precision(value)) for value in values if value.mean or width(value)]
    wanted = [decimals for decimals in each if decimals is not None]
    if not wanted or None in each or max(wanted) - min(wanted) > 2:
        return None
    whole = all(value.mean % 1 == 0 and not width(value) for value in values)
    return None if whole else max(wanted)


def table_decimals(values: Sequence[Estimate]) -> list[int | None]:
    """The typical entry's for all, but for one of so different a scale that it keeps its own."""
    each = [_decimals(*_precision(value)) for value in values]
    wanted = sorted(decimals for decimals in each if decimals is not None)
    if not wanted:
        return each
    typical = wanted[len(wanted) // 2]
    fits = (not v.mean or 10.0**-typical <= abs(v.mean) < 1e9 for v in values)
    return [typical if fit else own for fit, own in zip(fits, each, strict=True)]


def width(value: Estimate) -> float:
    """0 without an interval. Equal values leave a width that is only rounding error."""
    full = value.high - value.low
    return full if 1e-9 * max(abs(value.low), abs(value.high)) < full < math.inf else 0


def _precision(value: Estimate) -> tuple[float, float]:
    """The width of its interval, and its magnitude."""
    full = width(value)
    return full, max(abs(value.low), abs(value.high)) if full else abs(value.mean)


def _decimals(width: float, magnitude: float) -> int | None:
    """None for a number that is written with an exponent, or is zero."""
    if not 1e-4 <= magnitude < 1e9:
        return None
    decimals = 2 - math.floor(math.log10(magnitude))
    if width:
        decimals = max(min(decimals, 3), -math.floor(math.log10(width / 3)))
    return max(decimals, 0)


def _written(value: float, width: float, magnitude: float, sign: str, decimals: int | None) -> str:
    if math.isnan(value):
        return "NaN"
    for size, unit in UNITS if abs(value) >= 1e6 and not decimals else ():
        if size <= abs(value) < 1000 * size:
            return _written(value / size, width / size, magnitude / size, sign, None) + unit
    if decimals is None:
        decimals = _decimals(width, magnitude)
        if decimals and not width and value % 1 == 0:
            decimals = 0
    if decimals is None or abs(value) >= 1e15:
        text = f"{value:{sign}.3g}" if value else "0"
    else:
        text = f"{value:{sign},.{decimals}f}" if round(value, decimals) else f"{0:.{decimals}f}"
    return text.replace("-", "−", 1) if value < 0 else text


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
    """For a list, in which a name's own commas would be misread. Those in brackets are not."""
    return f"({name})" if ", " in re.sub(r"\[.*?\]", "", name) else name


def joined(parts: Iterable[str]) -> str:
    return ", ".join(filter(None, parts))


def span(values: Sequence[float]) -> str:
    """Such as 3, or 2 to 5."""
    least, most = min(values), max(values)
    return f"{least:,.0f}" if least == most else f"{least:,.0f} to {most:,.0f}"


def are(names: Sequence[object]) -> str:
    return "is" if len(names) == 1 else "are"


def listed(items: Sequence[str], most: int = 8, last: str = "and") -> str:
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} others"]
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))

"""The look that all figures share: colours, axes, and safe labels."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.analysis.labels import spelled

Trace = dict[str, Any]

INK = "#1c2430"
ALARM = "#b3261e"
GREY = "#8b95a5"
_AXIS: dict[str, Any] = {
    "showline": True,
    "linecolor": GREY,
    "ticks": "outside",
    "tickcolor": GREY,
    "gridcolor": "#eceff3",
    "zeroline": False,
    "automargin": True,
}


def literal(text: str) -> str:
    """Text that plotly shows as it is: labels take tags, entities and `%{...}` templates."""
    return html.escape(text, quote=False).replace("%{", "&#37;{")


def lines(*texts: str) -> str:
    return "<br>".join(literal(text) for text in texts if text)


def wrapped(text: str, width: int) -> str:
    return lines(*textwrap.wrap(text, width, max_lines=3, placeholder="…"))


def coordinates(values: Iterable[float | None]) -> list[float | None]:
    """JSON has no NaN or infinity, and plotly draws null as a gap."""
    return [_rounded(v) if v is not None and math.isfinite(v) else None for v in values]


def _rounded(value: float) -> float:
    """Eight digits keep the page small. A whole number, such as a count of tokens, stays exact."""
    return float(value if value % 1 == 0 else f"{value:.8g}")


def row_axis(labels: Sequence[str], title: str = "") -> dict[str, Any]:
    """For `traces.dots`."""
    bare = {"showline": False, "tickcolor": "white"}
    return named_ticks(labels, backward=True) | bare | (titled(title) if title else {})


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def titled(text: str, **settings: Any) -> dict[str, Any]:
    """An axis. `panels.compose` fits its `label`, `names` and `values` to the room there is."""
    return {"label": text, **settings}


def named_ticks(labels: Sequence[str], backward: bool = False) -> dict[str, Any]:
    """An axis whose positions are 0, 1, ..., so that plotly reads no label as a date or number."""
    ends = sorted([-0.5, len(labels) - 0.5], reverse=backward)
    return {"names": labels, "range": ends, "showgrid": False}


def numbered_ticks(values: Sequence[float], log: bool) -> dict[str, Any]:
    """Ticks at the grid's own rising values."""
    return {"values": values, "type": "log" if log else "linear", **number_format(values[-1])}


def number_format(largest: float) -> dict[str, Any]:
    """Makes plotly's own ticks read as `spelled` numbers do."""
    form = "B" if abs(largest) >= 1e6 else "none" if abs(largest) >= 1 else "power"
    return {
        "exponentformat": form,
        "minexponent": 6 if form == "B" else 3,
        "separatethousands": True,
    }


def value_axis(metric: str, means: Sequence[float], log: bool | None) -> dict[str, Any]:
    """Logarithmic if asked, or if the means span two decades; but never if that would hide one."""
    if not means or min(means) <= 0 or not (max(means) >= 100 * min(means) if log is None else log):
        return titled(metric, **number_format(max(map(abs, means), default=1)))
    decades = {"dtick": 1} if 100 <= max(means) / min(means) < 1e8 else {}
    return titled(metric, type="log", exponentformat="power", minorloglabels="complete", **decades)


def fitted_axis(axis: dict[str, Any], length: float, letter: float, room: int) -> dict[str, Any]:
    """For an axis of `length` pixels, letters so wide, and `room` letters for a tick's name."""
    axis = _AXIS | axis
    label, names, values = (axis.pop(key, None) for key in ("label", "names", "values"))
    if label is not None:
        axis["title"] = {"text": wrapped(label, max(int(length / letter), 24)), "standoff": 8}
    if names is not None:
        every = math.ceil(len(names) / 40) or 1
        axis["tickvals"] = list(range(0, len(names), every))
        axis["ticktext"] = [wrapped(name, room) for name in names[::every]]
    if values is not None:
        scaled = [math.log(value) for value in values] if axis["type"] == "log" else values
        pixels = length * 0.85 / (scaled[-1] - scaled[0] or 1)
        apart = (1.2 * max(len(spelled(value)) for value in values) + 0.5) * letter
        ticks, last = {}, -math.inf
        for value, at in zip(values, scaled, strict=True):
            if (at - last) * pixels >= apart:
                ticks[value], last = spelled(value), at
        if axis["type"] == "log" or len(ticks) == len(values):
            axis |= {"tickvals": list(ticks), "ticktext": list(ticks.values()), "tickangle": 0}
    return axis

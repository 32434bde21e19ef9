"""The look that all figures share: panels side by side, one legend, and safe labels."""

from __future__ import annotations

import html
import math
import textwrap
from collections.abc import Iterable, Sequence
from typing import Any

from orchestrator.report.sheet import Plot

Trace = dict[str, Any]

INK = "#1c2430"
GREY = "#8b95a5"
_AXIS = {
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
    return [float(f"{v:.8g}") if v is not None and math.isfinite(v) else None for v in values]


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour[1:])
    return f"rgba({red},{green},{blue},{opacity})"


def titled(text: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": wrapped(text, 48), "standoff": 10}, **settings}


def named_ticks(labels: Sequence[str], backward: bool = False) -> dict[str, Any]:
    """An axis whose positions are 0, 1, ..., so that plotly reads no label as a date or number."""
    every = math.ceil(len(labels) / 40) or 1
    return {
        "tickvals": list(range(0, len(labels), every)),
        "ticktext": [wrapped(label, 36) for label in labels[::every]],
        "range": sorted([-0.5, len(labels) - 0.5], reverse=backward),
        "showgrid": False,
    }


def numbered_ticks(values: Sequence[float], log: bool, panels: int) -> dict[str, Any]:
    """Ticks at the grid's own rising values, as many as have room."""
    scaled = [math.log(value) for value in values] if log else values
    room = (scaled[-1] - scaled[0]) / (14 if panels == 1 else 6.5)
    ticks, last = [], -math.inf
    for value, at in zip(values, scaled, strict=True):
        if at - last >= room:
            ticks.append(value)
            last = at
    if not log and len(ticks) < len(values):
        return {"type": "linear"}
    labels = [f"{tick:,.0f}" if tick == int(tick) else f"{tick:g}" for tick in ticks]
    return {"type": "log" if log else "linear", "tickvals": ticks, "ticktext": labels}


def value_axis(metric: str, means: Sequence[float], log: bool | None) -> dict[str, Any]:
    """Logarithmic if asked, or if the means span two decades; but never if that would hide one."""
    if not means or min(means) <= 0 or not (max(means) >= 100 * min(means) if log is None else log):
        return titled(metric, exponentformat="power")
    decades = {"dtick": 1} if 100 <= max(means) / min(means) < 1e8 else {}
    return titled(metric, type="log", exponentformat="power", minorloglabels="complete", **decades)


def compose(
    panels: Sequence[tuple[str, Sequence[Trace]]],
    x: dict[str, Any],
    y: dict[str, Any],
    legend: str = "",
    *,
    height: int | None = None,
    most_columns: int = 3,
    common_scales: bool = True,
    **layout: Any,
) -> Plot:
    """Lays titled panels out in rows. `height` is one panel's, in pixels."""
    columns = min(2 if len(panels) == 4 else len(panels), most_columns)
    rows = math.ceil(len(panels) / columns)
    titles = [wrapped(title, 100 // columns) for title, _ in panels]
    heading = max(18 * (title.count("<br>") + 1) if title else 0 for title in titles)
    height = height or (400 if len(panels) == 1 else 320 if rows == 1 else 240)
    gap, apart = heading + 56, 0.03 if common_scales else 0.06
    total = rows * height + (rows - 1) * gap
    data: list[Trace] = []
    annotations = []
    in_legend = set()
    for index, (_, traces) in enumerate(panels):
        row, column = divmod(index, columns)
        suffix = str(index + 1) if index else ""
        left, width = column * (1 + apart) / columns, (1 + apart) / columns - apart
        top = 1 - row * (height + gap) / total
        layout[f"xaxis{suffix}"] = _AXIS | x | {"anchor": f"y{suffix}"}
        layout[f"yaxis{suffix}"] = _AXIS | y | {"anchor": f"x{suffix}"}
        across, up = layout[f"xaxis{suffix}"], layout[f"yaxis{suffix}"]
        across["domain"] = [left, min(left + width, 1)]
        up["domain"] = [max(top - height / total, 0), top]
        if index and common_scales:
            across["matches"], up["matches"] = "x", "y"
        if column and common_scales:
            up.update(title=None, showticklabels=False)
        if index + columns < len(panels):
            across["title"] = None
        if titles[index]:
            place = {"x": left + width / 2, "y": top, "xanchor": "center", "yanchor": "bottom"}
            paper = {"xref": "paper", "yref": "paper", "showarrow": False}
            annotations.append({"text": titles[index], **place, **paper})
        for trace in traces:
            named = "name" in trace and trace["name"] not in in_legend
            in_legend.add(trace.get("name"))
            data.append(trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": named})
    layout |= {
        "height": total + heading + 84,
        "margin": {"l": 70, "r": 24, "t": heading + 24, "b": 60},
        "font": {"family": "Helvetica, Arial, sans-serif", "size": 14, "color": INK},
        "annotations": annotations,
        "legend": {"title": {"text": wrapped(legend, 24)}, "tracegroupgap": 2},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
    }
    return {"data": data, "layout": layout}


def with_context(plot: Plot, text: str) -> Plot:
    """Writes what the controls hold fixed above a figure, so that its saved file says so too."""
    layout, room = plot["layout"], 22
    font = {"size": 13, "color": "#566173"}
    title = {"text": literal(text), "font": font, "x": 0, "xref": "paper", "y": 1, "yanchor": "top"}
    changed = {
        "title": title | {"pad": {"t": 6}},
        "height": layout["height"] + room,
        "margin": layout["margin"] | {"t": layout["margin"]["t"] + room},
    }
    return plot | {"layout": layout | changed}

"""Lays a figure's panels and legend out, for a screen, a phone or a paper."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.report.axes import evenly
from orchestrator.report.drawing.canvas import ALARM, INK, Trace, fitted_axis, wrapped
from orchestrator.report.sheet import Drawing, Medium, Plot

SCREEN = Medium(width=1090, font=14, panel_width=240)
PHONE = Medium(width=350, font=12, panel_width=350, scale=0.85)

_LEGEND_BESIDE_FROM = 800
_MOST_REMARKS = 3
_MOST_ARROWHEADS = 12
"""At one edge of a band, which can have a hundred points."""
# How far an interval may reach beyond the means and seeds, as a share of their range.
_OVERHANG = 0.2


def on_paper(inches: float) -> Medium:
    """With type of about 8 points."""
    return Medium(width=round(96 * inches), font=11, panel_width=120, scale=0.55)


def compose(
    panels: Sequence[tuple[str, Sequence[Trace]]],
    x: dict[str, Any],
    y: dict[str, Any],
    legend: str = "",
    *,
    remarks: Sequence[Sequence[str]] = (),
    height: int | None = None,
    most_columns: int = 3,
    common_scales: bool = True,
    **layout: Any,
) -> Drawing:
    """Titled panels in rows, each with its `remarks` in red. `height` is one's on a screen."""
    data: list[Trace] = []
    in_legend = set()
    for index, (_, traces) in enumerate(panels):
        suffix = str(index + 1) if index else ""
        for trace in traces:
            named = "name" in trace and trace["name"] not in in_legend
            in_legend.add(trace.get("name"))
            data.append(trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}", "showlegend": named})
    if common_scales:
        x, y = _scaled_to_points(x, "x", data), _scaled_to_points(y, "y", data)
        data += [*_arrowheads(x, "x", data), *_arrowheads(y, "y", data)]
    if y.get("type") == "log" and "autorangeoptions" in y:
        data = [_above(y["autorangeoptions"]["clipmin"] / 10, trace) for trace in data]
    headings = list(zip([title for title, _ in panels], remarks or [()] * len(panels), strict=True))
    return _Figure(data, headings, x, y, legend, height, most_columns, common_scales, layout)


def _scaled_to_points(axis: dict[str, Any], letter: str, data: Sequence[Trace]) -> dict[str, Any]:
    """Lets bands and bars run off the axis, since two seeds can make them dwarf the means."""
    if "range" in axis or not any(
        f"error_{letter}" in trace or (letter == "y" and "fill" in trace) for trace in data
    ):
        return axis
    log = axis.get("type") == "log"
    drawn = (value for trace in data if "fill" not in trace for value in trace.get(letter, ()))
    points = [math.log(v) if log else v for v in drawn if v is not None and (v > 0 or not log)]
    if not points or not (reach := _OVERHANG * (max(points) - min(points))):
        return axis
    ends = (min(points) - reach, max(points) + reach)
    least, most = (math.exp(min(end, 700)) if log else end for end in ends)
    return axis | {"autorangeoptions": {"clipmin": least, "clipmax": most}}


def _above(bottom: float, trace: Trace) -> Trace:
    """A log scale cannot show a band's values of zero or less, so it ends out of sight."""
    if trace.get("meta") != "band":
        return trace
    return trace | {"y": [None if value is None else max(value, bottom) for value in trace["y"]]}


def _arrowheads(axis: dict[str, Any], letter: str, data: Sequence[Trace]) -> Iterator[Trace]:
    """Marks where an error bar or a band goes on beyond the end of the axis."""
    if "autorangeoptions" not in axis:
        return
    least, most = axis["autorangeoptions"]["clipmin"], axis["autorangeoptions"]["clipmax"]
    other = "y" if letter == "x" else "x"
    below, above = ("left", "right") if letter == "x" else ("down", "up")
    for trace in data:
        if bars := trace.get(f"error_{letter}"):
            points = zip(trace[letter], bars["array"], trace[other], strict=True)
            ends = [(m + way * n, at) for m, n, at in points if n is not None for way in (-1, 1)]
            colour, shown = bars["color"], len(ends)
        elif letter == "y" and trace.get("meta") == "band":
            ends = [end for end in zip(trace["y"], trace["x"], strict=True) if None not in end]
            colour, shown = trace["line"]["color"], _MOST_ARROWHEADS
        else:
            continue
        cuts = evenly([(least, at, below) for end, at in ends if end < least], shown)
        cuts += evenly([(most, at, above) for end, at in ends if end > most], shown)
        if cuts:
            edges, places, ways = zip(*cuts, strict=True)
            symbols = [f"triangle-{way}" for way in ways]
            yield {key: trace[key] for key in ("xaxis", "yaxis", "legendgroup")} | {
                letter: list(edges),
                other: list(places),
                "mode": "markers",
                "marker": {"symbol": symbols, "size": 10, "color": colour},
                "cliponaxis": False,
                "hoverinfo": "skip",
                "showlegend": False,
                "meta": "cut",
            }


@dataclass(frozen=True)
class _Figure:
    data: list[Trace]
    headings: list[tuple[str, Sequence[str]]]
    x: dict[str, Any]
    y: dict[str, Any]
    legend: str
    height: int | None
    most_columns: int
    common_scales: bool
    layout: dict[str, Any]

    def __call__(self, medium: Medium, context: str) -> Plot:
        letter, line = 0.52 * medium.font, round(1.3 * medium.font)
        name_room = min(36, int(medium.width / 3 / letter))
        names = [min(len(name), name_room) for name in self.y.get("names", ())]
        left = round(max(names, default=4) * letter + 2.4 * line)
        entries = [trace["name"] for trace in self.data if trace["showlegend"]]
        beside = medium.width >= _LEGEND_BESIDE_FROM
        width = medium.width - left - (130 if entries and beside else line)

        count = len(self.headings)
        columns = (
            min(2 if count == 4 else count, self.most_columns, width // medium.panel_width) or 1
        )
        rows = math.ceil(count / columns)
        titles = [_heading(*each, int(width / columns / letter)) for each in self.headings]
        heading = max(line * _lines(title) for title in titles)
        height = self._panel_height(medium, rows, name_room)
        gap = heading + 3 * line
        total, apart = rows * height + (rows - 1) * gap, (2.2 if self.common_scales else 4) * letter
        apart /= width / 2
        x_room = max(int(width / columns / letter / max(len(self.x.get("names", ())), 1)), 12)
        x = fitted_axis(self.x, width / columns, letter, min(x_room, 36))
        y = fitted_axis(self.y, height + gap, letter, name_room)

        layout, annotations = dict(self.layout), []
        for index, title in enumerate(titles):
            row, column = divmod(index, columns)
            suffix = str(index + 1) if index else ""
            start, share = column * (1 + apart) / columns, (1 + apart) / columns - apart
            top = 1 - row * (height + gap) / total
            across = x | {"anchor": f"y{suffix}", "domain": [start, min(start + share, 1)]}
            up = y | {"anchor": f"x{suffix}", "domain": [max(top - height / total, 0), top]}
            if index and self.common_scales:
                across["matches"], up["matches"] = "x", "y"
            if column and self.common_scales:
                up.update(title=None, showticklabels=False)
            if index + columns < count:
                across["title"] = None
            layout |= {f"xaxis{suffix}": across, f"yaxis{suffix}": up}
            if title:
                place = {"x": start + share / 2, "y": top, "xanchor": "center", "yanchor": "bottom"}
                paper = {"xref": "paper", "yref": "paper", "showarrow": False}
                annotations.append({"text": title, **place, **paper})

        context = wrapped(context, int(medium.width / letter))
        above = heading + line * _lines(context) + line
        below = line * (2 + _lines((x.get("title") or {}).get("text", "")))
        key: dict[str, Any] = {"title": {"text": wrapped(self.legend, 24)}, "tracegroupgap": 2}
        if entries and not beside:
            key |= {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"}
            key |= {"xref": "container", "x": 0.5, "xanchor": "center", "tracegroupgap": 0}
            key["traceorder"] = "normal"
        layout |= {
            "height": total + above + below,
            "margin": {"l": left, "r": 2 * line - 8, "t": above, "b": below},
            "font": {"family": "Helvetica, Arial, sans-serif", "size": medium.font, "color": INK},
            "annotations": annotations,
            "legend": key,
            "hovermode": "closest",
            "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
        }
        for axis in (each for name, each in layout.items() if re.fullmatch(r".axis\d*", name)):
            if axis.get("title"):
                axis["title"] = axis["title"] | {"font": {"size": medium.font + beside * 2}}
        if entries and not beside:
            key["title"] |= {"side": "top center", "font": {"size": medium.font}}
            layout["height"] += _legend_height(entries, self.legend, medium)
        if context:
            font = {"size": medium.font - beside, "color": "#566173"}
            place = {"x": 0, "xref": "paper" if beside else "container", "y": 1, "yanchor": "top"}
            pad = {"t": 6 if _lines(context) == 1 else line}
            layout["title"] = {"text": context, "font": font, "pad": pad, **place}
        return {"data": self.data, "layout": layout}

    def _panel_height(self, medium: Medium, rows: int, name_room: int) -> int:
        usual = 400 if len(self.headings) == 1 and medium is SCREEN else 320 if rows == 1 else 240
        names = self.y.get("names", ())
        tallest = max((_lines(wrapped(name, name_room)) for name in names), default=0)
        for_names = min(len(names), 40) * tallest * 1.5 * medium.font
        return round(max((self.height or usual) * medium.scale, for_names))


def _heading(title: str, remarks: Sequence[str], room: int) -> str:
    if len(remarks) > _MOST_REMARKS:
        remarks = [*remarks[: _MOST_REMARKS - 1], f"and {len(remarks) - _MOST_REMARKS + 1} more"]
    marks = (f'<span style="color:{ALARM}">{wrapped(remark, room)}</span>' for remark in remarks)
    return "<br>".join(filter(None, [wrapped(title, room), *marks]))


def _lines(text: str) -> int:
    return text.count("<br>") + 1 if text else 0


def _legend_height(entries: Sequence[str], title: str, medium: Medium) -> int:
    """Plotly puts the entries in one row, or else in columns as wide as the widest."""
    widths = [max(map(len, e.split("<br>"))) * 0.52 * medium.font + 45 for e in entries]
    across = len(entries) if sum(widths) < medium.width else max(medium.width // max(widths), 1)
    rows = math.ceil(len(entries) / across) * max(map(_lines, entries))
    return round((rows + bool(title)) * 1.7 * medium.font)

"""The curves along a numeric axis: their average where they are alike, or else which do what."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.claims.curves import UNCLEAR, Curves
from orchestrator.analysis.labels import spelled
from orchestrator.report.wording import estimate, listed
from orchestrator.words import counted

# In the order in which a sentence names them.
COURSES = {
    "valley": "falls and then rises",
    "peak": "rises and then falls",
    "non-monotonic": "both falls and rises",
    "falling level": "falls and then levels off",
    "rising level": "rises and then levels off",
    "falling": "falls",
    "rising": "rises",
    "partly falling": "falls only in part",
    "partly rising": "rises only in part",
    "flat": "is flat",
    "undecided": "shows no clear trend",
    "not compared": "cannot be judged",
}


def describe_each(metric: str, axis: Axis, curves: Curves) -> str | None:
    """Which curves do what. None if there is only one, or none has a clear shape."""
    if curves.settings.height == 1 or set(curves.courses) <= UNCLEAR:
        return None
    clauses: list[str] = []
    for course in (course for course in COURSES if course in curves.courses):
        own = curves.courses[course]
        what = (
            f"it {COURSES[course]}" if clauses else f"{metric} {COURSES[course]} with {axis.label}"
        )
        clauses.append(f"{what} {_where(axis, curves, own)}")
        if course in ("valley", "peak"):
            turns = [spelled(curves.x[at]) for at in sorted(set(curves.shapes.at[own]))]
            clauses[-1] += f", turning at about {listed(turns, 3, 'or')}"
    changes = [
        f"{estimate(change, '+')} at {axis.labels.place(setting)}"
        for setting, change in curves.least_and_most()
    ]
    return "; ".join([*clauses, f"from end to end it changes by {' and by '.join(changes)}"])


def describe_average(metric: str, axis: Axis, curves: Curves) -> str:
    """For curves that have a `usual_course`."""
    way = curves.usual_course or ""
    claim = f"{metric} {COURSES[way]} with {axis.label}"
    if way in ("valley", "peak"):
        legs = curves.average_trend.legs
        first, second = (estimate(abs(leg.claim.change)) for leg in legs)
        turn = f"from {spelled(legs[0].start)} to {spelled(legs[0].end)}"
        rest = f"from there to {spelled(legs[1].end)}"
        return f"{claim}{_on_average(curves)}, by {first} {turn} and by {second} {rest}"
    level, total = curves.courses.get(f"{way} level", []), curves.settings.height
    clear = curves.courses.get(way, []) + level
    if total > 1 and len(clear) == total:
        claim += f" {_where(axis, curves, clear)},{_on_average(curves)}"
    elif total > 1:
        clearly = f" (clearly {_where(axis, curves, clear)})" if clear else ""
        claim += f"{_on_average(curves)}{clearly},"
    start, end, change, is_whole = curves.stretch()
    claim += f" by {estimate(abs(change))} from {spelled(start)} to {spelled(end)}"
    if not is_whole:
        return f"{claim}, and may turn outside that range"
    if level and total > 1:
        return f"{claim}, and levels off {_where(axis, curves, level)}"
    return f"{claim}, and levels off" if level else claim


def _on_average(curves: Curves) -> str:
    if curves.complete < curves.settings.height:
        return f" on average over the {counted(curves.complete, 'setting')} with every value"
    return " on average" if curves.complete > 1 else ""


def _where(axis: Axis, curves: Curves, chosen: Sequence[int]) -> str:
    """Names these curves by the values of one axis if that picks out just them."""
    settings = curves.settings.drop("group")
    total = f"{settings.height:,} settings{' that finished' if curves.unfinished else ''}"
    if len(chosen) == settings.height:
        return f"in all {total}".replace("all 2 ", "both ")
    for column in settings.cast(pl.String).iter_columns():
        values = column.gather(sorted(chosen)).unique(maintain_order=True)
        if len(values) <= 6 and column.is_in(values.implode()).sum() == len(chosen):
            return f"at {listed(axis.labels.values(column.name, values.to_list()), 6)}"
    if len(chosen) == 1:
        return f"at {axis.labels.place(curves.setting(chosen[0]))}"
    return f"in {len(chosen):,} of {total}"

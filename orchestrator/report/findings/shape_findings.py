"""The curves along a numeric axis: their average where they are alike, or else which do what."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.claims.curves import Curves
from orchestrator.analysis.labels import spelled
from orchestrator.analysis.stats.comparisons import compare_one
from orchestrator.analysis.stats.intervals import Better, interval
from orchestrator.analysis.stats.ranking import rank
from orchestrator.analysis.stats.trends import Trend, testable
from orchestrator.report.wording import estimate, listed
from orchestrator.words import counted

# By bend or verdict, in the order in which a sentence names them.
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
_UNCLEAR = {"undecided", "not compared"}
_FALLING = {"falling", "falling level", "partly falling"}
_RISING = {"rising", "rising level", "partly rising"}
# Few seeds can miss one side of a turn, so a curve that only falls does not speak against one.
_LIKE = {
    "falling": _FALLING,
    "rising": _RISING,
    "valley": {"valley", "non-monotonic", *_FALLING, *_RISING},
    "peak": {"peak", "non-monotonic", *_FALLING, *_RISING},
}
_BY_CHANCE = 0.05
"""The share of curves that may seem unlike the rest by luck alone."""
_TURN = 0.1
"""The share of its range by which a curve must come back for a sentence to say so."""


def course_of(verdict: str, bend: str) -> str:
    """A key of `COURSES`."""
    return f"{verdict} level" if bend == "level" else bend or verdict


def describe_curves(metric: str, axis: Axis, curves: Curves, varies: bool) -> str | None:
    """`varies`: the effect differs widely between settings. None if there is no clear shape."""
    courses: dict[str, list[int]] = {course: [] for course in COURSES}
    for index, shape in enumerate(zip(curves.shapes.verdict, curves.shapes.bend, strict=True)):
        courses[course_of(*shape)].append(index)
    courses = {course: own for course, own in courses.items() if own}
    average, total = curves.trend(), curves.settings.height
    usual = course_of(average.verdict, average.bend).removesuffix(" level")
    unlike = sum(
        len(own) for c, own in courses.items() if c not in _UNCLEAR | _LIKE.get(usual, set())
    )
    if (
        usual in _LIKE
        and 2 * curves.complete >= total
        and not varies
        and unlike <= _BY_CHANCE * total
    ):
        if usual in ("valley", "peak"):
            return _turning(metric, axis, curves, average)
        return _moving(metric, axis, curves, usual, courses)
    if total == 1 or set(courses) <= _UNCLEAR:
        return None
    (first, where), *rest = ((COURSES[c], _where(axis, curves, own)) for c, own in courses.items())
    clauses = [f"{metric} {first} with {axis.label} {where}", *map(" ".join, rest)]
    claim = "; it ".join(clauses)
    if any(set(courses) <= _UNCLEAR | {"flat"} | way for way in (_FALLING, _RISING)):
        size = np.abs(curves.shapes.change)
        ends = dict.fromkeys(int(pick(size)) for pick in (np.nanargmin, np.nanargmax))
        changes = " and by ".join(_change(axis, curves, end) for end in ends)
        claim += f"; from end to end it changes by {changes}"
    return claim


def _change(axis: Axis, curves: Curves, curve: int) -> str:
    overall = curves.trend(curve).overall
    assert overall is not None
    return f"{estimate(overall.claim.change, '+')} at {axis.labels.place(curves.setting(curve))}"


def _moving(
    metric: str, axis: Axis, curves: Curves, way: str, courses: dict[str, list[int]]
) -> str:
    used = np.flatnonzero(testable(curves.average))
    means = interval(curves.average[used].minus(curves.average[used[:1]])).mean
    used, means = used[np.isfinite(means)], means[np.isfinite(means)]
    # Few seeds show one side of a learning rate's valley, and only hint at the other.
    first, last = sorted((int(means.argmin()), int(means.argmax())))
    start = used[first if abs(means[first] - means[0]) > _TURN * np.ptp(means) else 0]
    end = used[last if abs(means[last] - means[-1]) > _TURN * np.ptp(means) else -1]
    change = abs(compare_one(curves.average[end].minus(curves.average[start])).change)
    claim = f"{metric} {COURSES[way]} with {axis.label}"
    level, total = courses.get(f"{way} level", []), curves.settings.height
    clear = courses.get(way, []) + level
    if total > 1 and len(clear) == total:
        claim += f" {_where(axis, curves, clear)},{_on_average(curves)}"
    elif total > 1:
        clearly = f" (clearly {_where(axis, curves, clear)})" if clear else ""
        claim += f"{_on_average(curves)}{clearly},"
    claim += f" by {estimate(change)} from {spelled(curves.x[start])} to {spelled(curves.x[end])}"
    if (start, end) != (used[0], used[-1]):
        return f"{claim}, and may turn outside that range"
    if level:
        claim += (
            f", and levels off {_where(axis, curves, level)}" if total > 1 else ", and levels off"
        )
    return claim


def _turning(metric: str, axis: Axis, curves: Curves, average: Trend) -> str:
    way: Better = "lower" if average.bend == "valley" else "higher"
    ranking = rank(curves.average, way)
    at, *rivals = [index for index in ranking.order if ranking.leading[index]] or ranking.order[:1]
    start = np.flatnonzero(testable(curves.average))[0]
    change = abs(ranking.from_first.at(start).change)
    perhaps = listed([spelled(curves.x[index]) for index in sorted(rivals)], 3, "or")
    return (
        f"{metric} {COURSES[average.bend]} with {axis.label}"
        f"{_on_average(curves)}: it is "
        f"{'lowest' if way == 'lower' else 'highest'} at {axis.label} = {spelled(curves.x[at])}"
        f"{f' (or perhaps {perhaps})' if perhaps else ''}, {estimate(change)} {way} than at "
        f"{spelled(curves.x[start])}"
    )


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

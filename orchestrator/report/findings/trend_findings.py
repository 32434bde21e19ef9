"""A curve's trend and scaling law, in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.labels import spelled, value_label
from orchestrator.analysis.stats import intervals
from orchestrator.analysis.stats.scaling import Declined, ScalingFit, data_to_reach, fit_scaling
from orchestrator.analysis.stats.trends import Change, Trend, clearest, trend
from orchestrator.report.findings.summary import extremes, sameness
from orchestrator.report.scene import Group, Scene, Series
from orchestrator.report.sheet import Finding, Table, Verdict
from orchestrator.report.wording import (
    Estimated,
    about,
    centre,
    estimate,
    listed,
    number,
    shared_decimals,
)


@dataclass(frozen=True)
class Judged:
    series: Series
    points: list[Group]
    """Those with a value."""
    trend: Trend
    fit: ScalingFit | Declined | None
    """None where x is no amount of data."""
    verdict: str
    """The trend's, unless the curve is identical throughout or has too few points left."""


def judge(scene: Scene, x: Axis, series: Series) -> Judged:
    points = [g for g in series.groups if g.on(x) is not None and scene.summaries[g.id].n]
    positions, values = [float(g.on(x) or 0) for g in points], scene.matrix(points)
    if len(points) < 2:
        lost = (scene.summaries[group.id] for group in series.groups)
        verdict = next((each.absence for each in lost if not each.n), "one point")
        return Judged(series, points, Trend("undecided", None, None), None, verdict)
    found = trend(positions, values, scene.view.tolerance * scene.scale)
    if scene.identical(points):
        return Judged(series, points, found, None, "identical")
    if not x.is_size and scene.view.goal is None:
        return Judged(series, points, found, None, found.verdict)
    better = scene.study.better(scene.metric)
    rising = found.verdict.endswith("rising") if better is None else better == "higher"
    return Judged(series, points, found, fit_scaling(positions, values, rising), found.verdict)


def trend_finding(scene: Scene, x: Axis, curve: Judged) -> Finding:
    subject, overall = curve.series.subject, curve.trend.overall
    if overall is None:
        return replace(extremes(scene, subject, curve.series.groups), axes=(x.column,))
    if curve.verdict == "identical":
        return replace(sameness(scene, subject, curve.points), axes=(x.column,))
    claim, change = _course(scene, x, curve, overall), overall.difference
    if gone := [g for g in curve.series.groups if str(scene.summaries[g.id]) == "diverged"]:
        claim += f", and diverged at {listed([value_label(group.on(x)) for group in gone], 3)}"
    more = []
    if x.is_size and curve.verdict in ("falling", "rising") and curve.trend.last_doubling:
        more.append(_last_doubling(scene, curve.trend.last_doubling))
    if isinstance(curve.fit, ScalingFit):
        more.append(_limit(scene, curve))
    basis = scene.basis(curve.series.groups, change.n)
    basis = f"change {estimate(change, '+')}; {basis}" if change.n > 1 else basis
    finding = Finding(subject, claim, basis, " ".join(more), (x.column,))
    if scene.view.goal is None or scene.metric != scene.view.y:
        return finding
    fit = curve.fit
    if isinstance(fit, ScalingFit) and _is_passed(scene, curve, fit):
        fit = Declined("the curve has already passed the fitted limit")
    reach = _reach(x, fit, scene.view.goal * scene.scale)
    return replace(finding, claim=f"{claim}; {reach}", weight="asked")


def _course(scene: Scene, x: Axis, curve: Judged, overall: Change) -> str:
    positions = {float(group.on(x) or 0): group for group in curve.points}
    ends, change = (positions[overall.start], positions[overall.end]), overall.difference
    first, last = (scene.summaries[group.id] for group in ends)
    fewer = 1 < change.n < max(first.n, last.n)
    quoted: Sequence[Estimated] = (first, last)
    if fewer:
        # Over all their seeds, the two means could move against the paired change.
        values = scene.matrix(ends)
        paired = values[:, np.isfinite(values).all(axis=0)]
        quoted = [intervals.estimate(seeds) for seeds in paired]
    decimals = shared_decimals(*quoted)
    start, end = (centre(s.mean, s.low, s.high, decimals=decimals) for s in quoted)
    course = f"from {start} at {x.setting(ends[0].on(x))} to {end} at {x.setting(ends[1].on(x))}"
    course += f", in the {change.n} seeds that both ends have" * fewer

    metric, verdict = scene.metric, curve.verdict
    if verdict.startswith("partly"):
        sign, verb = (-1, "fall") if verdict == "partly falling" else (1, "rise")
        where = "over the curve as a whole"
        if pair := clearest(list(positions), scene.matrix(curve.points), sign):
            where = f"between {x.name} = {spelled(pair[0])} and {spelled(pair[1])}"
        return f"{metric} shows no clear change {course}, though it does {verb} {where}"
    if verdict == "undecided" and change.n < 2:
        return f"{metric} goes {course}, but a trend takes two seeds or more"
    if verdict == "undecided" and change.sign:
        return (
            f"{metric} goes {course}; these ends differ on their own, but the trend is undecided "
            "after correcting for all pairs of points"
        )
    return {
        "falling": f"{metric} falls {course}",
        "rising": f"{metric} rises {course}",
        "non-monotonic": f"{metric} both falls and rises on its way {course}",
        "flat": f"{metric} is flat within ±{scene.view.tolerance * scene.scale:g}, {course}",
        "undecided": f"{metric} shows no clear trend {course}",
    }[verdict]


def trend_verdicts(scene: Scene, x: Axis, curve: Judged) -> list[Verdict]:
    subject, overall, last = curve.series.subject, curve.trend.overall, curve.trend.last_doubling
    of = about(f"{scene.metric} in {x.name}", subject)
    detail = estimate(overall.difference, "+") if overall else ""
    verdicts = [Verdict(f"the trend of {of}", curve.verdict, detail)] if overall else []
    if x.is_size and last and curve.verdict != "identical":
        detail = estimate(last.difference, "+")
        verdicts.append(Verdict(f"the last doubling for {of}", last.verdict, detail))
    return verdicts


def trend_table(scene: Scene, x: Axis, curves: Sequence[Judged]) -> Table:
    header = ["Curve", "Trend", "First to last"]
    fitted = any(curve.fit for curve in curves)
    if fitted:
        law = f"limit + a · {x.name}^(−α)"
        header += ["Last doubling", f"Fit of {law}", "Its error at the last point, held out"]
    rows = []
    for curve in curves:
        changes = curve.trend.overall, curve.trend.last_doubling
        overall = ", with no clear change overall" * curve.verdict.startswith("partly")
        row = [curve.series.subject or scene.metric, curve.verdict + overall]
        row += [estimate(change.difference, "+") if change else "" for change in changes]
        if isinstance(fit := curve.fit, ScalingFit):
            law = f"limit {estimate(fit.floor)}, α {estimate(fit.alpha)}, a {number(fit.a)}"
            row += [law, number(fit.holdout_error, sign="+")]
        else:
            row += [f"Declined: {fit.reason}." if fit else "", ""]
        rows.append(row[: len(header)])
    return Table("Trends and fitted laws" if fitted else "Trends", header, rows, folded=True)


def is_pinned(scene: Scene, curve: Judged) -> bool:
    """Whether the fit's limit is known well enough to be quoted and drawn."""
    if not isinstance(curve.fit, ScalingFit) or curve.trend.overall is None:
        return False
    if _is_passed(scene, curve, curve.fit):
        return False
    width = curve.fit.floor.high - curve.fit.floor.low
    return width <= max(
        abs(curve.trend.overall.difference.mean), 2 * scene.view.tolerance * scene.scale
    )


def _is_passed(scene: Scene, curve: Judged, fit: ScalingFit) -> bool:
    """Whether the last point's whole interval already lies beyond the law's limit."""
    last = scene.summaries[curve.points[-1].id]
    if last.low is None or last.high is None:
        return False
    return last.high < fit.floor.mean if fit.a > 0 else last.low > fit.floor.mean


def _last_doubling(scene: Scene, change: Change) -> str:
    step = "doubling" if change.end == 2 * change.start else f"step, from {spelled(change.start)},"
    if change.verdict not in ("falling", "rising"):
        return f"The last {step} made no clear difference."
    way = "lower" if change.verdict == "falling" else "higher"
    better = scene.study.better(scene.metric)
    if better is None:
        return f"The last {step} {'lowered' if way == 'lower' else 'raised'} it."
    return f"The last {step} {'still helped' if way == better else 'hurt'}."


def _limit(scene: Scene, curve: Judged) -> str:
    assert isinstance(curve.fit, ScalingFit)
    floor, word = curve.fit.floor, "floor" if curve.fit.a > 0 else "ceiling"
    if _is_passed(scene, curve, curve.fit):
        return f"A power law fits badly: the curve has already passed its {word}."
    if not is_pinned(scene, curve):
        return f"The seeds do not pin down a {word}."
    if word == "floor" and floor.high < 0 <= (scene.summaries[curve.points[-1].id].mean or 0):
        return "A fitted power law finds no floor above zero."
    return f"Fitted {word} {estimate(floor)}."


def _reach(x: Axis, fit: ScalingFit | Declined | None, goal: float) -> str:
    if not isinstance(fit, ScalingFit):
        return f"no law says what it takes to reach {goal:g}: {fit.reason if fit else 'no data'}"
    reach = data_to_reach(fit, goal)
    limit = "floor is above" if fit.a > 0 else "ceiling is below"
    if reach.verdict == "never":
        return f"more {x.name} will not reach {goal:g}: the fitted {limit} it"
    if math.isinf(reach.low):
        return f"the fitted law does not reach {goal:g} at any practical {x.name}"
    low, at, high = (number(float(f"{end:.2g}")) for end in (reach.low, reach.x, reach.high))
    if reach.verdict == "undecided" or math.isinf(reach.high):
        return f"reaching {goal:g} takes {x.name} of at least {low}, and may be out of reach"
    beyond = ", by extrapolation" if reach.high > fit.x[-1] else ""
    return f"reaching {goal:g} takes {x.name} of about {at} [{low}, {high}]{beyond}"

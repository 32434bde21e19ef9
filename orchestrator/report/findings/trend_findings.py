"""A curve's trend and scaling law, in words."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.labels import value_label
from orchestrator.analysis.stats import intervals
from orchestrator.analysis.stats.scaling import Declined, ScalingFit, data_to_reach, fit_scaling
from orchestrator.analysis.stats.trends import Change, Trend, trend
from orchestrator.report.axes import Axis
from orchestrator.report.findings.summary import extremes, sameness
from orchestrator.report.scene import Group, Scene, Series, joined
from orchestrator.report.sheet import Finding, Table, Verdict
from orchestrator.report.wording import (
    Estimated,
    centre,
    estimate,
    listed,
    number,
    shared_decimals,
)

# A fall whose whole interval is under this share of the starting value is called little.
_LITTLE = 0.25


@dataclass(frozen=True)
class Judged:
    series: Series
    points: list[Group]
    """Those with a value."""
    trend: Trend
    fit: ScalingFit | Declined | None
    """None where x is no amount of data."""
    identical: bool = False

    @property
    def verdict(self) -> str:
        return "identical" if self.identical else self.trend.verdict


def judge(scene: Scene, x: Axis, series: Series) -> Judged:
    points = [g for g in series.groups if g.on(x) is not None and scene.summaries[g.id].n]
    positions, values = [float(g.on(x) or 0) for g in points], scene.matrix(points)
    if not points:
        return Judged(series, points, Trend("undecided", None, None), None)
    found = trend(positions, values, scene.view.tolerance)
    if scene.identical(points):
        return Judged(series, points, found, None, identical=True)
    if not x.is_size and scene.view.goal is None:
        return Judged(series, points, found, None)
    better = scene.study.better(scene.metric)
    rising = found.verdict == "rising" if better is None else better == "higher"
    return Judged(series, points, found, fit_scaling(positions, values, rising))


def trend_finding(scene: Scene, x: Axis, curve: Judged) -> Finding:
    metric, verdict, overall = scene.metric, curve.trend.verdict, curve.trend.overall
    if overall is None:
        return extremes(scene, curve.series.subject, curve.series.groups)
    if curve.identical:
        return sameness(scene, curve.series.subject, curve.points)
    ends = curve.points[0], curve.points[-1]
    first, last = (scene.summaries[group.id] for group in ends)
    change = overall.difference
    fewer = change.n < max(first.n, last.n)
    quoted: Sequence[Estimated] = (first, last)
    if fewer and change.n > 1:
        # Over all their seeds, the two means could move against the paired change.
        values = scene.matrix(ends)
        paired = values[:, np.isfinite(values).all(axis=0)]
        quoted = [intervals.estimate(seeds) for seeds in paired]
    decimals = shared_decimals(*quoted)
    start, end = (centre(s.mean, s.low, s.high, decimals=decimals) for s in quoted)
    course = f"from {start} at {x.setting(ends[0].on(x))} to {end} at {value_label(ends[1].on(x))}"
    if fewer and change.n > 1:
        course += f", in the {change.n} seeds that both ends have"
    basis = scene.basis(curve.series.groups, change.n)
    if change.n < 2 and verdict == "undecided":
        claim = f"{metric} goes {course}, but a trend takes two seeds or more."
        return Finding(curve.series.subject, claim, f"({basis})")
    little = first.mean is not None and 0 < -change.low < _LITTLE * first.mean
    claims = {
        "falling": f"{metric} falls{' only a little' if little else ''}, {course}.",
        "rising": f"{metric} rises, {course}.",
        "non-monotonic": f"{metric} both falls and rises on its way {course}.",
        "flat": f"{metric} is flat within ±{scene.view.tolerance:g}, {course}.",
        "undecided": f"the trend of {metric} is undecided; its mean goes {course}.",
    }
    claim = claims[verdict]
    if verdict in ("falling", "rising") and change.sign != (1 if verdict == "rising" else -1):
        way = "rises" if verdict == "rising" else "falls"
        claim = f"{metric} goes {course}, ends that the seeds do not tell apart; it {way} in part."
    elif verdict == "undecided" and change.sign:
        claim = (
            f"{metric} goes {course}. These ends differ on their own, but the trend is undecided "
            "after correcting for all pairs of points."
        )
    evidence = [f"Change {estimate(change, '+')} ({basis})."]
    if x.is_size and verdict in ("falling", "rising") and curve.trend.last_doubling:
        evidence.append(_last_doubling(scene, curve.trend.last_doubling))
    if isinstance(curve.fit, ScalingFit):
        evidence.append(_limit(scene, curve))
    if scene.view.goal is not None and metric == scene.view.y:
        fit = curve.fit
        if isinstance(fit, ScalingFit) and _is_passed(scene, curve, fit):
            fit = Declined("the curve has already passed the fitted limit")
        claim += " " + _reach(x, fit, scene.view.goal)
    return Finding(curve.series.subject, claim, " ".join(evidence))


def trend_verdicts(scene: Scene, x: Axis, curve: Judged) -> list[Verdict]:
    subject, overall, last = curve.series.subject, curve.trend.overall, curve.trend.last_doubling
    about = f"{scene.metric} in {x.name}" + (f" at {subject}" if subject else "")
    detail = estimate(overall.difference, "+") if overall else ""
    verdicts = [Verdict(f"Trend of {about}", curve.verdict, detail)]
    if x.is_size and last and not curve.identical:
        detail = estimate(last.difference, "+")
        verdicts.append(Verdict(f"Last doubling, for {about}", last.verdict, detail))
    return verdicts


def tally(scene: Scene, x: Axis, curves: Sequence[Judged]) -> Finding:
    counts = Counter(curve.verdict for curve in curves).most_common()
    verdicts = listed([f"{verdict} in {count}" for verdict, count in counts])
    subject = joined([f"{len(curves)} curves against {x.name}", scene.subject])
    evidence = f"Each is judged on its own ({scene.basis(scene.groups)})."
    return Finding(subject, f"{scene.metric} is {verdicts}.", evidence)


def trend_table(scene: Scene, x: Axis, curves: Sequence[Judged]) -> Table:
    header = ["Curve", "Trend", "First to last"]
    fitted = any(curve.fit for curve in curves)
    if fitted:
        law = f"limit + a · {x.name}^(−α)"
        header += ["Last doubling", f"Fit of {law}", "Its error at the last point, held out"]
    rows = []
    for curve in curves:
        changes = curve.trend.overall, curve.trend.last_doubling
        row = [curve.series.subject or scene.metric, curve.verdict]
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
    return width <= max(abs(curve.trend.overall.difference.mean), 2 * scene.view.tolerance)


def _is_passed(scene: Scene, curve: Judged, fit: ScalingFit) -> bool:
    """Whether the last point's whole interval already lies beyond the law's limit."""
    last = scene.summaries[curve.points[-1].id]
    if last.low is None or last.high is None:
        return False
    return last.high < fit.floor.mean if fit.a > 0 else last.low > fit.floor.mean


def _last_doubling(scene: Scene, change: Change) -> str:
    step = "doubling" if change.end == 2 * change.start else f"step, from {change.start:g},"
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
        return f"No law says what it takes to reach {goal:g}: {fit.reason if fit else 'no data'}."
    reach = data_to_reach(fit, goal)
    limit = "floor is above" if fit.a > 0 else "ceiling is below"
    if reach.verdict == "never":
        return f"More {x.name} will not reach {goal:g}: the fitted {limit} it."
    if math.isinf(reach.low):
        return f"The fitted law does not reach {goal:g} at any practical {x.name}."
    low, at, high = (number(float(f"{end:.2g}")) for end in (reach.low, reach.x, reach.high))
    if reach.verdict == "undecided" or math.isinf(reach.high):
        return f"Reaching {goal:g} takes {x.name} of at least {low}, and may be out of reach."
    beyond = ", by extrapolation" if reach.high > fit.x[-1] else ""
    return f"Reaching {goal:g} takes {x.name} of about {at} [{low}, {high}]{beyond}."

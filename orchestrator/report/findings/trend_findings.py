"""A curve's trend and scaling law, in words."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.claims.curves import CurveClaim, course_of, judge_curve
from orchestrator.analysis.labels import spelled
from orchestrator.analysis.stats.samples import Reason
from orchestrator.analysis.stats.scaling import Declined, ScalingFit, data_to_reach
from orchestrator.analysis.stats.trends import Change
from orchestrator.report.findings.limits import BECAUSE, advice, not_compared
from orchestrator.report.findings.shape_findings import COURSES
from orchestrator.report.findings.summary import extremes, sameness
from orchestrator.report.scene import Group, Scene, Series
from orchestrator.report.sheet import Finding, Table, Verdict
from orchestrator.report.wording import about, centre, estimate, listed, number, shared_decimals


@dataclass(frozen=True)
class JudgedCurve:
    series: Series
    points: list[Group]
    """Those with a value."""
    claim: CurveClaim
    verdict: str
    """The trend's, unless the curve is identical throughout or has too few points left."""


def judge(scene: Scene, x: Axis, series: Series) -> JudgedCurve:
    points = [g for g in series.groups if g.on(x) is not None and scene.summaries[g.id].n]
    positions, curve = [float(g.on(x) or 0) for g in points], scene.sample(points)
    tolerance, better = scene.view.tolerance * scene.scale, scene.study.better(scene.metric)
    with_law = x.is_size or scene.view.goal is not None
    claim = judge_curve(positions, curve, tolerance, better, with_law=with_law)
    verdict: str = "identical" if curve.identical else claim.trend.verdict
    if len(points) < 2:
        lost = (scene.summaries[group.id] for group in series.groups)
        verdict = next((each.absence for each in lost if not each.n), "one point")
    return JudgedCurve(series, points, claim, verdict)


def trend_finding(scene: Scene, x: Axis, curve: JudgedCurve) -> Finding:
    found, subject = curve.claim.trend, curve.series.subject
    overall, last = found.overall, found.last_step
    if overall is None or not overall.claim.change.n:
        return replace(extremes(scene, subject, curve.series.groups), axes=(x.column,))
    if curve.verdict == "identical":
        return replace(sameness(scene, subject, curve.points), axes=(x.column,))
    clauses = [_course(scene, x, curve, overall)]
    absent = (group for group in curve.series.groups if not scene.summaries[group.id].n)
    if gone := [group for group in absent if scene.summaries[group.id].absence == "diverged"]:
        clauses[0] += f", and diverged at {listed([x.text(g.on(x)) for g in gone], 3)}"
    if curve.verdict != "not compared":
        points = scene.sample(curve.points)
        reasons = (Reason(r or n == 1) for r, n in zip(points.flaw, points.n, strict=True))
        clauses += not_compared(
            zip((x.setting(g.on(x)) for g in curve.points), reasons, strict=True)
        )
    more = []
    if x.is_size and last and curve.verdict in ("falling", "rising"):
        more.append(_last_step(scene, last))
    if isinstance(curve.claim.fit, ScalingFit):
        more.append(_limit(scene, curve, curve.claim.fit))
    asked = scene.view.goal is not None and scene.is_own
    if asked:
        shown, supposed = _goal(scene, x, curve, (scene.view.goal or 0) * scene.scale)
        clauses, more = [*clauses, *shown], [*more, *supposed]

    change = overall.claim.change
    basis = scene.basis(curve.series.groups, change)
    if not overall.claim.reason:
        basis = f"change {estimate(change, '+')}; {basis}"
    finding = Finding(subject, "; ".join(clauses), basis, " ".join(more), (x.column,))
    tip = advice(scene.study, [overall.claim])
    return replace(finding, weight="asked" if asked else "plain", advice=tip)


def _course(scene: Scene, x: Axis, curve: JudgedCurve, overall: Change) -> str:
    metric, verdict, found = scene.metric_label, curve.verdict, curve.claim.trend
    decimals = shared_decimals(*overall.means)

    def point(change: Change, end: int) -> str:
        at, mean = (change.start, change.end)[end], change.means[end]
        return f"{centre(mean, decimals=decimals)} at {x.label} = {spelled(at)}"

    course, n = f"from {point(overall, 0)} to {point(overall, 1)}", overall.claim.change.n
    ends = [g for g in curve.points if float(g.on(x) or 0) in (overall.start, overall.end)]
    if any(scene.summaries[group.id].n > n for group in ends):
        course += f", in the {n} seeds that both ends have" if n > 1 else ", in one seed"

    if found.bend == "level":
        level = spelled(found.legs[0].end)
        return f"{metric} {COURSES[verdict]} {course}, and levels off from {level}"
    if found.bend:
        way, back = ("falls", "rises") if found.bend == "valley" else ("rises", "falls")
        first, second = (estimate(abs(leg.claim.change)) for leg in found.legs)
        turn = f"by {first} up to {x.label} = {spelled(found.legs[0].end)}"
        return f"{metric} {way} {turn} and then {back} by {second}, on its way {course}"
    if verdict.startswith("partly"):
        where = "over the curve as a whole"
        if pair := found.clearest:
            where = f"between {x.label} = {spelled(pair.start)} and {spelled(pair.end)}"
        verb = "fall" if verdict == "partly falling" else "rise"
        return f"{metric} shows no clear change {course}, though it does {verb} {where}"
    if verdict == "not compared" and overall.claim.reason == Reason.ONE_SEED:
        return f"{metric} goes {course}, but a trend takes two seeds or more"
    if verdict == "not compared":
        because = BECAUSE[overall.claim.reason or Reason.ONE_SEED]
        return f"{metric} goes {course}, but there is no verdict, because {because}"
    if verdict == "undecided" and overall.claim.sign:
        return (
            f"{metric} goes {course}; these ends differ on their own, but the trend is undecided "
            "after correcting for all pairs of points"
        )
    if verdict == "flat":
        return f"{metric} is flat within ±{scene.view.tolerance * scene.scale:g}, {course}"
    return f"{metric} {COURSES[verdict]} {course}"


def trend_verdicts(scene: Scene, x: Axis, curve: JudgedCurve) -> list[Verdict]:
    overall, last = curve.claim.trend.overall, curve.claim.trend.last_step
    of = about(f"{scene.metric_label} in {x.label}", curve.series.subject)
    verdicts = [Verdict(f"the trend of {of}", curve.verdict, _change(overall))] if overall else []
    if x.is_size and last and curve.verdict != "identical":
        verdicts.append(Verdict(f"the last {_step(last)} for {of}", last.verdict, _change(last)))
    return verdicts


def trend_table(scene: Scene, x: Axis, curves: Sequence[JudgedCurve]) -> Table:
    header = ["Curve", "Trend", "First to last"]
    fitted = any(curve.claim.fit for curve in curves)
    steps = {_step(curve.claim.trend.last_step) for curve in curves if curve.claim.trend.last_step}
    if fitted:
        header.append(f"Last {min(steps) if len(steps) == 1 else 'step'}")
        header.append(f"Fit of limit + a · {x.label}^(−α)")
        header.append("Its error at the last point, held out")
    rows = []
    for curve in curves:
        verdict, found = curve.verdict, curve.claim.trend
        if found.bend:
            verdict += f": {COURSES[course_of(verdict, found.bend)]}"
        elif verdict.startswith("partly"):
            verdict += ", with no clear change overall"
        last = _change(found.last_step)
        if found.last_step and len(steps) > 1:
            last += f" ({_step(found.last_step)})"
        row = [curve.series.subject or scene.metric_label, verdict, _change(found.overall), last]
        if isinstance(fit := curve.claim.fit, ScalingFit):
            law = f"limit {estimate(fit.floor)}, α {estimate(fit.alpha)}, a {number(fit.a)}"
            row += [law, number(fit.holdout_error, sign="+")]
        else:
            row += [f"Declined: {fit.reason}." if fit else "", ""]
        rows.append(row[: len(header)])
    return Table("Trends and fitted laws" if fitted else "Trends", header, rows, folded=True)


def _change(change: Change | None) -> str:
    return estimate(change.claim.change, "+") if change and change.claim.change.n else ""


def _step(change: Change) -> str:
    if change.end == 2 * change.start:
        return "doubling"
    return f"step from {spelled(change.start)} to {spelled(change.end)}"


def _last_step(scene: Scene, change: Change) -> str:
    if not change.claim.sign:
        return f"The last {_step(change)} made no clear difference."
    did = {"better": "still helped", "worse": "hurt", "lower": "lowered it", "higher": "raised it"}
    return (
        f"The last {_step(change)} {did[change.claim.verdict(scene.study.better(scene.metric))]}."
    )


def _limit(scene: Scene, curve: JudgedCurve, fit: ScalingFit) -> str:
    word = "floor" if fit.a > 0 else "ceiling"
    if curve.claim.is_passed:
        return f"A power law fits badly: the curve has already passed its {word}."
    if not curve.claim.is_pinned:
        return f"The seeds do not pin down a {word}."
    if word == "floor" and fit.floor.mean < 0 <= scene.summaries[curve.points[-1].id].mean:
        return "A fitted power law does not show a floor above zero."
    return (
        f"If the fitted power law held beyond the data, its {word} would be {estimate(fit.floor)}."
    )


def _goal(scene: Scene, x: Axis, curve: JudgedCurve, goal: float) -> tuple[list[str], list[str]]:
    """Clauses on what the data show, and sentences on what the law would give beyond them."""
    fit = curve.claim.fit or Declined("no data")
    if curve.claim.is_passed:
        fit = Declined("the curve has already passed the fitted limit")
    if isinstance(fit, Declined):
        return [f"no law says what it takes to reach {goal:g}: {fit.reason}"], []
    reach = data_to_reach(fit, goal)
    low, at, high = (number(float(f"{end:.2g}")) for end in (reach.low, reach.x, reach.high))
    if reach.high <= fit.x[-1]:
        return [f"reaching {goal:g} takes {x.label} of about {at} [{low}, {high}]"], []
    if math.isinf(reach.low):
        would = f"no practical value of {x.label} would reach {goal:g}"
    elif reach.verdict == "undecided" or math.isinf(reach.high):
        would = f"reaching {goal:g} would take {x.label} of at least {low}, if any is enough"
    else:
        would = f"reaching {goal:g} would take {x.label} of about {at} [{low}, {high}]"
    last = f"{x.label} = {spelled(fit.x[-1])}"
    is_short = (scene.summaries[curve.points[-1].id].mean - goal) * fit.a > 0
    shown = f"its mean has {'not ' if is_short else ''}reached {goal:g}"
    return [shown], [f"If that law held beyond {last}, {would}; real curves often bend."]

"""A scaling law in several amounts: the means beside the law, its numbers, and its predictions."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from orchestrator.analysis.claims.law import MOST_LAWS, LawClaim, Prediction, amounts_of, fit_laws
from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.analysis.stats.laws import RESAMPLES, Law
from orchestrator.analysis.stats.scaling import Declined
from orchestrator.analysis.study import Study
from orchestrator.report import wording
from orchestrator.report.axes import COLOURS
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.drawing.panels import compose
from orchestrator.report.findings import summary
from orchestrator.report.findings.fit_numbers import fits_table, jackknife_note
from orchestrator.report.group_means import MARK
from orchestrator.report.layout import WHOLE
from orchestrator.report.scene import Kind, Scene, Series
from orchestrator.report.sheet import Drawing, Finding, Fitted, Sheet
from orchestrator.report.wording import estimate, joined, listed, number
from orchestrator.words import counted


def draw(scene: Scene) -> Sheet:
    names = _amounts(scene)
    claims = fit_laws(scene.study, scene.view, scene.slice.groups, scene.metric)
    fitted = [(claim, claim.law) for claim in claims if isinstance(claim.law, Law)]
    findings = [each for claim in claims for each in _findings(scene, names, claim)]
    fits = [each for claim in claims for each in _fits(scene, names, claim)]
    if not fitted:
        return Sheet(None, [finding.sentence for finding in findings], (), findings, fits=fits)
    by_level = all(len(np.unique(claim.x[:, :-1], axis=0)) <= len(COLOURS) for claim, _ in fitted)
    plot = (_along_an_amount if by_level else _against_the_law)(scene, names, fitted)
    caption = summary.caption(scene, f"Bars are {summary.INTERVALS}", "Open markers")
    shown = "Lines are" if by_level else "On the line, a mean equals"
    caption.append(
        f"{shown} the law {_formula(scene, names)}, fitted with a Huber loss on its log."
    )
    caption.append(
        f"Its points differ in {listed([scene.study.labels.axis(c) for c in claims[0].varied])}."
    )
    caption += dict.fromkeys(f"Its intervals come from {_method(law)}." for _, law in fitted)
    if len(claims) == MOST_LAWS and sum(len(c.groups) for c in claims) < scene.slice.groups.height:
        caption.append(f"Left out: all but {MOST_LAWS} laws. A view's `where` picks others.")
    return Sheet(plot, caption, [fits_table("", fits)], findings, fits=fits)


def _amounts(scene: Scene) -> list[str]:
    return [scene.study.labels.metric(name) for name in amounts_of(scene.study, scene.view)]


def _formula(scene: Scene, names: Sequence[str]) -> str:
    terms = " + ".join([f"{scene.metric_label} = floor", *(f"a · {name}^−α" for name in names)])
    return f"{terms} (each amount has its own a and α)" if len(names) > 1 else terms


def _method(law: Law) -> str:
    if law.jackknife:
        return jackknife_note(law.floor)
    return f"{RESAMPLES} resamples of the points, since not all of them have seeds that differ"


def _runs(scene: Scene, claim: LawClaim) -> dict[str, int]:
    """How many runs the law rests on, and how many it lacks."""
    summaries = [scene.summaries[group] for group in claim.groups]
    lost = sum(each.lost for each in summaries)
    missing = sum(each.flaws.get("missing", 0) for each in summaries)
    counts = {
        "runs that diverged, failed or were cancelled": lost,
        "runs that are missing": missing,
    }
    used = {"runs that were fitted": sum(each.n for each in summaries)}
    return used | {what: count for what, count in counts.items() if count}


def _subject(scene: Scene, claim: LawClaim) -> str:
    return joined([scene.subject, scene.study.labels.place(claim.settings)])


def _asked(scene: Scene, prediction: Prediction) -> str:
    label = scene.study.labels.metric
    return joined(f"{label(name)} = {number(value)}" for name, value in prediction.asked.items())


def _findings(scene: Scene, names: Sequence[str], claim: LawClaim) -> Iterator[Finding]:
    law, subject = claim.law, _subject(scene, claim)
    if isinstance(law, Declined):
        yield Finding(
            subject, f"{scene.metric_label} has no fitted law: {law.reason}", weight="asked"
        )
        return
    exponents = [f"{estimate(law.exponent(i))} in {name}" for i, name in enumerate(names)]
    test = "there are too few settings to test it on the largest"
    if not math.isnan(law.holdout_error):
        test = (
            f"fitted without the largest {law.held_out} settings, it misses those by up to "
            f"{abs(law.holdout_error):.1%}"
        )
    basis = f"{law.points} settings" + (f", {wording.basis([law.floor])}" if law.jackknife else "")
    if lost := sum(scene.summaries[group].lost for group in claim.groups):
        basis += f"; {MARK} without {counted(lost, 'run')} that diverged, failed or were cancelled"
    has = "has the exponent" if len(names) == 1 else "has the exponents"
    statement = f"{scene.metric_label}, as a power law, {has} {listed(exponents)}; {test}"
    yield Finding(subject, statement, basis, axes=tuple(claim.varied), weight="asked")
    for prediction in claim.predictions:
        if isinstance(prediction, Declined):
            yield Finding(
                subject,
                f"{scene.metric_label} has no prediction: {prediction.reason}",
                weight="asked",
            )
            continue
        at = _asked(scene, prediction)
        outcome = f"{scene.label} would be {estimate(prediction.value)} at {at}"
        if prediction.split:
            amounts = zip(names, prediction.split, strict=True)
            best = listed([f"{name} = {estimate(amount)}" for name, amount in amounts])
            outcome = f"{outcome}, best split into {best}"
        # What goes beyond the data stays out of the report's opening.
        yield Finding(subject, f"{outcome}, if the law held", weight="minor")


def _fits(scene: Scene, names: Sequence[str], claim: LawClaim) -> Iterator[Fitted]:
    law, subject = claim.law, _subject(scene, claim)
    if isinstance(law, Declined):
        yield Fitted(subject, "", None, law.reason)
        return
    quantities = {"floor (%)" if scene.scale > 1 else "floor": law.floor}
    if not law.floor.mean:
        # Repeats that stop at the bound too say nothing of how sure it is.
        quantities = {"floor, at its bound": replace(law.floor, low=math.nan, high=math.nan)}
    for index, name in enumerate(names):
        quantities |= {f"α of {name}": law.exponent(index), f"a of {name}": law.factor(index)}
    for prediction in claim.predictions:
        if isinstance(prediction, Prediction):
            at = _asked(scene, prediction)
            budget = scene.study.labels.metric(next(iter(prediction.asked)))
            quantities[f"{scene.label} at {at}, if the law held"] = prediction.value
            for name, best, growth in zip(names, prediction.split, prediction.growth, strict=False):
                quantities[f"best {name} at {at}"] = best
                quantities[f"exponent of the best {name} in {budget}"] = growth
    yield from (Fitted(subject, name, value, _method(law)) for name, value in quantities.items())
    for prediction in claim.predictions:
        if isinstance(prediction, Declined):
            yield Fitted(subject, "prediction", None, prediction.reason)
    for what, count in _runs(scene, claim).items():
        yield Fitted(subject, what, Estimate(count, count))
    yield Fitted(subject, "median relative error", Estimate(law.points, law.typical_error))
    worst = Estimate(law.held_out, law.holdout_error)
    yield Fitted(subject, "worst relative error on the largest, fitted without them", worst)


def _means(scene: Scene, series: Series, groups: Sequence[str], x: Sequence[float]) -> Trace:
    summaries = [scene.summaries[group] for group in groups]
    settings = scene.slice.groups.drop("note").rows_by_key("group", named=True, unique=True)
    places = ({c: value for c, value in settings[group].items() if value} for group in groups)
    hover = [
        canvas.lines(scene.study.labels.place(place), f"{scene.label} {own}", own.basis)
        for place, own in zip(places, summaries, strict=True)
    ]
    trace = traces.means(series, x, summaries, hover)
    trace["marker"]["color"] = ["white" if own.caveat else series.colour for own in summaries]
    return trace


def _along_an_amount(
    scene: Scene, names: Sequence[str], fitted: Sequence[tuple[LawClaim, Law]]
) -> Drawing:
    """The last amount runs across, and each value of the others has a colour."""
    every = np.concatenate([claim.x for claim, _ in fitted])
    every = every[np.isfinite(every).all(axis=-1)]
    levels = sorted({tuple(point[:-1]) for point in every})
    across = np.geomspace(every[:, -1].min(), every[:, -1].max(), 24)
    panels = []
    for claim, law in fitted:
        drawn = []
        for rank, level in enumerate(levels):
            own = np.flatnonzero((claim.x[:, :-1] == level).all(axis=-1))
            if own.size:
                series = Series.nth(rank, joined(map(number, level)))
                curve = law.curve(np.array([[*level, at] for at in across])).tolist()
                line = {"color": series.colour, "width": 1.4}
                drawn.append(
                    traces.scatter(series, across.tolist(), curve, mode="lines", line=line)
                )
                groups = [claim.groups[index] for index in own]
                drawn.append(_means(scene, series, groups, claim.x[own, -1].tolist()))
        panels.append((scene.study.labels.place(claim.settings), drawn))
    ticks = np.unique(every[:, -1]).tolist()
    x = canvas.value_axis(names[-1], ticks, log=True)
    if len(ticks) <= len(COLOURS):
        x = canvas.titled(names[-1], **canvas.numbered_ticks(ticks, True))
    return compose(panels, x, summary.value_axis(scene), joined(names[:-1]))


def _against_the_law(
    scene: Scene, names: Sequence[str], fitted: Sequence[tuple[LawClaim, Law]]
) -> Drawing:
    """For runs that lie on no grid."""
    panels = []
    for claim, law in fitted:
        predicted = law.curve(claim.x)
        ends = [float(np.nanmin(predicted)), float(np.nanmax(predicted))]
        line = {"color": canvas.INK, "width": 1}
        diagonal = traces.scatter(traces.PLAIN, ends, ends, mode="lines", line=line)
        points = _means(scene, traces.PLAIN, claim.groups, predicted.tolist())
        panels.append((scene.study.labels.place(claim.settings), [points, diagonal]))
    y = summary.value_axis(scene)
    return compose(panels, y | canvas.titled(f"{scene.label} by the law in {listed(names)}"), y)


def _metrics(study: Study) -> list[str]:
    """Only those that a view asks for, since a fit takes a while."""
    asked = (view.y for view in study.results.grid.views if view.kind == "law")
    named = (name if name in study.metrics else next(iter(study.metrics), None) for name in asked)
    return [name for name in dict.fromkeys(named) if name]


def _title(scene: Scene) -> str:
    return f"A law for {scene.label} in {listed(_amounts(scene))}"


LAW = Kind(
    "law",
    draw,
    _title,
    WHOLE,
    metrics=_metrics,
)

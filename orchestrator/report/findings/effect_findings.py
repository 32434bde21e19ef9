"""What each axis does over all the others, in a sentence for each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from orchestrator.analysis.averaging import conditions
from orchestrator.analysis.axes import Axis
from orchestrator.analysis.claims.curves import curves_along
from orchestrator.analysis.claims.effects import AxisEffects, Effect
from orchestrator.analysis.labels import Labels
from orchestrator.analysis.stats.samples import Reason
from orchestrator.analysis.summaries import LOSSES
from orchestrator.report.findings.limits import BECAUSE, advice, after_correction, not_compared
from orchestrator.report.findings.shape_findings import describe_average, describe_each
from orchestrator.report.scene import Scene
from orchestrator.report.sheet import Finding
from orchestrator.report.wording import about, are, basis, estimate, joined, listed

_MOST_NAMED = 3


def effect_findings(scene: Scene, axes: Sequence[AxisEffects]) -> list[Finding]:
    """By share, but with what is only tested on last, and the idle axes together at the end."""
    tested_on = conditions(scene.study.results.grid)
    summary = scene.own(scene.study.summary(scene.metric))
    lost = summary.select(pl.sum_horizontal(LOSSES).sum()).item()
    over = listed([*map(scene.study.labels.axis, scene.study.averaged_over)])

    def finding(claim: str, own: Sequence[AxisEffects], has_average: bool) -> Finding:
        effects = [effect for axis in own for effect in axis.effects]
        changes = [effect.claim.change for effect in effects]
        changes += [replace(effect.claim.change, n=effect.fewest_seeds) for effect in effects]
        counted = basis(changes, summary["one_prerequisite"].any())
        notes = {
            "in percentage points": scene.scale > 1,
            "averages are over the other axes": has_average and own[0].others,
            f"averaged over {over}": over,
            "without the lost runs": lost,
        }
        rests_on = joined([counted, *(note for note, applies in notes.items() if applies)])
        tip = advice(scene.study, [effect.claim for effect in effects])
        return Finding(scene.fixed, claim, rests_on, axes=tuple(a.column for a in own), advice=tip)

    findings = []
    idle: dict[str, list[AxisEffects]] = {}
    for axis in sorted(axes, key=lambda axis: axis.column in tested_on):
        if pattern := _idleness(axis.effects):
            idle.setdefault(pattern, []).append(axis)
        else:
            claim, has_average = _describe(scene, axis)
            findings.append(finding(claim, [axis], has_average))
    for pattern, own in idle.items():
        names = listed([scene.study.labels.axis(axis.column) for axis in own], last="or")
        findings.append(finding(pattern.format(metric=scene.metric_label, names=names), own, True))
    return findings


def _idleness(effects: Sequence[Effect]) -> str | None:
    """A pattern for the axes whose values all have the same lack of a verdict."""
    claims = [effect.claim for effect in effects]
    reason, *others = {claim.reason for claim in claims}
    if all(claim.identical for claim in claims):
        ignored = "which the workload may be ignoring"
        return "{metric} is identical, seed for seed, at any {names}, " + ignored
    remarkable = (e.claim.sign or e.reversal or e.suspected_variation or e.only_at for e in effects)
    if others or (any(remarkable) and not reason):
        return None
    if reason == Reason.ONE_SEED:
        return "{metric} has one seed, and it takes two to show an effect of {names}"
    if reason:
        return "{metric} has no verdict on {names}, because " + BECAUSE[reason]
    return "{metric} shows no clear effect of {names}" + after_correction(claims)


def _describe(scene: Scene, axis: AxisEffects) -> tuple[str, bool]:
    """A sentence, and whether it gives an average over other axes."""
    study, along = scene.study, scene.study.axis(axis.column)
    tolerance, claim, has_average = scene.view.tolerance * scene.scale, None, False
    dependent = [bool(effect.reversal or effect.variation) for effect in axis.effects]
    moves = any(effect.claim.sign or effect.reversal for effect in axis.effects)
    curves = moves and curves_along(study, scene.slice.groups, scene.metric, axis.column, tolerance)
    if curves:
        has_average = not any(dependent) and curves.usual_course is not None
        claim = (describe_average if has_average else describe_each)(
            scene.metric_label, along, curves
        )
    untested = [effect for effect in axis.effects if not effect.claim.identical]
    if claim:
        # A curve has been judged on its own points, whether or not the baseline is among them.
        untested = [effect for effect in untested if effect.claim.reason != Reason.NO_COUNTERPART]
    else:
        has_average = len(axis.others) > 1 or not all(dependent)
    reasons = not_compared((along.setting(e.value), e.claim.reason) for e in untested)
    clauses = [claim] if claim else _by_value(scene.metric_label, along, axis)
    return "; ".join([*clauses, *reasons]), has_average


def _by_value(metric: str, along: Axis, axis: AxisEffects) -> list[str]:
    """Clauses that compare the values with the baseline. The first names the metric and axis."""
    baseline = along.text(axis.baseline)
    steady = [effect for effect in axis.effects if effect.claim.sign and not effect.variation]
    steady.sort(key=lambda effect: (effect.claim.sign, -abs(effect.claim.change.mean)))
    clauses: list[str] = []

    def named(effects: Sequence[Effect]) -> str:
        names = [along.text(effect.value) + _scope(along.labels, effect) for effect in effects]
        if not clauses:
            names[0] = along.setting(effects[0].value) + _scope(along.labels, effects[0])
        return listed(names, 4)

    def size(effect: Effect) -> str:
        return estimate(abs(effect.claim.change))

    for sign, way in ((-1, "lower"), (1, "higher")):
        own = [effect for effect in steady if effect.claim.sign == sign]
        if len(own) > _MOST_NAMED:
            ends = " down to ".join(
                f"{size(e)} for {along.text(e.value)}" for e in (own[0], own[-1])
            )
            clauses.append(f"{way} with {named(own)} (by {ends})")
            continue
        for effect in own:
            clauses.append(f"{size(effect)} {way} with {named([effect])}")
    if clauses:
        doubted = [effect for effect in steady if effect.suspected_variation]
        clauses = [
            f"{metric} is {'on average ' if doubted else ''}{listed(clauses)} than with {baseline}"
        ]

    dependent = [effect for effect in axis.effects if effect.reversal or effect.variation]
    for effect in dependent[:2]:
        start = baseline if clauses else along.setting(axis.baseline)
        change = (
            f"change from {start} to {along.text(effect.value)} {_dependence(along.labels, effect)}"
        )
        clauses.append(f"its {change}" if clauses else f"{metric}'s {change}")
    if dependent[2:]:
        clauses.append(f"it also differs between settings for {named(dependent[2:])}")
    for verdict, said in (
        ("undecided", "not clearly different from"),
        ("identical", "the same as"),
    ):
        if own := [effect for effect in axis.effects if effect.verdict == verdict]:
            clause = f"{named(own)} {are(own)} {said} {baseline}"
            if axis.others and verdict == "undecided":
                clause += " on average"
            clause += after_correction(effect.claim for effect in own)
            clauses.append(clause if clauses else f"in {metric}, {clause}")
    for effect in [effect for effect in axis.effects if effect.suspected_variation][:2]:
        clauses.append(
            f"the change to {along.text(effect.value)} {_dependence(along.labels, effect)}"
        )
    return clauses


def _scope(labels: Labels, effect: Effect) -> str:
    """For an effect that is not over all the settings of both sides."""
    if effect.only_at:
        return f" (compared only at {labels.place(effect.only_at)})"
    total = effect.settings + effect.unshared
    return f" (in {effect.settings:,} of {total:,} settings)" if effect.unshared else ""


def _dependence(labels: Labels, effect: Effect) -> str:
    found = effect.reversal or effect.variation or effect.suspected_variation
    assert found is not None
    first, second = map(labels.place, found.places)
    how = f"it falls at {first} and rises at {second}"
    if found.changes:
        weak, strong = (
            about(
                estimate(change, "+"), f"n = {change.n}" if change.n < effect.claim.change.n else ""
            )
            for change in found.changes
        )
        how = f"it is {weak} at {first} and {strong} at {second}"
    verb = "may depend" if effect.suspected_variation else "depends"
    lacking = ", which only one of the two has" if found.one_sided else ""
    return f"{verb} on {listed([*map(labels.axis, found.axes)])}{lacking}: {how}"

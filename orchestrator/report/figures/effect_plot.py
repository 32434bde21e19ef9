"""Each axis's values against its baseline, on average over all the other axes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from orchestrator.analysis.claims.effects import AxisEffects, Effect, axis_effects
from orchestrator.analysis.labels import Labels
from orchestrator.analysis.study import Study
from orchestrator.report.axes import evenly
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.panels import compose
from orchestrator.report.findings.effect_findings import effect_findings
from orchestrator.report.findings.limits import coverage, explained
from orchestrator.report.group_means import MARK, marked
from orchestrator.report.layout import WHOLE
from orchestrator.report.scene import Kind, Scene
from orchestrator.report.sheet import Sheet, Table, Verdict
from orchestrator.report.wording import about, estimate, listed, span

_MOST_ROWS = 40
_MOST_LISTED = 200


def draw(scene: Scene) -> Sheet:
    axes = axis_effects(scene.study, scene.view, scene.slice.groups, scene.metric)
    if not axes:
        return Sheet(
            caption=[f"No two groups with a finite {scene.metric_label} differ in one axis."]
        )
    dots: list[traces.Dot] = []
    labels, verdicts = [], []
    for axis in axes:
        along = scene.study.axis(axis.column)
        for effect in evenly(axis.effects, max(_MOST_ROWS // len(axes), 2)):
            match = f"{along.setting(effect.value)} against {along.text(axis.baseline)}"
            change, differences = effect.claim.change, effect.differences
            verdict = _verdict(along.labels, effect)
            told = f"{estimate(change, '+')}: {verdict}" if change.n else verdict
            basis = f"n = {_seeds(effect)}, over {effect.settings:,} settings"
            hover = canvas.lines(scene.subject, match, told, basis)
            seeds = np.zeros(0) if differences is None else differences.values
            dots.append(traces.Dot(len(dots), change, seeds, hover, bool(effect.claim.sign)))
            labels.append(marked(match, effect.left_out) if change.n else f"{match} (no value)")
            question = about(f"the effect of {match} on {scene.metric_label}", scene.subject)
            if change.n:
                answer = verdict if effect.reversal else effect.verdict
                verdicts.append(Verdict(question, answer, estimate(change, "+")))
    plot = compose(
        [("", [traces.zero_line(len(dots)), *traces.dots(traces.PLAIN, dots)])],
        canvas.titled(f"change in {scene.label}"),
        canvas.row_axis(labels),
        height=max(28 * len(labels), 90),
    )
    caption = effects_caption(scene.study, axes)
    caption.append("Filled markers are significant.")
    if any(label.endswith(MARK) for label in labels):
        caption.append(f"{MARK} marks a mean that leaves settings out.")
    if len(dots) < sum(len(axis.effects) for axis in axes):
        caption.append(
            "Left out: some values of the longest axes. `orch export --effects` has all."
        )
    table = effects_table(scene.study.labels, axes, _MOST_LISTED // len(axes))
    return Sheet(plot, caption, [table], effect_findings(scene, axes), verdicts)


def effects_caption(study: Study, axes: Sequence[AxisEffects]) -> list[str]:
    columns = dict.fromkeys(c for axis in axes for c in (axis.column, *axis.others))
    names = listed([study.labels.axis(column) for column in columns], most=20)
    over = f", averaged within each seed over the other axes among {names}"
    effects = [effect for axis in axes for effect in axis.effects]
    caption = [
        f"Differences from each axis's baseline{over if len(columns) > 1 else ''}.",
        "The 95% Student's t intervals are not corrected, and the verdicts have Holm's correction.",
        *coverage(study, (e.claim.change.test_set for e in effects if e.claim.change.n)),
        "Axes are in the order of their share of the variance between means.",
    ]
    if any(effect.fewest_seeds < effect.claim.change.n for effect in effects):
        caption.append("Settings count alike, and those with fewer seeds widen the interval.")
    if any(effect.left_out for effect in effects):
        caption.append("A setting is left out where a side has no number or cannot be compared.")
    return caption


def _seeds(effect: Effect) -> str:
    return span([effect.fewest_seeds, effect.claim.change.n])


def _verdict(labels: Labels, effect: Effect) -> str:
    if effect.reversal:
        return f"depends on {listed([*map(labels.axis, effect.reversal.axes)])}"
    if effect.variation:
        axes = listed([*map(labels.axis, effect.variation.axes)])
        return f"{effect.verdict} on average, but varies with {axes}"
    return explained(effect.verdict, effect.claim)


def effects_table(labels: Labels, axes: Sequence[AxisEffects], most_values: int) -> Table:
    header = ["Axis", "Value", "Baseline", "Share", "Difference"]
    header += ["n", "Settings", "Left out", "Verdict"]
    rows = [
        [
            labels.axis(axis.column),
            labels.value(axis.column, effect.value),
            labels.value(axis.column, axis.baseline),
            f"{axis.share:.0%}",
            estimate(effect.claim.change, "+") if effect.claim.change.n else "–",
            *(_seeds(effect), f"{effect.settings:,}", f"{effect.left_out:,}"),
            _verdict(labels, effect),
        ]
        for axis in axes
        for effect in evenly(axis.effects, max(most_values, 2))
    ]
    return Table("The numbers: effects", header, rows, folded=True, labels=3)


EFFECTS = Kind("effects", draw, lambda scene: f"What each axis does to {scene.label}", WHOLE)

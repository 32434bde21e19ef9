"""Each axis's values against its baseline, on average over all the other axes."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from orchestrator.analysis.axes import setting_text
from orchestrator.analysis.claims.effects import AxisEffects, axis_effects
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.study import Study
from orchestrator.description import View
from orchestrator.grid.columns import column_of, name_of
from orchestrator.report.axes import evenly
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.panels import compose
from orchestrator.report.findings.effect_findings import effect_findings
from orchestrator.report.layout import WHOLE
from orchestrator.report.scene import MARK, Kind, Scene
from orchestrator.report.sheet import Sheet, Table, Verdict
from orchestrator.report.wording import about, estimate, listed

_MOST_ROWS = 40
_MOST_LISTED = 200


def effects_of(study: Study, view: View, groups: pl.DataFrame, metric: str) -> list[AxisEffects]:
    """An axis's baseline is that of this view, or else of the first view that gives it one."""
    views = reversed((view, *study.results.grid.views))
    given = {column_of(name): value for each in views for name, value in each.baseline.items()}
    return axis_effects(groups, study.samples(metric), given, study.better(metric))


def draw(scene: Scene) -> Sheet:
    axes = effects_of(scene.study, scene.view, scene.slice.groups, scene.metric)
    if not axes:
        return Sheet(caption=[f"No two groups with a finite {scene.metric} differ in one axis."])
    dots: list[traces.Dot] = []
    labels, verdicts = [], []
    for axis in axes:
        for effect in evenly(axis.effects, max(_MOST_ROWS // len(axes), 2)):
            match = (
                f"{setting_text(axis.column, effect.value)} against {value_label(axis.baseline)}"
            )
            told = f"{estimate(effect.change, '+')}: {effect.verdict}" if effect.change.n else ""
            basis = f"n = {effect.change.n}, over {effect.settings:,} settings"
            hover = canvas.lines(scene.subject, match, told, basis)
            filled = bool(effect.sign)
            dots.append(traces.Dot(len(dots), effect.change, effect.by_seed, hover, filled))
            labels.append(match + (MARK * bool(effect.left_out) if told else " (no value)"))
            question = about(f"the effect of {match} on {scene.metric}", scene.subject)
            if effect.change.n:
                verdicts.append(Verdict(question, effect.verdict, estimate(effect.change, "+")))
    plot = compose(
        [("", [traces.zero_line(len(dots)), *traces.dots(traces.PLAIN, dots)])],
        canvas.titled(f"change in {scene.label}"),
        canvas.row_axis(labels),
        height=max(28 * len(labels), 90),
    )
    caption = effects_caption(axes)
    caption += ["Filled markers are significant, and † marks a mean that leaves settings out."]
    if len(dots) < sum(len(axis.effects) for axis in axes):
        caption.append(
            "Left out: some values of the longest axes. `orch export --effects` has all."
        )
    table = effects_table(axes, _MOST_LISTED // len(axes))
    return Sheet(plot, caption, [table], effect_findings(scene, axes), verdicts)


def effects_caption(axes: Sequence[AxisEffects]) -> list[str]:
    columns = dict.fromkeys(c for axis in axes for c in (axis.column, *axis.others))
    names = listed([name_of(column) for column in columns], most=20)
    over = f", averaged within each seed over the other axes among {names}"
    return [
        f"Differences from each axis's baseline{over * (len(columns) > 1)}.",
        "The 95% Student's t intervals are not corrected, and the verdicts have Holm's correction.",
        "Axes are in the order of their share of the variance between means.",
        "A setting is left out where a side failed or diverged in every seed."
        * any(effect.left_out for axis in axes for effect in axis.effects),
    ]


def effects_table(axes: Sequence[AxisEffects], most_values: int) -> Table:
    header = [
        "Axis",
        "Value",
        "Baseline",
        "Share",
        "Difference",
        "n",
        "Settings",
        "Left out",
        "Verdict",
    ]
    rows = [
        [
            name_of(axis.column),
            value_label(effect.value),
            value_label(axis.baseline),
            f"{axis.share:.0%}",
            estimate(effect.change, "+") if effect.change.n else "–",
            *(f"{count:,}" for count in (effect.change.n, effect.settings, effect.left_out)),
            effect.verdict,
        ]
        for axis in axes
        for effect in evenly(axis.effects, max(most_values, 2))
    ]
    return Table("The numbers: effects", header, rows, folded=True, labels=3)


EFFECTS = Kind("effects", draw, lambda scene: f"What each axis does to {scene.label}", WHOLE)

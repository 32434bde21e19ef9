"""What each axis does over all the others, in a sentence for each."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import compress

import numpy as np
import polars as pl

from orchestrator.analysis.averaging import conditions
from orchestrator.analysis.axes import Axis, setting_text
from orchestrator.analysis.claims.effects import AxisEffects, Effect, Settings
from orchestrator.analysis.groups import dividing
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.stats import intervals
from orchestrator.analysis.stats.comparisons import among_best
from orchestrator.analysis.stats.intervals import Better, Estimate
from orchestrator.analysis.stats.trends import shapes
from orchestrator.analysis.summaries import LOSSES, seed_matrix
from orchestrator.report.scene import Scene, joined
from orchestrator.report.sheet import Finding
from orchestrator.report.wording import centre, estimate, listed, shared_decimals, span

_IGNORED = "which the workload may be ignoring"
_TURN = 0.1
"""The share of its range by which a curve must come back for a sentence to say so."""
_MOVES = {"falling": "falls", "rising": "rises"}


def effect_findings(scene: Scene, axes: Sequence[AxisEffects]) -> list[Finding]:
    """By share, but with what is only tested on last, and the idle axes together at the end."""
    tested_on = conditions(scene.study.results.grid)
    summary = scene.own(scene.study.summary(scene.metric))
    counts = [effect.change.n for axis in axes for effect in axis.effects if effect.change.n]
    averaged = bool(scene.study.averaged_over) or any(axis.others for axis in axes)
    basis = joined(
        [
            f"n = {span(counts or [0])}",
            "in percentage points" * (scene.scale > 1),
            "averaged over the other axes" * averaged,
            "without the lost runs" * bool(summary.select(pl.sum_horizontal(LOSSES).sum()).item()),
        ]
    )
    findings = []
    idle: dict[str, list[str]] = {}
    for axis in sorted(axes, key=lambda axis: axis.column in tested_on):
        if any(effect.sign or effect.reversal for effect in axis.effects):
            claim = _along_numbers(scene, axis) or _by_value(scene, axis)
            findings.append(Finding(scene.fixed, claim, basis, axes=(axis.column,)))
        else:
            idle.setdefault(_idleness(axis.effects), []).append(axis.column)
    for pattern, columns in idle.items():
        names = listed([scene.study.axis(column).name for column in columns], last="or")
        claim = pattern.format(metric=scene.metric, names=names)
        findings.append(Finding(scene.fixed, claim, basis, axes=tuple(columns)))
    return findings


def _idleness(effects: Sequence[Effect]) -> str:
    most = max(effect.change.n for effect in effects)
    if most == 0:
        return "{metric} has no two values of {names} to compare"
    if most == 1:
        return "{metric} has one seed, and it takes two to show an effect of {names}"
    if all(effect.verdict == "identical" for effect in effects if effect.change.n):
        return "{metric} is identical, seed for seed, at any {names}, " + _IGNORED
    return "{metric} shows no clear effect of {names}"


def _by_value(scene: Scene, found: AxisEffects) -> str:
    """Compares each value with the baseline."""
    axis, metric = scene.study.axis(found.column), scene.metric
    clauses: list[str] = []
    for sign, way in ((-1, "lower"), (1, "higher")):
        if own := [effect for effect in found.effects if effect.sign == sign]:
            own.sort(key=lambda effect: -abs(effect.change.mean))
            ends = own[-1].change, own[0].change
            sizes = [centre(abs(e.mean), e.low, e.high, "-", shared_decimals(*ends)) for e in ends]
            size = _size(own[0].change) if len(own) == 1 else " to ".join(dict.fromkeys(sizes))
            clauses.append(f"{size} {way} with {_values(axis, own, not clauses)}")
    baseline = value_label(found.baseline)
    claims = [f"{metric} is {' and '.join(clauses)} than with {baseline}"] if clauses else []
    if turned := [effect for effect in found.effects if effect.reversal]:
        reversal = turned[0].reversal
        assert reversal is not None
        lead = "while its change" if claims else f"{metric}'s change"
        example = f", for {value_label(turned[0].value)}" * (len(turned) > 1)
        claims.append(
            f"{lead} from {axis.setting(found.baseline)} to {_values(axis, turned, False)} depends "
            f"on {listed(reversal.axes)}: it falls at {_place(reversal.below)} and rises at "
            f"{_place(reversal.above)}{example}"
        )
    if unclear := [effect for effect in found.effects if effect.verdict == "undecided"]:
        claims.append(f"with no clear difference for {_values(axis, unclear, False)}")
    return ", ".join(claims)


def _along_numbers(scene: Scene, found: AxisEffects) -> str | None:
    """Describes the curve along an axis of three numbers or more, if it has a clear shape."""
    axis, metric = scene.study.axis(found.column), scene.metric
    changes = {effect.value: effect.by_seed for effect in found.effects if effect.change.n}
    if not axis.numeric or len(changes) < 2:
        return None
    changes[found.baseline] = np.zeros_like(found.effects[0].by_seed)
    values = sorted(changes, key=float)
    curve = np.array([changes[value] for value in values])
    [shape] = shapes(curve[None], scene.view.tolerance * scene.scale)
    counts, unfinished = _curves(scene, axis)
    total = counts.total()
    if turned := next((effect.reversal for effect in found.effects if effect.reversal), None):
        moves = [f"{verb} in {counts[way]:,}" for way, verb in _MOVES.items() if counts[way]]
        claim = f"{metric}'s change with {axis.name} depends on {listed(turned.axes)}"
        return claim + f": it {listed(moves)} of {total:,} settings" * bool(moves)
    means = intervals.moments(curve)[1]
    extremes: dict[Better, int] = {"lower": int(means.argmin()), "higher": int(means.argmax())}
    if shape in _MOVES:
        # Few seeds show one side of a learning rate's valley, and only hint at the other.
        first, last = sorted(extremes.values())
        turn = _TURN * np.ptp(means)
        start = first if abs(means[first] - means[0]) > turn else 0
        end = last if abs(means[last] - means[-1]) > turn else len(values) - 1
        change = _size(intervals.estimate(curve[end] - curve[start]))
        course = f"by {change} from {value_label(values[start])} to {value_label(values[end])}"
        course += ", and may turn outside that range" * (end - start < len(values) - 1)
        settings = f"{total:,} settings{' that finished' * unfinished}"
        where = f" in all {settings}" if counts[shape] == total else " on average"
        where += f" (clearly in {counts[shape]:,} of {settings})" * (0 < counts[shape] < total)
        return f"{metric} {_MOVES[shape]} with {axis.name}{where * (total > 1)}, {course}"
    inner = [way for way, index in extremes.items() if 0 < index < len(values) - 1]
    if shape != "non-monotonic" or not inner:
        return None
    way = max(inner, key=lambda way: way == scene.study.better(metric))
    at = extremes[way]
    near = compress(values, among_best(curve, way, untested=True))
    rivals = listed([value_label(value) for value in near if value != values[at]], 3, "or")
    other = values[0] if values[at] == found.baseline else found.baseline
    change = _size(intervals.estimate(curve[at] - changes[other]))
    return (
        f"{metric} is {'lowest' if way == 'lower' else 'highest'} at {axis.setting(values[at])}"
        f"{f' (or perhaps {rivals})' * bool(rivals)}, {change} {way} than at {value_label(other)}"
    )


def _curves(scene: Scene, axis: Axis) -> tuple[Counter[str], bool]:
    """How many settings' own curves have each shape, and whether some have no value at all."""
    groups = scene.slice.groups.drop_nulls(axis.column)
    others = dividing(groups, [axis.column])
    curve = pl.struct(others).rank("dense") - 1 if others else pl.lit(0)
    point = pl.col(axis.column).cast(pl.String).cast(pl.Float64).rank("dense") - 1
    curves, points = groups.select(curve.alias("curve"), point).to_numpy().T
    seeds = seed_matrix(scene.samples, groups["group"])
    size = (curves.max() + 1, points.max() + 1)
    # Settings that each have values of their own form no curves.
    if int(size[0]) * int(size[1]) > 20 * len(seeds):
        return Counter(), False
    values = np.full((*size, seeds.shape[-1]), np.nan)
    values[curves, points] = seeds
    measured = np.isfinite(values).any(axis=(1, 2))
    found = shapes(values[measured], scene.view.tolerance * scene.scale)
    return Counter(found.tolist()), not measured.all()


def _size(change: Estimate) -> str:
    """Without its sign, which the sentence gives in words."""
    if change.mean < 0:
        change = Estimate(change.n, -change.mean, -change.high, -change.low)
    return estimate(change)


def _values(axis: Axis, effects: Sequence[Effect], named: bool) -> str:
    first, *rest = (effect.value for effect in effects)
    lead = axis.setting(first) if named else value_label(first)
    return listed([lead, *map(value_label, rest)], most=4)


def _place(settings: Settings) -> str:
    return joined(setting_text(column, value) for column, value in settings.items())

"""Differences from a baseline, paired by seed, with Holm's correction over the whole view."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.claims.baseline import BaselineClaims, against_baseline
from orchestrator.analysis.stats.comparisons import Claim
from orchestrator.analysis.stats.samples import Floats, Reason
from orchestrator.grid.columns import column_of
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.findings.limits import (
    BECAUSE,
    advice,
    after_correction,
    corrected_for,
    coverage,
    explained,
)
from orchestrator.report.findings.summary import in_panels
from orchestrator.report.group_means import MARK, summaries_of
from orchestrator.report.layout import Places
from orchestrator.report.scene import Group, Kind, Scene, Series, noted
from orchestrator.report.sheet import Finding, Sheet, Table, Verdict
from orchestrator.report.wording import (
    about,
    among_survivors,
    estimate,
    joined,
    listed,
    number,
    shared_decimals,
)


@dataclass(frozen=True)
class _Row:
    group: Group
    setting: str
    """All that is the same on both sides."""
    claim: Claim
    verdict: str
    caveat: str
    lost: int
    """The seeds without a difference, if a side lost any to NaN or failure."""
    by_seed: Floats

    def __str__(self) -> str:
        return estimate(self.claim.change, "+")


def draw(scene: Scene) -> Sheet:
    [(name, value)] = scene.view.baseline.items()
    if column_of(name) not in scene.study.groups.columns:
        return Sheet(caption=[f"Under this rule, {name} does not tell groups apart."])
    axis = scene.study.axis(column_of(name))
    baseline = _rival(axis, value)
    study, view, metric = scene.study, scene.view, scene.metric
    family = study.once(("forest", id(view), metric), lambda: against_baseline(study, view, metric))
    rows = _rows(scene, axis, family)
    if family.pairs.is_empty() or not rows:
        return Sheet(caption=[f"No group here has a counterpart with {axis.setting(value)}."])

    def label(group: Group) -> str:
        others = (a for a in (scene.layout.series, scene.layout.x) if a and a is not axis)
        return joined([_rival(axis, group.on(axis)), *(a.setting(group.on(a)) for a in others)])

    labels = list(dict.fromkeys(label(row.group) for row in rows.values()))
    panels = []
    for panel in scene.panels:
        drawn = [traces.zero_line(len(labels))]
        for series in panel.series:
            if own := [rows[group.id] for group in series.groups if group.id in rows]:
                drawn += _marks(scene, series, own, [labels.index(label(r.group)) for r in own])
        panels.append(drawn)
    across = canvas.titled(f"{scene.label} minus that of {baseline}", nticks=6, tickangle=0)
    height = max(28 * len(labels), 90)
    plot = in_panels(scene, panels, across, canvas.row_axis(labels), height=height)

    by_value: dict[str | None, list[_Row]] = {}
    for row in rows.values():
        by_value.setdefault(row.group.on(axis), []).append(row)
    decided_first = sorted(by_value.items(), key=lambda item: not _decided(item[1]))
    findings = [_finding(scene, _rival(axis, v), baseline, own) for v, own in decided_first]
    verdicts = []
    for row in (row for row in rows.values() if row.claim.change.n):
        match = f"{_rival(axis, row.group.on(axis))} against {baseline} in {scene.metric_label}"
        question = about(f"the verdict on {match}", joined([scene.subject, row.setting]))
        verdicts.append(Verdict(question, row.verdict, str(row)))
    table = _table(axis, list(rows.values()))
    caption = _caption(scene, family, list(rows.values()))
    return Sheet(plot, caption, [table], findings, verdicts)


def _rival(axis: Axis, value: str | None) -> str:
    """A name such as erm speaks for itself, and a number needs its parameter."""
    is_text = value is not None and value.startswith('"')
    return axis.text(value) if is_text else axis.setting(value)


def _rows(scene: Scene, axis: Axis, family: BaselineClaims) -> dict[str, _Row]:
    pairs = scene.own(family.pairs)
    by_group = pairs.rows_by_key("group", named=True, unique=True)
    baselines = summaries_of(scene.study, scene.metric, pairs["baseline"].to_list())
    better, most = scene.study.better(scene.metric), traces.MOST_SEED_POINTS // len(scene.groups)
    rows = {}
    for group in scene.groups:
        if group.on(axis) in scene.view.baseline.values():
            continue
        setting = joined(a.setting(group.on(a)) for a in scene.shown if a is not axis)
        setting = (setting + noted([group])).strip()
        if group.id not in by_group:
            alone = Claim.none(Reason.NO_COUNTERPART)
            rows[group.id] = _Row(group, setting, alone, alone.verdict(better), "", 0, np.zeros(0))
            continue
        index = by_group[group.id]["index"]
        claim = family.claims.at(index)
        verdict = claim.verdict(better)
        ours, base = scene.summaries[group.id], baselines[by_group[group.id]["baseline"]]
        if not (ours.n and base.n):
            verdict = f"baseline: {base}" if ours.n else str(ours)
        tried = max((s.n + s.lost for s in (ours, base) if s.lost), default=claim.change.n)
        caveat = joined([ours.caveat, base.caveat and f"baseline: {base.caveat}"])
        seeds = family.claims.differences.values[index, : max(most, 1)]
        rows[group.id] = _Row(group, setting, claim, verdict, caveat, tried - claim.change.n, seeds)
    return rows


def _marks(scene: Scene, series: Series, rows: Sequence[_Row], at: Sequence[int]) -> list[Trace]:
    def dot(row: _Row, at: int) -> traces.Dot:
        basis = f"n = {row.claim.change.n}" + (f" {MARK} {row.caveat}" if row.caveat else "")
        told = f"{row}: {explained(row.verdict, row.claim)}"
        hover = canvas.lines(scene.setting(row.group), told, basis)
        return traces.Dot(
            at, row.claim.change, row.by_seed, hover, bool(row.claim.sign), bool(row.caveat)
        )

    return traces.dots(series, list(map(dot, rows, at)))


def _decided(rows: Sequence[_Row]) -> list[_Row]:
    return [row for row in rows if row.claim.sign]


def _survivors(rows: Sequence[_Row]) -> str:
    """Qualifies a claim on these rows where it rests on only some of the seeds."""
    short = [row for row in rows if row.lost]
    if not short:
        return ""
    counts = {(row.claim.change.n, row.lost) for row in short}
    among = " among the seeds that gave a number"
    if len(counts) == 1:
        among = among_survivors(*counts.pop())
    some = f" in {len(short)} of these" if len(short) < len(rows) else ""
    return f",{some} only{among} for both"


def _shares(rows: Sequence[_Row], of: str = "") -> str:
    counts = Counter(row.verdict for row in rows).most_common()
    return listed([f"{verdict} in {count}{of}" for verdict, count in counts])


def _finding(scene: Scene, name: str, baseline: str, rows: Sequence[_Row]) -> Finding:
    metric, subject = scene.metric_label, joined([f"{name} against {baseline}", scene.subject])
    claims = [row.claim for row in rows]
    basis = scene.basis([row.group for row in rows], *(claim.change for claim in claims))
    if all(claim.identical for claim in claims):
        [parameter] = scene.view.baseline
        claim = f"{metric} is identical, seed for seed, so the workload may be ignoring {parameter}"
        return Finding(subject, claim, basis, weight="minor")
    paired = [row for row in rows if row.claim.change.n]
    paired = sorted(_decided(paired) or paired, key=lambda row: row.claim.change.mean)
    if not paired:
        return Finding(subject, _claim(metric, rows), weight="minor")
    ends = paired[0], paired[-1]
    decimals = shared_decimals(*(row.claim.change for row in ends))
    least, most = (
        " at ".join(filter(None, [estimate(row.claim.change, "+", decimals), row.setting]))
        for row in ends
    )
    told = f"Difference {least}" if len(paired) == 1 else f"Differences run from {least} to {most}"
    adaptable = any(
        view.baseline == scene.view.baseline for view in scene.study.results.grid.views[:1]
    )
    tip = advice(scene.study, claims, adaptable)
    return Finding(subject, _claim(metric, rows), basis, f"{told}.", weight="minor", advice=tip)


def _claim(metric: str, rows: Sequence[_Row]) -> str:
    decided, of = _decided(rows), f" of {len(rows)} settings"
    verdicts, reasons = {row.verdict for row in rows}, {row.claim.reason for row in rows}
    after = after_correction(row.claim for row in rows)
    if decided:
        claim = f"{metric} is {_shares(decided, of) if len(rows) > 1 else rows[0].verdict}"
        rest = " or ".join(sorted({row.verdict for row in rows if not row.claim.sign}))
        return claim + _survivors(decided) + (f"; the rest are {rest}{after}" if rest else "")
    if verdicts == {"not compared"} and len(reasons) == 1:
        return f"{metric} is not compared, because {BECAUSE[reasons.pop()]}"
    if verdicts != {"undecided"}:
        return f"{metric} has no verdict: {_shares(rows, of)}{after}"
    everywhere = f" in all {len(rows)} settings" if len(rows) > 1 else ""
    return f"the difference in {metric} is undecided{everywhere}{after}"


def _table(axis: Axis, rows: Sequence[_Row]) -> Table:
    header = [axis.label, "Setting", "Difference", "n", "p, corrected", "Verdict", f"{MARK} Marked"]
    body = [
        [
            axis.text(row.group.on(axis)),
            row.setting,
            str(row) if row.claim.change.n else "no value",
            str(row.claim.change.n),
            "" if math.isnan(row.claim.p) else number(row.claim.p),
            explained(row.verdict, row.claim),
            row.caveat,
        ]
        for row in rows
    ]
    return Table("The numbers: paired differences", header, body, folded=True)


def _caption(scene: Scene, family: BaselineClaims, rows: Sequence[_Row]) -> list[str]:
    caption = [
        "Mean differences, paired by seed, with 95% Student's t intervals.",
        *coverage(scene.study, (row.claim.change.test_set for row in rows if row.claim.change.n)),
        f"Filled markers: significant{corrected_for(family.claims.tests)}.",
        "The intervals are not corrected, so one can miss zero and still be undecided.",
    ]
    if any(row.caveat for row in rows):
        caption.append(f"{MARK}: a side has a flaw, which the numbers below name.")
    if better := scene.study.better(scene.metric):
        caption.append(f"{'Left' if better == 'lower' else 'Right'} of the line is better.")
    if family.ambiguous:
        caption.append("Where several groups could be the baseline, it is the grid's first.")
    return caption


def _title(scene: Scene) -> str:
    [(name, value)] = scene.view.baseline.items()
    return f"{scene.label} compared with {_rival(scene.study.axis(column_of(name)), value)}"


FOREST = Kind("forest", draw, _title, Places(x=24, series=40, pairs=24))

"""Differences from a baseline, paired by seed, with Holm's correction over the whole view."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from orchestrator.analysis.axes import Axis
from orchestrator.analysis.claims.effects import verdict_of
from orchestrator.analysis.groups import baselines
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.stats.comparisons import Comparisons, compare
from orchestrator.analysis.stats.intervals import Estimate, Floats, difference
from orchestrator.analysis.summaries import seed_matrix
from orchestrator.grid.columns import column_of
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.drawing.panels import compose
from orchestrator.report.findings import failures
from orchestrator.report.layout import Places
from orchestrator.report.scene import MARK, Group, Kind, Scene, Series, Summary, joined, noted
from orchestrator.report.sheet import Finding, Sheet, Table, Verdict
from orchestrator.report.wording import (
    about,
    among_survivors,
    estimate,
    listed,
    number,
    shared_decimals,
    span,
)
from orchestrator.words import counted


@dataclass(frozen=True)
class _Family:
    """Every comparison of a view, also those that selectors hide or the page leaves out."""

    pairs: pl.DataFrame
    tests: Comparisons
    by_seed: Floats
    ambiguous: bool


@dataclass(frozen=True)
class _Row:
    group: Group
    setting: str
    """All that is the same on both sides."""
    change: Estimate
    p: float
    verdict: str
    caveat: str
    lost: int
    """The seeds without a difference, if a side lost any to NaN or failure."""
    by_seed: Floats

    @property
    def differs(self) -> bool:
        return self.verdict in ("better", "worse", "higher", "lower")

    def __str__(self) -> str:
        return estimate(self.change, "+")


def draw(scene: Scene) -> Sheet:
    [(name, value)] = scene.view.baseline.items()
    if column_of(name) not in scene.study.groups.columns:
        return Sheet(caption=[f"Under this rule, {name} does not tell groups apart."])
    axis, baseline = scene.study.axis(column_of(name)), _rival(name, value)
    family = scene.study.once(("forest", id(scene.view), scene.metric), lambda: _family(scene))
    rows = _rows(scene, axis, family)
    if not rows:
        return Sheet(caption=[f"No group here has a counterpart with {axis.setting(value)}."])

    def label(group: Group) -> str:
        others = (a for a in (scene.layout.series, scene.layout.x) if a and a is not axis)
        return joined([_rival(name, group.on(axis)), *(a.setting(group.on(a)) for a in others)])

    labels = list(dict.fromkeys(label(row.group) for row in rows.values()))
    panels = []
    for panel in scene.panels:
        drawn = [traces.zero_line(len(labels))]
        for series in panel.series:
            if own := [rows[group.id] for group in series.groups if group.id in rows]:
                drawn += _marks(scene, series, own, [labels.index(label(r.group)) for r in own])
        panels.append((panel.title, drawn))
    across = canvas.titled(f"{scene.label} minus that of {baseline}", nticks=7)
    remarks = [failures.remarks(scene, panel) for panel in scene.panels]
    height = max(28 * len(labels), 90)
    plot = compose(panels, across, canvas.row_axis(labels), remarks=remarks, height=height)

    by_value: dict[str | None, list[_Row]] = {}
    for row in rows.values():
        by_value.setdefault(row.group.on(axis), []).append(row)
    decided_first = sorted(by_value.items(), key=lambda item: not _decided(item[1]))
    findings = [_finding(scene, _rival(name, v), baseline, own) for v, own in decided_first]
    verdicts = []
    for row in (row for row in rows.values() if row.change.n):
        match = f"{_rival(name, row.group.on(axis))} against {baseline} in {scene.metric}"
        question = about(f"the verdict on {match}", joined([scene.subject, row.setting]))
        verdicts.append(Verdict(question, row.verdict, str(row)))
    table = _table(axis, list(rows.values()))
    caption = _caption(scene, family, any(row.caveat for row in rows.values()))
    return Sheet(plot, caption, [table], findings, verdicts)


def _rival(name: str, value: str | None) -> str:
    """A name such as erm speaks for itself, and a number needs its parameter."""
    is_text = value is not None and value.startswith('"')
    return value_label(value) if is_text else f"{name} = {value_label(value)}"


def _family(scene: Scene) -> _Family:
    [(name, value)] = scene.view.baseline.items()
    study, where = scene.study, scene.view.where
    candidates = study.matching({key: kept for key, kept in where.items() if key != name})
    found = baselines(candidates, column_of(name), value)
    found = found.filter(pl.col("group").is_in(study.matching(where)["group"].implode()))
    pairs = found.unique("group", keep="first", maintain_order=True).with_row_index("index")
    seeds = seed_matrix(study.samples(scene.metric), pl.concat([pairs["group"], pairs["baseline"]]))
    ours, theirs = seeds[: pairs.height], seeds[pairs.height :]
    return _Family(
        pairs, compare(ours, theirs), difference(ours, theirs), pairs.height < found.height
    )


def _rows(scene: Scene, axis: Axis, family: _Family) -> dict[str, _Row]:
    pairs = scene.own(family.pairs).join(
        scene.study.summary(scene.metric), left_on="baseline", right_on="group"
    )
    by_group = {pair["group"]: pair for pair in pairs.iter_rows(named=True)}
    better = scene.study.better(scene.metric)
    rows = {}
    for group in scene.groups:
        if (pair := by_group.get(group.id)) is None:
            continue
        index = pair["index"]
        change = family.tests.differences.at(index)
        verdict = verdict_of(change, int(family.tests.sign[index]), better)
        ours, base = scene.summaries[group.id], Summary.of(pair)
        if not change.n and not (ours.n and base.n):
            verdict = f"baseline: {base}" if ours.n else str(ours)
        sides = [(ours.n, ours.lost), (base.n, base.lost)]
        tried = max((n + lost for n, lost in sides if lost), default=change.n)
        setting = joined(a.setting(group.on(a)) for a in scene.shown if a is not axis)
        rows[group.id] = _Row(
            group,
            (setting + noted([group])).strip(),
            change,
            float(family.tests.p[index]),
            verdict,
            joined([ours.caveat, base.caveat and f"baseline: {base.caveat}"]),
            tried - change.n,
            family.by_seed[index, : max(traces.MOST_SEED_POINTS // len(scene.groups), 1)],
        )
    return rows


def _marks(scene: Scene, series: Series, rows: Sequence[_Row], at: Sequence[int]) -> list[Trace]:
    def dot(row: _Row, at: int) -> traces.Dot:
        basis = f"n = {row.change.n}" + (f" {MARK} {row.caveat}" if row.caveat else "")
        hover = canvas.lines(scene.setting(row.group), f"{row}: {row.verdict}", basis)
        return traces.Dot(at, row.change, row.by_seed, hover, row.differs, bool(row.caveat))

    return traces.dots(series, list(map(dot, rows, at)))


def _decided(rows: Sequence[_Row]) -> list[_Row]:
    return [row for row in rows if row.differs]


def _survivors(rows: Sequence[_Row]) -> str:
    """Qualifies a claim on these rows where it rests on only some of the seeds."""
    short = [row for row in rows if row.lost]
    if not short:
        return ""
    counts = {(row.change.n, row.lost) for row in short}
    among = " among the seeds that gave a number"
    if len(counts) == 1:
        among = among_survivors(*counts.pop())
    return f",{f' in {len(short)} of these' * (len(short) < len(rows))} only{among} for both"


def _shares(rows: Sequence[_Row], of: str = "") -> str:
    counts = Counter(row.verdict for row in rows).most_common()
    return listed([f"{verdict} in {count}{of}" for verdict, count in counts])


def _finding(scene: Scene, name: str, baseline: str, rows: Sequence[_Row]) -> Finding:
    metric, subject = scene.metric, joined([f"{name} against {baseline}", scene.subject])
    marked = f"; {MARK} some groups are marked" * any(row.caveat for row in rows)
    pools = [pool for row in rows if (pool := scene.summaries[row.group.id].pool)]
    pool_size = f", test pool {span(pools)}" if pools else ""
    basis = f"n = {span([row.change.n for row in rows if row.change.n] or [0])}{pool_size}{marked}"
    paired = sorted((row for row in rows if row.change.n), key=lambda row: row.change.mean)
    if not paired:
        return Finding(subject, f"{metric} cannot be compared: {_shares(rows)}", weight="minor")
    if all(row.verdict == "identical" for row in rows):
        [parameter] = scene.view.baseline
        claim = f"{metric} is identical, seed for seed, so the workload may be ignoring {parameter}"
        return Finding(subject, claim, basis, weight="minor")
    paired = _decided(paired) or paired
    ends = paired[0], paired[-1]
    decimals = shared_decimals(*(row.change for row in ends))
    least, most = (
        estimate(row.change, "+", decimals) + f" at {row.setting}" * bool(row.setting)
        for row in ends
    )
    told = f"Difference {least}" if len(paired) == 1 else f"Differences run from {least} to {most}"
    return Finding(subject, _claim(metric, rows), basis, f"{told}.", weight="minor")


def _claim(metric: str, rows: Sequence[_Row]) -> str:
    decided, of = _decided(rows), f" of {len(rows)} settings"
    others = [row for row in rows if not row.differs]
    if decided:
        shares = _shares(decided, of) if len(rows) > 1 else rows[0].verdict
        rest = " or ".join(sorted({row.verdict for row in others}))
        return f"{metric} is {shares}{_survivors(decided)}{f'; the rest are {rest}' * bool(rest)}"
    if max(row.change.n for row in rows) < 2:
        return f"one seed cannot show a difference in {metric}"
    if any(row.verdict != "undecided" for row in rows):
        return f"{metric} is {_shares(rows, of)}"
    scope = f" in all {len(rows)} settings" * (len(rows) > 1)
    corrected = " after Holm's correction" * any(row.change.sign for row in rows)
    return f"the difference in {metric} is undecided{scope}{corrected}"


def _table(axis: Axis, rows: Sequence[_Row]) -> Table:
    header = [axis.name, "Setting", "Difference", "n", "p, corrected", "Verdict", f"{MARK} Marked"]
    body = [
        [
            value_label(row.group.on(axis)),
            row.setting,
            str(row) if row.change.n else "no value",
            str(row.change.n),
            "" if math.isnan(row.p) else number(row.p),
            row.verdict,
            row.caveat,
        ]
        for row in rows
    ]
    return Table("The numbers: paired differences", header, body, folded=True)


def _caption(scene: Scene, family: _Family, marked: bool) -> list[str]:
    better = scene.study.better(scene.metric)
    tested = sum(not math.isnan(p) for p in family.tests.p)
    return [
        "Mean differences, paired by seed, with 95% Student's t intervals.",
        f"Filled markers: significant after Holm's correction over {counted(tested, 'test')}.",
        f"{MARK}: a side lost seeds or has stale results; the numbers below say which." * marked,
        "The intervals are not corrected, so one can miss zero and still be undecided.",
        f"{'Left' if better == 'lower' else 'Right'} of the line is better." if better else "",
        "Where several groups could be the baseline, it is the grid's first." * family.ambiguous,
    ]


def _title(scene: Scene) -> str:
    [(name, value)] = scene.view.baseline.items()
    return f"{scene.label} compared with {_rival(name, value)}"


FOREST = Kind("forest", draw, _title, Places(x=24, series=40, pairs=24))

"""Differences from a baseline, paired by seed, with Holm's correction over the whole view."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from orchestrator.analysis.groups import baselines
from orchestrator.analysis.labels import value_label
from orchestrator.analysis.stats.comparisons import Comparisons, compare
from orchestrator.analysis.stats.intervals import Estimate, Floats, difference
from orchestrator.analysis.summaries import seed_matrix
from orchestrator.grid.columns import column_of
from orchestrator.report.axes import Axis
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.layout import Places
from orchestrator.report.scene import MARK, Group, Kind, Scene, Series, caveat, joined, noted
from orchestrator.report.sheet import Finding, Sheet, Table, Verdict
from orchestrator.report.wording import (
    among_survivors,
    estimate,
    listed,
    number,
    shared_decimals,
    span,
)
from orchestrator.words import counted

_TALLY_FROM = 4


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
    by_seed: list[float]

    @property
    def differs(self) -> bool:
        return self.verdict not in ("undecided", "identical")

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
        zero = {"x": [0, 0], "y": [-0.5, len(labels) - 0.5], "mode": "lines", "hoverinfo": "skip"}
        drawn: list[Trace] = [zero | {"line": {"color": canvas.INK, "width": 1}}]
        for series in panel.series:
            if own := [rows[group.id] for group in series.groups if group.id in rows]:
                drawn += _marks(scene, series, own, [labels.index(label(r.group)) for r in own])
        panels.append((panel.title, drawn))
    down = canvas.named_ticks(labels, backward=True) | {"showline": False, "tickcolor": "white"}
    across = canvas.titled(f"{scene.metric} minus that of {baseline}", nticks=7)
    plot = canvas.compose(panels, across, down, height=max(28 * len(labels), 90))

    by_value: dict[str | None, list[_Row]] = {}
    for row in rows.values():
        by_value.setdefault(row.group.on(axis), []).append(row)
    decided_first = sorted(by_value.items(), key=lambda item: not _decided(item[1]))
    findings = [_finding(scene, _rival(name, v), baseline, own) for v, own in decided_first]
    if len(findings) >= _TALLY_FROM:
        findings.insert(0, _tally(scene, baseline, list(rows.values())))
    verdicts = []
    for row in rows.values():
        match = f"{_rival(name, row.group.on(axis))} against {baseline} in {scene.metric}"
        verdicts.append(Verdict(joined([match, scene.subject, row.setting]), row.verdict, str(row)))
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
    better, most = scene.study.better(scene.metric), traces.MOST_SEED_POINTS // len(scene.groups)
    rows = {}
    for group in scene.groups:
        if (pair := by_group.get(group.id)) is None:
            continue
        index = pair["index"]
        verdict = {1: "higher", -1: "lower", 0: "undecided"}[int(family.tests.sign[index])]
        if better and verdict != "undecided":
            verdict = "better" if verdict == better else "worse"
        change = family.tests.differences.at(index)
        ours, theirs = scene.summaries[group.id], caveat(pair)
        if change.low == change.high == 0:
            verdict = "identical"
        sides = [(ours.n, ours.lost), (pair["n"], pair["nan"] + pair["failed"])]
        tried = max((n + lost for n, lost in sides if lost), default=change.n)
        setting = joined(a.setting(group.on(a)) for a in scene.shown if a is not axis)
        rows[group.id] = _Row(
            group,
            (setting + noted([group])).strip(),
            change,
            float(family.tests.p[index]),
            verdict,
            joined([ours.caveat, theirs and f"baseline: {theirs}"]),
            tried - change.n,
            family.by_seed[index, :most].tolist(),
        )
    return rows


def _marks(scene: Scene, series: Series, rows: Sequence[_Row], at: Sequence[int]) -> list[Trace]:
    means = [row.change.mean for row in rows]
    hover = [
        canvas.lines(
            scene.place(row.group),
            f"{row}: {row.verdict}",
            f"n = {row.change.n}" + (f" {MARK} {row.caveat}" if row.caveat else ""),
        )
        for row in rows
    ]
    fills = [series.colour if row.differs else "white" for row in rows]
    marks = traces.scatter(
        series,
        means,
        at,
        hover,
        mode="markers+text",
        text=[MARK * bool(row.caveat) for row in rows],
        textposition="top right",
        marker=traces.marker(series, 10) | {"symbol": "circle", "color": fills},
        cliponaxis=False,
        error_x=traces.bars(series, means, [row.change.high for row in rows]),
    )
    seeds = [(value, y) for row, y in zip(rows, at, strict=True) for value in row.by_seed]
    return [traces.seed_points(series, [x for x, _ in seeds], [y for _, y in seeds]), marks]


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


def _tally(scene: Scene, baseline: str, rows: Sequence[_Row]) -> Finding:
    subject = joined([f"{len(rows)} comparisons with {baseline}", scene.subject])
    basis = f"(n = {span([row.change.n for row in rows])}, Holm's correction)"
    return Finding(subject, f"{scene.metric} is {_shares(rows)}{_survivors(rows)}.", basis)


def _finding(scene: Scene, name: str, baseline: str, rows: Sequence[_Row]) -> Finding:
    metric, subject = scene.metric, joined([f"{name} against {baseline}", scene.subject])
    marked = f"; {MARK} some groups are marked" * any(row.caveat for row in rows)
    pools = [pool for row in rows if (pool := scene.summaries[row.group.id].pool)]
    pool_size = f", test pool {span(pools)}" if pools else ""
    basis = f"(n = {span([row.change.n for row in rows])}{pool_size}{marked})"
    paired = sorted((row for row in rows if row.change.n), key=lambda row: row.change.mean)
    if not paired:
        return Finding(subject, f"no seed has a finite {metric} for both.")
    if all(row.verdict == "identical" for row in rows):
        [parameter] = scene.view.baseline
        claim = (
            f"{metric} is identical, seed for seed, so the workload may be ignoring {parameter}."
        )
        return Finding(subject, claim, basis)
    paired = _decided(paired) or paired
    ends = paired[0], paired[-1]
    decimals = shared_decimals(*(row.change for row in ends))
    least, most = (
        estimate(row.change, "+", decimals) + f" at {row.setting}" * bool(row.setting)
        for row in ends
    )
    told = f"Difference {least}" if len(paired) == 1 else f"Differences run from {least} to {most}"
    return Finding(subject, _claim(metric, rows), f"{told} {basis}.")


def _claim(metric: str, rows: Sequence[_Row]) -> str:
    decided, of = _decided(rows), f" of {len(rows)} settings"
    others = [row for row in rows if not row.differs]
    if decided:
        shares = _shares(decided, of) if len(rows) > 1 else rows[0].verdict
        rest = " or ".join(sorted({row.verdict for row in others}))
        return f"{metric} is {shares}{_survivors(decided)}{f'; the rest are {rest}' * bool(rest)}."
    if max(row.change.n for row in rows) < 2:
        return f"one seed cannot show a difference in {metric}."
    if any(row.verdict == "identical" for row in rows):
        return f"{metric} is {_shares(rows, of)}."
    scope = f" in all {len(rows)} settings" * (len(rows) > 1)
    corrected = " after Holm's correction" * any(row.change.sign for row in rows)
    return f"the difference in {metric} is undecided{scope}{corrected}."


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
    return f"{scene.metric} compared with {_rival(name, value)}"


FOREST = Kind(draw, _title, Places(x=24, series=40, pairs=24))

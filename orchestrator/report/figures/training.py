"""A metric over the steps of training, for the draw that was selected."""

from __future__ import annotations

import polars as pl

from orchestrator.analysis.failures import onsets
from orchestrator.analysis.labels import spelled
from orchestrator.analysis.stats.intervals import Estimate, interval
from orchestrator.analysis.summaries import NUMBERS, spread_parts, to_sample
from orchestrator.report.axes import COLOURS, evenly
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.findings import summary
from orchestrator.report.findings.limits import coverage
from orchestrator.report.layout import Places
from orchestrator.report.scene import Kind, Scene, Series
from orchestrator.report.sheet import Sheet
from orchestrator.report.wording import estimate

_MOST_STEPS = 120
_MOST_POINTS = 1500


def draw(scene: Scene) -> Sheet:
    logged = (
        scene.study.results.curves.filter(pl.col("name") == scene.metric)
        .join(scene.own(scene.study.chosen), on="cell")
        .drop_nulls("step")
    )
    if along := scene.view.across:
        counts = scene.study.results.curves.filter(pl.col("name") == along)
        logged = logged.join(counts.select("cell", "step", x="value"), on=["cell", "step"])
    else:
        logged = logged.with_columns(x="step")
    logged = logged.filter(pl.col("x").is_finite())
    parts = scene.study.results.parts.filter(pl.col("name") == scene.metric)
    if scene.study.test_set and not parts.is_empty():
        logged = spread_parts(logged.join(parts, ["cell", "step", "name", "value"], "left"))
    x_label = scene.study.labels.metric(along or "step")
    if logged.is_empty():
        when = f"at the same steps as {x_label}" if along else "by step"
        return Sheet(caption=[f"No group here logged {scene.metric_label} {when}."])
    most = max(min(_MOST_STEPS, _MOST_POINTS // len(scene.groups)), 2)
    by_group = logged.partition_by("group", as_dict=True)
    panels: list[list[Trace]] = []
    points: list[Estimate] = []
    for panel in scene.panels:
        drawn = []
        for series in panel.series:
            if (history := by_group.get((series.groups[0].id,))) is not None:
                own, estimates = _history(scene, series, history, most)
                drawn.append(own)
                points += [each for each in estimates if each.n]
        layers = [trace for layer in zip(*drawn, strict=True) for trace in layer if trace["x"]]
        panels.append(layers + traces.note_keys(panel.series))
    means = [point.mean for point in points]
    y = canvas.value_axis(scene.metric_label, means, scene.view.log_y)
    x = canvas.titled(x_label, type="log" if scene.view.log_x else "linear")
    x |= canvas.number_format(logged.select(pl.col("x").max()).item())
    caption = [
        "Means over the seeds with a finite value at each step; hover labels give their number.",
        "Bands are 95% Student's t intervals, which take two seeds that differ.",
        *coverage(scene.study, (point.test_set for point in points), "Intervals"),
    ]
    caption += summary.unmet_scales(scene, x, y)
    if along:
        caption.append(f"Each point is one step, at the seeds' mean of {x_label}.")
    if any(history["step"].n_unique() > most for history in by_group.values()):
        caption.append(f"Left out: all but {most} evenly spaced steps of a curve.")
    if any(group.id in onsets(scene.study, scene.metric) for group in scene.groups):
        caption.append("A red cross is the last drawn step before a curve's first seed diverged.")
    return Sheet(summary.in_panels(scene, panels, x, y, in_training=True), caption)


def _history(
    scene: Scene, series: Series, history: pl.DataFrame, most: int
) -> tuple[list[Trace], list[Estimate]]:
    """The band, each seed's line, the mean and the cross of a divergence; and the means."""
    steps = evenly(history["step"].unique().sort().to_list(), most)
    positions = dict(history.group_by("step").agg(pl.col("x").mean()).rows())
    x = [positions[step] for step in steps]
    by_step = history.select("seed", NUMBERS, group=pl.col("step").cast(pl.String))
    sample = to_sample(scene.study.results.grid, by_step, [*map(str, steps)])
    seeds, points = sample.values, list(interval(sample))
    setting = scene.setting(series.groups[0])
    hover = [
        canvas.lines(setting, f"step {spelled(step)}: {estimate(p)}, n = {p.n}")
        for step, p in zip(steps, points, strict=True)
    ]
    shown = seeds.T[: max(traces.MOST_SEED_POINTS // len(scene.groups) // len(steps), 1)].tolist()
    each = traces.seed_points(
        series, [*x, None] * len(shown), [v for s in shown for v in (*s, None)]
    )
    among = len(scene.values_on(scene.layout.series))
    mean = traces.scatter(
        series,
        x,
        [point.mean for point in points],
        hover,
        mode="lines+markers" if len(steps) < 12 else "lines",
        marker={"symbol": series.symbol, "size": 7},
        line=traces.line(series),
        **traces.named(series),
    )
    each |= {"mode": "lines", "opacity": 0.45, "line": {"color": series.colour, "width": 0.8}}
    began = [step for step, _ in onsets(scene.study, scene.metric).get(series.groups[0].id, ())]
    onset = began[0] if began else None
    last = [i for i, step in enumerate(steps) if onset and step < onset and points[i].n][-1:]
    place = [x[index] for index in last], [points[index].mean for index in last]
    cross = traces.scatter(series, *place, mode="markers", marker=traces.DIVERGED)
    return [traces.band(series, x, points, among), each, mean, cross], points


TRAINING = Kind(
    "training",
    draw,
    lambda scene: f"{scene.metric_label} during training",
    Places(x=0, series=len(COLOURS), coloured=True, slices=24),
    metrics=lambda study: study.stepped_metrics,
    reads_selection=False,
)

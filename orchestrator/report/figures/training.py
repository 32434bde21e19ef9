"""A metric over the steps of training, for the draw that was selected."""

from __future__ import annotations

import math

import polars as pl

from orchestrator.analysis.failures import onsets
from orchestrator.analysis.labels import spelled
from orchestrator.analysis.stats.intervals import interval
from orchestrator.analysis.summaries import to_sample
from orchestrator.report.axes import COLOURS, evenly
from orchestrator.report.drawing import canvas, traces
from orchestrator.report.drawing.canvas import Trace
from orchestrator.report.drawing.panels import compose
from orchestrator.report.findings import failures, summary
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
    x_label = scene.study.labels.metric(along or "step")
    if logged.is_empty():
        when = f"at the same steps as {x_label}" if along else "by step"
        return Sheet(caption=[f"No group here logged {scene.metric_label} {when}."])
    most = max(min(_MOST_STEPS, _MOST_POINTS // len(scene.groups)), 2)
    by_group = logged.partition_by("group", as_dict=True)
    panels, means = [], []
    for panel in scene.panels:
        drawn = []
        for series in panel.series:
            if (history := by_group.get((series.groups[0].id,))) is not None:
                drawn.append(_history(scene, series, history, most))
                means += [mean for mean in drawn[-1][2]["y"] if mean is not None]
        layers = [each[layer] for layer in range(3) for each in drawn]
        layers += [cross for each in drawn for cross in each[3:]]
        panels.append((panel.title, layers + traces.note_keys(panel.series)))
    y = canvas.value_axis(scene.metric_label, means, scene.view.log_y)
    x = canvas.titled(x_label, type="log" if scene.view.log_x else "linear")
    x |= canvas.number_format(logged.select(pl.col("x").max()).item())
    legend = scene.layout.series.label if scene.layout.series else ""
    caption = [
        "Means over the seeds with a finite value at each step; hover labels give their number.",
        "Bands are 95% Student's t intervals over seeds alone, which take two that differ.",
    ]
    caption += summary.unmet_scales(scene, x, y)
    if along:
        caption.append(f"Each point is one step, at the seeds' mean of {x_label}.")
    if any(history["step"].n_unique() > most for history in by_group.values()):
        caption.append(f"Left out: all but {most} evenly spaced steps of a curve.")
    remarks = [failures.remarks(scene, panel, in_training=True) for panel in scene.panels]
    if any(group.id in onsets(scene.study, scene.metric) for group in scene.groups):
        caption.append("A red cross is the last step before a curve's first seed diverged.")
    return Sheet(compose(panels, x, y, legend, remarks=remarks), caption)


def _history(scene: Scene, series: Series, history: pl.DataFrame, most: int) -> list[Trace]:
    """The band, each seed's line, the mean, and a cross if a seed diverged."""
    steps = evenly(history["step"].unique().sort().to_list(), most)
    positions = dict(history.group_by("step").agg(pl.col("x").mean()).rows())
    x = [positions[step] for step in steps]
    by_step = history.select("seed", "value", group=pl.col("step").cast(pl.String))
    sample = to_sample(scene.study.results.grid, by_step, [*map(str, steps)])
    seeds, means = sample.values, interval(sample)
    points = [means.at(index) for index in range(len(steps))]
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
        means.mean.tolist(),
        hover,
        mode="lines+markers" if len(steps) < 12 else "lines",
        marker={"symbol": series.symbol, "size": 7},
        line=traces.line(series),
        **traces.named(series),
    )
    return [
        traces.band(series, x, means.low.tolist(), means.high.tolist(), among),
        each | {"mode": "lines", "opacity": 0.45, "line": {"color": series.colour, "width": 0.8}},
        mean,
        *_cross(scene, series, dict(zip(steps, zip(x, means.mean, strict=True), strict=True))),
    ]


def _cross(scene: Scene, series: Series, points: dict[int, tuple[float, float]]) -> list[Trace]:
    began = [step for step, _ in onsets(scene.study, scene.metric).get(series.groups[0].id, ())]
    if not began or began[0] is None:
        return []
    before = [(x, y) for step, (x, y) in points.items() if step < began[0] and math.isfinite(y)]
    marker = {"symbol": "x-thin", "size": 10, "line": {"color": canvas.ALARM, "width": 2.5}}
    return [traces.scatter(series, [x], [y], mode="markers", marker=marker) for x, y in before[-1:]]


TRAINING = Kind(
    "training",
    draw,
    lambda scene: f"{scene.metric_label} during training",
    Places(x=0, series=len(COLOURS), coloured=True, slices=24),
    metrics=lambda study: study.stepped_metrics,
    reads_selection=False,
)

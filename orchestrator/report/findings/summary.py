"""What goes with every figure of means: its numbers, its caption, and the plainest findings."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from orchestrator.analysis.study import Study
from orchestrator.report.drawing import canvas
from orchestrator.report.drawing.canvas import lines
from orchestrator.report.drawing.panels import compose
from orchestrator.report.findings.failures import losses, remarks
from orchestrator.report.findings.limits import coverage, test_set_advice
from orchestrator.report.group_means import FLAWS, MARK, Summary, examples_tested
from orchestrator.report.published import published_for
from orchestrator.report.scene import Group, Scene, noted
from orchestrator.report.sheet import Drawing, Finding, Table
from orchestrator.report.wording import (
    among_survivors,
    centre,
    estimate,
    interval,
    listed,
    shared_decimals,
    span,
)

INTERVALS = "95% Student's t intervals"


def settings_of(scene: Scene, group: Group) -> list[str]:
    """The start of a table's row, under the names of `scene.shown`."""
    labels = [axis.text(group.on(axis)) for axis in scene.shown]
    return [*labels[:-1], labels[-1] + noted([group])] if labels else []


def summary_table(scene: Scene) -> Table:
    published = published_for(scene)
    columns: dict[str, list[str]] = {}
    for group in scene.groups:
        summary = scene.summaries[group.id]
        entries = {
            "Mean": centre(summary) if summary.n else summary.absence,
            "95% interval": interval(summary),
            "n": str(summary.n),
            "Test examples": examples_tested([summary]),
            published.label.capitalize(): "".join(map(str, published.of(group)[:1])),
            f"{MARK} Marked": summary.caveat,
        }
        for name, text in entries.items():
            columns.setdefault(name, []).append(text)
    columns = {name: texts for name, texts in columns.items() if any(texts)}
    rows = [
        [*settings_of(scene, group), *texts]
        for group, *texts in zip(scene.groups, *columns.values(), strict=True)
    ]
    header = [*(axis.label for axis in scene.shown), *columns]
    return Table(f"The numbers: {scene.metric_label} by group", header, rows, folded=True)


def hover(scene: Scene, group: Group) -> str:
    summary = scene.summaries[group.id]
    return lines(scene.setting(group), f"{scene.label} {summary}", summary.basis)


def caption(scene: Scene, spread: str, marks: str, *others: Scene) -> list[str]:
    """`spread` says how a figure shows intervals, and `marks` what it sets on a flawed group."""
    summaries = [summary for each in (scene, *others) for summary in each.summaries.values()]
    if not any(summary.n for summary in summaries):
        return [f"No group here has a finite {scene.metric_label}."]
    return caption_of(scene.study, summaries, spread, marks)


def caption_of(study: Study, summaries: Sequence[Summary], spread: str, marks: str) -> list[str]:
    counts, sentences = [summary.n for summary in summaries if summary.n], []
    if max(counts, default=0) > 1:
        sentences = [f"Means over {span(counts)} seeds.", f"{spread}."]
        sentences += coverage(study, (each.test_set for each in summaries if each.n))
    if 1 in counts:
        sentences.append("With one seed there is no interval.")
    if tested := examples_tested(summaries):
        sentences.append(f"Each seed is tested on {tested} examples.")
    found = {flaw for summary in summaries for flaw in summary.flaws}
    if flaws := [words for flaw, (_, words) in FLAWS.items() if flaw in found]:
        sentences.append(f"{marks}: groups with {', or '.join(flaws)}.")
    return sentences


def value_axis(scene: Scene) -> dict[str, Any]:
    means = [summary.mean for summary in scene.summaries.values() if summary.n]
    return canvas.value_axis(scene.label, means, scene.view.log_y if scene.is_own else None)


def in_panels(
    scene: Scene,
    traces: Sequence[Sequence[canvas.Trace]],
    x: dict[str, Any],
    y: dict[str, Any],
    in_training: bool = False,
    **options: Any,
) -> Drawing:
    """The traces of each of the scene's panels, under its title and what it lost."""
    panels = [(panel.title, own) for panel, own in zip(scene.panels, traces, strict=True)]
    lost = [remarks(scene, panel, in_training) for panel in scene.panels]
    legend = scene.layout.series.label if scene.layout.series else ""
    return compose(panels, x, y, legend, remarks=lost, **options)


def unmet_scales(scene: Scene, x: dict[str, Any], y: dict[str, Any]) -> list[str]:
    """Says why an axis is not logarithmic, though the view asks for that."""
    asked = {"x": scene.view.log_x, "y": scene.view.log_y and scene.is_own}
    return [
        f"The {letter} axis is not logarithmic, since that takes numbers above zero."
        for letter, axis in (("x", x), ("y", y))
        if asked[letter] and axis.get("type") != "log"
    ]


def extremes(scene: Scene, subject: str, groups: Sequence[Group]) -> Finding:
    """Describes the lowest and highest mean, without a claim that they differ."""
    summaries, metric = scene.summaries, scene.metric_label
    means = {g.id: summaries[g.id].mean for g in groups if summaries[g.id].n}
    if not means:
        cause = losses(scene, groups)
        return Finding(subject, ": ".join(filter(None, [f"{metric} has no finite value", cause])))
    if scene.sample(groups).identical:
        return sameness(scene, subject, groups)
    basis = scene.basis(groups)
    ordered = sorted((g for g in groups if g.id in means), key=lambda group: means[group.id])
    lowest, highest = ordered[0], ordered[-1]
    if all(summaries[group.id].n == 1 for group in ordered):
        basis += ", so there is no interval"

    decimals = shared_decimals(summaries[lowest.id], summaries[highest.id])

    def described(group: Group) -> str:
        own, place = summaries[group.id], scene.place(group) if len(groups) > 1 else ""
        value = " at ".join(filter(None, [estimate(own, decimals=decimals), place]))
        return value + among_survivors(own.n, own.lost)

    claim = f"mean {metric} ranges from {described(lowest)} to {described(highest)}"
    if lowest is highest:
        claim = f"{metric} is {described(lowest)}"
    elif means[lowest.id] == means[highest.id]:
        claim = f"all {len(means)} groups have the mean {metric} of {described(lowest)}"
    return Finding(subject, claim, basis, advice=test_set_advice([summaries[g] for g in means]))


def sameness(scene: Scene, subject: str, groups: Sequence[Group]) -> Finding:
    """For groups that are `Sample.identical`."""
    names = listed([a.label for a in scene.shown if len({group.on(a) for group in groups}) > 1])
    claim = (
        f"{scene.metric_label} is identical, seed for seed, at every {names}, which the workload "
        "may be ignoring"
    )
    mean = scene.summaries[groups[0].id]
    return Finding(subject, claim, f"mean {estimate(mean)}; {scene.basis(groups)}")


def plotted_title(scene: Scene, x_label: str) -> str:
    series = scene.layout.series
    title = f"{scene.label} against {x_label}" if x_label else scene.label
    return f"{title}, by {series.label}" if series else title


def crossed_title(scene: Scene) -> str:
    names = [axis.label for axis in scene.shown[len(scene.layout.facets) :]]
    metrics = [scene.label, *map(scene.study.labels.metric, scene.view.more_y)]
    return listed(metrics) + (f" by {listed(names)}" if names else "")

"""Another grid's metrics beside ours, such as each target's distance beside its error."""

from __future__ import annotations

import polars as pl

from orchestrator.analysis.groups import dividing
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import PARAM, View, param_names
from orchestrator.report import wording
from orchestrator.report.findings import summary
from orchestrator.report.group_means import summaries_of, tallies
from orchestrator.report.layout import Places
from orchestrator.report.scene import Kind, Scene
from orchestrator.report.sheet import Entry, Sheet, Table
from orchestrator.report.wording import joined

_MOST_ROWS = 200
_MOST_METRICS = 6


def draw(scene: Scene) -> Sheet:
    name = scene.view.beside or ""
    results = scene.study.results.beside[name]
    other = scene.study.once(("beside", name), lambda: Study(select(results)))
    other = seen_by(other, View(average_over=scene.view.average_over))
    ours, theirs = _settings(scene.study), _settings(other)
    shared = [column for column in ours.columns if column.startswith(PARAM) and column in theirs]
    settings = {row["group"]: row for row in scene.own(ours).select("group", *shared).to_dicts()}
    unshared = dividing(other.groups, shared)

    pairs = []
    for group in scene.groups[:_MOST_ROWS]:
        own = settings[group.id]
        # A parameter that either side ignores need not match.
        agree = [(pl.col(c) == own[c]).fill_null(True) for c in shared if own[c] is not None]
        pairs += [
            (group, match) for match in theirs.filter(True, *agree).head(_MOST_ROWS).to_dicts()
        ]
    names = wording.listed([column.removeprefix(PARAM) for column in shared], most=20)
    if not pairs:
        return Sheet(caption=[f"No cell of {name} has the same {names} as these."])

    pairs, total = pairs[:_MOST_ROWS], len(pairs)
    ids = [match["group"] for _, match in pairs]
    numbers = {metric: _means(other, metric, ids) for metric in other.metrics[:_MOST_METRICS]}
    texts = {metric: tallies(other, metric, ids) for metric in other.text_metrics}
    # Verdicts follow the leading metric, since the last columns may lie beyond the screen's edge.
    columns = dict(list(numbers.items())[:1]) | texts | numbers
    means = _means(scene.study, scene.metric, [group.id for group, _ in pairs])
    rows: list[list[str | Entry]] = [
        [
            *summary.settings_of(scene, group),
            *(scene.study.labels.value(column, match[column]) for column in unshared),
            means[group.id],
            *(column.get(match["group"], Entry("no value")) for column in columns.values()),
        ]
        for group, match in pairs
    ]
    header = [axis.label for axis in (*scene.shown, *map(other.axis, unshared))]
    caption = [
        f"Means with 95% intervals. The columns after {scene.metric_label} are from the grid {name}"
        + (f", at the same {names}." if shared else "."),
        "They allow for the test set only where results were stored with its parts.",
    ]
    if total > _MOST_ROWS or len(scene.groups) > _MOST_ROWS:
        caption.append(f"Left out: all but the first {_MOST_ROWS} rows.")
    if rest := other.metrics[_MOST_METRICS:]:
        caption.append(f"Left out: {wording.listed(rest)}.")
    header += [scene.label, *map(scene.study.labels.metric, columns)]
    return Sheet(None, caption, [Table("", header, rows)])


def _settings(study: Study) -> pl.DataFrame:
    """The groups, with the parameters that are the same in all of them too."""
    return study.with_constants(study.groups, param_names(study.selection.cells))


def _means(study: Study, metric: str, groups: list[str]) -> dict[str, Entry]:
    return {
        group: Entry(
            wording.centre(own) if own.n else own.absence,
            joined([wording.interval(own), own.basis]),
        )
        for group, own in summaries_of(study, metric, groups).items()
    }


BESIDE = Kind(
    "beside",
    draw,
    lambda scene: f"{scene.label} beside {scene.view.beside}",
    Places(x=0, series=60, completes_facets=False),
    label="Table",
)

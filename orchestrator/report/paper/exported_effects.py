"""What `orch export --effects` writes: the effects of all axes, on every metric."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from orchestrator.analysis.claims.effects import AxisEffects, Effect, axis_effects
from orchestrator.analysis.metrics import leading_metric
from orchestrator.analysis.selecting.selection import Selection
from orchestrator.analysis.study import Study
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import View
from orchestrator.grid.columns import name_of
from orchestrator.report.figures.effect_plot import effects_caption, effects_table
from orchestrator.report.findings.limits import BECAUSE
from orchestrator.report.paper.printed_tables import MOST_GROUPS, Printed, provisos

_COLUMNS: dict[str, pl.DataType] = {
    **dict.fromkeys(("axis", "value", "baseline", "metric"), pl.String()),
    "n": pl.Int64(),
    **dict.fromkeys(("mean", "low", "high"), pl.Float64()),
    "verdict": pl.String(),
    "share": pl.Float64(),
    **dict.fromkeys(("settings", "left_out"), pl.Int64()),
    **dict.fromkeys(("varies_with", "reason"), pl.String()),
}


def effects_frame(selection: Selection) -> pl.DataFrame:
    rows = [
        (
            *(name_of(axis.column), _plain(effect.value), _plain(axis.baseline), metric),
            *(getattr(effect.claim.change, name) for name in ("n", "mean", "low", "high")),
            *(effect.verdict, axis.share, effect.settings, effect.left_out),
            _varies_with(effect),
            BECAUSE.get(effect.claim.reason),
        )
        for _, metric, axes in _by_metric(selection, printed=False)
        for axis in axes
        for effect in axis.effects
    ]
    return pl.DataFrame(rows, schema=_COLUMNS, orient="row").fill_nan(None)


def printed_effects(selection: Selection) -> list[Printed]:
    return [
        Printed(
            replace(
                effects_table(study.labels, axes, MOST_GROUPS),
                title=f"Effects on {study.label_with_unit(metric)}",
            ),
            [*effects_caption(study, axes), *provisos(selection, [metric])],
        )
        for study, metric, axes in _by_metric(selection, printed=True)
        if axes
    ]


def _by_metric(
    selection: Selection, printed: bool
) -> Iterator[tuple[Study, str, list[AxisEffects]]]:
    """Over the whole grid, unless it has a view of effects that says otherwise.

    A `printed` table follows the view's `percent`.
    """
    views = selection.grid.views or (View(),)
    same = {key: getattr(views[0], key) for key in ("y", "percent", "uncertainty", "include")}
    view = next((view for view in views if view.kind == "effects"), View(**same))
    view = replace(view, y=view.y or leading_metric(selection), percent=view.percent and printed)
    study = seen_by(Study(selection), view)
    for metric in study.metrics:
        yield study, metric, axis_effects(study, view, study.matching(view.where), metric)


def _varies_with(effect: Effect) -> str | None:
    found = effect.variation or effect.suspected_variation
    return ", ".join(found.axes) if found else None


def _plain(encoded: str) -> str:
    return json.loads(encoded) if encoded.startswith('"') else encoded

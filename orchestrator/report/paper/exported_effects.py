"""What `orch export --effects` writes: the effects of all axes, on every metric."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import astuple, replace

import polars as pl

from orchestrator.analysis.claims.effects import AxisEffects
from orchestrator.analysis.selection import Selection
from orchestrator.analysis.study import Study
from orchestrator.analysis.viewed import seen_by
from orchestrator.description import View
from orchestrator.grid.columns import name_of
from orchestrator.report.figures.effect_plot import effects_caption, effects_of, effects_table
from orchestrator.report.paper.printed_tables import MOST_GROUPS, Printed, provisos

_COLUMNS: dict[str, pl.DataType] = {
    **dict.fromkeys(("axis", "value", "baseline", "metric"), pl.String()),
    "n": pl.Int64(),
    **dict.fromkeys(("mean", "low", "high"), pl.Float64()),
    "verdict": pl.String(),
    "share": pl.Float64(),
    **dict.fromkeys(("settings", "left_out"), pl.Int64()),
}


def effects_frame(selection: Selection) -> pl.DataFrame:
    rows = [
        (
            *(name_of(axis.column), _plain(effect.value), _plain(axis.baseline), metric),
            *astuple(effect.change),
            *(effect.verdict, axis.share, effect.settings, effect.left_out),
        )
        for metric, axes in _by_metric(selection)
        for axis in axes
        for effect in axis.effects
    ]
    return pl.DataFrame(rows, schema=_COLUMNS, orient="row").fill_nan(None)


def printed_effects(selection: Selection) -> list[Printed]:
    return [
        Printed(
            replace(effects_table(axes, MOST_GROUPS), title=f"Effects on {metric}"),
            [*filter(None, effects_caption(axes)), *provisos(selection, [metric])],
        )
        for metric, axes in _by_metric(selection)
        if axes
    ]


def _by_metric(selection: Selection) -> Iterator[tuple[str, list[AxisEffects]]]:
    """Over the whole grid, unless it has a view of effects that says otherwise."""
    view = next((view for view in selection.grid.views if view.kind == "effects"), View())
    study = seen_by(Study(selection), replace(view, percent=False))
    for metric in study.metrics:
        yield metric, effects_of(study, view, study.matching(view.where), metric)


def _plain(encoded: str) -> str:
    return json.loads(encoded) if encoded.startswith('"') else encoded

"""One figure of the report by itself: as a plotly Figure, or as a file for a paper."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import plotly.graph_objects as go

from orchestrator.analysis.labels import value_label
from orchestrator.analysis.selecting.selection import select
from orchestrator.analysis.study import Study
from orchestrator.description import View, encode
from orchestrator.errors import InputError, OrchError
from orchestrator.grid.columns import name_of
from orchestrator.report.drawing.canvas import Trace, literal
from orchestrator.report.drawing.panels import SCREEN, on_paper
from orchestrator.report.group_means import marked
from orchestrator.report.page.views import Planned, plan_view, plan_views
from orchestrator.report.published import comparable
from orchestrator.report.scene import Scene
from orchestrator.report.sheet import Entry, Medium, Plot, Sheet
from orchestrator.report.wording import about, listed
from orchestrator.results import Results
from orchestrator.trial import Rule

FORMATS = (".pdf", ".svg", ".png")
COLUMN_INCHES = 3.25
_PNG_SCALE = 600 / 96


@dataclass(frozen=True)
class _Single:
    title: str
    context: str
    sheet: Sheet
    others: int
    """How many more states of its selectors agree with what was picked."""


def figure_of(
    results: Results, view: View | None = None, rule: str | Rule | None = None
) -> go.Figure:
    """A view, by default the report's first, as the page shows it."""
    study = _study(results, rule)
    views = plan_views(study)[0]
    planned, problems = plan_view(study, view) if view else (views, [])
    if problems or not planned:
        problem = problems[0].cause if problems else "no finished cell has a metric to draw."
        raise InputError(f"cannot draw that figure of {results.grid.name}: {problem}")
    single = _single(study, replace(planned[0], start=views[0].start))
    plot = _plot(single, SCREEN) if single.sheet.plot else _table(single)
    return go.Figure(plot["data"], plot["layout"] | {"template": "none"})


def write_figure(
    results: Results,
    path: Path,
    rule: str | Rule | None,
    number: int | None,
    inches: float | None,
    picks: Sequence[str] = (),
) -> list[str]:
    """Writes the figure with that number in the report, or its first. Returns lines about it.

    `picks` set its selectors, as in "lr=0.001".
    """
    study = _study(results, rule)
    views, problems = plan_views(study)
    figures = {n: each for n, each in enumerate(views, 1) if each.kind.label == "Figure"}
    number = next(iter(figures), 1) if number is None else number
    if number not in figures:
        known = [f"{n} ({_single(study, each).title})" for n, each in figures.items()]
        what = "is a table, which `orch export --summary -o FILE.tex` writes"
        raise InputError(
            f"view {number} of {results.grid.name} "
            f"{what if 0 < number <= len(views) else 'does not exist'}. "
            f"Its figures are: {', '.join(known) or 'none'}."
        )
    single = _single(study, figures[number], picks)
    if single.sheet.plot is None:
        raise InputError(f"figure {number} is empty. {' '.join(single.sheet.caption)}")
    medium = on_paper(inches or COLUMN_INCHES)
    image = _image(_plot(single, medium), medium, path.suffix.lower()[1:])
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(image)
    except OSError as error:
        raise InputError(f"cannot write the figure to {path}: {error.strerror}") from error
    lines = [*problems, *study.selection.notes, *study.selection.warnings]
    title = about(single.title, single.context)
    lines.append(" ".join(filter(None, [f"Figure {number}: {title}.", *single.sheet.caption])))
    if single.others:
        lines.append("`--pick NAME=VALUE` sets its selectors otherwise.")
    return lines


def _study(results: Results, rule: str | Rule | None) -> Study:
    study = Study(select(results, rule))
    if study.chosen.is_empty():
        raise InputError(f"{results.grid.name} has no finished cell to draw yet.")
    return study


def _single(study: Study, planned: Planned, picks: Sequence[str] = ()) -> _Single:
    scenes = [scene for metric in planned.metrics(study) for scene in planned.scenes(study, metric)]
    for pick in picks:
        scenes = _picked(scenes, pick)
    scene, *others = (each for each in scenes if each.metric == scenes[0].metric)
    kind = planned.kind
    return _Single(planned.title(scene), kind.context(scene), kind.draw(scene), len(others))


def _picked(scenes: list[Scene], pick: str) -> list[Scene]:
    """A value may be spelled as the page spells it, or as the grid does."""
    name, _, wanted = pick.partition("=")
    kept, choices = [], []
    for scene in scenes:
        fixed = {name_of(column): value for column, value in scene.slice.fixed.items()}
        for selector, value in ({"metric": encode(scene.metric)} | fixed).items():
            choices.append(f"{selector}={value_label(value)}")
            if selector == name and comparable(wanted) in (
                comparable(value_label(value)),
                comparable(value or "null"),
            ):
                kept.append(scene)
    if not kept:
        nearest = sorted(set(choices), key=lambda choice: (not choice.startswith(name), choice))
        known = listed(nearest, 20, "or")
        raise InputError(f"--pick {pick} is not among this figure's choices: {known}.")
    return kept


def _plot(single: _Single, medium: Medium) -> Plot:
    assert single.sheet.plot is not None
    plot = single.sheet.plot(medium, single.context)
    weight = medium.scale**0.5
    data = [_lighter(trace, weight) for trace in plot["data"] if trace.get("meta") != "seeds"]
    return plot | {"data": data}


def _lighter(style: Trace, weight: float) -> Trace:
    """Scales the lines, markers and written numbers of a trace."""

    def scaled(key: str, value: Any) -> Any:
        if isinstance(value, dict):
            return _lighter(value, weight)
        if key == "size" and isinstance(value, list):
            return [size * weight for size in value]
        return value * weight if key in ("width", "size", "thickness") else value

    return {key: scaled(key, value) for key, value in style.items()}


def _table(single: _Single) -> Plot:
    """A view without a drawing shows its tables, one under another."""

    def text(entry: str | Entry) -> str:
        if isinstance(entry, str):
            return literal(entry)
        written = marked(
            literal(" ± ".join(filter(None, [entry.text, entry.spread]))), entry.marked
        )
        return f"<b>{written}</b>" if entry.strong else written

    tables = [table for table in single.sheet.tables if not table.folded]
    data = [
        {
            "type": "table",
            "header": {
                "values": [literal(table.title or table.header[0]), *map(literal, table.header[1:])]
            },
            "cells": {"values": [[*map(text, column)] for column in zip(*table.rows, strict=True)]},
            "domain": {"row": row},
        }
        for row, table in enumerate(tables)
    ]
    title = literal(", ".join(filter(None, [single.title, single.context])))
    return {
        "data": data,
        "layout": {"title": {"text": title}, "grid": {"rows": len(data) or 1, "columns": 1}},
    }


def _image(plot: Plot, medium: Medium, form: str) -> bytes:
    try:
        import kaleido
        from kaleido.errors import ChromeNotFoundError
    except ImportError as error:
        raise OrchError(f"writing a .{form} needs kaleido: pip install 'orch[figures]'") from error
    size = {"width": medium.width, "height": plot["layout"]["height"]}
    options = {"format": form, "scale": _PNG_SCALE if form == "png" else 1, **size}
    try:
        # Kaleido would otherwise fetch MathJax, which would also read a user's $ as a formula.
        image: bytes = kaleido.calc_fig_sync(plot, opts=options, kopts={"mathjax": False})
    except ChromeNotFoundError as error:
        raise OrchError(
            f"writing a .{form} needs Chrome or Chromium: install it, or run `kaleido_get_chrome`"
        ) from error
    return image

"""What `orch watch` adds to the report: progress, and the trials that have no result yet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import polars as pl

from orchestrator.analysis.study import Study
from orchestrator.report.page.sections import draw_sections
from orchestrator.report.page.templates import render
from orchestrator.report.page.views import plan_unfinished


@dataclass(frozen=True)
class TrialRow:
    trial: str
    settings: str
    state: str
    where: str
    """Its node and time, or why it failed."""
    step: str
    metrics: Mapping[str, str]
    output: Sequence[str]


@dataclass(frozen=True)
class Overview:
    counts: Mapping[str, int]
    """As in `orch status`."""
    summary: str
    run: str
    """A sentence on the submit."""
    alarming: bool
    trials: Sequence[TrialRow]
    further_trials: int
    columns: Sequence[str]
    """The metrics that the table of trials has room for."""
    problems: Sequence[str]


def render_live_part(study: Study, unfinished: pl.DataFrame, overview: Overview) -> str:
    sections = draw_sections([study], plan_unfinished(study, unfinished))
    return render("live_part.html", overview=overview, sections=sections)

"""The numbers of fitted laws, as the page and an export print them."""

from __future__ import annotations

import math
from collections.abc import Sequence

from orchestrator.analysis.stats.intervals import Estimate
from orchestrator.report.sheet import Fitted, Table
from orchestrator.report.wording import centre, interval


def jackknife_note(value: Estimate) -> str:
    return f"a jackknife over seeds{' and parts of the test set' if value.test_set else ''}"


def fits_table(title: str, fits: Sequence[Fitted]) -> Table:
    """It has a column for their subjects only if some have one."""
    first = 0 if any(fit.subject for fit in fits) else 1
    rows = [
        [fit.subject, fit.quantity, centre(fit.value), interval(fit.value)][first:]
        for fit in fits
        if fit.value and not math.isnan(fit.value.mean)
    ]
    return Table(title, ["", "", "Estimate", "95% interval"][first:], rows, labels=2 - first)

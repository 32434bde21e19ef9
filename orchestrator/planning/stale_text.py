"""Says which results are stale, and which files made them so."""

from __future__ import annotations

import polars as pl

from orchestrator.results import count_changes
from orchestrator.words import counted

SHOWN_CHANGES = 8


def stale_lines(cells: pl.DataFrame) -> list[str]:
    """`cells` have their states. There are no lines if none is stale."""
    changes = count_changes(cells)
    if not changes:
        return []
    count = cells.filter("stale")["cell"].n_unique()
    lines = [f"{count:,} {'result is' if count == 1 else 'results are'} stale:"]
    for change, results in list(changes.items())[:SHOWN_CHANGES]:
        lines.append(f"  {change} ({counted(results, 'result')})")
    if len(changes) > SHOWN_CHANGES:
        lines.append(f"  and {counted(len(changes) - SHOWN_CHANGES, 'more change')}")
    lines.append(
        "`orch diff` shows the changes. Submit with `--rerun stale` to redo those results, or with "
        "`--accept stale` if the changes are harmless."
    )
    return lines

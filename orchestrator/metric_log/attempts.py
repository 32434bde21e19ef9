"""Which rows of a log go when a trial resumes, or is tried again.

Where the new attempt takes up training, whatever was logged from there on was work that got lost.
Step 0 does not say where that is, since many scripts log it at every start.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from itertools import takewhile

from orchestrator.metric_log.rows import Row
from orchestrator.metric_log.steps import CurveFinder, Series


def continued(
    earlier: Sequence[Row], later: Sequence[Row], *, from_checkpoint: bool = False
) -> list[Row]:
    """The log after an attempt that wrote `later`.

    `from_checkpoint`: the earlier rows were saved with the state that the attempt goes on from.
    """
    if not earlier or not later:
        return [*earlier, *later]
    sources: defaultdict[str, tuple[list[Row], list[Row]]] = defaultdict(lambda: ([], []))
    for index, rows in enumerate((earlier, later)):
        for row in rows:
            sources[row.source][index].append(row)
    return [row for old, new in sources.values() for row in _joined(old, new, from_checkpoint)]


def _joined(old: list[Row], new: list[Row], from_checkpoint: bool) -> list[Row]:
    old = _without_redone_steps(old, new)
    curves = CurveFinder(old).names | CurveFinder(new).names
    # The new attempt restates the values without a step, but a curve goes on. In a log without
    # any steps it cannot, since rows count from 0 again.
    goes_on = from_checkpoint or any(row.step is not None for row in old)
    restated = [s for s in _series_at(new, None) if not (goes_on and s[1] in curves)]
    old = _without(old, set(restated), None)
    start = list(takewhile(lambda row: not row.step, new))
    if any(row.step for row in old):
        # This attempt's step 0 is a formality, or measures a model that is far past it.
        new = [*_without(start, _series_at(old, 0), 0), *new[len(start) :]]
    else:
        old = _without(old, _series_at(start, 0), 0)
        if not from_checkpoint:
            old = _without(old, _series_at(start, None), None)
    if any(row.step is not None for row in old):
        # What is logged before training stays before it, and so holds at every step.
        opening = list(
            takewhile(lambda row: row.step is None and curves.isdisjoint(row.values), new)
        )
        old, new = [*opening, *old], new[len(opening) :]
    return [*old, *new]


def _without_redone_steps(old: list[Row], new: list[Row]) -> list[Row]:
    first_steps: dict[Series, int] = {}
    counts: Counter[Series] = Counter()
    for row in new:
        for series in _series(row) if row.step else ():
            first_steps.setdefault(series, row.step or 0)
            counts[series] += 1
    # For each metric, the position after its last value that the new attempt does not redo.
    kept_until: dict[Series, int] = {}
    for position, row in enumerate(old, 1):
        for series in _series(row) if row.step else ():
            if series in first_steps:
                kept_until.setdefault(series, 0)
                if (row.step or 0) < first_steps[series]:
                    kept_until[series] = position
    if not kept_until:
        return old
    # The metric that is logged most often tells best where training was taken up, unless it only
    # repeats its history, as a Trainer's state does after a resume.
    repeats = _repeating(old, new)
    densest = max(kept_until, key=lambda s: (s not in repeats, counts[s], -first_steps[s]))
    start = min(kept_until.values())
    kept = old[:start]
    for position, row in enumerate(old[start:], start):
        if row.step and position >= kept_until[densest] and row.step >= first_steps[densest]:
            break
        redone = [s for s in _series(row) if row.step and position >= kept_until.get(s, len(old))]
        kept += _without([row], redone, row.step)
    return kept


def _repeating(old: list[Row], new: list[Row]) -> set[Series]:
    """The metrics whose first step and value are the same in both."""

    def firsts(rows: list[Row]) -> dict[Series, tuple[int | None, object]]:
        stepped = (row for row in reversed(rows) if row.step)
        return {s: (row.step, row.values.get(s[1])) for row in stepped for s in _series(row)}

    return {series for series, _ in firsts(old).items() & firsts(new).items()}


def _series(row: Row) -> list[Series]:
    """A row without metrics, such as a printed "epoch 3", stands for its counter."""
    return [(row.cell, name) for name in row.metrics() or [row.counter]]


def _series_at(rows: list[Row], step: int | None) -> set[Series]:
    return {series for row in rows if row.step == step for series in _series(row)}


def _without(rows: list[Row], unwanted: Collection[Series], step: int | None) -> list[Row]:
    """The rows without those metrics' values at that step. A row with no metric left goes."""
    if not unwanted:
        return rows
    kept = []
    for row in rows:
        if row.step != step or not any(series in unwanted for series in _series(row)):
            kept.append(row)
            continue
        values = {n: value for n, value in row.values.items() if (row.cell, n) not in unwanted}
        rest = row._replace(values=values)
        if rest.metrics():
            kept.append(rest)
    return kept

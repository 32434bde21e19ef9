"""A running trial's log: its rows, and their values by step."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from orchestrator.metric_log.attempts import continued
from orchestrator.metric_log.rows import Row, Values
from orchestrator.metric_log.steps import CurveFinder, Series, StepAssigner, counted_in_another_unit

RENUMBERED = (
    "A trial's steps repeat, run backwards or are counted in two units. Every row is kept, in the "
    "order of writing: a row that cannot have its own step gets the next free one, and the "
    "trial's own counter becomes a metric. `orch export --steps` shows both."
)


class MetricLog:
    """After `finish`, `values` depends only on the rows, and not on how they arrived."""

    def __init__(self) -> None:
        self._curves = CurveFinder()
        self._assigner = StepAssigner(self._curves.names)
        self._restored: list[Row] = []
        self._since_restoring: list[Row] = []
        self._taken_up: set[tuple[int | None, str, bool]] = set()
        self._out_of_order = False

    @property
    def rows(self) -> Sequence[Row]:
        return self._assigner.rows

    @property
    def values(self) -> Values:
        """It only gains keys. Where rows go or move, a new object takes its place."""
        return self._assigner.values

    @property
    def renumbered(self) -> bool:
        return self._assigner.renumbered

    def add(self, row: Row) -> int | None:
        """Returns the step that the row was given."""
        if self._restored and self._may_withdraw(row):
            self._assign(self._resumed_rows())
        elif self._curves.finds_new(row):
            self._assign([*self.rows, row])
        else:
            return self._assigner.add(row)
        return self._assigner.steps[-1]

    def replace(self, rows: Sequence[Row]) -> list[int | None]:
        """Makes these the log's rows. Returns the steps of those that are new or may have moved."""
        known = len(self.rows)
        if rows[:known] != self.rows or any(map(self._curves.finds_new, rows[known:])):
            self._assign(rows)
            return list(self._assigner.steps)
        return [self._assigner.add(row) for row in rows[known:]]

    def cut_after(self, step: int | None, name: str | None = None) -> None:
        """Drops what was written after that step, or after that metric's value at that step."""
        rows, steps = self.rows, self._assigner.steps
        there = (i for i, its_step in enumerate(steps) if its_step == step)
        end = 1 + next((i for i in there if name is None or name in rows[i].values), len(rows))
        while step is not None and end < len(rows) and steps[end] == step:
            end += 1
        self._restored = []
        self._assign(rows[:end])

    def finish(self) -> None:
        """Applies the rules that need the whole log."""
        if self._restored:
            self._assign(self._resumed_rows())
        if self._assigner.late or self._out_of_order:
            self._assign(self.rows, counted_in_another_unit(self.rows), in_place=False)

    def saved(self) -> list[tuple[Any, ...]]:
        """The rows for a checkpoint, as plain tuples, which pickle fastest."""
        return list(map(tuple, self._resumed_rows() if self._restored else self.rows))

    def restore(self, rows: Iterable[Row]) -> None:
        """Goes on from a checkpoint's rows."""
        self._restored, self._since_restoring, self._taken_up = list(rows), [], set()
        self._assign(self._restored, in_place=False)

    def _may_withdraw(self, row: Row) -> bool:
        """Notes a row that follows a restore. Only a metric's first such rows can redo any."""
        self._since_restoring.append(row)
        known = len(self._taken_up)
        self._taken_up.update((row.cell, name, bool(row.step)) for name in row.values)
        return len(self._taken_up) > known

    def _resumed_rows(self) -> list[Row]:
        return continued(self._restored, self._since_restoring, from_checkpoint=True)

    def _assign(
        self, rows: Sequence[Row], other_unit: Collection[Series] = (), *, in_place: bool = True
    ) -> None:
        self._curves = CurveFinder(rows)
        assigner = StepAssigner(self._curves.names, other_unit)
        for row in rows:
            assigner.add(row)
        # Whoever follows the live curves then need not start again.
        self._out_of_order = in_place and self.values.items() <= assigner.values.items()
        if self._out_of_order:
            self.values.update(assigner.values)
            assigner.values = self.values
        self._assigner = assigner

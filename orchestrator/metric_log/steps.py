"""Gives each row of a log its step.

Afterwards a metric has at most one value at a step, its later values have higher steps, and values
share a step only if they come from the same moment of training. Everything that reads results
relies on these three facts.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from orchestrator.metric_log.rows import (
    EPOCH,
    STEP,
    Row,
    Value,
    Values,
    is_counter,
    logged_key,
    same_value,
)

Series = tuple[int | None, str]
"""A cell and a metric's name."""


@dataclass(slots=True)
class _Counter:
    """How far one of a log's counters has got."""

    count: int
    step: int
    """The step that `count` was given."""
    offset: int = 0
    """What is added to a count since the counter last started again."""


class StepAssigner:
    """Takes rows in the order of writing. A row keeps its writer's step wherever that is free."""

    def __init__(self, curves: set[str], other_unit: Collection[Series] = ()) -> None:
        """`curves` come from a `CurveFinder`, and `other_unit` from `counted_in_another_unit`."""
        self.rows: list[Row] = []
        self.steps: list[int | None] = []
        """That of each row. None: the row holds at every step."""
        self.values = Values()
        self.renumbered = False
        """Some row could not keep its step."""
        self.late: set[str] = set()
        """The metrics that were logged for steps that others had already passed."""
        self._curves = curves
        self._other_unit = other_unit
        self._counters: dict[tuple[str, str, bool], _Counter] = {}
        self._end: int | None = None
        self._previous: dict[str, int] = {}
        """The step of each source's latest row, once the source has counted steps."""
        self._dense: dict[str, int] = {}
        """For a metric that came without a step twice in a row, `_counts` when it last did."""
        self._counts = 0
        """How often a counter has moved on."""
        self._reached: defaultdict[int | None, dict[str, int]] = defaultdict(dict)
        """The last step of each cell's metrics."""

    def add(self, row: Row) -> int | None:
        step: int | None
        if row.step is not None:
            step = self._previous[row.source] = self._step_for_count(row, row.step)
        elif row.is_summary or self._curves.isdisjoint(row.values):
            step = None
        else:
            step = self._step_without_count(row)
        self.rows.append(row)
        self.steps.append(step)
        cell, values, reached = row.cell, self.values, self._reached[row.cell]
        for name, value in row.values.items():
            values[logged_key((cell, step, name))] = value
            if step is not None and step >= reached.get(name, step):
                reached[name] = step
        if step is not None and (self._end is None or step > self._end):
            self._end = step
        if self.renumbered:
            self._keep_count(row, step)
        return step

    def _step_for_count(self, row: Row, count: int) -> int:
        key = (row.source, row.counter, bool(self._other_unit) and self._is_in_other_unit(row))
        counter, end = self._counters.get(key), self._end
        if end is None or (count == end and not self._counters and self._can_join(row, end)):
            self._counters[key] = _Counter(count, count)
            return count
        if counter is not None and count == counter.count and self._fits(row, counter.step):
            return counter.step
        is_behind = counter is not None and count < counter.count
        if (is_behind or row.counter == EPOCH) and self._ends_the_epoch(row, count, end):
            return end
        if counter is None:
            counter = self._counters[key] = _Counter(count, count)
        elif is_behind:
            if not self.renumbered and len(self._counters) == 1 and self._can_join(row, count):
                self.late.update(row.metrics())
                return count
            counter.offset = end + 1 - count
        self._counts += 1
        wanted = count + counter.offset
        counter.count, counter.step = count, wanted if wanted > end else end + 1
        if counter.step != count and not self.renumbered:
            self.renumbered = True
            for earlier, step in zip(self.rows, self.steps, strict=True):
                self._keep_count(earlier, step)
        return counter.step

    def _is_in_other_unit(self, row: Row) -> bool:
        return any((row.cell, name) in self._other_unit for name in row.values)

    def _step_without_count(self, row: Row) -> int:
        """Among rows with steps, it belongs to the one before it. Otherwise rows count from 0."""
        previous = self._previous.get(row.source)
        if previous is not None and not self._is_dense(row) and self._fits(row, previous):
            return previous
        reached = self._reached[row.cell]
        for name in row.values:
            if name in reached and reached[name] == self._end:
                self._dense[name] = self._counts
        step = 0 if self._end is None else self._end + 1
        if previous is not None:
            self._previous[row.source] = step
        return step

    def _is_dense(self, row: Row) -> bool:
        """Batches that are logged between two validations belong to neither."""
        return any(self._dense.get(name, -2) >= self._counts - 1 for name in row.values)

    def _ends_the_epoch(self, row: Row, count: int, end: int) -> bool:
        """Whether the row gives, as its step, the epoch of the training rows before it.

        mmengine's validation rows do.
        """
        return (
            self.values.get(logged_key((None, end, EPOCH))) == count
            and self._previous.get(row.source) == end
            and self.late.isdisjoint(row.values)
            and self._fits(row, end)
        )

    def _can_join(self, row: Row, step: int) -> bool:
        """A row that only announces a step joins no earlier one, since its values are to come."""
        return bool(row.metrics()) and self._fits(row, step)

    def _fits(self, row: Row, step: int) -> bool:
        """Whether the row can have that step without changing or preceding an earlier value."""
        reached = self._reached[row.cell]
        for name, value in row.values.items():
            last = reached.get(name)
            if last is None or last < step:
                continue
            there = self.values.get(logged_key((row.cell, step, name)))
            if name == row.counter and there is None:
                continue
            if not same_value(there, value) or (last > step and not _only_counts(name, row)):
                return False
        return True

    def _keep_count(self, row: Row, step: int | None) -> None:
        """Makes the writer's step a metric. Any other counter is one already."""
        if row.step is not None and row.counter == STEP:
            self.values.setdefault(logged_key((None, step, STEP)), float(row.step))


def _only_counts(name: str, row: Row) -> bool:
    return name == row.counter or is_counter(name)


class CurveFinder:
    """Finds the metrics that are logged without a step, but do not hold at every step.

    They change, or they came in the middle of training.
    """

    def __init__(self, rows: Iterable[Row] = ()) -> None:
        self.names: set[str] = set()
        self._first: dict[Series, Value] = {}
        self._holding: set[str] = set()
        """Those that have so far had one value without a step."""
        self._after_a_step: set[str] = set()
        """Those of them that first came after a row with a step."""
        self._highest_step: float = -math.inf
        for row in rows:
            self.finds_new(row)

    def finds_new(self, row: Row) -> bool:
        if row.is_summary or (row.step is None and self.names.issuperset(row.values)):
            return False
        if row.step is not None and not self._holding:
            if row.step > self._highest_step:
                self._highest_step = row.step
            return False
        found = self._changed(row) if row.step is None else self._overtaken(row, row.step)
        if found:
            self.names |= found
            self._holding -= found
            self._after_a_step -= found
        return bool(found)

    def _changed(self, row: Row) -> set[str]:
        found = set()
        for name in row.values.keys() - self.names:
            if name not in self._holding and self._highest_step > -math.inf:
                self._after_a_step.add(name)
            self._holding.add(name)
            value = row.values[name]
            if not same_value(self._first.setdefault((row.cell, name), value), value):
                found.add(name)
        return found

    def _overtaken(self, row: Row, step: int) -> set[str]:
        found = set()
        if step > self._highest_step:
            found, self._highest_step = set(self._after_a_step), step
        if not self._holding.isdisjoint(row.values):
            found |= self._holding.intersection(row.metrics())
        return found


def counted_in_another_unit(rows: Iterable[Row]) -> set[Series]:
    """The metrics whose steps trail the others' while training goes on, and never catch up.

    That is how it looks when validation counts epochs and training counts batches. A curve that is
    logged after training, or that ends where the others do, is in the same unit.
    """
    front: float = -math.inf
    last_step: dict[Series, int] = {}
    last_position: dict[Series, int] = {}
    behind: set[Series] = set()
    overtaken: set[Series] = set()
    for position, row in enumerate(rows):
        if row.step is None:
            continue
        own = {(row.cell, name) for name in row.metrics()}
        restarts = any(last_step.get(series, row.step) > row.step for series in own)
        if behind and (restarts or (row.step > front and own.isdisjoint(behind))):
            since = max((last_position[s] for s in own & last_position.keys()), default=position)
            overtaken |= {series for series in behind if last_position[series] > since}
        if restarts or row.step >= front:
            front = row.step
            behind -= own
        else:
            behind |= own
        last_step.update(dict.fromkeys(own, row.step))
        last_position.update(dict.fromkeys(own, position))
    return {series for series in overtaken if last_step[series] != front}

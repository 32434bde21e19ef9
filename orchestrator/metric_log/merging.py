"""Makes one log of the several that a script writes, whenever each of them was read."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from orchestrator.metric_log.log import MetricLog
from orchestrator.metric_log.rows import Row


@dataclass
class _Chain:
    """Logs that share a metric, one after the other."""

    rows: list[Row]
    metrics: set[str]

    def unit(self) -> tuple[str, int] | None:
        """Its counter and highest count, if its steps can be set beside those of another."""
        stepped = [row for row in self.rows if row.step is not None]
        log = MetricLog()
        log.replace(self.rows)
        log.finish()
        if log.renumbered or not stepped:
            return None
        return stepped[0].counter, max(row.step or 0 for row in stepped)


def merged(logs: Iterable[list[Row]], sources: Mapping[str, str]) -> list[Row]:
    """`logs` come oldest first. `sources` has each metric's `Row.source` in earlier attempts.

    Logs with a metric in common follow each other. Others are merged by step if their counters have
    the same name or end at the same count. Otherwise their rows never share a step.
    """
    logs = [rows for rows in logs if rows]
    if len(logs) == 1 and not any(sources.values()):
        return logs[0]
    summaries = [row for rows in logs for row in rows if row.is_summary]
    chains = _chains([[row for row in rows if not row.is_summary] for rows in logs])
    log: list[Row] = []
    taken = set(sources.values())
    for group in _comparable(chains):
        metrics = sorted(name for chain in group for name in chain.metrics)
        new_source = min(metrics, default="") if "" in taken else ""
        source = next((sources[name] for name in metrics if name in sources), new_source)
        taken.add(source)
        by_step = heapq.merge(*(_with_steps(chain.rows) for chain in group), key=lambda p: p[0])
        log += (row._replace(source=source) if source else row for _, row in by_step)
    return log + summaries


def _chains(logs: list[list[Row]]) -> list[_Chain]:
    """A log that is the start of another is a copy, such as a checkpoint's trainer state."""
    distinct: list[list[Row]] = []
    for rows in filter(None, logs):
        if not any(other[: len(rows)] == rows for other in distinct):
            distinct = [other for other in distinct if rows[: len(other)] != other] + [rows]
    chains: list[_Chain] = []
    for rows in distinct:
        metrics = {name for row in rows for name in row.metrics()}
        sharing = [chain for chain in chains if chain.metrics & metrics]
        chains = [chain for chain in chains if not chain.metrics & metrics]
        before = [row for chain in sharing for row in chain.rows]
        chains.append(_Chain(before + rows, metrics.union(*(chain.metrics for chain in sharing))))
    return sorted(chains, key=lambda chain: (-len(chain.rows), sorted(chain.metrics)))


def _comparable(chains: list[_Chain]) -> list[list[_Chain]]:
    """Groups the chains whose steps are in one unit, and gives each group one counter."""
    if len(chains) == 1:
        return [chains]
    groups: list[tuple[tuple[str, int] | None, list[_Chain]]] = []
    for chain in chains:
        unit = chain.unit()
        for its_unit, group in groups:
            if unit and its_unit and (unit[0] == its_unit[0] or unit[1] == its_unit[1]):
                if unit[0] != its_unit[0]:
                    chain.rows = [row._replace(counter=its_unit[0]) for row in chain.rows]
                group.append(chain)
                break
        else:
            groups.append((unit, [chain]))
    return [group for _, group in groups]


def _with_steps(rows: list[Row]) -> Iterator[tuple[float, Row]]:
    """A row without a step stays behind the one before it."""
    step = float("-inf")
    for row in rows:
        step = step if row.step is None else row.step
        yield step, row

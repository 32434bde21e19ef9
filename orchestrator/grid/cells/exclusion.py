"""The grid key `exclude`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, field

import polars as pl

from orchestrator.description import PARAM
from orchestrator.grid.cells.checks.view_keys import converted
from orchestrator.grid.cells.filters import has_value, matching, values_of
from orchestrator.grid.columns import OWN_COLUMNS
from orchestrator.grid.file.section import entries
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.mistakes import Mistakes, Place
from orchestrator.grid.values.node import Node
from orchestrator.grid.workload.loading import Workload


@dataclass
class Exclusion:
    entries: list[tuple[Place, dict[str, Node]]]
    any_order: bool
    """Whether the workload may sort a list, so that an entry cannot know its order."""
    searched: set[str]
    """Columns whose values are not final before there are draws."""
    _used: set[int] = field(default_factory=set)

    def apply(self, table: pl.DataFrame) -> pl.DataFrame:
        """Drops matching rows. An entry waits for a table that has all its columns."""
        for index, (_, entry) in enumerate(self.entries):
            early = "draw" not in table and not self.searched.isdisjoint(entry)
            if entry and not early and all(column in table for column in entry):
                matches = pl.all_horizontal(
                    has_value(c, matching(node, values_of(table, c), any_order=self.any_order))
                    for c, node in entry.items()
                )
                kept = table.filter(~matches)
                if kept.height < table.height:
                    self._used.add(index)
                table = kept
        return table

    def idle(self) -> list[Place]:
        """The entries that have dropped nothing."""
        return [place for index, (place, _) in enumerate(self.entries) if index not in self._used]


def read_exclusion(
    grid: Grid, workload: Workload, inherited: Collection[str], mistakes: Mistakes
) -> Exclusion:
    read = []
    for item in grid.exclude:
        entry = {}
        for name, given in entries(item, "exclude", mistakes).items():
            if name in OWN_COLUMNS and name not in workload.parameters.annotations:
                entry[name] = given
                continue
            if name in inherited:
                entry[PARAM + name] = given
                continue
            with mistakes.at(given.place, "exclude"):
                for leaf, node in workload.parameters.split(name, given):
                    workload.parameters.annotation(leaf)
                    with mistakes.at(node.place, leaf):
                        entry[PARAM + leaf] = converted(leaf, node, workload, strict=True)
        read.append((item.place, entry))
    searched = {PARAM + name for case in grid.cases for name in case.spaces}
    return Exclusion(read, workload.contract.resolve is not None, searched)

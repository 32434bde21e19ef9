"""The state of every saved submit's cells, from one query for all the submits of a grid."""

from __future__ import annotations

from collections.abc import Iterator

import polars as pl

from orchestrator.description import Description
from orchestrator.planning.code_edits import with_code_now
from orchestrator.store.reading.queries import cell_states
from orchestrator.store.upkeep.inventory import StoreInventory


def saved_states(inventory: StoreInventory) -> Iterator[tuple[Description, pl.DataFrame]]:
    """`cell_states`, with each row's `submit`: its place among the inventory's submits."""
    alike: dict[object, list[int]] = {}
    for number, (submit, _) in enumerate(inventory.submits):
        grid = submit.grid
        alike.setdefault(
            (grid.name, grid.path, repr((grid.workload, grid.track, grid.stop_if))), []
        ).append(number)
    for numbers in alike.values():
        grid = inventory.submits[numbers[-1]][0].grid
        tables = [inventory.submits[number][1] for number in numbers]
        cells = with_code_now(grid, pl.concat(tables, how="diagonal", rechunk=True))
        owners = pl.DataFrame({"submit": numbers, "rows": [table.height for table in tables]})
        cells = cells.hstack(
            owners.select(pl.col("submit").repeat_by("rows").explode().drop_nulls())
        )
        yield grid, cell_states(inventory.files, grid, cells, brief=True)

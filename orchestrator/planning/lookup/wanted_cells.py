"""What all the grids of a store ask for, and which results count for them."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.request import Request
from orchestrator.store.reading.early_stops import has_unknown_stops
from orchestrator.store.reading.history import shows_code
from orchestrator.store.reading.inputs import with_stored_inputs
from orchestrator.store.reading.queries import judged, with_states
from orchestrator.store.saved_grids.places import has_text
from orchestrator.store.saved_grids.submits import Submit, with_code_now
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.versions import current_results
from orchestrator.store.upkeep.inventory import RESULT, Saved, StoreInventory

log = logging.getLogger(__name__)


class GridStates(NamedTuple):
    """For submits that read the store alike, and so need only one query between them."""

    grid: Description
    cells: pl.DataFrame
    """As from `cell_states`, with each row's `submit`: its place in the list of submits."""
    needed: pl.DataFrame
    """The `cell` and `finished` of each result that they count, or may count on another machine."""


def saved_states(inventory: StoreInventory, submits: Sequence[Saved]) -> list[GridStates]:
    records = inventory.records.select(*RESULT, "code", "data")
    found = []
    for grid, own in _alike(submits):
        freshness = Freshness(inventory.files, grid)
        cells = with_stored_inputs(inventory.files, grid, own)
        candidates = judged(freshness, cells, records)
        current = current_results(candidates, freshness)
        needed = [current]
        if shows_code(grid, cells):
            needed.append(candidates)
        elif grid.path is None or (
            grid.workload.files and not Path(grid.workload.files[0]).exists()
        ):
            needed.append(_newest_of_each_version(candidates))
        states = with_states(inventory.files, cells, current)
        found.append(GridStates(grid, states, pl.concat(each.select(RESULT) for each in needed)))
    return found


def edited_grids(inventory: StoreInventory, but: str | None = None) -> list[Saved]:
    """What submitted grid files ask for now, where no saved submit says so.

    This imports their workloads, so it takes only grids that were submitted to this very store.
    """
    from orchestrator.planning.plan import grid_to_run
    from orchestrator.planning.stages import expand_for_reading

    files = inventory.files
    own = [
        submit.grid
        for submit, _ in inventory.submits
        if submit.grid.file and submit.is_own(files) and submit.grid.name != but
    ]
    unedited = [grid for grid in own if has_text(Path(grid.file or ""), grid.text)]
    # A later stage's cells follow from the earlier stages' files too.
    saved_whole = {grid.file for grid in unedited if not (grid.sets or grid.wheres or grid.needs)}
    found = []
    for file in sorted({str(grid.file) for grid in own} - saved_whole):
        if not Path(file).is_file():
            continue
        request = Request(file)
        try:
            grid, cells = expand_for_reading(files, grid_to_run(files, request), request.data)
        except InputError as error:
            # An unedited file may have been complete only with its flags.
            if not any(each.file == file for each in unedited):
                log.warning(f"{file} counts as it was submitted, since it now has a fault: {error}")
        else:
            found.append((Submit(grid, 0, ""), cells))
    return found


def _newest_of_each_version(candidates: pl.DataFrame) -> pl.DataFrame:
    """Where a grid's files cannot be seen, any of these may be the fresh one."""
    return candidates.sort("finished").unique(["cell", "ran_code", "ran_data"], keep="last")


def _alike(submits: Sequence[Saved]) -> Iterator[tuple[Description, pl.DataFrame]]:
    numbers_by_kind = defaultdict(list)
    for number, (submit, cells) in enumerate(submits):
        grid = submit.grid
        rules = (grid.stop_if, has_unknown_stops(grid), grid.needs)
        workload = (grid.workload.name, grid.workload.files, grid.workload.has_revisions)
        kind = (grid.folder, grid.is_imported, workload, grid.track, rules, shows_code(grid, cells))
        numbers_by_kind[kind].append(number)
    for numbers in numbers_by_kind.values():
        grid = submits[numbers[-1]][0].grid
        tables = [submits[number][1] for number in numbers]
        cells = with_code_now(grid, pl.concat(tables, how="diagonal", rechunk=True))
        owners = pl.DataFrame({"submit": numbers, "rows": [table.height for table in tables]})
        owners = owners.filter(pl.col("rows") > 0)
        cells = cells.hstack(owners.select(pl.col("submit").repeat_by("rows").explode()))
        # Two submits can have one cell with different data, and then count different results.
        if cells["data"].n_unique() > 1:
            variant = pl.col("data").cast(pl.String).rank("dense").over("cell").fill_null(0)
            yield from ((grid, part) for _, part in cells.group_by(variant))
        else:
            yield grid, cells

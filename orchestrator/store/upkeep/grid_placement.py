"""Under which name a merged grid is saved, and whether it joins one that the store has."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from orchestrator.description import Description
from orchestrator.store.saved_grids.places import as_merged
from orchestrator.store.saved_grids.submits import Submit, submit_file, union_of_cells
from orchestrator.store.upkeep.inventory import Saved, StoreInventory


class GridPlacement:
    def __init__(self, target: StoreInventory) -> None:
        self._target = target
        self._grids: dict[str, dict[str, Saved]] = {}
        """The target's submits, by their grid's name and then by `submit_file`."""
        self._name_of_file: dict[str | None, str] = {}
        for submit, cells in target.submits:
            grid = submit.grid
            self._grids.setdefault(grid.name, {})[submit_file(grid)] = (submit, cells)
            if grid.file is not None and grid.origin is None:
                self._name_of_file[grid.file] = grid.name

    def to_save(self, theirs: Sequence[Saved]) -> list[Saved]:
        """What the target lacks of another store's submits. `needs` follow any new names."""
        placed = [self._placed(submit, cells) for submit, cells in theirs]
        names = {
            (old.grid.name, old.grid.sets, old.grid.wheres): name
            for (old, _), (name, _) in zip(theirs, placed, strict=True)
        }
        saves = []
        for submit, cells in filter(None, (saved for _, saved in placed)):
            if submit.grid.origin is not None:
                needs = tuple(
                    replace(need, grid=names.get((need.grid, need.sets, need.wheres), need.grid))
                    for need in submit.grid.needs
                )
                saves.append((replace(submit, grid=replace(submit.grid, needs=needs)), cells))
            else:
                saves.append((submit, cells))
        return saves

    def _placed(self, theirs: Submit, cells: pl.DataFrame) -> tuple[str, Saved | None]:
        """The name that a submit has in the target, and what has to be saved for it."""
        grid = as_merged(theirs.grid, self._target.files)
        submit = replace(theirs, store=self._target.files.url)
        name = self._name_of_file.get(grid.file, grid.name)
        while name in self._grids:
            grid = replace(grid, name=name)
            twin = self._grids[name].get(submit_file(grid))
            if twin and cells["cell"].is_in(twin[1]["cell"].implode()).all():
                return name, None
            candidates = [twin] if twin else self._grids[name].values()
            same = next((ours for ours, _ in candidates if _is_same_grid(ours.grid, grid)), None)
            if same and not twin:
                workload = replace(grid.workload, files=same.grid.workload.files)
                grid = replace(grid, path=same.grid.path, workload=workload)
                break
            if same and twin and name not in self._target.running:
                return name, (same, union_of_cells(twin[1], cells))
            name += "-" + hashlib.blake2b(grid.text.encode(), digest_size=3).hexdigest()
        return name, (replace(submit, grid=replace(grid, name=name)), cells)


def _is_same_grid(ours: Description, theirs: Description) -> bool:
    return (ours.text, ours.workload.name) == (theirs.text, theirs.workload.name)

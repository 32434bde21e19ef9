"""What one submit has to run: its grid, with what adaptive seeds and `--extend` have added."""

from __future__ import annotations

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from orchestrator.commands.submit.extension import Extension
from orchestrator.commands.submit.ray_job import as_submitted, located
from orchestrator.commands.submit.submission import Submission
from orchestrator.errors import InputError
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.cells.resolution import stack
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.spec import Execution, Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.grid.workload.references import named_code
from orchestrator.grid.workload.sources import code_fingerprint, source_files
from orchestrator.keys import keys_of
from orchestrator.planning.code_edits import with_own_code
from orchestrator.planning.lookup.slices import whole_size
from orchestrator.planning.plan import Expanded, Plan, expand_grid, make_plan
from orchestrator.planning.stages import Stage
from orchestrator.privacy import shareable
from orchestrator.scheduler.cluster.connection import Cluster
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.store.cancellations import take_back
from orchestrator.store.runs.extended import save_extended
from orchestrator.store.saved_grids.places import has_text
from orchestrator.store.saved_grids.submits import save_grid
from orchestrator.store.staleness.workload_notes import note_defaults
from orchestrator.words import counted

_UNMIXED = "The running submit keeps the code that it began with, and results must not mix the two."
_REMEDY = "Undo the edit, or `orch stop` and submit again."


class RunPlanner:
    """Expands, saves and plans one grid of a submit."""

    def __init__(
        self, submission: Submission, stage: Stage, place: tuple[Cluster, Snapshot] | None
    ) -> None:
        """`place` is given where the grid has to be expanded on a node, which has the data."""
        self.stage = stage
        self.began = time.time_ns()
        self.since = self.began
        """When the run began, or the `--rerun all` that it goes on with."""
        self._files, self._grid, self._data, self._options, _ = submission
        self._execution = self._grid.execution
        self._place = place
        self._before_extend: pl.DataFrame | None = None
        self._expansion: Expansion

    def expand(self, grid: Grid | None = None) -> Expanded:
        grid, earlier = grid or self._grid, self.stage.earlier_cells()
        if self._place is None:
            return expand_grid(self._files, grid, self._data, earlier=earlier)
        cluster, snapshot = self._place
        there = partial(cluster.on_first_able_node, snapshot, grid)
        expansion, warnings = expand_grid(self._files, grid, self._data, there, earlier=earlier)
        # The node may have worked on a copy, in a folder that means nothing here.
        files = load_workload(grid).files
        described = located(expansion.description, grid.path, files)
        files = (*files, *named_code(expansion.cells, files, grid.path.parent))
        return replace(expansion, description=with_own_code(described), files=files), warnings

    def adopt(self, expansion: Expansion) -> None:
        """Saves it in the store, as the grid that is running."""
        workload = expansion.description.workload
        while not note_defaults(self._files, workload.name, workload.version, expansion.noted):
            expansion, _ = self.expand()
        described = as_submitted(expansion.description)
        whole = whole_size(self._files, self._grid, expansion.noted, self._data)
        alone = self._options.shard is None and not self.stage.users
        save_grid(self._files, described, expansion.cells, whole, alone=alone)
        self._expansion = self.stage.expansion = expansion
        if self._before_extend is not None:
            cells = _joined(expansion.cells, self._before_extend)
            self.stage.expansion = replace(expansion, cells=cells)

    def take_back_cancellations(self) -> None:
        take_back(self._files, self.stage.wanted().cells["trial"])

    def plan(self, *, repair: bool = False) -> Plan:
        return make_plan(
            self._files,
            self.stage.wanted(),
            self._options.rerun,
            since=self.since,
            began=self.began,
            repair=repair,
            shard=self._options.shard,
            earlier=self.stage.earlier_plans(),
        )

    def grow(self) -> bool:
        """Adds the seeds that adaptive groups have earned. False if the grid has fixed ones."""
        if not self.stage.can_grow:
            return False
        # They run the same snapshot as the first, whatever has been edited since.
        grown, first = self.expand()[0], self._expansion
        stamps = first.cells.select("group", "code", "data").unique("group")
        cells = grown.cells.update(stamps, on="group")
        self.adopt(replace(grown, cells=cells, description=first.description))
        return True

    def growth_note(self, trials: int) -> str:
        return f"Groups that need more seeds get {counted(trials, 'more trial')}."

    def extend(self, extension: Extension, snapshot: Snapshot) -> list[str]:
        """Returns what its sender should know. `InputError` leaves the run as it was."""
        if self.stage.users:
            later = self.stage.users[0][0].grid.name
            raise InputError(
                f"{self._grid.name} is running as a stage that {later} needs, so it cannot be "
                f"extended. Submit it again when it has ended, or `orch stop {later}` first."
            )
        self._refuse_edits(extension, snapshot)
        asked = read_grid(self._grid.path, extension.sets, extension.wheres, extension.text)
        # The run is known by the flags that hold for it, and its workers keep those of its start.
        sets = [flag for flag in extension.sets if not _sets_execution(flag)]
        sets += filter(_sets_execution, self._grid.sets)
        grid = read_grid(asked.path, sets, asked.wheres, asked.text)
        grid = replace(grid, name=self._grid.name)
        if [(n.name, n.grid) for n in grid.needs] != [(n.name, n.grid) for n in self._grid.needs]:
            raise InputError("`needs` names other grids than before. `orch stop` and submit again.")
        running, sent = self._expansion.description.workload, load_workload(grid)
        if (sent.name, sent.version) != (running.name, running.version):
            raise InputError(
                f"the grid now runs {sent.name} (version {sent.version}), and the running submit "
                f"{running.name} (version {running.version}). `orch stop` and submit again."
            )
        expansion, warnings = self.expand(grid)
        # Its workers go on as they began, and their results must serve the grid.
        began = self._expansion.description
        described = replace(expansion.description, track=began.track, stop_if=began.stop_if)
        expansion = replace(expansion, description=described)
        named = set(source_files(expansion.files, grid.path.parent))
        named -= set(source_files(sent.files, grid.path.parent))
        if other := _differing(sorted(named), snapshot):
            raise InputError(f"{other[0]} is new or was edited. {_UNMIXED} {_REMEDY}")

        before = self._expansion.cells
        self._before_extend = (
            before if self._before_extend is None else _joined(before, self._before_extend)
        )
        self._grid = grid
        # First, since readers look for it when they see that the saved grid has changed.
        save_extended(self._files, grid.name, _joined(expansion.cells, self._before_extend))
        self.adopt(expansion)
        if extension.with_cancelled:
            self.take_back_cancellations()
        return [f"warning: {warning}" for warning in (*warnings, *self._unheeded(asked, before))]

    def _refuse_edits(self, extension: Extension, snapshot: Snapshot) -> None:
        workload, folder = self._expansion.description.workload, self._grid.path.parent
        own = list(map(Path, workload.files))
        if code_fingerprint(own, folder) != workload.code:
            edited = ", ".join(map(str, _differing(source_files(own, folder), snapshot) or own))
            raise InputError(f"{edited} was edited since the run began. {_UNMIXED} {_REMEDY}")
        if extension.code not in (None, workload.code):
            raise InputError(
                f"the workload's code here differs from the run's. {_UNMIXED} {_REMEDY}"
            )

    def _unheeded(self, grid: Grid, before: pl.DataFrame) -> list[str]:
        warnings = [
            f"`{name}` has changed, but a running submit keeps the value that it began with."
            for name, key in keys_of(Execution).items()
            if getattr(grid.execution, key.field) != getattr(self._execution, key.field)
        ]
        warnings += [
            f"{stage.grid.path.name} has changed, but a running submit keeps it as it was."
            for stage in self.stage.needs.values()
            if not has_text(stage.grid.path, stage.grid.text)
        ]
        dropped = not before["cell"].is_in(self._expansion.cells["cell"].implode()).all()
        if dropped and not grid.wheres:
            warnings.append("cells that the grid no longer has still run, unless you cancel them.")
        return warnings


def _sets_execution(flag: str) -> bool:
    key = flag.partition("=")[0].strip().removeprefix("grid.")
    return key.partition(".")[0] in keys_of(Execution)


def _joined(newer: pl.DataFrame, older: pl.DataFrame) -> pl.DataFrame:
    rows = ["cell", "role", "extra_for"]
    return stack([newer, older]).unique(rows, keep="first", maintain_order=True)


def _differing(files: list[Path], snapshot: Snapshot) -> list[Path]:
    frozen = snapshot.user | snapshot.own
    shared = shareable(files, Path(snapshot.essential[0]))
    known = (file for file in files if str(file) in frozen or file in shared)
    return [file for file in known if frozen.get(str(file)) != file.read_bytes()]

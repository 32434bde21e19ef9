"""`orch submit`: claim the grid, plan it, and run what is missing."""

from __future__ import annotations

import errno
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from orchestrator.commands.describing import plan_lines
from orchestrator.commands.detaching import prepare_if_job, submit_as_job
from orchestrator.commands.planning import (
    Expanded,
    Place,
    Plan,
    expand_grid,
    grid_to_run,
    make_plan,
)
from orchestrator.commands.request import Request, RunOptions
from orchestrator.commands.signals import StopSignals
from orchestrator.commands.terminal import counted, duration, say
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.grid.expansion import Expansion
from orchestrator.grid.fingerprint import code_fingerprint
from orchestrator.grid.spec import Grid
from orchestrator.grid.workload import load_workload
from orchestrator.scheduler.cluster import Cluster, connect
from orchestrator.scheduler.snapshot import Snapshot, take_snapshot
from orchestrator.store.claims import Claim, refuse_if_running
from orchestrator.store.files import Files
from orchestrator.store.grids import save_grid
from orchestrator.store.journal import seal_leftovers
from orchestrator.store.layout import create_store, open_store
from orchestrator.store.notes import Accepted, Stamp, note_defaults
from orchestrator.store.reading import fingerprint_edits
from orchestrator.store.states import CHECKPOINTS, MODELS, list_states


def submit(request: Request, options: RunOptions) -> tuple[str, int]:
    """Returns the grid's name, and how many trials failed."""
    files = open_store(request.store)
    grid = grid_to_run(files, request)
    refuse_if_running(files, grid.name)
    if options.detach or (options.address or "").startswith(("http://", "https://")):
        submit_as_job(files, grid, request, options, _snapshot(files, grid, request.data, None))
        return grid.name, 0
    prepare_if_job(files)
    try:
        with StopSignals() as signals, ExitStack() as stack:
            return grid.name, _Submit(files, grid, request.data, options, signals, stack).run()
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. The same command goes on from here.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OrchError(
                f"no space is left on the disk, so the run has stopped. All that was reported done "
                f"is intact in {files.url}; make room, and the same command goes on."
            ) from error
        raise OrchError(f"the run could not go on: {error}") from error


class _Submit:
    def __init__(
        self,
        files: Files,
        grid: Grid,
        data: Path,
        options: RunOptions,
        signals: StopSignals,
        stack: ExitStack,
    ) -> None:
        self._files = files
        self._grid = grid
        self._data = data
        self._options = options
        self._signals = signals
        self._stack = stack
        self._cluster: Cluster | None = None
        self._place: Place | None = None

    def run(self) -> int:
        started = time.monotonic()
        if self._options.address is not None:
            snapshot = _snapshot(self._files, self._grid, self._data, None)
            self._place = partial(self._connected().on_first_able_node, snapshot, self._grid)
        expansion, warnings = self._expand()
        for warning in warnings:
            say(f"warning: {warning}")
        create_store(self._files)
        claim = self._stack.enter_context(Claim(self._files, self._grid.name))
        seal_leftovers(self._files, self._grid.name)
        plan = self._plan(expansion)
        if self._options.accept_stale:
            self._accept(plan)
            plan = self._plan(plan.expansion)
        self._drop_spent_checkpoints(plan)
        for line in plan_lines(plan):
            say(line)
        if plan.to_run.is_empty():
            return 0

        snapshot = _snapshot(self._files, self._grid, self._data, plan.expansion)
        cluster = self._connected()
        from orchestrator.commands.running import Run

        run = Run(self._files, self._grid, self._data, self._options, cluster, claim, self._signals)
        with run.started(snapshot, plan):
            attempted = plan.to_run["trial"]
            run.trials(plan, plan.to_run)
            while self._grid.adaptive is not None and not run.stopped:
                plan = self._plan(self._expand()[0])
                more = plan.to_run.filter(~pl.col("trial").is_in(attempted.implode()))
                if more.is_empty():
                    break
                say(f"Intervals that are still too wide get {counted(more.height, 'more trial')}.")
                attempted = pl.concat([attempted, more["trial"]])
                run.trials(plan, more)
        done = f"{counted(run.stored, 'trial')} done in {duration(time.monotonic() - started)}"
        if run.stopped:
            raise Interrupted(f"Stopped, with {done}. The same command goes on from here.")
        say(f"{done}; {run.failed:,} failed: see `orch status`." if run.failed else f"{done}.")
        return run.failed

    def _connected(self) -> Cluster:
        if self._cluster is None:
            connection = connect(self._options.address, self._grid, self._options.workers)
            self._cluster = self._stack.enter_context(connection)
        return self._cluster

    def _expand(self) -> Expanded:
        expansion, warnings = expand_grid(self._files, self._grid, self._data, self._place)
        if self._place is not None:
            # The node may have worked on a copy, in a folder that means nothing here.
            files = load_workload(self._grid).files
            grid = expansion.description
            workload = replace(grid.workload, files=tuple(map(str, files)))
            grid = replace(grid, path=str(self._grid.path), workload=workload)
            expansion = replace(expansion, description=grid, files=files)
        return expansion, warnings

    def _plan(self, expansion: Expansion) -> Plan:
        workload = expansion.description.workload
        while not note_defaults(self._files, workload.name, workload.version, expansion.noted):
            expansion, _ = self._expand()
        save_grid(self._files, expansion.description, expansion.cells)
        return make_plan(self._files, expansion, self._options.rerun, repair=True)

    def _accept(self, plan: Plan) -> None:
        edits = list(fingerprint_edits(plan.cells).values())
        states = [list_states(self._files, folder) for folder in (CHECKPOINTS, MODELS)]
        saved = plan.cells.filter(pl.col("trial").is_in([t for found in states for t in found]))
        for (trial,), cells in saved.group_by("trial"):
            now = [Stamp.of(*row) for row in cells.select("code", "data").iter_rows()]
            for state in (state for found in states for state in found.get(str(trial), [])):
                same_data = next((stamp for stamp in now if stamp.data == state.stamp.data), now[0])
                edits.append((state.stamp, same_data))
        Accepted(self._files, plan.expansion.description.workload.name).accept(edits)

    def _drop_spent_checkpoints(self, plan: Plan) -> None:
        """A driver that died can have stored a trial and not yet deleted its checkpoint."""
        checkpoints = list_states(self._files, CHECKPOINTS)
        ours = plan.cells.filter(pl.col("trial").is_in(list(checkpoints)))
        finished = pl.col("finished").dt.epoch("ns")
        done = ours.group_by("trial").agg(finished.max(), whole=finished.is_not_null().all())
        for trial, finished_at, _ in done.filter("whole").iter_rows():
            for state in checkpoints[trial]:
                if state.attempt < finished_at:
                    self._files.delete(state.name)


def _snapshot(files: Files, grid: Grid, data: Path, expansion: Expansion | None) -> Snapshot:
    code = load_workload(grid).files if expansion is None else expansion.files
    snapshot = take_snapshot(grid, code, skip=[data.resolve(), Path(files.url)])
    if expansion is not None:
        workload = expansion.description.workload
        if code_fingerprint(list(map(Path, workload.files)), grid.path.parent) != workload.code:
            raise InputError("the workload's code was edited while it was planned; submit again")
    return snapshot

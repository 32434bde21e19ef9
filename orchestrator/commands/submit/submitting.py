"""`orch submit`: claim the grid, plan it, and run what is missing."""

from __future__ import annotations

import errno
import time
import uuid
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl

from orchestrator.commands.submit.housekeeping import accept_stale, drop_spent_checkpoints
from orchestrator.commands.submit.ray_job import (
    as_submitted,
    located,
    prepare_if_job,
    submit_as_job,
)
from orchestrator.commands.submit.submission import Submission
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.fingerprint import code_fingerprint
from orchestrator.grid.workload.loading import load_workload
from orchestrator.planning.code_edits import note_reached, with_own_code
from orchestrator.planning.plan import (
    Expanded,
    Place,
    Plan,
    expand_grid,
    grid_to_run,
    make_plan,
)
from orchestrator.planning.plan_text import plan_lines
from orchestrator.planning.slices import whole_size
from orchestrator.request import Request, RunOptions
from orchestrator.scheduler.cluster.connection import Cluster, connect
from orchestrator.scheduler.cluster.snapshot import Snapshot, take_snapshot
from orchestrator.scheduler.slurm.batch_script import batch_script
from orchestrator.scheduler.slurm.head import slurm_cluster
from orchestrator.scheduler.stop_signals import StopSignals
from orchestrator.store.claims import Claim, refuse_other_splits, shards_stem
from orchestrator.store.files import Files
from orchestrator.store.grids import save_grid
from orchestrator.store.journal import seal_leftovers
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.upkeep.saved_code import save_code
from orchestrator.store.workload_notes import note_defaults
from orchestrator.terminal import say
from orchestrator.words import counted, duration


def submit(request: Request, options: RunOptions) -> tuple[str, int]:
    """Returns the grid's name, and how many trials failed."""
    files = open_store(request.store)
    grid = grid_to_run(files, request)
    refuse_other_splits(files, grid.name, options.shard)
    if options.detach or (options.address or "").startswith(("http://", "https://")):
        snapshot = _snapshot(files, grid, request.data, None)
        return grid.name, submit_as_job(files, grid, request, options, snapshot)
    prepare_if_job(files)
    try:
        with StopSignals() as signals, ExitStack() as stack:
            submission = Submission(files, grid, request.data, options, signals)
            return grid.name, _Submit(submission, stack).run()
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
    def __init__(self, submission: Submission, stack: ExitStack) -> None:
        self._submission = submission
        self._files, self._grid, self._data, self._options, _ = submission
        self._stack = stack
        self._cluster: Cluster | None = None
        self._place: Place | None = None
        keys = self._options.slurm
        self._slurm = None if keys is None else batch_script(keys, self._grid, uuid.uuid4().hex[:8])

    def run(self) -> int:
        started = time.monotonic()
        if self._options.address is not None:
            snapshot = _snapshot(self._files, self._grid, self._data, None)
            self._place = partial(self._connected().on_first_able_node, snapshot, self._grid)
        expansion, warnings = self._expand()
        for warning in warnings:
            say(f"warning: {warning}")
        create_store(self._files)
        claim = self._stack.enter_context(Claim(self._files, self._grid.name, self._options.shard))
        shards = None if self._options.shard else shards_stem(self._grid.name)
        seal_leftovers(self._files, self._submission.holder, shards)
        plan = self._plan(expansion)
        if self._options.accept_stale:
            accept_stale(self._files, plan)
            plan = self._plan(plan.expansion)
        drop_spent_checkpoints(self._files, plan)
        for line in plan_lines(plan):
            say(line)
        if plan.to_run.is_empty():
            return 0

        snapshot = _snapshot(self._files, self._grid, self._data, plan.expansion)
        cluster = self._connected()
        from orchestrator.commands.submit.run import Run

        run = Run(self._submission, cluster, claim)
        with run.started(snapshot, plan):
            attempted = plan.to_run["trial"]
            run.trials(plan, plan.to_run)
            while self._grid.adaptive is not None and not run.stopped:
                plan = self._plan(_as_begun(self._expand()[0], plan.expansion))
                more = plan.to_run.filter(~pl.col("trial").is_in(attempted.implode()))
                if more.is_empty():
                    break
                say(f"Intervals that are still too wide get {counted(more.height, 'more trial')}.")
                attempted = pl.concat([attempted, more["trial"]])
                run.trials(plan, more)
        done = f"{counted(run.stored, 'trial')} done in {duration(time.monotonic() - started)}"
        if run.stopped:
            rest = "The same command goes on from here."
            if self._options.rerun == "all":
                rest = "The others keep their earlier results; `--rerun all` would start over."
            raise Interrupted(f"Stopped, with {done}. {rest}")
        say(f"{done}; {run.failed:,} failed: see `orch status`." if run.failed else f"{done}.")
        return run.failed

    def _connected(self) -> Cluster:
        if self._cluster is None and self._slurm is not None:
            say(f"{self._slurm.summary()}. Their logs are {self._slurm.log('*')}")
            self._cluster = self._stack.enter_context(slurm_cluster(self._slurm))
        if self._cluster is None:
            connection = connect(self._options.address, self._grid, self._options.workers)
            self._cluster = self._stack.enter_context(connection)
        return self._cluster

    def _expand(self) -> Expanded:
        expansion, warnings = expand_grid(self._files, self._grid, self._data, self._place)
        if self._place is not None:
            # The node may have worked on a copy, in a folder that means nothing here.
            files = load_workload(self._grid).files
            grid = located(expansion.description, self._grid.path, files)
            grid, cells = with_own_code(grid, expansion.cells)
            expansion = replace(expansion, cells=cells, description=grid, files=files)
        return expansion, warnings

    def _plan(self, expansion: Expansion) -> Plan:
        workload = expansion.description.workload
        while not note_defaults(self._files, workload.name, workload.version, expansion.noted):
            expansion, _ = self._expand()
        note_reached(self._files, expansion.description.workload)
        shard = self._options.shard
        described = as_submitted(expansion.description)
        whole = whole_size(self._files, self._grid, expansion.noted, self._data)
        save_grid(self._files, described, expansion.cells, whole, alone=shard is None)
        save_code(self._files, expansion.description, expansion.cells)
        return make_plan(self._files, expansion, self._options.rerun, repair=True, shard=shard)


def _as_begun(grown: Expansion, first: Expansion) -> Expansion:
    """Later seeds run the same snapshot as the first, whatever has been edited since."""
    stamps = first.cells.select("group", "code", "data").unique("group")
    cells = grown.cells.update(stamps, on="group")
    return replace(grown, cells=cells, description=first.description)


def _snapshot(files: Files, grid: Grid, data: Path, expansion: Expansion | None) -> Snapshot:
    code = load_workload(grid).files if expansion is None else expansion.files
    snapshot = take_snapshot(grid, code, skip=[data.resolve(), Path(files.url)])
    if expansion is not None:
        workload = expansion.description.workload
        if code_fingerprint(list(map(Path, workload.files)), grid.path.parent) != workload.code:
            raise InputError("the workload's code was edited while it was planned; submit again")
    return snapshot

"""`orch submit`: claim the grid, plan it, and run what is missing."""

from __future__ import annotations

import errno
import os
import time
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator.commands.submit.extension import hand_over
from orchestrator.commands.submit.housekeeping import drop_spent_checkpoints
from orchestrator.commands.submit.ray_job import (
    named_if_job,
    prepare_if_job,
    submit_as_job,
)
from orchestrator.commands.submit.run_controller import RunController
from orchestrator.commands.submit.run_planner import RunPlanner
from orchestrator.commands.submit.submission import Submission
from orchestrator.description import Description
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.grid.workload.sources import code_fingerprint
from orchestrator.planning.accepting import accept_stale
from orchestrator.planning.plan import (
    Plan,
    grid_to_run,
)
from orchestrator.planning.plan_text import plan_lines
from orchestrator.request import Request, RunOptions
from orchestrator.scheduler.cluster.connection import Cluster, Connection
from orchestrator.scheduler.cluster.snapshot import Snapshot, take_snapshot
from orchestrator.scheduler.slurm.batch_script import batch_script
from orchestrator.scheduler.slurm.head import slurm_cluster
from orchestrator.scheduler.stop_signals import StopSignals
from orchestrator.store.files import Files
from orchestrator.store.grid_names import NameTaken, claim_new_grid
from orchestrator.store.grids import saved_names, saved_submit
from orchestrator.store.journal import seal_leftovers
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.runs.claims import Claim, refuse_other_splits, shards_stem
from orchestrator.store.runs.reruns import begin_rerun, end_rerun
from orchestrator.store.searches import outer_url
from orchestrator.terminal import say
from orchestrator.words import counted, duration, moment


def submit(request: Request, options: RunOptions) -> tuple[str, int]:
    """Returns the grid's name, and how many trials failed."""
    files = open_store(request.store)
    if options.extend and (name := hand_over(files, request, options)) is not None:
        return name, 0
    grid = named_if_job(grid_to_run(files, request))
    refuse_other_splits(files, grid.name, options.shard)
    if options.detach or (options.address or "").startswith(("http://", "https://")):
        grid = _with_jobs_grace(grid)
        snapshot = _snapshot(files, grid, request.data, None)
        return grid.name, submit_as_job(files, grid, request, options, snapshot)
    prepare_if_job(files)
    try:
        return grid.name, submit_grid(files, grid, request.data, options)
    except NameTaken:
        return submit(request, options)


def submit_grid(
    files: Files,
    grid: Grid,
    data: Path,
    options: RunOptions,
    make_planner: Callable[..., RunPlanner] = RunPlanner,
) -> int:
    """Runs it with this process as the driver. Returns how many trials failed."""
    try:
        with StopSignals() as signals, ExitStack() as stack:
            submission = Submission(files, _with_jobs_grace(grid), data, options, signals)
            return _Submit(submission, stack).run(make_planner)
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. The same command goes on from here.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OrchError(
                f"no space is left on the disk, so the run has stopped. All that was reported done "
                f"is intact in {files.url}; make room, and the same command goes on."
            ) from error
        raise OrchError(f"the run could not go on: {error}") from error


def _with_jobs_grace(grid: Grid) -> Grid:
    """A batch script says in $ORCH_GRACE how long before its end it warns."""
    given = os.environ.get("ORCH_GRACE", "0")
    if not given.isdecimal():
        raise InputError(f'ORCH_GRACE is a whole number of seconds, not "{given}"')
    grace = max(grid.execution.grace, int(given))
    return replace(grid, execution=replace(grid.execution, grace=grace))


class _Submit:
    def __init__(self, submission: Submission, stack: ExitStack) -> None:
        self._submission = submission
        self._files, self._grid, self._data, self._options, _ = submission
        self._stack = stack
        self._cluster: Cluster | None = None
        self._connection = stack.enter_context(
            Connection(self._options.address, self._grid, self._options.workers, self._options.gpus)
        )
        keys = self._options.slurm
        self._slurm = None if keys is None else batch_script(keys, self._grid, uuid.uuid4().hex[:8])

    def run(self, make_planner: Callable[..., RunPlanner]) -> int:
        started, files, options = time.monotonic(), self._files, self._options
        name, holder = self._grid.name, self._submission.holder
        # A submit that the store has seen before may be finished, and then needs no Ray.
        seen = saved_submit(files, name, self._grid.sets, self._grid.wheres)
        is_new = name not in saved_names(files)
        if not (seen or self._slurm or self._grid.mistakes):
            self._connection.start_early()
        place = None
        if options.address is not None:
            snapshot = _snapshot(files, self._grid, self._data, None)
            place = (self._connected(), snapshot)
        planner = make_planner(self._submission, place)
        expansion, warnings = planner.expand()
        for warning in warnings:
            say(f"warning: {warning}")
        create_store(files)
        facts = {"grace": self._grid.execution.grace, "rerun": options.rerun}
        if is_new:
            claim = claim_new_grid(self._stack, files, self._grid, options.shard, **facts)
        else:
            claim = self._stack.enter_context(Claim(files, name, options.shard, **facts))
        if is_new and name != self._grid.path.stem:
            say(f"The store has another grid called {self._grid.path.stem}, so this is {name}.")
        seal_leftovers(files, holder, None if options.shard else shards_stem(name))
        planner.adopt(expansion)
        if options.rerun == "all":
            self._begin_rerun(planner, expansion.description)
            claim.publish(rerun_since=planner.since)
        elif options.rerun == "cancelled":
            planner.take_back_cancellations()
        controller = RunController(files, holder, claim.run.id, planner)
        plan = planner.plan(repair=True)
        if options.accept_stale:
            accept_stale(files, plan.expansion.description, plan.cells)
            plan = planner.plan()
        drop_spent_checkpoints(files, plan)
        for line in plan_lines(plan):
            say(line)
        failed = (
            self._run_trials(plan, claim, controller, planner, started) if plan.to_run.height else 0
        )
        if options.rerun == "all":
            end_rerun(files, holder, expansion.description)
        return failed

    def _run_trials(
        self,
        plan: Plan,
        claim: Claim,
        controller: RunController,
        planner: RunPlanner,
        started: float,
    ) -> int:
        is_local = self._options.address is None and self._slurm is None
        snapshot = _snapshot(
            self._files, self._grid, self._data, plan.expansion, stays_here=is_local
        )
        cluster = self._connected()
        from orchestrator.commands.submit.run import Run

        run = Run(self._submission, cluster, claim, controller)
        with run.started(snapshot, plan, planner.since):
            run.trials(plan)
        done = f"{counted(run.stored, 'trial')} done in {duration(time.monotonic() - started)}"
        if run.stopped:
            raise Interrupted(f"Stopped, with {done}. The same command goes on from here.")
        done += f", {run.stopped_early:,} of them stopped early" if run.stopped_early else ""
        done += f"; {controller.cancelled:,} cancelled" if controller.cancelled else ""
        say(f"{done}; {run.failed:,} failed: see `orch status`." if run.failed else f"{done}.")
        return run.failed

    def _connected(self) -> Cluster:
        if self._cluster is None and self._slurm is not None:
            say(f"{self._slurm.summary()}. Their logs are {self._slurm.log('*')}")
            self._cluster = self._stack.enter_context(slurm_cluster(self._slurm))
        if self._cluster is None:
            # Again, so that the workers end before the claim is given up.
            self._cluster = self._stack.enter_context(self._connection).cluster()
        return self._cluster

    def _begin_rerun(self, planner: RunPlanner, grid: Description) -> None:
        began = begin_rerun(self._files, self._submission.holder, grid, planner.since)
        if began != planner.since:
            when = moment(began / 1e9, exact=False)
            say(f"Going on with the `--rerun all` of {when}. What it has redone stays.")
        planner.since = began


def _snapshot(
    files: Files, grid: Grid, data: Path, expansion: Expansion | None, *, stays_here: bool = False
) -> Snapshot:
    code = load_workload(grid).files if expansion is None else expansion.files
    snapshot = take_snapshot(
        grid, code, skip=[data.resolve(), Path(outer_url(files))], stays_here=stays_here
    )
    if expansion is not None:
        workload = expansion.description.workload
        if code_fingerprint(list(map(Path, workload.files)), grid.path.parent) != workload.code:
            raise InputError("the workload's code was edited while it was planned; submit again")
    return snapshot

"""`orch submit`: claim the grid, plan it, and run what is missing."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from orchestrator.commands.submit.chain import Chain
from orchestrator.commands.submit.extension import hand_over
from orchestrator.commands.submit.housekeeping import drop_spent_checkpoints
from orchestrator.commands.submit.ray_job import (
    named_if_job,
    prepare_if_job,
    submit_as_job,
)
from orchestrator.commands.submit.run_planner import RunPlanner
from orchestrator.commands.submit.stage_run import StageRun
from orchestrator.commands.submit.submission import Submission
from orchestrator.description import Description
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.grid.cells.expansion import Expansion
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.grid.workload.sources import code_fingerprint
from orchestrator.planning.accepting import accept_stale
from orchestrator.planning.plan import (
    grid_to_run,
)
from orchestrator.planning.plan_text import plan_lines
from orchestrator.planning.stages import Stage, read_stages, spare_lost_inputs
from orchestrator.request import Request, RunOptions
from orchestrator.scheduler.cluster.connection import Cluster, Connection
from orchestrator.scheduler.cluster.snapshot import Snapshot, take_snapshot
from orchestrator.scheduler.slurm.batch_script import batch_script
from orchestrator.scheduler.slurm.head import slurm_cluster
from orchestrator.scheduler.stop_signals import StopSignals
from orchestrator.store.files import Files
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.runs.claims import refuse_other_splits
from orchestrator.store.runs.reruns import begin_rerun, end_rerun
from orchestrator.store.saved_grids.names import NameTaken
from orchestrator.store.saved_grids.submits import saved_submit, saved_submits
from orchestrator.store.searches import outer_url
from orchestrator.terminal import say
from orchestrator.words import moment


def submit(request: Request, options: RunOptions) -> tuple[str, int]:
    """Returns the grid's name, and how many trials failed."""
    files = open_store(request.store)
    if options.extend and (name := hand_over(files, request, options)) is not None:
        return name, 0
    grid = named_if_job(grid_to_run(files, request))
    refuse_other_splits(files, grid.name, options.shard)
    if options.detach or (options.address or "").startswith(("http://", "https://")):
        grids = [stage.grid for stage in _stages(files, grid, options)]
        code = [(each, _snapshot(files, each, request.data, None)) for each in grids]
        return grid.name, submit_as_job(files, code, request, options)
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
            submission = Submission(files, grid, data, options, signals)
            return _Submit(submission, _stages(files, grid, options), stack).run(make_planner)
    except KeyboardInterrupt:
        raise Interrupted("Interrupted. The same command goes on from here.") from None
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise OrchError(
                f"no space is left on the disk, so the run has stopped. All that was reported done "
                f"is intact in {files.url}; make room, and the same command goes on."
            ) from error
        raise OrchError(f"the run could not go on: {error}") from error


def _stages(files: Files, grid: Grid, options: RunOptions) -> list[Stage]:
    stages = read_stages(files, grid, options.shard)
    needed = {need.grid for saved in saved_submits(files) for need in saved.grid.needs}
    for stage in stages:
        stage.grid = _with_jobs_grace(named_if_job(stage.grid))
        if stage.users or stage.grid.name in needed:
            keeping = replace(
                stage.grid.execution, keep_models=stage.grid.execution.keep_models or True
            )
            stage.grid = replace(stage.grid, execution=keeping)
    return stages


def _with_jobs_grace(grid: Grid) -> Grid:
    """A batch script says in $ORCH_GRACE how long before its end it warns."""
    given = os.environ.get("ORCH_GRACE", "0")
    if not given.isdecimal():
        raise InputError(f'ORCH_GRACE is a whole number of seconds, not "{given}"')
    grace = max(grid.execution.grace, int(given))
    return replace(grid, execution=replace(grid.execution, grace=grace))


class _Submit:
    def __init__(self, submission: Submission, stages: list[Stage], stack: ExitStack) -> None:
        self._submission = submission
        self._files, _, self._data, self._options, _ = submission
        self._stages = stages
        self._stack = stack
        self._cluster: Cluster | None = None
        options = self._options
        widest = max(
            (stage.grid for stage in stages), key=lambda grid: grid.execution.resources.cpu
        )
        connection = Connection(options.address, widest, options.workers, options.gpus)
        self._connection = stack.enter_context(connection)
        if options.slurm is not None:
            # For its refusals, before anything is claimed.
            for stage in stages:
                batch_script(options.slurm, stage.grid, "")

    def run(self, make_planner: Callable[..., RunPlanner]) -> int:
        started, files, options = time.monotonic(), self._files, self._options
        grid = self._stages[-1].grid
        # A submit that the store has seen before may be finished, and then needs no Ray.
        seen = saved_submit(files, grid.name, grid.sets, grid.wheres)
        if not (seen or grid.mistakes) and options.slurm is None:
            self._connection.start_early()
        chain = Chain([self._expanded(stage, make_planner) for stage in self._stages])
        create_store(files)
        # The last first: if that one is refused, nothing else has been touched.
        for each in reversed(chain.stages):
            self._stack.callback(each.release)
            each.take_claim(chain.replan)
        for each in chain.stages:
            each.planner.adopt(each.stage.expansion)
        spare_lost_inputs(files, self._stages, options.rerun)
        for each in chain.stages:
            self._plan_first(each)
        has_trials = any(each.has_trials_left for each in chain.stages)
        failed = self._run_trials(chain, started) if has_trials else 0
        if options.rerun == "all":
            end_rerun(files, self._submission.holder, self._stages[-1].expansion.description)
        return failed

    def _expanded(self, stage: Stage, make_planner: Callable[..., RunPlanner]) -> StageRun:
        options = self._options
        if stage.users:
            # What replaces or accepts results that are in order is for the submitted grid alone.
            rerun = None if options.rerun == "all" else options.rerun
            options = replace(options, rerun=rerun, accept_stale=False, shard=None)
        submission = self._submission._replace(grid=stage.grid, options=options)
        place = None
        if options.address is not None:
            snapshot = _snapshot(self._files, stage.grid, self._data, None)
            place = (self._connected(), snapshot)
        run = StageRun(submission, make_planner(submission, stage, place))
        stage.expansion, warnings = run.planner.expand()
        for warning in warnings:
            say(f"warning: {warning}")
        return run

    def _plan_first(self, run: StageRun) -> None:
        options = run.submission.options
        if options.rerun == "all":
            self._begin_rerun(run.planner, run.stage.expansion.description)
            run.claim.publish(rerun_since=run.planner.since)
        elif options.rerun == "cancelled":
            run.planner.take_back_cancellations()
        plan = run.plan(repair=True)
        if options.accept_stale:
            say(accept_stale(self._files, plan.expansion.description, plan.cells))
            plan = run.plan()
        if run.controller is not None:
            drop_spent_checkpoints(self._files, plan)
        for line in plan_lines(plan):
            say(line)
        if run.stage.users and not run.has_trials_left:
            run.release()

    def _run_trials(self, chain: Chain, started: float) -> int:
        here = self._options.address is None and self._options.slurm is None
        snapshots = [
            _snapshot(self._files, stage.grid, self._data, stage.expansion, stays_here=here)
            for stage in self._stages
        ]
        cluster = self._connected()
        from orchestrator.commands.submit.run import RunSession

        return RunSession(self._submission, cluster, chain, snapshots).trials(started)

    def _connected(self) -> Cluster:
        if self._cluster is None and self._options.slurm is not None:
            cluster = slurm_cluster(self._options.slurm, self._stages[0].grid)
            self._cluster = self._stack.enter_context(cluster)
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

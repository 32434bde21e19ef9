"""The part of a submit that needs Ray: workers, the journal, and what onlookers are told."""

from __future__ import annotations

import math
import shlex
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from ray.util.metrics import Gauge

from orchestrator.commands.submit.chain import FOLLOW_SECONDS, Chain
from orchestrator.commands.submit.housekeeping import clear_access_logs
from orchestrator.commands.submit.progress import ProgressDisplay
from orchestrator.commands.submit.ray_job import as_submitted
from orchestrator.commands.submit.stage_run import StageRun
from orchestrator.commands.submit.submission import Submission
from orchestrator.errors import Interrupted
from orchestrator.request import DEFAULT_STORE
from orchestrator.scheduler.cluster.connection import Cluster
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.driver.grid_queue import GridQueue
from orchestrator.scheduler.driver.live_feed import LiveFeed
from orchestrator.scheduler.driver.loop import Driver
from orchestrator.scheduler.driver.recorder import Recorder
from orchestrator.scheduler.worker.config import StoreAddress, WorkerConfig
from orchestrator.store.files import patiently
from orchestrator.store.journal import Journal
from orchestrator.store.runs.claims import run_file
from orchestrator.store.saved_grids.names import name_to_type
from orchestrator.store.searches import outer_url
from orchestrator.terminal import say
from orchestrator.words import counted, duration

DASHBOARD_DELAY_SECONDS = 10
"""An embedded cluster's dashboard takes seconds of CPU to start. A short run does without it, and
the first trials, from which the time left is estimated, have the cores to themselves."""


class RunSession:
    """Puts the driver together from its parts, and shows its progress."""

    def __init__(
        self, submission: Submission, cluster: Cluster, chain: Chain, snapshots: list[Snapshot]
    ) -> None:
        """`snapshots` has one for each stage."""
        self._files, _, self._data, self._options, self._signals = submission
        self._cluster = cluster
        self._chain = chain
        self._snapshots = snapshots
        self._queues: list[GridQueue] = []
        self._store_error: Exception | None = None
        self._told_of_watch: set[str] = set()
        self._dashboard_at = math.inf if cluster.embedded else 0
        self._gauge = Gauge("orch_trials", "A grid's trials, by state.", ("grid", "state"))
        self._claim = chain.stages[-1].claim
        self._store = StoreAddress(self._files.url, run_file(submission.holder), self._claim.run.id)
        self._driver = Driver(cluster, self._options.workers, self._watch)

    def trials(self, started: float) -> int:
        """Runs what the plans lack and all that is added to them. Returns how many failed."""
        chain = self._chain
        with ExitStack() as stack:
            stack.callback(clear_access_logs, self._files)
            for each in chain.stages:
                stack.callback(each.working.close)
            # An embedded cluster's keeper ends every process anyway.
            stack.callback(self._driver.pool.close, patience=0 if self._cluster.embedded else 2)
            self._display = ProgressDisplay()
            stack.callback(self._display.close)
            self._signals.trials_begin()
            chain.begin(self._set_up)
            self._run_rounds()
        for controller in chain.controllers:
            controller.acknowledge_stops()
        if notice := self._driver.scaler.cpu_notice:
            say(f"warning: These trials ran on the CPU, because {notice}")
        return self._sum_up(time.monotonic() - started)

    def _sum_up(self, seconds: float) -> int:
        stages, recorders = self._chain.stages, [queue.recorder for queue in self._queues]
        stored = sum(each.journal.stored for each in recorders)
        done = f"{counted(stored, 'trial')} done in {duration(seconds)}"
        if self._driver.stopped:
            raise Interrupted(f"Stopped, with {done}. The same command goes on from here.")
        if early := sum(each.stopped_early for each in recorders):
            done += f", {early:,} of them stopped early"
        if cancelled := sum(each.counts["cancelled"] for each in stages):
            done += f"; {cancelled:,} cancelled"
        failed = sum(len(each.given_up) for each in stages)
        failed += sum(each.journal.refused for each in recorders)
        blocked = sum(queue.blocked for queue in self._queues)
        counts = {"failed": failed - blocked, "blocked": blocked}
        lacking = ", ".join(f"{count:,} {state}" for state, count in counts.items() if count)
        say(f"{done}; {lacking}: see `orch status`." if failed else f"{done}.")
        return failed

    def _run_rounds(self) -> None:
        while True:
            self._driver.run(at_least=FOLLOW_SECONDS if self._chain.run_elsewhere else 0)
            if self._store_error is not None:
                raise self._store_error
            for controller in self._chain.controllers:
                controller.journal.flush()
            if self._driver.stopped or not self._chain.another_round():
                return

    def _set_up(self, run: StageRun) -> None:
        assert run.controller is not None
        grid, options, expansion = run.stage.grid, run.submission.options, run.stage.expansion
        number = self._chain.stages.index(run)
        files = patiently(self._files)
        journal, live = Journal(files, run.submission.holder), LiveFeed()
        run.working.callback(journal.close)
        run.working.enter_context(live.writing(self._files, grid.name, options.shard))
        home = as_submitted(expansion.description).folder or grid.path.parent
        config = WorkerConfig(grid, home, self._data, self._store)
        is_here = self._cluster.embedded
        queue = self._driver.queues[number] = GridQueue(
            number,
            config.for_this_machine() if is_here else config.for_other_machines(expansion),
            self._snapshots[number],
            Recorder(
                files,
                journal,
                expansion.description,
                keep_models=grid.execution.keep_models,
                retrain_since=run.planner.since if options.rerun == "all" else 0,
            ),
            live,
            self._driver.pool,
            self._driver.scaler,
            run.given_up,
        )
        if run.stage.users:
            run.working.callback(queue.close)
        run.working.enter_context(run.controller.controlling(queue))
        self._queues.append(queue)

    def _watch(self) -> bool:
        """The driver's call on every tick. Returns whether the run is to stop."""
        chain = self._chain
        if time.monotonic() >= self._dashboard_at:
            self._publish_dashboard()
        self._show_progress()
        errors = (queue.recorder.journal.error for queue in self._queues)
        self._store_error = self._store_error or next(filter(None, errors), None)
        stop = self._driver.stopped or self._signals.received or self._store_error is not None
        chain.poll(stopping=stop)
        stop = stop or any(controller.stop_requested for controller in chain.controllers)
        if stop and not self._driver.stopped:
            grace = duration(max(each.stage.grid.execution.grace for each in chain.stages))
            say(f"Stopping: trials have {grace} to finish or save. Ctrl-C again leaves at once.")
        return stop

    def _show_progress(self) -> None:
        stages, running = self._chain.stages, 0
        seconds_left: float | None = None if self._chain.run_elsewhere else 0
        for each in stages:
            if each.controller is None:
                continue
            trials, seconds = each.controller.queue.progress()
            running += len(trials)
            # As if the stages ran one after the other.
            if seconds is None or seconds_left is None:
                seconds_left = None
            else:
                seconds_left += seconds
            self._publish(each, trials, seconds_left)
        done, failed = sum(each.done for each in stages), sum(len(s.given_up) for s in stages)
        self._display.update(self._chain.total, done, running, failed, seconds_left)

    def _publish(
        self, run: StageRun, running: list[dict[str, Any]], seconds_left: float | None
    ) -> None:
        name = run.stage.grid.name
        if running or not self._cluster.embedded:
            self._announce_watch(name)
            self._dashboard_at = min(self._dashboard_at, time.monotonic() + DASHBOARD_DELAY_SECONDS)
        waiting_for = self._driver.scaler.waiting_for
        run.claim.publish(running=running, seconds_left=seconds_left, waiting_for=waiting_for)
        if self._cluster.provider is not None:
            run.claim.publish(jobs=self._cluster.provider.jobs())
        counts = {"done": run.done, "running": len(running), "failed": len(run.given_up)}
        counts["pending"] = max(0, run.total - sum(counts.values()))
        for state, count in counts.items():
            self._gauge.set(count, {"grid": name, "state": state})

    def _announce_watch(self, grid: str) -> None:
        if grid not in self._told_of_watch:
            self._told_of_watch.add(grid)
            url = outer_url(self._files)
            store = [] if url == str(Path(DEFAULT_STORE).resolve()) else ["--store", url]
            name = name_to_type(self._files, grid)
            say(f"Curves and output: {shlex.join(['orch', 'watch', name, *store])}")

    def _publish_dashboard(self) -> None:
        if self._claim.run.dashboard is None and (address := self._cluster.dashboard()):
            self._claim.publish(dashboard=f"http://{address}", dashboard_login=self._cluster.login)
            say(self._claim.run.dashboard_line)

"""The part of a submit that needs Ray: workers, the journal, and what onlookers are told."""

from __future__ import annotations

import math
import shlex
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ray.util.metrics import Gauge

from orchestrator.commands.submit.progress import ProgressDisplay
from orchestrator.commands.submit.ray_job import as_submitted
from orchestrator.commands.submit.run_controller import RunController
from orchestrator.commands.submit.submission import Submission
from orchestrator.planning.plan import Plan
from orchestrator.request import DEFAULT_STORE
from orchestrator.scheduler.cluster.connection import Cluster
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.driver import Driver, Progress
from orchestrator.scheduler.live_feed import LiveFeed
from orchestrator.scheduler.pool import Pool
from orchestrator.scheduler.recorder import Recorder
from orchestrator.scheduler.worker.trial_loop import StoreAddress
from orchestrator.scheduler.worker.workspace import worker_config
from orchestrator.store.files import FolderFiles, PatientFiles
from orchestrator.store.grid_names import name_to_type
from orchestrator.store.journal import Journal
from orchestrator.store.runs.claims import Claim, run_file
from orchestrator.store.searches import outer_url
from orchestrator.terminal import say
from orchestrator.words import duration

S3_PATIENCE_SECONDS = 120
"""How long writes to an object store may keep failing. Finished trials wait in memory."""
DASHBOARD_DELAY_SECONDS = 10
"""An embedded cluster's dashboard takes seconds of CPU to start. A short run does without it, and
the first trials, from which the time left is estimated, have the cores to themselves."""


class Run:
    """Puts the driver together from its parts, and shows its progress."""

    def __init__(
        self, submission: Submission, cluster: Cluster, claim: Claim, controller: RunController
    ) -> None:
        self._files, self._grid, self._data, self._options, self._signals = submission
        self._holder = submission.holder
        self._cluster = cluster
        self._claim = claim
        self._controller = controller
        self._store_error: Exception | None = None
        self._plain_files = self._files
        if not isinstance(self._files, FolderFiles):
            self._files = PatientFiles(self._files, S3_PATIENCE_SECONDS)
        self._told_of_watch = False
        self._dashboard_at = math.inf if cluster.embedded else 0
        self._gauge = Gauge("orch_trials", "A grid's trials, by state.", ("grid", "state"))

    @property
    def stored(self) -> int:
        return self._journal.stored

    @property
    def stopped_early(self) -> int:
        return self._recorder.stopped_early

    @property
    def failed(self) -> int:
        return self._driver.failed + self._journal.refused

    @property
    def stopped(self) -> bool:
        return self._driver.stopped

    @contextmanager
    def started(self, snapshot: Snapshot, plan: Plan, since: int) -> Iterator[None]:
        with ExitStack() as stack:
            self._journal = Journal(self._files, self._holder)
            stack.callback(self._journal.close)
            embedded = self._cluster.embedded
            home = as_submitted(plan.expansion.description).folder or self._grid.path.parent
            pool = Pool(
                snapshot,
                worker_config(self._grid, home, self._data, plan.expansion, embedded=embedded),
                StoreAddress(self._files.url, run_file(self._holder), self._claim.run.id),
            )
            # An embedded cluster's keeper ends every process anyway.
            stack.callback(pool.close, patience=0 if embedded else 2)
            self._recorder = recorder = Recorder(
                self._files,
                self._journal,
                plan.expansion.description,
                keep_models=self._grid.execution.keep_models,
                retrain_since=since if self._options.rerun == "all" else 0,
            )
            live = LiveFeed(self._plain_files, self._grid.name, self._options.shard)
            stack.callback(live.close)
            self._driver = Driver(
                self._grid, self._cluster, pool, recorder, live, self._options.workers, self._watch
            )
            stack.enter_context(self._controller.controlling(self._driver, self._journal, snapshot))
            self._display = ProgressDisplay()
            stack.callback(self._display.close)
            self._signals.trials_begin()
            yield
        self._controller.acknowledge_stops()
        if self._driver.cpu_notice:
            say(f"warning: These trials ran on the CPU, because {self._driver.cpu_notice}")

    def trials(self, plan: Plan) -> None:
        """Runs what the plan lacks and all that is added to it, until the results are durable."""
        self._controller.follow(plan)
        while True:
            self._driver.run()
            if self._store_error is not None:
                raise self._store_error
            self._journal.flush()
            if self.stopped or not self._controller.another_round():
                return

    def _announce_watch(self) -> None:
        if not self._told_of_watch:
            self._told_of_watch = True
            url = outer_url(self._files)
            store = [] if url == str(Path(DEFAULT_STORE).resolve()) else ["--store", url]
            name = name_to_type(self._files, self._grid.name)
            say(f"Curves and output: {shlex.join(['orch', 'watch', name, *store])}")

    def _publish_dashboard(self) -> None:
        if self._claim.run.dashboard is None and (address := self._cluster.dashboard()):
            self._claim.publish(dashboard=f"http://{address}", dashboard_login=self._cluster.login)
            say(self._claim.run.dashboard_line)

    def _watch(self, progress: Progress) -> bool:
        if time.monotonic() >= self._dashboard_at:
            self._publish_dashboard()
        if progress.running or not self._cluster.embedded:
            self._announce_watch()
            self._dashboard_at = min(self._dashboard_at, time.monotonic() + DASHBOARD_DELAY_SECONDS)
        total, done, running = self._controller.total, self._controller.done, len(progress.running)
        self._display.update(total, done, running, progress.failed, progress.seconds_left)
        self._claim.publish(running=progress.running, seconds_left=progress.seconds_left)
        if self._cluster.provider is not None:
            self._claim.publish(jobs=self._cluster.provider.jobs())
        counts = {"done": done, "running": running, "failed": progress.failed}
        counts["pending"] = max(0, total - sum(counts.values()))
        for state, count in counts.items():
            self._gauge.set(count, {"grid": self._grid.name, "state": state})
        self._store_error = self._store_error or self._journal.error
        stop = self.stopped or self._signals.received or self._store_error is not None
        self._controller.tend(stopping=stop)
        stop = stop or self._controller.stop_requested
        if stop and not self.stopped:
            grace = duration(self._grid.execution.grace)
            say(f"Stopping: trials have {grace} to finish or save. Ctrl-C again leaves at once.")
        return stop

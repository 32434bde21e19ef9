"""Keeps a run's queue in step with the store: cancellations, extensions and overlapping runs.

Each of them has the run plan again, and the new plan replaces the trials that wait.
"""

from __future__ import annotations

import contextlib
import random
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from orchestrator.commands.submit.extension import (
    answer_extension,
    take_extension,
    waiting_extensions,
)
from orchestrator.commands.submit.run_planner import RunPlanner
from orchestrator.errors import OrchError
from orchestrator.planning.plan import Plan
from orchestrator.planning.trial_queue import in_running_order, works
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.messages import TrialSpec
from orchestrator.scheduler.policy.forecast import Forecast, predict_seconds
from orchestrator.store.files import Files
from orchestrator.store.journal import Journal
from orchestrator.store.runs.extended import drop_extended
from orchestrator.store.runs.overlap import Overlap
from orchestrator.store.tables import CANCELLATIONS
from orchestrator.terminal import say
from orchestrator.words import counted

if TYPE_CHECKING:
    # It brings Ray, which a submit with nothing to run does without.
    from orchestrator.scheduler.driver import Driver

POLL_SECONDS = 1.5
PLANNING_SHARE = 0.2
"""Of the driver's time, at most, for plans that rivals' results ask for."""


class Listing(NamedTuple):
    runs: list[str]
    cancellations: list[str]

    @classmethod
    def of(cls, files: Files) -> Listing:
        return cls(files.names("runs"), files.names(CANCELLATIONS.name))


class RunController:
    def __init__(
        self, files: Files, grid: str, run: str, planner: RunPlanner, overlap: Overlap
    ) -> None:
        """Make it before the first plan, so that nothing falls between the two."""
        self.total = 0
        """The trials that are done, failed or still to run."""
        self._files = files
        self._address = (grid, run)
        self._planner = planner
        self._overlap = overlap
        # A run that was killed has left its own.
        drop_extended(files, grid)
        self._listing = self._handled = Listing.of(files)
        self._done_besides = self.cancelled = 0
        self._outgrown: set[str] = set()
        self._unwanted: set[str] = set()
        """Running trials that are asked to end. One that finishes instead changes the counts."""
        self._plan_at = 0.0
        self._told_of_rival = False

    @property
    def done(self) -> int:
        return self._done_besides + self._journal.stored

    @contextlib.contextmanager
    def of(self, driver: Driver, journal: Journal, snapshot: Snapshot) -> Iterator[None]:
        self._driver, self._journal, self._snapshot = driver, journal, snapshot
        driver.clear_to_begin, driver.on_done = self._clear_to_begin, self._overlap.finished
        ended = threading.Event()

        def keep_listing() -> None:
            # Rivals that gave way to each other must not ask again in step.
            while not ended.wait(POLL_SECONDS * random.SystemRandom().uniform(0.7, 1.3)):
                with contextlib.suppress(OSError):
                    self._listing = Listing.of(self._files)

        thread = threading.Thread(target=keep_listing, daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()
            with contextlib.suppress(OSError):
                drop_extended(self._files, self._address[0])

    def follow(self, plan: Plan) -> int:
        """Returns how many trials now wait."""
        driver, to_run, timed = self._driver, plan.to_run, plan.timed
        self._overlap.announce(to_run["trial"])
        running = driver.running()
        theirs = pl.col("trial").is_in(list(running))
        missing = (
            plan.cells.filter(theirs, "missing").group_by("trial").agg(pl.col("cell").n_unique())
        )
        self._outgrown = {trial for trial, n in missing.rows() if n > len(running[trial].cells)}
        to_run = to_run.filter(~pl.col("trial").is_in(list(driver.given_up())))
        waiting = to_run.filter(~theirs)
        if timed.height:
            waiting = waiting.with_columns(cost=predict_seconds(waiting, timed))
        queue = works(in_running_order(waiting, driver.capacity()), plan.cells, plan.judge_for)
        self._unwanted = running.keys() - set(missing["trial"])
        driver.replace_queue(queue, waiting.height, Forecast(to_run, timed), self._unwanted)
        counts = plan.counts()
        self.total, self.cancelled = counts["done"] + counts["to_run"], counts["cancelled"]
        self._done_besides = counts["done"] - self._journal.stored
        return waiting.height

    def replan(self) -> int:
        """Returns how many trials now wait."""
        began = time.monotonic()
        self._journal.flush()
        self._overlap.about_to_plan()
        waiting = self.follow(self._planner.plan())
        self._plan_at = began + (time.monotonic() - began) / PLANNING_SHARE
        return waiting

    def another_round(self) -> bool:
        """Once the queue is empty: whether there is more to run."""
        if (self._outgrown or self._unwanted) and self.replan():
            return True
        known = self.total
        if not self._planner.grow() or not self.replan() or self.total <= known:
            return False
        say(self._planner.growth_note(self.total - known))
        return True

    def tend(self) -> None:
        """Call it a few times a second."""
        due = bool(self._outgrown - self._driver.running().keys())
        if (listing := self._listing) is not self._handled:
            before, self._handled = self._handled, listing
            for name in waiting_extensions(listing.runs, *self._address):
                self._extend(name)
            if listing.cancellations != before.cancellations:
                cancelled = self.cancelled
                self.replan()
                if self.cancelled > cancelled:
                    say(f"Cancelled {counted(self.cancelled - cancelled, 'trial')}.")
            self._overlap.look(listing.runs)
            if self._overlap.active:
                self._exchange([])
            released = self._driver.set_aside() - self._overlap.running_elsewhere()
            due |= bool(released) and time.monotonic() >= self._plan_at
        outdated = self._overlap.outdated or self._unwanted - self._driver.running().keys()
        if due or (outdated and time.monotonic() >= self._plan_at):
            self.replan()

    def _extend(self, name: str) -> None:
        if (extension := take_extension(self._files, name)) is None:
            return
        try:
            lines = self._planner.extend(extension, self._snapshot)
        except OrchError as error:
            answer_extension(self._files, name, str(error), refused=True)
            return
        left = self.total - self._done_besides
        self.replan()
        more = max(0, self.total - self._done_besides - left, len(self._outgrown))
        lines.append(f"Extended: the running submit has {counted(more, 'more trial')} to run.")
        say(lines[-1])
        answer_extension(self._files, name, "\n".join(lines), refused=False)

    def _clear_to_begin(self, batch: list[TrialSpec]) -> list[TrialSpec] | None:
        if not self._overlap.active:
            return batch
        taken = self._exchange(batch)
        if taken is None:
            return None
        free = [spec for spec in batch if spec.trial not in taken]
        if len(free) < len(batch) and not self._told_of_rival:
            self._told_of_rival = True
            say("Another submit is running some of the same trials. Their results are shared.")
        return free

    def _exchange(self, batch: list[TrialSpec]) -> set[str] | None:
        if self._overlap.has_news:
            self._journal.flush()
        return self._overlap.exchange([*self._driver.running(), *(spec.trial for spec in batch)])

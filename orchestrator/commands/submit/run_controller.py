"""Keeps a run's queue in step with its inbox, with the store, and with runs that share its trials.

Every change has the run plan again, and the new plan replaces the trials that wait.
"""

from __future__ import annotations

import contextlib
import random
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from orchestrator.commands.submit.extension import Extension
from orchestrator.commands.submit.run_planner import RunPlanner
from orchestrator.errors import OrchError
from orchestrator.planning.plan import Plan
from orchestrator.planning.trial_queue import in_running_order, works
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.scheduler.messages import TrialSpec
from orchestrator.scheduler.policy.forecast import Forecast, predict_seconds
from orchestrator.store.files import Files
from orchestrator.store.journal import Journal
from orchestrator.store.runs.inbox import Inbox, Message
from orchestrator.store.runs.overlap import Overlap
from orchestrator.store.tables import CANCELLATIONS
from orchestrator.terminal import say
from orchestrator.words import counted

if TYPE_CHECKING:
    # It brings Ray, which a submit with nothing to run does without.
    from orchestrator.scheduler.driver import Driver

POLL_SECONDS = 1.0
PLANNING_SHARE = 0.2
"""Of the driver's time, at most, for plans that rivals' results ask for."""


class Listing(NamedTuple):
    """The names in the two folders of the store where something can change for a run."""

    runs: list[str]
    cancellations: list[str]

    @classmethod
    def of(cls, files: Files) -> Listing:
        return cls(files.names("runs"), files.names(CANCELLATIONS.name))


class RunController:
    """Gives the driver its queue, and replaces that whenever the plan changes."""

    def __init__(self, files: Files, holder: str, run: str, planner: RunPlanner) -> None:
        """Make it before the first plan, so that nothing falls between the two."""
        self.total = 0
        """The trials that are done, failed or still to run."""
        self.cancelled = 0
        self._files = files
        self._planner = planner
        self._inbox = Inbox(files, holder, run)
        self._overlap = Overlap(files, holder, run)
        self._listing = self._handled = Listing.of(files)
        self._stops: list[Message] = []
        self._cancels: list[Message] = []
        """Requests that are answered once their trials have ended."""
        self._done_elsewhere = 0
        self._outgrown: set[str] = set()
        """Running trials that have gained cells, and so have to run again when they end."""
        self._unwanted: set[str] = set()
        """Running trials that are asked to end. One that finishes instead changes the counts."""
        self._plan_at = 0.0
        self._told_of_rival = False

    @property
    def done(self) -> int:
        return self._done_elsewhere + self._journal.stored

    @property
    def stop_requested(self) -> bool:
        return bool(self._stops)

    @contextlib.contextmanager
    def controlling(self, driver: Driver, journal: Journal, snapshot: Snapshot) -> Iterator[None]:
        """Lists the store on another thread meanwhile, since that can be slow."""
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

    def acknowledge_stops(self) -> None:
        """Call it once the journal is closed."""
        for message in self._stops:
            self._inbox.answer(message)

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
        driver.replace_queue(
            queue, waiting.height, Forecast(to_run, timed), self._unwanted, plan.models
        )
        counts = plan.counts()
        self.total, self.cancelled = counts["done"] + counts["to_run"], counts["cancelled"]
        self._done_elsewhere = counts["done"] - self._journal.stored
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

    def tend(self, *, stopping: bool) -> None:
        """Call it a few times a second. A run that is stopping takes on nothing more."""
        before, listing = self._handled, self._listing
        self._handled = listing
        messages = [] if listing is before else self._inbox.take(listing.runs)
        self._stops += [message for message in messages if message.kind == "stop"]
        if stopping or self._stops:
            return
        cancels = [message for message in messages if message.kind == "cancel"]
        # A cancellation holds for every grid, and only its own grid's run is sent a request.
        if cancels or listing.cancellations != before.cancellations:
            self._drop_cancelled()
        self._cancels += cancels
        for message in messages:
            if message.kind == "extend":
                self._extend(message)
        if listing is not before:
            self._overlap.look(listing.runs)
            if self._overlap.active:
                self._exchange([])
        if self._plan_is_outdated(has_looked=listing is not before):
            self.replan()
        self._acknowledge_cancels()

    def _plan_is_outdated(self, *, has_looked: bool) -> bool:
        running = self._driver.running().keys()
        if self._outgrown - running:
            return True
        released = has_looked and self._driver.set_aside() - self._overlap.running_elsewhere()
        changed = released or self._overlap.outdated or self._unwanted - running
        return bool(changed) and time.monotonic() >= self._plan_at

    def _drop_cancelled(self) -> None:
        before = self.cancelled
        self.replan()
        if self.cancelled > before:
            say(f"Cancelled {counted(self.cancelled - before, 'trial')}.")

    def _acknowledge_cancels(self) -> None:
        ending = self._unwanted & self._driver.running().keys()
        for message in [each for each in self._cancels if ending.isdisjoint(each.body["trials"])]:
            self._journal.flush()
            self._inbox.answer(message)
            self._cancels.remove(message)

    def _extend(self, message: Message) -> None:
        try:
            lines = self._planner.extend(Extension(**message.body), self._snapshot)
        except OrchError as error:
            self._inbox.answer(message, text=str(error), refused=True)
            return
        left = self.total - self._done_elsewhere
        self.replan()
        more = max(0, self.total - self._done_elsewhere - left, len(self._outgrown))
        lines.append(f"Extended: the running submit has {counted(more, 'more trial')} to run.")
        say(lines[-1])
        self._inbox.answer(message, text="\n".join(lines), refused=False)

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

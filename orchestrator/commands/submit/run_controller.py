"""Keeps a run's queue in step with its inbox, with the store, and with runs that share its trials.

Every change has the run plan again, and the new plan replaces the trials that wait.
"""

from __future__ import annotations

import random
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

import polars as pl

from orchestrator.commands.submit.extension import Extension
from orchestrator.commands.submit.run_planner import RunPlanner
from orchestrator.errors import OrchError
from orchestrator.grid.cells.input_keys import as_hashed
from orchestrator.planning.input_specs import InputReader
from orchestrator.planning.plan import Plan
from orchestrator.planning.trial_queue import in_running_order, trial_specs
from orchestrator.scheduler.messages import Ending, Outcome, Ready, TrialSpec
from orchestrator.scheduler.policy.forecast import Forecast, predict_seconds
from orchestrator.store.files import Files
from orchestrator.store.runs.inbox import Inbox, Message
from orchestrator.store.runs.overlap import Overlap
from orchestrator.store.tables import CANCELLATIONS
from orchestrator.terminal import say
from orchestrator.threads import repeating
from orchestrator.words import counted

if TYPE_CHECKING:
    # It brings Ray, which a submit with nothing to run does without.
    from orchestrator.scheduler.driver.grid_queue import GridQueue

POLL_SECONDS = 1.0


class Listing(NamedTuple):
    """The names in the two folders of the store where something can change for a run."""

    runs: list[str]
    cancellations: list[str]

    @classmethod
    def of(cls, files: Files) -> Listing:
        return cls(files.names("runs"), files.names(CANCELLATIONS.name))


class RunController:
    """Fills one grid's queue from its plan, and answers the requests that are sent to it."""

    def __init__(
        self, files: Files, holder: str, run: str, planner: RunPlanner, replan: Callable[[], object]
    ) -> None:
        """Make it before the first plan, so that nothing falls between the two.

        `replan` plans all stages of the submit again, and so calls `about_to_plan` and `follow`.
        """
        self._replan = replan
        self._inputs = InputReader(files)
        self._counts: dict[str, int] = {}
        self._files = files
        self._planner = planner
        self._inbox = Inbox(files, holder, run)
        self._overlap = Overlap(files, holder, run)
        self._listing = self._handled = Listing.of(files)
        self._stops: list[Message] = []
        self._cancels: list[Message] = []
        """Requests that are answered once their trials have ended."""
        self._stored_at_plan = self._ends_at_plan = 0
        self._outgrown: set[str] = set()
        """Running trials that have gained cells, and so have to run again when they end."""
        self._unwanted: set[str] = set()
        """Running trials that are asked to end. One that finishes instead changes the counts."""
        self._rival_let_go = False
        self._told_of_rival = False

    @property
    def done_since_plan(self) -> int:
        return self.journal.stored - self._stored_at_plan

    @property
    def has_news(self) -> bool:
        """Whether a new plan would differ from the last in more than its counts."""
        ended = (self._outgrown | self._unwanted) - self.queue.running().keys()
        awaited = self._awaited_ends() != self._ends_at_plan
        return bool(ended or awaited or self._rival_let_go or self._overlap.outdated)

    @property
    def is_idle(self) -> bool:
        return not (self.queue.unfinished or self._cancels or self._stops)

    @property
    def stop_requested(self) -> bool:
        return bool(self._stops)

    def controlling(self, queue: GridQueue) -> AbstractContextManager[None]:
        """Lists the store on another thread meanwhile, since that can be slow."""
        self.queue, self.journal = queue, queue.recorder.journal
        queue.clear_to_begin, queue.on_done = self._clear_to_begin, self._overlap.finished
        # Rivals that gave way to each other must not ask again in step.
        seconds = POLL_SECONDS * random.SystemRandom().uniform(0.7, 1.3)
        return repeating(self._list_store, seconds, OSError)

    def _list_store(self) -> None:
        self._listing = Listing.of(self._files)

    def acknowledge_stops(self) -> None:
        """Call it once the journal is closed."""
        for message in self._stops:
            self._inbox.answer(message)

    def about_to_plan(self) -> None:
        self.journal.flush()
        self._overlap.about_to_plan()
        self._ends_at_plan, self._rival_let_go = self._awaited_ends(), False

    def follow(self, plan: Plan) -> None:
        """Queues the plan's trials that can start, and fails those that never can."""
        queue, to_run, timed = self.queue, plan.to_run, plan.timed
        self._overlap.announce(to_run["trial"])
        running = queue.running()
        is_running = pl.col("trial").is_in(list(running))
        missing = plan.cells.filter(is_running, "missing").group_by("trial")
        cells = dict(missing.agg(pl.col("cell").n_unique()).rows())
        self._outgrown = {trial for trial, n in cells.items() if n > len(running[trial].cells)}
        self._unwanted = running.keys() - cells.keys()
        to_run = to_run.filter(~pl.col("trial").is_in(list(queue.given_up)))
        is_blocked = pl.col("blocked").is_not_null()
        ready = self._by_lane(plan, to_run.filter(~is_running, ~is_blocked, ~pl.col("waits")))
        queue.replace(ready, Forecast(to_run, timed), self._unwanted, plan.models)
        blocked = to_run.filter(~is_running, is_blocked)
        if blocked.height:
            for spec, why in zip(trial_specs(blocked, plan.cells), blocked["blocked"], strict=True):
                queue.fail(spec, Outcome(Ending.BLOCKED, cause=why, site=why))
        self._counts, self._stored_at_plan = plan.counts(), self.journal.stored

    def _by_lane(self, plan: Plan, trials: pl.DataFrame) -> dict[str | None, Ready]:
        if trials.is_empty():
            return {}
        if plan.timed.height:
            trials = trials.with_columns(cost=predict_seconds(trials, plan.timed))
        inputs = self._inputs.for_trials(plan, trials)
        cells = as_hashed(plan.expansion.description, plan.cells)
        lanes = trials.partition_by("limits", as_dict=True) if "limits" in trials else {}
        ready = {}
        for (limits,), some in (lanes or {(None,): trials}).items():
            ordered = in_running_order(some, self.queue.capacity(limits))
            ready[limits] = Ready(trial_specs(ordered, cells, plan.judge_for, inputs), some.height)
        return ready

    def _awaited_ends(self) -> int:
        """How many trials have ended that others may be waiting for."""
        return self.queue.ended if self._planner.stage.users else self.queue.prerequisites_ended

    def poll(self, *, stopping: bool) -> None:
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
            if self.queue.set_aside() - self._overlap.running_elsewhere():
                self._rival_let_go = True
        self._acknowledge_cancels()

    def _drop_cancelled(self) -> None:
        before = self._counts["cancelled"]
        self._replan()
        if self._counts["cancelled"] > before:
            say(f"Cancelled {counted(self._counts['cancelled'] - before, 'trial')}.")

    def _acknowledge_cancels(self) -> None:
        ending = self._unwanted & self.queue.running().keys()
        for message in [each for each in self._cancels if ending.isdisjoint(each.body["trials"])]:
            self.journal.flush()
            self._inbox.answer(message)
            self._cancels.remove(message)

    def _extend(self, message: Message) -> None:
        try:
            lines = self._planner.extend(Extension(**message.body), self.queue.snapshot)
        except OrchError as error:
            self._inbox.answer(message, text=str(error), refused=True)
            return
        before = self._counts["to_run"] - self.done_since_plan
        self._replan()
        more = max(0, self._counts["to_run"] - before, len(self._outgrown))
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
            self.journal.flush()
        return self._overlap.exchange([*self.queue.running(), *(spec.trial for spec in batch)])

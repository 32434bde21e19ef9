"""One stage of a submit. A grid that needs no other is its submit's only stage."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack

import polars as pl

from orchestrator.commands.submit.run_controller import RunController
from orchestrator.commands.submit.run_planner import RunPlanner
from orchestrator.commands.submit.submission import Submission
from orchestrator.errors import InputError
from orchestrator.planning.plan import Plan
from orchestrator.store.journal import seal_leftovers
from orchestrator.store.runs.claims import Claim, live_runs, shards_stem
from orchestrator.store.saved_grids.names import NameTaken, claim_new_grid
from orchestrator.store.saved_grids.submits import saved_names
from orchestrator.terminal import say


class StageRun:
    """The last stage is claimed throughout. An earlier one is claimed while it has trials left."""

    def __init__(self, submission: Submission, planner: RunPlanner) -> None:
        self.submission = submission
        self.planner = planner
        self.stage = planner.stage
        self.controller: RunController | None = None
        """None while this submit does not have the claim."""
        self.claim: Claim
        self.given_up: set[str] = set()
        """The trials that have failed for good, or are blocked."""
        self.has_trials_left = False
        self.working = ExitStack()
        """Closes its journal and what else its trials need, which must go before the claim does."""
        self._claimed = ExitStack()
        self._is_new = submission.grid.name not in saved_names(submission.files)
        self.counts: dict[str, int] = {}
        """Those of its latest plan."""

    @property
    def total(self) -> int:
        """The trials that are done, failed or still to run."""
        return self.counts["done"] + self.counts["to_run"]

    @property
    def done(self) -> int:
        return self.counts["done"] + (self.controller.done_since_plan if self.controller else 0)

    def take_claim(self, replan: Callable[[], object]) -> bool:
        """False if another submit has this earlier stage. If it has the last one, that raises."""
        files, grid, _, options, _ = self.submission
        holder, is_last = self.submission.holder, not self.stage.users
        if not is_last and live_runs(files, grid.name):
            return False
        facts = {"grace": grid.execution.grace, "rerun": options.rerun}
        try:
            if self._is_new:
                self.claim = claim_new_grid(self._claimed, files, grid, options.shard, **facts)
            else:
                claim = Claim(files, grid.name, options.shard, **facts)
                self.claim = self._claimed.enter_context(claim)
        except InputError as error:
            if is_last or isinstance(error, NameTaken):
                raise
            return False
        if self._is_new and grid.name != grid.path.stem:
            say(f"The store has another grid called {grid.path.stem}, so this is {grid.name}.")
        self._is_new = False
        seal_leftovers(files, holder, None if options.shard else shards_stem(grid.name))
        self.controller = RunController(files, holder, self.claim.run.id, self.planner, replan)
        return True

    def release(self) -> None:
        self.controller = None
        with self._claimed:
            self.working.close()

    def plan(self, *, repair: bool = False) -> Plan:
        """`repair` takes effect only under the claim."""
        plan = self.stage.plan = self.planner.plan(repair=repair and self.controller is not None)
        self.counts, to_run = plan.counts(), plan.to_run
        if self.stage.users:
            # Whichever submit they failed in, later stages already count them as failed.
            lately = pl.col("failed_at").dt.epoch("ns") >= self.planner.began
            self.given_up.update(to_run.filter(lately)["trial"])
        self.has_trials_left = not to_run["trial"].is_in(list(self.given_up)).all()
        return plan

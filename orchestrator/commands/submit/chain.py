"""Plans a submit's stages in order, and again whenever a trial may have become ready."""

from __future__ import annotations

import time
from collections.abc import Callable

from orchestrator.commands.submit.run_controller import RunController
from orchestrator.commands.submit.stage_run import StageRun
from orchestrator.terminal import say

PLANNING_SHARE = 0.2
"""Of the driver's time, at most, for plans that nobody has asked for."""
FOLLOW_SECONDS = 2.0
"""Between plans, while another submit runs an earlier stage."""


class Chain:
    """A trial is queued only once a plan finds the results that it needs in the store."""

    def __init__(self, stages: list[StageRun]) -> None:
        self.stages = stages
        self.set_up: Callable[[StageRun], None]
        """Gives a stage that has just been claimed its journal and its queue."""
        self._planned_at = self._may_plan_at = 0.0
        self._told_of: set[StageRun] = set()

    @property
    def controllers(self) -> list[RunController]:
        return [each.controller for each in self.stages if each.controller is not None]

    @property
    def run_elsewhere(self) -> list[StageRun]:
        return [each for each in self.stages if each.has_trials_left and each.controller is None]

    @property
    def total(self) -> int:
        return sum(each.total for each in self.stages)

    def begin(self, set_up: Callable[[StageRun], None]) -> None:
        """Queues what the first plans lack."""
        self.set_up = set_up
        for each in self.stages:
            if each.controller is not None:
                set_up(each)
                each.controller.follow(each.stage.plan)
        self._tell_of_others()

    def replan(self) -> None:
        began = time.monotonic()
        for controller in self.controllers:
            controller.about_to_plan()
        for each in self.stages:
            each.plan()
            if each in self.run_elsewhere and each.take_claim(self.replan):
                each.plan(repair=True)
                self.set_up(each)
            if each.controller is not None:
                each.controller.follow(each.stage.plan)
        self._tell_of_others()
        self._planned_at = time.monotonic()
        self._may_plan_at = began + (self._planned_at - began) / PLANNING_SHARE

    def poll(self, *, stopping: bool) -> None:
        """Call it a few times a second. A run that is stopping takes on nothing more."""
        for controller in self.controllers:
            controller.poll(stopping=stopping)
        if stopping or any(controller.stop_requested for controller in self.controllers):
            return
        now = time.monotonic()
        follows = self.run_elsewhere and now >= self._planned_at + FOLLOW_SECONDS
        if now >= self._may_plan_at and (follows or self._has_news()):
            self.replan()
        for each in self.stages[:-1]:
            if each.controller and each.controller.is_idle and not each.has_trials_left:
                each.release()

    def another_round(self) -> bool:
        """Once no trial is queued or running: whether there is more to run or to wait for."""
        while self._has_news():
            self.replan()
        if self._has_queued():
            return True
        known, follows = self.total, bool(self.run_elsewhere)
        # A list, since every stage has to grow.
        if any([each.planner.grow() for each in self.stages]):  # noqa: C419
            self.replan()
            if self.total > known and self._has_queued():
                say(self.stages[-1].planner.growth_note(self.total - known))
                return True
        return follows or bool(self.run_elsewhere)

    def _has_news(self) -> bool:
        return any(controller.has_news for controller in self.controllers)

    def _has_queued(self) -> bool:
        return any(controller.queue.unfinished for controller in self.controllers)

    def _tell_of_others(self) -> None:
        for each in set(self.run_elsewhere) - self._told_of:
            self._told_of.add(each)
            say(f"Another submit is running {each.stage.grid.name}. This one uses its results.")

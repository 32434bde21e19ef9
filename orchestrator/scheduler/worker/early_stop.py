"""Ends a trial early, at the first step that meets `stop_if` or that the trial's judge rejects."""

from __future__ import annotations

import math
from collections.abc import Sequence

from orchestrator.grid.file.keys.stop_conditions import StopCondition
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.scheduler.messages import Judge, Stopped
from orchestrator.trial import Logged, Trial


class EarlyStop:
    """Checks each step as it is logged, and remembers where the trial has to end."""

    def __init__(
        self, conditions: Sequence[StopCondition], judge: Judge | None, trial: Trial
    ) -> None:
        self.cause: str | None = None
        """As in "loss was NaN at step 120"."""
        self.ended_by = "`stop_if`"
        self._conditions = conditions
        self._judge = judge
        self._trial = trial
        self._last_step = math.inf
        self._metric: str | None = None
        self._model_found = trial.model
        self._unseen = {condition.metric for condition in conditions}

    @property
    def has_step(self) -> bool:
        """Whether the cause came at a step. Without one it may be a script's final result."""
        return self._last_step < math.inf

    def check(self, step: int | None) -> None:
        # A script's logs are read at different paces, so an earlier step can still come.
        if self.cause is not None and (step is None or step >= self._last_step):
            return
        for condition in self._conditions:
            if cause := self._met(condition, step):
                self._metric = condition.metric
                self._end_at(step, cause, "`stop_if`")
                return
        if self._judge is not None and self.cause is None and step is not None:
            cause = self._judge(self._trial, step)
            if cause is not None:
                self._end_at(step, cause, "the search")

    def check_and_raise(self, step: int | None) -> None:
        self.check(step)
        if self.cause is not None:
            raise Stopped

    def cut_off(self) -> None:
        """Drops later values, so that the result does not depend on how soon a script ended."""
        trial = self._trial
        trial.metric_log.cut_after(int(self._last_step) if self.has_step else None, self._metric)
        # Half a training must not serve a later trial as a whole one.
        trial.model = self._model_found

    def warning(self) -> str | None:
        """Names a metric of `stop_if` that was never logged, unless a kept model was used."""
        if not self._unseen or self._model_found is not None:
            return None
        name = min(self._unseen)
        others = sorted({key.name for key in self._trial.values} - {name})
        return (
            f'`stop_if` names "{name}", which a trial did not log as a number while it ran'
            f"{did_you_mean(name, others)}"
        )

    def _end_at(self, step: int | None, cause: str, ended_by: str) -> None:
        self.cause = cause if step is None else f"{cause} at step {step:,}"
        self.ended_by = ended_by
        self._last_step = math.inf if step is None else step

    def _met(self, condition: StopCondition, step: int | None) -> str | None:
        """A metric that is logged for each of the trial's cells has to meet it in all of them."""
        values, name = self._trial.values, condition.metric
        shared, cause = values.get(Logged(None, step, name)), None
        for index in range(len(self._trial.cells)):
            value = values.get(Logged(index, step, name), shared)
            if not isinstance(value, float):
                return None
            self._unseen.discard(name)
            cause = condition.cause(value) if condition.applies_at(step) else None
            if cause is None:
                return None
        return cause

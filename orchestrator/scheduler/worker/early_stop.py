"""Holds what a trial logs against the grid's `stop_if`."""

from __future__ import annotations

import math
from collections.abc import Sequence

from orchestrator.grid.file.stop_conditions import StopCondition
from orchestrator.grid.mistakes import did_you_mean
from orchestrator.scheduler.messages import Stopped
from orchestrator.trial import Logged, Trial


class EarlyStop:
    def __init__(self, conditions: Sequence[StopCondition], trial: Trial) -> None:
        self.cause: str | None = None
        """As in "loss was NaN at step 120"."""
        self._conditions = conditions
        self._trial = trial
        self._last_step = math.inf
        self._stepless: dict[Logged, float | str] = {}
        self._model_found = trial.model
        self._unseen = {condition.metric for condition in conditions}

    @property
    def has_step(self) -> bool:
        """Without one, the cause may be a script's final result."""
        return self._last_step < math.inf

    def check(self, step: int | None) -> None:
        """A script's logs are read at different paces, so an earlier step can still come."""
        if self.cause is not None and (step is None or step >= self._last_step):
            return
        for condition in self._conditions:
            if cause := self._met(condition, step):
                if self.cause is None:
                    self._stepless = {k: v for k, v in self._trial.values.items() if k.step is None}
                self.cause = cause if step is None else f"{cause} at step {step:,}"
                self._last_step = math.inf if step is None else step
                return

    def check_and_raise(self, step: int | None) -> None:
        self.check(step)
        if self.cause is not None:
            raise Stopped

    def cut_off(self) -> None:
        """Drops later values, so that the result does not depend on how soon a script ended."""
        trial, last = self._trial, self._last_step
        for key in [key for key in trial.values if key.step is None or key.step > last]:
            del trial.values[key]
        trial.values.update(self._stepless)
        # Half a training must not serve a later trial as a whole one.
        trial.model = self._model_found

    def warning(self) -> str | None:
        """With a kept model there was no training, and so no curve."""
        if not self._unseen or self._model_found is not None:
            return None
        name = min(self._unseen)
        others = sorted({key.name for key in self._trial.values} - {name})
        return (
            f'`stop_if` names "{name}", which a trial did not log as a number while it ran'
            f"{did_you_mean(name, others)}"
        )

    def _met(self, condition: StopCondition, step: int | None) -> str | None:
        """A metric that is logged for each of the trial's cells has to meet it in all of them."""
        values, name = self._trial.values, condition.metric
        shared, cause = values.get(Logged(None, step, name)), None
        for index in range(len(self._trial.cells)):
            value = values.get(Logged(index, step, name), shared)
            if not isinstance(value, float):
                return None
            self._unseen.discard(name)
            if not condition.applies_at(step) or not (cause := condition.cause(value)):
                return None
        return cause

"""Where candidates are compared, and by what score. Workers import this module."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from orchestrator.trial import Logged, Rule, Trial

REDUCTION = 3
"""At each rung, the best one in this many goes on."""
RUNGS = (1, REDUCTION)
FULL_RUN = REDUCTION**2
"""`RUNGS` are in units of which a full run has this many."""

Curve = dict[int, float]
"""The metric at each step."""
Scores = dict[int, float]
"""The score at each rung."""


def score(curve: Curve, rule: Rule) -> float:
    """The value at the step that the rule selects. NaN for a run that has diverged."""
    latest = curve[max(curve)] if curve else math.nan
    if not math.isfinite(latest):
        return math.nan
    if rule.last_step:
        return latest
    return (max if rule.best == "max" else min)(filter(math.isfinite, curve.values()))


def rung(step: int, last_step: int) -> int:
    """The highest rung that the step has reached. 0 before the first, and with nothing to save."""
    if not 0 < step < last_step:
        return 0
    return max((each for each in RUNGS if step * FULL_RUN >= each * last_step), default=0)


def rung_scores(curve: Curve, last_step: int, rule: Rule) -> Scores:
    """The score at the first step of each rung that the curve has reached."""
    firsts = {rung(step, last_step): step for step in sorted(curve, reverse=True)}
    return {
        reached: score({s: value for s, value in curve.items() if s <= firsts[reached]}, rule)
        for reached in sorted(firsts.keys() - {0})
    }


@dataclass
class RungJudge:
    """One attempt's `Judge`. The trial waits at each rung until it is told whether to go on."""

    rule: Rule
    last_step: int
    goes_on: Callable[[int, float], bool]
    """Takes the rung and the score."""
    passed: int = 0

    def __call__(self, trial: Trial, step: int) -> str | None:
        reached = rung(step, self.last_step)
        if reached <= self.passed or self._value(trial, step) is None:
            return None
        self.passed = reached
        steps = {key.step for key in trial.values if key.step is not None and key.step <= step}
        values = {each: self._value(trial, each) for each in steps}
        curve = {each: value for each, value in values.items() if value is not None}
        so_far = rung_scores(curve, self.last_step, self.rule)[reached]
        if not math.isnan(so_far) and self.goes_on(reached, so_far):
            return None
        return f"ASHA ruled it out by {self.rule.metric}"

    def _value(self, trial: Trial, step: int) -> float | None:
        """The metric's mean over the trial's cells, once all of them have it."""
        name = str(self.rule.metric)
        shared = trial.values.get(Logged(None, step, name))
        values = [trial.values.get(Logged(i, step, name), shared) for i in range(len(trial.cells))]
        numbers = [value for value in values if isinstance(value, float)]
        return sum(numbers) / len(numbers) if len(numbers) == len(values) else None

"""What the driver and a worker agree on about one candidate's run. Workers import this module."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from orchestrator.scheduler.messages import TrialSpec
from orchestrator.store.states import State
from orchestrator.trial import Cell, Logged, Rule, Trial

REDUCTION = 3
"""At each rung, the best one in this many goes on."""
RUNGS = (1, REDUCTION)
FULL_RUN = REDUCTION**2
"""`RUNGS` are in units of which a full run has this many."""

Curve = dict[int, float]
"""The metric at each step."""
Scores = dict[int, float]
"""The score at each rung."""


@dataclass(frozen=True)
class Entry:
    """One run, as it is handed to a worker."""

    work: TrialSpec
    rule: Rule
    last_step: int | None = None
    """That of a full run, which places the rungs. Without it, nothing stops this one."""
    prerequisites: dict[str, State] = field(default_factory=dict)


@dataclass(frozen=True)
class Finish:
    curve: Curve = field(default_factory=dict)
    stopped_at: int | None = None
    failure: str | None = None
    stepped: tuple[str, ...] = ()
    """The metrics that it logged as numbers with a step."""
    model: State | None = None
    scores: Scores = field(default_factory=dict)
    """Those that its judge was given."""

    @property
    def step(self) -> int:
        return max(self.curve, default=0) if self.stopped_at is None else self.stopped_at


def newest_state(states: Mapping[str, Sequence[State]], work: TrialSpec) -> State | None:
    """Of those that the trial saved under its present code and data."""
    return next((s for s in reversed(states.get(work.trial, ())) if s.stamp in work.stamps), None)


def score(curve: Curve, rule: Rule) -> float:
    """The value at the step that the rule selects. NaN for a run that has diverged."""
    latest = curve[max(curve)] if curve else math.nan
    if not math.isfinite(latest):
        return math.nan
    if rule.last_step:
        return latest
    return (max if rule.best == "max" else min)(filter(math.isfinite, curve.values()))


def rung(step: int, last_step: int | None) -> int:
    """The highest rung that the step has reached. 0 before the first, and with nothing to save."""
    if last_step is None or not 0 < step < last_step:
        return 0
    return max((each for each in RUNGS if step * FULL_RUN >= each * last_step), default=0)


def rung_scores(full_run: Curve, rule: Rule) -> Scores:
    """What a run would have scored on its way, had its last step been known."""
    firsts = {rung(step, max(full_run)): step for step in sorted(full_run, reverse=True)}
    return {
        reached: score({s: value for s, value in full_run.items() if s <= firsts[reached]}, rule)
        for reached in sorted(firsts.keys() - {0})
    }


class RacingTrial(Trial):
    """Calls `at_rung` with the rung, the step and the score so far, which may raise `Stopped`."""

    def __init__(
        self,
        rule: Rule,
        last_step: int | None,
        at_rung: Callable[[int, int, float], None],
        *arguments: Any,
        **fields: Any,
    ) -> None:
        super().__init__(*arguments, **fields)
        self.curve: Curve = {}
        self.scores: Scores = {}
        self._rule = rule
        self._last_step = last_step
        self._at_rung = at_rung

    def record(
        self, metrics: Mapping[str, Any], step: int | None = None, cell: Cell | None = None
    ) -> None:
        super().record(metrics, step, cell)
        if step is not None:
            self._reach(int(step))

    def restore(self) -> Any:
        state = super().restore()
        for step in sorted({key.step for key in self.values if key.step is not None}):
            self._reach(step)
        return state

    def _reach(self, step: int) -> None:
        name = str(self._rule.metric)
        shared = self.values.get(Logged(None, step, name))
        values = [self.values.get(Logged(i, step, name), shared) for i in range(len(self.cells))]
        numbers = [value for value in values if isinstance(value, float)]
        if len(numbers) < len(values):
            return
        self.curve[step] = sum(numbers) / len(numbers)
        if (reached := rung(step, self._last_step)) > max(self.scores, default=0):
            self.scores[reached] = score(self.curve, self._rule)
            self._at_rung(reached, step, self.scores[reached])

    def stepped(self) -> tuple[str, ...]:
        logged = self.values.items()
        names = (k.name for k, value in logged if k.step is not None and isinstance(value, float))
        return tuple(dict.fromkeys(names))

"""One curve for each metric, from the attempts of a script that resumes by itself.

Where an attempt takes up a metric at some step, what earlier attempts logged from that step on was
work that got lost, and is dropped. Step 0 says nothing: many scripts log it at every start.
"""

from __future__ import annotations

import contextlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from orchestrator.scheduler.folders.open_files import holds_something
from orchestrator.trial import Trial

Value = float | str
Curve = dict[int | None, Value]
_NEW_ATTEMPT = "null"


class Timeline:
    def __init__(self, trial: Trial, history: Path | None) -> None:
        """`history` is a file that lasts as the trial's folder does."""
        self.own: defaultdict[str, Curve] = defaultdict(dict)
        """What this attempt has logged."""
        self.earlier = _replayed(history.read_text()) if history and history.exists() else {}
        """Held back from the trial until it is known how much of each curve still counts."""
        self._trial = trial
        self._history = history
        self._caught_up: list[str] = []
        self._unsaved: list[str] | None = None

    def catch_up(self, rows: Iterable[tuple[int | None, Mapping[str, Value]]]) -> None:
        """Takes from earlier attempts' log files what came too late for the history."""
        reached = {n: max(filter(None, curve), default=0) for n, curve in self.earlier.items()}
        for step, metrics in rows:
            late = {n: v for n, v in metrics.items() if step is None or step > reached.get(n, -1)}
            for name, value in late.items():
                self.earlier.setdefault(name, {})[step] = value
            self._caught_up += [json.dumps([step, late])] * bool(late)

    def add(self, step: int | None, metrics: Mapping[str, Value]) -> None:
        # A file that is written anew gives its old rows again. By `repr`, since NaN != NaN.
        new = {n: v for n, v in metrics.items() if repr(self.own[n].get(step)) != repr(v)}
        for name, value in new.items():
            self.own[name][step] = value
            if name in self.earlier and step != 0:
                self._pass_on(name, _before(self.earlier.pop(name), step))
        if new:
            if self._unsaved is not None:
                self._unsaved.append(json.dumps([step, new]))
            self._trial.record(new, step)

    def save(self) -> None:
        """Brings the history up to date. A script that leaves its folder empty needs none."""
        if self._history is None or self._unsaved == []:
            return
        if self._unsaved is None:
            if not holds_something(self._trial.dir):
                return
            so_far = ([s, {n: v}] for n, curve in self.own.items() for s, v in curve.items())
            # The empty line ends one that a dead attempt left torn.
            self._unsaved = ["", *self._caught_up, _NEW_ATTEMPT, *map(json.dumps, so_far)]
        with self._history.open("a") as file:
            file.writelines(f"{line}\n" for line in self._unsaved)
        self._unsaved = []

    def close(self) -> None:
        """Metrics that this attempt never logged keep their earlier curves."""
        for name in list(self.earlier):
            self._pass_on(name, self.earlier.pop(name))

    def _pass_on(self, name: str, curve: Curve) -> None:
        for step, value in curve.items():
            if step not in self.own[name]:
                self._trial.record({name: value}, step)


def _before(curve: Curve, step: int | None) -> Curve:
    return {s: v for s, v in curve.items() if s is not None and (step is None or s < step)}


def _replayed(history: str) -> dict[str, Curve]:
    curves: dict[str, Curve] = {}
    taken_up: set[str] = set()
    for line in history.splitlines():
        if line == _NEW_ATTEMPT:
            taken_up.clear()
            continue
        with contextlib.suppress(ValueError):
            step, metrics = json.loads(line)
            for name, value in metrics.items():
                if name not in taken_up and step != 0:
                    taken_up.add(name)
                    curves[name] = _before(curves.get(name, {}), step)
                curves.setdefault(name, {})[step] = value
    return curves

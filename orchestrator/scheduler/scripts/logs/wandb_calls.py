"""The source `wandb`: the numbers that a script gives `wandb.log` and its run's summary."""

from __future__ import annotations

import inspect
import json
import os
import statistics
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from operator import itemgetter
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from orchestrator.metric_log.rows import STEP, Row
from orchestrator.scheduler.scripts.logs import wandb_stand_in
from orchestrator.scheduler.scripts.logs.text_files import JsonLines
from orchestrator.scheduler.scripts.logs.wandb_stand_in import CALLS

_SUMMARIES: dict[str, Callable[[list[float]], float]] = {
    "min": min,
    "max": max,
    "mean": statistics.fmean,
    "first": itemgetter(0),
    "last": itemgetter(-1),
}


def prepare_wandb(folder: Path, trial_folder: Path) -> dict[str, str]:
    """Puts the stand-in into `folder`, for PYTHONPATH. Returns the other variables to set."""
    folder.mkdir()
    (folder / "wandb.py").write_text(inspect.getsource(wandb_stand_in), encoding="utf-8")
    (folder / CALLS).touch()
    defaults = {
        "WANDB_MODE": "offline",
        # Otherwise it reports on itself even when offline.
        "WANDB_ERROR_REPORTING": "false",
        "WANDB_DIR": str(trial_folder),
    }
    return {name: os.environ.get(name) or value for name, value in defaults.items()}


def hand_over_config(config: dict[str, Any], json_file: Path) -> dict[str, str]:
    """Writes the files that W&B's agent writes. Returns the variable that fills `wandb.config`."""
    json_file.write_text(json.dumps(config))
    for_init = json_file.with_suffix(".yaml")
    yaml = YAML(typ="safe", pure=True)
    # In 1.1, which wandb reads, 1e-05 is text and "no" is false.
    yaml.version = (1, 1)
    yaml.dump({name: {"value": value} for name, value in config.items()}, for_init)
    return {"WANDB_SWEEP_PARAM_PATH": str(for_init)}


@dataclass
class _Run:
    """What one call of `wandb.init` has been told."""

    uncommitted: dict[str, Any] = field(default_factory=dict)
    axes: dict[str, str] = field(default_factory=dict)
    """The step metric for each name or glob of `define_metric`."""


class WandbCalls(JsonLines):
    """Follows the file that the stand-in writes in `folder`."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder / CALLS, None, name="wandb")
        self._begin()

    def log(self) -> list[Row]:
        """The rows, with what is not committed yet, and then the summary."""
        waiting = [self._row(run, run.uncommitted) for run in self._runs.values()]
        rows = self.rows + [row for row in waiting if row.values]
        summary = self._aggregates(rows) | self.values_of(self._summary)
        return [*rows, Row(None, summary, is_summary=True)] if summary else rows

    def _begin(self) -> None:
        super()._begin()
        self._runs: defaultdict[str, _Run] = defaultdict(_Run)
        self._summary: dict[str, Any] = {}
        self._wanted: dict[str, list[str]] = {}
        """The summaries that `define_metric` asked for, by name or glob."""

    def _add(self, call: dict[str, Any]) -> None:
        run = self._runs[call.get("run", "")]
        if "define" in call:
            if call["axis"]:
                run.axes[call["define"]] = call["axis"]
            if call["summary"]:
                self._wanted[call["define"]] = call["summary"].lower().split(",")
        elif "set" in call:
            self._summary.pop(call["set"], None)
            self._summary |= self.values_of({call["set"]: call["value"]})
        else:
            values = self.values_of(call["log"])
            for name in self._summary.keys() & values.keys():
                del self._summary[name]
            if call["step"] is not None:
                self._commit(run)
                values.pop(STEP, None)
                self.rows.append(Row(int(call["step"]), values))
                return
            if not run.uncommitted.keys().isdisjoint(Row(None, values).metrics()):
                self._commit(run)
            run.uncommitted |= values
            if call["commit"]:
                self._commit(run)

    def _commit(self, run: _Run) -> None:
        if run.uncommitted:
            self.rows.append(self._row(run, run.uncommitted))
            run.uncommitted = {}

    def _row(self, run: _Run, values: dict[str, Any]) -> Row:
        """Its step is the step metric that `define_metric` named, or else a usual counter."""
        # The narrowest glob counts, as in W&B.
        for glob, axis in sorted(run.axes.items(), key=lambda pair: -len(pair[0])):
            is_whole = axis in values and values[axis].is_integer()
            if is_whole and any(fnmatchcase(name, glob) for name in values):
                return self.row_of(values, axis)
        if STEP in values and not values[STEP].is_integer():
            return Row(None, values)
        return self.row_of(values)

    def _aggregates(self, rows: list[Row]) -> dict[str, float | str]:
        """`define_metric("acc", summary="max")` gives `acc.max`."""
        curves: defaultdict[str, list[float]] = defaultdict(list)
        for row in rows if self._wanted else ():
            for name, value in row.values.items():
                if isinstance(value, float) and value == value:
                    curves[name].append(value)
        return {
            f"{name}.{kind}": _SUMMARIES[kind](curve)
            for glob, kinds in self._wanted.items()
            for name, curve in curves.items()
            if fnmatchcase(name, glob)
            for kind in kinds
            if kind in _SUMMARIES
        }

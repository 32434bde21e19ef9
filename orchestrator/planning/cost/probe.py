"""Timing trials without running them whole, in processes that can be ended at a deadline."""

from __future__ import annotations

import json
import os
import pickle
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.messages import Ending, Stopped, TrialSpec, params_of
from orchestrator.scheduler.processes import WORKER_MARK, end_marked
from orchestrator.scheduler.worker.runner import Runner, thread_limits
from orchestrator.trial import Params, Trial

SETTLING = 0.3
"""The share of a probe's steps that are left out of its pace, since first steps are slow."""
LEAST_STEPS = 3


@dataclass(frozen=True)
class Timing:
    trial: str
    seconds: float
    """For the whole trial."""
    whole: bool = True
    """False: it was still running at the deadline and gave no progress, so this is a floor."""
    values: float = 0
    """How many values a whole run logs."""
    state_bytes: int = 0
    peak_memory: int = 0
    peak_gpu_memory: int = 0
    failure: str | None = None


@dataclass(frozen=True)
class Probes:
    timings: list[Timing]
    import_seconds: float = 0
    """What a new worker spends before its first trial."""
    warm_up_seconds: float = 0
    """What its first trial takes beyond a later one, such as for loading data."""


def run_probes(
    grid: Grid, data: Path, specs: Sequence[TrialSpec], processes: int, seconds: float
) -> Probes:
    """Probes as many of the trials as fit, in order, side by side as in a real run."""
    processes = min(processes, len(specs))
    started, mark = time.time(), uuid.uuid4().hex
    with tempfile.TemporaryDirectory(prefix="orch-") as folder:
        reports = [Path(folder) / f"{index}.jsonl" for index in range(processes)]
        children = []
        try:
            for index, report in enumerate(reports):
                report.touch()
                task = report.with_suffix(".pickle")
                own = specs[index::processes]
                task.write_bytes(pickle.dumps((grid, data, own, report, started + seconds)))
                children.append(
                    subprocess.Popen(
                        [sys.executable, "-P", "-m", __name__, str(task)],
                        env=os.environ | thread_limits(grid) | {WORKER_MARK: mark},
                        stdin=subprocess.DEVNULL,
                        stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL,
                    )
                )
            while time.time() < started + seconds and any(c.poll() is None for c in children):
                time.sleep(0.05)
        finally:
            alive = [child.poll() is None for child in children]
            end_marked(WORKER_MARK, mark)
            for child in children:
                child.wait()
        found = [_read(report, started, ran) for report, ran in zip(reports, alive, strict=True)]
    timings = [timing for probes in found for timing in probes.timings]
    imports = max(probes.import_seconds for probes in found)
    return Probes(timings, imports, max(probes.warm_up_seconds for probes in found))


def _read(report: Path, started: float, was_running: bool) -> Probes:
    timings: dict[str, Timing] = {}
    first_begun = None
    warm_up = 0.0
    last: dict[str, Any] = {}
    for last in map(json.loads, report.read_text().splitlines()):
        first_begun = first_begun or last["begun"]
        warm_up += last.get("warm_up", 0)
        if "timing" in last:
            timings[last["timing"]["trial"]] = Timing(**last["timing"])
    if "begun" in last and last["trial"] not in timings:
        failure = None if was_running else "its process died"
        timings[last["trial"]] = Timing(
            last["trial"], time.time() - last["begun"], whole=False, failure=failure
        )
    return Probes(list(timings.values()), (first_begun or started) - started, warm_up)


class _ProbeTrial(Trial):
    """Ends at a checkpoint, or failing that at a `progress` call, once its pace is known."""

    def __init__(self, cells: list[Params], allowance: float, **arguments: Any) -> None:
        super().__init__(cells, **arguments)
        self.state_bytes = 0
        self.marks: list[tuple[float, int]] = []
        self._allowance = allowance
        self._enough_at: int | None = None

    def progress(self, step: int, steps: int) -> None:
        super().progress(step, steps)
        now = time.perf_counter()
        self.marks.append((now, step))
        if self._enough_at is not None and len(self.marks) > self._enough_at + 1:
            raise Stopped
        spent = now - self.marks[0][0]
        # A trial that is nearly over is better seen whole, with its final evaluation.
        long_enough = spent > self._allowance and len(self.marks) > LEAST_STEPS
        if self._enough_at is None and long_enough and self.seconds_left() > self._allowance / 2:
            self._enough_at = len(self.marks)

    def seconds_left(self) -> float:
        assert self.position is not None and self.position[1] is not None
        (since, first), (now, step) = self.marks[int(SETTLING * len(self.marks))], self.marks[-1]
        return (self.position[1] - step) * (now - since) / max(1, step - first)

    @property
    def checkpoint_due(self) -> bool:
        return self._enough_at is not None

    def save(self, state: Any) -> None:
        self.state_bytes = len(pickle.dumps(state))
        if self.checkpoint_due:
            raise Stopped


def _probe(
    runner: Runner, spec: TrialSpec, allowance: float, **arguments: Any
) -> tuple[Timing, float]:
    """Also returns the seconds before the trial's first step."""
    cells = params_of(spec.cells)
    trial = _ProbeTrial(runner.eval_values(cells), allowance, seed=spec.seed, **arguments)
    begun = time.perf_counter()
    outcome = runner.attempt(cells[0], trial)
    seconds, share = outcome.seconds, 1.0
    if outcome.ending == Ending.STOPPED:
        assert trial.position is not None and trial.position[1] is not None
        seconds = trial.marks[-1][0] - begun + trial.seconds_left()
        share = max(1, trial.position[0]) / trial.position[1]
    timing = Timing(
        spec.trial,
        seconds,
        values=len(trial.values) / share,
        state_bytes=trial.state_bytes or len(trial.model or b""),
        peak_memory=outcome.peak_memory,
        peak_gpu_memory=outcome.peak_gpu_memory,
        failure=outcome.cause or None,
    )
    return timing, trial.marks[0][0] - begun if trial.marks else seconds


def _work_through(
    grid: Grid, data: Path, specs: list[TrialSpec], report: Path, deadline: float
) -> None:
    runner = Runner(grid)
    arguments = {"data": data, "gpu": runner.has_own_gpu(), "keeps_model": True}
    with report.open("a", buffering=1) as lines:

        def probe(spec: TrialSpec, allowance: float) -> tuple[Timing, float]:
            print(json.dumps({"trial": spec.trial, "begun": time.time()}), file=lines)
            timing, set_up = _probe(runner, spec, allowance, **arguments)
            print(json.dumps({"timing": asdict(timing)}), file=lines)
            return timing, set_up

        # The first run pays for what a worker loads once. It is repeated if there is time.
        began = time.time()
        _, cold = probe(specs[0], 0)
        repeat = time.time() - began < (deadline - time.time()) / 2
        for index, spec in list(enumerate(specs))[0 if repeat else 1 :]:
            fair = 0.6 * (deadline - time.time()) / (len(specs) - index)
            _, set_up = probe(spec, min(max(fair, 0.15), 3))
            if index == 0:
                print(json.dumps({"warm_up": max(0, cold - set_up)}), file=lines)


if __name__ == "__main__":
    _work_through(*pickle.loads(Path(sys.argv[1]).read_bytes()))

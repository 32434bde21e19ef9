"""A worker whose workload runs on a thread, and waits at each rung for Tune to ask for more."""

from __future__ import annotations

import pickle
import queue
import threading
import time
from typing import Any

from orchestrator.commands.tune.racing import Entry, Finish, RacingTrial
from orchestrator.scheduler.messages import Ending, Stopped
from orchestrator.scheduler.worker.workspace import Workspace

PULSE_SECONDS = 1
"""Tune can stop an actor only between results, so a long stretch of training gives empty ones."""


class TuningWorker:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._thread: threading.Thread | None = None

    def begin(self, entry: Entry) -> None:
        self._results: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._verdicts: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._at_rung = self._failed = False
        self._started = time.monotonic()
        self._thread = threading.Thread(target=self._race, args=[entry], daemon=True)
        self._thread.start()

    def result(self) -> dict[str, Any]:
        """Lets the workload go on to its next rung or its end."""
        if self._failed:
            # Tune replaces an actor that raises, and a failure may have spoilt this process.
            raise RuntimeError("the candidate failed")
        self._workspace.capture.forward()
        if self._at_rung:
            self._verdicts.put(True)
        alive = self._thread is not None and self._thread.is_alive()
        try:
            result = self._results.get(timeout=PULSE_SECONDS)
        except queue.Empty:
            result = {} if alive else _finished(Finish(failure="it ended without a result"))
            timeout = self._workspace.setup.grid.execution.timeout
            if timeout is not None and time.monotonic() - self._started > timeout:
                result = _finished(Finish(failure=f"timed out after {timeout:g} s"))
        self._at_rung = "rung" in result
        self._failed = result.get("done") is False
        return result

    def end(self) -> None:
        """Ends a workload that waits at a rung."""
        if self._thread is not None and self._at_rung:
            self._verdicts.put(False)
            self._thread.join()

    def _race(self, entry: Entry) -> None:
        def at_rung(rung: int, step: int, score: float) -> None:
            stopped = pickle.dumps(Finish(stopped_at=step, scores=trial.scores))
            self._results.put({"rung": rung, "score": score, "finish": stopped})
            if not self._verdicts.get():
                # For the next rung, in case the workload catches everything.
                self._verdicts.put(False)
                raise Stopped

        workspace = self._workspace
        cells = workspace.runner.eval_values(entry.cells)
        gpu = workspace.gpu is not None
        trial = RacingTrial(entry, cells, at_rung, data=workspace.setup.data, gpu=gpu)
        outcome = workspace.attempt(entry.cells[0], trial)
        failure = None if outcome.ending == Ending.DONE else outcome.cause
        self._results.put(
            _finished(
                Finish(trial.curve, None, failure, trial.stepped(), trial.model, trial.scores)
            )
        )


def _finished(finish: Finish) -> dict[str, Any]:
    return {"finish": pickle.dumps(finish), "done": finish.failure is None}

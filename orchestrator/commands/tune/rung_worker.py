"""A submit's worker on a thread, whose trial waits at each rung for Tune to ask for more."""

from __future__ import annotations

import pickle
import queue
import threading
import time
import uuid
from dataclasses import replace
from functools import partial
from typing import Any

from orchestrator.commands.tune.racing import Entry, Finish, RacingTrial, newest_state
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.messages import Assignment, Ending, Stopped
from orchestrator.scheduler.worker.checkpointing import ResumingTrial
from orchestrator.scheduler.worker.trial_loop import StoreAddress, Worker
from orchestrator.scheduler.worker.workspace import WorkerConfig, Workspace
from orchestrator.store.folders import OPEN
from orchestrator.store.states import CHECKPOINTS, State, list_states

PULSE_SECONDS = 1
"""Tune can stop an actor only between results, so a long stretch of training gives empty ones."""


class _Candidate(RacingTrial, ResumingTrial):
    pass


class RungWorker:
    def __init__(
        self,
        grid: Grid,
        sources: dict[str, bytes],
        setup: WorkerConfig,
        store: StoreAddress,
        shared: dict[str, Any],
    ) -> None:
        self._execution = grid.execution
        # A worker's own timeout ends its process, and Tune could not say why.
        untimed = replace(grid, execution=replace(grid.execution, timeout=None))
        self._workspace = Workspace(
            uuid.uuid4().hex, replace(setup, grid=untimed), {} if shared["gpu"] else None
        )
        self._worker = Worker(self._workspace, store, shared["board"])
        info = self._worker.start(grid, sources)
        if not info.reaches_store:
            self._worker.use_relay(shared["mailbox"])
        self.problem = info.problem
        self._at_rung = False

    def begin(self, entry: Entry) -> None:
        self._results: queue.SimpleQueue[dict[str, Any]] = queue.SimpleQueue()
        self._verdicts: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._at_rung = False
        self._give_up_at = float("inf")
        self._started = time.monotonic()
        self._thread = threading.Thread(target=self._race, args=[entry], daemon=True)
        self._thread.start()

    def result(self) -> dict[str, Any]:
        """Lets the workload go on to its next rung or its end."""
        if time.monotonic() >= self._give_up_at:
            # Tune replaces an actor that raises, and a failure may have spoilt this process.
            raise RuntimeError("the candidate failed")
        if self._at_rung:
            self._verdicts.put(True)
        alive, timeout = self._thread.is_alive(), self._execution.timeout
        try:
            result = self._results.get(timeout=PULSE_SECONDS)
        except queue.Empty:
            in_vain = self._workspace.runner.stop.is_set() and not self._worker.worth_waiting_for
            result = {} if alive and not in_vain else self._without_finish()
            if alive and timeout is not None and time.monotonic() - self._started > timeout:
                result = _finished(Finish(failure=f"timed out after {timeout:g} s"))
        self._at_rung = "rung" in result
        if result.get("done") is False:
            self._give_up_at = 0
        return result

    def end(self) -> None:
        """Ends a workload that waits at a rung."""
        if self._at_rung:
            self._verdicts.put(False)
            self._thread.join()

    def close(self) -> None:
        self._workspace.close()

    def _without_finish(self) -> dict[str, Any]:
        if not self._workspace.runner.stop.is_set():
            return _finished(Finish(failure="it ended without a result"))
        # It holds on to its place, so that Tune starts no other while the search stops.
        self._give_up_at = min(self._give_up_at, time.monotonic() + 2 * self._execution.grace)
        return {"checkpointed": True}

    def _race(self, entry: Entry) -> None:
        trial: _Candidate

        def at_rung(rung: int, step: int, score: float) -> None:
            stopped = pickle.dumps(Finish(stopped_at=step, scores=trial.scores))
            self._results.put({"rung": rung, "score": score, "finish": stopped})
            if not self._verdicts.get():
                # For the next rung, in case the workload catches everything.
                self._verdicts.put(False)
                raise Stopped

        def make_trial(*arguments: Any, **fields: Any) -> _Candidate:
            nonlocal trial
            trial = _Candidate(entry.rule, entry.last_step, at_rung, *arguments, **fields)
            return trial

        outcome = self._worker.attempt(self._assignment(entry), make_trial)
        if outcome.stopped_early:
            step = max((key.step or 0 for key in outcome.values), default=0)
            self._results.put(_finished(Finish(stopped_at=step, scores=trial.scores)))
        elif outcome.ending != Ending.STOPPED:
            failure = None if outcome.ending == Ending.DONE else outcome.cause
            finish = Finish(
                trial.curve, None, failure, trial.stepped(), outcome.model, trial.scores
            )
            self._results.put(_finished(finish))

    def _assignment(self, entry: Entry) -> Assignment:
        """Made here, since Tune's retry must resume from what the last attempt saved."""
        work, states = entry.work, partial(list_states, self._worker.files)
        return Assignment(
            work.seed,
            work.cells,
            State(CHECKPOINTS, work.trial, time.time_ns(), work.stamps[0]),
            newest_state(states(CHECKPOINTS), work),
            work.is_prerequisite,
            None,
            entry.prerequisites,
            newest_state(states(OPEN), work),
        )


def _finished(finish: Finish) -> dict[str, Any]:
    return {"finish": pickle.dumps(finish), "done": finish.failure is None}

"""A run's jobs in Slurm's queue: submitting, listing and cancelling them.

Commands run on a thread, one at a time, so that a slow controller never holds up the trials. Only
squeue's list counts as the truth. A job whose sbatch timed out is taken on once it is listed, and a
job that was cancelled is cancelled again for as long as it is listed.
"""

from __future__ import annotations

import contextlib
import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial

from orchestrator.scheduler.slurm import client
from orchestrator.scheduler.slurm.batch_script import BatchScript
from orchestrator.scheduler.slurm.client import Listing, NoAnswer, SlurmError


@dataclass(frozen=True)
class Submitted:
    job: str


@dataclass(frozen=True)
class Rejected:
    message: str


@dataclass(frozen=True)
class Listed:
    jobs: dict[str, Listing]
    """Without those that were cancelled here."""
    asked_at: float


@dataclass(frozen=True)
class Unanswered:
    message: str


Answer = Submitted | Rejected | Listed | Unanswered


class JobQueue:
    def __init__(self, script: BatchScript, head: str, secrets: Mapping[str, str]) -> None:
        self.cancelled: set[str] = set()
        self._name = script.name
        self._sbatch = partial(client.submit, script, head, secrets)
        self._to_cancel: set[str] = set()
        self._command: Future[Answer | None] | None = None
        self._answered_at = -math.inf
        self._has_answered = True
        """False after a command without an answer, until the next list shows what it did."""

    def cancel(self, job: str) -> None:
        self.cancelled.add(job)
        self._to_cancel.add(job)

    def answer(self) -> Answer | None:
        """The answer to the last command, once it has come."""
        if self._command is None or not self._command.done():
            return None
        answer, self._command = self._command.result(), None
        if isinstance(answer, Unanswered):
            self._has_answered, self._answered_at = False, time.monotonic()
        elif isinstance(answer, Listed):
            self._has_answered, self._answered_at = True, time.monotonic()
            for job in self.cancelled & answer.jobs.keys():
                if answer.jobs.pop(job).state in client.ALIVE:
                    self._to_cancel.add(job)
        return answer

    def start_next_command(self, *, poll_seconds: float, submit: bool) -> None:
        if self._command is not None:
            return
        if self._to_cancel:
            self._start(partial(self._cancel, sorted(self._to_cancel)))
            self._to_cancel.clear()
        elif time.monotonic() - self._answered_at >= poll_seconds:
            self._start(self._list)
        elif submit and self._has_answered:
            self._start(self._submit)

    def _start(self, command: Callable[[], Answer | None]) -> None:
        future: Future[Answer | None] = Future()
        self._command = future

        def run() -> None:
            try:
                future.set_result(command())
            except SlurmError as error:
                future.set_result(Unanswered(str(error)))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=run, daemon=True).start()

    def _cancel(self, jobs: list[str]) -> None:
        with contextlib.suppress(SlurmError):
            client.cancel(self._name, *jobs)

    def _list(self) -> Listed:
        asked_at = time.monotonic()
        return Listed(client.listings(self._name), asked_at)

    def _submit(self) -> Answer:
        try:
            return Submitted(self._sbatch())
        except NoAnswer:
            raise
        except SlurmError as error:
            return Rejected(str(error))

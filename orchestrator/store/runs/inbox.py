"""How `stop`, `cancel` and `--extend` reach a running submit, from any machine with the store.

A request is a file in `runs/` that is named for one run. The run answers with another file once it
has done what was asked, and has made durable every result that it had by then. A run that ends
makes its results durable too, so a sender waits for the answer or for the end.
"""

from __future__ import annotations

import logging
import math
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

from orchestrator.errors import OrchError
from orchestrator.store.files import Files, file_name
from orchestrator.store.opening import read_json, write_json
from orchestrator.store.runs.claims import LEASE_SECONDS, Run, is_running

log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
SLOW_SECONDS = 15
PATIENCE_SECONDS = LEASE_SECONDS + 15
"""Longer than a lease, so that a run which died on another host is seen to be gone."""

Kind = Literal["stop", "cancel", "extend"]


@dataclass(frozen=True)
class Message:
    """A request that a run has taken out of its inbox."""

    stem: str
    kind: Kind
    body: dict[str, Any]


class Inbox:
    """The run's end. `holder` is what it has claimed, and `run` its id."""

    def __init__(self, files: Files, holder: str, run: str) -> None:
        self._files = files
        self._prefix = _prefix(holder, run)

    def take(self, listing: Iterable[str]) -> list[Message]:
        """Removes and returns the requests in a listing of `runs/`, oldest first."""
        messages = []
        for name in sorted(listing):
            if name.startswith(self._prefix) and name.endswith(".request"):
                sent = read_json(self._files, f"runs/{name}")
                self._files.delete(f"runs/{name}")
                if sent is not None:
                    messages.append(Message(name.removesuffix(".request"), **sent))
        return messages

    def answer(self, message: Message, **answer: Any) -> None:
        write_json(self._files, f"runs/{message.stem}.answer", answer, durable=False)


def ask(files: Files, runs: dict[str, Run], kind: Kind, **body: Any) -> list[dict[str, Any]]:
    """Sends a request to each of `live_runs`. Returns the answers of those that gave one."""
    stems = {}
    for holder, run in runs.items():
        stems[holder] = f"runs/{_prefix(holder, run.id)}{time.time_ns()}-{uuid.uuid4().hex[:8]}"
        write_json(files, f"{stems[holder]}.request", {"kind": kind, "body": body}, durable=False)
    answers = [_answer(files, holder, runs[holder], kind, stem) for holder, stem in stems.items()]
    return [answer for answer in answers if answer is not None]


def _answer(files: Files, holder: str, run: Run, kind: Kind, stem: str) -> dict[str, Any] | None:
    # Expanding a grid can take any time, and ending trials takes their grace.
    patience = math.inf if kind == "extend" else PATIENCE_SECONDS + run.grace
    began, said = time.monotonic(), False
    while True:
        # Looked at first, since a run can answer and then end.
        goes_on = is_running(files, holder, run)
        answer: dict[str, Any] | None = read_json(files, f"{stem}.answer")
        if answer is not None or not goes_on:
            files.delete(f"{stem}.request")
            files.delete(f"{stem}.answer")
            return answer
        waited = time.monotonic() - began
        if waited > patience:
            raise OrchError(f"{run} was asked to {kind}, and has not answered. The request stands.")
        if waited > SLOW_SECONDS and not said:
            said = True
            log.warning(f"waiting for an answer from {run}.")
        time.sleep(POLL_SECONDS)


def _prefix(holder: str, run: str) -> str:
    return f"{file_name(holder)}@{run}-"

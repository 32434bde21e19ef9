"""What Ray runs. This module travels by value, and imports the rest of orch from the snapshot.

So it takes plain data and pickles, which it opens only after the snapshot is in place.
"""

from __future__ import annotations

import asyncio
import itertools
import pickle
from typing import Any

from orchestrator.scheduler.import_hook import freeze


def install_snapshot(code: dict[str, Any], grid: bytes) -> tuple[Any, dict[str, bytes]]:
    """Puts a snapshot in place. Returns the grid and the user's files as this node sees them."""
    freeze(code["own"], code["packages"])
    from orchestrator.scheduler import import_hook
    from orchestrator.scheduler.cluster.snapshot import Snapshot

    placed, sources = Snapshot(**code).placed(pickle.loads(grid))
    import_hook.freeze(sources, {})
    return placed, sources


class TrialActor:
    """Has one thread, so that a workload runs on the main one and may set signal handlers."""

    def __init__(self, label: str) -> None:
        self._label = label

    def __repr__(self) -> str:
        return self._label

    def start(
        self,
        code: dict[str, Any],
        grid: bytes,
        config: bytes,
        name: str,
        gpu: dict[str, str] | None,
    ) -> Any:
        placed, sources = install_snapshot(code, grid)
        from orchestrator.scheduler.worker.trial_loop import Worker

        self._worker = Worker(name, pickle.loads(config), gpu)
        return self._worker.start(placed, sources)

    def use_relay(self, mailbox: Any) -> None:
        self._worker.use_relay(mailbox)

    def run(self, assignments: bytes) -> bytes:
        # Ray passes bytes as they are. Its own pickler would take longer than a short trial.
        return pickle.dumps(self._worker.run(pickle.loads(assignments)))

    def close(self) -> None:
        self._worker.close()


class NodeAgent:
    """Reads the files of its node's workers, asks them to stop, and clears up after dead ones."""

    def __init__(self, code: dict[str, Any]) -> None:
        freeze(code["own"], code["packages"])
        from orchestrator.scheduler.monitoring import inspection

        self._inspection = inspection

    def poll(self, cursors: dict[str, Any], to_stop: set[str]) -> Any:
        return self._inspection.poll(cursors, to_stop)

    def examine(self, worker: str, timeout: float | None) -> Any:
        return self._inspection.examine(worker, timeout)


class RelayQueue:
    """Where workers leave their calls on the store, since nothing can call a driver."""

    def __init__(self) -> None:
        self._requests: asyncio.Queue[tuple[int, Any]] = asyncio.Queue()
        self._answers: dict[int, asyncio.Future[Any]] = {}
        self._tickets = itertools.count()

    async def ask(self, request: Any) -> Any:
        ticket = next(self._tickets)
        answer = self._answers[ticket] = asyncio.get_running_loop().create_future()
        self._requests.put_nowait((ticket, request))
        return await answer

    async def exchange(self, ticket: int | None, answer: Any) -> tuple[int, Any]:
        """Answers the last request, and waits for the next."""
        if ticket is not None:
            self._answers.pop(ticket).set_result(answer)
        return await self._requests.get()


def call_on_node(code: dict[str, Any], grid: bytes, call: bytes) -> Any:
    """Calls a pickled function with the grid as this node sees it."""
    placed, _ = install_snapshot(code, grid)
    return pickle.loads(call)(placed)

"""What Ray runs. This module travels by value, and imports the rest of orch from the snapshot.

So it takes plain data and pickles, which it opens only after the snapshot is in place.
"""

from __future__ import annotations

import pickle
from typing import Any

from orchestrator.scheduler.import_hook import freeze


def thaw(code: dict[str, Any], grid: bytes) -> tuple[Any, dict[str, bytes]]:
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
        self, code: dict[str, Any], grid: bytes, setup: bytes, name: str, gpu: bool, board: Any
    ) -> Any:
        placed, sources = thaw(code, grid)
        from orchestrator.scheduler.worker.trial_loop import Worker
        from orchestrator.scheduler.worker.workspace import Workspace

        shared, store = pickle.loads(setup)
        self._workspace = Workspace(name, shared, gpu)
        self._worker = Worker(self._workspace, store, board)
        return self._worker.start(placed, sources)

    def run(self, assignments: list[Any]) -> Any:
        return self._worker.run(assignments)

    def close(self) -> None:
        self._workspace.close()


class Board:
    """Where busy workers post their progress, and learn that a stop was asked for."""

    def __init__(self) -> None:
        self._beats: dict[str, tuple[Any, ...]] = {}
        self._stop = False

    def post(self, worker: str, beat: tuple[Any, ...]) -> bool:
        self._beats[worker] = beat
        return self._stop

    def collect(self, stop: bool) -> dict[str, tuple[Any, ...]]:
        self._stop = stop
        beats, self._beats = self._beats, {}
        return beats


def call_on_node(code: dict[str, Any], grid: bytes, call: bytes) -> Any:
    """Calls a pickled function with the grid as this node sees it."""
    placed, _ = thaw(code, grid)
    return pickle.loads(call)(placed)


def autopsy(code: dict[str, Any], worker: str) -> Any:
    freeze(code["own"], code["packages"])
    from orchestrator.scheduler.worker.trial_loop import clear_up_after

    return clear_up_after(worker)

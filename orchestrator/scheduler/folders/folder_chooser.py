"""The driver's side: which folder an attempt goes on in, and what a result keeps."""

from __future__ import annotations

import logging
from typing import Any

from orchestrator.scheduler.messages import TrialSpec
from orchestrator.store.artifacts.checkpoints import State, list_states
from orchestrator.store.artifacts.folders import OPEN, marker_files, read_marker
from orchestrator.store.artifacts.reusable import ReusableStates, Usable
from orchestrator.store.files import Files
from orchestrator.store.journal import Journal
from orchestrator.store.runs.claims import live_run
from orchestrator.store.tables import FOLDERS

log = logging.getLogger(__name__)


class FolderChooser:
    def __init__(
        self, files: Files, journal: Journal, grid: str, reusable: ReusableStates, since: int
    ) -> None:
        """Folders that began before `since`, in nanoseconds, are left as they are."""
        self._files = files
        self._journal = journal
        self._grid = grid
        self._reusable = reusable
        self._since = since
        self._open = list_states(files, OPEN)

    def to_resume(self, spec: TrialSpec) -> Usable | None:
        if spec.attempts > 1:
            self._open = list_states(self._files, OPEN)
        if spec.trial not in self._open:
            return None
        states = [
            s for s in self._open[spec.trial] if s.attempt >= self._since and self._is_free(s)
        ]
        usable = self._reusable.newest_usable(states, spec.stamps)
        if states and usable is None:
            log.warning(
                "Unfinished trials start again in empty folders, because the code or data has "
                "changed since they began. To resume after a harmless edit, give `--accept stale` "
                "to the first submit after it."
            )
        return usable

    def finished(self, state: State | None, finished: Any) -> list[str]:
        """Call it before the record is added. Returns the files that go once that is durable."""
        if state is None:
            return []
        row = {"trial": state.trial, "began": state.attempt, "finished": finished}
        self._journal.add(FOLDERS, [row])
        return marker_files(state)

    def _is_free(self, state: State) -> bool:
        """Another grid that shares the trial may be working in it."""
        marker = read_marker(self._files, state)
        return marker is not None and (
            marker.grid == self._grid or live_run(self._files, marker.grid) is None
        )

"""Keeps beside a trial's checkpoint and folder a note of what the trial had read until then."""

from __future__ import annotations

from pathlib import Path

from orchestrator.dependencies.record import Dependencies
from orchestrator.scheduler.observing.observer import Observer
from orchestrator.store.artifacts.checkpoints import State, write_note
from orchestrator.store.files import Files


class Notes:
    def __init__(self, observer: Observer, files: Files, earlier: Dependencies | None) -> None:
        """`earlier` is what the work that this attempt goes on from had read."""
        self._observer = observer
        self._files = files
        self._earlier = earlier
        self.written: dict[str, str] = {}
        """The id of the record in each note, by the note's name."""

    def write(self, state: State) -> None:
        record = self._observer.so_far()
        if self._earlier is not None:
            record = record.joined(self._earlier)
        if self.written.get(state.note) != record.id:
            write_note(self._files, state, record)
            self.written[state.note] = record.id

    def follow(self, folder: State, path: Path) -> None:
        """A trial that works in a folder can be killed at any time, and resume from there."""
        self._observer.enter_folder(path, lambda: self.write(folder))

"""The worker's end of the log that the audit hooks of a trial's processes append to."""

from __future__ import annotations

import marshal
import os
from pathlib import Path

from orchestrator.scheduler.observing.audit_hook import LENGTH_BYTES, Event

LARGEST_BYTES = 8 << 20


class EventLog:
    def __init__(self, file: Path) -> None:
        self._descriptor = os.open(file, os.O_RDWR | os.O_CREAT | os.O_TRUNC, 0o600)
        self._position = 0

    def new_events(self) -> list[Event]:
        size = os.lseek(self._descriptor, 0, os.SEEK_END)
        if size == self._position:
            return []
        content = os.pread(self._descriptor, size - self._position, self._position)
        events, start = [], 0
        while start + LENGTH_BYTES < len(content):
            end = start + LENGTH_BYTES + int.from_bytes(content[start : start + LENGTH_BYTES])
            if end > len(content):
                break
            events.append(Event(*marshal.loads(content[start + LENGTH_BYTES : end])))
            start = end
        self._position += start
        return events

    def trim(self) -> None:
        """Call it between trials, when all events have been taken."""
        if self._position > LARGEST_BYTES:
            os.ftruncate(self._descriptor, 0)
            self._position = 0

"""The log in which a trial's processes tell their worker what they do, at the moment they do it.

So the log is complete even if a process is killed.
"""

from __future__ import annotations

import contextlib
import marshal
import os
from typing import Any, NamedTuple

MODULE, READ, UPDATE, WRITE = "module", "read", "update", "write"
"""Kinds of event. An update opens a file for reading and writing, as `numpy.memmap` does. The
`detail` of a write is its kind in the access log."""
NAMED = "named"
"""A command that the process started names this script."""
LISTED = "listed"
"""The process listed this folder."""
MANY = "many"
"""The process has read many files with the suffix in `detail` below this folder."""
PACKAGE = "package"
"""It imported the name in `detail` from this folder of installed packages."""
PYTHON = "python"
"""A Python of the version in `detail` began."""
ACCESS = "access"
"""It added an entry of the kind in `detail` to this file's access log."""

LENGTH_BYTES = 4
LARGEST_BYTES = 8 << 20


class Event(NamedTuple):
    kind: str
    path: str
    at: int
    """Nanoseconds since 1970, as are the file's own times."""
    size: int = -1
    """-1 if there was no such file."""
    modified: int = -1
    changed: int = -1
    """Unlike `modified`, this is new after a file was copied or unpacked."""
    detail: Any = None
    """For a file that is read, its content if that was copied."""


def append_event(file: str, event: Event) -> None:
    """An error fails the trial, since its result would lack a dependency."""
    content = marshal.dumps(tuple(event), 2)
    entry = len(content).to_bytes(LENGTH_BYTES, "big") + content
    # It is opened anew each time, as a program may close or reuse any descriptor.
    with contextlib.suppress(FileNotFoundError):
        log = os.open(file, os.O_WRONLY | os.O_APPEND)
        try:
            if os.write(log, entry) < len(entry):
                raise OSError(f"no space is left for {file}")
        finally:
            os.close(log)


class EventReader:
    def __init__(self, file: str) -> None:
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

"""The most memory that a trial has used."""

from __future__ import annotations

import contextlib
import os
import resource
import sys
import time

READING_SECONDS = 0.005
"""A reading takes longer than the shortest trials, so those within this time share one."""


class PeakMemory:
    def __init__(self, *, of_children: bool) -> None:
        self._whose = resource.RUSAGE_CHILDREN if of_children else resource.RUSAGE_SELF
        self._bytes = 0
        self._read_at = 0.0
        self._was_read = True
        # Unlike ru_maxrss, the peak in these files can be reset between trials.
        self._status = self._clear_refs = None
        if not of_children:
            with contextlib.suppress(OSError):
                self._status = os.open("/proc/self/status", os.O_RDONLY)
                self._clear_refs = os.open("/proc/self/clear_refs", os.O_WRONLY)

    def reset(self) -> None:
        if self._was_read and self._clear_refs is not None:
            self._was_read = False
            with contextlib.suppress(OSError):
                os.write(self._clear_refs, b"5")

    def read(self) -> int:
        if (now := time.monotonic()) >= self._read_at:
            self._read_at, self._was_read = now + READING_SECONDS, True
            self._bytes = self._measure()
        return self._bytes

    def _measure(self) -> int:
        if self._status is None:
            return resource.getrusage(self._whose).ru_maxrss << (
                10 if sys.platform == "linux" else 0
            )
        status = os.pread(self._status, 1 << 16, 0)
        return int(status.partition(b"VmHWM:")[2].split(maxsplit=1)[0]) << 10

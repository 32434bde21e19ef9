"""The most memory that a trial has used."""

from __future__ import annotations

import contextlib
import resource
import sys
import time
from pathlib import Path

READING_SECONDS = 0.005
"""A reading takes longer than the shortest trials, so those within this time share one."""


class PeakMemory:
    def __init__(self, *, of_children: bool) -> None:
        self._whose = resource.RUSAGE_CHILDREN if of_children else resource.RUSAGE_SELF
        self._bytes = 0
        self._read_at = 0.0
        self._was_read = True

    def reset(self) -> None:
        if self._was_read:
            self._was_read = False
            with contextlib.suppress(OSError):
                Path("/proc/self/clear_refs").write_bytes(b"5")

    def read(self) -> int:
        if (now := time.monotonic()) >= self._read_at:
            self._read_at, self._was_read = now + READING_SECONDS, True
            self._bytes = self._measure()
        return self._bytes

    def _measure(self) -> int:
        if sys.platform != "linux":
            return resource.getrusage(self._whose).ru_maxrss
        if self._whose == resource.RUSAGE_CHILDREN:
            return resource.getrusage(self._whose).ru_maxrss << 10
        # Unlike ru_maxrss, this peak can be reset between trials.
        status = Path("/proc/self/status").read_bytes()
        return int(status.partition(b"VmHWM:")[2].split(maxsplit=1)[0]) << 10

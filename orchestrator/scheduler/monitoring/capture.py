"""A trial's output, caught at the file descriptors, so that C libraries and children count too."""

from __future__ import annotations

import contextlib
import faulthandler
import io
import mmap
import os
import sys
import threading
from pathlib import Path

HEAD_BYTES = 16 << 10
TAIL_BYTES = 240 << 10
FLOOD_BYTES = 4 << 20
"""Beyond this, the middle of a trial's output is freed, and the worker's Ray log starts anew."""
NEWEST_BYTES = 64 << 10
"""The most of a running trial's output that is read at a time."""


def read_output(path: Path) -> str:
    """What a dead worker's last attempt printed."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        return _head_and_tail(file.fileno())
    return ""


def read_newest(path: Path, offset: int) -> tuple[int, bytes]:
    """How many bytes a running attempt has printed, and the newest of those after `offset`."""
    with path.open("rb") as file:
        end = os.fstat(file.fileno()).st_size
        start = min(end, max(offset, end - NEWEST_BYTES))
        return end, os.pread(file.fileno(), end - start, start)


def _head_and_tail(fd: int) -> str:
    content = os.pread(fd, HEAD_BYTES, 0)
    omitted = max(0, os.fstat(fd).st_size - HEAD_BYTES - TAIL_BYTES)
    if omitted:
        content += f"\n[{omitted:,} bytes left out]\n".encode()
    return (content + os.pread(fd, TAIL_BYTES, HEAD_BYTES + omitted)).decode(errors="replace")


class OutputCapture:
    """Sends this process's output to a file, and copies it on to Ray's log for the dashboard."""

    def __init__(self, path: Path) -> None:
        self._printed = 0
        """The bytes since `clear`, as of the last `forward`."""
        self._ray_log = os.dup(1)
        self._in_ray_log = self._freed = 0
        new = os.O_RDWR | os.O_CREAT | os.O_EXCL | os.O_APPEND
        self._fd = os.open(path, new, 0o600)
        self._lock = threading.Lock()
        self._streams = [_stream(1), _stream(2)]
        self._attach()
        faulthandler.enable(2, all_threads=False)

    def forward(self) -> None:
        """Call it a few times a second, from any thread."""
        # A full disk must not disturb the trial.
        with self._lock, contextlib.suppress(OSError):
            end = os.lseek(self._fd, 0, os.SEEK_END)
            if end == self._printed:
                return
            start, self._printed = max(self._printed, end - TAIL_BYTES), end
            if end - self._freed > FLOOD_BYTES and sys.platform == "linux":
                self._free_before(end - 2 * TAIL_BYTES)
            if start < end:
                if self._in_ray_log > FLOOD_BYTES:
                    self._empty_ray_log()
                self._in_ray_log += os.write(self._ray_log, os.pread(self._fd, end - start, start))

    def clear(self) -> None:
        self._attach()
        self.forward()
        if self._printed:
            with self._lock:
                os.ftruncate(self._fd, 0)
                self._printed = self._freed = 0

    def read(self) -> str:
        """What was printed since `clear`.

        It stays in the file for `read_output`: Ray kills an actor's children first, so an attempt
        can end in an actor that will not live to return it.
        """
        self.forward()
        return _head_and_tail(self._fd) if self._printed else ""

    def close(self) -> None:
        """Ray keeps a worker's log for the cluster's life, and a run can have very many workers."""
        if self._in_ray_log > HEAD_BYTES:
            self._empty_ray_log()

    def _attach(self) -> None:
        """Again before each trial, since the last one may have closed or redirected them."""
        for index, stream in enumerate(self._streams):
            os.dup2(self._fd, index + 1)
            if stream.buffer is None or stream.closed:
                self._streams[index] = _stream(index + 1)
        sys.stdout, sys.stderr = self._streams

    def _free_before(self, end: int) -> None:
        # A hole, unlike truncation, keeps offsets as they are and cannot race with a writer.
        start = max(self._freed, -(-HEAD_BYTES // mmap.PAGESIZE) * mmap.PAGESIZE)
        self._freed = end - end % mmap.PAGESIZE
        with (
            contextlib.suppress(OSError),
            mmap.mmap(self._fd, self._freed - start, offset=start) as middle,
        ):
            middle.madvise(mmap.MADV_REMOVE)

    def _empty_ray_log(self) -> None:
        self._in_ray_log = 0
        # Where Ray rotates its logs, this is a pipe.
        with contextlib.suppress(OSError):
            os.ftruncate(self._ray_log, 0)
            os.lseek(self._ray_log, 0, os.SEEK_SET)


def _stream(fd: int) -> io.TextIOWrapper:
    raw = io.FileIO(fd, "w", closefd=False)
    return io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)

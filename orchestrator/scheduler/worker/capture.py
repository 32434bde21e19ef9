"""A trial's output, caught at the file descriptors, so that C libraries and children count too."""

from __future__ import annotations

import faulthandler
import io
import os
import sys
import tempfile
import threading
from pathlib import Path

HEAD_BYTES = 16 << 10
TAIL_BYTES = 240 << 10


def _output_file(worker: str) -> Path:
    """Holds the output of the worker's current trial, and outlives a crash."""
    return Path(tempfile.gettempdir()) / f"orch-{worker}.log"


def remains(worker: str) -> tuple[int, str]:
    """The attempt that a dead worker had last begun (0 if none), and its output. Deletes both."""
    file = _output_file(worker)
    mark = file.with_suffix(".attempt")
    found = (int.from_bytes(mark.read_bytes()), _read_output(file)) if mark.exists() else (0, "")
    for path in (file, mark):
        path.unlink(missing_ok=True)
    return found


def _read_output(file: Path) -> str:
    with file.open("rb") as stream:
        content = stream.read(HEAD_BYTES)
        omitted = os.fstat(stream.fileno()).st_size - HEAD_BYTES - TAIL_BYTES
        if omitted > 0:
            content += f"\n[{omitted:,} bytes left out]\n".encode()
            stream.seek(omitted, os.SEEK_CUR)
        return (content + stream.read(TAIL_BYTES)).decode(errors="replace")


class Capture:
    """Sends this process's output to a file, and copies it on to Ray's log for the dashboard."""

    def __init__(self, worker: str) -> None:
        self._file = _output_file(worker)
        self._ray_log = os.dup(1)
        new = os.O_RDWR | os.O_CREAT | os.O_EXCL
        self._fd = os.open(self._file, new | os.O_APPEND, 0o600)
        self._mark = os.open(self._file.with_suffix(".attempt"), new, 0o600)
        self._forwarded = 0
        self._lock = threading.Lock()
        for fd in (1, 2):
            os.dup2(self._fd, fd)
        sys.stdout, sys.stderr = (
            io.TextIOWrapper(
                io.FileIO(fd, "w", closefd=False), "utf-8", "backslashreplace", write_through=True
            )
            for fd in (1, 2)
        )
        faulthandler.enable(2, all_threads=False)

    def begin(self, attempt: int) -> None:
        os.pwrite(self._mark, attempt.to_bytes(8), 0)

    def forward(self) -> None:
        with self._lock:
            while chunk := os.pread(self._fd, 1 << 20, self._forwarded):
                self._forwarded += os.write(self._ray_log, chunk)

    def clear(self) -> None:
        self.forward()
        if self._forwarded:
            with self._lock:
                os.ftruncate(self._fd, 0)
                self._forwarded = 0

    def read(self) -> str:
        """What was printed since `clear`.

        It stays in the file for `remains`: Ray kills an actor's children first, so an attempt can
        end in an actor that will not live to return it.
        """
        self.forward()
        return _read_output(self._file) if self._forwarded else ""

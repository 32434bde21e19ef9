"""For each file that trials write outside their own folders, a log that all their processes share.

The audit hook appends to it just before each access, so the log's order is that of the accesses.
"""

# ruff: noqa: PTH103, PTH110, PTH114, PTH116, PTH118, PTH123

from __future__ import annotations

import contextlib
import os
import re
import time
import zlib
from typing import NamedTuple

REPLACE, APPEND, REMOVE, READ = "replace", "append", "remove", "read"
REPORT, REPORTED = "report", "reported"
"""The attempt's metrics will come from the files that match this path; they came from this file."""
LOOK, LEFT = "look", "left"
"""The worker's samples of a file: while the attempt runs, and as the attempt left it."""
END, FAIL = "end", "fail"
"""The attempt is over; it fails because of this file."""

MOST_FILES = 1000
MOST_WRITES = 3
"""Of one process to one file. Further ones would show nothing new."""
END_BYTES = 512
PIECE_BYTES = 16

_TRIALS_FOLDER = re.compile(r"trials/\w+-\d+(/|$)")
_GZIP_TIME = re.compile(rb"(?s)^(\x1f\x8b..)....")


class Entry(NamedTuple):
    attempt: str
    kind: str
    at: int
    """Nanoseconds since 1970, as is `modified`."""
    modified: int
    """-1 if there was no such file."""
    sample: dict[int, bytes]
    """Pieces of what the file held just before, by their offsets, where that can matter."""

    def encoded(self) -> bytes:
        pieces = (f"{offset}:{piece.hex()}" for offset, piece in self.sample.items())
        return " ".join([*map(str, self[:4]), *pieces]).encode() + b"\n"

    @classmethod
    def decoded(cls, line: str) -> Entry:
        attempt, kind, at, modified, *words = line.split()
        pieces = (word.split(":") for word in words)
        sample = {int(offset): bytes.fromhex(piece) for offset, piece in pieces}
        return cls(attempt, kind, int(at), int(modified), sample)


class AccessLog:
    def __init__(self, attempt_file: str) -> None:
        """The worker keeps three lines at the start of that file: the folder of the logs, the store
        and the running attempt. Processes that outlive a trial thus learn of the next one."""
        self._attempt_file = attempt_file
        self._writes: dict[tuple[str, str], int] = {}
        self._counted_for = ""

    def note(self, kind: str, path: str) -> str | None:
        """Logs an access that is about to happen, and returns the real path if it did.

        A read counts only if some trial wrote the file.
        """
        # A store that cannot be written is the journal's to report.
        with contextlib.suppress(OSError):
            with open(self._attempt_file, "rb", buffering=0) as file:
                folder, store, attempt, _ = os.fsdecode(file.read()).split("\n", 3)
            if attempt != self._counted_for:
                self._counted_for, self._writes = attempt, {}
            real = os.path.realpath(path)
            log = log_name(folder, real)
            if attempt and not _is_orchs_own(real, store) and self._counts(kind, path, log):
                add_entry(log, attempt, kind, real)
                return real
        return None

    def _counts(self, kind: str, path: str, log: str) -> bool:
        may_begin_log = kind in (REPLACE, APPEND, REPORT) and len(self._writes) < MOST_FILES
        if not (may_begin_log or os.path.exists(log)) or (kind == REMOVE and os.path.islink(path)):
            return False
        if kind in (REPLACE, APPEND, REMOVE):
            self._writes[kind, path] = self._writes.get((kind, path), 0) + 1
        return self._writes.get((kind, path), 0) <= MOST_WRITES


def add_entry(log: str, attempt: str, kind: str, real: str) -> None:
    modified, sample = -1, {}
    with contextlib.suppress(OSError):
        status = os.stat(real)
        modified = status.st_mtime_ns
        if kind not in (APPEND, REPORT, REPORTED, END, FAIL):
            sample = _sample(real, status.st_size)
    os.makedirs(os.path.dirname(log), exist_ok=True)  # noqa: PTH120
    with open(log, "ab", buffering=0) as file:
        file.write(Entry(attempt, kind, time.time_ns(), modified, sample).encoded())


def log_name(folder: str, real: str) -> str:
    path = os.fsencode(real)
    return os.path.join(folder, f"{zlib.crc32(path):08x}{zlib.crc32(path[::-1]):08x}")


def _is_orchs_own(real: str, store: str) -> bool:
    """A trial that runs in its own folder and writes to `../out` shares `trials/out`."""
    if not real.startswith(store + "/"):
        return False
    inner = real[len(store) + 1 :]
    return not inner.startswith("trials/") or bool(_TRIALS_FOLDER.match(inner))


def _sample(real: str, size: int) -> dict[int, bytes]:
    """Both ends, and between them offsets that are the same for files of any size."""
    if size == 0:
        return {}
    lengths = {int(END_BYTES * 1.25**n): PIECE_BYTES for n in range(110)}
    lengths.update({max(0, size - END_BYTES): END_BYTES, 0: END_BYTES})
    with open(real, "rb", buffering=0) as file:
        pieces = {at: os.pread(file.fileno(), n, at) for at, n in lengths.items() if at < size}
    # Equal data that is compressed at two moments is still equal.
    return {at: _GZIP_TIME.sub(rb"\1time", piece) for at, piece in pieces.items()}

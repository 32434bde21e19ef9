"""For each file that trials write outside their own folders, a log that all their processes share.

The audit hook appends to it just before each access, so the log's order is that of the accesses.
Like the hook, this imports nothing of orch, since every Python that a trial starts loads a copy.
"""

# ruff: noqa: PTH110, PTH116, PTH118, PTH123

from __future__ import annotations

import contextlib
import os
import re
import time
import zlib
from typing import NamedTuple

VARIABLE = "ORCH_ACCESS_LOG"
"""Holds the `Settings` of the attempt that is running."""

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
_counts: dict[tuple[str, str], int] = {}
_counted_for = ""


class Settings(NamedTuple):
    logs: str
    """The folder of the logs."""
    store: str
    touched: str
    """A file that lists the kind and path of each entry that this attempt has added."""
    attempt: str

    def encoded(self) -> str:
        return "\n".join(self)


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


def note(kind: str, path: str) -> None:
    """Logs an access that is about to happen. A read counts only if some trial wrote the file."""
    global _counted_for
    encoded = os.environ.get(VARIABLE)
    if not encoded:
        return
    if encoded != _counted_for:
        _counted_for = encoded
        _counts.clear()
    settings = Settings(*encoded.split("\n"))
    is_write = kind in (REPLACE, APPEND, REMOVE)
    if is_write and _counts.get((kind, path), 0) >= MOST_WRITES:
        return
    real = os.path.realpath(path)
    if _is_orchs_own(real, settings.store):
        return
    if kind == REMOVE and os.path.islink(path):  # noqa: PTH114
        return
    is_known = os.path.exists(log_name(settings, real))
    if not is_known and (kind in (READ, REPORTED, REMOVE) or len(_counts) >= MOST_FILES):
        return
    if is_write:
        _counts[kind, path] = _counts.get((kind, path), 0) + 1
    # A store that cannot be written is the journal's to report.
    with contextlib.suppress(OSError):
        _append(settings.touched, os.fsencode(f"{kind} {real}\0"))
        add_entry(settings, kind, real)


def add_entry(settings: Settings, kind: str, real: str) -> None:
    modified, sample = -1, {}
    with contextlib.suppress(OSError):
        status = os.stat(real)
        modified = status.st_mtime_ns
        if kind not in (APPEND, REPORT, REPORTED, END, FAIL):
            sample = _sample(real, status.st_size)
    os.makedirs(settings.logs, exist_ok=True)  # noqa: PTH103
    entry = Entry(settings.attempt, kind, time.time_ns(), modified, sample)
    _append(log_name(settings, real), entry.encoded())


def log_name(settings: Settings, real: str) -> str:
    path = os.fsencode(real)
    return os.path.join(settings.logs, f"{zlib.crc32(path):08x}{zlib.crc32(path[::-1]):08x}")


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
        return {at: os.pread(file.fileno(), n, at) for at, n in lengths.items() if at < size}


def _append(name: str, content: bytes) -> None:
    with open(name, "ab", buffering=0) as file:
        file.write(content)

"""Metrics in what a script prints."""

from __future__ import annotations

import contextlib
import os
import re
import selectors
import subprocess
import threading
from collections import deque
from collections.abc import Iterator, Sequence

from orchestrator.scheduler.scripts.logs.rows import STEP_FIELDS, Row, Unreadable, row_of, value_of

LONGEST_LINE = 1 << 16
_PIPE_BYTES = 1 << 20
"""The most that a pipe can hold."""
_TERMINAL_CODES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]|\x08")


class Printed:
    def __init__(self, pattern: str, step_field: str | None) -> None:
        self.pattern = re.compile(pattern)
        groups = self.pattern.groupindex
        self._step_field = step_field or next((n for n in STEP_FIELDS if n in groups), None)
        self._step: int | None = None
        self._matches: deque[dict[str, str | None]] = deque()

    def hear(self, line: str) -> None:
        """Called from the thread that reads the script's output."""
        self._matches.extend(match.groupdict() for match in self.pattern.finditer(line))

    def read(self) -> Iterator[Row | Unreadable]:
        while self._matches:
            found = self._matches.popleft()
            try:
                row = row_of({n: _value(text) for n, text in found.items()}, self._step_field)
            except ValueError as error:
                yield Unreadable(f"in the output, {error}")
                continue
            # With `epoch …|test …`, a test's line belongs to the epoch that was printed last.
            self._step = self._step if row.step is None else row.step
            yield Row(self._step, row.metrics)


def _value(text: str | None) -> float | str | None:
    r"""`\S+` also catches what stands around a number, as in tqdm's `loss=0.5]`."""
    whole = value_of(text or "")
    number = value_of(whole.lstrip("([").rstrip(",;:.)]}|")) if isinstance(whole, str) else None
    return number if isinstance(number, float) else whole


@contextlib.contextmanager
def overheard(process: subprocess.Popen[bytes], readers: Sequence[Printed]) -> Iterator[None]:
    """Passes what a process prints into pipes on to our own output, and its lines to readers."""
    ended = threading.Event()
    pending = dict.fromkeys((1, 2), b"")

    def take(ours: int, chunk: bytes) -> None:
        with contextlib.suppress(OSError), open(ours, "wb", closefd=False) as stream:
            stream.write(chunk)
        # A progress bar ends its lines with a carriage return.
        *lines, rest = re.split(rb"[\r\n]", pending[ours] + (chunk or b"\n"))
        pending[ours] = rest[-LONGEST_LINE:]
        for line in filter(None, lines):
            text = _TERMINAL_CODES.sub("", line.decode(errors="replace"))
            for reader in readers:
                reader.hear(text)

    def listen() -> None:
        with selectors.DefaultSelector() as selector:
            for ours, pipe in enumerate([process.stdout, process.stderr], 1):
                if pipe is not None:
                    selector.register(pipe, selectors.EVENT_READ, ours)
            last = False
            # A process that the script left behind can hold the pipes open for ever.
            while selector.get_map() and not last:
                last = ended.is_set()
                for key, _ in sorted(selector.select(0.05), key=lambda ready: ready[0].data):
                    if chunk := os.read(key.fd, _PIPE_BYTES):
                        take(key.data, chunk)
                    else:
                        selector.unregister(key.fd)
        for ours in pending:
            take(ours, b"")

    thread = threading.Thread(target=listen, daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()

"""What Ctrl-C, SIGTERM and SIGHUP mean to a submit."""

from __future__ import annotations

import signal
import threading
from types import FrameType
from typing import Any, Self


class StopSignals:
    """Until trials run, a signal ends the submit at once. Then it asks for a stop, and only a
    second Ctrl-C ends it at once."""

    def __init__(self) -> None:
        self.received = False
        self._patient = False
        self._before: dict[signal.Signals, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            numbers = [signal.SIGINT, signal.SIGTERM]
            # Under nohup, a hang-up is meant to be ignored.
            if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:
                numbers.append(signal.SIGHUP)
            self._before = {number: signal.signal(number, self._handle) for number in numbers}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler or signal.SIG_DFL)

    def trials_begin(self) -> None:
        self._patient = True
        # Connecting to Ray replaces the handler of SIGTERM.
        for number in self._before:
            signal.signal(number, self._handle)

    def _handle(self, number: int, _: FrameType | None) -> None:
        again, self.received = self.received, True
        if (not self._patient and not again) or (again and number == signal.SIGINT):
            raise KeyboardInterrupt

"""Slurm and systemd send SIGTERM to every process, and the driver may not live to pass it on."""

from __future__ import annotations

import os
import resource
import select
import signal
import time

from orchestrator.scheduler import loader_workers
from orchestrator.scheduler.import_hook import after_import
from orchestrator.scheduler.messages import Ending, Outcome, Stop
from orchestrator.scheduler.monitoring.crash_recorder import CrashRecorder

SIGNAL_SECONDS = 0.2
"""How long after its children this process may get a SIGTERM that was sent to all."""


class SigtermWatch:
    """Turns this process's SIGTERM into a stop, and tells whether it has cut a trial short."""

    def __init__(self, stop: Stop, recorder: CrashRecorder, *, can_save: bool) -> None:
        self.received = False
        """This process has had one, or its Slurm job has."""
        self._stop = stop
        self._recorder = recorder
        self._can_save = can_save
        # Python writes each signal to this pipe, also one that the workload's own handler takes.
        self._pipe, written = os.pipe()
        os.set_blocking(written, False)
        signal.set_wakeup_fd(written, warn_on_full_buffer=False)
        self._poller = select.poll()
        self._poller.register(self._pipe, select.POLLIN)
        signal.signal(signal.SIGTERM, self._handle)
        os.register_at_fork(after_in_child=self._leave_to_child)
        for name, patch in loader_workers.PATCHES.items():
            after_import(name, patch)

    def begin(self) -> None:
        self._children = _children_state()

    def cut_short(self, outcome: Outcome) -> bool:
        """Whether one came during the attempt, or so soon after it that a child had it first."""
        if outcome.ending != Ending.DONE:
            self._stop.wait(SIGNAL_SECONDS)
        elif _children_state() != self._children:
            time.sleep(min(SIGNAL_SECONDS, outcome.seconds))
        if self._poller.poll(0) and signal.SIGTERM in os.read(self._pipe, 1 << 16):
            self.note()
            return True
        return False

    def note(self) -> None:
        self.received = True
        self._recorder.note("signalled", 1)

    def _handle(self, *_: object) -> None:
        self.note()
        self._stop.signalled = True
        # Its children, which it may rely on, are gone.
        if not self._can_save:
            os._exit(128 + signal.SIGTERM)

    def _leave_to_child(self) -> None:
        signal.set_wakeup_fd(-1)
        if signal.getsignal(signal.SIGTERM) == self._handle:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def _children_state() -> object:
    """Changes when a child ends, whether or not it has been waited for, or a first one begins."""
    waited_for = resource.getrusage(resource.RUSAGE_CHILDREN).ru_minflt
    try:
        return waited_for, os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    # macOS has `waitid` only from Python 3.13.
    except (ChildProcessError, AttributeError):
        return waited_for

"""Keeps torch's DataLoader workers alive through a SIGTERM that is sent to every process.

Slurm and systemd send one. A loader worker dies of it, and torch then raises in the training
process, before that can save its checkpoint. So loader workers ignore SIGTERM here. Their parent,
which uses SIGTERM to end them, follows it with another signal that takes over its meaning.

Every Python that a trial starts runs this file, so it imports nothing of orch.
"""

from __future__ import annotations

import os
import signal
from typing import Any

_FROM_PARENT = signal.SIGURG
"""Every other process ignores this one."""


def _carry_on(*_: object) -> None:
    """Unlike SIG_IGN, a handler is not passed on to the programs that a dataset runs."""


def _patch_torch(signal_handling: Any) -> None:
    import ctypes
    from multiprocessing.popen_fork import Popen

    set_handlers = getattr(signal_handling, "_set_worker_signal_handlers", None)
    if set_handlers is None:
        return

    def set_handlers_and_ignore_sigterm() -> None:
        set_handlers()
        # torch's handler is in C, where it ends even a worker that is stuck, so it is moved whole.
        libc, action = ctypes.CDLL(None), ctypes.create_string_buffer(512)
        libc.sigaction(int(signal.SIGTERM), None, action)
        libc.sigaction(int(_FROM_PARENT), action, None)
        signal.signal(signal.SIGTERM, _carry_on)
        signal.siginterrupt(signal.SIGTERM, False)

    def terminate(self: Any) -> None:
        self._send_signal(signal.SIGTERM)
        self._send_signal(_FROM_PARENT)

    signal_handling._set_worker_signal_handlers = set_handlers_and_ignore_sigterm
    # The other ways to start a process are subclasses of this one.
    Popen.terminate = terminate  # type: ignore[method-assign]


def _patch_forkserver(forkserver: Any) -> None:
    """Loader workers end with the server that forked them. It ends with the training process."""
    serve = forkserver.main

    def restore_in_child() -> None:
        if signal.getsignal(signal.SIGTERM) is _carry_on:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def serve_and_ignore_sigterm(*arguments: Any, **keywords: Any) -> Any:
        signal.signal(signal.SIGTERM, _carry_on)
        os.register_at_fork(after_in_child=restore_in_child)
        return serve(*arguments, **keywords)

    forkserver.main = serve_and_ignore_sigterm


PATCHES = {
    "torch.utils.data._utils.signal_handling": _patch_torch,
    "multiprocessing.forkserver": _patch_forkserver,
}
"""What to do to each module once it has been imported."""

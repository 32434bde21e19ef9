"""Writes down how this Python ended, since a shell drops that behind `| tee`, `&` or `;`."""

# ruff: noqa: PTH107, PTH123

from __future__ import annotations

import atexit
import contextlib
import os
import re
import sys
from collections.abc import Callable
from typing import Any

VARIABLE = "ORCH_EXIT_STATUS"
"""The folder to write in, and then the scripts whose status is wanted, each on a line."""
SCRIPT = re.compile(r"[\w.-]+\.py\b|(?<!\S)-m [A-Za-z_][\w.]*")
"""How a command line names a script or a module."""
SIGNALLED = 128
"""A higher status stands for a signal."""

_OWNER = "ORCH_EXIT_OWNER"
_INTERRUPTED = SIGNALLED + 2


class _StatusFile:
    """Its last byte is the exit status. It stays empty if the process is killed."""

    def __init__(self, folder: str, script: str) -> None:
        self._pid = os.getpid()
        self._path = f"{folder}/{self._pid} {script}"

    def install(self) -> None:
        open(self._path, "wb").close()
        atexit.register(self._unless_forked, self._at_exit)
        self._call_before("_exit", self._append)
        # The program that takes its place may be no Python.
        self._call_before("execv", lambda *_: os.remove(self._path))
        self._call_before("execve", lambda *_: os.remove(self._path))

    def _call_before(self, name: str, action: Callable[..., None]) -> None:
        original = getattr(os, name)

        def wrapper(*arguments: Any, **options: Any) -> Any:
            self._unless_forked(action, *arguments, *options.values())
            return original(*arguments, **options)

        wrapper.__module__, wrapper.__qualname__ = "os", name
        setattr(os, name, wrapper)

    def _unless_forked(self, action: Callable[..., None], *arguments: Any) -> None:
        if os.getpid() == self._pid:
            with contextlib.suppress(OSError):
                action(*arguments)

    def _append(self, status: int) -> None:
        with open(self._path, "ab") as file:
            file.write(bytes([status % 256]))

    def _at_exit(self) -> None:
        error = getattr(sys, "last_value", None)
        self._append(_INTERRUPTED if isinstance(error, KeyboardInterrupt) else error is not None)
        # Python shows its exit handlers no SystemExit. glibc's are given the status, and `fputc`
        # takes just their arguments. Other C libraries have no `on_exit`.
        with contextlib.suppress(ImportError, AttributeError):
            import ctypes

            libc = ctypes.CDLL(None)
            libc.fopen.restype = ctypes.c_void_p
            stream = libc.fopen(os.fsencode(self._path), b"ab")
            if stream:
                libc.on_exit(libc.fputc, ctypes.c_void_p(stream))


def record_if_wanted() -> None:
    """A launcher such as torchrun answers for the Pythons that it starts, which record nothing."""
    folder, *wanted = os.environ.get(VARIABLE, "").split("\n")
    command_line = " ".join(getattr(sys, "orig_argv", sys.argv))
    scripts = [script for script in SCRIPT.findall(command_line) if script in wanted]
    pid = str(os.getpid())
    if scripts and os.environ.setdefault(_OWNER, pid) == pid:
        # Another node does not have the folder.
        with contextlib.suppress(OSError):
            _StatusFile(folder, scripts[0]).install()

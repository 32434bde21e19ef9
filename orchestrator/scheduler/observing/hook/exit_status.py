"""Writes down how this Python ended, since a shell drops that behind `| tee`, `&` or `;`."""

# ruff: noqa: PTH100, PTH107, PTH109, PTH119, PTH123

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import time
import zlib
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

VARIABLE = "ORCH_EXIT_STATUS"
"""Names the folder to write in."""
SIGNALLED = 128
"""A higher status stands for a signal."""

_OWNER = "ORCH_EXIT_OWNER"
_INTERRUPTED = SIGNALLED + 2


class _StatusFile:
    """Its last byte is the exit status. It stays empty if the process is killed."""

    def __init__(self, folder: str, call: int, script: str) -> None:
        self._pid = os.getpid()
        self._path = f"{folder}/{time.time_ns()} {self._pid} {call} {script}"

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


def record_if_wanted(is_users: Callable[[str], bool]) -> None:
    """A launcher such as torchrun answers for the Pythons that it starts, which record nothing."""
    pid = str(os.getpid())
    if VARIABLE not in os.environ or os.environ.get(_OWNER, pid) != pid:
        return
    arguments = getattr(sys, "orig_argv", sys.argv)
    # Another node does not have the folder.
    with contextlib.suppress(OSError):
        script = _users_script(arguments, is_users)
        if script is not None:
            call = ascii([arguments, os.getcwd(), sorted(os.environ.items())])
            os.environ[_OWNER] = pid
            _StatusFile(os.environ[VARIABLE], zlib.crc32(call.encode()), script).install()


def _users_script(arguments: list[str], is_users: Callable[[str], bool]) -> str | None:
    """The first script or module of the user's that they name. A tool such as pip has none."""
    for before, argument in zip(["", *arguments], arguments):  # noqa: B905
        package = argument.partition(".")[0]
        if before == "-m" and package.isidentifier() and package not in sys.modules:
            # The working folder is not yet among those that Python searches.
            spec = find_spec(package)
            if spec is None or is_users(spec.origin or "."):
                return argument
        elif argument.endswith(".py") and before != "-c" and is_users(os.path.abspath(argument)):
            return os.path.basename(argument)
    return None

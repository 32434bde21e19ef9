"""What a trial leaves in its process: put back where it can be, and otherwise reported.

Modules, and the caches in them, stay.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import contextlib
import fcntl
import gc
import io
import os
import resource
import signal
import stat
import sys
import sysconfig
import threading
import time
import traceback
from collections.abc import Callable, Collection, Iterator
from functools import partial
from importlib.abc import SourceLoader
from importlib.machinery import SourceFileLoader
from operator import attrgetter
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any, NamedTuple

THREAD_SECONDS = 0.1
"""How long a thread that outlives its trial gets to end."""
OPEN_SHARE = 0.25
"""The share of the limit on open files that a worker's caches may hold."""
LISTING_SECONDS = 0.01
"""Listing the open files takes longer than the shortest trials. So within this time it is repeated
only if the first free descriptor has changed, as it does with nearly every leak."""
_TIDY_PACKAGES = {"torch", "triton", "tqdm", "ray", "orchestrator"}
"""Their background threads serve caches and compilers, and run none of a workload's code."""
_POOLS = ("concurrent.futures", "multiprocessing")
_STANDARD = sysconfig.get_path("stdlib")


class _Setting(NamedTuple):
    get: Callable[[], Any]
    put: Callable[[Any], object]

    def value(self) -> Any:
        try:
            return self.get()
        except (AttributeError, RuntimeError):
            # torch refuses to read a precision that was set through its other interface.
            return None


def _umask() -> int:
    os.umask(mask := os.umask(0o022))
    return mask


def _process_settings() -> Iterator[tuple[str, _Setting]]:
    for name in ("NOFILE", "AS", "DATA", "CPU", "FSIZE"):
        limit = getattr(resource, f"RLIMIT_{name}")
        calls = (partial(call, limit) for call in (resource.getrlimit, resource.setrlimit))
        yield f"RLIMIT_{name}", _Setting(*calls)
    yield "the alarm", _Setting(lambda: signal.getitimer(0)[0] > 0, lambda _: signal.alarm(0))
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGALRM, signal.SIGUSR1):
        # The wrappers in `signal` take several microseconds to look each handler up in an enum.
        handler = _Setting(partial(_signal.getsignal, number), partial(_signal.signal, number))
        yield f"the handler of {number.name}", handler
    yield "the umask", _Setting(_umask, os.umask)
    yield "the recursion limit", _Setting(sys.getrecursionlimit, sys.setrecursionlimit)
    yield "sys.argv", _Setting(lambda: tuple(sys.argv), lambda old: setattr(sys, "argv", list(old)))


def _numpy_settings(numpy: Any) -> Iterator[tuple[str, _Setting]]:
    yield "numpy.seterr", _Setting(numpy.geterr, lambda old: numpy.seterr(**old))


def _torch_settings(torch: Any) -> Iterator[tuple[str, _Setting]]:
    for getter, setter in {
        "get_default_dtype": "set_default_dtype",
        "is_grad_enabled": "set_grad_enabled",
        "is_anomaly_enabled": "set_anomaly_enabled",
        "get_num_threads": "set_num_threads",
        "are_deterministic_algorithms_enabled": "use_deterministic_algorithms",
        "get_float32_matmul_precision": "set_float32_matmul_precision",
    }.items():
        yield f"torch.{setter}", _Setting(getattr(torch, getter), getattr(torch, setter))
    yield (
        "torch.set_default_device",
        _Setting(
            lambda: torch.get_default_device().type,
            lambda old: torch.set_default_device(None if old == "cpu" else old),
        ),
    )
    for path in (
        *(f"cudnn.{name}" for name in ("enabled", "benchmark", "deterministic", "allow_tf32")),
        *(f"{owner}.fp32_precision" for owner in ("cuda.matmul", "mkldnn.matmul")),
    ):
        owner, _, name = path.rpartition(".")
        calls = (partial(c, attrgetter(owner)(torch.backends), name) for c in (getattr, setattr))
        yield f"torch.backends.{path}", _Setting(*calls)


class _Environment:
    """Hears of each change as it is made, which costs a trial that makes none nothing."""

    def __init__(self) -> None:
        self._usual = dict(os.environb)
        self._changed: set[bytes] = set()
        # `os.environ` makes its changes through these two.
        os.putenv = partial(self._note, os.putenv)
        os.unsetenv = partial(self._note, os.unsetenv)

    def restore(self) -> None:
        for name in list(self._changed):
            if (value := self._usual.get(name)) is not None:
                os.environb[name] = value
            elif os.environb.pop(name, None) is None:
                os.unsetenv(name)
        self._changed.clear()

    def _note(self, change: Callable[..., None], name: Any, *value: Any) -> None:
        change(name, *value)
        name = os.fsencode(name)
        # A module is imported once, so what it sets must last as long as it does.
        if not any(_module(frame) == "importlib._bootstrap" for frame in _stack(sys._getframe())):
            self._changed.add(name)
        elif value:
            self._usual[name] = os.fsencode(*value)
        else:
            self._usual.pop(name, None)


class ProcessCleaner:
    def __init__(self, user_files: Collection[str]) -> None:
        """Takes the process as it is now, with the workload imported, as how it should stay."""
        self._user_files = user_files
        self._environment = _Environment()
        self._set_by_import: str | None = None
        self._libraries = {"numpy": _numpy_settings, "torch": _torch_settings}
        self._usual = {name: (s, s.value()) for name, s in _process_settings()}
        self._null = os.open(os.devnull, os.O_RDONLY)
        self._open: set[int] = set()
        self._new_files()
        self._open_at_first = len(self._open)
        for loader in (SourceLoader, SourceFileLoader):
            loader.exec_module = self._watched(loader.exec_module)  # type: ignore[method-assign]

    def begin(self) -> None:
        for library in [name for name in self._libraries if name in sys.modules]:
            settings = self._libraries.pop(library)(sys.modules[library])
            self._usual |= {name: (setting, setting.value()) for name, setting in settings}
        self._threads = threading.enumerate()
        self._set_by_import = None

    def clear(self) -> str | None:
        """Says what is left that could change a later trial, if anything."""
        limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._environment.restore()
        setting, thread, file = self._restore_settings(), self._thread(), self._file(limit)
        return setting or thread or file

    def _restore_settings(self) -> str | None:
        lasting = self._set_by_import
        for name, (setting, usual) in self._usual.items():
            if setting.value() != usual:
                with contextlib.suppress(OSError, RuntimeError, TypeError, ValueError):
                    setting.put(usual)
                if setting.value() != usual:
                    lasting = f"{name} changed"
        return lasting

    def _watched(self, execute: Callable[[Any, ModuleType], None]) -> Any:
        """What a user's module sets as it is imported, it would not set for the next trial."""

        def execute_and_compare(loader: Any, module: ModuleType) -> None:
            file = getattr(module, "__file__", "")
            settings = self._usual.items() if file in self._user_files else ()
            before = [(name, setting, setting.value()) for name, (setting, _) in settings]
            execute(loader, module)
            for name, setting, value in before:
                if setting.value() != value:
                    self._set_by_import = self._set_by_import or (
                        f"{name} changed by the import of {Path(file).name} (to keep the worker, "
                        "import that at the top of your file)"
                    )

        return execute_and_compare

    def _thread(self) -> str | None:
        for thread in threading.enumerate():
            if thread not in self._threads and not _is_tidy(thread):
                thread.join(THREAD_SECONDS)
                if not _is_tidy(thread):
                    return f'the thread "{thread.name}" running'
        return None

    def _file(self, limit: int) -> str | None:
        try:
            if time.monotonic() < self._list_at and self._first_free() == self._free:
                return None
            writable = self._new_files()
        except OSError:
            return "too many files open"
        if writable:
            gc.collect()
            if names := _flush_writers(writable):
                return f"{names[0]} open for writing"
            if any(map(_is_locked, writable)):
                return "a file locked"
        held = len(self._open) - self._open_at_first
        return f"{held:,} files open" if 0 < OPEN_SHARE * limit < held else None

    def _new_files(self) -> set[int]:
        """Brings `_open` up to date. Returns the new ones that can change a file."""
        listed = set(map(int, os.listdir("/dev/fd")))  # noqa: PTH208
        writable = set()
        for fd in listed - self._open:
            try:
                if stat.S_ISREG(os.fstat(fd).st_mode) and (
                    fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY or _is_locked(fd)
                ):
                    writable.add(fd)
            except OSError:
                # The listing's own.
                listed.remove(fd)
        self._open = listed
        self._free, self._list_at = self._first_free(), time.monotonic() + LISTING_SECONDS
        return writable

    def _first_free(self) -> int:
        fd = os.dup(self._null)
        os.close(fd)
        return fd


def _flush_writers(fds: set[int]) -> list[str]:
    """Does for Python's open files what the end of a process would. Returns their names."""
    names = []
    for file in gc.get_objects():
        if type(file) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom, io.FileIO):
            with contextlib.suppress(OSError, ValueError):
                if file.fileno() in fds and file.writable():
                    names.append(file.name if isinstance(file.name, str) else "a file")
                    file.flush()
    return names


def _is_locked(fd: int) -> bool:
    with contextlib.suppress(OSError):
        return " WRITE " in Path(f"/proc/self/fdinfo/{fd}").read_text()
    return False


def _is_tidy(thread: threading.Thread) -> bool:
    """Whether it has ended, or belongs to a library or an idle pool, by the code that it is in."""
    frames = list(_stack(sys._current_frames().get(thread.ident or 0)))
    if not frames or type(thread).__name__ == "_DummyThread":
        return True
    owned = False
    for frame in frames:
        module, file = _module(frame), frame.f_code.co_filename
        package = module.partition(".")[0]
        if package in _TIDY_PACKAGES or module.startswith(_POOLS):
            owned = True
        elif package not in sys.stdlib_module_names or not file.startswith((_STANDARD, "<frozen")):
            return False
    return owned


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    return (outer for outer, _ in traceback.walk_stack(frame)) if frame else iter(())


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))

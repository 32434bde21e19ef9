"""Hears of each file that this Python runs, reads or writes, and logs those of the user."""

# ruff: noqa: PTH100, PTH116, PTH118, PTH123, PTH208

from __future__ import annotations

import contextlib
import functools
import genericpath
import marshal
import os
import re
import stat
import sys
import time
from _thread import get_ident
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from . import access_log, exit_status, native_io
from .crowds import Crowds
from .events import (
    ACCESS,
    LISTED,
    MANY,
    MODULE,
    NAMED,
    PACKAGE,
    PYTHON,
    READ,
    UPDATE,
    WRITE,
    Event,
    append_event,
)

VARIABLE = "ORCH_OBSERVE"
"""Holds the `Settings` for the Pythons that a trial starts."""

COPIED_BYTES = 1 << 20

_WRITING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND
_SYSTEM = ("/proc", "/sys", "/dev", "/etc", "/run", "/var/run", "/System", "/Library", "/nix/store")
_PREFIXES = ("/", "/usr", "/usr/local", sys.prefix, sys.base_prefix)
_IN_PREFIX = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "etc", "ssl", "cuda")
_DATA_IN_SYSTEM = ("/dev/shm/", "/run/media/")
_CACHE_VARIABLES = (
    *("XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "HF_DATASETS_CACHE", "TORCH_HOME", "ORCH_CACHE"),
    *("TORCHINDUCTOR_CACHE_DIR", "TORCH_EXTENSIONS_DIR", "TRITON_CACHE_DIR", "MPLCONFIGDIR"),
    *("NUMBA_CACHE_DIR", "PYTHONPYCACHEPREFIX"),
)
_NEVER = ("/__pycache__/", "/torchinductor_", ".egg-info/", ".dist-info/", "/.cache/")
_SCRIPTS = (".py", ".sh", ".bash", ".r", ".jl", ".lua")
_OPTIONAL = (".yaml", ".yml", ".toml")
_PACKAGE_FOLDERS = ("/site-packages/", "/dist-packages/")


class Settings(NamedTuple):
    log: str
    attempt_file: str
    project: str
    """The grid's folder."""
    copied: tuple[str, ...]
    """The suffixes of the files whose content is logged too, since it may be edited any time."""
    skipped: tuple[str, ...]
    """Further folders that are never logged."""

    def encoded(self) -> str:
        return marshal.dumps(tuple(self), 2).hex()


class Places:
    """Tells the user's own files from those of the system, the installation and caches."""

    def __init__(self, settings: Settings) -> None:
        self._project = settings.project + "/"
        system = [*_SYSTEM, *(os.path.join(a, b) for a in _PREFIXES for b in _IN_PREFIX)]
        system += [os.path.join(sys.prefix, "pyvenv.cfg")]
        system += [os.environ[name] for name in _CACHE_VARIABLES if os.environ.get(name)]
        folders = (os.path.abspath(folder) + "/" for folder in [*system, *settings.skipped])
        # Nothing that holds the project is a system folder or a cache.
        self._skipped = tuple(folder for folder in folders if not self._project.startswith(folder))
        self._holds_packages: dict[str, bool] = {}

    def is_users(self, path: str) -> bool:
        path += "/"
        if path.startswith(self._skipped) and not path.startswith(_DATA_IN_SYSTEM):
            return False
        within = path[len(self._project) - 1 :] if path.startswith(self._project) else path
        return not any(mark in within for mark in _NEVER) and self.package_folder(path) is None

    def package_folder(self, path: str) -> str | None:
        """The folder of installed packages that holds this path, with its closing slash."""
        for mark in _PACKAGE_FOLDERS:
            if mark in path and mark not in self._project:
                return path[: path.index(mark) + len(mark)]
        for entry in sys.path:
            folder = f"{entry}/"
            if entry and path.startswith(folder) and self._is_pip_target(folder):
                return folder
        return None

    def _is_pip_target(self, folder: str) -> bool:
        if folder not in self._holds_packages:
            names = []
            with contextlib.suppress(OSError):
                names = [] if self._project.startswith(folder) else os.listdir(folder)
            self._holds_packages[folder] = any(name.endswith(".dist-info") for name in names)
        return self._holds_packages[folder]


class Hook:
    def __init__(self, settings: Settings) -> None:
        self._access_log = access_log.AccessLog(settings.attempt_file)
        self._settings = settings
        self._places = Places(settings)
        self._busy: set[int] = set()
        """The threads whose opens are ours, and not the trial's."""
        self._packages: set[tuple[str, str]] = set()
        self._copied: set[tuple[Any, ...]] = set()
        self._seen: set[tuple[Any, ...]] = set()
        self._crowds = Crowds(settings.project)
        self._skipped: set[tuple[str, str]] = set()
        """Crowded folders and suffixes as `open` was given them, to be known at a glance."""

    def install(self, after_import: Callable[[str, Callable[[Any], object]], None]) -> None:
        of_code: dict[str, Callable[..., None]] = {
            "exec": lambda code: self._ran(getattr(code, "co_filename", None)),
            "import": lambda _name, extension, *_: self._ran(extension),
            "ctypes.dlopen": self._loaded,
            "os.chdir": lambda _: self._skipped.clear(),
        }
        handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "sqlite3.connect": lambda database: self._note(UPDATE, native_io.local_path(database)),
            "os.listdir": self._listed,
            "os.scandir": self._listed,
            "os.rename": lambda _old, new, *_: self._note(WRITE, new, access_log.REPLACE),
            "os.remove": self._removed,
            "subprocess.Popen": self._started,
            "os.system": lambda command: self._started(None, [command], None),
            **of_code,
        }
        is_finalizing, busy = sys.is_finalizing, self._busy

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            is_heard = event in handlers and not is_finalizing()
            if is_heard and (get_ident() not in busy or event in of_code):
                handlers[event](*arguments)

        self._log(Event(PYTHON, sys.executable, time.time_ns(), detail=sys.version.split()[0]))
        sys.addaudithook(hear)
        # A child's new threads may get the ids of those that were left behind.
        os.register_at_fork(after_in_child=lambda: busy.intersection_update([get_ident()]))
        for name in ("exists", "isfile"):
            watched = self._watched(getattr(os.path, name))
            for module in (os.path, genericpath):
                setattr(module, name, watched)
        for name in native_io.OPENERS:
            after_import(name, native_io.patch)

    def _watched(self, test: Callable[[Any], bool]) -> Callable[[Any], bool]:
        """Hydra and others look for an optional configuration in a way that raises no event."""

        @functools.wraps(test)
        def watched(path: Any) -> bool:
            is_there = test(path)
            if not is_there and str(path).endswith(_OPTIONAL) and get_ident() not in self._busy:
                self._opened(path, "r", os.O_RDONLY)
            return is_there

        return watched

    def note_imported(self) -> None:
        """Logs the packages that this process imported before the hook was there."""
        for name, module in list(sys.modules.items()):
            file = None if "." in name else getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str):
                self._note_package(file)

    def forget(self) -> None:
        """Makes it log again what it has logged before, for a new trial in this process."""
        if self._seen:
            self._seen, self._skipped, self._crowds = set(), set(), Crowds(self._settings.project)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """What this thread opens meanwhile is not logged. What it imports is."""
        was_busy = get_ident() in self._busy
        self._busy.add(get_ident())
        try:
            yield
        finally:
            if not was_busy:
                self._busy.discard(get_ident())

    def note_access(self, kind: str, path: str) -> None:
        with self.paused():
            real = self._access_log.note(kind, path)
        if real is not None:
            self._log(Event(ACCESS, real, time.time_ns(), detail=kind))

    def _opened(self, file: Any, _mode: Any, flags: int) -> None:
        text = str(file)
        kind = (text.rpartition("/")[0], text.rpartition(".")[2])
        if kind[1] == "pyc" or (not flags & (_WRITING | os.O_RDWR) and kind in self._skipped):
            return
        if not flags & _WRITING:
            self._note(UPDATE if flags & os.O_RDWR else READ, file, access_log.READ)
        elif flags & os.O_APPEND:
            self._note(WRITE, file, access_log.APPEND)
        else:
            self._note(WRITE, file, access_log.REPLACE if flags & os.O_TRUNC else None)

    def _ran(self, file: Any) -> None:
        """Python runs a module's code even where a cached .pyc spared it opening the source."""
        if isinstance(file, str) and not file.startswith("<") and not self._note_package(file):
            self._note(MODULE, file)

    def _loaded(self, library: Any) -> None:
        if "/" in str(library):
            self._note(MODULE, library)

    def _removed(self, file: Any, folder: int) -> None:
        # `shutil.rmtree` gives each name with the descriptor of its folder.
        path = os.path.join(f"/proc/self/fd/{folder}" if folder >= 0 else "", os.fsdecode(file))
        self.note_access(access_log.REMOVE, path)

    def _listed(self, folder: Any) -> None:
        with contextlib.suppress(TypeError, OSError):
            path = os.path.abspath(os.fsdecode(folder))
            # Python lists the folders that it imports from.
            is_import = sys._getframe(2).f_code.co_filename.startswith("<frozen importlib")
            is_new = not is_import and (LISTED, path) not in self._seen and path not in sys.path
            if is_new and self._places.is_users(path):
                self._seen.add((LISTED, path))
                self._log(Event(LISTED, path, time.time_ns()))

    def _started(self, _program: Any, arguments: Any, folder: Any, *_: Any) -> None:
        """The program may be no Python, or one that was given an environment without the hook."""
        parts = [arguments] if isinstance(arguments, (str, bytes)) else arguments
        texts = [os.fsdecode(part) for part in parts]
        for word in [*texts, *re.findall(r"[^\s'\";|&]+", " ".join(texts))]:
            if word.lower().endswith(_SCRIPTS):
                self._note(NAMED, os.path.join(os.fsdecode(folder or ""), word))

    def _note_package(self, file: str) -> bool:
        folder = self._places.package_folder(file)
        if folder is None:
            return False
        name = file[len(folder) :].partition("/")[0].partition(".")[0]
        if (folder, name) not in self._packages:
            self._packages.add((folder, name))
            self._log(Event(PACKAGE, folder, time.time_ns(), detail=name))
        return True

    def _note(self, kind: str, file: Any, access: str | None = None) -> None:
        try:
            given = os.fsdecode(file)
            # After a link, `..` does not lead where the text suggests.
            path = os.path.realpath(given) if ".." in given else os.path.abspath(given)
        except (TypeError, ValueError, OSError):
            return
        if kind == READ and self._crowds.covering(path):
            self._skipped.add((given.rpartition("/")[0], given.rpartition(".")[2]))
            return
        facts = _facts(path) if self._places.is_users(path) else None
        if facts is None:
            return
        key = (kind, path, access if kind == WRITE else facts)
        if access is not None and (kind == WRITE or key not in self._seen):
            self.note_access(access, path)
        if key in self._seen:
            return
        self._seen.add(key)
        detail = access if kind == WRITE else self._copy(path, facts)
        self._log(Event(kind, path, time.time_ns(), *facts, detail=detail))
        for folder, suffix in self._crowds.add(path) if kind == READ and facts[0] >= 0 else ():
            self._log(Event(MANY, folder, time.time_ns(), detail=suffix))

    def _copy(self, path: str, facts: tuple[int, int, int]) -> bytes | None:
        is_text = path.lower().endswith(self._settings.copied) and 0 <= facts[0] <= COPIED_BYTES
        if is_text and (path, facts) not in self._copied:
            with contextlib.suppress(OSError), self.paused(), open(path, "rb") as file:
                self._copied.add((path, facts))
                return file.read()
        return None

    def _log(self, event: Event) -> None:
        with self.paused():
            append_event(self._settings.log, event)


def _facts(path: str) -> tuple[int, int, int] | None:
    """The size and times of a file. None for a folder, a pipe or the like."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return -1, -1, -1
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def observe_child(after_import: Callable[[str, Callable[[Any], object]], None]) -> None:
    if VARIABLE in os.environ and hasattr(sys, "addaudithook"):
        settings = Settings(*marshal.loads(bytes.fromhex(os.environ[VARIABLE])))
        exit_status.record_if_wanted(Places(settings).is_users)
        Hook(settings).install(after_import)

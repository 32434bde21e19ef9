"""A running submit's claim on its grid, and what it tells other terminals."""

from __future__ import annotations

import contextlib
import fcntl
import os
import socket
import threading
import time
import uuid
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import IO, Any, Self

import psutil

from orchestrator.errors import InputError
from orchestrator.store.files import Files, FolderFiles, file_name
from orchestrator.store.opening import read_json, write_json

LEASE_SECONDS = 60
BEAT_SECONDS = 1.0


@dataclass(frozen=True)
class Run:
    """A submit in progress. Times are seconds since 1970."""

    id: str
    user: str
    host: str
    pid: int
    started: float
    beat: float
    dashboard: str | None = None
    seconds_left: float | None = None
    running: list[dict[str, Any]] = field(default_factory=list)
    """For each running trial: `trial`, `host`, `seconds`, `step`, `steps` and `seconds_left`."""

    def __str__(self) -> str:
        since = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.started))
        return f"{self.user} on {self.host} (process {self.pid}, since {since})"


def run_file(grid: str) -> str:
    return f"runs/{file_name(grid)}.json"


def _stop_file(grid: str) -> str:
    return f"runs/{file_name(grid)}.stop"


def _lock_file(files: FolderFiles, grid: str) -> Path:
    return files.root / "runs" / f"{file_name(grid)}.lock"


def _last_run(files: Files, grid: str) -> Run | None:
    try:
        saved = read_json(files, run_file(grid))
    except InputError:
        # The file is not synced, so a power cut can leave it empty. Its run is over then.
        return None
    return saved and Run(**{f.name: saved[f.name] for f in fields(Run) if f.name in saved})


def live_run(files: Files, grid: str) -> Run | None:
    """The run that holds the grid's claim, if its driver is alive."""
    run = _last_run(files, grid)
    if run is None:
        return None
    if isinstance(files, FolderFiles):
        with contextlib.suppress(FileNotFoundError), _lock_file(files, grid).open() as lock:
            return None if _try_lock(lock, fcntl.LOCK_SH) else run
        return None
    if run.host == socket.gethostname() and not _is_alive(run.pid):
        return None
    return run if time.time() - run.beat < LEASE_SECONDS else None


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _try_lock(file: IO[str], kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def request_stop(files: Files, grid: str, run: Run) -> None:
    files.write(_stop_file(grid), run.id.encode(), durable=False)


def refuse_if_running(files: Files, grid: str) -> None:
    if run := live_run(files, grid):
        raise _refusal(grid, run)


def _refusal(grid: str, holder: Run | None) -> InputError:
    return InputError(
        f'"{grid}" is already running, submitted by {holder or "another process"}. '
        "Follow it with `orch status --watch`, or end it with `orch stop`."
    )


class Claim:
    """An OS lock in a folder, and a lease on S3. Either way a dead holder's claim clears."""

    def __init__(self, files: Files, grid: str) -> None:
        now = time.time()
        self.run = Run(
            uuid.uuid4().hex,
            psutil.Process().username(),
            socket.gethostname(),
            os.getpid(),
            now,
            now,
        )
        self.stop_requested = False
        self._files = files
        self._grid = grid
        self._lock: IO[str] | None = None
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._keep_beating, daemon=True)

    def __enter__(self) -> Self:
        if isinstance(self._files, FolderFiles):
            self._lock = self._acquire(_lock_file(self._files, self._grid))
        else:
            refuse_if_running(self._files, self._grid)
        self._beat()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._released.set()
        self._thread.join()
        with contextlib.suppress(OSError):
            self._files.delete(run_file(self._grid))
            self._files.delete(_stop_file(self._grid))
        if self._lock is not None:
            self._lock.close()

    def publish(self, **changes: Any) -> None:
        self.run = replace(self.run, **changes)

    def _acquire(self, path: Path) -> IO[str]:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("a")
        # `live_run` holds the lock for an instant when it probes, so one refusal proves nothing.
        for _ in range(20):
            if _try_lock(lock, fcntl.LOCK_EX):
                return lock
            time.sleep(0.05)
        lock.close()
        raise _refusal(self._grid, _last_run(self._files, self._grid))

    def _beat(self) -> None:
        state = asdict(replace(self.run, beat=time.time()))
        write_json(self._files, run_file(self._grid), state, durable=False)

    def _keep_beating(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            # A store that cannot be written is the journal's to report.
            with contextlib.suppress(OSError):
                if self._files.read(_stop_file(self._grid)) == self.run.id.encode():
                    self.stop_requested = True
                self._beat()

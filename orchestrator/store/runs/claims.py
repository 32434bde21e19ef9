"""A running submit's claim on its grid, and what it tells other terminals."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import logging
import os
import socket
import time
import uuid
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import IO, Any, Self
from urllib.parse import unquote

import psutil

from orchestrator.errors import InputError
from orchestrator.request import Shard
from orchestrator.store.drafts import is_alive
from orchestrator.store.files import LONGEST_NAME, Files, FolderFiles, file_name
from orchestrator.store.opening import read_json, write_json
from orchestrator.threads import repeating
from orchestrator.words import moment

log = logging.getLogger(__name__)

LEASE_SECONDS = 60
BEAT_SECONDS = 1.0
SETTLE_SECONDS = 0.5
"""Without a lock, of two claims that are written within this time only the later one holds."""
UPKEEP = "/upkeep"
"""What `rm`, `gc` and `merge` claim. No grid's file can have this name."""
_RUN_FILES = (".request", ".answer", ".todo", ".held", ".cells")
"""The files of `inbox`, `overlap` and `extended`, which last no longer than their run."""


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
    """For each: `trial`, `host`, `seconds`, `step`, `steps`, `seconds_left` and `metrics`."""
    jobs: list[dict[str, Any]] = field(default_factory=list)
    """For each Slurm job: `id`, `state`, `host`, `reason` and `seconds_left`."""
    shards: list[str] = field(default_factory=list)
    """Such as "0/8". There are several only in what `live_run` joins."""
    grace: float = 0
    rerun: str | None = None
    rerun_since: int | None = None
    """When the `--rerun all` that it goes on with began, in nanoseconds."""
    dashboard_login: str = ""
    """How to get the dashboard's token."""
    waiting_for: str = ""
    """A sentence on who has the GPUs that its trials wait for."""

    @property
    def running_trials(self) -> set[str]:
        return {entry["trial"] for entry in self.running}

    @property
    def dashboard_line(self) -> str:
        login = f" ({self.dashboard_login})" if self.dashboard_login else ""
        return f"Dashboard: {self.dashboard}{login}"

    def __str__(self) -> str:
        since = moment(self.started)
        return f"{self.user} on {self.host} (process {self.pid}, since {since})"


def run_file(grid: str) -> str:
    return f"runs/{file_name(grid)}.json"


def _last_run(files: Files, stem: str) -> Run | None:
    try:
        saved = read_json(files, f"runs/{stem}.json")
    except InputError:
        # The file is not synced, so a power cut can leave it empty. Its run is over then.
        return None
    return saved and Run(**{f.name: saved[f.name] for f in fields(Run) if f.name in saved})


def claim_name(grid: str, shard: Shard | None) -> str:
    """What a run claims, and names its journal and its other files for."""
    return grid if shard is None else f"{_shards_folder(grid)}{shard}"


def shards_stem(grid: str) -> str:
    """How the `file_name` of each of a grid's shards begins."""
    return file_name(_shards_folder(grid))


def _shards_folder(grid: str) -> str:
    # `file_name` shortens a long name, and then no longer begins as that of its start does.
    short = len(file_name(grid)) <= LONGEST_NAME // 2
    return f"{grid if short else hashlib.blake2b(grid.encode(), digest_size=10).hexdigest()}/"


def live_runs(files: Files, grid: str) -> dict[str, Run]:
    """The grid's run or its shards, by `claim_name`, if their drivers are alive."""
    return {
        claim: run for claim in _claims(files, grid) if (run := holder_of(files, file_name(claim)))
    }


def dead_run(files: Files, grid: str) -> Run | None:
    """A run or shard whose driver went without giving up its claim."""
    for stem in map(file_name, _claims(files, grid)):
        run = _last_run(files, stem)
        # Read twice, since a run that has just ended in good order has no holder either.
        if run and not holder_of(files, stem) and _last_run(files, stem):
            return run
    return None


def _claims(files: Files, grid: str) -> list[str]:
    return [grid] + [
        unquote(name.removesuffix(".json"))
        for name in files.names("runs")
        if name.startswith(shards_stem(grid)) and name.endswith(".json")
    ]


def live_run(files: Files, grid: str) -> Run | None:
    """The grid's run, or its running shards joined into one."""
    runs = sorted(live_runs(files, grid).values(), key=lambda run: run.started)
    if not runs or not runs[0].shards:
        return runs[0] if runs else None
    known = [run.seconds_left for run in runs if run.seconds_left is not None]
    return replace(
        runs[0],
        id="shards",
        seconds_left=max(known, default=None),
        running=[trial for run in runs for trial in run.running],
        jobs=[job for run in runs for job in run.jobs],
        shards=[shard for run in runs for shard in run.shards],
    )


def live_claims(files: Files) -> dict[str, Run]:
    """Every claim that is held, by the `file_name` of what it is on."""
    stems = [name.removesuffix(".json") for name in files.names("runs") if name.endswith(".json")]
    return {stem: run for stem in stems if (run := holder_of(files, stem))}


def is_running(files: Files, holder: str, run: Run) -> bool:
    """Whether this very run still has the claim `holder`."""
    now = holder_of(files, file_name(holder))
    return now is not None and now.id == run.id


def holder_of(files: Files, stem: str) -> Run | None:
    """The live run that has a claim. `stem` is the claim's `file_name`."""
    run = _last_run(files, stem)
    if run is None or (locked := _is_locked(files, stem)):
        return run
    # A free lock says nothing of another host, since some file systems lock on each node apart.
    if run.host == socket.gethostname() and (locked is False or not is_alive(run.pid)):
        return None
    return run if time.time() - run.beat < LEASE_SECONDS else None


def _is_locked(files: Files, stem: str) -> bool | None:
    """None where there are no locks."""
    if not isinstance(files, FolderFiles):
        return None
    try:
        with (files.root / f"runs/{stem}.lock").open() as lock:
            taken = _try_lock(lock, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
    return None if taken is None else not taken


def _try_lock(file: IO[str], kind: int) -> bool | None:
    """None if the file system has no `flock`. Each says so by another error."""
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        return None
    return True


def refuse_other_splits(files: Files, grid: str, shard: Shard | None) -> None:
    """Only shards of one N are sure to have no trial in common."""
    for claim, run in live_runs(files, grid).items():
        theirs = Shard.parse(run.shards[0]) if run.shards else None
        if shard is None or theirs is None or theirs.of != shard.of or theirs == shard:
            refuse_if_running(files, claim)


def refuse_if_running(files: Files, grid: str) -> None:
    """Waits for another host's lease to be renewed or to run out, as after a Slurm requeue."""
    stem = file_name(grid)
    first = run = holder_of(files, stem)
    while first is not None and run is not None:
        if run.host == socket.gethostname() or run.beat != first.beat or _is_locked(files, stem):
            raise _refusal(grid, run)
        if time.time() - run.beat > 3 * BEAT_SECONDS:
            log.warning(f"{run} has gone silent. Waiting up to a minute for its claim to run out.")
        time.sleep(BEAT_SECONDS / 4)
        run = holder_of(files, stem)


def wait_for_upkeep(files: Files) -> bool:
    """Returns whether it had to wait."""
    waited = False
    while run := holder_of(files, file_name(UPKEEP)):
        waited = True
        log.warning(f"waiting for the `orch rm`, `gc` or `merge` of {run} to end.")
        time.sleep(BEAT_SECONDS / 4)
    return waited


def _refusal(grid: str, holder: Run | None) -> InputError:
    if grid == UPKEEP:
        return InputError(
            f"an `orch rm`, `gc` or `merge` of {holder or 'another process'} is at work on this "
            "store. Try again when it has ended."
        )
    name, _, shard = grid.partition("/")
    return InputError(
        (f"shard {shard} of " if shard else "")
        + f'"{name}" is already running, submitted by {holder or "another process"}. '
        "Add to it with `--extend`, follow it with `orch status --watch`, or end it with "
        "`orch stop`."
    )


class Claim:
    """A lease, and an OS lock where there are any. Either way a dead holder's claim clears."""

    def __init__(self, files: Files, grid: str, shard: Shard | None = None, **facts: Any) -> None:
        """`facts` are further fields of `Run`."""
        now = time.time()
        self.run = Run(
            uuid.uuid4().hex,
            psutil.Process().username(),
            socket.gethostname(),
            os.getpid(),
            now,
            now,
            shards=[str(shard)] if shard else [],
            **facts,
        )
        self._files = files
        self._grid = claim_name(grid, shard)
        self._held = contextlib.ExitStack()

    def __enter__(self) -> Self:
        refuse_if_running(self._files, self._grid)
        stem, lock = file_name(self._grid), None
        with contextlib.ExitStack() as held:
            if isinstance(self._files, FolderFiles):
                lock = self._acquire(self._files.root / f"runs/{stem}.lock")
            if lock is not None:
                held.enter_context(lock)
            self._beat()
            if lock is None:
                time.sleep(SETTLE_SECONDS)
                if (last := _last_run(self._files, stem)) and last.id != self.run.id:
                    raise _refusal(self._grid, last)
            # Those of a run that was killed, and answers that nobody waited for.
            self._delete_run_files(lambda name: self.run.id not in name)
            held.callback(self._give_up)
            # A store that cannot be written is the journal's to report.
            held.enter_context(repeating(self._beat, BEAT_SECONDS, OSError))
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def _give_up(self) -> None:
        with contextlib.suppress(OSError):
            self._delete_run_files(lambda name: not name.endswith(".answer"))
        with contextlib.suppress(OSError):
            self._files.delete(run_file(self._grid))

    def publish(self, **changes: Any) -> None:
        self.run = replace(self.run, **changes)

    def _delete_run_files(self, which: Callable[[str], bool]) -> None:
        prefix = f"{file_name(self._grid)}@"
        for name in self._files.names("runs"):
            if name.startswith(prefix) and name.endswith(_RUN_FILES) and which(name):
                self._files.delete(f"runs/{name}")

    def _acquire(self, path: Path) -> IO[str] | None:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("a")
        # `live_run` holds the lock for an instant when it probes, so one refusal proves nothing.
        for _ in range(20):
            if taken := _try_lock(lock, fcntl.LOCK_EX):
                return lock
            if taken is None:
                lock.close()
                return None
            time.sleep(0.05)
        lock.close()
        raise _refusal(self._grid, _last_run(self._files, path.stem))

    def _beat(self) -> None:
        state = asdict(replace(self.run, beat=time.time()))
        write_json(self._files, run_file(self._grid), state, durable=False)

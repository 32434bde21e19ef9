"""Fails a trial whose numbers may be another's, because both used one file."""

from __future__ import annotations

import contextlib
import functools
import os
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import psutil

from orchestrator.dependencies.patterns import Track
from orchestrator.grid.file.spec import Grid
from orchestrator.privacy import is_hidden
from orchestrator.scheduler.folders import access_log
from orchestrator.scheduler.folders.access_log import Entry, Settings, add_entry, log_name
from orchestrator.scheduler.folders.sharing_rules import FileHistory
from orchestrator.scheduler.messages import Assignment, Ending, Outcome
from orchestrator.store.artifacts.folders import ACCESSES, KEPT_LOG
from orchestrator.store.drafts import is_alive, process_table
from orchestrator.store.files import Files, FolderFiles

MOST_LOOKS = 5
"""How often a file is sampled while the attempt that writes it runs."""
LOOKED_AT_FILES = 20
WARNING_ATTEMPTS = 5
"""Only a worker's first attempts that write files look for ones that are merely overwritten."""
LOG_TAIL_BYTES = 4 << 20
_NETWORK = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "fuse", "weka", "panfs")


class _Attempt(NamedTuple):
    """An attempt as the logs name it."""

    trial: str
    number: str
    machine: str
    pid: str


class SharedFiles:
    """A worker's part in the access logs. Call its methods while the observer is paused."""

    def __init__(
        self, grid: Grid, store: str, files: Files | None, scratch: Path, run: str
    ) -> None:
        """`files` is the store, if this node reaches it. The logs are there if it is a folder."""
        self._grid = grid
        self._track = Track(grid.execution.track, grid.path.parent.resolve())
        self._touched = scratch / "touched"
        logs = Path(tempfile.gettempdir()) / f"orch-accesses-{run}"
        if isinstance(files, FolderFiles):
            logs = files.root / ACCESSES
        self._settings = Settings(str(logs), store, str(self._touched), "")
        self._machine = process_table()
        self._warnings_left = WARNING_ATTEMPTS
        self._looks: Counter[str] = Counter()
        self._looked_at: dict[str, int] = {}

    def begin(self, assignment: Assignment) -> None:
        trial, number = assignment.checkpoint.trial, assignment.checkpoint.attempt
        models = (each.model for each in assignment.inputs.values() if each.model is not None)
        # What a trial builds on has ended before it, and is meant to be read.
        self._own_trials = {trial, *(model.trial for model in models)}
        name = "/".join(_Attempt(trial, str(number), self._machine, str(os.getpid())))
        self._settings = self._settings._replace(attempt=name)
        self._began = time.time_ns()
        self._looks.clear()
        self._looked_at.clear()
        os.environ[access_log.VARIABLE] = self._settings.encoded()

    @property
    def is_touched(self) -> bool:
        """Whether the attempt is in any log, and so needs `end`."""
        return os.access(self._settings.touched, os.F_OK)

    def look(self) -> None:
        """Samples the files that are being written, which shows two logs that stay open."""
        for path in self._touched_by(access_log.REPLACE)[:LOOKED_AT_FILES]:
            with contextlib.suppress(OSError):
                modified = Path(path).stat().st_mtime_ns
                if modified != self._looked_at.get(path) and self._looks[path] < MOST_LOOKS:
                    self._looks[path] += 1
                    self._looked_at[path] = modified
                    add_entry(self._settings, access_log.LOOK, path)

    def end(self, outcome: Outcome) -> None:
        """Turns a finished attempt into a failure if it has to, or gives it a warning."""
        os.environ.pop(access_log.VARIABLE, None)
        replaced = self._touched_by(access_log.REPLACE)
        used = self._touched_by(access_log.READ, access_log.REPORT, access_log.REPORTED)
        with contextlib.suppress(OSError):
            for path in replaced:
                add_entry(self._settings, access_log.LEFT, path)
            if outcome.ending == Ending.DONE:
                self._judge(outcome, used, replaced)
            for path in self._touched_by(access_log.REPLACE, access_log.APPEND, access_log.REPORT):
                add_entry(self._settings, access_log.END, path)
        self._touched.unlink()

    def _judge(self, outcome: Outcome, used: list[str], replaced: list[str]) -> None:
        for path in filter(self._counts, used):
            history = self._history(path)
            reporter = history.reported_with()
            rival = reporter or history.read_from()
            if rival is not None:
                self._fail(outcome, path, rival, "reported from" if reporter else "read")
                return
        if replaced and self._warnings_left:
            self._warnings_left -= 1
            for path in filter(self._counts, replaced):
                if not is_hidden(self._shown(path)) and self._history(path).is_overwritten():
                    outcome.warning = outcome.warning or (
                        f"Several trials overwrite {self._shown(path)}, so only the last one's is "
                        f"kept. {self._remedy()}"
                    )
                    return

    def _fail(self, outcome: Outcome, path: str, rival: str, verb: str) -> None:
        shown = self._shown(path)
        outcome.ending, outcome.site = Ending.ERROR, "a file that trials share"
        outcome.cause = f"it {verb} {shown}, which other trials write, so its numbers may be theirs"
        outcome.traceback = (
            f"This trial and trial {rival[:8]} both used {path}.\n{self._remedy()}\n"
            f'If no result can depend on which trial wrote it, add `track: ["!{shown}"]`.'
        )
        if verb == "read":
            add_entry(self._settings, access_log.FAIL, path)
            Path(log_name(self._settings, path) + KEPT_LOG).touch()

    def _remedy(self) -> str:
        folder = "{dir}" if self._grid.command else "trial.dir"
        if self._grid.execution.workdir == "trial":
            return (
                f"Give each trial its own: write it to {folder}, and list in `inputs` only what "
                "trials read."
            )
        return f"Give each trial its own: add `workdir: trial` to the grid, or write to {folder}."

    def _counts(self, path: str) -> bool:
        """A cache's bytes can differ with what it means unchanged, as by a time stamp."""
        relative = os.path.relpath(path, self._grid.path.parent.resolve())
        return "cache" not in relative.lower() and not self._track.leaves_out(path)

    def _shown(self, path: str) -> str:
        folder = self._grid.path.parent.resolve()
        return os.path.relpath(path, folder) if Path(path).is_relative_to(folder) else path

    def _touched_by(self, *kinds: str) -> list[str]:
        paths = defaultdict(list)
        with contextlib.suppress(FileNotFoundError):
            for line in os.fsdecode(self._touched.read_bytes()).split("\0"):
                kind, _, path = line.partition(" ")
                paths[kind].append(path)
        return list(dict.fromkeys(path for kind in kinds for path in paths[kind]))

    def _history(self, path: str) -> FileHistory:
        def is_rival(name: str) -> bool:
            other = _Attempt(*name.split("/"))
            is_same_file = other.machine == self._machine or _is_on_network(path)
            return other.trial not in self._own_trials and is_same_file

        def is_running(name: str) -> bool:
            other = _Attempt(*name.split("/"))
            return other.machine != self._machine or is_alive(int(other.pid))

        entries = _read_entries(Path(log_name(self._settings, path)))
        return FileHistory(entries, self._settings.attempt, self._began, is_rival, is_running)


def _read_entries(log: Path) -> list[Entry]:
    entries = []
    with contextlib.suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - LOG_TAIL_BYTES))
        for line in file:
            # NFS can mix two lines that are appended at once.
            with contextlib.suppress(ValueError):
                entry = Entry.decoded(line.decode())
                if entry.attempt.count("/") == len(_Attempt._fields) - 1:
                    entries.append(entry)
    return entries


@functools.lru_cache(maxsize=256)
def _is_on_network(path: str) -> bool:
    """Otherwise, the same path on another machine is another file."""
    mounts = [
        m for m in psutil.disk_partitions(all=True) if Path(path).is_relative_to(m.mountpoint)
    ]
    nearest = max(mounts, key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(_NETWORK)

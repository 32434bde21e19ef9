"""Fails a trial whose numbers may be another's, because both used one file."""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import psutil

from orchestrator.dependencies.patterns import Track
from orchestrator.grid.file.spec import Grid
from orchestrator.privacy import is_hidden
from orchestrator.scheduler.messages import Assignment, Ending, Outcome
from orchestrator.scheduler.observing.activity import Activity
from orchestrator.scheduler.observing.hook import access_log
from orchestrator.scheduler.observing.hook.access_log import Entry, add_entry, log_name
from orchestrator.scheduler.observing.sharing_rules import FileHistory
from orchestrator.store.artifacts.folders import ACCESSES, KEPT_LOG
from orchestrator.store.drafts import is_alive, process_table
from orchestrator.store.files import Files, FolderFiles

MOST_LOOKS = 5
"""How often a file is sampled while the attempt that writes it runs."""
LOOKED_AT_FILES = 20
WARNING_ATTEMPTS = 5
"""Only a worker's first attempts that write files look for ones that are merely overwritten."""
LOG_TAIL_BYTES = 4 << 20
ATTEMPT_FILE_BYTES = 3 * 4096
_NETWORK = ("nfs", "lustre", "gpfs", "beegfs", "ceph", "cifs", "smb", "fuse", "weka", "panfs")


class _Attempt(NamedTuple):
    """An attempt as the logs name it."""

    trial: str
    number: str
    machine: str
    pid: str


class SharedFiles:
    """A worker's part in the access logs."""

    def __init__(self, grid: Grid, attempt_file: Path) -> None:
        self._grid = grid
        self._folder = grid.path.parent.resolve()
        self._track = Track(grid.execution.track, self._folder)
        self._machine = process_table()
        self._warnings_left = WARNING_ATTEMPTS
        self._logs = self._store = ""
        attempt_file.write_bytes(b"\n" * ATTEMPT_FILE_BYTES)
        with attempt_file.open("r+b") as file:
            # So that beginning a trial takes no system call.
            self._attempt_file = mmap.mmap(file.fileno(), 0)

    def connect(self, store: str, files: Files | None, run: str) -> None:
        """`files` is the store, if this node reaches it. The logs are there if it is a folder."""
        self._store, self._logs = store, f"{tempfile.gettempdir()}/orch-accesses-{run}"
        if isinstance(files, FolderFiles):
            self._logs = str(files.root / ACCESSES)

    def begin(self, assignment: Assignment) -> None:
        self._assignment, checkpoint = assignment, assignment.checkpoint
        self._announce(f"{checkpoint.trial}/{checkpoint.attempt}/{self._machine}/{os.getpid()}")
        self._looks: defaultdict[str, set[int]] = defaultdict(set)

    def look(self, activity: Activity) -> None:
        """Samples the files that are being written, which shows two logs that stay open."""
        for path in activity.accessed(access_log.REPLACE)[:LOOKED_AT_FILES]:
            with contextlib.suppress(OSError):
                modified, looks = Path(path).stat().st_mtime_ns, self._looks[path]
                if modified not in looks and len(looks) < MOST_LOOKS:
                    looks.add(modified)
                    self._add(access_log.LOOK, path)

    def end(self, activity: Activity, outcome: Outcome) -> None:
        """Turns a finished attempt into a failure if it has to, or gives it a warning."""
        with contextlib.suppress(OSError):
            for path in activity.accessed(access_log.REPLACE):
                self._add(access_log.LEFT, path)
            if outcome.ending == Ending.DONE:
                self._judge(activity, outcome)
            for path in activity.accessed(access_log.REPLACE, access_log.APPEND, access_log.REPORT):
                self._add(access_log.END, path)
        self._announce("")

    def has_running_writer(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            return self._history(path).has_running_writer()
        return False

    def _announce(self, attempt: str) -> None:
        self._attempt = attempt
        lines = os.fsencode(f"{self._logs}\n{self._store}\n{attempt}\n")
        self._attempt_file[: len(lines)] = lines

    def _add(self, kind: str, path: str) -> None:
        add_entry(log_name(self._logs, path), self._attempt, kind, path)

    def _judge(self, activity: Activity, outcome: Outcome) -> None:
        used = activity.accessed(access_log.READ, access_log.REPORT, access_log.REPORTED)
        replaced = activity.accessed(access_log.REPLACE)
        for path in filter(self._counts, used):
            history = self._history(path)
            reporter = history.reported_with(activity.began)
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
            self._add(access_log.FAIL, path)
            Path(log_name(self._logs, path) + KEPT_LOG).touch()

    def _remedy(self) -> str:
        folder = "{dir}" if self._grid.command else "trial.dir"
        if self._grid.execution.workdir == "trial":
            return (
                f"Give each trial its own: write it to {folder}, and list in `inputs` only what "
                "trials read."
            )
        return f"Give each trial its own: add `workdir: trial` to the grid, or write to {folder}."

    def _counts(self, path: str) -> bool:
        folders = (each for each in Path(path).parents if not self._folder.is_relative_to(each))
        is_in_cache = any((folder / "CACHEDIR.TAG").exists() for folder in folders)
        return not is_in_cache and not self._track.leaves_out(path)

    def _shown(self, path: str) -> str:
        return path.removeprefix(f"{self._folder}/")

    def _history(self, path: str) -> FileHistory:
        # What a trial builds on has ended before it, and is meant to be read.
        models = (each.model for each in self._assignment.inputs.values() if each.model)
        own_trials = {self._assignment.checkpoint.trial, *(model.trial for model in models)}

        def is_rival(name: str) -> bool:
            other = _Attempt(*name.split("/"))
            is_same_file = other.machine == self._machine or _is_on_network(path)
            return other.trial not in own_trials and is_same_file

        def is_running(name: str) -> bool:
            other = _Attempt(*name.split("/"))
            return other.machine != self._machine or is_alive(int(other.pid))

        entries = _read_entries(Path(log_name(self._logs, path)))
        return FileHistory(entries, self._attempt, is_rival, is_running)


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

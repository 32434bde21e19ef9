"""A worker's account of what each of its trials depends on."""

from __future__ import annotations

import contextlib
import functools
import glob
import json
import os
import platform
import re
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path

from orchestrator.dependencies.digests import TEXT_SUFFIXES, docstrings_in_use
from orchestrator.dependencies.patterns import Track, anchored, is_marked
from orchestrator.dependencies.record import ABSENT, UNSTEADY, Dependencies, Read
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.values.canonical import scalars
from orchestrator.grid.workload.loading import Workload
from orchestrator.grid.workload.revisions import declared_for
from orchestrator.grid.workload.sources import source_files
from orchestrator.privacy import is_hidden, shareable
from orchestrator.scheduler.import_hook import after_import
from orchestrator.scheduler.messages import Ending, Observed, Outcome
from orchestrator.scheduler.observing.activity import Activity
from orchestrator.scheduler.observing.carry_over import CarryOver
from orchestrator.scheduler.observing.derived_files import (
    note_outputs,
    origins_of,
    wait_for_writers,
)
from orchestrator.scheduler.observing.hook import audit_hook, events
from orchestrator.scheduler.observing.hook.audit_hook import Hook, Places, Settings
from orchestrator.scheduler.observing.hook.events import Event, EventReader
from orchestrator.scheduler.observing.named_files import Named
from orchestrator.scheduler.observing.packages import versions_of
from orchestrator.scheduler.observing.python_shims import write_shims
from orchestrator.scheduler.observing.shared_files import SharedFiles
from orchestrator.scheduler.observing.trial_files import TrialFiles
from orchestrator.trial import Params

LOOK_SECONDS = (0.25, 10)
"""The least and the most time between two looks at a running attempt."""
LOOK_SHARE = 0.005
"""Within those, the most of a worker's time that goes to them."""

_PACKAGES = Path(__file__).parents[3]
_OWN_CODE = (str(_PACKAGES / "orchestrator"), str(_PACKAGES / "workloads"))
_NO_FOLDER = Path(os.devnull)
_UNOBSERVED = (
    "orch could not observe the Python that ran {}, so edits to the configuration and data that "
    "it reads will not make results stale. Keep $PYTHONPATH when you start it, without -I, -E or "
    "-S, or list those files in the grid key `track`."
)
_UNMATCHED = 'track: no file matches "{}". Its paths start from the grid\'s folder.'


class Observer:
    def __init__(self, grid: Grid, home: Path, frozen: Mapping[str, bytes], scratch: Path) -> None:
        """Make it before the workload is imported.

        `grid` and the `frozen` code are as this node sees them, perhaps in a copy. `home` is the
        grid's folder for the user.
        """
        self.activity = Activity(time.time_ns())
        """That of the current attempt, as of the last look."""
        self.lock = threading.RLock()
        """Whoever holds it keeps the thread of `keep_looking` still."""
        self.shared_files = SharedFiles(grid, scratch / "attempt")
        self._grid, self._folder, self._home = grid, grid.path.parent, home
        self._track = Track(grid.execution.track, self._folder)
        self._files = TrialFiles(self._folder, self._track, frozen, self._counts)
        self._settings = Settings(
            log=str(scratch / "observed"),
            attempt_file=str(scratch / "attempt"),
            project=str(self._folder),
            copied=tuple(TEXT_SUFFIXES),
            skipped=(*_OWN_CODE, str(scratch)),
        )
        self._log = EventReader(self._settings.log)
        self._hook = Hook(self._settings)
        self.paused, self.note_access = self._hook.paused, self._hook.note_access
        self._carry_over = CarryOver(self._files.texts)
        temporary = re.escape(os.path.realpath(tempfile.gettempdir()))
        self._scratch = re.compile(f"{temporary}/orch-[^/]*/")
        """Matches the temporary folders through which orch talks to a script."""
        self._is_running = self._is_blank = False
        self._links: dict[str, str] = {}
        self._note_folder: Callable[[], None] | None = None
        self._written: set[str] = set()
        self._digests: dict[str, str] = {}
        """Of the files as this process has them, if it keeps them in a cache."""
        self._no_paths: set[str] = set()
        self._is_shareable: dict[str, bool] = {}
        self._sent: set[str] = set()
        self._quiet: Observed | None = None
        """What the last trial gave, if the next one that reads nothing gives the same."""
        self._packages = {"python": platform.python_version()}
        self._packages |= {name: metadata.version(name) for name in _installed("orch", "ray")}
        self._own_packages = dict(self._packages)
        os.environ[audit_hook.VARIABLE] = self._settings.encoded()
        if grid.command is None:
            self._hook.install(after_import)
            self._hook.note_imported()

    def loaded(self, workload: Workload, data: Path, store: str) -> None:
        """What the workload's import has read counts for every trial."""
        self._workload = workload
        self._declared = declared_for(workload.files)
        skipped = [*self._settings.skipped, store]
        if self._declared is not None:
            skipped += [str(self._declared.folder), str(data)]
        self._places = Places(self._settings._replace(skipped=(*skipped, f"{store}/trials")))
        self._values: Params = {}
        self._is_observed = True
        with self.paused():
            self._take_events()
            self._note_outputs()
            self._carry(self._relative(self._read()))

    def begin(self, params: Params, seed: int) -> None:
        with self.lock:
            self._values = {**params, "seed": seed}
            self._is_observed = self._declared is None or self._names_code(params)
            self._links, self._note_folder, self._is_running = {}, None, True
            self._hook.forget()
            if self._workload.command is not None:
                self._packages = dict(self._own_packages)
            named = self._named(params, seed) if self._is_observed else None
            if named is not None:
                with self.paused():
                    at_start = {path: self._files.as_it_is(path) for path in named.files}
                self.activity = Activity(time.time_ns(), named, at_start)
            elif self._is_blank:
                self.activity.began = time.time_ns()
            else:
                self.activity = Activity(time.time_ns())
            self._is_blank = named is None

    def enter_folder(self, folder: Path, note_folder: Callable[[], None]) -> None:
        """The trial's own files do not count, except for those that `inputs` links there.

        `note_folder` is called at each look until the attempt ends.
        """
        working = folder / self._grid.subfolder
        inputs = self._grid.execution.inputs
        with self.lock:
            self._links = {_joined(working, name): _joined(self._folder, name) for name in inputs}
            self._links[str(folder)] = ""
            self._note_folder = note_folder

    def keep_looking(self) -> None:
        """For a thread of its own."""
        least, most = LOOK_SECONDS
        while True:
            began = time.thread_time()
            if time.time_ns() > self.activity.began + least * 1e9:
                self.look()
            time.sleep(min(most, max(least, (time.thread_time() - began) / LOOK_SHARE)))

    def look(self) -> None:
        """Writes down what other trials and later attempts need to know before this one ends."""
        # A store that fails for a moment must not disturb the trial.
        with self.lock, self.paused(), contextlib.suppress(OSError):
            if self._is_running:
                self._take_events()
                self.shared_files.look(self.activity)
                self._note_outputs()
                if self._note_folder is not None:
                    self._note_folder()

    def shims(self) -> list[str]:
        """The folders to put first in the attempt's PATH."""
        hook = Path(self._settings.log).with_name("python")
        return [str(write_shims(hook))] if self.activity.named.sets_python_path else []

    def appends_to(self, log: Path, size: int) -> bool | None:
        """Whether the attempt kept the bytes that the file had. None if its writer was not seen."""
        with self.lock:
            self._take_events()
            kept = self.activity.kept_bytes.get(os.path.realpath(log))
            if kept is not None:
                return kept >= size
            return self.activity.named.appends_to(self._users_path(os.path.normpath(log)) or "")

    def so_far(self) -> Dependencies:
        """What the attempt depends on up to now."""
        with self.lock, self.paused():
            self._take_events()
            return self._record(self._own())

    def end(self, outcome: Outcome) -> None:
        """Gives a finished attempt what it depends on, or fails it for a file that it shared."""
        with self.lock:
            self._is_running = False
            self._take_events()
            self._log.trim()
            if not self._is_blank:
                with self.paused():
                    self._note_outputs()
                    self.shared_files.end(self.activity, outcome)
            if outcome.ending == Ending.DONE:
                named = self.activity.named
                is_quiet = not (named.files or named.folders)
                outcome.observed = (is_quiet and self._quiet) or self._observed()
                outcome.warning = outcome.warning or outcome.observed.warning

    def _observed(self) -> Observed:
        with self.paused():
            if self._is_observed:
                wait_for_writers(self.activity)
            own = self._own()
            record = self._record(own)
            warning = self._warning(record)
        if self._workload.command is None:
            self._carry(own)
        sources = {read.source for read in record.files.values() if read.source} - self._sent
        self._sent |= sources
        texts = {source: self._files.texts[source] for source in sources}
        observed = Observed(record, texts, json.dumps(self._packages, sort_keys=True), warning)
        varies = own or self._track.added or self._carry_over.depends_on_values
        is_steady = self._workload.command is None and not varies
        if self._declared is not None:
            is_steady = is_steady and not self._is_observed
        self._quiet = observed._replace(texts={}) if is_steady else None
        return observed

    def _carry(self, own: dict[str, Read]) -> None:
        """Keeps what a function has read, since later trials may get it from a cache."""
        # A module that was imported stays as it was, whatever is written to its file.
        written = [path for path in self.activity.writes if not path.endswith(".py")]
        self._written.update(written)
        self._carry_over.discard(set(map(self._from_home, written)))
        unopened = self._unopened()
        self._carry_over.add({path: own[path] for path in own.keys() - unopened}, self._values)
        for path, read in own.items():
            if path not in unopened or path not in self._digests:
                self._digests[path] = read.digest

    def _take_events(self) -> None:
        new = self._log.new_events()
        if new:
            self._quiet, self._is_blank = None, False
            with self.paused():
                for event in new:
                    self._take(event)

    def _take(self, event: Event) -> None:
        if event.kind == events.PACKAGE:
            self._packages |= versions_of(event.path, event.detail)
        elif event.kind == events.PYTHON:
            self._packages["python"] = event.detail
        elif event.kind == events.ACCESS:
            self.activity.accesses[event.detail][event.path] = None
        elif path := self._users_path(event.path):
            event = event._replace(path=path)
            self._files.keep_copy(event)
            if event.kind == events.NAMED:
                self._take_named(event)
            else:
                self.activity.take(event)

    def _take_named(self, script: Event) -> None:
        named, at_start = self.activity.named, self.activity.at_start
        at_start.setdefault(script.path, script._replace(detail=None))
        named.add([script.path], [self._folder])
        for path in set(named.files) - at_start.keys():
            at_start[path] = self._files.as_it_is(path)

    def _users_path(self, path: str) -> str | None:
        for link, target in self._links.items():
            if f"{path}/".startswith(f"{link}/"):
                return target and target + path[len(link) :]
        # Within the project a link is followed when a file is compared, so it may be redirected.
        if not path.startswith(f"{self._folder}/"):
            path = os.path.realpath(path)
        scratch = self._scratch.match(path)
        if scratch and not f"{self._folder}/".startswith(scratch[0]):
            return None
        return path if self._places.is_users(path) else None

    def _named(self, params: Params, seed: int) -> Named | None:
        command, inputs = self._workload.command, self._grid.execution.inputs
        words = [] if self._declared else [v for v in scalars(params) if isinstance(v, str)]
        if command is None and not inputs and self._no_paths.issuperset(words):
            return None
        named = Named()
        with self.paused():
            if command is not None:
                named.add(map(str, self._workload.files), [self._folder])
                named.add_command(command.argv(params, seed), command.start)
                logs = (source for source in command.sources if source.is_files)
                named.outputs += [
                    (command.pattern(x, params, seed, _NO_FOLDER), None) for x in logs
                ]
            else:
                named.add(words, list(dict.fromkeys([Path.cwd(), self._grid.start_folder])))
                if not (named.files or named.folders):
                    self._no_paths.update(words)
            named.add(inputs, [self._folder])
        return named

    def _names_code(self, params: Params) -> bool:
        """A built-in workload depends on the user's files only where a value names some code."""
        assert self._declared is not None
        values = (value for value in scalars(params) if isinstance(value, str))
        names_code = any(mark in value for value in values for mark in self._declared.marks)
        if names_code:
            self._quiet = None
        return names_code

    def _read(self) -> dict[str, Read]:
        """What this attempt has read or named, by absolute path."""
        if not self._is_observed:
            return {}
        files = self._files.of(self.activity)
        for file in source_files(list(map(Path, self._unseen_scripts())), self._folder):
            if str(file) not in files and self._counts(str(file)):
                files[str(file)] = self._files.of_text(str(file), file.read_bytes())
        origins = origins_of(self.activity, files, self._folder)
        return files | {path: read for path, read in origins.items() if self._counts(path)}

    def _own(self) -> dict[str, Read]:
        """With what `track` adds, by their paths from the grid's folder."""
        patterns, tracked = self._files.tracked(self.activity)
        own = self._relative(tracked | self._read()) | patterns
        for path in self._unopened() & own.keys() & self._digests.keys():
            if self._digests[path] != own[path].digest:
                own[path] = Read(UNSTEADY, is_pattern=own[path].is_pattern)
        return own

    def _unopened(self) -> set[str]:
        """What counts for this attempt, although it was not seen to read it."""
        only_named = self.activity.at_start.keys() - self.activity.reads.keys()
        return {*map(self._from_home, only_named), *self._track.added}

    def _note_outputs(self) -> None:
        def dependencies() -> dict[str, Read]:
            own = self._read()
            carried = self._carry_over.counted(self._values, self._relative(own))
            return {
                anchored(path, self._folder) if read.is_pattern else str(self._on_node(path)): read
                for path, read in carried.items()
            } | own

        note_outputs(self.activity, dependencies)

    def _unseen_scripts(self) -> list[str]:
        named = (path for path in self.activity.at_start if path.endswith(".py"))
        return [path for path in named if path not in self.activity.reads and self._counts(path)]

    def _record(self, own: dict[str, Read]) -> Dependencies:
        files = self._carry_over.counted(self._values, own) if self._is_observed else {}
        files |= own
        texts = {
            path: self._files.texts[read.source] for path, read in files.items() if read.source
        }
        files |= {path: Read(digest) for path, digest in docstrings_in_use(texts).items()}
        self._ask_privacy([path for path, read in files.items() if read.source])
        for path, read in files.items():
            if read.source and not self._is_shareable[path]:
                files[path] = read._replace(source=None)
        entry = self._workload.files and self._from_home(str(self._workload.files[0]))
        return Dependencies(files, "", entry if entry in files else None, str(self._home))

    def _ask_privacy(self, paths: Sequence[str]) -> None:
        new = {self._on_node(path): path for path in paths if path not in self._is_shareable}
        allowed = shareable(new, self._folder) if new else []
        for file, path in new.items():
            self._is_shareable[path] = file in allowed or file == self._grid.parcel

    def _warning(self, record: Dependencies) -> str | None:
        ran_python = any(path.endswith(".py") for path in self.activity.reads)
        unseen = self._unseen_scripts() if self._workload.command and not ran_python else []
        if unseen:
            return _UNOBSERVED.format(self._from_home(unseen[0]))
        unmatched = (each for each in self._track.added if record.files[each].digest == ABSENT)
        return next(map(_UNMATCHED.format, unmatched), None)

    def _counts(self, path: str) -> bool:
        if path == str(self._grid.parcel):
            return True
        return not (
            path == str(self._grid.path)
            or path in self._written
            or is_hidden(os.path.relpath(path, self._folder))
            or not self._places.is_users(path)
            or self._track.leaves_out(path)
            or _is_in_installation(Path(path).parent, self._folder)
        )

    def _relative(self, files: Mapping[str, Read]) -> dict[str, Read]:
        return {self._from_home(path, read.is_pattern): read for path, read in files.items()}

    def _from_home(self, path: str, is_pattern: bool = False) -> str:
        """The path from the user's grid folder, also for a file in this node's copy of that."""
        folder, home = str(self._folder), str(self._home)
        if is_pattern:
            folder, home = glob.escape(folder), glob.escape(home)
        is_in_copy = path.startswith(folder.removesuffix(home) + "/")
        return os.path.relpath(path, folder if is_in_copy else home)

    def _on_node(self, path: str) -> Path:
        file = Path(_joined(self._folder, path))
        return (
            file if self._folder == self._home or file.exists() else Path(_joined(self._home, path))
        )


def _joined(folder: Path, path: str) -> str:
    return os.path.normpath(folder / path)


def _is_repeat(event: Event, earlier: Event) -> bool:
    return (event.kind, event.size, event.changed) == (earlier.kind, earlier.size, earlier.changed)


def _installed(*names: str) -> list[str]:
    return [name for name in names if any(metadata.distributions(name=name))]


@functools.lru_cache(maxsize=4096)
def _is_in_installation(folder: Path, project: Path) -> bool:
    """Or in a cache or a store. Their folders have files that say so."""
    if project.is_relative_to(folder):
        return False
    return is_marked(folder) or _is_in_installation(folder.parent, project)

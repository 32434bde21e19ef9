"""A worker's account of what each of its trials depends on."""

from __future__ import annotations

import functools
import glob
import json
import os
import platform
import re
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path

from orchestrator.dependencies.digests import TEXT_SUFFIXES
from orchestrator.dependencies.patterns import Track, is_marked
from orchestrator.dependencies.record import ABSENT, Dependencies, Read
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.values.canonical import scalars
from orchestrator.grid.workload.loading import Workload
from orchestrator.grid.workload.revisions import declared_for
from orchestrator.grid.workload.sources import source_files
from orchestrator.privacy import is_hidden, shareable
from orchestrator.scheduler.folders import access_log
from orchestrator.scheduler.import_hook import after_import
from orchestrator.scheduler.messages import Observed
from orchestrator.scheduler.observing import audit_hook
from orchestrator.scheduler.observing.audit_hook import Event, Hook, Places, Settings
from orchestrator.scheduler.observing.carry_over import CarryOver
from orchestrator.scheduler.observing.derived_files import note_outputs, with_origins
from orchestrator.scheduler.observing.event_log import EventLog
from orchestrator.scheduler.observing.named_files import Named
from orchestrator.scheduler.observing.packages import versions_of
from orchestrator.scheduler.observing.trial_files import Activity, TrialFiles
from orchestrator.trial import Params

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
        """That of the current attempt, as of the last `look`."""
        self._grid, self._folder, self._home = grid, grid.path.parent, home
        self._track = Track(grid.execution.track, self._folder)
        self._files = TrialFiles(self._folder, self._track, frozen, self._counts)
        self._log = EventLog(scratch / "observed")
        skipped = (*_OWN_CODE, str(scratch))
        settings = Settings(
            str(scratch / "observed"), str(self._folder), (*TEXT_SUFFIXES,), skipped
        )
        self._settings, self._places = settings, Places(settings)
        self._hook = Hook(settings, access_log.note)
        self._carry_over = CarryOver(self._files.texts)
        temporary = re.escape(os.path.realpath(tempfile.gettempdir()))
        self._scratch = re.compile(f"{temporary}/orch-[^/]*/")
        """Matches the temporary folders through which orch talks to a script."""
        self._lock = threading.RLock()
        self._links: dict[str, str] = {}
        self._written: set[str] = set()
        self._no_paths: set[str] = set()
        self._is_shareable: dict[str, bool] = {}
        self._sent: set[str] = set()
        self._quiet: Observed | None = None
        """What the last trial gave, if the next one that reads nothing gives the same."""
        self._packages = {"python": platform.python_version()}
        self._packages |= {name: metadata.version(name) for name in _installed("orch", "ray")}
        self._own_packages = dict(self._packages)
        self.paused = self._hook.paused
        os.environ[audit_hook.VARIABLE] = settings.encoded()
        if grid.command is None:
            self._hook.install()
            self._hook.note_imported()
            for name, patch in audit_hook.PATCHES.items():
                after_import(name, patch)

    def loaded(self, workload: Workload, data: Path, store: str) -> None:
        """What the workload's import has read counts for every trial."""
        self._workload = workload
        self._declared = declared_for(workload.files)
        skipped = [*self._settings.skipped, *(f"{store}/{name}" for name in ("", "trials"))]
        if self._declared is not None:
            skipped += [str(self._declared.folder), str(data)]
        self._places = Places(self._settings._replace(skipped=tuple(skipped)))
        with self.paused():
            self.look()
            self._carry_over.add(self._relative(self._files.of(self.activity)), {})

    def begin(self, params: Params, seed: int) -> None:
        with self._lock:
            self._values = {**params, "seed": seed}
            self._is_observed = self._declared is None or self._names_code(params)
            self._links = {}
            self._hook.forget()
            self.activity = Activity(time.time_ns())
            if self._workload.command is not None:
                self._packages = dict(self._own_packages)
            if self._is_observed and (named := self._named(params, seed)):
                with self.paused():
                    at_start = {path: self._files.as_it_is(path) for path in named.files}
                self.activity = Activity(time.time_ns(), named, at_start)

    def enter_folder(self, folder: Path) -> None:
        """The trial's own files do not count, except for those that `inputs` links there."""
        working = folder / self._grid.subfolder
        inputs = self._grid.execution.inputs
        with self._lock:
            self._links = {_joined(working, name): _joined(self._folder, name) for name in inputs}
            self._links[str(folder)] = ""

    def look(self) -> None:
        """Brings `activity` up to date. Any thread may call it."""
        with self._lock:
            events = self._log.new_events()
            if events:
                self._quiet = None
                with self.paused():
                    for event in events:
                        self._take(event)

    def so_far(self) -> Dependencies:
        """What the attempt depends on up to now."""
        with self._lock, self.paused():
            self.look()
            return self._record(self._own())

    def finish(self) -> Observed:
        with self._lock:
            self.look()
            self._log.trim()
            named = self.activity.named
            if self._quiet is not None and not (named.files or named.folders):
                return self._quiet
            with self.paused():
                return self._finish()

    def _finish(self) -> Observed:
        activity, own = self.activity, self._own()
        record = self._record(own)
        if self._workload.command is None:
            # A module that was imported stays as it was, whatever is written to its file.
            written = [path for path in activity.writes if not path.endswith(".py")]
            self._written.update(written)
            self._carry_over.discard(set(map(self._from_home, written)))
            only_named = set(map(self._from_home, activity.at_start.keys() - activity.reads.keys()))
            self._carry_over.add({p: own[p] for p in own.keys() - only_named}, self._values)
        sources = {read.source for read in record.files.values() if read.source} - self._sent
        self._sent |= sources
        texts = {source: self._files.texts[source] for source in sources}
        packages = json.dumps(self._packages, sort_keys=True)
        observed = Observed(record, texts, packages, self._warning(record))
        varies = own or self._track.added or self._carry_over.depends_on_values
        is_steady = self._workload.command is None and not varies
        if self._declared is not None:
            is_steady = is_steady and not self._is_observed
        self._quiet = observed._replace(texts={}) if is_steady else None
        return observed

    def _take(self, event: Event) -> None:
        if event.kind == audit_hook.PACKAGE:
            self._packages |= versions_of(event.path, event.detail)
        elif event.kind == audit_hook.PYTHON:
            self._packages["python"] = event.detail
        elif path := self._users_path(event.path):
            event = event._replace(path=path)
            if event.kind == audit_hook.MANY:
                self.activity.crowded.add((path, event.detail))
            elif event.kind == audit_hook.LISTED:
                self.activity.listed.add(path)
            elif event.kind == audit_hook.RENAME:
                self.activity.writes[path] = event
            elif event.kind == audit_hook.WRITE:
                self.activity.writes.setdefault(path, event)
            elif event.kind == audit_hook.NAMED:
                self._take_named(event)
            else:
                self._files.keep_copy(event)
                events = self.activity.reads[path]
                if not any(_is_repeat(event, earlier) for earlier in events):
                    events.append(event._replace(detail=None))

    def _take_named(self, script: Event) -> None:
        named, at_start = self.activity.named, self.activity.at_start
        self._files.keep_copy(script)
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
                named.outputs += [command.pattern(each, params, seed, _NO_FOLDER) for each in logs]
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

    def _own(self) -> dict[str, Read]:
        """The files of this attempt alone."""
        activity = self.activity
        files = self._files.of(activity) if self._is_observed else {}
        for file in source_files(list(map(Path, self._unseen_scripts())), self._folder):
            if str(file) not in files and self._counts(str(file)):
                files[str(file)] = self._files.of_text(str(file), file.read_bytes())
        if self._is_observed:
            origins = with_origins(activity, files, self._folder)
            files = {p: read for p, read in origins.items() if p in files or self._counts(p)}
            note_outputs(activity, files)
        patterns, tracked = self._files.tracked()
        return self._relative(tracked | files) | patterns

    def _unseen_scripts(self) -> list[str]:
        named = (path for path in self.activity.at_start if path.endswith(".py"))
        return [path for path in named if path not in self.activity.reads and self._counts(path)]

    def _record(self, own: dict[str, Read]) -> Dependencies:
        files = self._carry_over.counted(self._values, own) if self._is_observed else {}
        files |= own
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

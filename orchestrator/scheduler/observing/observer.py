"""A worker's account of what each of its trials depends on."""

from __future__ import annotations

import contextlib
import json
import os
import platform
import threading
import time
from collections.abc import Callable, Collection, Mapping
from importlib import metadata
from pathlib import Path

from orchestrator.dependencies.digests import TEXT_SUFFIXES, docstrings_in_use
from orchestrator.dependencies.record import ABSENT, Dependencies, Read
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.values.canonical import scalars
from orchestrator.grid.workload.loading import Workload
from orchestrator.grid.workload.revisions import declared_for
from orchestrator.grid.workload.sources import source_files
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
from orchestrator.scheduler.observing.hook.crowds import Crowds
from orchestrator.scheduler.observing.hook.events import Event, EventReader
from orchestrator.scheduler.observing.named_files import Named
from orchestrator.scheduler.observing.packages import versions_of
from orchestrator.scheduler.observing.project_files import ProjectFiles
from orchestrator.scheduler.observing.python_shims import write_shims
from orchestrator.scheduler.observing.shared_files import SharedFiles
from orchestrator.scheduler.observing.shell_scripts import ScriptRun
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
        self.lock = threading.RLock()
        """Whoever holds it keeps the thread of `keep_looking` still."""
        self.shared_files = SharedFiles(grid, scratch / "attempt")
        self._grid, self._folder, self._home, self._frozen = grid, grid.path.parent, home, frozen
        self._settings = Settings(
            log=str(scratch / "observed"),
            attempt_file=str(scratch / "attempt"),
            project=str(self._folder),
            copied=tuple(TEXT_SUFFIXES),
            skipped=(*_OWN_CODE, str(scratch)),
        )
        self._exit_statuses = scratch / "exit-statuses"
        self._log = EventReader(self._settings.log)
        self._hook = Hook(self._settings)
        self.paused, self.note_access = self._hook.paused, self._hook.note_access
        self._activity = Activity(time.time_ns(), Crowds(str(self._folder)))
        self._values: Params = {}
        self._is_running = False
        self._is_observed = True
        """False for a built-in workload's trial that names none of the user's code."""
        self._is_blank = False
        """Whether the attempt has named no file, and nothing has been heard from it."""
        self._of_blank: dict[bool, Observed] = {}
        """What a blank attempt depends on, by `_is_observed`."""
        self._note_folder: Callable[[], None] | None = None
        self._no_paths: set[str] = set()
        self._sent: set[str] = set()
        self._own_packages = {"python": platform.python_version()}
        for name in ("orch", "ray"):
            with contextlib.suppress(metadata.PackageNotFoundError):
                self._own_packages[name] = metadata.version(name)
        self._packages = dict(self._own_packages)
        os.environ[audit_hook.VARIABLE] = self._settings.encoded()
        if grid.command is None:
            self._hook.install(after_import)
            self._hook.note_imported()

    def loaded(self, workload: Workload, data: Path, store: str) -> None:
        """What the workload's import has read counts for every trial."""
        self._workload = workload
        self._declared = declared_for(workload.files)
        skipped = (*self._settings.skipped, store, f"{store}/trials")
        if self._declared is not None:
            skipped += (str(self._declared.folder), str(data))
        places = Places(self._settings._replace(skipped=skipped))
        self._project = ProjectFiles(self._grid, self._home, places)
        self._files = TrialFiles(self._project, self._frozen)
        self._carry_over = CarryOver(self._files.texts)
        with self.paused():
            self._take_events()
            self._note_outputs()
            self._carry(self._project.relative(self._read()))

    def begin(self, params: Params, seed: int) -> None:
        with self.lock:
            self._values = {**params, "seed": seed}
            self._is_observed = self._declared is None or self._declared.names_code(params)
            self._project.trial_folder, self._note_folder, self._is_running = None, None, True
            self._hook.forget()
            if self._workload.command is not None:
                self._packages = dict(self._own_packages)
            named = self._named(params, seed) if self._is_observed else None
            if named is not None or not self._is_blank:
                self._activity = Activity(0, Crowds(str(self._folder)), named or Named())
                self._look_at_named()
            self._activity.began = time.time_ns()
            self._is_blank = named is None

    def enter_folder(self, folder: Path, note_folder: Callable[[], None]) -> None:
        """`note_folder` is called at each look until the attempt ends."""
        with self.lock:
            self._project.trial_folder, self._note_folder = folder, note_folder

    def keep_looking(self) -> None:
        """For a thread of its own."""
        least, most = LOOK_SECONDS
        while True:
            began = time.thread_time()
            if time.time_ns() > self._activity.began + least * 1e9:
                self.look()
            time.sleep(min(most, max(least, (time.thread_time() - began) / LOOK_SHARE)))

    def look(self) -> None:
        """Writes down what other trials and later attempts need to know before this one ends."""
        # A store that fails for a moment must not disturb the trial.
        with self.lock, self.paused(), contextlib.suppress(OSError):
            if self._is_running:
                self._take_events()
                self.shared_files.look(self._activity)
                self._note_outputs()
                if self._note_folder is not None:
                    self._note_folder()

    def shims(self) -> list[str]:
        """The folders to put first in the attempt's PATH."""
        hook = Path(self._settings.log).with_name("python")
        return [str(write_shims(hook))] if self._activity.named.sets_python_path else []

    def appends_to(self, log: Path, size: int) -> bool | None:
        """Whether the attempt kept the bytes that the file had. None if its writer was not seen."""
        with self.lock:
            self._take_events()
            kept = self._activity.kept_bytes.get(os.path.realpath(log))
            if kept is not None:
                return kept >= size
            path = self._project.users_path(os.path.normpath(log))
            return self._activity.named.appends_to(path or "")

    def ask_for_exit_statuses(self) -> dict[str, str]:
        """The variables to add to the command's environment, before it starts."""
        return self._activity.named.shell.ask_for_statuses(self._exit_statuses)

    def failed_script(self, running: Collection[int]) -> ScriptRun | None:
        """One that failed behind a shell, which went on as if it had not."""
        with self.lock:
            return self._activity.named.shell.first_failure(self._exit_statuses, running)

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
                self._of_blank.clear()
                with self.paused():
                    self._note_outputs()
                    self.shared_files.end(self._activity, outcome)
            if outcome.ending == Ending.DONE:
                outcome.observed = self._of_blank.get(self._is_observed) or self._observed()
                outcome.warning = outcome.warning or outcome.observed.warning

    def _observed(self) -> Observed:
        with self.paused():
            if self._is_observed:
                wait_for_writers(self._activity, self.shared_files.has_running_writer)
            own = self._own()
            record = self._record(own)
            warning = self._warning(record)
        if self._workload.command is None:
            self._carry(own)
        sources = {read.source for read in record.files.values() if read.source} - self._sent
        self._sent |= sources
        texts = {source: self._files.texts[source] for source in sources}
        observed = Observed(record, texts, json.dumps(self._packages, sort_keys=True), warning)
        if self._is_blank and not own and not self._carry_over.depends_on_values:
            self._of_blank[self._is_observed] = observed._replace(texts={})
        return observed

    def _carry(self, own: dict[str, Read]) -> None:
        """Keeps what a function has read, since later trials may get it from a cache."""
        # A module that was imported stays as it was, whatever is written to its file.
        written = [path for path in self._activity.writes if not path.endswith(".py")]
        self._project.outputs.update(written)
        self._carry_over.discard(set(map(self._project.from_home, written)))
        self._carry_over.add(own, self._values, self._unopened())

    def _take_events(self) -> None:
        new = self._log.new_events()
        if new:
            self._is_blank = False
            with self.paused():
                for event in new:
                    self._take(event)

    def _take(self, event: Event) -> None:
        if event.kind == events.PACKAGE:
            self._packages |= versions_of(event.path, event.detail)
        elif event.kind == events.PYTHON:
            self._packages["python"] = event.detail
        elif event.kind == events.ACCESS:
            self._activity.accesses[event.detail][event.path] = None
        elif path := self._project.users_path(event.path):
            event = event._replace(path=path)
            self._files.keep_copy(event)
            if event.kind == events.NAMED:
                self._activity.at_start.setdefault(path, event._replace(detail=None))
                self._activity.named.add([path], [self._folder])
                self._look_at_named()
            else:
                self._activity.take(event)

    def _look_at_named(self) -> None:
        at_start = self._activity.at_start
        with self.paused():
            for path in set(self._activity.named.files) - at_start.keys():
                at_start[path] = self._files.as_it_is(path)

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
                for source in command.sources:
                    if source.is_files:
                        log = command.pattern(source, params, seed, _NO_FOLDER)
                        named.outputs.append((log, None))
            else:
                named.add(words, list(dict.fromkeys([Path.cwd(), self._grid.start_folder])))
                if not (named.files or named.folders):
                    self._no_paths.update(words)
            named.add(inputs, [self._folder])
        return named

    def _read(self) -> dict[str, Read]:
        """What this attempt has read or named, by absolute path."""
        if not self._is_observed:
            return {}
        files = self._files.of(self._activity)
        for file in source_files(list(map(Path, self._unseen_scripts())), self._folder):
            if str(file) not in files and self._project.counts(str(file)):
                files[str(file)] = self._files.of_text(str(file), file.read_bytes())
        origins = origins_of(self._activity, lambda: self._with_carried(files), self._folder)
        return files | {path: read for path, read in origins.items() if self._project.counts(path)}

    def _own(self) -> dict[str, Read]:
        """With what `track` adds, by their paths from the grid's folder."""
        patterns, tracked = self._files.tracked(self._activity)
        own = self._project.relative(tracked | self._read()) | patterns
        return own | self._carry_over.outdated(own, self._unopened())

    def _unopened(self) -> set[str]:
        """What counts for this attempt, although it was not seen to read it."""
        named = map(self._project.from_home, self._activity.only_named())
        return {*named, *self._project.track.added}

    def _note_outputs(self) -> None:
        note_outputs(self._activity, lambda: self._with_carried(self._read()))

    def _with_carried(self, files: dict[str, Read]) -> dict[str, Read]:
        """Both are by absolute path."""
        carried = self._carry_over.counted(self._values, self._project.relative(files))
        on_node = self._project.on_node
        return {on_node(path, read.is_pattern): read for path, read in carried.items()} | files

    def _unseen_scripts(self) -> list[str]:
        scripts = (path for path in self._activity.only_named() if path.endswith(".py"))
        return sorted(filter(self._project.counts, scripts))

    def _record(self, own: dict[str, Read]) -> Dependencies:
        files = self._carry_over.counted(self._values, own) if self._is_observed else {}
        files |= own
        texts = {
            path: self._files.texts[read.source] for path, read in files.items() if read.source
        }
        files |= {path: Read(digest) for path, digest in docstrings_in_use(texts).items()}
        files = self._project.without_private_texts(files)
        entry = self._workload.files and self._project.from_home(str(self._workload.files[0]))
        return Dependencies(files, "", entry if entry in files else None, str(self._home))

    def _warning(self, record: Dependencies) -> str | None:
        ran_python = any(path.endswith(".py") for path in self._activity.reads)
        unseen = self._unseen_scripts() if self._workload.command and not ran_python else []
        if unseen:
            return _UNOBSERVED.format(self._project.from_home(unseen[0]))
        for pattern in self._project.track.added:
            if record.files[pattern].digest == ABSENT:
                return _UNMATCHED.format(pattern)
        return None

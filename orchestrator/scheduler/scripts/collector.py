"""Keeps a trial's log equal to what its running script has written, in all of its sources."""

from __future__ import annotations

import re
import sys
import time
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from orchestrator.grid.file.keys.metric_sources import WANDB, Source
from orchestrator.metric_log.attempts import continued
from orchestrator.metric_log.merging import merged
from orchestrator.metric_log.rows import Row
from orchestrator.scheduler.scripts.history import Attempt, HistoryWriter, last_attempt
from orchestrator.scheduler.scripts.logs.matched_files import AppendsTo, MatchedFiles
from orchestrator.scheduler.scripts.logs.printed import Pattern, PrintedLines
from orchestrator.scheduler.scripts.logs.text_files import JsonLines
from orchestrator.scheduler.scripts.logs.wandb_calls import WandbCalls
from orchestrator.trial import Trial

FILE_SECONDS = 1
"""The least time between looks at log files."""
REST_PER_LOOK = 30
"""After a look, so many times its duration passes before the next."""
MOST_REST = 5
OWN_FILE = "ORCH_METRICS"
NO_WANDB_NUMBERS = (
    "the script gave wandb no number. Check that its W&B logging is on, and that any wrapper "
    "adds to PYTHONPATH and does not replace it"
)
UNDECIDED = (
    "{} still begins with the rows of an earlier run, and orch could not see whether the script "
    "appended to them or wrote them again. Give each trial a log of its own, with `workdir: trial` "
    "or {{dir}}"
)


class BadMetrics(Exception):
    """A script's numbers cannot be had. `site` is equal for failures of one kind."""

    def __init__(self, message: str, site: str) -> None:
        super().__init__(message)
        self.site = site


class Collector:
    """Each look makes the log anew from what the sources hold, so earlier looks leave no trace."""

    def __init__(
        self,
        trial: Trial,
        own_file: Path,
        sources: Mapping[Source, str],
        history: Path | None,
        appends_to: AppendsTo | None = None,
    ) -> None:
        """Made before the script starts. `sources` gives each one's glob or regular expression."""
        self._trial = trial
        self._own = JsonLines(own_file, None, name=OWN_FILE)
        self._patterns = {
            source: Pattern(re.compile(pattern), source.step)
            for source, pattern in sources.items()
            if source.kind == "stdout"
        }
        self.printed = PrintedLines(list(self._patterns.values()))
        self._wandb = WandbCalls(own_file.with_name(WANDB.kind)) if WANDB in sources else None
        globs = {source: glob for source, glob in sources.items() if source.is_files}

        before = last_attempt(history)
        self._left_behind = [
            MatchedFiles(*each, trial.dir, before.inherited) for each in globs.items()
        ]
        for files in self._left_behind:
            files.read(final=False, only_in_folder=True)
            before.logs |= files.logs()
        self._earlier = continued(
            before.earlier, merged(before.logs.values(), _sources(before.earlier))
        )
        self._sources = _sources(self._earlier)

        self._files = [MatchedFiles(*each, trial.dir, {}, appends_to) for each in globs.items()]
        attempt = Attempt(self._earlier)
        for files, left in zip(self._files, self._left_behind, strict=True):
            attempt.inherited |= files.pass_over(carried_on=left.without_steps())
        self._history = HistoryWriter(history, trial.dir, attempt) if history else None
        self._look_at = self._files_at = 0.0
        self._save_history(changed=True)

    def collect(self, *, now: bool = False, final: bool = False) -> None:
        """`now`: also what is not yet due. `final`: the script has ended well."""
        started = time.monotonic()
        if not now and started < self._look_at:
            return
        changed = self.printed.read() or now
        for appended in filter(None, [self._own, self._wandb]):
            if final or appended.has_grown():
                appended.read(final)
                changed = True
        if now or started >= self._files_at:
            for files in self._files:
                changed |= files.read(final)
            self._files_at = started + FILE_SECONDS
        self._save_history(changed)
        if changed:
            rows = continued(self._earlier, merged(self._logs().values(), self._sources))
            for step in self._trial.metric_log.replace(rows):
                self._trial.logged(step)
        self._look_at = started + min(MOST_REST, REST_PER_LOOK * (time.monotonic() - started))
        if self._own.problems:
            raise BadMetrics(self._own.problems[0], OWN_FILE)

    def close(self, *, ended_well: bool) -> None:
        """Raises `BadMetrics` if a script that ended well left a source without numbers."""
        self.collect(now=True, final=ended_well)
        self._warn()
        if ended_well:
            for cause, source in self._shortfalls():
                raise BadMetrics(f"metrics: {cause}", f"metrics {source}")

    def paths(self) -> list[Path]:
        """The files from which this attempt's rows were read."""
        return [path for files in self._files for path in files.readers]

    def _logs(self, *, only_fleeting: bool = False) -> dict[str, list[Row]]:
        """The fleeting ones are those that the next attempt will not find in the folder."""
        wandb = self._wandb.log() if self._wandb else []
        logs = {OWN_FILE: self._own.rows, "stdout": self.printed.rows, WANDB.kind: wandb}
        for files in self._files:
            logs |= files.logs(only_elsewhere=only_fleeting)
        return logs

    def _save_history(self, changed: bool) -> None:
        if self._history is not None and self._history.is_due(changed):
            self._history.save(self._logs(only_fleeting=True))

    def _warn(self) -> None:
        is_text: dict[str, bool] = {}
        for (_, _, name), value in self._trial.values.items():
            if is_text.setdefault(name, isinstance(value, str)) != isinstance(value, str):
                self._trial.warning = (
                    f'In a script\'s log, "{name}" is a number at some steps and text at others. '
                    "`orch export --steps` shows them."
                )
        problems = {"what it printed": self.printed.problems}
        problems[WANDB.kind] = self._wandb.problems if self._wandb else []
        problems |= {str(files.source): files.problems() for files in self._files}
        for source, causes in problems.items():
            for cause in causes:
                print(f"orch: left out: {cause}", file=sys.stderr)
                self._trial.warning = (
                    f"Part of a script's log ({source}) could not be read and was left out. "
                    "The trial's output says which."
                )

    def _shortfalls(self) -> Iterator[tuple[str, Source]]:
        earlier = {name for row in self._earlier for name in row.values}
        if self._wandb and not (self._wandb.log() or earlier):
            yield NO_WANDB_NUMBERS, WANDB
        for source, pattern in self._patterns.items():
            if pattern not in self.printed.matched and earlier.isdisjoint(
                pattern.expression.groupindex
            ):
                yield f"no line that the script printed matches '{source.where}'", source
        for files, left in zip(self._files, self._left_behind, strict=True):
            source, paths = files.source, [*files.readers, *left.readers]
            logs = [*files.logs().values(), *left.logs().values()]
            rows = [row for log in logs for row in log]
            for path in files.undecided():
                yield UNDECIDED.format(path), source
            if not paths:
                yield self._no_file(source), source
            elif not any(row.values for row in rows) and not (left.readers and earlier):
                yield next(iter(files.problems()), f"{min(paths)} holds no metric"), source
            elif rows and source.step is not None and all(row.step is None for row in rows):
                fields = ", ".join(islice({name: 0 for row in rows for name in row.values}, 12))
                yield f'{source.where} has no field "{source.step}"; it has {fields}', source

    def _no_file(self, source: Source) -> str:
        what = "event file under" if source.kind == "tensorboard" else "file that matches"
        folder = self._trial.dir
        there = [path.relative_to(folder) for path in islice(folder.rglob("*.*"), 6)]
        holds = f"holds {', '.join(map(str, sorted(there)))}" if there else "is empty"
        return f"the script wrote no {what} {source.where}; the trial's folder {holds}"


def _sources(rows: list[Row]) -> dict[str, str]:
    return {name: row.source for row in rows if not row.is_summary for name in row.metrics()}

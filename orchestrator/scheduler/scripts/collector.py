"""Gathers a running script's numbers from ORCH_METRICS and from the grid's sources."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from orchestrator.grid.file.metric_sources import Source
from orchestrator.scheduler.scripts.logs.matched_files import MatchedFiles
from orchestrator.scheduler.scripts.logs.printed import Printed
from orchestrator.scheduler.scripts.logs.rows import Row, Unreadable
from orchestrator.scheduler.scripts.logs.text_files import JsonLines
from orchestrator.scheduler.scripts.timeline import Timeline, Value
from orchestrator.trial import Trial, flattened

FILE_SECONDS = (1, 5)
"""The least and the most time between looks at log files. It grows with what a look costs."""
HISTORY_SECONDS = 0.1
LINES_NAMED = 5


class BadMetrics(Exception):
    def __init__(self, message: str, site: str) -> None:
        super().__init__(message)
        self.site = site


class Collector:
    def __init__(
        self, trial: Trial, own_file: Path, sources: Mapping[Source, str], history: Path | None
    ) -> None:
        """Made before the script starts. `sources` gives each one's glob or regular expression."""
        self.printed = {s: Printed(p, s.step) for s, p in sources.items() if s.kind == "stdout"}
        self._files = [MatchedFiles(s, p) for s, p in sources.items() if s.kind != "stdout"]
        self._trial = trial
        self._own = JsonLines(own_file, None, "ORCH_METRICS")
        self._timeline = Timeline(trial, history)
        self._served = {
            source
            for source, reader in self.printed.items()
            if reader.pattern.groupindex.keys() & self._timeline.earlier.keys()
        }
        self._stepped: set[Source] = set()
        self._unreadable: dict[str, Source] = {}
        self._origins: dict[str, Path] = {}
        self._types: dict[str, type] = {}
        self._files_at = self._history_at = 0.0
        for files in self._files:
            rows = files.left_behind(trial.dir)
            self._timeline.catch_up((row.step, self._metrics(files.source, row)) for row in rows)

    def collect(self, *, now: bool = False, final: bool = False) -> None:
        """`now`: also what is not yet due. `final`: the script has ended well."""
        for row in self._own.read(final):
            if isinstance(row, Unreadable):
                raise BadMetrics(row.why, "ORCH_METRICS")
            try:
                metrics = flattened(row.metrics)
            except TypeError as error:
                raise BadMetrics(f"ORCH_METRICS: {error}", "ORCH_METRICS") from None
            self._timeline.add(row.step, metrics)
        for source, reader in self.printed.items():
            for row in reader.read():
                self._take(source, row)
        started = time.monotonic()
        if now or started >= self._files_at:
            for files in self._files:
                for path, row in files.read(final):
                    self._take(files.source, row, path)
            least, most = FILE_SECONDS
            self._files_at = started + min(most, max(least, 50 * (time.monotonic() - started)))
        if now or started >= self._history_at:
            self._history_at = started + HISTORY_SECONDS
            self._timeline.save()

    def close(self, *, ended_well: bool) -> None:
        """Raises `BadMetrics` if a script that ended well left a source without numbers."""
        self.collect(now=True, final=ended_well)
        self._timeline.close()
        if ended_well:
            for cause, source in islice(self._shortfalls(), 1):
                raise BadMetrics(f"metrics: {cause}", f"metrics {source}")

    def _take(self, source: Source, row: Row | Unreadable, path: Path | None = None) -> None:
        if isinstance(row, Unreadable):
            self._leave_out(source, row.why)
            return
        metrics = self._metrics(source, row)
        self._notice_text(source, metrics)
        if path is not None:
            self._notice_clashes(path, row.step, metrics)
        self._timeline.add(row.step, metrics)

    def _metrics(self, source: Source, row: Row) -> dict[str, Value]:
        metrics: dict[str, Value] = {}
        for name, value in row.metrics.items():
            try:
                metrics |= flattened({name: value})
            except TypeError as error:
                self._leave_out(source, str(error))
        if metrics:
            self._served.add(source)
        if row.step is not None:
            self._stepped.add(source)
        return metrics

    def _leave_out(self, source: Source, why: str) -> None:
        if why not in self._unreadable and len(self._unreadable) < LINES_NAMED:
            self._unreadable[why] = source
            print(f"orch: left out: {why}", file=sys.stderr)
            self._trial.warning = (
                f"Part of a script's log ({source}) could not be read and was left out. "
                "The trial's output says which."
            )

    def _notice_text(self, source: Source, metrics: Mapping[str, Value]) -> None:
        for name, value in metrics.items():
            if self._types.setdefault(name, type(value)) is not type(value):
                self._trial.warning = (
                    f'In a script\'s log ({source}), "{name}" is a number at some steps and text '
                    "at others. `orch export --steps` shows them."
                )

    def _notice_clashes(self, path: Path, step: int | None, metrics: Mapping[str, Value]) -> None:
        for name, value in metrics.items():
            other, self._origins[name] = self._origins.get(name, path), path
            if other != path and repr(self._timeline.own[name].get(step, value)) != repr(value):
                self._trial.warning = (
                    f'Two of a trial\'s log files give "{name}" different values for one step, '
                    "and the later one counts. Narrow the path in `metrics` if only one is meant."
                )

    def _shortfalls(self) -> Iterator[tuple[str, Source]]:
        for source in self.printed.keys() - self._served:
            yield f"no line that the script printed matches '{source.where}'", source
        for files in self._files:
            source = files.source
            why = next((why for why, whose in self._unreadable.items() if whose == source), None)
            if not files.written:
                yield self._no_file(files), source
            elif source not in self._served:
                yield why or f"{min(files.written)} holds no metric", source
            elif source.step is not None and source not in self._stepped:
                fields = ", ".join(islice(self._timeline.own, 12))
                yield f'{source.where} has no field "{source.step}"; it has {fields}', source

    def _no_file(self, files: MatchedFiles) -> str:
        what = "event file under" if files.source.kind == "tensorboard" else "file that matches"
        folder = self._trial.dir
        there = [path.relative_to(folder) for path in islice(folder.rglob("*.*"), 6)]
        holds = f"holds {', '.join(map(str, sorted(there)))}" if there else "is empty"
        return f"the script wrote no {what} {files.source.where}; the trial's folder {holds}"

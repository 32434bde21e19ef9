"""What a script's attempts logged, in a file that lasts as long as the trial's folder.

The file only grows, by a JSON value on each line. An attempt begins with the rows of all earlier
ones. It then adds the rows of those logs that the next attempt will not find in the folder.
"""

from __future__ import annotations

import contextlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from orchestrator.metric_log.attempts import continued
from orchestrator.metric_log.examples import Examples, restored
from orchestrator.metric_log.rows import Row
from orchestrator.scheduler.folders.open_files import holds_something
from orchestrator.scheduler.scripts.logs.text_files import Content


@dataclass
class Attempt:
    """What is known of one attempt."""

    earlier: list[Row] = field(default_factory=list)
    """The log as it was when the attempt began."""
    inherited: dict[str, Content] = field(default_factory=dict)
    """What the log files held then, by path."""
    logs: dict[str, list[Row]] = field(default_factory=dict)


def last_attempt(file: Path | None) -> Attempt:
    attempt = Attempt()
    for line in file.read_text().splitlines() if file and file.exists() else ():
        # A killed attempt leaves a torn line.
        with contextlib.suppress(ValueError):
            attempt = _with_entry(attempt, json.loads(line))
    return attempt


class HistoryWriter:
    """Writes nothing while the trial's folder is empty, since nothing could resume from it."""

    def __init__(self, file: Path, folder: Path, attempt: Attempt) -> None:
        self._file = file
        self._folder = folder
        self._attempt = attempt
        self._begun = False

    def is_due(self, logs_changed: bool) -> bool:
        return logs_changed if self._begun else holds_something(self._folder)

    def save(self, logs: Mapping[str, list[Row]]) -> None:
        attempt = self._attempt
        entries: list[Any] = []
        if not self._begun:
            entries.append({"earlier": _saved(attempt.earlier), "inherited": attempt.inherited})
        for name in {**attempt.logs, **logs}:
            saved, rows = attempt.logs.get(name, []), logs.get(name, [])
            if rows != saved:
                keep = _common_length(saved, rows)
                entries.append({"log": name, "keep": keep, "rows": _saved(rows[keep:])})
        if entries:
            with self._file.open("a") as file:
                # The newline in front ends a torn line.
                file.write("".join(f"\n{json.dumps(entry)}" for entry in entries))
        self._begun = True
        attempt.logs = {name: list(rows) for name, rows in logs.items()}


def _saved(rows: list[Row]) -> list[Row]:
    """JSON would write `Examples` as their mean alone."""

    def saved(value: Any) -> Any:
        return [float(value), value.parts] if isinstance(value, Examples) else value

    return [row._replace(values={n: saved(v) for n, v in row.values.items()}) for row in rows]


def _loaded(rows: list[Any]) -> list[Row]:
    return [
        Row(step, {n: restored(*v) if isinstance(v, list) else v for n, v in values.items()}, *rest)
        for step, values, *rest in rows
    ]


def _common_length(one: list[Row], other: list[Row]) -> int:
    if other[: len(one)] == one:
        return len(one)
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), len(other))


def _with_entry(attempt: Attempt, entry: Any) -> Attempt:
    match entry:
        case {"earlier": rows, "inherited": inherited}:
            contents = {path: (size, checksum) for path, (size, checksum) in inherited.items()}
            return Attempt(_loaded(rows), contents)
        case {"log": name, "keep": keep, "rows": rows}:
            attempt.logs.setdefault(name, [])[keep:] = _loaded(rows)
        # Stores from before `MetricLog` have null between attempts, and otherwise bare rows.
        case None:
            return Attempt(continued(attempt.earlier, attempt.logs.get("", [])))
        case [step, values]:
            attempt.logs.setdefault("", []).append(Row(step, values))
    return attempt

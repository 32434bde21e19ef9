"""TensorBoard's event files, through TensorBoard's own reader."""

from __future__ import annotations

import heapq
import math
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.metric_log.rows import Row
from orchestrator.scheduler.scripts.logs.fields import RowReader
from orchestrator.scheduler.scripts.logs.text_files import Content

_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|eval|dev|test")
_PLACEHOLDERS = (0, -1)


class _Event(NamedTuple):
    time: float
    folder: Path
    row: Row
    """Without values, it purges the folder's events from its step on."""


class EventFile(RowReader):
    """The scalars of one file, without the placeholders that Lightning starts it with."""

    def __init__(self, path: Path, step_field: str | None, inherited: Content | None) -> None:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

        super().__init__(step_field)
        self.inherited = inherited
        self.events: list[_Event] = []
        self._path = path
        self._loader = EventFileLoader(str(path))
        self._scalars: dict[str, str] = {}
        """The metric's name for each scalar's tag."""

    @staticmethod
    def content(path: Path) -> Content:
        return path.stat().st_size, 0

    def read(self, final: bool) -> None:
        # Each writer begins a file of its own, so nothing more will come in an inherited one.
        for event in () if self.inherited else self._loader.Load():
            if event.session_log.status == event.session_log.START:
                self.events.append(_Event(event.wall_time, self._path.parent, Row(event.step, {})))
            numbers = self._numbers(event)
            if numbers:
                row = Row(event.step, self.values_of(numbers))
                self.events.append(_Event(event.wall_time, self._path.parent, row))

    def _numbers(self, event: Any) -> dict[str, float]:
        from tensorboard.util.tensor_util import make_ndarray

        numbers = {}
        for value in event.summary.value:
            tag, plugin = value.tag, value.metadata.plugin_data
            # Some writers say what a tag is only with its first value.
            if plugin.plugin_name == "scalars" and tag not in self._scalars:
                self._scalars[tag] = self._name(tag)
            if tag == "_hparams_/experiment":
                self._drop_announced(plugin.content, event.step)
            elif tag in self._scalars:
                # Through text, so that a float32 0.1 does not become 0.10000000149.
                number = float(str(make_ndarray(value.tensor).reshape(())[()]))
                if (tag, number) != ("hp_metric", -1):
                    numbers[self._scalars[tag]] = number
        return numbers

    def _drop_announced(self, experiment: bytes, step: int) -> None:
        """`log_hyperparams` writes a stand-in for each metric, and then names those metrics."""
        from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

        announced = HParamsPluginData.FromString(experiment).experiment.metric_infos
        names = {self._scalars.get(metric.name.tag, "") for metric in announced}
        for position in reversed(range(len(self.events))):
            row = self.events[position].row
            if row.step != step or not names:
                break
            if not names.isdisjoint(row.values):
                names -= row.values.keys()
                del self.events[position]

    def _name(self, tag: str) -> str:
        """Keras and `add_scalars` give several curves one tag, in a folder for each."""
        folder, above = self._path.parent.name, self._path.parent.parent
        group = tag.replace("/", "_") + "_"
        # `add_scalars` puts its folders within that of its own writer, which has a file too.
        if folder.startswith(group) and _has_events(above):
            return f"{tag}/{folder.removeprefix(group)}"
        if str(above).endswith(f"/{tag}") and _has_events(above.parents[tag.count("/")]):
            return f"{tag}/{folder}"
        if _SPLIT.fullmatch(folder) and not tag.startswith(folder[:3]):
            return f"{folder}/{tag}"
        return tag


def rows_of_events(files: Iterable[EventFile]) -> list[Row]:
    """The rows of all the files in the order of writing, except those that were purged."""
    kept: list[_Event] = []
    for event in heapq.merge(*(file.events for file in files), key=lambda event: event.time):
        if event.row.values:
            kept.append(event)
        else:
            start = event.row.step or 0
            kept = [e for e in kept if e.folder != event.folder or (e.row.step or 0) < start]
    return _without_placeholders([event.row for event in kept])


def _without_placeholders(rows: list[Row]) -> list[Row]:
    """Drops an unannounced 0 or -1 at step 0 from a curve that goes on at steps like 49, 99, 149.

    Lightning logs every nth step so, and step 0 is then none of them.
    """
    starts: defaultdict[str, list[Row]] = defaultdict(list)
    for row in (row for row in rows if len(row.values) == 1):
        start = starts[next(iter(row.values))]
        if len(start) < 3:
            start.append(row)
    placeholders = set()
    for name, start in starts.items():
        steps = [row.step or 0 for row in start]
        every = steps[1] + 1 if len(steps) == 3 else math.nan
        on_every_nth = every > 2 and steps == [0, every - 1, 2 * every - 1]
        if on_every_nth and start[0].values[name] in _PLACEHOLDERS:
            placeholders.add(id(start[0]))
    return [row for row in rows if id(row) not in placeholders]


def _has_events(folder: Path) -> bool:
    return any(folder.glob("*tfevents*"))

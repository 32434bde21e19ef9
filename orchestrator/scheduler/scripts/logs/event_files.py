"""TensorBoard's event files, through TensorBoard's own reader."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from orchestrator.scheduler.scripts.logs.rows import Row

_SPLIT = re.compile(r"train(ing)?|val(id|idation)?|eval|dev|test")


class EventFile:
    def __init__(self, path: Path) -> None:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

        self._events = EventFileLoader(str(path)).Load
        self._above, self._folder = str(path.parent.parent), path.parent.name
        self._scalars: set[str] = set()

    def read(self, final: bool) -> Iterator[Row]:
        from tensorboard.util.tensor_util import make_ndarray

        for event in self._events():
            for value in event.summary.value:
                # Some writers say what a tag is only with its first value.
                if value.metadata.plugin_data.plugin_name == "scalars":
                    self._scalars.add(value.tag)
                if value.tag in self._scalars:
                    number = make_ndarray(value.tensor).reshape(())[()]
                    # Lightning's stand-in for a metric that the script did not choose.
                    if (value.tag, number) != ("hp_metric", -1):
                        # Through text, so that a float32 0.1 does not become 0.10000000149.
                        yield Row(event.step, {self._name(value.tag): float(str(number))})

    def skip(self) -> None:
        # Each writer begins a file of its own, so nothing more will come in this one.
        self._events = tuple

    def _name(self, tag: str) -> str:
        """Keras and `add_scalars` give several curves one tag, in a folder for each."""
        group = tag.replace("/", "_") + "_"
        if self._folder.startswith(group) or self._above.endswith(f"/{tag}"):
            return f"{tag}/{self._folder.removeprefix(group)}"
        if _SPLIT.fullmatch(self._folder) and not tag.startswith(self._folder[:3]):
            return f"{self._folder}/{tag}"
        return tag

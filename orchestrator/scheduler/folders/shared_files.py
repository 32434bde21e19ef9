"""Notices trials that write the same file in the working folder that they share.

No portable call tells which process wrote a file, and `torch.save` writes from C++, unseen by
Python. So a trial is taken to have written each file that changed while it ran, if its code or
parameters spell that file's whole path.
"""

from __future__ import annotations

import contextlib
import logging
import os
import re
import time
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from orchestrator.grid.file.spec import Grid

log = logging.getLogger(__name__)

MOST_ENTRIES = 2000
FIRST_LOOKS = 5
"""A worker's first trials are all looked at as they end."""
SHARE = 0.002
"""The most of a worker's time that other looks take."""
_CLOCK_TICK = 0.01
"""The time that the kernel gives a file can lag by this much."""
_QUOTED = re.compile(r""""[^"\n]*"|'[^'\n]*'""")
_FIELD = re.compile(r"\$?\{([^{}]*)\}|\$(\w+)|%\d*[ds]")
_WORD = re.compile(r"[\w.#@+?-]+")


class WrittenFiles:
    """The worker's side."""

    def __init__(
        self, grid: Grid, folder: Path, code: Collection[Path], skip: Iterable[Path]
    ) -> None:
        self._folder = folder
        self._skip = {*map(str, code), *map(str, skip)}
        texts = [" ".join(grid.command or ())]
        for file in code:
            with contextlib.suppress(OSError):
                text = file.read_text(errors="replace")
                texts += _QUOTED.findall(text) if file.suffix == ".py" else [text]
        self._text = "\n".join(texts)
        # `choices=["adam", "sgd"]` does not make runs/adam a folder of every trial.
        self._values = {
            node.text
            for case in grid.cases
            for setting in case.settings.values()
            if isinstance(setting.values, tuple)
            for node in setting.values
        }
        # The built-in workloads write nothing there.
        self._shared = grid.execution.workdir == "grid" and ":" in (grid.workload or ":")
        self._free_looks = FIRST_LOOKS
        self._next_look = 0.0

    def begin(self, params: Mapping[str, Any], seed: int) -> None:
        self._trial = (time.time() - _CLOCK_TICK, params, seed)
        self._found: tuple[str, ...] = ()

    def look(self, *, hurried: bool = True) -> tuple[str, ...]:
        """The paths that the trial has written, as of the last look that could be afforded."""
        now = time.monotonic()
        if self._shared and (now >= self._next_look or (hurried and self._free_looks > 0)):
            started, params, seed = self._trial
            words = self._words({**params, "seed": seed})
            self._found = tuple(islice(self._changed(self._folder, words, started), 20))
            self._free_looks -= hurried
            self._next_look = now + (time.monotonic() - now) / SHARE
        return self._found

    def _words(self, params: Mapping[str, Any]) -> set[str]:
        def filled(field: re.Match[str]) -> str:
            expression = (field[1] or field[2] or "").partition(":")[0]
            name = "".join(re.findall(r"\w+", expression)[-1:])
            if name in params:
                return str(params[name])
            return "#" if re.search("epoch|step|iter", name) else "?"

        spelled = set(_WORD.findall(_FIELD.sub(filled, self._text))) - self._values
        return spelled | set(_WORD.findall(" ".join(map(str, params.values()))))

    def _changed(self, folder: Path, words: set[str], since: float) -> Iterator[str]:
        with contextlib.suppress(OSError), os.scandir(folder) as entries:
            for entry in islice(entries, MOST_ENTRIES):
                spelled = entry.name in words or re.sub(r"\d+", "#", entry.name) in words
                if not spelled or entry.path in self._skip:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    yield from self._changed(Path(entry.path), words, since)
                elif entry.is_file() and entry.stat().st_mtime >= since:
                    yield str(Path(entry.path).relative_to(self._folder))


class SharedFiles:
    """The driver's side. It warns once in a run."""

    def __init__(self) -> None:
        self._writers: dict[str, str] = {}
        self._warned = False

    def note(self, trial: str, paths: Iterable[str]) -> None:
        for path in paths:
            if self._writers.setdefault(path, trial) != trial and not self._warned:
                self._warned = True
                log.warning(
                    f"Several trials write {path} in the folder that they share, so one can "
                    "overwrite or read another's. Add `workdir: trial` to the grid to run each "
                    "trial in a folder of its own, or write to {dir} or trial.dir."
                )

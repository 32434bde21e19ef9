"""Keeps submits of different grids from training a trial that they share twice.

Each run lists the trials that it has to do. Where two lists meet, each run also publishes what it
holds, and begins a trial only if it has first written that down and then found it in no rival's
file. That needs no lock, so it works on S3. Two that ask at the same instant both give way.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from orchestrator.errors import InputError
from orchestrator.store.files import Files, file_name
from orchestrator.store.opening import read_json, write_json
from orchestrator.store.runs.claims import holder_of

WORTH_SECONDS = 10
"""A run tells its rivals of finished trials that took longer. Shorter ones may run twice."""
GREETING_SECONDS = 15
"""How long a newcomer waits for a rival to notice it, and so to say what it holds."""


@dataclass
class _Rival:
    stem: str
    met: float = field(default_factory=time.monotonic)
    knows_us: bool = False
    running: set[str] = field(default_factory=set)
    finished: set[str] = field(default_factory=set)


class Overlap:
    """Make it before the run plans, while holding the grid's claim."""

    def __init__(self, files: Files, holder: str, run: str) -> None:
        self.outdated = False
        """A rival has gone since the last plan, and with it the list of what it finished."""
        self._files = files
        self._stem = file_name(holder)
        self._run = run
        self._own_list: str | None = None
        self._trials = pl.Series(dtype=pl.Int64)
        self._compared: set[str] = set()
        self._rivals: dict[str, _Rival] = {}
        self._planned_for: set[str] = set()
        self._finished: list[str] = []
        self._published: dict[str, list[str]] = {}
        self._at_first = set(_lists(files.names("runs")))

    @property
    def active(self) -> bool:
        return bool(self._rivals) or self.outdated

    @property
    def has_news(self) -> bool:
        """Whether the next `exchange` tells of newly finished trials."""
        return len(self._finished) > len(self._published.get("finished", ()))

    def announce(self, trials: pl.Series) -> None:
        """Says what this run has to do. It can be called again."""
        shortened = trials.str.head(15).str.to_integer(base=16)
        if shortened.is_in(self._trials.implode()).all():
            return
        self._trials = pl.concat([self._trials, shortened]).unique()
        name = f"runs/{self._stem}@{self._run}-{time.time_ns()}.todo"
        self._files.write(name, self._trials.to_numpy().astype("<i8").tobytes(), durable=False)
        if self._own_list is not None:
            self._files.delete(self._own_list)
        self._own_list = name
        self._compared.clear()
        listing = self._files.names("runs")
        self.outdated |= not self._at_first <= set(listing)
        self._at_first = set()
        self.look(listing)

    def look(self, listing: Sequence[str]) -> None:
        """Finds new rivals in a listing of `runs/`, and drops those that have ended."""
        for name in set(_lists(listing)) - self._compared:
            self._compared.add(name)
            stem, run = _owner(name)
            if run != self._run and run not in self._rivals and self._is_live(stem, run):
                theirs = pl.Series(np.frombuffer(self._files.read(f"runs/{name}") or b"", "<i8"))
                if theirs.is_in(self._trials.implode()).any():
                    self._rivals[run] = _Rival(stem)
        for run, rival in list(self._rivals.items()):
            if not self._is_live(rival.stem, run):
                del self._rivals[run]
                self.outdated = True

    def finished(self, trial: str, seconds: float) -> None:
        """Its result must be durable before the next `exchange`."""
        if seconds > WORTH_SECONDS:
            self._finished.append(trial)

    def exchange(self, held: Collection[str]) -> set[str] | None:
        """Publishes these, and returns the trials to leave alone. None: begin nothing yet."""
        state = {"running": sorted(held), "finished": self._finished[:], "knows": [*self._rivals]}
        if state != self._published:
            write_json(self._files, f"runs/{self._stem}@{self._run}.held", state, durable=False)
            self._published = state
        for run, rival in self._rivals.items():
            with contextlib.suppress(InputError):
                theirs = read_json(self._files, f"runs/{rival.stem}@{run}.held")
                if theirs is None:
                    self.outdated |= rival.knows_us
                    continue
                rival.running, rival.finished = set(theirs["running"]), set(theirs["finished"])
                rival.knows_us = self._run in theirs["knows"]
        patient = time.monotonic() - GREETING_SECONDS
        if self.outdated or any(not r.knows_us and r.met > patient for r in self._rivals.values()):
            return None
        return self.running_elsewhere() | (self._finished_elsewhere() - self._planned_for)

    def running_elsewhere(self) -> set[str]:
        return set().union(*(rival.running for rival in self._rivals.values()))

    def about_to_plan(self) -> None:
        self.outdated = False
        self._planned_for = self._finished_elsewhere()

    def _finished_elsewhere(self) -> set[str]:
        return set().union(*(rival.finished for rival in self._rivals.values()))

    def _is_live(self, stem: str, run: str) -> bool:
        holder = holder_of(self._files, stem)
        return holder is not None and holder.id == run


def _lists(listing: Sequence[str]) -> list[str]:
    return [name for name in listing if name.endswith(".todo")]


def _owner(name: str) -> tuple[str, str]:
    stem, _, rest = name.partition("@")
    return stem, rest.partition("-")[0]

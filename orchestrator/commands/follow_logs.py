"""`orch logs -f`: trials' lines as they are printed, each behind its trial's settings."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import polars as pl

from orchestrator.commands.logs import heading
from orchestrator.planning.lookup.followed_grid import FollowedGrid
from orchestrator.planning.lookup.trial_lookup import trial_labels, trial_named
from orchestrator.store.files import Files
from orchestrator.store.reading.arrivals import Arrivals
from orchestrator.store.runs.claims import live_run
from orchestrator.store.runs.live import IS_OUTPUT, LiveReader, no_rows
from orchestrator.store.tables import LOGS
from orchestrator.terminal import shown_lines

POLL_SECONDS = 1.0
FIRST_LINES = 10
"""Of each running trial's earlier output, as with `tail -f`."""


@dataclass
class _Shown:
    """How much of an attempt's output has been shown."""

    attempt: int
    end: int = 0
    """In bytes."""
    last: str = ""

    def rest_of(self, output: str) -> str:
        """`output` is the attempt's whole log, which lacks its middle if it was long."""
        whole, last = output.encode(), self.last.encode()
        if whole[: self.end].endswith(last):
            return whole[self.end :].decode(errors="ignore")
        return output.rpartition(self.last)[2]


class LogFollower:
    def __init__(
        self, files: Files, followed: FollowedGrid, *, failed: bool, trial: str | None
    ) -> None:
        self._files = files
        self._followed = followed
        self._failed = failed
        self._only = trial and trial_named(followed.cells, trial, followed.grid.name)
        self._live = LiveReader(files, followed.grid.name)
        self._logs = Arrivals(files, LOGS, followed.cells["trial"])
        self._ended: dict[str, float] = {}
        """When each trial's last attempt ended, in nanoseconds like an attempt's number."""
        self._shown: dict[str, _Shown] = {}

    def lines(self) -> Iterator[str]:
        """Until the run ends."""
        first = True
        while True:
            # Asked before reading, so that the last round has all that the run wrote.
            running = live_run(self._files, self._followed.grid.name)
            if self._followed.update():
                self._logs.keys = self._followed.cells["trial"]
            yield from self._round(first)
            if not running:
                return
            first = False
            time.sleep(POLL_SECONDS)

    def _round(self, first: bool) -> Iterator[str]:
        pieces = pl.concat([no_rows(), *(rows.filter(IS_OUTPUT) for rows in self._live.news())])
        endings = self._logs.rows(list(LOGS.columns)).to_dicts()
        trials = {*pieces["trial"], *(ending["trial"] for ending in endings)}
        wanted = pl.col("trial").is_in(list(trials & {self._only} if self._only else trials))
        labels = trial_labels(self._followed.grid, self._followed.cells, wanted) if trials else {}
        for (trial, attempt), own in pieces.group_by("trial", "attempt", maintain_order=True):
            # A piece can arrive after its attempt's whole log has been shown.
            over = attempt < self._ended.get(trial, 0)
            if trial in labels and not over and not self._failed:
                lines = [
                    line
                    for end, text in own.select("step", "text").iter_rows()
                    for line in self._piece(trial, attempt, end, text)
                ]
                yield from self._labelled(labels[trial], lines[-FIRST_LINES if first else 0 :])
        for ending in endings:
            if (label := labels.get(ending["trial"])) is not None:
                yield from self._ending(label, ending)

    def _piece(self, trial: str, attempt: int, end: int, text: str) -> list[str]:
        if trial not in self._shown or self._shown[trial].attempt != attempt:
            self._shown[trial] = _Shown(attempt)
        shown = self._shown[trial]
        # A character that is cut in two waits for the next piece.
        skipped = end - len(text.encode()) - shown.end
        lines = _after(shown, text)
        if skipped > 3:
            lines.insert(0, f"[{skipped:,} bytes left out]")
        shown.end, shown.last = end, text[-200:]
        return lines

    def _ending(self, label: str, ending: dict[str, Any]) -> Iterator[str]:
        trial, output = ending["trial"], ending["output"] or ""
        done = ending["ending"] == "done"
        self._ended[trial] = ending["finished"].timestamp() * 1e9
        if done and self._failed:
            return
        shown = self._shown.get(trial)
        if shown and shown.attempt < self._ended[trial]:
            lines = _after(shown, self._shown.pop(trial).rest_of(output))
        else:
            lines = shown_lines(output)
        if (traceback := ending["traceback"]) and traceback not in output:
            lines += shown_lines(traceback)
        yield from self._labelled(label, lines)
        yield heading(trial, label, ending)

    def _labelled(self, label: str, lines: list[str]) -> list[str]:
        return lines if self._only else [f"[{label}] {line}" for line in lines]


def _after(shown: _Shown, text: str) -> list[str]:
    """An unfinished line is shown at once, so its end must not come as an empty one."""
    return shown_lines(text if shown.last[-1:] in ("", "\n") else text.removeprefix("\n"))

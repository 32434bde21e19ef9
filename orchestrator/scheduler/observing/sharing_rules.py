"""Decides from a file's access log whether a trial may have got another's numbers from it.

Trials that fill a download or a cache all write the same bytes, so it does not matter whose they
read. A file is shared by mistake only if it has been seen with different contents.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

from orchestrator.scheduler.observing.activity import CLOCK_TICK
from orchestrator.scheduler.observing.hook.access_log import (
    APPEND,
    END,
    FAIL,
    LEFT,
    READ,
    REMOVE,
    REPLACE,
    REPORT,
    REPORTED,
    Entry,
)

MOST_SAMPLES = 40


class _Sample(NamedTuple):
    pieces: dict[int, bytes]
    may_have_gaps: bool
    """Where one download truncates another's, zeros fill the gap for a while."""

    @property
    def size(self) -> int:
        return max((offset + len(piece) for offset, piece in self.pieces.items()), default=0)


class FileHistory:
    def __init__(
        self,
        entries: Sequence[Entry],
        attempt: str,
        is_rival: Callable[[str], bool],
        is_alive: Callable[[str], bool],
    ) -> None:
        """Seen from `attempt`. The two functions are asked about the other attempts."""
        self._entries = entries
        self._attempt = attempt
        self._is_alive = is_alive
        # What an attempt wrote after reading another trial's work is as good as that trial's.
        failed = {entry.attempt for entry in entries if entry.kind == FAIL}
        others = {entry.attempt for entry in entries} - {attempt}
        self._rivals = {other for other in others if other in failed or is_rival(other)}
        self._ends = {e.attempt: (index, e.at) for index, e in enumerate(entries) if e.kind == END}

    def reported_with(self, began: int) -> str | None:
        """A rival that wrote this log, or took its metrics from it, while this attempt ran."""
        if self._own(REPORTED):
            for rival in self._rivals_that(self._entries, REPLACE, APPEND):
                if self._ran_after(rival, began):
                    return rival
        for index, _ in self._own(REPORT):
            for rival in self._rivals_that(self._entries, REPORT):
                if self._was_running(rival, index):
                    return rival
        return None

    def read_from(self) -> str | None:
        """A rival whose writing this attempt may have read in place of its own."""
        for index, read in self._own(READ):
            rival = self._appender_before(index) if read.sample else None
            if rival is None and read.modified >= 0 and self._has_differed():
                rival = self._replacer_before(index, read)
            if rival is not None:
                return rival
        return None

    def is_overwritten(self) -> bool:
        """Whether this attempt and a rival have each put other content in the file."""
        rivals = self._rivals_that(self._entries, REPLACE)
        return bool(self._own(REPLACE) and rivals) and self._has_differed()

    def has_running_writer(self) -> bool:
        writers = self._rivals_that(self._entries, REPLACE, APPEND)
        return any(self._was_running(rival, len(self._entries)) for rival in writers)

    def _appender_before(self, index: int) -> str | None:
        """For an attempt that appends and then reads back, one whose lines are in the file too."""
        before = self._entries[:index]
        beginnings = [
            place
            for place, entry in enumerate(before)
            if entry.kind == REPLACE or (entry.kind == APPEND and entry.modified < 0)
        ]
        # Of two that create a file at once, each finds none.
        first = next((p for p in reversed(beginnings) if self._begins_anew(p)), 0)
        since = before[first:]
        if not any(entry.attempt == self._attempt and entry.kind == APPEND for entry in since):
            return None
        return next(iter(self._rivals_that(since, APPEND, REPLACE)), None)

    def _begins_anew(self, index: int) -> bool:
        earlier = self._rivals_that(self._entries[:index], APPEND, REPLACE)
        return not any(self._was_running(rival, index) for rival in earlier)

    def _replacer_before(self, index: int, read: Entry) -> str | None:
        before = self._entries[:index]
        has_written = any(e.attempt == self._attempt and e.kind == REPLACE for e in before)
        for rival in self._rivals_that(before, REPLACE):
            if self._was_running(rival, index):
                return rival
            # If the file has changed since the rival ended, its content is no longer the rival's.
            if rival in self._ends and self._ends[rival][1] >= read.modified:
                if not self._wrote_since(self._ends[rival][0], index):
                    return rival
            elif rival not in self._ends and not has_written:
                return rival
        return None

    def _wrote_since(self, start: int, stop: int) -> bool:
        return any(start < index < stop for index, _ in self._own(REPLACE))

    def _was_running(self, attempt: str, index: int) -> bool:
        """Whether it had yet to end when that entry was made. A killed one logs no end."""
        return self._ends[attempt][0] > index if attempt in self._ends else self._is_alive(attempt)

    def _ran_after(self, attempt: str, time: int) -> bool:
        return self._ends[attempt][1] >= time if attempt in self._ends else self._is_alive(attempt)

    def _has_differed(self) -> bool:
        """Whether trials have left contents in it of which neither is the start of the other."""
        if any(entry.kind == FAIL for entry in self._entries):
            return True
        writers: set[str] = set()
        first_write = None
        samples = []
        for entry in self._entries:
            is_of_trial = first_write is not None and entry.modified >= first_write - CLOCK_TICK
            if is_of_trial and len(writers) > 1:
                samples.append(_Sample(entry.sample, may_have_gaps=True))
            elif is_of_trial and entry.kind in (REPLACE, REMOVE, LEFT):
                # At other times its one writer may be half way through.
                samples.append(_Sample(entry.sample, may_have_gaps=False))
            if entry.kind in (REPLACE, APPEND, REMOVE):
                writers.add(entry.attempt)
                first_write = first_write or entry.at
        compared = samples[: MOST_SAMPLES // 2] + samples[MOST_SAMPLES // 2 :][-MOST_SAMPLES // 2 :]
        return any(_differ(one, other) for one, other in combinations(compared, 2))

    def _own(self, kind: str) -> list[tuple[int, Entry]]:
        return [
            (index, entry)
            for index, entry in enumerate(self._entries)
            if entry.attempt == self._attempt and entry.kind == kind
        ]

    def _rivals_that(self, entries: Sequence[Entry], *kinds: str) -> list[str]:
        """The latest first."""
        found = (entry.attempt for entry in reversed(entries) if entry.kind in kinds)
        return [attempt for attempt in dict.fromkeys(found) if attempt in self._rivals]


def _differ(one: _Sample, other: _Sample) -> bool:
    # A half-written archive has zeros where its writer will come back to.
    one_has_gaps = one.may_have_gaps or one.size < other.size
    other_has_gaps = other.may_have_gaps or other.size < one.size
    return any(
        a != b and not (one_has_gaps and a == 0) and not (other_has_gaps and b == 0)
        for offset in one.pieces.keys() & other.pieces.keys()
        if one.pieces[offset] != other.pieces[offset]
        for a, b in zip(one.pieces[offset], other.pieces[offset], strict=False)
    )

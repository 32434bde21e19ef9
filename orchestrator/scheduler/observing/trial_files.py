"""Which of the files that one attempt touched or named it depends on, and their digests."""

from __future__ import annotations

import contextlib
import glob
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.dependencies.digests import (
    TEXT_SUFFIXES,
    content_digest,
    file_digest,
    hashed,
    suffix_of,
)
from orchestrator.dependencies.patterns import Track, anchored, signature
from orchestrator.dependencies.record import ABSENT, UNSTEADY, Read
from orchestrator.privacy import CONFIGURATION, LARGEST_BYTES
from orchestrator.scheduler.observing.audit_hook import (
    MODULE,
    MOST_CHILDREN,
    NAMED,
    UPDATE,
    Event,
    is_crowded,
)
from orchestrator.scheduler.observing.named_files import Named

WEIGHTS = {".pt", ".pth", ".ckpt", ".tar", ".bin", ".safetensors", ".h5", ".keras"}
"""Libraries write these natively and unseen, so one that changes during a trial is its output."""
LOGGERS = {"wandb", "mlruns", "tensorboard", "lightning_logs"}
"""In `logger=wandb`, the word is not meant as the folder of that name."""
CLOCK_TICK = 10_000_000
"""The time that the kernel gives a file can lag by this many nanoseconds."""
LISTING_SHARE = 0.01
"""The most of a worker's time that goes to listing one large folder again."""
QUICK_LISTING_SECONDS = 0.05


@dataclass
class Activity:
    """What one attempt has done so far. Paths are absolute."""

    began: int
    """Nanoseconds since 1970."""
    named: Named = field(default_factory=Named)
    at_start: dict[str, Event] = field(default_factory=dict)
    """The named files as they were when it began."""
    reads: defaultdict[str, list[Event]] = field(default_factory=lambda: defaultdict(list))
    writes: dict[str, Event] = field(default_factory=dict)
    """For each file, its first opening for writing, or its last renaming if it had one."""
    listed: set[str] = field(default_factory=set)
    crowded: set[tuple[str, str]] = field(default_factory=set)
    """The folders below which it read many files, each with their suffix."""


class TrialFiles:
    def __init__(
        self,
        folder: Path,
        track: Track,
        frozen: Mapping[str, bytes],
        counts: Callable[[str], bool],
    ) -> None:
        """`frozen` is the code that runs in place of the disk's. `counts` is asked of each path."""
        self.texts: dict[str, bytes] = {}
        """By `Read.source`."""
        self._folder = folder
        self._track = track
        self._frozen = frozen
        self._counts = counts
        self._known: dict[tuple[str, int, int, int], Read] = {}
        """By a file's path, size and times."""
        self._listings: dict[str, tuple[float, list[str], str | None]] = {}

    def keep_copy(self, event: Event) -> None:
        if event.detail is not None:
            self._known[_version(event)] = self.of_text(event.path, event.detail)

    def of_text(self, path: str, text: bytes) -> Read:
        self.texts[hashed(text)] = text
        return Read(content_digest(path, text), hashed(text))

    def as_it_is(self, path: str) -> Event:
        """Like the event of a read at this moment."""
        event = Event(NAMED, path, time.time_ns())
        with contextlib.suppress(OSError):
            status = Path(path).stat()
            event = event._replace(
                size=status.st_size, modified=status.st_mtime_ns, changed=status.st_ctime_ns
            )
            is_text = suffix_of(path) in TEXT_SUFFIXES or not suffix_of(path)
            if is_text and event.size <= LARGEST_BYTES and _version(event) not in self._known:
                self.keep_copy(event._replace(detail=Path(path).read_bytes()))
        return event

    def of(self, activity: Activity) -> dict[str, Read]:
        """By absolute path, or by absolute pattern."""
        crowded = {
            (folder, suffix)
            for folder, suffix in activity.crowded
            if not is_crowded(folder.rpartition("/")[0], suffix, activity.crowded)
            and self._counts(folder)
        }
        paths = [
            path
            for path in {*activity.reads, *activity.at_start}
            if not is_crowded(path.rpartition("/")[0], os.path.splitext(path)[1], crowded)  # noqa: PTH122
            and path not in activity.writes
            and not activity.named.is_output(path)
            and self._counts(path)
        ]
        paths, patterns = self._condensed(paths, crowded)
        files = {path: self._file(path, activity) for path in paths}
        patterns += self._read_whole(paths, activity)
        for folder in dict.fromkeys(activity.named.folders):
            patterns += self._unobserved_in(folder, activity)
        for pattern in patterns:
            members, digest = self._listing(pattern)
            if digest is not None and activity.writes.keys().isdisjoint(members):
                files[pattern] = Read(digest, is_pattern=True)
        return {path: read for path, read in files.items() if read is not None}

    def tracked(self) -> tuple[dict[str, Read], dict[str, Read]]:
        """What `track` adds: its patterns as they are written, and their files if they are few."""
        patterns, files = {}, {}
        for entry in self._track.added:
            members, digest = self._listing(anchored(entry, self._folder))
            patterns[entry] = Read(digest or ABSENT, is_pattern=True)
            for path in members if len(members) <= MOST_CHILDREN else ():
                files[path] = self._as_read(self.as_it_is(path))
        return patterns, files

    def _file(self, path: str, activity: Activity) -> Read | None:
        """None for a file that turns out to be no input."""
        events = activity.reads.get(path) or [activity.at_start[path]]
        if any(event.kind == MODULE for event in events):
            frozen = self._frozen.get(os.path.realpath(path))
            if frozen is not None:
                return self.of_text(path, frozen)
        found = [event for event in events if event.size >= 0]
        now = self.as_it_is(path)
        if not found:
            is_optional = suffix_of(path) in CONFIGURATION and now.size < 0
            return Read(ABSENT) if is_optional else None
        is_new = path in activity.reads and found[0].changed >= activity.began - CLOCK_TICK
        if (is_new or now.modified != found[0].modified) and self._is_unseen_output(
            found, now, activity
        ):
            return None
        reads = [self._as_read(event, now) for event in found]
        return reads[0] if len({read.digest for read in reads}) == 1 else Read(UNSTEADY)

    def _is_unseen_output(self, events: list[Event], now: Event, activity: Activity) -> bool:
        """For a file that changed during the attempt, though no Python was seen to write it."""
        path = now.path
        if suffix_of(path) in WEIGHTS or any(event.kind == UPDATE for event in events):
            return True
        if path not in activity.reads:
            return suffix_of(path) not in TEXT_SUFFIXES
        is_rewritten = activity.began <= events[0].changed and events[0].modified != now.modified
        if is_rewritten and suffix_of(path) not in TEXT_SUFFIXES:
            # As when several trials each download it.
            return True
        is_temporary = Path(path).parent.is_relative_to(tempfile.gettempdir())
        is_elsewhere = not Path(path).is_relative_to(self._folder.parent)
        return now.size < 0 or (is_temporary and is_elsewhere)

    def _as_read(self, event: Event, now: Event | None = None) -> Read:
        if _version(event) in self._known:
            return self._known[_version(event)]
        # Data is hashed afterwards, which is as good if it has not been touched since.
        is_untouched = now is None or (now.size, now.modified) == (event.size, event.modified)
        digest = file_digest(event.path) if is_untouched else None
        if digest is None:
            return Read(UNSTEADY)
        return self._known.setdefault(_version(event), Read(digest))

    def _condensed(
        self, paths: list[str], crowded: set[tuple[str, str]]
    ) -> tuple[list[str], list[str]]:
        """The files that count one by one, and patterns in place of those that are many."""
        places: defaultdict[str, set[str]] = defaultdict(set)
        for folder, suffix in crowded:
            places[suffix].add(folder)
        for path in paths:
            places[Path(path).suffix].add(path)
        files = set(paths)
        single, patterns = [], []
        for suffix, own in places.items():
            for place in own if suffix == ".py" else self._fewer(own):
                if place in files:
                    single.append(place)
                else:
                    below = "" if self._folder.is_relative_to(place) else "**/"
                    patterns.append(f"{glob.escape(place)}/{below}*{glob.escape(suffix)}")
        return single, patterns

    def _fewer(self, places: set[str]) -> set[str]:
        """Replaces the deepest places by their folders, though by none above the project's."""
        depth = max(place.count("/") for place in places)
        while len(places) > MOST_CHILDREN and depth > 1:
            by_folder = defaultdict(list)
            for place in places:
                by_folder["/".join(place.split("/")[:depth])].append(place)
            for folder, inside in by_folder.items():
                if self._folder.is_relative_to(folder):
                    # Its pattern covers only the files that lie directly in it.
                    inside = [place for place in inside if Path(place).is_file()]
                    inside = [place for place in inside if str(Path(place).parent) == folder]
                if len(inside) > 1:
                    places = places.difference(inside) | {folder}
            depth -= 1
        return places

    def _read_whole(self, paths: list[str], activity: Activity) -> Iterator[str]:
        """Patterns for the listed folders in which it read all files of a kind, as of a glob."""
        for folder, suffix in {(str(Path(path).parent), Path(path).suffix) for path in paths}:
            is_candidate = folder in activity.listed and not self._folder.is_relative_to(folder)
            if is_candidate and suffix not in ("", ".py"):
                pattern = f"{glob.escape(folder)}/*{glob.escape(suffix)}"
                if activity.reads.keys() >= set(self._track.matching(pattern)):
                    yield pattern

    def _unobserved_in(self, folder: str, activity: Activity) -> Iterator[str]:
        """Patterns for the kinds of file in a named folder that no Python was seen to read."""
        is_log = Path(folder).name in LOGGERS
        if is_log or self._folder.is_relative_to(folder) or not self._counts(folder):
            return
        seen = set(map(suffix_of, _below(folder, activity.reads.keys() - activity.writes)))
        if not seen and any(_below(folder, activity.writes)):
            return
        members, _ = self._listing(glob.escape(folder), with_digest=False)
        by_suffix = defaultdict(list)
        for path in members:
            by_suffix[Path(path).suffix].append(path)
        changed = {
            suffix
            for suffix, paths in by_suffix.items()
            if suffix.lower() not in seen
            and any(_changed(path) >= activity.began for path in paths)
        }
        if changed and not seen:
            # It is where the trial puts its output.
            return
        observed = {*seen, *TEXT_SUFFIXES} if seen else {".py"}
        for suffix in by_suffix.keys() - changed:
            if suffix and suffix.lower() not in observed:
                yield f"{glob.escape(folder)}/**/*{glob.escape(suffix)}"

    def _listing(self, pattern: str, *, with_digest: bool = True) -> tuple[list[str], str | None]:
        began = time.monotonic()
        if pattern in self._listings and began < self._listings[pattern][0]:
            _, members, digest = self._listings[pattern]
            if digest is not None or not with_digest:
                return members, digest
        members = self._track.matching(pattern)
        digest = signature(pattern, members) if with_digest else None
        seconds = time.monotonic() - began
        if seconds > QUICK_LISTING_SECONDS:
            self._listings[pattern] = (began + seconds / LISTING_SHARE, members, digest)
        return members, digest


def _version(event: Event) -> tuple[str, int, int, int]:
    return event.path, event.size, event.modified, event.changed


def _below(folder: str, paths: Iterable[str]) -> Iterator[str]:
    return (path for path in paths if path.startswith(f"{folder}/"))


def _changed(path: str) -> int:
    try:
        return os.stat(path).st_ctime_ns  # noqa: PTH116
    except OSError:
        return 0

"""Which of the files that one attempt touched or named it depends on, and their digests."""

from __future__ import annotations

import contextlib
import glob
import os
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from orchestrator.dependencies.digests import (
    TEXT_SUFFIXES,
    Version,
    content_digest,
    file_digest,
    hashed,
    suffix_of,
)
from orchestrator.dependencies.patterns import anchored, signature
from orchestrator.dependencies.record import ABSENT, UNSTEADY, Read
from orchestrator.privacy import CONFIGURATION, LARGEST_BYTES
from orchestrator.scheduler.observing.activity import CLOCK_TICK, Activity
from orchestrator.scheduler.observing.hook.crowds import MOST_FILES
from orchestrator.scheduler.observing.hook.events import MODULE, NAMED, UPDATE, Event
from orchestrator.scheduler.observing.project_files import ProjectFiles

LOGGERS = {"wandb", "mlruns", "tensorboard", "lightning_logs"}
"""In `logger=wandb`, the word is not meant as the folder of that name."""
LISTING_SHARE = 0.01
"""The most of a worker's time that goes to listing one large folder again."""
QUICK_LISTING_SECONDS = 0.05


class _Listing(NamedTuple):
    members: list[str]
    digest: str | None
    modified: int
    """When the newest of them was."""


class TrialFiles:
    def __init__(self, project: ProjectFiles, frozen: Mapping[str, bytes]) -> None:
        """`frozen` is the code that runs in place of the disk's."""
        self.texts: dict[str, bytes] = {}
        """By `Read.source`."""
        self._folder, self._track, self._counts = project.folder, project.track, project.counts
        self._frozen = frozen
        self._known: dict[tuple[str, int, int, int], Read] = {}
        """By a file's path, size and times."""
        self._listings: dict[str, tuple[float, _Listing]] = {}
        """The slow ones, each with the time until which it serves."""

    def keep_copy(self, event: Event) -> None:
        if isinstance(event.detail, bytes):
            self._known[_version(event)] = self.of_text(event.path, event.detail)

    def of_text(self, path: str, text: bytes) -> Read:
        self.texts[hashed(text)] = text
        return Read(content_digest(path, text), hashed(text))

    def as_it_is(self, path: str) -> Event:
        """Like the event of a read at this moment."""
        event = Event(NAMED, path, time.time_ns(), *Version.of(path))
        is_text = suffix_of(path) in TEXT_SUFFIXES or not suffix_of(path)
        if is_text and event.size <= LARGEST_BYTES and _version(event) not in self._known:
            with contextlib.suppress(OSError):
                self.keep_copy(event._replace(detail=Path(path).read_bytes()))
        return event

    def of(self, activity: Activity) -> dict[str, Read]:
        """By absolute path, or by absolute pattern."""
        covering = {
            path: activity.crowds.covering(path)
            for path in {*activity.reads, *activity.at_start} - activity.writes.keys()
            if not activity.named.is_output(path) and self._counts(path)
        }
        singles = [path for path, pattern in covering.items() if pattern is None]
        files = {path: self._file(path, activity) for path in singles}
        guessed = list(self._read_whole(singles, activity))
        for folder in dict.fromkeys(activity.named.folders):
            guessed += self._unobserved_in(folder, activity)
        for pattern in {*guessed, *filter(None, covering.values())}:
            listing = self._listing(pattern)
            is_output = pattern in guessed and activity.writes.keys() & listing.members
            if listing.members and not is_output:
                files[pattern] = _pattern_as_read(listing, activity)
        return {path: read for path, read in files.items() if read is not None}

    def tracked(self, activity: Activity) -> tuple[dict[str, Read], dict[str, Read]]:
        """What `track` adds: its patterns as they are written, and their files if they are few."""
        patterns, files = {}, {}
        for entry in self._track.added:
            listing = self._listing(anchored(entry, self._folder))
            patterns[entry] = _pattern_as_read(listing, activity)
            for path in listing.members if len(listing.members) <= MOST_FILES else ():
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
        has_changed = is_new or now.modified != found[0].modified
        if has_changed and self._is_unseen_output(found, now, activity):
            return None
        reads = [self._as_read(event, now) for event in found]
        return reads[0] if len({read.digest for read in reads}) == 1 else Read(UNSTEADY)

    def _is_unseen_output(self, events: list[Event], now: Event, activity: Activity) -> bool:
        """For a file that changed during the attempt, though no Python was seen to write it."""
        path = now.path
        if any(event.kind == UPDATE for event in events):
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
        by_suffix = defaultdict(list)
        for path in self._listing(glob.escape(folder), with_digest=False).members:
            by_suffix[Path(path).suffix].append(path)
        changed = {
            suffix
            for suffix, paths in by_suffix.items()
            if suffix.lower() not in seen
            and any(Version.of(path).changed >= activity.began for path in paths)
        }
        if changed and not seen:
            # It is where the trial puts its output.
            return
        observed = {*seen, *TEXT_SUFFIXES} if seen else {".py"}
        for suffix in by_suffix.keys() - changed:
            if suffix and suffix.lower() not in observed:
                yield f"{glob.escape(folder)}/**/*{glob.escape(suffix)}"

    def _listing(self, pattern: str, *, with_digest: bool = True) -> _Listing:
        began = time.monotonic()
        until, listing = self._listings.get(pattern, (0, None))
        if listing and began < until and (listing.digest or not with_digest):
            return listing
        listing = _Listing(self._track.matching(pattern), None, 0)
        if with_digest and listing.members:
            digest = signature(pattern, listing.members)
            modified = max(Version.of(path).modified for path in listing.members)
            listing = _Listing(listing.members, digest, modified)
        seconds = time.monotonic() - began
        if seconds > QUICK_LISTING_SECONDS:
            self._listings[pattern] = (began + seconds / LISTING_SHARE, listing)
        return listing


def _pattern_as_read(listing: _Listing, activity: Activity) -> Read:
    """It is hashed afterwards, which is as good if nobody else has touched it since it was read."""
    is_recent = activity.began < listing.modified <= time.time_ns()
    if is_recent and activity.writes.keys().isdisjoint(listing.members):
        reads = (activity.reads[path][0].at for path in activity.reads.keys() & listing.members)
        if min(reads, default=activity.began) < listing.modified:
            return Read(UNSTEADY, is_pattern=True)
    return Read(listing.digest or ABSENT, is_pattern=True)


def _version(event: Event) -> tuple[str, int, int, int]:
    return event.path, event.size, event.modified, event.changed


def _below(folder: str, paths: Iterable[str]) -> Iterator[str]:
    return (path for path in paths if path.startswith(f"{folder}/"))

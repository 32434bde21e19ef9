"""Copies a local folder to the store and back, never catching a checkpoint half written."""

from __future__ import annotations

import contextlib
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from orchestrator.scheduler.folders.open_files import being_written, is_log
from orchestrator.scheduler.processes import our_descendants
from orchestrator.store.artifacts.folders import Item
from orchestrator.store.files import Files, inside

QUIET_SECONDS = 0.5
"""A checkpoint of several files is taken to be whole once none has changed for this long."""

Items = dict[str, Item]


def items_in(folder: Path) -> Items:
    found = {}
    for parent, folders, names in os.walk(folder):
        for path in (Path(parent, name) for name in [*folders, *names]):
            if item := _item(path):
                found[str(path.relative_to(folder))] = item
    return found


def without_logs(items: Items) -> Items:
    return {name: item for name, item in items.items() if item.is_file and not is_log(Path(name))}


def _item(path: Path) -> Item | None:
    with contextlib.suppress(FileNotFoundError):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            return Item(status.st_size, status.st_mtime_ns)
        if stat.S_ISLNK(status.st_mode):
            return Item(link=str(path.readlink()))
        if stat.S_ISDIR(status.st_mode):
            return Item(is_folder=True)
    return None


class Mirror:
    def __init__(self, files: Files, name: str, local: Path) -> None:
        self.sent: Items = {}
        self._files = files
        self._name = name
        self._local = local

    def fetch(self, items: Items | None) -> None:
        """Without `items`, all that the store has. What else it has was part of a broken send."""
        stored = self._files.walk(self._name)
        if items is None:
            items = {name: Item(size, int(when * 1e9)) for name, (size, when) in stored.items()}
        for name in stored.keys() - items.keys():
            self._files.delete(f"{self._name}/{name}")
        # Links last, so that nothing is written through one.
        for name, item in sorted(items.items(), key=lambda pair: pair[1].link is not None):
            path = self._local / inside(name)
            (path if item.is_folder else path.parent).mkdir(parents=True, exist_ok=True)
            if item.link is not None:
                path.symlink_to(item.link)
            elif name in stored:
                with self._files.open(f"{self._name}/{name}") as source, path.open("wb") as copy:
                    shutil.copyfileobj(source, copy, 8 << 20)
                # Scripts often resume from the newest file.
                os.utime(path, ns=(item.modified, item.modified))
        self.sent = items_in(self._local)

    def wait_until_quiet(self, patience: float, hurry: threading.Event) -> None:
        deadline, seen = time.monotonic() + patience, without_logs(self.sent)
        while True:
            before, seen = seen, without_logs(items_in(self._local))
            if seen == before and not being_written(self._local, _our_processes()):
                return
            if time.monotonic() > deadline or hurry.wait(QUIET_SECONDS):
                return

    def send(self, commit: Callable[[Items], None], *, at_rest: bool) -> None:
        """`commit` gets what the store now holds whole, before anything is deleted there.

        Unless the folder is `at_rest`, changed files are first copied aside, since an upload may
        take longer than the script takes to write the next checkpoint.
        """
        processes = _our_processes()
        items = items_in(self._local)
        changed = [n for n, item in items.items() if item.is_file and item != self.sent.get(n)]
        changed.sort(key=lambda name: items[name].modified)
        with tempfile.TemporaryDirectory(prefix="orch-") as aside:
            ready = {name: self._local / name for name in changed}
            if not at_rest:
                ready = self._copied(changed, items, Path(aside), processes)
            held_back = set(changed) - ready.keys()
            if held_back:
                # The checkpoint that these will replace may have been deleted already.
                items = self.sent | {n: item for n, item in items.items() if n not in held_back}
            for name, path in ready.items():
                with path.open("rb") as file:
                    self._files.write(f"{self._name}/{name}", file)
        commit(items)
        for name, item in self.sent.items():
            if item.is_file and not (name in items and items[name].is_file):
                self._files.delete(f"{self._name}/{name}")
        self.sent = items

    def _copied(
        self, names: list[str], items: Items, aside: Path, processes: list[psutil.Process]
    ) -> dict[str, Path]:
        copies = {}
        for index, name in enumerate(names):
            with contextlib.suppress(FileNotFoundError):
                copies[name] = shutil.copyfile(self._local / name, aside / str(index))
        busy = being_written(self._local, processes)
        return {
            name: copy
            for name, copy in copies.items()
            if is_log(Path(name))
            or (self._local / name not in busy and _item(self._local / name) == items[name])
        }


def _our_processes() -> list[psutil.Process]:
    return [psutil.Process(), *our_descendants()]

"""Finds the folders in which so many files of one kind are read that they count as a whole."""

# ruff: noqa: PTH122

from __future__ import annotations

import glob
import os

MOST_FILES = 100


class Crowds:
    def __init__(self, project: str) -> None:
        self.found: set[tuple[str, str]] = set()
        """Each is a folder and a suffix."""
        self._project = project + "/"
        self._counts: dict[tuple[str, str], int] = {}

    def add(self, path: str) -> list[tuple[str, str]]:
        """Returns what is newly found. A crowded folder counts as one file of those above it."""
        new, change = [], 1
        for crowd in () if path.endswith(".py") or self.covering(path) else self._around(path):
            count = self._counts[crowd] = self._counts.get(crowd, 0) + change
            if count > MOST_FILES:
                new.append(crowd)
                change += 1 - count
        self.found.update(new)
        return new

    def covering(self, path: str) -> str | None:
        """The pattern of the widest crowd that holds the file."""
        for folder, suffix in reversed(self._around(path)) if self.found else ():
            if (folder, suffix) in self.found:
                below = "" if self._project.startswith(folder + "/") else "**/"
                return f"{glob.escape(folder)}/{below}*{glob.escape(suffix)}"
        return None

    def _around(self, path: str) -> list[tuple[str, str]]:
        """The narrowest first. Of a folder that holds the project, only its own files count."""
        folder, suffix = path.rpartition("/")[0], os.path.splitext(path)[1]
        crowds: list[tuple[str, str]] = []
        while not crowds or not self._project.startswith(folder + "/"):
            crowds.append((folder, suffix))
            folder = folder.rpartition("/")[0]
        return crowds

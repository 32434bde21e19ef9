"""The candidates that have ended, kept in the store until the tuned grid is written."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import pickle
from collections.abc import Mapping

from orchestrator.commands.tune.racing import Finish
from orchestrator.scheduler.messages import Work
from orchestrator.store.files import Files, file_name
from orchestrator.trial import Rule

log = logging.getLogger(__name__)

TUNING = "tuning"


class Ended:
    """A candidate counts again only under the same rule, code and data."""

    def __init__(self, files: Files, grid: str, rule: Rule, works: Mapping[str, Work]) -> None:
        self._files = files
        self._prefix = f"{file_name(grid)}@"
        self._names = {
            trial: f"{self._prefix}{trial}-{_digest(rule, work.cells)}.pkl"
            for trial, work in works.items()
        }

    def names(self) -> dict[str, str]:
        """The file of each candidate that has one."""
        kept = set(self._files.names(TUNING))
        return {trial: f"{TUNING}/{name}" for trial, name in self._names.items() if name in kept}

    def read(self) -> dict[str, Finish]:
        contents = ((trial, self._files.read(name)) for trial, name in self.names().items())
        return {trial: pickle.loads(content) for trial, content in contents if content}

    def add(self, trial: str, finish: Finish) -> None:
        try:
            self._files.write(f"{TUNING}/{self._names[trial]}", pickle.dumps(finish))
        except OSError as error:
            log.warning(
                f"cannot write to the store {self._files.url} ({error.strerror or error}), so "
                "this search would start over after an interruption."
            )

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            for name in self._files.names(TUNING):
                trial = name.removeprefix(self._prefix).partition("-")[0]
                if name.startswith(self._prefix) and trial in self._names:
                    self._files.delete(f"{TUNING}/{name}")


def _digest(*parts: object) -> str:
    return hashlib.blake2b(repr(parts).encode(), digest_size=8).hexdigest()

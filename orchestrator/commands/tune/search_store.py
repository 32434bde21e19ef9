"""A search's own small store inside the user's, from which it goes on after an interruption.

It has candidates' checkpoints, folders and endings, and goes once the tuned grid is written.
"""

from __future__ import annotations

import contextlib
import hashlib
import logging
import pickle
import time
from collections.abc import Mapping

from orchestrator.commands.tune.racing import Finish, newest_state
from orchestrator.grid.file.spec import Grid
from orchestrator.scheduler.messages import TrialSpec
from orchestrator.store.files import Files, file_name, open_files
from orchestrator.store.folders import OPEN, folder_name
from orchestrator.store.states import CHECKPOINTS, State, list_states, read_state, write_state
from orchestrator.trial import Rule

log = logging.getLogger(__name__)

TUNING = "tuning"
ENDED = "ended"


class SearchStore:
    def __init__(self, outer: Files, grid: Grid, rule: Rule) -> None:
        search = repr((rule, list(grid.sets), list(grid.wheres))).encode()
        digest = hashlib.blake2b(search, digest_size=6).hexdigest()
        self._outer = outer
        self._folder = f"{TUNING}/{file_name(grid.name)}@{digest}"
        self.files = open_files(f"{outer.url}/{self._folder}")

    def has_progress(self) -> bool:
        return any(map(self.files.names, (ENDED, CHECKPOINTS, OPEN)))

    def finishes(self, works: Mapping[str, TrialSpec]) -> dict[str, Finish]:
        """Those that were reached under the code and data that there are now."""
        ended = list_states(self.files, ENDED)
        states = filter(None, (newest_state(ended, work) for work in works.values()))
        contents = {state.trial: read_state(self.files, state) for state in states}
        return {trial: pickle.loads(content) for trial, content in contents.items() if content}

    def add(self, work: TrialSpec, finish: Finish) -> None:
        state = State(ENDED, work.trial, time.time_ns(), work.stamps[0])
        try:
            write_state(self.files, state, pickle.dumps(finish))
        except OSError as error:
            log.warning(
                f"cannot write to the store {self._outer.url} ({error.strerror or error}), so "
                "this search would start over after an interruption."
            )
        # What it would have resumed from. A stopped script may still be writing there.
        with contextlib.suppress(OSError):
            for state in list_states(self.files, CHECKPOINTS).get(work.trial, []):
                self.files.delete(state.name)
            for state in list_states(self.files, OPEN).get(work.trial, []):
                self.files.delete_folder(folder_name(work.trial, state.attempt))

    def clear(self) -> None:
        with contextlib.suppress(OSError):
            self._outer.delete_folder(self._folder)

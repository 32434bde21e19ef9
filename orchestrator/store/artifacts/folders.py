"""Trials' own folders. Workers import this, so it loads no dataframe library until asked.

A folder is `trials/TRIAL-BEGAN`. Until its trial is stored it has a marker, which is named as a
checkpoint is, and from then on a row of the table `FOLDERS`.
"""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.store.artifacts.checkpoints import State, list_states
from orchestrator.store.files import Files

if TYPE_CHECKING:
    import polars as pl

TRIALS = "trials"
OPEN = "resumable"
ACCESSES = "accesses"
"""Logs of the files that trials write outside their own folders, while any submit runs."""
KEPT_LOG = ".kept"
"""Beside such a log: it made a trial fail, and has to do so again in the next submit."""


class Item(NamedTuple):
    """A file, folder or symbolic link in a trial's folder."""

    size: int = 0
    modified: int = 0
    """Nanoseconds since 1970."""
    is_folder: bool = False
    link: str | None = None

    @property
    def is_file(self) -> bool:
        return not self.is_folder and self.link is None


class Marker(NamedTuple):
    grid: str
    attempt: int
    """The one attempt that may write to the folder."""
    items: dict[str, Item] | None
    """What was last sent whole. None for a folder that is used in place."""


def folder_name(trial: str, began: int) -> str:
    return f"{TRIALS}/{trial}-{began}"


def history_name(state: State) -> str:
    """Holds the metrics that a script reported in the folder's earlier attempts."""
    return f"{OPEN}/{state.trial}-{state.attempt}.history"


def marker_files(state: State) -> list[str]:
    """What goes once the folder's trial is stored."""
    return [history_name(state), state.name, state.note]


def write_marker(files: Files, state: State, marker: Marker) -> None:
    files.write(state.name, json.dumps(marker).encode())


def read_marker(files: Files, state: State) -> Marker | None:
    """None if it is missing or damaged."""
    try:
        grid, attempt, items = json.loads(files.read(state.name) or b"")
        return Marker(grid, attempt, items and {path: Item(*item) for path, item in items.items()})
    except (ValueError, TypeError):
        return None


def open_folders(files: Files) -> dict[str, str]:
    """The newest folder of each trial that began one and has not finished it."""
    found = list_states(files, OPEN).items()
    return {trial: folder_name(trial, states[-1].attempt) for trial, states in found}


def result_folders(files: Files, results: pl.DataFrame) -> pl.Series:
    """For each row's `trial` and `finished`, the name of its folder, or null."""
    import polars as pl

    from orchestrator.store.tables import FOLDERS, read_table

    keys = ["trial", "finished"]
    rows = read_table(files, FOLDERS, list(FOLDERS.columns), keys=results["trial"]).unique(keys)
    joined = results.select(keys).join(rows, on=keys, how="left", maintain_order="left")
    return joined.select(dir=pl.format(f"{TRIALS}/{{}}-{{}}", "trial", "began")).to_series()

"""How `rm`, `gc` and `merge` go about a change: they list it, ask, and claim the store."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence

import polars as pl

from orchestrator.errors import OrchError
from orchestrator.store.artifacts.checkpoints import CHECKPOINTS, MODELS
from orchestrator.store.artifacts.folders import TRIALS
from orchestrator.store.files import Files
from orchestrator.store.runs.claims import UPKEEP, Claim
from orchestrator.store.tables import RECORDS
from orchestrator.store.upkeep.inventory import StoreInventory
from orchestrator.store.upkeep.removal import Removal, remove, seal_dead_journals
from orchestrator.store.upkeep.transfer import Transfer
from orchestrator.terminal import say, show
from orchestrator.words import counted, size

_KINDS = {TRIALS: "trial folder", MODELS: "kept model", CHECKPOINTS: "checkpoint"}
SHOWN_NAMES = 8


def confirmed(question: str, yes: bool) -> bool:
    if yes:
        return True
    if not sys.stdin.isatty():
        say("Nothing was changed. Add --yes to go ahead.")
        return False
    sys.stdout.flush()
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return True
    say("Nothing was changed.")
    return False


@contextlib.contextmanager
def upkeep_claim(files: Files) -> Iterator[None]:
    try:
        with Claim(files, UPKEEP):
            yield
    except OSError as error:
        raise OrchError(
            f"cannot go on changing {files.url}: {error}. No other result was harmed, and the "
            "same command finishes the work."
        ) from error


def remove_if_confirmed(
    files: Files, listed: Removal, find: Callable[[StoreInventory], Removal], yes: bool
) -> None:
    """`find` is asked again under the claim, since a new grid may have come to use something."""
    if confirmed("Remove these for good?", yes):
        with upkeep_claim(files):
            seal_dead_journals(files)
            removal = find(StoreInventory(files)).within(listed)
            remove(files, removal)
        show(f"Removed. That freed about {size(removal.size)}.")


def other_row_lines(rows: Mapping[str, pl.DataFrame]) -> list[str]:
    """How many of these tables' rows are not results."""
    others = sum(own.height for table, own in rows.items() if table != RECORDS.name)
    return [f"  {counted(others, 'row')} of logs, failures and the like"] if others else []


def code_lines(removal: Removal) -> list[str]:
    count = len(removal.codes)
    return [f"  {counted(count, 'saved version')} of the code"] if count else []


def file_lines(names: Mapping[str, int]) -> list[str]:
    """How many of each kind there are among these files and folders, and their size."""
    sizes: dict[str, dict[str, int]] = {noun: {} for noun in (*_KINDS.values(), "other file")}
    for name, count in names.items():
        folder, top, *_ = name.split("/")
        own = sizes[_KINDS.get(folder, "other file")]
        own[f"{folder}/{top}"] = own.get(f"{folder}/{top}", 0) + count
    return [
        f"  {counted(len(own), noun)} ({size(sum(own.values()))})"
        for noun, own in sizes.items()
        if own
    ]


def first_few(names: Sequence[str]) -> str:
    shown, rest = ", ".join(names[:SHOWN_NAMES]), len(names[SHOWN_NAMES:])
    return f"{shown} and {rest:,} more" if rest else shown


def left_out_lines(transfer: Transfer) -> list[str]:
    """What the source's trial folders hold and the target will not."""
    lines = []
    if transfer.stray_links:
        lines.append(
            "Left out: symbolic links that lead to no file in their trial's folder: "
            f"{first_few(transfer.stray_links)}."
        )
    if transfer.hidden_files:
        lines.append(
            f"Left out of the trials' folders (hidden): {first_few(transfer.hidden_files)}."
        )
    if transfer.unfinished_folders:
        trials = counted(transfer.unfinished_folders, "unfinished trial")
        lines.append(
            f"Left out: the folders of {trials}, which can resume only in their own store."
        )
    return lines

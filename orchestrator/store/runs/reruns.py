"""Remembers when a `--rerun all` began, so that the same command goes on where it was stopped."""

from __future__ import annotations

import hashlib

from orchestrator.description import Description
from orchestrator.store.files import Files, file_name
from orchestrator.store.opening import read_json, write_json


def begin_rerun(files: Files, holder: str, grid: Description, now: int) -> int:
    """When the unfinished one with these flags and this code began, or else `now`, in ns."""
    began = rerun_began(files, holder, grid)
    if began is None:
        write_json(files, _name(holder, grid), {"began": now, "code": grid.workload.code})
    return now if began is None else began


def rerun_began(files: Files, holder: str, grid: Description) -> int | None:
    """None unless there is an unfinished one with these flags and this code."""
    match read_json(files, _name(holder, grid)):
        case {"began": int(began), "code": grid.workload.code}:
            return began
    return None


def end_rerun(files: Files, holder: str, grid: Description) -> None:
    files.delete(_name(holder, grid))


def _name(holder: str, grid: Description) -> str:
    flags = hashlib.blake2b(repr((grid.sets, grid.wheres)).encode(), digest_size=6).hexdigest()
    return f"runs/{file_name(holder)}@{flags}.rerun"

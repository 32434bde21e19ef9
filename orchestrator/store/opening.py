"""Opening and creating a store, and the version of its format."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError
from orchestrator.store.files import Files, open_files

FORMAT = 1
MARKER = "store.json"


def open_store(store: str | Path) -> Files:
    """Opens a store without writing to it. It need not exist yet."""
    return checked_store(open_files(store))


def checked_store(files: Files) -> Files:
    try:
        marker = read_json(files, MARKER)
    except OSError as error:
        raise InputError(f"cannot read the store {files.url}: {error}") from error
    match marker:
        case None:
            return files
        case {"format": int(number)}:
            pass
        case _:
            raise InputError(f"{files.url} is not a store: its {MARKER} states no format")
    if number > FORMAT:
        raise InputError(
            f"the store {files.url} has format {number}, and this orch reads up to "
            f"{FORMAT}. It was left untouched; upgrade orch to use it."
        )
    return files


def create_store(files: Files) -> None:
    from orchestrator.store.journal import write_part
    from orchestrator.store.tables import RECORDS

    try:
        if files.read(MARKER) is None:
            # An empty part, so that a glob over the records matches something from the start.
            write_part(files, RECORDS, RECORDS.frame([]))
            write_json(files, MARKER, {"format": FORMAT})
    except OSError as error:
        raise InputError(f"cannot write to the store {files.url}: {error}") from error


def read_json(files: Files, name: str) -> Any:
    content = files.read(name)
    try:
        return None if content is None else json.loads(content)
    except ValueError as error:
        raise InputError(f"{files.url}/{name} is damaged ({error}); restore it") from error


def write_json(files: Files, name: str, value: Any, *, durable: bool = True) -> None:
    files.write(name, json.dumps(value, indent=1).encode(), durable=durable)

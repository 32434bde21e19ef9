"""Whether a grid's file is still what was submitted."""

from __future__ import annotations

import contextlib
from pathlib import Path

from orchestrator.description import Description
from orchestrator.terminal import say


def is_same_file(path: Path, grid: Description) -> bool:
    text = grid.text.encode()
    return (
        grid.path == str(path.parent.resolve() / path.name)
        and path.stat().st_size <= len(text) + 3
        and path.read_bytes().removeprefix(b"\xef\xbb\xbf") == text
    )


def mention_edit(grid: Description) -> None:
    """For a grid asked for by name, which means its text as it was submitted."""
    if not (grid.file and grid.path):
        return
    path = Path(grid.path)
    # The store may have come from another machine, or outlived the file.
    with contextlib.suppress(OSError):
        if not is_same_file(path, grid):
            say(
                f"This is {grid.name} as it was submitted. "
                f"To use your edits since then, give the file {path.name}."
            )

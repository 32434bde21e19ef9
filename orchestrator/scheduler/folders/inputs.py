"""The grid key `inputs`: what code that runs in a trial's folder still finds by a relative path."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from pathlib import Path

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.trial import Trial


@contextlib.contextmanager
def linked_inputs(grid: Grid, trial: Trial) -> Iterator[None]:
    """The links go afterwards, so that copying a trial's folder never copies a dataset."""
    working = trial.dir / grid.subfolder
    working.mkdir(parents=True, exist_ok=True)
    with contextlib.ExitStack() as stack:
        for name in grid.execution.inputs:
            target, link = grid.path.parent / name, working / name
            if not target.exists():
                raise OrchError(f"inputs: {target} does not exist")
            # Below another input, the path is already the user's own.
            if link.parent.resolve().is_relative_to(trial.dir.resolve()):
                link.parent.mkdir(parents=True, exist_ok=True)
                _unlink(link)
                if not link.exists():
                    link.symlink_to(target)
                stack.callback(_unlink, link)
        yield


def _unlink(link: Path) -> None:
    if link.is_symlink():
        link.unlink()

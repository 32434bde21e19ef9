"""The grid key `inputs`: what code that runs in a trial's folder still finds by a relative path."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.trial import Trial

_UPWARD = re.compile(r"(?<![\w./}])(?:\.\./)+[\w-][\w.-]*")


@contextlib.contextmanager
def linked_inputs(grid: Grid, trial: Trial) -> Iterator[None]:
    """The links go afterwards, so that copying a trial's folder never copies a dataset."""
    (working := trial.dir / grid.subfolder).mkdir(parents=True, exist_ok=True)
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


def upward_paths(text: str) -> set[str]:
    """As far as their first name: `../out` for `../out/best.pt`."""
    return set(_UPWARD.findall(text))


def outside_warning(grid: Grid, trial: Trial, paths: Iterable[str]) -> str | None:
    """Names one of the paths that leads out of the trial's folder, to something that is there."""
    for path in sorted(paths):
        place = Path(os.path.normpath(trial.dir / grid.subfolder / path))
        if not place.is_relative_to(trial.dir) and os.path.lexists(place):
            return (
                f"{path} lies outside a trial's own folder, where trials can overwrite or read "
                "each other's files. If they only read it, list it in `inputs`. Otherwise write "
                "to {dir} or trial.dir."
            )
    return None


def _unlink(link: Path) -> None:
    if link.is_symlink():
        link.unlink()

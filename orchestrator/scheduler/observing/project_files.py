"""Which paths on a worker's node count for a result, and what its record calls them."""

from __future__ import annotations

import functools
import glob
import os
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from orchestrator.dependencies.patterns import Track, anchored, is_marked
from orchestrator.dependencies.record import Read
from orchestrator.grid.file.spec import Grid
from orchestrator.privacy import is_hidden, shareable
from orchestrator.scheduler.observing.hook.audit_hook import Places


class ProjectFiles:
    def __init__(self, grid: Grid, home: Path, places: Places) -> None:
        """`grid` is as this node sees it, perhaps in a copy. `home` is its folder for the user."""
        self.folder, self.home = grid.path.parent, home
        self.track = Track(grid.execution.track, self.folder)
        self.outputs: set[str] = set()
        """What earlier trials wrote in this process."""
        self.trial_folder: Path | None = None
        self._grid = grid
        self._places = places
        self._is_shareable: dict[str, bool] = {}
        temporary = re.escape(os.path.realpath(tempfile.gettempdir()))
        self._scratch = re.compile(f"{temporary}/orch-[^/]*/")
        """Matches the temporary folders through which orch talks to a script."""

    def users_path(self, path: str) -> str | None:
        """None for a file that is not the user's, such as one in the trial's own folder."""
        if self.trial_folder and f"{path}/".startswith(f"{self.trial_folder}/"):
            for name in self._grid.execution.inputs:
                link = os.path.normpath(self.trial_folder / self._grid.subfolder / name)
                if f"{path}/".startswith(f"{link}/"):
                    return os.path.normpath(self.folder / name) + path[len(link) :]
            return None
        # Within the project a link is followed when a file is compared, so it may be redirected.
        if not path.startswith(f"{self.folder}/"):
            path = os.path.realpath(path)
        scratch = self._scratch.match(path)
        if scratch and not f"{self.folder}/".startswith(scratch[0]):
            return None
        return path if self._places.is_users(path) else None

    def counts(self, path: str) -> bool:
        return path == str(self._grid.parcel) or not (
            path == str(self._grid.path)
            or path in self.outputs
            or is_hidden(os.path.relpath(path, self.folder))
            or not self._places.is_users(path)
            or self.track.leaves_out(path)
            or _is_in_installation(Path(path).parent, self.folder)
        )

    def from_home(self, path: str, is_pattern: bool = False) -> str:
        """The path from the user's grid folder, also for a file in this node's copy of that."""
        folder, home = str(self.folder), str(self.home)
        if is_pattern:
            folder, home = glob.escape(folder), glob.escape(home)
        is_in_copy = path.startswith(folder.removesuffix(home) + "/")
        return os.path.relpath(path, folder if is_in_copy else home)

    def on_node(self, path: str, is_pattern: bool = False) -> str:
        """The reverse of `from_home`."""
        if is_pattern:
            return anchored(path, self.folder)
        in_copy = self.folder / path
        return os.path.normpath(in_copy if os.path.lexists(in_copy) else self.home / path)

    def relative(self, files: Mapping[str, Read]) -> dict[str, Read]:
        return {self.from_home(path, read.is_pattern): read for path, read in files.items()}

    def without_private_texts(self, files: Mapping[str, Read]) -> dict[str, Read]:
        known = self._is_shareable
        unasked = (path for path, read in files.items() if read.source and path not in known)
        new = {path: Path(self.on_node(path)) for path in unasked}
        allowed = {self._grid.parcel, *shareable(new.values(), self.folder)} if new else set()
        known.update({path: file in allowed for path, file in new.items()})
        return {
            path: read if known.get(path) else read._replace(source=None)
            for path, read in files.items()
        }


@functools.lru_cache(maxsize=4096)
def _is_in_installation(folder: Path, project: Path) -> bool:
    """Or in a cache or a store. Their folders have files that say so."""
    if project.is_relative_to(folder):
        return False
    return is_marked(folder) or _is_in_installation(folder.parent, project)

"""A grid for commands that stay open, while `--extend` or another submit changes its cells."""

from __future__ import annotations

from dataclasses import replace

from orchestrator.planning.grid_lookup import open_grid
from orchestrator.request import Request
from orchestrator.store.files import Files, file_name


class FollowedGrid:
    def __init__(self, files: Files, request: Request) -> None:
        self.grid, self.cells = open_grid(files, request)
        self._files = files
        self._request = replace(request, grid=request.grid or self.grid.name)
        self._saved: list[str] | None = None
        self.update()

    def update(self) -> bool:
        """Whether a submit has saved other cells since the last call."""
        prefix = f"{file_name(self.grid.name)}@"
        # The name of a table of cells holds its checksum, and the old table goes last.
        saved = [name for name in self._files.names("grids") if name.startswith(prefix)]
        changed = self._saved not in (None, saved)
        if changed:
            self.grid, self.cells = open_grid(self._files, self._request)
        self._saved = saved
        return changed

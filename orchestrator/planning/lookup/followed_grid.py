"""A grid for commands that stay open, while `--extend` or another submit changes its cells."""

from __future__ import annotations

import contextlib
from dataclasses import replace
from pathlib import Path

from orchestrator.description import GridCells
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import filter_cells
from orchestrator.planning.lookup.grid_lookup import open_grid, open_latest
from orchestrator.request import Request
from orchestrator.store.files import Entry, Files, file_name
from orchestrator.store.opening import open_store
from orchestrator.store.reading.inputs import earlier_stages
from orchestrator.store.runs.claims import live_run
from orchestrator.store.runs.extended import read_extended
from orchestrator.store.saved_grids.names import name_to_type, requested_name
from orchestrator.store.saved_grids.submits import latest_submit, saved_names, union_of_cells
from orchestrator.store.searches import listed_searches
from orchestrator.terminal import say


def running_or_search(request: Request) -> Request:
    """For commands that follow a run: a search of `orch tune` counts as its grid's latest run."""
    files = open_store(request.store)
    searches = [] if request.sets else listed_searches(files)
    if not searches:
        return request
    runs = []
    for store in (files, *searches):
        with contextlib.suppress(InputError):
            submit = latest_submit(store, requested_name(store, request))
            is_live = live_run(store, submit.grid.name) is not None
            runs.append((is_live, submit.submitted, store.url, submit.grid.name))
    if not runs or max(runs)[2] == files.url:
        return request
    _, _, url, name = max(runs)
    say(f"This is the search of `orch tune` on {name}.")
    return replace(request, grid=name, store=url)


def mention_searches(store: str) -> None:
    """For commands that show results, which a search's candidates never are."""
    for search in listed_searches(open_store(store)):
        for name in saved_names(search):
            state = "is running" if live_run(search, name) else "is unfinished"
            say(
                f"The search of `orch tune` on {name} {state}. Its candidates are not results, "
                f"so only `orch status`, `watch` and `logs` show them."
            )


def open_running(files: Files, request: Request) -> GridCells:
    """Like `open_grid`, but with all that a run has taken on, whatever `--extend` named last."""
    name = requested_name(files, request)
    if request.sets or (taken := read_extended(files, name)) is None:
        return open_grid(files, request, look_at_data=False)
    grid, latest = open_latest(files, name)
    if not taken["cell"].is_in(latest["cell"].implode()).all():
        grid = replace(grid, sets=(), wheres=())
    cells = filter_cells(union_of_cells(latest, taken), request.wheres)
    return GridCells(replace(grid, wheres=(*grid.wheres, *request.wheres)), cells)


class FollowedGrid:
    def __init__(self, files: Files, request: Request) -> None:
        self.grid, self.cells = open_running(files, request)
        self._files = files
        self._request = replace(request, grid=request.grid or name_to_type(files, self.grid.name))
        earlier = (stage.grid.file for stage in earlier_stages(files, self.grid, self.cells))
        self._grid_files = list(filter(None, [request.path, *earlier]))
        self._versions = self._current_versions()
        self.is_gone = False
        """The store has it no longer, as when its search has ended."""
        self.error = ""
        """Why its latest version cannot be read, as when the file is half edited."""

    def update(self) -> bool:
        """Whether it has changed since the last call, by a submit or an edit of a grid file."""
        versions = self._current_versions()
        if versions == self._versions:
            return False
        self.is_gone = not versions[0] and bool(self._versions[0] or self.is_gone)
        self._versions = versions
        if self.is_gone:
            return False
        try:
            self.grid, self.cells = open_running(self._files, self._request)
        except InputError as error:
            self.error = str(error)
            return False
        self.error = ""
        return True

    def _current_versions(self) -> tuple[dict[str, Entry], list[int]]:
        """Its saved submits' sizes and times, and the times of the given and the earlier files."""
        prefix, edited = f"{file_name(self.grid.name)}@", []
        saved = self._files.walk("grids")
        for file in self._grid_files:
            with contextlib.suppress(OSError):
                edited.append(Path(file).stat().st_mtime_ns)
        return {name: saved[name] for name in saved if name.startswith(prefix)}, edited

"""`orch diff`: how the files that stale results read differ from today's."""

from __future__ import annotations

import difflib
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from orchestrator.planning.lookup.grid_lookup import open_grid
from orchestrator.privacy import shareable
from orchestrator.request import Request
from orchestrator.store.opening import open_store
from orchestrator.store.reading.queries import cell_states
from orchestrator.store.staleness.dependencies import sources_of
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.words import counted


class _Edit(NamedTuple):
    change: str
    path: str = ""
    source: str | None = None
    """The key of the text that the results read, if that was saved."""
    place: str | None = None
    """Where the file is now."""


def diff_text(request: Request) -> str:
    files = open_store(request.store)
    grid, cells = open_grid(files, request)
    freshness = Freshness(files, grid)
    states = cell_states(files, grid, cells, brief=True, freshness=freshness)
    stale = states.filter("stale").unique("cell").group_by("version", "changed").len()
    if stale.is_empty():
        return f"{grid.name} has no stale result."
    edits: Counter[_Edit] = Counter()
    for version, changed, results in stale.iter_rows():
        record = freshness.record(version)
        of_files = {
            str(change): _Edit(
                str(change),
                change.path,
                record.files[change.path].source,
                freshness.project.place(record, change.path),
            )
            for change in (freshness.project.changes(record) if record else ())
            if record and change.path in record.files
        }
        for change in json.loads(changed):
            edits[of_files.get(change, _Edit(change))] += results
    texts = sources_of(files, filter(None, map(freshness.record, stale["version"])))
    # A merged result can name any file, and a private one is not to be shown.
    places = {Path(edit.place) for edit in edits if edit.place and edit.source in texts}
    shown = shareable(places, grid.folder) if grid.folder else []
    return "\n\n".join(
        "\n".join(
            [f"{edit.change} ({counted(results, 'stale result')})", *_lines(edit, texts, shown)]
        )
        for edit, results in sorted(edits.items(), key=lambda pair: (pair[0].change, -pair[1]))
    )


def _lines(edit: _Edit, texts: dict[str, bytes], shown: list[Path]) -> list[str]:
    if edit.place is None:
        return []
    if edit.path.startswith(".orch/"):
        return ["  It holds the function that was given from Python, with all that this uses."]
    if edit.source not in texts or Path(edit.place) not in shown:
        return ["  Only a hash of it was stored, so there are no lines to compare."]
    then, now = texts[edit.source], Path(edit.place).read_bytes()
    return list(
        difflib.unified_diff(
            then.decode(errors="replace").splitlines(),
            now.decode(errors="replace").splitlines(),
            f"{edit.path} (as it was read)",
            f"{edit.path} (now)",
            lineterm="",
        )
    )

"""`--accept stale`: a grid's stale results count as made from today's files."""

from __future__ import annotations

import functools
import os
import time
from dataclasses import replace
from pathlib import Path

import polars as pl

from orchestrator.dependencies.digests import content_digest, hashed
from orchestrator.dependencies.record import Dependencies
from orchestrator.description import Description
from orchestrator.grid.mistakes import listed
from orchestrator.grid.workload.sources import (
    is_installed,
    newly_named,
    project_folders,
    source_files,
)
from orchestrator.privacy import shareable
from orchestrator.results import count_changes
from orchestrator.store.artifacts.checkpoints import CHECKPOINTS, list_states, write_note
from orchestrator.store.artifacts.folders import OPEN
from orchestrator.store.artifacts.reusable import ReusableStates
from orchestrator.store.files import Files
from orchestrator.store.journal import write_part
from orchestrator.store.reading.inputs import STALE_INPUT
from orchestrator.store.staleness.dependencies import (
    DependencyWriter,
    NewRows,
    sources_of,
    write_dependencies,
)
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.workload_notes import Stamp
from orchestrator.store.tables import ACCEPTANCES, TIME, index_table
from orchestrator.words import counted


def accept_stale(files: Files, grid: Description, states: pl.DataFrame) -> str:
    """Returns what to tell the user. `states` are the grid's; no other cell's result is touched."""
    freshness = Freshness(files, grid)
    stale = states.filter("stale").unique("cell").cast({pl.Categorical: pl.String})
    freshness.load(stale["version"].unique())
    writer, rows = DependencyWriter(files), NewRows()

    @functools.cache
    def accepted_as(version: str | None, declared: str) -> str:
        record, texts = record_of_today(freshness, freshness.record(version))
        record = replace(record, declared=declared if freshness.is_built_in else "")
        rows.extend(writer.new_rows(record, texts))
        return record.id

    codes = [accepted_as(*row) for row in stale.select("version", "code").iter_rows()]
    write_dependencies(files, rows)
    if codes:
        accepted = stale.with_columns(
            code=pl.Series(codes),
            data=pl.coalesce("data", "version_data"),
            accepted=pl.lit(time.time_ns() // 1000).cast(TIME),
        )
        write_part(files, ACCEPTANCES, accepted.select(*ACCEPTANCES.columns))
        index_table(files, ACCEPTANCES)
    _accept_unfinished(freshness, states)
    if not codes:
        return "No result is stale."
    changes = listed(count_changes(stale))
    said = f"Accepted {counted(len(codes), 'stale result')} in spite of this: {changes}."
    if grid.needs and stale[STALE_INPUT].count():
        said += " Those with a stale input stay stale until you accept or rerun its grid too."
    return said


def record_of_today(
    freshness: Freshness, record: Dependencies | None
) -> tuple[Dependencies, dict[str, bytes]]:
    """The same files as they are now, and their new texts. Without a record, the imported ones."""
    return _with_texts(_as_of_today(freshness, record), freshness.grid)


def _accept_unfinished(freshness: Freshness, cells: pl.DataFrame) -> None:
    saved = ReusableStates(freshness)
    for folder in (CHECKPOINTS, OPEN):
        found = list_states(freshness.files, folder)
        ours = cells.filter(pl.col("trial").is_in(list(found))).unique("trial", keep="first")
        for trial, code, data in ours.select("trial", "code", "data").iter_rows():
            for state in found[trial]:
                earlier = next((record for record, _ in saved.versions(state)), None)
                record = _as_of_today(freshness, earlier)
                write_note(freshness.files, state._replace(stamp=Stamp.of(code, data)), record)


def _as_of_today(freshness: Freshness, record: Dependencies | None) -> Dependencies:
    """An accepted edit may bring in modules and configuration, whose later edits count too."""
    project = freshness.project
    assert project.folder is not None
    named: list[Path] = []
    if record is None:
        record, edited = Dependencies(), list(freshness.grid.workload.files)
    else:
        changed = (change.path for change in project.changes(record) if change.path in record.files)
        places = {project.place(record, path): record.files[path].source for path in changed}
        edited = [place for place in places if place and place.endswith(".py")]
        texts = sources_of(freshness.files, [record]) if places else {}
        for place, source in places.items():
            if place and source in texts:
                named += newly_named(Path(place), texts[source], project.folder)
    imported = source_files(list(map(Path, edited)), project.folder)
    return project.updated(record, [file for file in imported + named if not is_installed(file)])


def _with_texts(record: Dependencies, grid: Description) -> tuple[Dependencies, dict[str, bytes]]:
    """Saves today's texts for `orch diff`, though only from the grid's own project."""
    assert grid.folder is not None
    unsaved = {
        Path(os.path.normpath(grid.folder / path)): path
        for path, read in record.files.items()
        if not read.is_pattern and (read.source is None or ":" in read.source)
    }
    # The record may have come from another store, and name any file on this machine.
    own = source_files(list(map(Path, grid.workload.files)), grid.folder)
    top = project_folders(grid.folder, own)[-1]
    inside = (file for file in unsaved if file in own or file.is_relative_to(top))
    reads, texts = dict(record.files), {}
    for path in unsaved.values():
        reads[path] = reads[path]._replace(source=None)
    for file in shareable(filter(Path.is_file, inside), grid.folder):
        path, text = unsaved[file], file.read_bytes()
        if content_digest(path, text) == reads[path].digest:
            reads[path] = reads[path]._replace(source=hashed(text))
            texts[hashed(text)] = text
    return replace(record, files=reads), texts

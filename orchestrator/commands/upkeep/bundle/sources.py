"""Which of the user's files go into a bundle, and why the others do not."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import polars as pl

from orchestrator import privacy
from orchestrator.commands.upkeep.bundle.layout import BUILT_IN, Sources, code_on_disk
from orchestrator.dependencies.digests import DOCSTRINGS, TEXT_SUFFIXES, suffix_of
from orchestrator.dependencies.record import ABSENT, Dependencies
from orchestrator.description import PARAM, Description, param_names
from orchestrator.errors import InputError
from orchestrator.grid.file.spec import PARCELS
from orchestrator.grid.values.canonical import scalars
from orchestrator.results import Results
from orchestrator.store.files import Files
from orchestrator.store.staleness.dependencies import read_dependencies, saved_paths, sources_of
from orchestrator.terminal import say

NOT_SAVED = "read by trials, but not saved"


@dataclass
class BundledFiles:
    sources: Sources = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    """The reason for each, by its path from the grid's folder. `sources` may have it after all."""

    def add_stage(self, own: BundledFiles, stage: Description, last: Description) -> None:
        """Adds an earlier stage's grid file and `own` files. Those that are here already win."""
        if stage.is_imported:
            return
        file, last_file = (Path(each.origin or each.path or "") for each in (stage, last))

        def moved(name: str) -> str:
            is_built_in = name.startswith(f"{BUILT_IN}/")
            return name if is_built_in else _name(file.parent / name, last_file.parent)

        sources = own.sources | {file.name: stage.text.encode()}
        self.sources = {moved(name): text for name, text in sources.items()} | self.sources
        self.left_out = {moved(name): why for name, why in own.left_out.items()} | self.left_out


def collect_sources(
    files: Files, results: Results, include: Sequence[Path], *, read_code: bool
) -> BundledFiles:
    """The code as the results read it. With `read_code`, today's stands in for what none read."""
    grid, found = results.grid, BundledFiles()
    folder = grid.folder if grid.origin is None else None
    names: dict[Path, str] = {}
    if folder is not None:
        if read_code:
            names = code_on_disk(grid, results.cells)
            names |= {file: _name(file, folder) for file in _configurations(results, folder)}
        checked = [file for file, name in names.items() if not _is_orchs_own(name)]
        _add_from_disk(found, names, privacy.withheld(checked, folder))
        published = {file: _name(file, folder) for file in _published(grid, folder)}
        _add_from_disk(found, published, privacy.private(published, folder))
    # Code that the grid finds by a module's name lies elsewhere in a bundle than it did here.
    moved = {_name(file, folder): name for file, name in names.items() if folder is not None}
    _add_as_read(found, files, results, moved)
    for path in include:
        _add_included(found, path, grid.folder or Path.cwd())
    if any(file in grid.text for file in grid.workload.files):
        say("warning: the grid names its code by an absolute path, which a rerun has to change.")
    return found


def private_sources(grid: Description, saved: Iterable[str]) -> dict[str, str]:
    """The saved files that are private now, though they may not have been when they were read."""
    paths = [path for path in saved if not _is_orchs_own(path)]
    folder = grid.folder
    if folder is None or grid.origin is not None:
        return dict.fromkeys(filter(privacy.is_hidden, paths), privacy.HIDDEN)
    reasons = privacy.private([folder / path for path in paths], folder)
    return {path: reasons[folder / path] for path in paths if folder / path in reasons}


def _add_from_disk(found: BundledFiles, names: dict[Path, str], reasons: dict[Path, str]) -> None:
    for file, name in names.items():
        if file in reasons:
            found.left_out[name] = reasons[file]
        elif name not in found.sources:
            found.sources[name] = file.read_bytes()


def _add_as_read(
    found: BundledFiles, files: Files, results: Results, moved: dict[str, str]
) -> None:
    records = _records_oldest_first(files, results)
    texts = sources_of(files, records)
    private = private_sources(results.grid, saved_paths(records))
    as_read: Sources = {}
    unsaved, differing = set(), set()
    for record in records:
        for path, read in record.files.items():
            if read.source not in texts:
                # The source and configuration that a pattern matches are in the record one by one.
                is_data = not read.is_pattern or suffix_of(path) not in {"", *TEXT_SUFFIXES}
                if is_data and read.digest != ABSENT and not path.endswith(DOCSTRINGS):
                    unsaved.add(path)
            elif path not in private:
                text = texts[read.source]
                if as_read.get(path, text) != text:
                    differing.add(path)
                as_read[path] = text
    found.sources |= {moved.get(path, path): text for path, text in as_read.items()}
    found.left_out |= _reasons(unsaved, results.grid) | private
    if differing:
        say(
            f"warning: the results read several versions of {', '.join(sorted(differing))}. The "
            "newest is beside the grid, and the bundle's store has all."
        )


def _records_oldest_first(files: Files, results: Results) -> list[Dependencies]:
    done = results.cells.filter(state="done")
    codes = done.group_by("ran_code").agg(pl.col("finished").max()).sort("finished")["ran_code"]
    records = read_dependencies(files, codes)
    return [records[code] for code in codes if code in records]


def _reasons(unsaved: Iterable[str], grid: Description) -> dict[str, str]:
    """Why no text was saved of these files, where this machine can tell."""
    if grid.folder is None or grid.origin is not None:
        return dict.fromkeys(unsaved, NOT_SAVED)
    places = {path: grid.folder / path for path in unsaved}
    reasons = privacy.withheld(places.values(), grid.folder)
    return {path: reasons.get(place, NOT_SAVED) for path, place in places.items()}


def _add_included(found: BundledFiles, path: Path, folder: Path) -> None:
    """What the user names goes in, of any kind and even if git ignores it, unless it is hidden."""
    if not path.exists():
        raise InputError(f"--include {path}: there is no such file or folder")
    place = Path(os.path.normpath(path.parent.resolve() / path.name))
    names = {file: _name(file, folder) for file in [place, *place.rglob("*")] if file.is_file()}
    reasons = privacy.private([place, *names], folder)
    if place in reasons:
        reasons = {file: why for file, why in reasons.items() if why == privacy.HIDDEN}
    _add_from_disk(found, names, reasons)


def _published(grid: Description, folder: Path) -> Iterator[Path]:
    return _files_in(folder, (view.published for view in grid.views if view.published))


def _configurations(results: Results, folder: Path) -> Iterator[Path]:
    """Those that parameters name."""
    suffixes = tuple(privacy.CONFIGURATION)
    for name in param_names(results.cells):
        texts = results.cells[PARAM + name].unique().drop_nulls().cast(pl.String)
        for text in texts.filter(texts.str.contains_any(list(suffixes))):
            values = map(str, scalars(json.loads(text)))
            yield from _files_in(folder, (value for value in values if value.endswith(suffixes)))


def _files_in(folder: Path, names: Iterable[str]) -> Iterator[Path]:
    for name in names:
        file = Path(os.path.normpath(folder / name))
        if folder in file.parents and os.access(file, os.R_OK) and file.is_file():
            yield file


def _name(file: Path, folder: Path) -> str:
    return os.path.relpath(file, folder)


def _is_orchs_own(name: str) -> bool:
    """A built-in workload's source, or a function that was given from Python."""
    return name.startswith((f"{BUILT_IN}/", f"{PARCELS}/sent_"))

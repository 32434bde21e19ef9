"""The code that ran: a zip for each fingerprint, of the files that the workload imports or names.

Other files near the grid are left out, since they may be secrets.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import time
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from orchestrator.description import Description
from orchestrator.errors import InputError
from orchestrator.grid.workload.fingerprint import is_installed, source_files
from orchestrator.grid.workload.references import with_code
from orchestrator.grid.workload.revisions import FILE_NAME, declared_for
from orchestrator.store.files import Files, inside

CODE = "code"
BUILT_IN = "built-in"
"""For what ran of a checkout's own workloads. Beside the grid it would hide the installed ones."""

Sources = dict[str, bytes]
"""Files by their path from the grid's folder, which may begin with `..`."""

_NAME = re.compile(r"([0-9a-f]+)-[0-9a-f]+\.zip")
_SCRIPT = re.compile(rb"(?<![\w./-])[\w./-]{1,200}\.(?:py|sh)\b")


class Saved(NamedTuple):
    saved: int
    """Nanoseconds since 1970."""
    grid: str
    """The name of the grid that first ran it."""
    sources: Sources
    """Without that grid's file."""


def fingerprint_of(archive: str) -> str | None:
    match = _NAME.fullmatch(archive)
    return match[1] if match else None


def save_code(files: Files, grid: Description, cells: pl.DataFrame) -> None:
    present = files.names(CODE)
    for code, sources, uncounted in code_on_disk(grid, cells):
        # A fingerprint counts neither where the files lie, nor what all of them hold.
        rest = repr([sorted(sources), sorted(uncounted.items())]).encode()
        name = f"{code}-{hashlib.blake2b(rest, digest_size=4).hexdigest()}.zip"
        if name not in present:
            grid_file, placed = laid_out(grid, sources)
            buffer = io.BytesIO()
            with zipfile.ZipFile(buffer, "w") as archive:
                archive.comment = json.dumps([time.time_ns(), grid.name, grid_file]).encode()
                add_to_zip(archive, placed)
            files.write(f"{CODE}/{name}", buffer.getvalue())


def code_on_disk(grid: Description, cells: pl.DataFrame) -> Iterator[tuple[str, Sources, Sources]]:
    """For each of the cells' fingerprints that the files on this machine still have.

    All of its files come first, and then those among them that the fingerprint does not count.
    """
    own = list(map(Path, grid.workload.files))
    if grid.path is None or not all(file.is_file() for file in own):
        return
    folder = Path(grid.path).parent
    for code in cells["code"].drop_nulls().unique():
        cell = cells[(cells["code"] == code).arg_max() or 0]
        starts = [*own, *with_code(cell, own, folder)[1]]
        counted = _sources(grid, starts, folder)
        sources = _sources(grid, _with_called_scripts(starts, folder), folder)
        uncounted = {
            path: content
            for path, content in sources.items()
            if path not in counted or path.startswith(f"{BUILT_IN}/")
        }
        # After the reading, so that an edit made meanwhile is not saved under this fingerprint.
        if with_code(cell, own, folder)[0]["code"].item() == code:
            yield code, sources, uncounted


def saved_code(files: Files, code: str) -> list[Saved]:
    """Oldest first. There are several only if they differ in what the fingerprint leaves out."""
    found = []
    for name in files.names(CODE):
        if fingerprint_of(name) == code and (content := files.read(f"{CODE}/{name}")):
            try:
                with zipfile.ZipFile(io.BytesIO(content)) as archive:
                    saved, grid, grid_file = json.loads(archive.comment)
                    folder = Path(inside(grid_file)).parent
                    sources = {
                        os.path.relpath(inside(member), folder): archive.read(member)
                        for member in archive.namelist()
                        if member != grid_file
                    }
            except (zipfile.BadZipFile, ValueError, TypeError) as error:
                raise InputError(f"{files.url}/{CODE}/{name} is damaged ({error})") from error
            found.append(Saved(saved, grid, sources))
    return sorted(found, key=lambda each: each.saved)


def laid_out(grid: Description, sources: Sources) -> tuple[str, Sources]:
    """The grid file's path, and all files by theirs, from the deepest folder that holds all."""
    path = Path("/", grid.path or "")
    depth = max((Path(name).parts.count("..") for name in sources), default=0)
    above = [part for part in path.parent.parts[1:] if part != ".."]
    folder = Path(*(["_"] * depth + above)[-depth:]) if depth else Path()
    placed = sources | {path.name: grid.text.encode()}
    paths = {name: inside(os.path.normpath(folder / name)) for name in placed}
    return paths[path.name], {paths[name]: content for name, content in placed.items()}


def add_to_zip(archive: zipfile.ZipFile, contents: Mapping[str, bytes]) -> None:
    for name, content in sorted(contents.items()):
        member = zipfile.ZipInfo(name, time.localtime()[:6])
        member.external_attr = (0o100755 if content.startswith(b"#!") else 0o100644) << 16
        archive.writestr(member, content, zipfile.ZIP_DEFLATED)


def _with_called_scripts(starts: Sequence[Path], folder: Path) -> list[Path]:
    """A shell script names the scripts that it runs, as in `python train.py`."""
    found = list(starts)
    for script in (file for file in found if file.suffix == ".sh" and file.is_file()):
        for name in _SCRIPT.findall(script.read_bytes()):
            # The slash of "$(dirname "$0")/train.py" begins no absolute path.
            places = (home / name.decode().lstrip("/") for home in (folder, script.parent))
            files = {Path(os.path.normpath(place)) for place in places if place.is_file()}
            found += sorted(files - set(found))
    return found


def _sources(grid: Description, starts: Sequence[Path], folder: Path) -> Sources:
    declared = declared_for(starts)
    sources = {}
    for start in starts:
        found = source_files([start], folder)
        root = _root(grid, start, folder)
        if declared and start == starts[0]:
            found.append(declared.folder / FILE_NAME)
        for file in found:
            if declared and declared.folder.name == "workloads" and declared.folder in file.parents:
                name = f"{BUILT_IN}/{file.relative_to(declared.folder.parent)}"
            else:
                is_moved = root in file.parents and folder not in file.parents
                name = os.path.relpath(file, root if is_moved else folder)
            if not is_installed(file):
                sources[name] = file.read_bytes()
    return sources


def _root(grid: Description, start: Path, folder: Path) -> Path:
    """Code that the grid finds by a module's name or through a link is put beside the grid."""
    path = os.path.relpath(start, folder)
    is_named = path in " ".join([grid.text, *grid.sets]) or any(
        file.endswith(".sh") for file in grid.workload.files
    )
    if folder in start.parents or start.suffix != ".py" or is_named:
        return folder
    root = start.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    return root

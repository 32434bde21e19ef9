"""Where a grid's code lies in a bundle, so that the grid can be submitted from there."""

from __future__ import annotations

import os
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from orchestrator.description import Description
from orchestrator.grid.workload.references import named_code
from orchestrator.grid.workload.revisions import FILE_NAME, declared_for
from orchestrator.grid.workload.sources import is_installed, source_files
from orchestrator.store.files import inside

BUILT_IN = "built-in"
"""For what ran of a checkout's own workloads. Beside the grid it would hide the installed ones."""

Sources = dict[str, bytes]
"""Files by their path from the grid's folder, which may begin with `..`."""


def code_on_disk(grid: Description, cells: pl.DataFrame) -> dict[Path, str]:
    """What the workload and the cells' values import now, each with its name as in `Sources`."""
    own = list(map(Path, grid.workload.files))
    if grid.folder is None or not all(file.is_file() for file in own):
        return {}
    starts = [*own, *named_code(cells, own, grid.folder)]
    return _imported(grid, starts, grid.folder)


def laid_out(grid: Description, sources: Sources) -> tuple[str, Sources]:
    """The grid file's path, and all files by theirs, from the deepest folder that holds all."""
    path = Path("/", grid.path or grid.origin or "")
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


def _imported(grid: Description, starts: Sequence[Path], folder: Path) -> dict[Path, str]:
    declared = declared_for(starts)
    names = {}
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
                names[file] = name
    return names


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

"""The code that a run uses, read once at its start: this package's and the user's."""

from __future__ import annotations

import hashlib
import itertools
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.sources import is_installed, project_folders, source_files
from orchestrator.privacy import CONFIGURATION, withheld

log = logging.getLogger(__name__)

PACKAGES = ("orchestrator", "workloads")

# Beside what the workload is seen to import, small files near the grid travel too: a script may
# import by name, or read a configuration.
NEARBY_SUFFIXES = {".py", ".sh", *CONFIGURATION}
NEARBY_FILES = 1000
NEARBY_FOLDERS = 300
NEARBY_BYTES = 256 << 10


@dataclass(frozen=True)
class Snapshot:
    """Files by their absolute paths. Workers import from here, and not from the disk."""

    own: dict[str, bytes]
    """The sources of `PACKAGES`, by absolute path."""
    packages: dict[str, str]
    user: dict[str, bytes]
    essential: tuple[str, ...]
    """The grid's folder and the files that the workload imports."""

    def unpack(self, root: Path) -> None:
        """Writes the user's files under `root`, each at its absolute path."""
        for path, content in self.user.items():
            _write(root / path.lstrip("/"), content)

    def unpack_packages(self, root: Path) -> None:
        """Writes `PACKAGES` so that they can be imported from `root`."""
        for package, parent in self.packages.items():
            for path, content in self.own.items():
                if Path(path).is_relative_to(Path(parent, package)):
                    _write(root / Path(path).relative_to(parent), content)

    def placed(self, grid: Grid) -> tuple[Grid, dict[str, bytes]]:
        """The grid and the user's files as this node sees them: unpacked, if it lacks them."""
        if all(Path(path).exists() for path in self.essential):
            return grid, self.user
        digest = hashlib.blake2b(repr(self.user).encode(), digest_size=8).hexdigest()
        root = Path(tempfile.gettempdir()).resolve() / f"orch-code-{os.getuid()}-{digest}"
        root.mkdir(mode=0o700, exist_ok=True)
        if root.stat().st_uid != os.getuid():
            raise PermissionError(f"{root} belongs to another user")
        self.unpack(root)
        moved = replace(grid, path=root / grid.path.relative_to("/"))
        return moved, {f"{root}{path}": content for path, content in self.user.items()}


def take_snapshot(
    grid: Grid, files: Sequence[Path], skip: Sequence[Path], *, stays_here: bool
) -> Snapshot:
    """`files` are where the workload's code starts. Nothing under a `skip` folder is taken.

    Unless it `stays_here`, on this machine, it has no file that is private.
    """
    folder = grid.path.parent
    folders = [_package_folder(package) for package in PACKAGES]
    found = (f for top in folders for kind in ("*.py", "*.toml") for f in top.rglob(kind))
    own = {str(file): file.read_bytes() for file in found}
    imported = [file for file in source_files(files, folder) if str(file) not in own]
    near = _nearby([*project_folders(folder, imported), grid.start_folder], {*skip, *folders})
    taken = {*imported, *itertools.islice(near, NEARBY_FILES)}
    private = {} if stays_here else withheld(taken - {grid.parcel}, folder)
    for file in filter(private.__contains__, imported):
        if not is_installed(file):
            log.warning(
                f"{file} is not sent to the cluster, since it is {private[file]}. "
                "The nodes need it at that path, as on a shared disk."
            )
    user = {str(file): file.read_bytes() for file in taken - private.keys() if str(file) not in own}
    user[str(grid.path)] = grid.text.encode()
    packages = {each.name: str(each.parent) for each in folders}
    essential = tuple(map(str, [folder, grid.start_folder, *imported]))
    return Snapshot(own, packages, dict(sorted(user.items())), essential)


def _write(file: Path, content: bytes) -> None:
    # By renaming, since the workers of a node all unpack at once.
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".{file.name}.{os.getpid()}")
    draft.write_bytes(content)
    draft.chmod(0o700)
    draft.replace(file)


def _package_folder(package: str) -> Path:
    spec = find_spec(package)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).resolve().parent


def _nearby(tops: Sequence[Path], skip: set[Path]) -> Iterator[Path]:
    for top in tops:
        yield from _below(top, skip | set(tops))


def _below(top: Path, skip: set[Path]) -> Iterator[Path]:
    folders = [top]
    # The list grows as it is walked, so the nearest folders come first.
    for folder in itertools.islice(folders, NEARBY_FOLDERS):
        if folder != top and (folder in skip or (folder / "pyvenv.cfg").exists()):
            continue
        if not os.access(folder, os.R_OK | os.X_OK):
            continue
        for entry in itertools.islice(os.scandir(folder), NEARBY_FILES):
            path = Path(entry.path)
            if entry.name.startswith((".", "__pycache__")) or not os.access(path, os.R_OK):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(path)
            elif (
                path.suffix in NEARBY_SUFFIXES
                and entry.is_file()
                and entry.stat().st_size <= NEARBY_BYTES
            ):
                yield path

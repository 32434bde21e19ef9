"""The files that a workload's import statements name, for what is needed before a trial runs.

They are sent to workers first, and can change a grid's cells. What a result depends on is observed.
"""

from __future__ import annotations

import ast
import functools
import os
import re
import sysconfig
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.dependencies.digests import file_digest, hashed
from orchestrator.dependencies.syntax import parsed
from orchestrator.grid.workload.revisions import declared_for
from orchestrator.privacy import CONFIGURATION

_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")


def source_files(files: Sequence[Path], folder: Path) -> list[Path]:
    """These files and, recursively, those of the user or of their own package that they import."""
    found: dict[Path, None] = {}
    for start in files:
        roots, package = _search_path(start, folder)
        pending, seen = [start], set()
        while pending:
            file = pending.pop()
            if file not in seen and file.is_file():
                seen.add(file)
                found[file] = None
                pending += _imported_files(file, roots, package)
    return list(found)


def newly_named(file: Path, before: bytes, folder: Path) -> list[Path]:
    """The configuration files that an edit has named: by a path, or as Hydra's `group: choice`."""
    words = _words(file.read_bytes()) - _words(before)
    if file.suffix in CONFIGURATION:
        words |= {f"{word}.yaml" for word in words}
    paths = {home / word for home in (folder, *file.parents[:2]) for word in words}
    found = (os.path.normpath(path) for path in paths if path.suffix in CONFIGURATION)
    return sorted(map(Path, filter(os.path.isfile, found)))


def _words(content: bytes) -> set[str]:
    text = content.decode(errors="replace")
    choices = re.findall(r"- (?:override )?/?([\w/-]+): ([\w.-]+)", text)
    return {*re.findall(r"[\w.][\w./-]*", text), *map("/".join, choices)}


def code_fingerprint(files: Sequence[Path], folder: Path) -> str:
    """Changes when the workload may give a grid other cells. The first file is the workload's."""
    declared = declared_for(files)
    if declared is not None:
        return declared.fingerprint(declared.revisions)
    digests = sorted(str(file_digest(str(file))) for file in source_files(files, folder))
    return hashed(" ".join(digests).encode())


def imported_names(files: Sequence[Path], folder: Path) -> set[str]:
    """The top-level modules that are imported anywhere in the source files."""
    return {
        name.partition(".")[0]
        for file in source_files(files, folder)
        for level, name in _imports(file)
        if level == 0
    }


def project_folders(folder: Path, imported: Sequence[Path]) -> list[Path]:
    """The grid's folder and, for a grid in a folder such as `grids/`, the project around that."""
    checkouts = (each for each in folder.parents if (each / ".git").exists())
    beside = (file for file in imported if folder not in file.parents and not is_installed(file))
    is_spread = any(folder.parent in file.parents for file in beside)
    top = folder.parent if is_spread else next(checkouts, folder)
    is_own = not (folder / ".git").exists() and not Path.home().is_relative_to(top)
    return [folder, top] if is_own and top != folder else [folder]


def is_installed(path: Path) -> bool:
    """Whether a path lies among Python's own files or installed packages."""
    packaged = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    return packaged or path.is_relative_to(_STANDARD_LIBRARY)


def _search_path(start: Path, folder: Path) -> tuple[list[Path], str | None]:
    """Where imports are looked for, and the one package to follow if the code is installed."""
    top = start
    while (top.parent / "__init__.py").is_file() and top.parent != top:
        top = top.parent
    if is_installed(start) or (top != start and not start.is_relative_to(folder)):
        return [top.parent], top.stem
    return list(dict.fromkeys([start.parent, folder, top.parent])), None


def _imported_files(file: Path, roots: list[Path], package: str | None) -> Iterator[Path]:
    for level, name in _imports(file):
        parts = name.split(".")
        if level == 0 and (parts[0] == "orchestrator" or package not in (None, parts[0])):
            continue
        for root in file.parents[level - 1 : level] if level else roots:
            if level:
                yield root / "__init__.py"
            for length in range(1, len(parts) + 1):
                module = root.joinpath(*parts[:length])
                yield module / "__init__.py"
                yield module.with_name(f"{module.name}.py")


def _imports(file: Path) -> tuple[tuple[int, str], ...]:
    """How many dots lead each import, and the dotted name that may be a module."""
    return _imports_in(file.read_bytes()) if file.suffix == ".py" else ()


@functools.lru_cache(maxsize=1024)
def _imports_in(content: bytes) -> tuple[tuple[int, str], ...]:
    tree = parsed(content)
    imports: list[tuple[int, str]] = []
    # Only statements are visited, which are a tenth of the tree. The list grows as it is walked.
    statements: list[ast.AST] = [tree] if tree else []
    for node in statements:
        statements += (inner for block in _BLOCKS for inner in getattr(node, block, ()))
        if isinstance(node, ast.Import):
            imports += [(0, alias.name) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            prefix = f"{node.module}." if node.module else ""
            imports += [(node.level, prefix + alias.name) for alias in node.names]
    return tuple(imports)

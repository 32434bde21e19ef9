"""Reads `code/`, where earlier releases saved a zip of the sources of each fingerprint.

Those sources are taken as what a result with that fingerprint read.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from orchestrator.dependencies.digests import content_digest
from orchestrator.dependencies.record import UNSTEADY, Dependencies, Read
from orchestrator.dependencies.syntax import digest_of, parsed
from orchestrator.errors import InputError
from orchestrator.store.files import Files, inside

CODE = "code"

_NAME = re.compile(r"([0-9a-f]+)-[0-9a-f]+\.zip")
_BUILT_IN = "built-in/"
"""The folder for a checkout's own workloads, whose revisions stand for their source."""


def fingerprint_of(archive: str) -> str | None:
    match = _NAME.fullmatch(archive)
    return match[1] if match else None


def archived_codes(files: Files) -> set[str]:
    return set(filter(None, map(fingerprint_of, files.names(CODE))))


def released_fingerprint(sources: Iterable[Path]) -> str:
    """What an earlier release would call these files. It saved none for `orch tune`."""
    digests = []
    for file in sources:
        content = file.read_bytes()
        tree = parsed(content) if file.suffix == ".py" else None
        plain = hashlib.blake2b(content, digest_size=16).digest()
        digests.append(plain if tree is None else digest_of(tree))
    return hashlib.blake2b(b"".join(sorted(digests)), digest_size=8).hexdigest()


def archived_dependencies(files: Files, codes: Collection[str]) -> dict[str, Dependencies]:
    """They say neither which file is the entry, nor which revisions were declared."""
    found: dict[str, Dependencies] = {}
    for archive in files.names(CODE) if codes else ():
        code = fingerprint_of(archive)
        if code is None or code not in codes:
            continue
        reads = {
            path: Read(content_digest(path, text), f"{archive}:{path}")
            for path, text in _sources(files, archive)
        }
        # Archives of one fingerprint differ where files were moved, or were not fingerprinted.
        for path, other in found.get(code, Dependencies()).files.items():
            if path in reads and reads[path].digest != other.digest:
                reads[path] = Read(UNSTEADY)
        found[code] = Dependencies(reads)
    return found


def archived_texts(files: Files, sources: Collection[str]) -> dict[str, bytes]:
    archives = {source.partition(":")[0] for source in sources if ":" in source}
    return {
        f"{archive}:{path}": text
        for archive in archives
        for path, text in _sources(files, archive)
        if f"{archive}:{path}" in sources
    }


def _sources(files: Files, name: str) -> Iterator[tuple[str, bytes]]:
    """By their paths from the grid's folder."""
    content = files.read(f"{CODE}/{name}")
    if content is None:
        return
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            _saved, _grid, grid_file = json.loads(archive.comment)
            folder = Path(inside(grid_file)).parent
            for member in archive.namelist():
                path = os.path.relpath(inside(member), folder)
                if member != grid_file and not path.startswith(_BUILT_IN):
                    yield path, archive.read(member)
    except (zipfile.BadZipFile, ValueError, TypeError) as error:
        raise InputError(f"{files.url}/{CODE}/{name} is damaged ({error})") from error

"""A package's own word on when its workloads' numbers changed, which stands for its source."""

from __future__ import annotations

import hashlib
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.errors import InputError

FILE_NAME = "orch-revisions.toml"


class Revision(NamedTuple):
    digest: bytes
    where: dict[str, list[Any]]
    """It changed the cells that have one of the values, for each of these parameters."""


class Declared(NamedTuple):
    folder: Path
    """No source beneath it counts."""
    first: list[bytes]
    """The digests of the source when it last counted, so that the results of then stay fresh."""
    revisions: list[Revision]
    packages: dict[str, str]
    """The module that holds the class NAME of a parameter's value `PREFIX:NAME`, by prefix."""


def declared_for(files: Sequence[Path]) -> Declared | None:
    """What the file beside a workload's says of it, if anything."""
    if not files or not (file := files[0].with_name(FILE_NAME)).is_file():
        return None
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8")).get(files[0].name)
        return None if table is None else _declared(file.parent, **table)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not a table of revisions: {error}") from None


def _declared(folder: Path, first: str = "", revisions: Any = (), packages: Any = ()) -> Declared:
    digests = list(map(bytes.fromhex, first.split()))
    return Declared(folder, digests, [_revision(**each) for each in revisions], dict(packages))


def _revision(name: str, where: Any = None) -> Revision:
    digest = hashlib.blake2b(name.encode(), digest_size=16).digest()
    return Revision(digest, dict(_lists(where or {})))


def _lists(where: dict[str, Any], prefix: str = "") -> list[tuple[str, list[Any]]]:
    """TOML reads a dotted name as tables within tables."""
    pairs = []
    for name, value in where.items():
        if isinstance(value, dict):
            pairs += _lists(value, f"{prefix}{name}.")
        else:
            pairs.append((prefix + name, value if isinstance(value, list) else [value]))
    return pairs

"""A package's own word on when its workloads' numbers changed, which stands for its source."""

from __future__ import annotations

import hashlib
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from orchestrator.errors import InputError
from orchestrator.grid.values.canonical import scalars

if TYPE_CHECKING:
    from orchestrator.description import WorkloadDescription

FILE_NAME = "orch-revisions.toml"
BUILT_IN = ("classify", "divergence", "fld", "bernoulli")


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

    @property
    def marks(self) -> list[str]:
        """A value that names some code holds one of these."""
        return [".py:", *(f"{prefix}:" for prefix in self.packages)]

    def names_code(self, params: Mapping[str, Any]) -> bool:
        """Only then does a trial depend on the user's files."""
        values = (value for value in scalars(params) if isinstance(value, str))
        return any(mark in value for value in values for mark in self.marks)

    def fingerprint(self, revisions: Sequence[Revision]) -> str:
        """For a cell that has these of its revisions. Results store it, so it must never change."""
        digests = sorted([*self.first, *(each.digest for each in revisions)])
        return hashlib.blake2b(b"".join(digests), digest_size=8).hexdigest()


def declared_for(files: Sequence[Path]) -> Declared | None:
    """What the file beside a workload's says of it, if anything."""
    if not files or not (file := files[0].with_name(FILE_NAME)).is_file():
        return None
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8")).get(files[0].name)
        return None if table is None else _declared(file.parent, **table)
    except (ValueError, TypeError, AttributeError) as error:
        raise InputError(f"{file} is not a table of revisions: {error}") from None


def has_revisions(workload: WorkloadDescription) -> bool:
    if workload.has_revisions is not None:
        return workload.has_revisions
    # An earlier release did not say.
    files = list(map(Path, workload.files))
    if files and files[0].is_file():
        return declared_for(files) is not None
    return workload.version.isdecimal() and workload.name in BUILT_IN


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

"""Each cell's code: the workload's, and what values of the form `file.py:Name` bring to it."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.description import PARAM, WorkloadDescription, encode, param_names
from orchestrator.grid.values.canonical import plain, scalars
from orchestrator.grid.workload.fingerprint import (
    code_fingerprint,
    combined,
    fingerprint_with,
    source_files,
)
from orchestrator.grid.workload.reach import reached_digests
from orchestrator.grid.workload.revisions import Declared, Revision, declared_for

_REFERENCE = re.compile(r"([^:\n]+):[^\W\d][\w.]*")


def referenced_files(value: Any) -> list[str]:
    """The files that a stored value names as `file.py:Name`."""
    return [source for source in _sources(value) if source.endswith(".py")]


def with_code(
    cells: pl.DataFrame, own: Sequence[Path], folder: Path
) -> tuple[pl.DataFrame, list[Path]]:
    """Fills `code`, and returns the files that parameters name. Imports nothing."""
    declared = declared_for(own)
    named, columns = _named(cells, folder, declared)
    revisions = {f"_{n}": each for n, each in enumerate(declared.revisions if declared else ())}
    kinds = cells.select(
        *columns, **{name: _is_revised(each, cells) for name, each in revisions.items()}
    )
    distinct = kinds.unique() if kinds.width else kinds
    codes = [
        fingerprint_with(
            [*own, *(file for column in columns for file in named.get(row[column], ()))],
            folder,
            [each for name, each in revisions.items() if row[name]],
        )
        for row in distinct.to_dicts() or [{}]
    ]
    code: pl.Expr | pl.Series = pl.lit(codes[0], pl.Categorical)
    if len(codes) > 1:
        distinct = distinct.with_columns(code=pl.Series(codes, dtype=pl.Categorical))
        on = kinds.columns
        code = kinds.join(distinct, on, "left", nulls_equal=True, maintain_order="left")["code"]
    return cells.with_columns(code=code), [file for files in named.values() for file in files]


def fingerprinted(workload: WorkloadDescription, folder: Path) -> WorkloadDescription:
    """With `code` and `reached` for its files as they are now."""
    own = list(map(Path, workload.files))
    code, reached = code_fingerprint(own, folder), None
    if own and workload.entries is not None and declared_for(own) is None:
        scripts = () if workload.entries else own
        digests = reached_digests(source_files(own, folder), workload.entries, scripts)
        # An edit between the two readings would join codes that differ.
        if digests is not None and code_fingerprint(own, folder) == code:
            reached = combined([b"reached", *digests])
    return replace(workload, code=code, reached=reached)


def _sources(value: Any) -> list[str]:
    matches = (_REFERENCE.fullmatch(item) for item in scalars(value) if isinstance(item, str))
    return [match[1] for match in matches if match]


def _named(
    cells: pl.DataFrame, folder: Path, declared: Declared | None
) -> tuple[dict[str, list[Path]], list[str]]:
    """The files of each encoded value that names any, and the columns with such values."""
    packages = declared.packages if declared else {}
    marks = [".py:", *(f"{prefix}:" for prefix in packages)]
    named: dict[str, list[Path]] = {}
    columns: dict[str, None] = {}
    for column in (PARAM + name for name in param_names(cells)):
        texts = cells[column].unique().cast(pl.String).sort()
        for text in texts.filter(texts.str.contains_any(marks)):
            value = json.loads(text)
            files = [folder / file for file in referenced_files(value)]
            modules = (name for s in _sources(value) for name in packages.get(s, "").split())
            files += [_module_file(module, folder) for module in modules]
            if files:
                named[text] = [file.resolve() for file in files]
                columns[column] = None
    return named, list(columns)


def _module_file(module: str, folder: Path) -> Path:
    """Where `package.module` would be imported from. The file need not exist."""
    package, *inner = module.split(".")
    spec = PathFinder.find_spec(package, [str(folder), *sys.path]) or find_spec(package)
    homes: Sequence[str] = (spec and spec.submodule_search_locations) or [str(folder / package)]
    return Path(next(iter(homes)), *inner).with_suffix(".py")


def _is_revised(revision: Revision, cells: pl.DataFrame) -> pl.Expr:
    conditions = (
        pl.col(PARAM + name).is_in([encode(plain(value)) for value in values]).fill_null(False)
        if PARAM + name in cells
        else pl.lit(False)
        for name, values in revision.where.items()
    )
    return pl.all_horizontal(pl.col("cell").is_not_null(), *conditions)

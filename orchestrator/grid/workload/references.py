"""The code that parameters' values of the form `file.py:Name` bring to a grid."""

from __future__ import annotations

import json
import re
import sys
from collections.abc import Sequence
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.description import PARAM, encode, param_names
from orchestrator.grid.values.canonical import plain, scalars
from orchestrator.grid.workload.revisions import Declared, Revision, declared_for

_REFERENCE = re.compile(r"([^:\n]+):[^\W\d][\w.]*")


def referenced_files(value: Any) -> list[str]:
    """The files that a stored value names as `file.py:Name`."""
    return [source for source in _sources(value) if source.endswith(".py")]


def named_code(cells: pl.DataFrame, own: Sequence[Path], folder: Path) -> list[Path]:
    """The files that these cells' values name. `own` are the workload's. Imports nothing."""
    declared = declared_for(own)
    packages, marks = (declared.packages, declared.marks) if declared else ({}, [".py:"])
    files = []
    for name in param_names(cells):
        texts = cells[PARAM + name].unique().cast(pl.String).sort()
        for value in map(json.loads, texts.filter(texts.str.contains_any(marks))):
            files += [folder / file for file in referenced_files(value)]
            modules = (name for s in _sources(value) for name in packages.get(s, "").split())
            files += [_module_file(module, folder) for module in modules]
    return [file.resolve() for file in files]


def with_revisions(cells: pl.DataFrame, declared: Declared | None) -> pl.DataFrame:
    """Fills `code`: the fingerprint of the revisions that hold for each cell, or empty text."""
    if declared is None or not declared.revisions:
        code = declared.fingerprint([]) if declared else ""
        return cells.with_columns(code=pl.lit(code, pl.Categorical))
    revisions = {f"_{n}": each for n, each in enumerate(declared.revisions)}
    kinds = cells.select(**{name: _is_revised(each, cells) for name, each in revisions.items()})
    distinct = kinds.unique()
    codes = [
        declared.fingerprint([each for name, each in revisions.items() if row[name]])
        for row in distinct.to_dicts()
    ]
    distinct = distinct.with_columns(code=pl.Series(codes, dtype=pl.Categorical))
    return cells.with_columns(
        kinds.join(distinct, kinds.columns, "left", maintain_order="left")["code"]
    )


def _sources(value: Any) -> list[str]:
    matches = (_REFERENCE.fullmatch(item) for item in scalars(value) if isinstance(item, str))
    return [match[1] for match in matches if match]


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

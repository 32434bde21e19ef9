"""Parameter values of the form `file.py:Name`, which bring a user's code into a cell."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import polars as pl

from orchestrator.description import PARAM, param_names
from orchestrator.grid.values.canonical import scalars
from orchestrator.grid.workload.fingerprint import code_fingerprint

_REFERENCE = re.compile(r"([^:\n]+\.py):[^\W\d][\w.]*")


def referenced_files(value: Any) -> list[str]:
    """The files that a stored value names as `file.py:Name`."""
    matches = (_REFERENCE.fullmatch(item) for item in scalars(value) if isinstance(item, str))
    return [match[1] for match in matches if match]


def with_code(
    cells: pl.DataFrame, own: Sequence[Path], folder: Path
) -> tuple[pl.DataFrame, list[Path]]:
    """Fills `code`, and returns the files that parameters name."""
    files: dict[str | None, list[Path]] = {}
    columns = []
    for column in (PARAM + name for name in param_names(cells)):
        texts = cells[column].unique().cast(pl.String).sort()
        for text in texts.filter(texts.str.contains(".py:", literal=True)):
            if named := referenced_files(json.loads(text)):
                files[text] = [(folder / file).resolve() for file in named]
                columns.append(column)
    columns = list(dict.fromkeys(columns))
    if not columns:
        code = code_fingerprint(own, folder)
        return cells.with_columns(code=pl.lit(code, pl.Categorical)), []
    distinct = cells.select(columns).unique()
    codes = [
        code_fingerprint([*own, *(f for text in row for f in files.get(text, []))], folder)
        for row in distinct.iter_rows()
    ]
    distinct = distinct.with_columns(code=pl.Series(codes, dtype=pl.Categorical))
    cells = cells.drop("code").join(
        distinct, on=columns, how="left", nulls_equal=True, maintain_order="left"
    )
    return cells, [file for named in files.values() for file in named]

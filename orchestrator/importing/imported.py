"""What an import gives, whatever it read."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import Any

import polars as pl

from orchestrator.description import CELL_COLUMNS, PARAM, Description, encode


@dataclass(frozen=True)
class ImportedGrid:
    description: Description
    cells: pl.DataFrame
    """`CELL_COLUMNS` and the parameters. A cell without metrics is an unfinished run."""
    metrics: pl.DataFrame
    left_out: tuple[str, ...] = ()
    """Each run that gives no numbers, and why."""


def cell_frame(rows: list[dict[str, Any]]) -> pl.DataFrame:
    params = dict.fromkeys(key for row in rows for key in row if key.startswith(PARAM))
    return pl.DataFrame(rows, schema=CELL_COLUMNS | dict.fromkeys(params, pl.Categorical()))


def content_id(content: Any) -> str:
    """An imported run's id follows its numbers too, so that importing it again adds nothing."""
    return hashlib.blake2b(encode(content).encode(), digest_size=10).hexdigest()

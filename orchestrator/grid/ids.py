"""Content ids. Stores depend on this recipe, so it must never change.

An id is the BLAKE2b hash, of 10 bytes, of `encode([name, version, seed, parameters])` in UTF-8.
`parameters` maps dotted names to stored values, without those at their noted default.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b

import polars as pl

from orchestrator.description import PARAM, encode, param_names

# The texts of a million cells would take a gigabyte at once.
_ROWS_AT_ONCE = 50_000


@dataclass(frozen=True)
class Identity:
    name: str
    version: str
    noted: Mapping[str, str | None]

    def ids(
        self, table: pl.DataFrame, without: Sequence[str] = (), seeded: bool = True
    ) -> pl.Series:
        """An id for each row. `without` leaves out parameters, and those that they contain."""
        pieces = []
        for name in sorted(param_names(table)):
            column = pl.col(PARAM + name)
            default = self.noted.get(name)
            counts = column.is_not_null() if default is None else column != default
            if not is_within(name, without) and table.select(counts.any()).item():
                pieces.append(pl.when(counts).then(f"{encode(name)}:" + column.cast(pl.String)))
        text = pl.concat_str(
            pl.lit(encode([self.name, self.version])[:-1] + ","),
            pl.col("seed").cast(pl.String) if seeded else pl.repeat("null", pl.len()),
            pl.lit(",{"),
            pl.concat_str(pieces, separator=",", ignore_nulls=True) if pieces else pl.lit(""),
            pl.lit("}]"),
        ).cast(pl.Binary)
        ids = pl.Series(dtype=pl.String)
        for rows in table.iter_slices(_ROWS_AT_ONCE):
            texts = rows.select(text).to_series().to_list()
            ids.append(pl.Series([blake2b(text, digest_size=10).hexdigest() for text in texts]))
        return ids.rechunk()


def is_within(name: str, parents: Sequence[str]) -> bool:
    return any(name == parent or name.startswith(f"{parent}.") for parent in parents)

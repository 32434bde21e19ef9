"""Content ids. Stores depend on this recipe, so it must never change.

An id is the BLAKE2b hash, of 10 bytes, of `encode([name, version, seed, parameters])` in UTF-8.
`parameters` maps dotted names to stored values, without those at their noted default.

A trial's id also leaves out evaluation-only parameters. A group's has `null` as the seed, and
leaves out searched parameters. A script's name is that of its file, and its version is its
`command` with `metrics` and `workdir`.
"""

from __future__ import annotations

import json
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
        pieces: list[pl.Expr | str] = []
        for name in sorted(param_names(table)):
            values = table[PARAM + name].unique()
            left_out = (None, self.noted.get(name))
            if is_within(name, without) or all(value in left_out for value in values):
                continue
            key, column = f"{encode(name)}:", pl.col(PARAM + name).cast(pl.String)
            if len(values) > 1:
                pieces.append(pl.when(column != (left_out[1] or "")).then(key + column))
            elif pieces and isinstance(pieces[-1], str):
                # Most parameters are constant, and are joined once and not for each row.
                pieces[-1] += f",{key}{values[0]}"
            else:
                pieces.append(key + values[0])
        entries = [pl.lit(piece) if isinstance(piece, str) else piece for piece in pieces]
        text = pl.concat_str(
            pl.lit(encode([self.name, self.version])[:-1] + ","),
            pl.col("seed").cast(pl.String) if seeded else pl.repeat("null", pl.len()),
            pl.lit(",{"),
            pl.concat_str(entries or [pl.lit("")], separator=",", ignore_nulls=True),
            pl.lit("}]"),
        )
        ids = pl.Series(dtype=pl.String)
        for rows in table.iter_slices(_ROWS_AT_ONCE):
            texts = rows.select(text).to_series()
            if without:
                # Many rows share a trial.
                distinct = texts.unique()
                ids.append(texts.replace_strict(distinct, _hashes(distinct)))
            else:
                ids.append(_hashes(texts))
        return ids.rechunk()


def with_param_columns(records: pl.DataFrame) -> pl.DataFrame:
    """Spreads the JSON in the records' `params` over the columns that `Identity.ids` reads."""
    texts = records["params"].unique()
    values = [json.loads(text) for text in texts]
    settings = texts.to_frame().with_columns(
        pl.Series(PARAM + name, [encode(each[name]) if name in each else None for each in values])
        for name in {name for each in values for name in each}
    )
    return records.join(settings, on="params", maintain_order="left")


def _hashes(texts: pl.Series) -> pl.Series:
    encoded = texts.cast(pl.Binary).to_list()
    return pl.Series([blake2b(text, digest_size=10).hexdigest() for text in encoded])


def is_within(name: str, parents: Sequence[str]) -> bool:
    return any(name == parent or name.startswith(f"{parent}.") for parent in parents)

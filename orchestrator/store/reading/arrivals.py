"""What the store's tables gain, for a reader who stays open."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from orchestrator.store.files import Files
from orchestrator.store.tables import Table, read_table


class Arrivals:
    """Reads each of a table's files once. Rows that only moved to another file do not count."""

    def __init__(self, files: Files, table: Table, keys: pl.Series) -> None:
        self.keys = keys
        """The values of the table's key that matter."""
        self._files = files
        self._table = table
        self._seen: set[str] = set()
        self._ids = [table.key, "finished"]
        there = read_table(files, table, self._ids, keys=keys, seen=self._seen)
        self._known = there.hash_rows()

    def rows(self, columns: Sequence[str] = ()) -> pl.DataFrame:
        """Those that were added since the last call, with their key and time."""
        seen, names = set(self._seen), list(dict.fromkeys([*self._ids, *columns]))
        # Without `keys`, whose index grows with the store.
        rows = read_table(self._files, self._table, names, shrink=self._new, seen=seen)
        rows = rows.unique(self._ids).sort("finished")
        self._seen = seen
        self._known.append(rows.select(self._ids).hash_rows())
        return rows

    def _new(self, rows: pl.DataFrame) -> pl.DataFrame:
        if rows.is_empty():
            return rows
        rows = rows.filter(pl.col(self._table.key).is_in(self.keys.implode()))
        return rows.filter(~rows.select(self._ids).hash_rows().is_in(self._known.implode()))

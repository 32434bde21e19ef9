"""Turns tables of settings into resolved cells with ids, and adds the runs that they need."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import MISSING, dataclass

import polars as pl

from orchestrator.description import PARAM, encode, param_names
from orchestrator.grid.cells.binding import with_defaults
from orchestrator.grid.cells.ids import Identity, is_within
from orchestrator.grid.values.annotated import is_record, members
from orchestrator.grid.workload.hooks import ROWS_AT_ONCE, Hooks
from orchestrator.trial import Params

LONGEST_CHAIN = 20
"""A longer chain of prerequisites is taken for a cycle."""


def stack(tables: Sequence[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat(tables, how="diagonal")


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Pauses the garbage collector, which would walk the growing list of rows again and again."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@dataclass(frozen=True)
class Resolver:
    hooks: Hooks
    identity: Identity

    def resolved(self, table: pl.DataFrame) -> pl.DataFrame:
        """The table with its parameters in canonical form, less the rows that were refused."""
        workload = self.hooks.workload
        annotations = workload.parameters.annotations.values()
        # Building a nested value runs its validators, and fills in what it left out.
        nested = any(is_record(kind) for each in annotations for kind in members(each)) or (
            workload.parameters.nested and any("." in name for name in param_names(table))
        )
        if table.is_empty() or (workload.contract.resolve is None and not nested):
            return table
        columns = [PARAM + name for name in param_names(table)]
        resolve = workload.contract.resolve or (lambda row: row)
        parts = []
        for rows in table.iter_slices(ROWS_AT_ONCE):
            with _without_collection():
                results = self.hooks.on_rows(resolve, rows.select("_row", *columns))
            if not all(isinstance(result, dict) or result is MISSING for result in results):
                self.hooks.mistakes.add(self.hooks.place, "resolve must return a dict")
                raise self.hooks.mistakes.error()
            accepted = [result for result in results if result is not MISSING]
            others = rows.drop(columns).filter(pl.Series([r is not MISSING for r in results]))
            if accepted:
                others = others.with_columns(self.hooks.table(accepted).drop("_row").get_columns())
            parts.append(others)
        return stack(parts).rechunk()

    def identified(self, table: pl.DataFrame) -> pl.DataFrame:
        """Adds `cell` and `trial`, and `group` where the table has none."""
        eval_only = self.hooks.workload.contract.eval_only
        cell = self.identity.ids(table)
        trial = self.identity.ids(table, eval_only) if eval_only else cell
        group = table["group"] if "group" in table else self.identity.ids(table, seeded=False)
        return table.with_columns(cell=cell, trial=trial, group=group)

    def extras(self, cells: pl.DataFrame) -> list[pl.DataFrame]:
        """The leave-one-out runs, once for each cell that they serve."""
        hook = self.hooks.workload.contract.leave_one_out
        assert hook is not None
        served = cells.with_columns(_setting=self.identity.ids(cells, seeded=False))
        settings = served.unique("_setting", maintain_order=True)
        columns = [PARAM + name for name in param_names(cells)]
        results = self.hooks.on_rows(hook, settings.select("_row", *columns))
        pairs = [
            (setting, extra)
            for setting, extras in zip(settings["_setting"], results, strict=True)
            if extras is not MISSING
            for extra in extras
        ]
        if not pairs:
            return []
        runs = self._from_hook([extra for _, extra in pairs], {"_setting": [s for s, _ in pairs]})
        table = served.select(
            "_setting", "seed", "case", "draw", "^limits$", extra_for="cell"
        ).join(runs, on="_setting", maintain_order="left_right")
        table = self.identified(table).unique(["cell", "extra_for"], maintain_order=True)
        return [table.with_columns(role=pl.lit("extra", pl.Categorical))]

    def with_prerequisites(self, table: pl.DataFrame, depth: int = 0) -> pl.DataFrame:
        """Fills `needs`, and puts the prerequisites, and theirs, before the table."""
        hook = self.hooks.workload.contract.prerequisites
        if hook is None:
            return table
        results, index = self.hooks.on_distinct(hook, table)
        wanted = [{} if result is MISSING else dict(result or {}) for result in results]
        rows = [dict(params) for needs in wanted for params in needs.values()]
        if not rows:
            return table
        if depth == LONGEST_CHAIN:
            self.hooks.mistakes.add(
                self.hooks.place, "the prerequisites need each other in a cycle"
            )
            raise self.hooks.mistakes.error()
        runs = self._from_hook(rows, {"seed": [row.pop("seed", 0) for row in rows]})
        runs = self.identified(runs).with_columns(role=pl.lit("prerequisite", pl.Categorical))
        trials = iter(runs["trial"])
        needs = [encode({name: next(trials) for name in each}) if each else None for each in wanted]
        table = table.with_columns(needs=pl.Series(needs, dtype=pl.Categorical).gather(index))
        earlier = self.with_prerequisites(runs.unique("cell", maintain_order=True), depth + 1)
        return stack([earlier.unique("cell", maintain_order=True), table])

    def _from_hook(self, rows: list[Params], columns: Mapping[str, list[object]]) -> pl.DataFrame:
        workload, mistakes = self.hooks.workload, self.hooks.mistakes
        table = with_defaults(self.hooks.table(rows), workload).hstack(pl.DataFrame(columns))
        required = [name for name, value in workload.parameters.leaves.items() if value is MISSING]
        for name in required:
            if not all(any(is_within(name, [key]) for key in row) for row in rows):
                mistakes.add(self.hooks.place, f'a hook asked for a run without "{name}"')
        mistakes.raise_any()
        table = self.resolved(table)
        mistakes.raise_any()
        return table

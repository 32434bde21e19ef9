"""The ids that one store's cells have in another, which may have seen other defaults."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence

import polars as pl

from orchestrator.description import PARAM, encode, param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.ids import Identity, with_param_columns
from orchestrator.grid.cells.input_keys import as_hashed
from orchestrator.store.files import Files
from orchestrator.store.saved_grids.submits import Submit
from orchestrator.store.staleness.workload_notes import noted_defaults, noted_since

ID_SOURCE_COLUMNS = ["workload", "version", "seed", "params"]


class IdTranslation:
    def __init__(self, source: Files, target: Files, submits: Iterable[Submit]) -> None:
        self._source, self._target = source, target
        submits = list(submits)
        self._earlier_stages = {need.grid for submit in submits for need in submit.grid.needs}
        workloads = (submit.grid.workload for submit in submits)
        self._eval_only = {(each.name, each.version): each.eval_only for each in workloads}
        self.identities: dict[tuple[str, str], Identity] = {}
        """For each workload and version met so far, the target's defaults and those it lacks."""
        self._implied: dict[tuple[str, str], dict[str, tuple[str, int]]] = {}

    def cells(self, submit: Submit, cells: pl.DataFrame) -> pl.DataFrame:
        """A saved grid's cells, row for row."""
        workload = submit.grid.workload
        identity = self._identity(workload.name, workload.version)
        if not identity.noted:
            return cells
        cells = cells.with_columns(
            pl.lit(default, pl.Categorical).alias(PARAM + name)
            for name, (default, since) in self._implied[workload.name, workload.version].items()
            if submit.submitted < since and name not in param_names(cells)
        )
        if submit.grid.needs or submit.grid.name in self._earlier_stages:
            # A later stage's ids and results hold the earlier one's ids.
            if (identity.ids(as_hashed(submit.grid, cells)) != cells["cell"]).any():
                raise InputError(
                    f'"{submit.grid.name}" is a stage of a chain, and the two stores saw different '
                    f"defaults for {workload.name}. Merge it into a new store instead."
                )
            return cells
        new = _identified(identity, cells, workload.eval_only)
        trials = (
            dict(zip(cells["trial"], new["trial"], strict=True)) if cells["needs"].count() else {}
        )
        needs = {
            text: encode({name: trials[trial] for name, trial in json.loads(text).items()})
            for text in cells["needs"].drop_nulls().unique()
        }
        served = cells.select("extra_for").join(
            pl.DataFrame({"extra_for": cells["cell"], "new": new["cell"]}).unique("extra_for"),
            on="extra_for",
            how="left",
            maintain_order="left",
        )
        return new.with_columns(
            extra_for=served["new"],
            needs=pl.col("needs").cast(pl.String).replace(needs).cast(pl.Categorical),
        )

    def records(self, records: pl.DataFrame) -> pl.DataFrame:
        """Row for row, with new `cell`, `trial` and `params`."""
        parts = records.with_row_index("_row").partition_by("workload", "version", as_dict=True)
        renamed = [self._records(rows, *subject) for subject, rows in parts.items()]
        return pl.concat(renamed).sort("_row").drop("_row") if renamed else records

    def _records(self, records: pl.DataFrame, workload: str, version: str) -> pl.DataFrame:
        identity = self._identity(workload, version)
        if not identity.noted:
            return records
        for name, (default, since) in self._implied[workload, version].items():
            earlier = pl.col("finished").dt.epoch("ns") < since
            filled = {
                text: encode({name: json.loads(default)} | json.loads(text))
                for text in records.filter(earlier)["params"].unique()
            }
            params = pl.when(earlier).then(pl.col("params").replace(filled)).otherwise("params")
            records = records.with_columns(params=params)
        table = with_param_columns(records.select("cell", "trial", "seed", "params"))
        new = _identified(identity, table, self._eval_only.get((workload, version), ()))
        return records.with_columns(new["cell"], new["trial"])

    def _identity(self, workload: str, version: str) -> Identity:
        if (workload, version) not in self.identities:
            theirs = noted_defaults(self._source, workload, version)
            ours = noted_defaults(self._target, workload, version)
            since = noted_since(self._source, workload, version)
            # A result from before a parameter was added counts as having its own store's default.
            self._implied[workload, version] = {
                name: (default, since[name])
                for name, default in theirs.items()
                if default is not None and ours.get(name, default) != default
            }
            noted = {**theirs, **ours} if theirs else {}
            self.identities[workload, version] = Identity(workload, version, noted)
        return self.identities[workload, version]


def _identified(identity: Identity, table: pl.DataFrame, eval_only: Sequence[str]) -> pl.DataFrame:
    cell = identity.ids(table)
    trial = identity.ids(table, eval_only) if eval_only else cell
    return table.with_columns(
        cell=cell, trial=table["trial"].zip_with(cell == table["cell"], trial)
    )

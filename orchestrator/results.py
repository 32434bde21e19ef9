"""What the store knows of one grid: the input of all analysis."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

import polars as pl

from orchestrator.description import Description

STATE_COLUMNS: dict[str, pl.DataType] = {
    # "done", "failed", "cancelled" or "pending". A failed cell has a `cause`, which is one line.
    "state": pl.Categorical(),
    "cause": pl.Categorical(),
    # It has a result, but from other files than the grid has now. In `Results`, such a cell has the
    # state "stale" and no metrics if its group's mean would otherwise mix versions.
    "stale": pl.Boolean(),
    # In `Results`: stale, and of another version than newer results, so not comparable with them.
    "outdated": pl.Boolean(),
    # Why it is stale: a JSON list of phrases such as "src/model.py changed".
    "changed": pl.Categorical(),
    # Done, but `stop_if` ended its trial, as in "loss was NaN at step 120".
    "stopped_early": pl.Categorical(),
    # The provenance of a done cell. `seconds` is its share of the trial's time; `packages` is JSON.
    "ran_code": pl.Categorical(),
    "ran_data": pl.Categorical(),
    "commit": pl.Categorical(),
    "packages": pl.Categorical(),
    "host": pl.Categorical(),
    "device": pl.Categorical(),
    "attempts": pl.Int64(),
    "seconds": pl.Float64(),
    "peak_memory": pl.Int64(),
}

METRIC_COLUMNS: dict[str, pl.DataType] = {
    "cell": pl.String(),
    # Null for a value that holds at every step, such as one that the workload returned.
    "step": pl.Int64(),
    "name": pl.Categorical(),
    # One of the two is null. NaN is a value.
    "value": pl.Float64(),
    "text": pl.String(),
}

PART_COLUMNS: dict[str, pl.DataType] = {
    **{name: METRIC_COLUMNS[name] for name in ("cell", "step", "name", "value")},
    # The value's mean over each part of the test set.
    "parts": pl.List(pl.Float64),
}

# "running", "stopped", "cancelled" or "failed".
UNFINISHED_COLUMNS = METRIC_COLUMNS | {"state": pl.String()}


@dataclass(frozen=True)
class Results:
    grid: Description
    cells: pl.DataFrame
    """`CELL_COLUMNS`, a column for each parameter, and `STATE_COLUMNS`, in the grid's order.

    Those that come from a store also have `finished`, which tells a result from the cell's others.
    """
    metrics: pl.DataFrame
    """`METRIC_COLUMNS`: one row for each done cell, step and name."""
    points: Mapping[str, str] = field(default_factory=dict)
    """For each cell that has any, what `Trial.points` was given: JSON, {name: {column: values}}."""
    beside: Mapping[str, Results] = field(default_factory=dict)
    """The grids that views name in `beside` or `include`, where the store has them."""
    sample: pl.DataFrame | None = None
    """Evenly spaced steps, where `metrics` was thinned: see `store.reading.long_curves`."""
    unfinished: pl.DataFrame | None = None
    """`UNFINISHED_COLUMNS`, if asked for: what trials without a result logged. No mean reads it."""
    parts: pl.DataFrame = field(default_factory=lambda: pl.DataFrame(schema=PART_COLUMNS))
    """`PART_COLUMNS`, for the values that were logged as `Examples`."""
    flawed_inputs: frozenset[str] = frozenset()
    """The cells whose input from an earlier stage diverged, or beat only some of its rivals."""

    @property
    def has_candidates(self) -> bool:
        """Whether a seed has several cells for a selection rule to choose from."""
        return bool(self.grid.select_over) or self.cells["draw"].n_unique() > 1

    @property
    def curves(self) -> pl.DataFrame:
        """The values to draw over steps, in `METRIC_COLUMNS`."""
        return self.metrics if self.sample is None else self.sample

    def package_conflicts(self) -> dict[str, list[str]]:
        """The packages of which the results that count ran under several versions."""
        versions = defaultdict(set)
        for text in self.cells.filter(state="done")["packages"].drop_nulls().unique():
            for package, version in json.loads(text).items():
                versions[package].add(version)
        for own in versions.values():
            # Earlier releases recorded torch's 2.14.1 as it calls itself, such as 2.14.1+cu130.
            own -= {version.partition("+")[0] for version in own if "+" in version}
        return {name: sorted(own) for name, own in sorted(versions.items()) if len(own) > 1}


def count_changes(cells: pl.DataFrame) -> dict[str, int]:
    """How many of these cells' results each change made stale, commonest first."""
    counts: Counter[str] = Counter()
    stale = cells.select("cell", "changed").drop_nulls().unique()
    for text, results in stale.group_by("changed").len().iter_rows():
        counts.update(dict.fromkeys(json.loads(text), results))
    return dict(sorted(counts.items(), key=lambda pair: (-pair[1], pair[0])))

"""What trials are told of the earlier results that they go on from."""

from __future__ import annotations

import json
from collections import defaultdict

import polars as pl

from orchestrator.analysis.selecting.selection import select
from orchestrator.description import PARAM, Description, param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.filters import with_their_runs
from orchestrator.grid.cells.input_keys import needed_key, needed_names
from orchestrator.planning.plan import Plan
from orchestrator.results import Results
from orchestrator.scheduler.messages import InputSpec
from orchestrator.store.artifacts.folders import result_folders
from orchestrator.store.artifacts.reusable import models_of_results
from orchestrator.store.files import Files
from orchestrator.store.reading.inputs import without_states
from orchestrator.store.reading.queries import read_results

Inputs = dict[str, dict[str, InputSpec]]
"""By the input's name, and then by its key."""


class InputReader:
    """Reads each earlier result once, however often the run plans again."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._known: dict[tuple[str, object], InputSpec] = {}

    def for_trials(self, plan: Plan, trials: pl.DataFrame) -> Inputs:
        """None of these trials may wait or be blocked."""
        inputs: Inputs = {}
        if not plan.earlier:
            # A prerequisite hands on only its model.
            kept = {
                trial: InputSpec(model.state, made_from=model.read)
                for trial, model in plan.models.items()
            }
            return dict.fromkeys(needed_names(trials), kept)
        for name, earlier in plan.earlier.items():
            chosen = plan.chosen[name].join(trials.select(needed_key(name)), "key", "semi")
            rows = chosen.select("key", "cell", "finished").rows()
            new = [cell for _, cell, finished in rows if (cell, finished) not in self._known]
            if new:
                self._read(earlier.expansion.description, earlier.cells, new)
            inputs[name] = {key: self._known[cell, finished] for key, cell, finished in rows}
        return inputs

    def _read(self, grid: Description, states: pl.DataFrame, ids: list[str]) -> None:
        files, states = self._files, with_their_runs(states, pl.col("cell").is_in(ids))
        cells = without_states(states)
        metrics = _selected_metrics(
            read_results(files, grid, cells, every_step=False, for_means=False)
        )
        # A stale result serves too, and makes what is made from it stale.
        models = models_of_results(files, grid, states)
        own = states.filter(role="cell")
        own = own.with_columns(folder=result_folders(files, own))
        names = param_names(own)
        for row in own.iter_rows(named=True):
            self._known[row["cell"], row["finished"]] = InputSpec(
                models.get(row["trial"]),
                row["folder"],
                grid.name,
                row["seed"],
                {n: json.loads(row[PARAM + n]) for n in names if row[PARAM + n] is not None},
                metrics[row["cell"]],
            )


def _selected_metrics(results: Results) -> defaultdict[str, dict[str, float | str]]:
    try:
        selection = select(results)
    except InputError:
        # The grid's own report says what its rule lacks.
        selection = select(results, "last")
    metrics: defaultdict[str, dict[str, float | str]] = defaultdict(dict)
    # An edit of a formula makes nothing stale, so no trial may depend on one.
    logged = ~pl.col("name").is_in([each.name for each in results.grid.derived])
    values = selection.values.filter(logged).join(selection.cells.select("row", "cell"), "row")
    for cell, name, value, text in values.select("cell", "name", "value", "text").iter_rows():
        metrics[cell][name] = text if value is None else value
    return metrics

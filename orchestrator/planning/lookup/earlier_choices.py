"""What a later stage's readers must know of how its inputs were selected."""

from __future__ import annotations

from dataclasses import replace

import polars as pl

from orchestrator.analysis.selecting.chosen_values import CHOSEN, at_an_end, listed_columns
from orchestrator.analysis.selecting.selection import Selection, select
from orchestrator.errors import InputError
from orchestrator.grid.cells.input_keys import OWN_KEY, needed_key
from orchestrator.results import Results
from orchestrator.store.files import Files
from orchestrator.store.reading.inputs import needed_cells
from orchestrator.store.reading.queries import read_results
from orchestrator.words import counted


def with_earlier_choices(files: Files, results: Results) -> Results:
    """Adds `flawed_inputs`, notes on them, and text metrics such as `base.chosen_lr`."""
    for need in results.grid.needs:
        earlier = needed_cells(files, need, results.cells)
        if earlier is None:
            continue
        theirs = read_results(files, *earlier, every_step=False, for_means=False)
        try:
            selection = select(with_earlier_choices(files, theirs))
        except InputError:
            # Then no input was chosen, and the stage's own report says why.
            continue
        results = _with_choices(results, need.name, selection)
    return results


def _with_choices(results: Results, name: str, earlier: Selection) -> Results:
    inputs = earlier.cells.filter("selected").select(OWN_KEY, "row")
    done = results.cells.filter(state="done").select("cell", "stale", needed_key(name))
    used = done.join(inputs, on="key")
    scores = [rule.metric for rule in earlier.rules if rule.metric]
    is_score = pl.col("name").cast(pl.String).is_in(scores)
    flaws = {
        "was chosen from only some candidates, or rests on a flawed input": (
            earlier.seeds.filter("partial")
        ),
        f"had a {' or '.join(scores)} that was NaN or infinite": (
            earlier.values.filter(is_score, ~pl.col("value").is_finite())
        ),
    }
    flawed, notes = set(results.flawed_inputs), []
    for what, rows in flaws.items():
        cells = used.join(rows, on="row", how="semi")["cell"]
        if not cells.is_empty():
            flawed.update(cells)
            notes.append(f"For {counted(len(cells), 'cell')}, the input {name} {what}.")
    ends = at_an_end(earlier.cells, listed_columns(earlier.grid, earlier.cells))
    notes += [f"The stage {earlier.grid.name}: {sentence}" for sentence in ends]
    # A stale result may have gone on from another choice than today's.
    metric = pl.col("name").cast(pl.String)
    chosen = used.filter(~pl.col("stale")).join(
        earlier.values.filter(metric.str.starts_with(CHOSEN)), on="row"
    )
    chosen = chosen.with_columns(step=None, name=f"{name}." + metric).select(
        results.metrics.columns
    )
    return replace(
        results,
        grid=replace(results.grid, notes=(*results.grid.notes, *notes)),
        metrics=pl.concat([results.metrics, chosen.cast(results.metrics.schema)]),
        flawed_inputs=frozenset(flawed),
    )

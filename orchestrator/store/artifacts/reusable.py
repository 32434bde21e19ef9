"""Which checkpoints, unfinished folders and kept models a trial may go on from."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import polars as pl

from orchestrator.dependencies.record import Dependencies
from orchestrator.description import Description
from orchestrator.grid.workload.sources import source_files
from orchestrator.store.artifacts.checkpoints import MODELS, State, list_states, read_note
from orchestrator.store.files import Files
from orchestrator.store.staleness.code_archives import archived_codes, released_fingerprint
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.workload_notes import Accepted, Stamp
from orchestrator.store.tables import RECORDS, read_table


class Usable(NamedTuple):
    state: State
    read: Dependencies
    """What it was made from, on which any result that goes on from it depends too."""


def with_makers(models: pl.DataFrame, results: pl.DataFrame) -> pl.DataFrame:
    """Joins each model, given by `trial` and `attempt`, with the results that it belongs to.

    Those are the first of its trial that were finished after it was begun.
    """
    return (
        results.join(models, "trial")
        .filter(pl.col("finished").dt.epoch("ns") > pl.col("attempt"))
        .filter(pl.col("finished") == pl.col("finished").min().over("trial", "attempt"))
    )


def models_of_results(files: Files, grid: Description, states: pl.DataFrame) -> dict[str, State]:
    """By trial, the kept model that belongs to the result which counts, fresh or stale."""
    models = ReusableStates(Freshness(files, grid), began=0).kept_models(states)
    finished = states.select("trial", pl.col("finished").dt.epoch("ns")).drop_nulls()
    return {
        trial: models[trial].state
        for trial, ns in finished.iter_rows()
        if trial in models and models[trial].state.attempt < ns
    }


class ReusableStates:
    def __init__(self, freshness: Freshness, began: int | None = None) -> None:
        """What was saved since `began`, in nanoseconds, serves whatever has been edited since.

        A run keeps the code that it began with, and its results will say what they read.
        """
        self._freshness = freshness
        self._files = freshness.files
        self._began = began
        self._accepted = Accepted(self._files, freshness.grid.workload.name)

    def newest_usable(self, states: Sequence[State], stamps: Sequence[Stamp]) -> Usable | None:
        """Of a trial's checkpoints or folders. `stamps` are those that its cells have now."""
        for state in reversed(states):
            for record, stamp in self.versions(state):
                if not self._fits(stamp, stamps):
                    continue
                if self._is_recent(state):
                    return Usable(state, record)
                if not self._freshness.file_changes(record):
                    return Usable(state, self._as_of_now(record))
        return None

    def versions(self, state: State) -> list[tuple[Dependencies, Stamp]]:
        """What a checkpoint or folder was made from. Empty if that is not known."""
        note = read_note(self._files, state)
        if note is not None:
            return [note]
        # An earlier release left no note, but a fingerprint whose sources it may have saved.
        wanted = self._accepted.canonical(state.stamp).code
        versions = [
            (record, state.stamp._replace(code=Stamp.of(record.declared, None).code))
            for code, record in self._released.items()
            if self._accepted.canonical(Stamp.of(code, None)).code == wanted
        ]
        if self._freshness.is_built_in or self._is_recent(state):
            versions.append((Dependencies(), state.stamp))
        return versions

    def kept_models(self, cells: pl.DataFrame) -> dict[str, Usable]:
        """The model of each of these cells' trials whose result is fresh and not replaced."""
        states = list_states(self._files, MODELS)
        now = cells.filter(pl.col("trial").is_in(list(states))).select("trial", "code", "data")
        if now.is_empty():
            return {}
        models = pl.DataFrame(
            [(trial, state.attempt) for trial in now["trial"].unique() for state in states[trial]],
            schema={"trial": pl.String, "attempt": pl.Int64},
            orient="row",
        )
        results = self._results_of(models["trial"]).with_columns(
            is_replaced=pl.col("finished") < pl.col("finished").max().over("cell")
        )
        makers = (
            with_makers(models, results)
            .filter(~pl.col("is_replaced").any().over("trial", "attempt"))
            .join(now.unique(), "trial")
        )
        usable = {}
        judged = self._freshness.judge(makers).sort("attempt")
        for trial, attempt, version, stale in judged.select(
            "trial", "attempt", "version", "stale"
        ).iter_rows():
            state = next(each for each in states[trial] if each.attempt == attempt)
            record = self._freshness.record(version)
            if record is not None and (self._is_recent(state) or not stale):
                usable[trial] = Usable(state, record if stale else self._as_of_now(record))
        return usable

    @functools.cached_property
    def _released(self) -> dict[str, Dependencies]:
        """The sources that are known of an earlier release's fingerprints, today's among them."""
        freshness, codes = self._freshness, archived_codes(self._files)
        records = {code: record for code in sorted(codes) if (record := freshness.record(code))}
        if freshness.project.entry is not None and freshness.grid.folder is not None:
            own = list(map(Path, freshness.grid.workload.files))
            sources = source_files(own, freshness.grid.folder)
            today = freshness.project.updated(Dependencies(), sources)
            records[released_fingerprint(sources)] = today
        return records

    def _results_of(self, trials: pl.Series) -> pl.DataFrame:
        wanted = pl.col("trial").is_in(trials.implode())
        columns = ["cell", "trial", "code", "data", "finished"]
        rows = read_table(self._files, RECORDS, columns, shrink=lambda rows: rows.filter(wanted))
        return rows.unique().rename({"code": "ran_code", "data": "ran_data"})

    def _fits(self, stamp: Stamp, stamps: Iterable[Stamp]) -> bool:
        return self._accepted.canonical(stamp) in map(self._accepted.canonical, stamps)

    def _is_recent(self, state: State) -> bool:
        return self._began is not None and state.attempt >= self._began

    def _as_of_now(self, record: Dependencies) -> Dependencies:
        """With paths from where the grid is now."""
        return self._freshness.project.updated(record) if record.files else record

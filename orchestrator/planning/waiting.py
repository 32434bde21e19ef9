"""Which trials have to wait for a prerequisite or an earlier stage, and which never can run."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import polars as pl

from orchestrator.grid.cells.input_keys import OWN_KEY, needed_key, needed_names
from orchestrator.store.trial_states import BLOCKED


class Supply(NamedTuple):
    """What an earlier stage has for a later one."""

    grid: str
    cells: pl.DataFrame
    """As in its plan."""
    chosen: pl.DataFrame
    """Its `chosen_results`."""


def with_waits(
    trials: pl.DataFrame, cells: pl.DataFrame, supplies: Mapping[str, Supply], began: int | None
) -> pl.DataFrame:
    """Adds `waits`, and `blocked`: why a trial cannot run. A failure since `began` is final."""
    trials = trials.with_columns(waits=False, blocked=pl.lit(None, pl.String))
    if trials["needs"].null_count() == trials.height:
        return trials
    sources = {name: _of_stage(name, supply, began) for name, supply in supplies.items()} or {
        name: _of_prerequisites(name, cells, began) for name in needed_names(trials)
    }
    for name, source in sources.items():
        found = trials.select(needed_key(name)).join(source, "key", "left", maintain_order="left")
        is_lost = found["key"].is_not_null() & found["waits"].is_null()
        lost = pl.lit(f"{BLOCKED}its input {name} has no result; submit again")
        trials = trials.with_columns(
            waits=pl.col("waits") | found["waits"].fill_null(False),
            blocked=pl.coalesce("blocked", found["blocked"], pl.when(is_lost).then(lost)),
        )
    return trials


def _of_prerequisites(name: str, cells: pl.DataFrame, began: int | None) -> pl.DataFrame:
    table = _by_key(cells.filter(role="prerequisite"), pl.col("trial").alias("key"), began)
    failure = _failure(f"its prerequisite {name}")
    return table.select("key", "waits", blocked=pl.when(~pl.col("waits")).then(failure))


def _of_stage(name: str, supply: Supply, began: int | None) -> pl.DataFrame:
    """Where the stage selects, the best of those that did not fail serves, once all have ended."""
    table = _by_key(supply.cells.filter(role="cell"), OWN_KEY, began)
    table = table.join(supply.chosen.select("key", "cell", "stopped_early"), "key", "left")
    what = f"its input {name} from {supply.grid}"
    cut_short = pl.lit(f"{BLOCKED}`stop_if` ended {what}: ") + pl.col("stopped_early").cast(
        pl.String
    )
    blocked = (
        pl.when("waits")
        .then(None)
        .when("all_failed")
        .then(_failure(what))
        .when(pl.col("cell").is_not_null())
        .then(cut_short)
        .when("any_done")
        .then(pl.lit(f"{BLOCKED}the rule of {supply.grid} selects no trial; see its report"))
        .otherwise(pl.coalesce(_failure(what), pl.lit(f"{BLOCKED}{what} was cancelled")))
    )
    return table.select("key", "waits", blocked=blocked)


def _by_key(cells: pl.DataFrame, key: pl.Expr, began: int | None) -> pl.DataFrame:
    failed = pl.lit(False)
    if began is not None:
        failed = (pl.col("failed_at").dt.epoch("ns") >= began).fill_null(False)
    cause = pl.col("cause").cast(pl.String).fill_null("see `orch logs --failed`")
    return (
        cells.select(
            key,
            "finished",
            waits=pl.col("missing") & ~failed,
            failed=pl.col("missing") & failed,
            cause=pl.when(pl.col("missing") & failed).then(cause),
        )
        .group_by("key")
        .agg(
            pl.col("waits").any(),
            pl.col("cause").max(),
            all_failed=pl.col("failed").all(),
            any_done=pl.col("finished").is_not_null().any(),
        )
    )


def _failure(what: str) -> pl.Expr:
    """Null where nothing failed. Further down a chain, the first cause is passed on as it is."""
    cause = pl.col("cause")
    return (
        pl.when(cause.str.starts_with(BLOCKED))
        .then(cause)
        .otherwise(f"{BLOCKED}{what} failed: " + cause)
    )

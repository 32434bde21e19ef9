"""A grid as a query on the store: its cells, joined with the results that count for them."""

from __future__ import annotations

from collections.abc import Sequence

import polars as pl

from orchestrator.dependencies.inputs import used_inputs
from orchestrator.description import Derived, Description
from orchestrator.results import METRIC_COLUMNS, STATE_COLUMNS, Results
from orchestrator.store.cancellations import read_cancellations
from orchestrator.store.files import Files
from orchestrator.store.reading import inputs
from orchestrator.store.reading.derived_records import with_derived
from orchestrator.store.reading.early_stops import serving, with_early_stops
from orchestrator.store.reading.example_parts import with_parts
from orchestrator.store.reading.id_checks import ID_COLUMNS, check_records, refuse_if_mixed
from orchestrator.store.reading.long_curves import even_sample, thinned
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.versions import current_results, is_unique, mixed_in, outdated
from orchestrator.store.tables import FAILURES, LOGS, RECORDS, read_table

_LABELS = ["grid", "code", "data", "commit", "packages", "host", "device"]
_STAMPED = ["code", "data", "finished"]
_PROVENANCE = [*_LABELS, "attempts", "seconds", "trial_cells", "peak_memory", "finished"]
_RESULT = [*_PROVENANCE, "metrics", "points"]
MOST_CHECKED = 2000
"""Up to this many cells, each record's id is checked against its parameters as it is read."""


def cell_states(
    files: Files,
    grid: Description,
    cells: pl.DataFrame,
    *,
    repair: bool = False,
    brief: bool = False,
    freshness: Freshness | None = None,
) -> pl.DataFrame:
    """The cells with `STATE_COLUMNS`, `finished`, and `failed_at` if that is last.

    `is_cancelled` is their trial's mark, and `to_replace` says that a rerun of the result was
    cancelled, and is still owed. `store.trial_states` makes one state of all these.
    `ran_for` is the grid that made the result, and `version` the code that it counts as.
    `brief` leaves their provenance null, but for the fingerprints.
    """
    columns = _STAMPED if brief else _PROVENANCE
    freshness = freshness or Freshness(files, grid)
    cells = inputs.with_stored_inputs(files, grid, cells)
    records = read_records(files, grid.workload.name, cells, columns, repair=repair)
    records = current_results(judged(freshness, cells, records), freshness)
    return with_states(files, cells, records, repair=repair)


def read_results(
    files: Files,
    grid: Description,
    cells: pl.DataFrame,
    *,
    every_step: bool = True,
    for_means: bool = True,
) -> Results:
    """Without `every_step`, long curves are thinned to what rules and figures need.

    `for_means` leaves no group with metrics from two versions.
    """
    freshness = Freshness(files, grid)
    cells = inputs.with_stored_inputs(files, grid, cells)
    records = read_records(
        files, grid.workload.name, cells, every_step=every_step, derived=grid.derived
    )
    records = current_results(judged(freshness, cells, records), freshness)
    states = with_states(files, cells, records.drop("metrics", "points"))
    versions = states
    if states["stale"].any():
        versions = _with_versions_of_inputs(freshness, cells, states)
    left_out = mixed_in(versions, freshness)
    if for_means and left_out.any():
        records = records.filter(~pl.col("cell").is_in(states["cell"].filter(left_out).implode()))
        state = pl.when(left_out).then(pl.lit("stale", pl.Categorical)).otherwise("state")
        states = states.with_columns(state=state)
    versions = versions.with_columns(states["state"])
    states = states.with_columns(outdated=outdated(versions, freshness))
    return with_parts(files, results_of(grid, states, records))


def _with_versions_of_inputs(
    freshness: Freshness, cells: pl.DataFrame, results: pl.DataFrame
) -> pl.DataFrame:
    """Makes each judged result's `version` cover the earlier results that it went on from."""
    files = freshness.files
    for need in freshness.grid.needs:
        earlier = inputs.needed_cells(files, need, cells)
        if earlier is None:
            continue
        theirs = Freshness(files, earlier.grid)
        records = read_records(files, earlier.grid.workload.name, earlier.cells, _STAMPED)
        offered = _with_versions_of_inputs(
            theirs, earlier.cells, judged(theirs, earlier.cells, records)
        )
        rows = offered.select("cell", pl.col("finished").dt.epoch("us"), "version").iter_rows()
        codes = {(cell, finished): version for cell, finished, version in rows}
        versions = []
        for version, data in results.select("version", "version_data").iter_rows():
            used = used_inputs(data).get(need.name)
            code = codes.get(used) if used else None
            versions.append(
                version if code is None else freshness.with_input(version, need.name, theirs, code)
            )
        results = results.with_columns(version=pl.Series(versions, dtype=pl.Categorical))
    return results


def results_of(grid: Description, states: pl.DataFrame, records: pl.DataFrame) -> Results:
    """`records` are those of the done cells, one for each."""
    sample = even_sample(records, states)
    metrics = records.select("cell", "metrics").explode("metrics").drop_nulls().unnest("metrics")
    points = dict(records.select("cell", "points").drop_nulls().iter_rows())
    return Results(
        grid,
        states,
        metrics.cast(pl.Schema(METRIC_COLUMNS)),
        points,
        sample=None if sample is None else sample.cast(pl.Schema(METRIC_COLUMNS)),
    )


def judged(freshness: Freshness, cells: pl.DataFrame, records: pl.DataFrame) -> pl.DataFrame:
    """Those of `read_records` that can serve these cells, with `Freshness.judge`'s columns.

    A result can come twice.
    """
    cells = inputs.with_stored_inputs(freshness.files, freshness.grid, cells)
    now = cells.select("cell", "code", "data")
    records = records.rename({"code": "ran_code", "data": "ran_data"})
    if is_unique(records["cell"]):
        # In the cells' order, which spares `with_states` a join if all are done.
        records = now.hstack(rows_of(now["cell"], records)).drop_nulls("finished")
    else:
        records = records.join(now.unique("cell"), "cell")
    records = serving(freshness.grid, with_early_stops(freshness.files, records))
    records = freshness.judge(records).drop("code", "data")
    return inputs.stale_through_inputs(records, cells) if freshness.grid.needs else records


def read_failures(files: Files, cells: pl.Series | None = None) -> pl.DataFrame:
    """The last failure of each of these cells that ever failed."""
    return newest(read_table(files, FAILURES, list(FAILURES.columns), keys=cells))


def trained_trials(files: Files) -> pl.Series:
    """The trials of which any cell is done, in any grid."""
    return read_table(files, RECORDS, ["trial"])["trial"].unique()


def last_finished(files: Files, trials: list[str]) -> dict[str, int]:
    """When the newest result of each of these trials was finished, in nanoseconds."""
    wanted = pl.col("trial").is_in(trials)
    rows = read_table(files, RECORDS, ["trial", "finished"], shrink=lambda r: r.filter(wanted))
    return dict(rows.group_by("trial").agg(pl.col("finished").max().dt.epoch("ns")).iter_rows())


def read_logs(files: Files, trials: pl.Series) -> pl.DataFrame:
    """Every attempt of these trials that printed something or did not finish, oldest first."""
    wanted = pl.col("trial").is_in(trials.implode())
    logs = read_table(
        files, LOGS, list(LOGS.columns), keys=trials, shrink=lambda rows: rows.filter(wanted)
    )
    return logs.unique(["trial", "finished"]).sort("finished")


def read_records(
    files: Files,
    workload: str,
    cells: pl.DataFrame,
    columns: Sequence[str] = tuple(_RESULT),
    *,
    every_step: bool = True,
    repair: bool = False,
    derived: Sequence[Derived] = (),
) -> pl.DataFrame:
    """Every run of these cells, superseded ones too. For a large grid, others may come too."""
    # A leave-one-out rule chooses a cell's step by other cells' curves.
    thin = not every_step and not (cells["role"] == "extra").any()
    distinct = cells.unique("cell") if derived else cells

    def shrink(rows: pl.DataFrame) -> pl.DataFrame:
        rows = rows.with_columns(pl.col(set(_LABELS) & set(columns)).cast(pl.Categorical))
        if derived and not rows.is_empty():
            rows = with_derived(derived, distinct, rows)
        return thinned(rows) if thin else rows

    refuse_if_mixed(files, workload)
    checked = ID_COLUMNS if cells.height <= MOST_CHECKED else []
    columns = ["cell", *columns, *checked]
    records = read_table(files, RECORDS, columns, keys=cells["cell"], shrink=shrink, repair=repair)
    if checked:
        check_records(files, workload, records)
    return records.drop(checked)


def newest(rows: pl.DataFrame) -> pl.DataFrame:
    if is_unique(rows["cell"]):
        return rows
    return rows.sort("finished").unique("cell", keep="last")


def rows_of(ids: pl.Series, rows: pl.DataFrame) -> pl.DataFrame:
    """A left join on `cell`, which is unique in `rows`. For a million it takes a third as long."""
    others = rows.drop("cell")
    if rows.is_empty():
        return others.clear(len(ids))
    if ids.equals(rows["cell"]):
        return others
    low = (1 << max(len(ids), rows.height).bit_length()) - 1
    high = 2**64 - 1 - low

    def by_hash(column: pl.Series) -> tuple[pl.Series, pl.Series]:
        """Shortened hashes in order, and where each came from. One column sorts fastest."""
        places = pl.int_range(len(column), dtype=pl.UInt64, eager=True)
        packed = (column.hash() & high | places).sort()
        return packed & high, (packed & low).cast(pl.UInt32)

    (wanted, place), (present, row) = by_hash(ids), by_hash(rows["cell"])
    near = present.search_sorted(wanted, "left").clip(upper_bound=rows.height - 1)
    hits = row.gather(near).set(present.gather(near) != wanted, None)
    at = hits.clear(len(ids)).scatter(place, hits)
    if len(clashes := (rows["cell"].gather(at) != ids).arg_true()):
        found = (
            rows.select("cell")
            .with_row_index()
            .filter(pl.col("cell").is_in(ids[clashes].implode()))
        )
        at = at.scatter(
            clashes, ids[clashes].replace_strict(found["cell"], found["index"], default=None)
        )
    return others[at]


def with_states(
    files: Files, cells: pl.DataFrame, records: pl.DataFrame, *, repair: bool = False
) -> pl.DataFrame:
    """`records` are `judged`, with at most one for each cell."""
    failures = read_table(
        files, FAILURES, ["cell", "cause", "finished"], keys=cells["cell"], repair=repair
    )
    failures = newest(failures).rename({"finished": "failed_at"}).cast({"cause": pl.Categorical})
    found = (
        rows_of(cells["cell"], records)
        .hstack(rows_of(cells["cell"], failures))
        .with_columns(
            pl.lit(None, RECORDS.columns[name]).alias(name)
            for name in _PROVENANCE
            if name not in (*records.columns, *_STAMPED)
        )
    )
    done = pl.col("finished").is_not_null()
    found = found.hstack(_cancellations(files, cells, found["finished"]))
    cancelled = pl.col("is_cancelled")
    failed = pl.col("failed_at").is_not_null() & (done | ~cancelled)
    failed_last = failed & (~done | (pl.col("failed_at") > pl.col("finished")))
    states = found.with_columns(
        state=pl.when(done)
        .then(pl.lit("done", pl.Categorical))
        .when(cancelled)
        .then(pl.lit("cancelled", pl.Categorical))
        .when(failed)
        .then(pl.lit("failed", pl.Categorical))
        .otherwise(pl.lit("pending", pl.Categorical)),
        stale=pl.col("stale").fill_null(False),
        outdated=False,
        ran_for="grid",
        cause=pl.when(~done & failed).then("cause"),
        failed_at=pl.when(failed_last).then("failed_at"),
        seconds=pl.col("seconds") / pl.col("trial_cells"),
    )
    further = ["finished", "failed_at", "is_cancelled", "to_replace"]
    further += ["ran_for", "version", "version_data"]
    return cells.hstack(states.select(*STATE_COLUMNS, *further).cast(pl.Schema(STATE_COLUMNS)))


def _cancellations(files: Files, cells: pl.DataFrame, finished: pl.Series) -> pl.DataFrame:
    """`is_cancelled` and `to_replace` of each cell, given its `finished`."""
    known = cells.select("trial", finished=finished)
    rows = read_cancellations(files).drop("finished").unique("trial")
    if rows.is_empty():
        known = known.hstack(rows.drop("trial").clear(known.height))
    else:
        known = known.join(rows, "trial", "left", maintain_order="left")
    return known.select(
        is_cancelled=pl.col("cancelled").fill_null(False),
        to_replace=(pl.col("finished") <= pl.col("replaces")).fill_null(False),
    )

"""Which runs diverged, exploded, failed, were cancelled or were stopped early."""

from __future__ import annotations

import polars as pl

from orchestrator.analysis.study import Study


def diverged(study: Study) -> pl.DataFrame:
    """`cell`, `name`, `value` and `step` of each metric that is NaN or infinite from there on."""

    def find() -> pl.DataFrame:
        metrics, finite = study.results.metrics, pl.col("value").is_finite()
        bad = metrics.filter(~finite).drop("text")
        if bad.is_empty():
            return bad
        # A value without a step comes after all the others.
        when = pl.col("step").cast(pl.Float64).fill_null(float("inf"))
        last_good = (
            metrics.lazy()
            .filter(finite)
            .join(bad.lazy(), on=["cell", "name"], how="semi")
            .group_by("cell", "name")
            .agg(good=when.max())
            .collect()
        )
        return (
            bad.join(last_good, on=["cell", "name"], how="left")
            .filter((when > pl.col("good")).fill_null(True))
            .sort("step", nulls_last=True)
            .unique(["cell", "name"], keep="first", maintain_order=True)
            .drop("good")
        )

    return study.once("diverged", find)


def onsets(study: Study, metric: str) -> dict[str, list[tuple[int | None, float]]]:
    """By group: the step and value with which each of its selected runs diverged."""

    def find() -> dict[str, list[tuple[int | None, float]]]:
        runs = diverged(study).filter(pl.col("name") == metric)
        found: dict[str, list[tuple[int | None, float]]] = {}
        chosen = runs.join(study.chosen, on="cell", maintain_order="left")
        for group, step, value in chosen.select("group", "step", "value").iter_rows():
            found.setdefault(group, []).append((step, value))
        return found

    return study.once(("onsets", metric), find)


def troubled_cells(study: Study, metric: str | None) -> pl.DataFrame:
    """A row for each such cell, selected or not, with its `kind` of trouble and its `cause`.

    One that diverged has the metric's `name`, its `value` and the step of its `onset`, and one that
    exploded has the `huge` value. Where several metrics diverged, `metric` speaks for them.
    """
    cells = study.selection.cells
    runs = diverged(study).sort(pl.col("name") != (metric or ""), maintain_order=True)
    runs = runs.unique("cell", keep="first").rename({"step": "onset"})
    huge = study.samples(metric or "").filter("exploded")
    huge = huge.select("row", huge="value", huge_metric=pl.lit(metric))
    state = pl.col("state").cast(pl.String)
    kind = (
        pl.when(state.is_in(["failed", "cancelled"]))
        .then(state)
        .when(pl.col("name").is_not_null())
        .then(pl.lit("diverged"))
        .when(pl.col("huge").is_not_null())
        .then(pl.lit("exploded"))
        .when(pl.col("stopped_early").is_not_null())
        .then(pl.lit("stopped early"))
    )
    return (
        cells.select("cell", "row", "group", "seed", "state", "cause", "stopped_early")
        .join(huge, on="row", how="left", maintain_order="left")
        .join(runs, on="cell", how="left", maintain_order="left")
        .with_columns(kind=kind, cause=pl.coalesce("cause", "stopped_early").cast(pl.String))
        .drop_nulls("kind")
    )

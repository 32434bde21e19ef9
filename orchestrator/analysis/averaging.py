"""Groups that are averaged into one within each seed, as a dataset's targets are in a paper."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from orchestrator.analysis.groups import dividing, varying_columns
from orchestrator.analysis.summaries import MARKS, NUMBERS
from orchestrator.description import Description
from orchestrator.grid.columns import column_of


@dataclass(frozen=True)
class Averaging:
    groups: pl.DataFrame
    """The merged groups. Each has the id of its first member."""
    members: pl.DataFrame
    """`group`, `merged`, `weight`, and `whole`: its merged group has all the values of its like."""
    over: tuple[str, ...] = ()

    def of(self, samples: pl.DataFrame, total: bool = False) -> pl.DataFrame:
        """The `samples` of the merged groups. A seed that lacks a member has no value.

        Nor has one of which only some members are outdated, since that would mix two versions.
        """
        if not self.over:
            return samples
        value, members = pl.col("value"), self.members.with_columns(size=pl.len().over("merged"))
        complete = pl.col("whole").all() & (value.count() == pl.col("size").first())
        mixed = pl.col("outdated").any() & ~pl.col("outdated").all()
        mean = (NUMBERS if total else NUMBERS * pl.col("weight")).sum()
        return (
            samples.join(members, on="group", maintain_order="left")
            .with_columns(group="merged")
            .group_by("group", "seed", maintain_order=True)
            .agg(
                pl.col("row").max(),
                pl.col("origin").sum(),
                pl.col("sameness").min(),
                pl.col(MARKS).any(),
                pl.when(complete & ~mixed).then(mean),
                mixed=mixed,
            )
            .with_columns(
                cancelled=pl.col("cancelled") & ~pl.col("failed"),
                left_out=pl.col("left_out") | pl.col("mixed"),
            )
        )


def conditions(grid: Description) -> list[str]:
    """The columns that say what a model is tested on, and so are no setting to choose."""
    return [column_of(name) for name in (*grid.workload.eval_only, "sources", "dataset")]


def averaging(
    grid: Description, groups: pl.DataFrame, over: Sequence[str], shown: Sequence[str] = ()
) -> Averaging:
    """Averages over the columns in turn, so that datasets count alike whatever their targets."""
    members = groups.select("group", merged="group", weight=pl.lit(1.0), whole=pl.lit(True))
    done: list[str] = []
    for index, column in enumerate(over):
        if column not in groups.columns or groups[column].n_unique() < 2:
            continue
        kept = _kept(grid, groups, column, [*shown, *over[index + 1 :]])
        first = pl.col("group").first()
        step = groups.with_columns(into=first.over(kept) if kept else first)
        like = [c for c in kept if c in (*conditions(grid), *over)]
        shares = step.select(
            "into",
            merged="group",
            share=1 / pl.len().over("into"),
            full=~pl.col("into").is_in(_incomplete(step, column, like)),
        )
        members = members.join(shares, on="merged", maintain_order="left").select(
            "group",
            merged="into",
            weight=pl.col("weight") * pl.col("share"),
            whole=pl.col("whole") & pl.col("full"),
        )
        note = pl.when(pl.col("note").n_unique().over("into") == 1).then("note")
        groups = step.with_columns(note=note).filter(pl.col("group") == pl.col("into"))
        groups = groups.select("group", "note", *kept)
        done.append(column)
    return Averaging(groups, members, tuple(done))


def _kept(grid: Description, groups: pl.DataFrame, over: str, shown: Sequence[str]) -> list[str]:
    """The columns that still tell groups apart: a target's dataset does, but its sources do not."""
    rest = [column for column in varying_columns(groups) if column != over]
    free = [c for c in rest if groups.n_unique([c, over]) > groups[c].n_unique()]
    needed = dividing(groups.select("group", "note", over, *free), [over])
    wanted = [*needed, *map(column_of, grid.axes)]
    return [c for c in rest if c in shown or (c in free and c in wanted)]


def _incomplete(step: pl.DataFrame, over: str, like: Sequence[str]) -> list[str]:
    """The merged groups that have only some of another's values, and so no comparable mean."""
    having: dict[tuple[str | None, ...], dict[frozenset[str], list[str]]] = {}
    merged = step.group_by("into").agg(pl.col(over), *(pl.col(column).first() for column in like))
    for into, values, *context in merged.iter_rows():
        having.setdefault(tuple(context), {}).setdefault(frozenset(values), []).append(into)
    return [
        into
        for sets in having.values()
        for values, ids in sets.items()
        if any(values < other for other in sets)
        for into in ids
    ]

"""Which of a cell's results counts, and which of a group's may share a mean."""

from __future__ import annotations

import functools
from collections.abc import Iterable

import polars as pl

from orchestrator.dependencies.inputs import INPUT_MARK
from orchestrator.store.staleness.freshness import Freshness, Version

_VERSION = ["version", "version_data"]


def is_unique(ids: pl.Series) -> bool:
    """Distinct hashes prove distinct ids, and are several times quicker to count."""
    return ids.hash().n_unique() == len(ids)


def current_results(judged: pl.DataFrame, freshness: Freshness) -> pl.DataFrame:
    """For each cell its newest result, unless that is stale and an undone edit made another fresh.

    An older result must be known to be of another version. Otherwise it may only seem fresh because
    its record lacks the file that changed.
    """
    if is_unique(judged["cell"]):
        return judged
    judged = judged.sort("finished")
    newest = judged.unique("cell", keep="last")
    rivals = judged.filter(~pl.col("stale")).join(
        newest.filter("stale").select("cell", new="version", new_data="version_data"),
        "cell",
        maintain_order="left",
    )
    if rivals.is_empty():
        return newest
    conflict = functools.cache(functools.partial(_conflict, freshness))
    pairs = rivals.select(*_VERSION, "new", "new_data").iter_rows()
    wins = pl.Series([conflict(Version(*row[:2]), Version(*row[2:])) for row in pairs])
    return pl.concat([newest, rivals.filter(wins).select(newest.columns)]).unique(
        "cell", keep="last"
    )


def mixed_in(states: pl.DataFrame, freshness: Freshness) -> pl.Series:
    """Marks the results that would mix versions in their group's mean.

    Those are the stale ones of a group that has a fresh one. In a group without any, they are the
    ones that conflict with a newer one.
    """
    if not states["stale"].any():
        return pl.repeat(False, states.height, eager=True)
    done = states.with_row_index("position").filter(pl.col("finished").is_not_null())
    done = _without_input_marks(done)
    wholly_stale = pl.col("stale").all().over("group")
    positions = done.filter("stale", ~wholly_stale)["position"].to_list()
    several = pl.struct(_VERSION).n_unique().over("group") > 1
    undecided = done.filter(wholly_stale, several).sort("finished", descending=True)
    conflict = functools.cache(functools.partial(_conflict, freshness))
    kept: dict[tuple[str | None, ...], set[Version]] = {}
    # Cells whose fingerprints differ today, as by seed, are no versions of each other.
    for position, *row in undecided.select("position", *_VERSION, "group", "code", "data").rows():
        version, others = Version(*row[:2]), kept.setdefault(tuple(row[2:]), set())
        if version in others or not any(conflict(version, other) for other in others):
            others.add(version)
        else:
            positions.append(position)
    return pl.repeat(False, states.height, eager=True).scatter(positions, True)


def outdated(states: pl.DataFrame, freshness: Freshness) -> pl.Series:
    """Marks the done cells that read other files or data than a fresh or newer one did."""
    if not states["stale"].any():
        return pl.repeat(False, states.height, eager=True)
    states = _without_input_marks(states)
    done = states.filter(state="done").sort("stale", "finished", descending=[False, True])
    kinds = done.select(*_VERSION, "data").unique(maintain_order=True)
    newest: dict[str, str] = {}
    is_older = []
    for code, data_then, data_now in kinds.iter_rows():
        digests = dict(freshness.digests(code))
        if freshness.is_built_in:
            # Its revisions differ from cell to cell.
            del digests[""]
        if data_now:
            # Cells that read the same data today must have read the same data then.
            digests[f"data {data_now}"] = data_then or ""
        is_older.append(_differ(digests, newest))
        if not is_older[-1]:
            newest |= digests
    kinds = kinds.with_columns(is_older=pl.Series(is_older, dtype=pl.Boolean))
    found = states.join(kinds, [*_VERSION, "data"], "left", nulls_equal=True, maintain_order="left")
    return found["is_older"].fill_null(False) & states["stale"]


def _without_input_marks(states: pl.DataFrame) -> pl.DataFrame:
    """Each seed has inputs of its own, which would keep the seeds from being compared."""
    data = pl.col("data", "version_data").cast(pl.String)
    return states.with_columns(data.str.replace_all(INPUT_MARK.pattern, ""))


def version_labels(codes: Iterable[str], freshness: Freshness) -> dict[str, str]:
    """One label for all codes that read the same version of a project. Give the oldest first."""
    labels: dict[str, str] = {}
    versions: dict[str, dict[str, str]] = {}
    for code in codes:
        digests = freshness.digests(code)
        fitting = (label for label in reversed(versions) if not _differ(digests, versions[label]))
        labels[code] = next(fitting, code)
        versions.setdefault(labels[code], {}).update(digests)
    return labels


def _conflict(freshness: Freshness, one: Version, other: Version) -> bool:
    """Whether they are known to differ. Having read different files is no conflict."""
    has_other_data = (one.data or "") != (other.data or "")
    return has_other_data or _differ(freshness.digests(one.code), freshness.digests(other.code))


def _differ(one: dict[str, str], other: dict[str, str]) -> bool:
    return any(other.get(place, digest) != digest for place, digest in one.items())

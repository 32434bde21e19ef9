"""Which of a group's seeds are independent, given the prerequisite runs that they rest on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable
from functools import cache

import polars as pl

from orchestrator.analysis.selecting.selection import Selection

_COLUMNS = {"row": pl.UInt32, "origin": pl.Int64, "unit": pl.Int64}


def independent_units(selection: Selection) -> pl.DataFrame:
    """`row`, `origin` and `unit`, for the selected cells that have prerequisites.

    `origin` names the runs that all seeds of the group share, and is 0 without any. Seeds that
    share some other run are one observation: their `unit` is the first of them.
    """
    cells = selection.cells.filter("selected", pl.col("needs").is_not_null())
    if cells.is_empty():
        return pl.DataFrame(schema=_COLUMNS)
    earlier = selection.results.cells.filter(pl.col("role") == "prerequisite")
    needs_of = dict(earlier.select("trial", "needs").iter_rows())

    @cache
    def runs_below(needs: str | None) -> frozenset[str]:
        direct = json.loads(needs or "{}").values()
        return frozenset(direct).union(*(runs_below(needs_of.get(trial)) for trial in direct))

    found = []
    groups = cells.sort("seed").group_by("group").agg("row", "seed", "needs")
    for _, rows, seeds, needs in groups.iter_rows():
        runs = [runs_below(each) for each in needs]
        shared = frozenset.intersection(*runs) if len(runs) > 1 else frozenset()
        units = _units(seeds, [own - shared for own in runs])
        origin = _name(shared)
        found += [(row, origin, unit) for row, unit in zip(rows, units, strict=True)]
    return pl.DataFrame(found, schema=_COLUMNS, orient="row")


def _units(seeds: list[int], runs: list[frozenset[str]]) -> list[int]:
    """For each of the rising seeds, the first that a chain of shared runs connects it with."""
    links = {seed: seed for seed in seeds}

    def first(seed: int) -> int:
        while links[seed] != seed:
            seed = links[seed]
        return seed

    first_user: dict[str, int] = {}
    for seed, own in zip(seeds, runs, strict=True):
        for run in own:
            earlier, later = sorted((first(seed), first(first_user.setdefault(run, seed))))
            links[later] = earlier
    return [first(seed) for seed in seeds]


def _name(runs: Iterable[str]) -> int:
    """Small enough that those of an average's groups can be added up."""
    text = ",".join(sorted(runs)).encode()
    return int.from_bytes(hashlib.blake2b(text, digest_size=5).digest()) if text else 0

"""How complete a grid's results are, what they cost, and how to redo them."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

import polars as pl

from orchestrator.analysis.labels import value_label
from orchestrator.description import PARAM, Description
from orchestrator.report.sheet import Table
from orchestrator.report.wording import about, listed, number
from orchestrator.results import Results, count_changes
from orchestrator.words import counted, duration, flag_words

MOST_CAUSES = 20
_PROVENANCE = {
    "ran_code": "Code fingerprint",
    "ran_data": "Data fingerprint",
    "commit": "Git commit",
    "host": "Host",
    "device": "Device",
}
_ROLES = {"cell": "Cells", "extra": "Leave-one-out runs", "prerequisite": "Prerequisites"}


@dataclass(frozen=True)
class Health:
    facts: list[str]
    notices: list[str]
    """What must be read before any finding."""
    notes: tuple[str, ...]
    tables: list[Table]
    command: str


def check_health(results: Results, failures: Table) -> Health:
    grid, cells = results.grid, results.cells
    if (cells["role"] == "extra").any():
        # A leave-one-out run is listed once for each cell that it serves.
        cells = cells.unique(["cell", "role"], maintain_order=True)
    diverged = results.metrics.filter(~pl.col("value").is_finite())["cell"]
    counts = cells.group_by("role", maintain_order=True).agg(
        total=pl.len(),
        done=(pl.col("state") == "done").sum(),
        failed=(pl.col("state") == "failed").sum(),
        cancelled=(pl.col("state") == "cancelled").sum(),
        missing=(pl.col("state") == "pending").sum(),
        nan=pl.col("cell").is_in(diverged.implode()).sum(),
        stale=pl.col("stale").sum(),
    )
    states = Table(
        "",
        ["", "Total", "Done", "Failed", "Cancelled", "Missing", "Done with NaN or ∞", "Stale"],
        [[_ROLES[role], *(f"{count:,}" for count in rest)] for role, *rest in counts.rows()],
    )
    asked = cells.select("role", "seed", "note").filter(pl.col("role") == "cell")
    facts = [
        f"Workload {grid.workload.name}",
        counted(asked.height, "cell"),
        counted(asked["seed"].n_unique(), "seed"),
    ]
    if asked["note"].n_unique() == 1 and asked["note"][0]:
        facts.append(f"all cells {asked['note'][0]}")
    if seconds := float(cells["seconds"].sum()):
        facts.append(f"{duration(seconds)} of compute")
    if flags := flag_words(grid.sets, grid.wheres):
        facts.append(shlex.join(flags))
    tables = [states, _causes(grid, cells), failures, _provenance(grid, cells)]
    notices = [
        notice
        for row in counts.iter_rows(named=True)
        for notice in _notices(row, cells.filter(role=row["role"]))
    ]
    return Health(
        facts,
        [*notices, *package_notices(results)],
        grid.notes,
        [table for table in tables if table.rows],
        shlex.join(["orch", "submit", PurePath(grid.file or grid.name).name, *flags])
        if grid.path
        else "",
    )


def _notices(counts: dict[str, Any], cells: pl.DataFrame) -> Iterator[str]:
    share = f"of {counts['total']:,} {_ROLES[counts['role']].lower()}"
    if counts["missing"]:
        done = f"{counts['done']:,} {share} done"
        yield f"Unfinished: {done}. Conclusions may change as the rest arrive."
    # The cells' own failures are among the report's first sentences.
    if counts["failed"] and counts["role"] != "cell":
        yield f"{counts['failed']:,} {share} failed."
    if counts["stale"]:
        stale = f"Stale: {counts['stale']:,} {share} ran under other code or data"
        sentences = [about(stale, listed(list(count_changes(cells)), 4))]
        if left_out := int((cells["state"] == "stale").sum()):
            sentences.append(f"Means leave out {left_out:,} of them, so as not to mix versions")
        yield ". ".join([*sentences, "`--rerun stale` redoes them."])


def package_notices(results: Results) -> list[str]:
    conflicts = [f"{name} ({listed(own, 4)})" for name, own in results.package_conflicts().items()]
    notice = f"These results ran under different versions of {listed(conflicts, 5)}."
    return [notice] if conflicts else []


def _causes(grid: Description, cells: pl.DataFrame) -> Table:
    names = [name for name in grid.axes if PARAM + name in cells.columns]
    causes = (
        cells.filter(pl.col("state") == "failed")
        .group_by("cause", maintain_order=True)
        .agg(pl.len(), pl.col("seed", *(PARAM + name for name in names)).first())
        .sort("len", descending=True, maintain_order=True)
    )
    rows = []
    for cause, count, seed, *values in causes.head(MOST_CAUSES).rows():
        settings = [f"{n} = {value_label(v)}" for n, v in zip(names, values, strict=True) if v]
        rows.append([f"{count:,}", cause or "unknown", ", ".join([*settings, f"seed = {seed}"])])
    rest = f" (the commonest of {causes.height:,})" if causes.height > MOST_CAUSES else ""
    return Table(f"Causes of failure{rest}", ["Cells", "Cause", "For example"], rows)


def _provenance(grid: Description, cells: pl.DataFrame) -> Table:
    def distinct(column: str) -> list[str]:
        return sorted(cells[column].drop_nulls().unique())

    seconds, memory, retried = cells.select(
        pl.col("seconds").sum(), pl.col("peak_memory").max(), (pl.col("attempts") > 1).sum()
    ).row(0)
    packages = {
        f"{name} {version}"
        for text in distinct("packages")
        for name, version in json.loads(text).items()
    }
    facts = {
        "Workload": f"{grid.workload.name}, version {grid.workload.version}",
        "Compute": seconds and f"{duration(seconds)}, summed over trials",
        "Peak memory": memory and f"{number(memory / 1e6)} MB",
        "Retried": retried and counted(retried, "cell"),
        **{title: listed(distinct(column)) for column, title in _PROVENANCE.items()},
        "Packages": listed(sorted(packages), most=200),
    }
    rows = [[name, text] for name, text in facts.items() if text]
    return Table("", ["Provenance", ""], rows)

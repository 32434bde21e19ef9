"""Whether results are fresh: the one place that sets what they read against today's files."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import polars as pl

from orchestrator.dependencies.inputs import used_inputs, without_inputs
from orchestrator.dependencies.project import Project
from orchestrator.dependencies.record import Dependencies
from orchestrator.description import Description
from orchestrator.grid.workload.revisions import FILE_NAME, declared_for, has_revisions
from orchestrator.store.files import Files
from orchestrator.store.staleness.acceptances import acceptances_of
from orchestrator.store.staleness.dependencies import read_dependencies

NO_SOURCES = "an earlier orch saved none of the source, so it cannot be checked"
REVISED = "the built-in workload was corrected"
OTHER_DATA = "the data changed"

_ASKED = ["version", "version_data", "code", "data"]
_VERDICT = pl.Schema({**dict.fromkeys(_ASKED, pl.Categorical()), "changed": pl.Categorical()})


class Version(NamedTuple):
    """The `code` and `data` of a result, or those that it was accepted as."""

    code: str | None
    data: str | None


def _data_changes(then: str | None, now: str | None) -> list[str]:
    used = used_inputs(then)
    replaced = [name for name, result in used_inputs(now).items() if used.get(name) != result]
    changes = [f"its input {name} has another result now" for name in replaced]
    if not used or without_inputs(then) != without_inputs(now):
        return [*changes, OTHER_DATA]
    return changes or ["the `select` of an earlier stage has changed"]


class Freshness:
    """Looks at each file once, so make a new one to see later edits."""

    def __init__(self, files: Files, grid: Description) -> None:
        self.files = files
        self.grid = grid
        self.is_built_in = has_revisions(grid.workload)
        entry = Path(grid.workload.files[0]) if grid.workload.files else None
        self.project = Project(grid.folder, None if self.is_built_in else entry, grid.track)
        self._records: dict[str | None, Dependencies | None] = {}
        self._digests: dict[str | None, dict[str, str]] = {}
        self._changes: dict[str, list[str]] = {}

    def judge(self, results: pl.DataFrame) -> pl.DataFrame:
        """Adds `stale`, `changed`, and the `version` and `version_data` that each counts as.

        `results` have `cell`, `finished`, `ran_code` and `ran_data`, and their cell's `code` and
        `data`. One that was accepted is fresh if any of its versions is.
        """
        ran = results.select("cell", "finished", code="ran_code", data="ran_data")
        accepted = acceptances_of(self.files, self.grid.workload.name, ran, results)
        self._learn(ran, accepted)
        results = self._with_verdicts(
            results.with_columns(version="ran_code", version_data="ran_data")
        )
        if accepted.height:
            key = ["cell", "finished"]
            others = accepted.select(*key, "accepted", version="code", version_data="data").join(
                results.filter(pl.col("changed").is_not_null()).select(*key, "code", "data"), key
            )
            best = (
                self._with_verdicts(others)
                .sort(pl.col("changed").is_null(), "accepted")
                .unique([*key, "code", "data"], keep="last")
                .select(*key, "version", "version_data", "changed")
                .unique(key)
            )
            results = results.update(best, on=key, include_nulls=True)
        return results.with_columns(stale=pl.col("changed").is_not_null())

    def record(self, code: str | None) -> Dependencies | None:
        """What the results with this `code` read. None if that is not known."""
        self.load([code])
        return self._records[code]

    def load(self, codes: Iterable[str | None]) -> None:
        """Reads many records at once."""
        new = set(codes) - self._records.keys()
        found = read_dependencies(self.files, new) if new else {}
        for code in new:
            record = found.get(code or "")
            if record is None and (self.is_built_in or self.grid.is_imported or code == ""):
                record = Dependencies(declared=code or "")
            elif record is not None and record.folder is None:
                record = self._completed(record, code or "")
            self._records[code] = record

    def changes(self, version: Version, now: Version) -> list[str]:
        """Why a result of that version is stale, for a cell whose fingerprints are `now`."""
        record = self.record(version.code)
        if record is None:
            return [NO_SOURCES]
        is_revised = self.is_built_in and now.code not in (record.declared, version.code)
        # Where the data cannot be seen now, nothing says that it changed.
        has_other_data = now.data is not None and (version.data or "") != now.data
        return [
            *self.file_changes(record),
            *([REVISED] if is_revised else []),
            *(_data_changes(version.data, now.data) if has_other_data else []),
        ]

    def file_changes(self, record: Dependencies) -> list[str]:
        if record.id not in self._changes:
            self._changes[record.id] = list(map(str, self.project.changes(record)))
        return self._changes[record.id]

    def digests(self, code: str | None) -> dict[str, str]:
        """What tells this code from others: by each file's place, and under "" its revisions."""
        if code not in self._digests:
            record = self.record(code)
            found = {"": f"unknown {code}" if record is None else record.declared}
            # Not by their paths, which differ between grids in different folders.
            if record is not None:
                for path, read in self.project.counted(record).items():
                    found[self.project.place(record, path) or path] = read.digest
            self._digests[code] = found
        return self._digests[code]

    def with_input(self, code: str | None, name: str, earlier: Freshness, theirs: str) -> str:
        """A code whose `digests` also hold those of the code that the input `name` ran under."""
        joined = f"{code}|{name}=({theirs})"
        if joined not in self._digests:
            inherited = {f"{name}:{key}": value for key, value in earlier.digests(theirs).items()}
            self._digests[joined] = self.digests(code) | inherited
        return joined

    def _learn(self, ran: pl.DataFrame, accepted: pl.DataFrame) -> None:
        own = ran.group_by("code").agg(pl.col("finished").max()).cast({"code": pl.String})
        both = pl.concat([own, accepted.select("code", finished="accepted")])
        in_order = both.group_by("code").agg(pl.col("finished").max()).sort("finished")["code"]
        self.load(in_order)
        self.project.learn_from(filter(None, map(self.record, in_order)))
        self._changes.clear()

    def _with_verdicts(self, results: pl.DataFrame) -> pl.DataFrame:
        results = results.with_columns(pl.col(_ASKED).cast(pl.Categorical))
        stale = []
        for row in results.select(_ASKED).unique().iter_rows():
            if changes := self.changes(Version(*row[:2]), Version(*row[2:])):
                stale.append((*row, json.dumps(changes)))
        if not stale:
            return results.with_columns(changed=pl.lit(None, pl.Categorical))
        verdicts = pl.DataFrame(stale, _VERDICT, orient="row")
        return results.join(verdicts, _ASKED, "left", nulls_equal=True, maintain_order="left")

    def _completed(self, archived: Dependencies, code: str) -> Dependencies:
        """Adds what the archive of an earlier release does not say."""
        own = list(map(Path, self.grid.workload.files))
        if self.is_built_in:
            lists = [Path(path) for path in archived.files if Path(path).name == FILE_NAME]
            users = {
                path: read
                for path, read in archived.files.items()
                if not any(Path(path).is_relative_to(each.parent) for each in lists)
            }
            # With the user's own code in it, the fingerprint no longer shows the revisions.
            declared = declared_for(own) if users else None
            return Dependencies(users, declared.fingerprint([]) if declared else code)
        namesakes = (path for path in archived.files if own and Path(path).name == own[0].name)
        parcels = (path for path in archived.files if path.startswith(".orch/"))
        return replace(archived, entry=next(parcels, None) or min(namesakes, key=len, default=None))

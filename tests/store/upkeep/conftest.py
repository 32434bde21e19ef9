"""Stores whose results have folders and models, made without Ray."""

import contextlib
import time
from datetime import UTC, datetime

import polars as pl
import pytest

import orchestrator
from benchmarks.filling import store_todays_record
from orchestrator.planning.plan import expand_grid, grid_to_run
from orchestrator.planning.trial_queue import params_json
from orchestrator.request import Request
from orchestrator.store.artifacts.checkpoints import MODELS, State, write_state
from orchestrator.store.artifacts.folders import folder_name
from orchestrator.store.journal import write_part
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.saved_grids.submits import save_grid
from orchestrator.store.staleness.workload_notes import Stamp, note_defaults
from orchestrator.store.tables import (
    DEPENDENCIES,
    FOLDERS,
    RECORDS,
    SOURCES,
    index_table,
    read_table,
)


class Study:
    """A folder with a workload, in which `run` does what a submit would."""

    def __init__(self, lab):
        self.lab = lab
        self.code()

    def code(self, signature="a: int = 1", body="...", **contract):
        self.lab.write(
            "work.py",
            f"""
            from orchestrator import workload

            @workload({", ".join(f"{key}={value}" for key, value in contract.items())})
            def run(trial, {signature}):
                {body}
            """,
        )

    def run(self, name, text, store="results", value=0.0, sets=(), wheres=()):
        """Gives every cell a new result: `value`, plus its `a`."""
        files = open_store(self.lab.folder / store)
        file = self.lab.write(
            f"{name}.yaml", f"workload: {'../' * name.count('/')}work.py:run\n{text}"
        )
        read = grid_to_run(files, Request(str(file), sets=sets, wheres=wheres))
        expansion, _ = expand_grid(files, read, self.lab.folder)
        grid, cells = expansion.description, expansion.cells
        create_store(files)
        note_defaults(files, "work:run", "1", expansion.noted)
        save_grid(files, grid, cells)
        began, now = time.time_ns(), datetime.now(UTC)
        common = {"grid": grid.name, "workload": "work:run", "version": "1", "finished": now}
        common |= {"seconds": 60.0, "trial_cells": 1, "data": ""}
        common["code"] = store_todays_record(files, grid)
        own = cells.select("cell", "trial", "seed", "param.a", params=params_json(cells))
        rows = [
            common | row | {"metrics": [(None, "y", value + int(row["param.a"]), None)]}
            for row in own.unique("cell", maintain_order=True).to_dicts()
        ]
        trials = dict(cells.select("trial", "code").rows())
        for trial, code in trials.items():
            files.write(f"{folder_name(trial, began)}/inner/value", str(value).encode())
            write_state(files, State(MODELS, trial, began, Stamp.of(code, "")), b"a pickle")
        folders = [{"trial": trial, "began": began, "finished": now} for trial in trials]
        write_part(files, FOLDERS, FOLDERS.frame(folders))
        write_part(files, RECORDS, RECORDS.frame(rows))
        index_table(files, RECORDS)

    def values(self, name, store="results", **options):
        with contextlib.chdir(self.lab.folder):
            cells = orchestrator.load(name, store=store, **options)
        return sorted(cells.select("a", "y").rows()) if cells.height else []

    def contents(self, store="results"):
        """All that a store holds, whichever parts its rows are in."""
        root = self.lab.folder / store
        files = {name: entry.size for name, entry in open_store(root).walk("").items()}
        varying = ("records/", "folders/", "index/", "runs/", "defaults/", "drafts/")
        rows = [
            sorted(
                pl.concat([table.frame([]), *map(pl.read_parquet, root.glob(f"{table.name}/*"))])
                .select(table.identity)
                .rows()
            )
            for table in (RECORDS, FOLDERS)
        ]
        varying += ("dependencies/", "sources/")
        held = {name: size for name, size in files.items() if not name.startswith(varying)}
        for table in (DEPENDENCIES, SOURCES):
            keys = read_table(open_store(root), table, [table.key])[table.key]
            held |= {f"{table.name}/{key}": 0 for key in keys}
        return rows, held

    def count(self, folder, store="results"):
        return len(list((self.lab.folder / store / folder).glob("*")))


@pytest.fixture
def study(lab):
    return Study(lab)

"""Random edits, submits, accepts, merges, removals and `gc`, against a small model.

Two projects have a `sweep.yaml` and a `sweeps.py` each, so their cells have equal ids. Both use
two stores. A trial reads `sweeps.py` and its configuration, and its result is a serial number.
"""

import contextlib
import io
import shutil
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from orchestrator.commands.upkeep.gc import gc
from orchestrator.commands.upkeep.merge import merge
from orchestrator.commands.upkeep.rm import rm
from orchestrator.dependencies.record import Dependencies
from orchestrator.grid.workload.fresh_import import borrowed
from orchestrator.planning.accepting import accept_stale
from orchestrator.planning.plan import expand_grid, grid_to_run
from orchestrator.planning.trial_queue import params_json
from orchestrator.request import Request
from orchestrator.store.journal import write_part
from orchestrator.store.opening import create_store, open_store
from orchestrator.store.reading.queries import cell_states, read_results
from orchestrator.store.saved_grids.submits import save_grid
from orchestrator.store.staleness.dependencies import DependencyWriter, write_dependencies
from orchestrator.store.staleness.freshness import Freshness
from orchestrator.store.staleness.workload_notes import note_defaults
from orchestrator.store.tables import RECORDS

PROJECTS, STORES, MODELS = ("vision", "speech"), ("ours", "theirs"), ("a", "b")
projects, stores, models = map(st.sampled_from, (PROJECTS, STORES, MODELS))


class Upkeep(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.top = Path(tempfile.mkdtemp()).resolve()
        self.texts = {}
        """The value in each project's "code", and in each model's configuration."""
        self.ran = []
        """For each serial number, the model, the seed and the version that it ran under."""
        self.accepted = {store: {} for store in STORES}
        self.submitted = {}
        """For each store and project, the description and cells of the whole grid."""
        self.shown = {}
        for project in PROJECTS:
            (self.top / project).mkdir()
            grid = "workload: sweeps.py:run\naxes: {model: [a, b]}\nseeds: 2\n"
            (self.top / project / "sweep.yaml").write_text(f"description: {project}\n{grid}")
            for file in ("code", *MODELS):
                self.edit(project, file, PROJECTS.index(project), "")

    def teardown(self):
        shutil.rmtree(self.top)

    @initialize()
    def begin(self):
        for store, project in zip(STORES * 2, ("vision", "vision", "speech"), strict=False):
            self.submit(store, project, None, (0, 1))

    @rule(
        project=projects,
        file=st.sampled_from(["code", *MODELS]),
        value=st.integers(0, 2),
        remark=st.sampled_from(["", "# a remark"]),
    )
    def edit(self, project, file, value, remark):
        self.texts[project, file] = value
        code = f"def run(model: str, seed: int = 0):\n    return {value}"
        text = code if file == "code" else f"width: {value}"
        self.path(project, file).write_text(f"{text}\n{remark}\n")
        self.shown.clear()

    @rule(
        store=stores,
        project=projects,
        flag=st.sampled_from([None, "stale", "all", "accept"]),
        seeds=st.sampled_from([(0,), (1,), (0, 1)]),
    )
    def submit(self, store, project, flag, seeds):
        """As if it were stopped once it had done these seeds."""
        files = open_store(self.top / store)
        with borrowed():
            expansion, _ = expand_grid(
                files, grid_to_run(files, self.request(store, project)), self.top
            )
        grid, cells = expansion.description, expansion.cells
        create_store(files)
        note_defaults(files, grid.workload.name, grid.workload.version, expansion.noted)
        save_grid(files, grid, cells)
        self.submitted[store, project] = (grid, cells)
        states = cell_states(files, grid, cells).filter(pl.col("seed").is_in(seeds))
        if flag == "accept":
            for (model, seed), (serial, is_stale) in self.results(store, project, True).items():
                if is_stale and seed in seeds:
                    self.accepted[store].setdefault(serial, set()).add(self.today(project, model))
            accept_stale(files, grid, states)
        again = {"stale": pl.col("stale"), "all": pl.lit(True)}.get(flag, pl.lit(False))
        self.run(files, grid, project, states.filter((pl.col("state") != "done") | again))
        self.shown.clear()

    @rule(target_store=stores)
    def merge(self, target_store):
        (source,) = set(STORES) - {target_store}
        before, had = self.views(), self.serials(target_store)
        self.command(merge, str(self.top / source), str(self.top / target_store), trust=False)
        for serial in self.serials(target_store) - had:
            self.accepted[target_store][serial] = set(self.accepted[source].get(serial, ()))
        for (store, project), view in self.views().items():
            fresh = {cell for cell, (_, is_stale) in view.items() if not is_stale}
            assert fresh >= {cell for cell, row in before[store, project].items() if not row[1]}
            if store == target_store:
                theirs = (self.ran[serial] for serial in self.serials(source))
                assert fresh >= {(m, s) for m, s, ran in theirs if ran == self.today(project, m)}

    @rule(store=stores, project=projects, model=st.none() | models)
    def remove(self, store, project, model):
        if (store, project) in self.submitted:
            before = self.views()
            self.command(rm, self.request(store, project, [f"model={model}"] if model else []))
            if model is None:
                del self.submitted[store, project]
            for grid, view in self.views().items():
                lost = {cell[0] for cell in before[grid] if view.get(cell) != before[grid][cell]}
                assert lost <= ({model} if grid == (store, project) else set())

    @rule(store=stores)
    def collect(self, store):
        before = self.views()
        self.command(gc, str(self.top / store))
        assert self.views() == before

    @invariant()
    def no_mean_holds_what_todays_files_would_not_give(self):
        for (store, project), view in self.views().items():
            for model in MODELS:
                group = [row for cell, row in view.items() if cell[0] == model]
                today = self.today(project, model)
                for serial, is_stale in group:
                    assert is_stale == (today not in self.versions(store, serial))
                assert len({is_stale for _, is_stale in group}) <= 1
                assert not group or set.intersection(*(self.versions(store, s) for s, _ in group))

    def run(self, files, grid, project, cells):
        rows = []
        for cell in cells.with_columns(params=params_json(cells)).to_dicts():
            model = cell["param.model"].strip('"')
            read = [self.path(project, "code"), self.path(project, model)]
            record = Freshness(files, grid).project.updated(Dependencies(), read)
            write_dependencies(files, DependencyWriter(files).new_rows(record, {}))
            row = {key: cell[key] for key in ("cell", "trial", "seed", "params", "data")}
            row |= {"grid": grid.name, "workload": grid.workload.name, "version": "1"}
            row |= {"code": record.id, "finished": datetime.now(UTC), "seconds": 1.0}
            rows.append(row | {"trial_cells": 1, "metrics": [(None, "y", len(self.ran), None)]})
            self.ran.append((model, cell["seed"], self.today(project, model)))
        if rows:
            write_part(files, RECORDS, RECORDS.frame(rows))

    def command(self, function, *arguments, **options):
        with contextlib.redirect_stdout(io.StringIO()):
            function(*arguments, **options, yes=True)
        self.shown.clear()

    def views(self):
        """What each submitted grid's means are made of."""
        for grid in self.submitted.keys() - self.shown.keys():
            self.shown[grid] = self.results(*grid)
        return {grid: self.shown[grid] for grid in self.submitted}

    def results(self, store, project, with_left_out=False):
        """For each model and seed, the serial number and whether it is stale."""
        files = open_store(self.top / store)
        results = read_results(files, *self.submitted[store, project])
        cells = results.cells.join(self.records(store), ["cell", "finished"])
        if not with_left_out:
            cells = cells.join(results.metrics, "cell", "semi")
        rows = cells.select("param.model", "seed", "serial", "stale").rows()
        return {(model.strip('"'), seed): tuple(rest) for model, seed, *rest in rows}

    def records(self, store):
        serial = pl.col("metrics").list.first().struct["value"].cast(int)
        rows = pl.read_parquet(self.top / store / "records/*.parquet")
        return rows.select("cell", "finished", serial=serial)

    def serials(self, store):
        return set(self.records(store)["serial"])

    def versions(self, store, serial):
        return {self.ran[serial][2], *self.accepted[store].get(serial, ())}

    def today(self, project, model):
        return self.texts[project, "code"], self.texts[project, model]

    def path(self, project, file):
        return self.top / project / ("sweeps.py" if file == "code" else f"{file}.yaml")

    def request(self, store, project, wheres=()):
        return Request(str(self.top / project / "sweep.yaml"), str(self.top / store), wheres=wheres)


TestUpkeep = Upkeep.TestCase
TestUpkeep.settings = settings(
    max_examples=5, stateful_step_count=20, suppress_health_check=list(HealthCheck)
)

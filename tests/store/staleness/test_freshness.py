"""Which results count, and which may share a mean. The results are written without Ray."""

import contextlib
import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest

import orchestrator
from benchmarks.filling import store_todays_record
from orchestrator.grid.workload import fresh_import
from orchestrator.planning.accepting import accept_stale
from orchestrator.planning.lookup.results_lookup import open_results
from orchestrator.planning.plan import expand_grid, grid_to_run
from orchestrator.planning.stages import expand_for_reading
from orchestrator.planning.trial_queue import params_json
from orchestrator.request import Request
from orchestrator.store.journal import write_part
from orchestrator.store.opening import create_store, open_store, write_json
from orchestrator.store.reading.queries import cell_states, read_results
from orchestrator.store.saved_grids.submits import save_grid
from orchestrator.store.staleness.workload_notes import Stamp
from orchestrator.store.tables import DEPENDENCIES, EARLY_STOPS, RECORDS, SOURCES, read_table

GRID = "command: python train.py {a} {seed}\naxes: {a: [1, 2]}\nseeds: 3\n"


class Sweep:
    file = "grid.yaml"

    def __init__(self, lab):
        self.lab, self.files = lab, open_store(lab.folder / "results")
        create_store(self.files)
        lab.write("grid.yaml", GRID)
        lab.write("train.py", "import model")
        self.edit(1)

    def edit(self, loss):
        self.loss = loss
        self.lab.write("model.py", f"LOSS = {loss}")

    def opened(self, *wheres):
        request = Request(str(self.lab.folder / self.file), wheres=wheres)
        with fresh_import.borrowed():
            expansion, _ = expand_grid(self.files, grid_to_run(self.files, request), Path())
        return expansion.description, expansion.cells

    def run(self, *wheres, cut=None, **columns):
        save_grid(self.files, *self.opened())
        grid, cells = self.opened(*wheres)
        common = {"code": store_todays_record(self.files, grid), "finished": datetime.now(UTC)}
        common |= {"data": "", "metrics": [(None, "loss", self.loss, None)], "cause": cut}
        own = cells.select("cell", "trial", "seed", params=params_json(cells))
        rows = [common | columns | row for row in own.to_dicts()]
        for table in [EARLY_STOPS, RECORDS] if cut else [RECORDS]:
            write_part(self.files, table, table.frame(rows))

    def accept(self, *wheres):
        grid, cells = self.opened(*wheres)
        accept_stale(self.files, grid, cell_states(self.files, grid, cells))

    def means(self):
        with contextlib.chdir(self.lab.folder):
            return orchestrator.summarize().select("n", "mean", "stale").rows()


@pytest.fixture
def sweep(lab):
    return Sweep(lab)


def test_a_mean_leaves_out_stale_results_or_shows_the_newest_stale_version(sweep, lab):
    sweep.run()
    sweep.edit(100)
    sweep.run("a=1", "seed=2")
    assert sweep.means() == [(1, 100, 2), (3, 1, 3)]
    assert lab.export()["loss"].to_list().count(1) == 3
    sweep.edit(7)
    assert sweep.means() == [(1, 100, 3), (3, 1, 3)]
    assert "model.py changed (6 results)" in lab.read("status")
    shown = lab.read("diff")
    assert "(5 stale results)" in shown and "-LOSS = 100\n+LOSS = 7" in shown


def test_a_group_of_an_older_version_is_compared_with_none_of_a_newer_one(sweep, lab):
    lab.write("grid.yaml", GRID + "report: {kind: table, y: loss, rows: a, better: lower}")
    for wheres, losses in (([], [1, 1.1, 1.2]), (["a=1"], [10, 10.2, 10.3])):
        for seed, sweep.loss in enumerate(losses):
            sweep.run(*wheres, f"seed={seed}")
        sweep.edit(10)
    for edit in (10, 7):
        sweep.edit(edit)
        (effect,) = lab.export("--effects").to_dicts()
        assert effect["verdict"] not in ("better", "worse") and "stale" in effect["reason"]
        lab.read("export", "--summary", "-o", "table.md")
        assert "**1.1" not in (lab.folder / "table.md").read_text()
        assert "significantly" not in lab.read("report")


def test_a_later_stage_keeps_the_versions_of_its_inputs_apart(sweep, lab):
    def evaluate():
        request = Request(str(lab.folder / "later.yaml"))
        grid, cells = expand_for_reading(sweep.files, grid_to_run(sweep.files, request), Path())
        save_grid(sweep.files, grid, cells)
        cells = cell_states(sweep.files, grid, cells)
        common = {"code": store_todays_record(sweep.files, grid), "finished": datetime.now(UTC)}
        common["metrics"] = [(None, "score", 1.0, None)]
        rows = [common | row for row in cells.select("cell", "trial", "data").to_dicts()]
        write_part(sweep.files, RECORDS, RECORDS.frame(rows))

    def marked():
        cells = open_results(Request("later", sweep.files.url)).cells.sort("param.a", "seed")
        return cells["state"].to_list(), cells["outdated"].to_list()

    lab.write("later.yaml", "command: echo {base.a}\nneeds: {base: grid.yaml}")
    sweep.run()
    evaluate()
    sweep.edit(2)
    assert marked() == (["done"] * 6, [False] * 6)
    sweep.accept("a=1")
    assert marked() == (["done"] * 6, [False] * 3 + [True] * 3)

    sweep.run("a=2", "seed=0")
    evaluate()
    sweep.edit(3)
    states, _ = marked()
    assert states[:3] == ["done"] * 3 and len(set(states[3:])) == 2


def test_a_group_that_read_older_data_is_not_compared_with_one_that_read_todays(sweep):
    sweep.run("a=1", data="old")
    sweep.run("a=2", data="new")
    grid, cells = sweep.opened()
    results = read_results(sweep.files, grid, cells.with_columns(data=pl.lit("new")))
    assert results.cells.filter("outdated")["param.a"].to_list() == ["1"] * 3


def test_grids_in_different_folders_do_not_mix_their_stale_versions(sweep, lab):
    lab.write("train.py", "import model\ndef run(a: int, seed: int): pass")
    sweep.file = "other/grid.yaml"
    lab.write(sweep.file, "workload: ../train.py:run\nparams: {a: 1}\nseeds: 3")
    sweep.run()
    sweep.edit(100)
    sweep.file = "grid.yaml"
    lab.write(sweep.file, "workload: train.py:run\nparams: {a: 1}\nseeds: 3")
    sweep.run("seed=0")
    assert sweep.means() == [(1, 100, 2)]
    sweep.edit(7)
    assert sweep.means() == [(1, 100, 3)]


def test_an_undone_edit_brings_back_the_results_from_before(sweep):
    sweep.run()
    sweep.edit(100)
    sweep.run()
    sweep.edit(1)
    assert sweep.means() == [(3, 1, 0)] * 2
    sweep.run()
    stored = (read_table(sweep.files, table, [table.key]) for table in (DEPENDENCIES, SOURCES))
    assert [rows.height for rows in stored] == [2, 3]


def test_an_older_result_does_not_count_because_its_record_lacks_the_edited_file(sweep):
    sweep.run(code="")
    sweep.edit(100)
    sweep.run()
    sweep.edit(7)
    assert sweep.means() == [(3, 100, 3)] * 2


def test_files_that_cannot_be_seen_make_nothing_stale_and_still_keep_versions_apart(sweep, lab):
    sweep.run("seed=0")
    sweep.edit(100)
    sweep.run("seed=[1, 2]")
    for name in ("train.py", "model.py"):
        (lab.folder / name).unlink()
    assert sweep.means() == [(2, 100, 1)] * 2


def test_accepting_covers_its_own_results_and_follows_what_the_edit_imports(sweep, lab):
    sweep.run()
    lab.write("model.py", "from moved import LOSS")
    lab.write("moved.py", "LOSS = 1")
    sweep.accept("a=1")
    assert sweep.means() == [(3, 1, 0), (3, 1, 3)]
    lab.write("moved.py", "LOSS = 2")
    assert "moved.py changed (3 results)" in lab.read("status")
    assert "-LOSS = 1\n+LOSS = 2" in lab.read("diff", "grid", "--where", "a=1")
    sweep.edit(1)
    assert sweep.means() == [(3, 1, 0)] * 2


def test_accepting_follows_the_configuration_that_the_edit_names(sweep, lab):
    sweep.run()
    lab.write("model.py", "LOSS = load('conf/loss.yaml')")
    lab.write("conf/loss.yaml", "defaults: []")
    sweep.accept()
    lab.write("conf/loss.yaml", "defaults:\n  - kind: l1")
    lab.write("conf/kind/l1.yaml", "value: 1")
    assert sweep.means() == [(3, 1, 3)] * 2
    sweep.accept()
    assert sweep.means() == [(3, 1, 0)] * 2
    lab.write("conf/kind/l1.yaml", "value: 2")
    assert sweep.means() == [(3, 1, 3)] * 2


def test_adding_to_track_makes_results_stale_until_they_are_accepted(sweep, lab):
    sweep.run()
    lab.write("data/x.parquet", "1")
    lab.write("grid.yaml", GRID + 'track: [data/*.parquet, "!model.py"]')
    assert "data/*.parquet was not tracked then" in lab.orch("plan", "grid.yaml").stdout
    sweep.accept()
    sweep.edit(2)
    assert not cell_states(sweep.files, *sweep.opened())["stale"].any()
    lab.write("data/x.parquet", "2")
    assert cell_states(sweep.files, *sweep.opened())["stale"].all()


@pytest.mark.parametrize(
    ("stop_if", "serves"),
    [
        (None, False),
        ("{loss: {above: 20.123456789}}", True),
        ("{loss: {above: 10, after: 1200}}", True),
        ("{loss: {above: 30}}", False),
        ("{loss: {above: 10, after: 1201}}", False),
        ("{loss: nan}", False),
        ("{acc: {above: 10}}", False),
    ],
)
def test_a_result_that_was_cut_short_serves_only_grids_that_would_cut_it(sweep, stop_if, serves):
    sweep.run("a=1")
    sweep.run(cut="loss was above 20.1235 at step 1,200")
    sweep.lab.write("grid.yaml", GRID + (f"stop_if: {stop_if}" if stop_if else ""))
    states = cell_states(sweep.files, *sweep.opened("seed=0"))
    assert states["state"].to_list() == ["done", "done" if serves else "pending"]
    assert states["stopped_early"].is_not_null().to_list() == [serves] * 2


def test_results_under_two_versions_of_a_package_are_fresh_and_pointed_out(sweep, lab):
    sweep.run(packages=json.dumps({"mylib": "1.0", "same": "3"}))
    sweep.run("seed=0", packages=json.dumps({"mylib": "2.0", "same": "3", "more": "1"}))
    results = open_results(Request("grid", str(lab.folder / "results")))
    assert results.package_conflicts() == {"mylib": ["1.0", "2.0"]}
    assert not results.cells["stale"].any()


def test_the_sources_that_an_earlier_release_saved_are_what_its_results_read(lab):
    old = Path(__file__).parents[2] / "stores/format-1-folders"
    shutil.copytree(old, lab.folder, dirs_exist_ok=True)
    text = (lab.folder / "walk.py").read_text()
    lab.write("walk.py", text + "# A comment.")
    assert lab.status()["stale"] == 0
    lab.write("walk.py", text + "EDITED = 1")
    assert lab.status()["stale"] == 2 and "+EDITED = 1" in lab.read("diff")


def test_what_an_earlier_release_accepted_stays_accepted(lab):
    old = Path(__file__).parents[2] / "stores/format-1-folders"
    shutil.copytree(old, lab.folder, dirs_exist_ok=True)
    files, rows = open_store(lab.folder / "results"), lab.records()
    saved = rows["code"][0]
    for part in lab.folder.glob("results/records/*"):
        part.unlink()
    write_part(files, RECORDS, RECORDS.frame([]).vstack(rows.with_columns(code=rows["cell"])))
    assert lab.status()["stale"] == 2
    pairs = [(Stamp.of(rows["cell"][0], "").code, Stamp.of(saved, "").code)]
    write_json(files, "accepted/walk%3Atrain@000001-1-a.json", pairs)
    assert lab.status()["stale"] == 1

import json
import os
import pty
import subprocess
import time
from dataclasses import replace

import polars as pl
import pytest

from orchestrator.description import AdaptiveSeeds
from orchestrator.errors import InputError
from orchestrator.planning.lookup.grid_lookup import open_latest
from orchestrator.store.artifacts.checkpoints import CHECKPOINTS, State, write_state
from orchestrator.store.artifacts.folders import OPEN, folder_name
from orchestrator.store.journal import Journal, write_part
from orchestrator.store.opening import open_store
from orchestrator.store.runs.claims import Claim
from orchestrator.store.runs.live import COLUMNS, LiveWriter
from orchestrator.store.saved_grids.submits import save_grid
from orchestrator.store.staleness.workload_notes import Stamp
from orchestrator.store.tables import FOLDERS, LOGS, RECORDS, read_table
from tests.lab import ORCH


def test_rm_lists_first_and_spares_what_another_grid_uses(study, lab):
    study.run("one", "description: The first\naxes: {a: [1, 2, 3]}")
    study.run("one", "description: The first\naxes: {a: [1, 2, 3]}", sets=["a=7"])
    study.run("two", "axes: {a: [3, 4]}")
    two, one = json.loads(lab.read("ls", "--json"))["grids"]
    assert (one["description"], one["done"], one["seconds"]) == ("The first", 3, 240)
    assert [each["sets"] for each in one["slices"]] == [["a=7"]]
    assert one["bytes"] > two["bytes"] > 0 and "--set a=7" in lab.read("ls")

    before = study.contents()
    listed = lab.read("rm", "one")
    assert "3 results" in listed and "a=2 seed=0" in listed and "use them: 1 result" in listed
    assert study.contents() == before
    lab.read("rm", "one", "--set", "a=7", "--yes")
    lab.read("rm", "one", "--where", "a=[2, 3]", "--yes")
    assert (study.values("one"), lab.status("one")["pending"]) == ([(1, 1), (3, 3)], 1)
    lab.read("rm", "one", "--yes")
    assert study.values("two") == [(3, 3), (4, 4)]
    assert (study.count("grids"), len(set(lab.records()["cell"]))) == (2, 2)
    lab.read("rm", "two", "--yes")
    assert study.contents() == ([[], []], {"store.json": 16})
    with pytest.raises(InputError, match='has no grid "two"'):
        lab.read("rm", "two")


def test_rm_and_gc_spare_what_a_file_has_come_to_ask_for_since_its_submit(study, lab):
    study.run("one", "axes: {a: [1, 2]}")
    study.run("two", "axes: {a: [3]}")
    lab.edit("two.yaml", "[3]", "[2]")
    lab.read("rm", "one", "--yes")
    assert "nothing to free" in lab.read("gc", "--yes")
    assert (study.values("two"), study.values("two.yaml")) == ([(3, 3)], [(2, 2)])


def test_rm_keeps_the_prerequisite_and_the_training_that_other_cells_need(study, lab):
    needs = "lambda a: {'first': {'a': 0}} if a else {}"
    study.code("a: int = 1, target: int = 0", prerequisites=needs, eval_only="['target']")
    study.run("one", "axes: {a: [1, 2], target: [0, 1]}")
    lab.read("rm", "one", "--where", "a=1", "--where", "target=0", "--yes")
    assert (lab.records().height, study.count("models"), study.count("trials")) == (4, 3, 3)
    lab.read("rm", "one", "--where", "a=1", "--yes")
    assert (lab.records().height, study.count("models"), study.count("trials")) == (3, 2, 2)


@pytest.mark.slow
def test_at_a_terminal_it_asks_and_spares_what_a_grid_has_come_to_use_meanwhile(study, lab):
    study.run("one", "axes: {a: [1, 2]}")
    keyboard, terminal = pty.openpty()
    pipes = {"stdin": terminal, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen([*ORCH, "rm", "one"], cwd=lab.folder, **pipes) as rm:
        assert rm.stderr.read(29) == b"Remove these for good? [y/N] "
        study.run("two", "params: {a: 2}", value=10)
        os.write(keyboard, b"y\n")
    for end in (keyboard, terminal):
        os.close(end)
    assert rm.returncode == 0
    assert study.values(None, history=True) == [(2, 2), (2, 12)] and lab.records().height == 2


def test_gc_frees_superseded_and_dropped_results_and_keeps_unfinished_work(study, lab):
    study.run("one", "axes: {a: [1, 2, 3]}")
    study.code(body="return 1")
    study.run("one", "axes: {a: [1, 2]}", value=10)
    files = open_store(lab.folder / "results")
    trial = open_latest(files, "one")[1]["trial"][0]
    for attempt in (1, time.time_ns()):
        files.write(f"{folder_name(trial, attempt)}/checkpoint", b"")
        for folder in (CHECKPOINTS, OPEN):
            write_state(files, State(folder, trial, attempt, Stamp.of("", "")), b"state")
    for name in ("tuning/old@1.json", "tuning/new@1.json", "drafts/elsewhere-1-1"):
        files.write(name, b"{}")
    for name in ("tuning/old@1.json", "drafts/elsewhere-1-1"):
        os.utime(files.root / name, (0, 0))

    listed = lab.read("gc")
    assert "2 results that others" in listed and "1 result of cells that no grid" in listed
    assert lab.records().height == 5
    lab.read("gc", "--yes")
    assert study.values("one", history=True) == [(1, 11), (2, 12)]
    folders = ("trials", "models", CHECKPOINTS, OPEN, "dependencies", "tuning", "drafts")
    assert [study.count(folder) for folder in folders] == [3, 2, 1, 1, 1, 1, 0]
    assert {file.read_text() for file in files.root.glob("trials/*/inner/value")} == {"10"}
    assert "nothing to free" in lab.read("gc")


@pytest.mark.parametrize("table", [RECORDS, FOLDERS], ids=lambda table: table.name)
def test_gc_takes_no_trials_folder_for_garbage_because_a_part_is_damaged(study, lab, table):
    study.run("one", "axes: {a: [1, 2]}")
    part = max(lab.folder.glob(f"results/{table.name}/*"), key=lambda file: file.stat().st_size)
    whole = part.read_bytes()
    part.write_bytes(whole[:100])
    files = open_store(lab.folder / "results")
    for set_aside in (False, True):
        read_table(files, table, ["trial"], repair=set_aside)
        with pytest.raises(InputError, match=f"{part.name}(.damaged)? is damaged"):
            lab.read("gc", "--yes")
        assert json.loads(lab.read("ls", "--json"))["unused_bytes"] == 0
    part.write_bytes(whole)
    files.delete_folder("damaged")
    write_part(files, LOGS, LOGS.frame([]))
    next(files.root.glob("logs/*")).write_bytes(b"no result depends on a log")
    assert study.count("trials") == 2 and "nothing to free" in lab.read("gc")


def test_gc_keeps_the_seeds_that_each_shard_earned_and_no_dropped_trials_curve(study, lab):
    study.run("one", "seeds: 4")
    files = open_store(lab.folder / "results")
    grid, cells = open_latest(files, "one")
    grid = replace(grid, adaptive=AdaptiveSeeds(1, 4, 0.1, "y"))
    save_grid(files, grid, cells[[0, 1]])
    save_grid(files, grid, cells[[0, 2]], alone=False)
    curves = cells.select(
        "trial", attempt=1, cell=None, step=1, name=pl.lit("y"), value=1, text=None
    )
    LiveWriter(files, "one").add(curves.cast(COLUMNS))
    lab.read("gc", "--yes")
    assert sorted(lab.records()["seed"]) == [0, 1, 2]
    assert LiveWriter(files, "one").trials() == set(cells["trial"][:3])
    lab.read("rm", "one", "--yes")
    assert study.contents() == ([[], []], {"store.json": 16})


def test_a_running_grid_is_left_alone_and_a_dead_ones_journal_is_not(study, lab):
    for value in (0, 10):
        study.run("one", "params: {a: 1}", value=value)
    files = open_store(lab.folder / "results")
    with Claim(files, "one"):
        assert "nothing to free" in lab.read("gc", "--yes")
        with pytest.raises(InputError, match="is running"):
            lab.read("rm", "one", "--yes")
    record = lab.records().row(0, named=True) | {"metrics": [], "finished": 1}
    journal = Journal(files, "dead")
    journal.add_trial(RECORDS, [record])
    journal.flush()
    journal._closed.set()
    lab.read("rm", "one", "--yes")
    assert (lab.records().height, files.names(RECORDS.journal)) == (0, [])

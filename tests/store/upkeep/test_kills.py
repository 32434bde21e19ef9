"""`rm`, `gc` and `merge` when they are killed, and beside a reader and a running submit."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.planning.lookup.grid_lookup import open_latest
from orchestrator.store.artifacts.folders import result_folders
from orchestrator.store.files import FolderFiles
from orchestrator.store.opening import open_store
from orchestrator.store.reading.queries import cell_states, read_results
from orchestrator.store.runs.claims import UPKEEP, Claim, live_run
from orchestrator.store.saved_grids.submits import save_grid, saved_names
from tests.lab import wait_for

pytestmark = pytest.mark.slow

KILLED_AT_EACH_CHANGE = """
import itertools, os, shutil, signal
from orchestrator.commands.upkeep import gc, merge, rm
from orchestrator.cli import app
from orchestrator.store.files import FolderFiles

def fatal(change):
    def changed(files, name, *rest, **options):
        change(files, name, *rest, **options)
        if not name.startswith(("runs/", "index/")) and next(changes) == last:
            os.kill(os.getpid(), signal.SIGKILL)
    return changed

for method in ("write", "delete", "delete_folder"):
    setattr(FolderFiles, method, fatal(getattr(FolderFiles, method)))
for last in itertools.count():
    changes = itertools.count()
    shutil.copytree("results", f"killed{last:03}")
    if not os.fork():
        app([*WORDS, "--yes", "--store", f"killed{last:03}"], standalone_mode=False)
        os._exit(0)
    status = os.wait()[1]
    if status != signal.SIGKILL:
        exit(status != 0)
"""


@pytest.fixture
def crowded(study):
    """`kept` shares a part with `doomed`, and both have superseded results."""
    study.run("doomed", "axes: {a: [1, 2]}")
    study.code(body="return 1")
    study.run("doomed", "axes: {a: [1, 2]}", value=10)
    study.run("kept", "params: {a: 2}", value=20)
    study.code("a: int = 2")
    study.run("theirs", "axes: {a: [2, 3]}", store="other", value=30)
    study.code(body="return 1")
    return study


def results_with_folders(store, name):
    files = open_store(store)
    grid, cells = open_latest(files, name)
    states = cell_states(files, grid, cells).filter(state="done")
    assert all(files.walk(folder) for folder in result_folders(files, states))
    return set(read_results(files, grid, cells).metrics["value"])


@pytest.mark.parametrize("words", [["rm", "doomed"], ["gc"], ["merge", "other", "--trust"]])
def test_a_kill_at_any_point_harms_nothing_and_the_same_command_finishes(crowded, lab, words):
    lab.python(f"WORDS = {words}\n{KILLED_AT_EACH_CHANGE}")
    stores = [f"killed{number:03}" for number in range(len(list(lab.folder.glob("killed*"))))]
    assert len(stores) > 6
    whole = crowded.contents(stores.pop())
    for store in stores:
        assert results_with_folders(lab.folder / store, "kept") == {22}
        names = saved_names(open_store(lab.folder / store))
        if "doomed" in names:
            left = results_with_folders(lab.folder / store, "doomed")
            assert left == {11, 22} or (words[0] == "rm" and left == {22})
            lab.read(*words, "--yes", "--store", store)
            assert crowded.contents(store) == whole


@pytest.mark.parametrize("words", [["rm", "doomed"], ["gc"]])
def test_a_reader_misses_nothing_when_the_part_that_it_is_about_to_read_goes(
    study, lab, words, monkeypatch
):
    study.run("doomed", "axes: {a: [1, 2]}")
    lab.write("kept.yaml", "workload: work.py:run\nparams: {a: 2}")
    lab.orch("submit", "kept.yaml")
    study.run("doomed", "params: {a: 1}")
    read, pending = FolderFiles.read, [words]

    def read_late(files, name):
        if name.startswith("records/") and pending:
            assert "Removed" in lab.orch(*pending.pop(), "--yes").stdout
        return read(files, name)

    monkeypatch.setattr(FolderFiles, "read", read_late)
    assert (study.values("kept"), pending) == ([(2, 2)], [])


def test_a_submit_plans_only_once_the_upkeep_has_ended(study, lab, caplog):
    study.run("grid", "seeds: 1")
    files = open_store(lab.folder / "results")
    opened = open_latest(files, "grid")
    with ThreadPoolExecutor() as threads:
        with Claim(files, UPKEEP):
            saving = threads.submit(save_grid, files, *opened)
            wait_for(lambda: "waiting for the `orch rm`" in caplog.text)
            assert not saving.done()
            assert "is at work on this store" in lab.orch("rm", "grid", "-y", code=2).stderr
        saving.result()


def test_a_running_submit_loses_nothing_to_them(crowded, cluster_lab):
    lab = cluster_lab
    lab.write(
        "slow.py",
        """
        import os, time

        def train(trial, seed: int = 0):
            (trial.dir / "early").write_text("1")
            trial.save("state")
            if seed >= 2:
                open(f"waiting{seed}", "w").close()
                while not os.path.exists("go"):
                    time.sleep(0.05)
            return {"kept": int((trial.dir / "early").read_text()), "state": trial.restore()}
        """,
    )
    lab.write("slow.yaml", "workload: slow.py:train\nseeds: 4")
    submit = lab.start("submit", "slow.yaml", "--workers", 2)
    wait_for(lambda: len(list(lab.folder.glob("waiting*"))) == 2)
    wait_for(lambda: lab.status("slow")["done"] == 2)
    for words in (["merge", "other"], ["rm", "doomed"], ["gc"]):
        assert "Nothing" not in lab.read(*words, "--yes")
    assert live_run(open_store(lab.folder / "results"), "slow")
    lab.write("go", "")
    lab.finish(submit)
    assert lab.export("slow").select("kept", "state").rows() == [(1, "state")] * 4
    assert len(list(lab.folder.glob("results/trials/*/early"))) == 4
    grids = json.loads(lab.read("ls", "--json"))["grids"]
    assert {grid["name"]: grid["done"] for grid in grids} == {"slow": 4, "theirs": 2, "kept": 1}

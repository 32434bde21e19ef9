import json
import shutil
import zipfile
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.planning.lookup.grid_lookup import open_latest
from orchestrator.store.artifacts.folders import OPEN, result_folders
from orchestrator.store.files import file_name
from orchestrator.store.opening import open_store
from orchestrator.store.reading.queries import cell_states
from orchestrator.store.staleness.code_archives import released_fingerprint
from orchestrator.store.staleness.workload_notes import Stamp


def merge(lab, *words):
    return lab.read("merge", *words, "--yes")


def test_other_defaults_give_each_value_its_own_result_and_twice_equals_once(study, lab):
    contract = {
        "eval_only": "['target']",
        "prerequisites": "lambda a: {'p': {'a': 2}} if a > 2 else {}",
    }
    study.code("a: int = 2, target: int = 1", **contract)
    study.run("theirs", "axes: {a: [2, 3], target: [0, 1]}", store="other", value=10)
    study.code("a: int = 1, target: int = 0", **contract)
    study.run("ours", "params: {a: 1}")
    before, other = study.contents(), study.contents("other")
    assert "4 results" in lab.read("merge", "other") and study.contents() == before

    assert "--trust" in merge(lab, "other") and study.count("models") == 1
    assert study.values("ours") == [(1, 1)]
    assert study.values("theirs") == [(2, 12), (2, 12), (3, 13), (3, 13)]
    assert study.values("ours.yaml", set={"a": [1, 2, 3]}) == [(1, 1), (2, 12), (3, 13)]
    files = open_store(lab.folder / "results")
    states = cell_states(files, *open_latest(files, "theirs"))
    assert {files.read(f"{name}/inner/value") for name in result_folders(files, states)} == {b"10"}
    assert {json.loads(text)["p"] for text in states["needs"].drop_nulls()} < set(states["trial"])

    merge(lab, "other", "--trust")
    once = study.contents()
    assert {name[:20] for name in files.names("models")} > set(states["trial"])
    assert "nothing to add" in merge(lab, "other", "--trust")
    assert (study.contents(), study.contents("other")) == (once, other)


def test_a_result_from_before_a_parameter_keeps_its_own_stores_default(study, lab):
    study.run("old", "params: {a: 1}", store="other", value=10)
    study.code("a: int = 1, b: int = 5")
    study.run("new", "params: {a: 2}", store="other", value=10)
    lab.read("bundle", "old", "--store", "other")
    study.code("a: int = 1, b: int = 6")
    study.run("ours", "params: {a: 3}")
    merge(lab, "old.zip")
    assert study.values("ours.yaml", set={"a": 1, "b": 6}) == []
    assert study.values("ours.yaml", set={"a": 1, "b": 5}) == study.values("old") == [(1, 11)]


def test_a_current_result_and_a_grid_of_the_same_name_stay(study, lab):
    study.run("grid", "axes: {a: [1, 2]}")
    shutil.copytree(lab.folder / "results", lab.folder / "copy")
    study.run("grid", "axes: {a: [2, 3]}", store="other", value=10)
    said = merge(lab, "other")
    assert "newer results of 1 cell" in said and study.values("grid") == [(1, 1), (2, 2)]
    theirs = json.loads(lab.read("ls", "--json"))["grids"][0]["name"]
    assert theirs.startswith("grid-") and study.values(theirs) == [(2, 2), (3, 13)]
    assert "nothing to add" in merge(lab, "other")

    # A copy that was taken elsewhere and rerun there supersedes what it began from.
    study.run("grid", "axes: {a: [1, 2]}", store="copy", value=20)
    merge(lab, "copy")
    assert study.values("grid") == [(1, 21), (2, 22)]


def test_a_fresh_result_counts_before_a_newer_stale_one_and_gc_keeps_it(study, lab):
    study.run("grid", "seeds: 1", store="other", value=10)
    study.code(body="return 1")
    study.run("grid", "seeds: 1", value=20)
    study.code()
    merge(lab, "other")
    lab.read("gc", "--yes")
    assert (study.values("grid"), lab.status("grid")["stale"]) == ([(1, 11)], 0)


def test_an_edit_that_an_earlier_release_accepted_covers_only_its_own_stores_results(lab):
    shutil.copytree(
        Path(__file__).parents[2] / "stores/format-1-folders", lab.folder, dirs_exist_ok=True
    )
    lab.edit("walk.py", "def ", "EDITED = 1\ndef ")
    files = open_store(lab.folder / "results")
    grid, cells = open_latest(files, "walk")
    today = released_fingerprint([lab.folder / "walk.py"])
    with zipfile.ZipFile(files.root / f"code/{today}-0.zip", "w") as archive:
        archive.comment = json.dumps([0, "walk", "walk.yaml"]).encode()
        archive.write(lab.folder / "walk.py", "walk.py")
    shutil.copytree(files.root, lab.folder / "unaccepted")
    edit = [Stamp.of(code, None).code for code in (lab.records()["code"][0], today)]
    files.write(
        f"accepted/{file_name(grid.workload.name)}@000000-1-a.json", json.dumps([edit]).encode()
    )

    def stale(store):
        return cell_states(open_store(lab.folder / store), grid, cells)["stale"].sum()

    assert (stale("results"), stale("unaccepted")) == (0, 2)
    for store in ("new", "unaccepted"):
        merge(lab, "results", "--store", store)
    lab.read("rm", "walk", "--where", "rate=1", "--yes")
    merge(lab, "unaccepted")
    assert (stale("new"), stale("unaccepted"), stale("results")) == (0, 2, 1)


def test_stores_that_were_copied_together_are_sorted_into_a_new_one(study, lab):
    for default in (1, 2):
        study.code(f"a: int = {default}")
        study.run(f"grid{default}", "seeds: 1", store=f"store{default}")
    shutil.copytree(lab.folder / "store2", lab.folder / "store1", dirs_exist_ok=True)
    with pytest.raises(InputError, match="orch merge"):
        study.values("grid1", "store1")
    merge(lab, "store1")
    assert (study.values("grid1"), study.values("grid2")) == ([(1, 1)], [(2, 2)])


def test_a_store_of_format_1_is_merged_bundled_and_collected_whole(lab):
    shutil.copytree(Path(__file__).parents[2] / "stores/format-1", lab.folder, dirs_exist_ok=True)
    cells, status = lab.export(), lab.status()
    assert "nothing to free" in lab.read("gc")
    lab.orch("bundle", "curve.yaml")
    with zipfile.ZipFile(lab.folder / "curve.zip") as archive:
        assert archive.read("curve.py") == (lab.folder / "curve.py").read_bytes()
    for source in ("results", "curve.zip"):
        merge(lab, source, "--store", f"from {source}")
        assert lab.export("--store", f"from {source}").equals(cells)
    assert lab.status("--store", "from results") == status
    # What a failed trial raised can hold secrets, so a bundle has only its kind.
    bare = [failure | {"cause": "ValueError", "traceback": ""} for failure in status["failures"]]
    assert lab.status("--store", "from curve.zip") == status | {"failures": bare}


def test_links_within_a_trials_folder_arrive_as_copies_and_the_rest_is_named(study, lab):
    study.run("grid", "axes: {a: [1, 2]}", store="other")
    lab.read("rm", "grid", "--where", "a=2", "--store", "other", "--yes")
    files = open_store(lab.folder / "other")
    files.write(f"{OPEN}/{open_latest(files, 'grid')[1]['trial'][1]}-1-a-b.pkl", b"")
    (folder,) = files.root.glob("trials/*")
    links = {
        "inner/last.ckpt": "value",
        "moved": f"/scratch/results/trials/{folder.name}/inner/value",
        "latest": "inner",
        "data": lab.folder,
        "loop": "loop",
    }
    for name, target in links.items():
        (folder / name).symlink_to(target)
    arrived = {"inner/value", "inner/last.ckpt", "moved", "latest/value", "latest/last.ckpt"}
    assert (
        set(json.loads(lab.read("show", "--where", "a=1", "--store", "other", "--json"))["files"])
        == arrived
    )

    for said in (lab.read("bundle", "--files", "--store", "other"), merge(lab, "other")):
        assert f"{folder.name}/data, trials/{folder.name}/loop." in said
        assert "1 unfinished trial" in said
    merge(lab, "grid.zip", "--store", "unzipped")
    for store in ("results", "unzipped"):
        copy = open_store(lab.folder / store / "trials" / folder.name)
        assert {name: copy.read(name) for name in copy.walk("")} == dict.fromkeys(arrived, b"0.0")
    assert "nothing to add" in merge(lab, "other")

    (folder / "latest").unlink()
    (folder / "latest").symlink_to(lab.folder)
    assert "nothing to add" in merge(lab, "results", "--store", "other")


def test_nothing_of_a_strangers_store_runs_or_leaves_the_folder(study, lab):
    study.run("grid", "seeds: 1", store="other")
    lab.read("bundle", "grid", "--store", "other")
    lab.write("work.py", "open('ran', 'w')")
    (folder,) = (lab.folder / "other/trials").iterdir()
    (folder / "link").symlink_to(lab.write("secret", "a key"))
    merge(lab, "other")
    assert study.values("grid") == [(1, 1)] and not (lab.folder / "ran").exists()
    assert not list(lab.folder.glob("results/trials/*/link")) and study.count("models") == 0

    with zipfile.ZipFile(lab.folder / "grid.zip", "a") as archive:
        archive.writestr(f"bundled-results/trials/{folder.name}/../../../escaped", "")
    (saved,) = (lab.folder / "other/grids").glob("*.json")
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"cells": "../secret"}))
    for source, cause in {
        "grid.zip": "leads out",
        "other": "leads out",
        "secret": "not a bundle",
        "missing": "neither a store nor a bundle",
    }.items():
        with pytest.raises(InputError, match=cause):
            merge(lab, source, "--store", "new")
    assert not (lab.folder / "new").exists() and not list(lab.folder.rglob("escaped"))

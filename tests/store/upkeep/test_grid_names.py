"""A grid is known by its file, wherever its project or its store goes."""

import json
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest

from orchestrator.errors import InputError
from orchestrator.planning.plan import grid_to_run
from orchestrator.request import Request
from orchestrator.store.opening import open_store
from orchestrator.store.runs.claims import Claim
from orchestrator.store.saved_grids.names import (
    NameTaken,
    claim_new_grid,
    name_for_file,
    name_to_type,
)
from orchestrator.store.saved_grids.submits import latest_submit


def names(lab):
    return sorted(grid["name"] for grid in json.loads(lab.read("ls", "--json"))["grids"])


def test_two_files_of_one_name_are_two_grids_and_the_bare_name_is_refused(study, lab):
    study.run("vision/sweep", "axes: {a: [1, 2]}")
    study.run("speech/sweep", "axes: {a: [2, 3]}")
    files = open_store(lab.folder / "results")
    assert names(lab) == ["sweep@speech", "sweep@vision"]
    assert name_to_type(files, "sweep") == "sweep@vision"
    assert study.values("sweep@vision") == study.values("vision/sweep.yaml") == [(1, 1), (2, 2)]
    for command in ("status", "rm", "stop", "bundle"):
        with pytest.raises(InputError, match=r"(?s)vision/sweep\.yaml.*speech/sweep\.yaml"):
            lab.read(command, "sweep")
    lab.write("text/sweep.yaml", "workload: ../work.py:run")
    assert "not been submitted" in lab.orch("rm", "text/sweep.yaml", "--yes", code=2).stderr

    lab.read("gc", "--yes")
    lab.read("rm", "sweep@vision", "--yes")
    assert study.values("sweep") == [(2, 2), (3, 3)]
    study.run("speech/sweep", "axes: {a: [3]}")
    assert names(lab) == ["sweep@speech"]


def test_of_two_first_submits_at_once_the_slower_gets_another_name(study, lab):
    files = open_store(lab.folder / "results")
    request = Request(str(lab.write("speech/sweep.yaml", "workload: ../work.py:run")))
    slower = grid_to_run(files, request)
    study.run("vision/sweep", "seeds: 1")
    with Claim(files, "sweep"), pytest.raises(NameTaken), ExitStack() as stack:
        claim_new_grid(stack, files, slower, None)
    with pytest.raises(NameTaken), ExitStack() as stack:
        claim_new_grid(stack, files, slower, None)
    assert (slower.name, grid_to_run(files, request).name) == ("sweep", "sweep@speech")


@pytest.mark.parametrize("says_where_it_lay", [True, False])
def test_a_copied_project_keeps_its_grids(study, lab, tmp_path_factory, says_where_it_lay):
    study.run("grids/sweep", "seeds: 1")
    if not says_where_it_lay:
        (saved,) = lab.folder.glob("results/grids/*.json")
        saved.write_text(json.dumps(json.loads(saved.read_text()) | {"store": None}))
    copy = Path(shutil.copytree(lab.folder, tmp_path_factory.mktemp("elsewhere") / "copy"))
    files = open_store(copy / "results")
    assert latest_submit(files, "sweep").grid.path == str(copy / "grids/sweep.yaml")
    assert name_for_file(files, copy / "grids/sweep.yaml") == "sweep"

    alone = shutil.move(copy / "results", tmp_path_factory.mktemp("scratch"))
    assert name_for_file(open_store(alone), lab.folder / "grids/sweep.yaml") == "sweep"


def test_a_moved_file_keeps_its_name_and_a_copied_one_does_not(study, lab):
    study.run("old/sweep", "seeds: 1")
    files = open_store(lab.folder / "results")
    shutil.copytree(lab.folder / "old", lab.folder / "new")
    assert name_for_file(files, lab.folder / "new/sweep.yaml") == "sweep@new"
    shutil.rmtree(lab.folder / "old")
    assert name_for_file(files, lab.folder / "new/sweep.yaml") == "sweep"


def test_a_moved_and_edited_file_replaces_its_grid_only_if_no_cell_is_lost(study, lab):
    study.run("old/sweep", "axes: {a: [1, 2]}")
    shutil.rmtree(lab.folder / "old")
    study.run("sweep", "axes: {a: [1, 2, 3]}\nseeds: 2\ndescription: more")
    assert names(lab) == ["sweep"]

    (lab.folder / "sweep.yaml").unlink()
    study.run("new/sweep", "axes: {a: [4]}")
    lab.read("gc", "--yes")
    assert study.values("sweep") == [(4, 4)]
    assert len(study.values(f"sweep@{lab.folder.name}")) == 6

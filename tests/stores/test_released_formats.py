"""Stores that earlier releases wrote. Never regenerate one: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest


def with_store(lab, name):
    shutil.copytree(Path(__file__).parent / name, lab.folder, dirs_exist_ok=True)
    # A killed run's claim has run out, whatever this machine's clock says.
    for claim in lab.folder.glob("results/runs/*.json"):
        claim.write_text(json.dumps(json.loads(claim.read_text()) | {"beat": 0}))
    return lab


@pytest.fixture
def first(cluster_lab):
    return with_store(cluster_lab, "format-1")


def test_a_store_of_format_1_opens_whole(first):
    status = first.status()
    assert (status["cells"], status["done"], status["failed"], status["stale"]) == (12, 4, 2, 8)
    cells = first.export().sort("size", "seed", "target")
    assert cells["error"].to_list() == [0.5, 1, 1, 1.5, 1, 1.5, 1.5, 2]
    assert set(cells["kind"]) == {"é"} and set(cells["verdict"]) == {"fine"}
    assert "ValueError: three fails" in first.orch("logs", "--failed").stdout
    assert "curve.html" in first.orch("report").stdout


@pytest.mark.broad
def test_its_finished_cells_stay_finished_and_its_models_still_serve(first):
    plan = first.plan("curve.yaml")
    assert (plan["done"], plan["to_run"], plan["stale"]) == (4, 2, 8)
    said = first.orch("submit", "curve.yaml", "--where", "size=[1, 2]").stderr
    assert "saved none of the source" in said and "0 to run" in said
    first.orch("submit", "curve.yaml", "--where", "size=[1, 2]", "--accept", "stale")
    assert first.plan("curve.yaml")["stale"] == 0
    assert first.plan("curve.yaml", "--set", "target=7")["repeated_trainings"] == 0
    first.orch("submit", "curve.yaml", "--set", "target=7", "--where", "size=2")
    assert first.export()["error"].to_list() == [8, 8.5]


def notes(lab):
    cells = lab.export("--ids").sort("rate")
    return [(lab.folder / folder / "notes.txt").read_text() for folder in cells["dir"]]


def test_a_store_with_folders_and_a_cancelled_trial_opens_whole(lab):
    status = with_store(lab, "format-1-folders").status()
    counts = [status[name] for name in ("done", "cancelled", "stopped_early", "pending", "stale")]
    assert counts == [2, 1, 1, 0, 0]
    assert lab.export().sort("rate")["loss"].to_list() == [3, 20]
    assert notes(lab) == ["rate 1\n", "rate 10\n"]
    cancelled = lab.export("--steps", "--unfinished").filter(rate=2)
    assert cancelled.select("state", "step", "loss").rows() == [("cancelled", 1, 2)]
    assert lab.plan("walk.yaml")["to_run"] == 0


def test_its_cancelled_trial_goes_on_in_its_folder(cluster_lab):
    lab = with_store(cluster_lab, "format-1-folders")
    lab.write("go", "")
    lab.orch("submit", "walk.yaml", "--rerun", "cancelled")
    assert notes(lab) == ["rate 1\n", "rate 2\nrate 2\n", "rate 10\n"]


def test_a_stored_search_goes_on_where_it_was(cluster_lab):
    lab = with_store(cluster_lab, "format-1-search")
    lab.write("go", "")
    told = lab.orch("tune", "race.yaml", "--workers", 1)
    assert "Going on from the 4 candidates" in told.stderr
    assert lab.lines("steps") == ["2 6", "2 7", "2 8", "2 9", "8 1"]
    assert "3 ran to the end, 3 stopped early" in told.stdout and "width=2" in told.stdout


def counts_by_grid(lab):
    grids = json.loads(lab.read("ls", "--json"))["grids"]
    return {grid["name"]: (grid["done"], grid["pending"], grid["stale"]) for grid in grids}


def test_a_store_of_scripts_imports_merges_and_a_killed_submit_opens_whole(lab):
    """`fit` has an accepted edit, `theirs` came in a bundle, and `climb` is only in the journal."""
    with_store(lab, "format-1-killed")
    for _ in ("as it was written", "after a gc"):
        assert counts_by_grid(lab) == {
            **dict.fromkeys(["fit", "tuned", "sweep", "theirs"], (2, 0, 0)),
            "shift": (1, 0, 0),
            "climb": (1, 1, 0),
        }
        steps = lab.export("fit", "--steps")
        assert steps.select("step", "gain").rows() == [(0, 2), (1, 6), (0, 10), (1, 30)]
        assert lab.export("tuned")["score"].to_list() == [101]
        assert lab.export("sweep")["accuracy"].to_list() == [0.5, 0.75]
        assert lab.export("shift")["expected_error"].item() == pytest.approx(0.186502, abs=1e-6)
        assert lab.export("climb")["level"].to_list() == [12]
        theirs = lab.export("theirs", "--ids")
        assert theirs["score"].to_list() == [10, 20]
        assert (lab.folder / theirs["dir"][1] / "notes.txt").read_text() == "size 2"
        assert "fitted 5" in lab.read("logs", "fit")
        lab.read("gc", "--yes")


def test_its_killed_submit_resumes_and_its_prerequisite_still_serves(cluster_lab):
    lab = with_store(cluster_lab, "format-1-killed")
    for grid in ("scripts/fit.yaml", "shift.yaml"):
        plan = lab.plan(grid)
        assert (plan["to_run"], plan["stale"]) == (0, 0)
    lab.orch("submit", "climb.yaml")
    assert lab.export().select("level", "start").rows() == [(12, 0), (22, 2)]
    lab.orch("submit", "tuned.yaml", "--set", "depth=2")
    assert lab.export()["score"].to_list() == [102]
    assert lab.records().filter(grid="tuned").height == 3


def test_a_store_of_release_0_2_opens_whole(lab):
    """It has stages, `Examples`, two grids of one name, and an edit accepted for one cell."""
    with_store(lab, "format-1-stages")
    for _ in ("as it was written", "after a gc"):
        assert counts_by_grid(lab) == {
            **dict.fromkeys(["evaluate", "sweep@vision", "theirs"], (2, 0, 0)),
            "pretrain": (4, 0, 0),
            "sweep@speech": (2, 0, 1),
            "old": (3, 0, 0),
            "climb": (1, 1, 0),
        }
        scores = lab.export("evaluate").select("accuracy", "error", "base.chosen_lr")
        assert scores.rows() == [(0.5, 0.5, "2"), (0.525, 0.475, "2")]
        accuracy = lab.export("evaluate", "--summary").filter(metric="accuracy")
        interval = accuracy.select("test_set", "low", "high").row(0)
        assert interval == pytest.approx((True, 0.340604, 0.684396), abs=1e-6)
        steps = lab.export("sweep@vision", "--steps").select("step", "loss")
        assert steps.rows() == [(1, 3), (2, 6), (3, 3), (1, 30), (2, 60)]
        status = lab.status("sweep@vision")
        assert (status["stopped_early"], status["cancelled"]) == (1, 1)
        assert "+UNUSED = 1" in lab.read("diff", "sweep@speech")
        assert lab.export("old")["acc"].to_list() == [0.5, 0.75, 0.25]
        assert lab.export("theirs")["score"].to_list() == [10, 20]
        assert lab.export("climb")["level"].to_list() == [12]
        lab.read("gc", "--yes")


@pytest.mark.parametrize(
    ("file", "stale"),
    [
        ("settings.json", {"pretrain": 4, "evaluate": 2}),
        ("numbers.txt", {"pretrain": 4, "evaluate": 2, "sweep@speech": 2, "sweep@vision": 2}),
    ],
)
def test_its_results_know_what_they_read(lab, file, stale):
    with_store(lab, "format-1-stages").edit(file, "2", "7")
    found = {name: counts[2] for name, counts in counts_by_grid(lab).items() if counts[2]}
    assert found == {"sweep@speech": 1} | stale


def test_its_stage_its_killed_submit_and_its_search_go_on(cluster_lab):
    lab = with_store(cluster_lab, "format-1-stages")
    lab.orch("submit", "evaluate.yaml", "--set", "split=val", "--workers", 1)
    assert lab.export()["accuracy"].to_list() == [0.5, 0.525]
    assert lab.records().filter(grid="pretrain").height == 4
    lab.orch("submit", "climb.yaml")
    assert lab.export().select("level", "start").rows() == [(12, 0), (22, 2)]
    assert "Going on from the 1 candidate" in lab.orch("tune", "race.yaml", "--workers", 1).stderr

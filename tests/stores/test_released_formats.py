"""Stores that earlier releases wrote. Never regenerate one: add a folder for a new format."""

import shutil
from pathlib import Path

import pytest


@pytest.fixture
def lab(cluster_lab):
    shutil.copytree(Path(__file__).parent / "format-1", cluster_lab.folder, dirs_exist_ok=True)
    return cluster_lab


def test_a_store_of_format_1_opens_whole(lab):
    status = lab.status()
    assert (status["cells"], status["done"], status["failed"], status["stale"]) == (12, 4, 2, 0)
    cells = lab.export().sort("size", "seed", "target")
    assert cells["error"].to_list() == [0.5, 1, 1, 1.5, 1, 1.5, 1.5, 2]
    assert set(cells["kind"]) == {"é"} and set(cells["verdict"]) == {"fine"}
    assert "ValueError: three fails" in lab.orch("logs", "--failed").stdout
    assert "curve.html" in lab.orch("report").stdout


@pytest.mark.broad
def test_its_finished_cells_stay_finished_and_its_models_still_serve(lab):
    plan = lab.plan("curve.yaml")
    assert (plan["done"], plan["to_run"], plan["stale"]) == (4, 2, 0)
    assert lab.plan("curve.yaml", "--set", "target=7")["repeated_trainings"] == 0
    lab.orch("submit", "curve.yaml", "--set", "target=7", "--where", "size=2")
    assert lab.export()["error"].to_list() == [8, 8.5]

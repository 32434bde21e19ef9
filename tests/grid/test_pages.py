"""The pages about grids, whose examples have to give the cells that their text counts."""

import contextlib
import re
import shutil
from hashlib import blake2b

import pytest

from orchestrator.cli import app
from tests import standins
from tests.manual import ROOT, blocks, commands, files, follow

COMING_FROM = "docs/guides/coming-from.md"
GRID_FILE = "docs/grid-file.md"


def test_the_grids_of_the_reference_have_the_cells_that_it_says(project):
    grids = files(GRID_FILE)
    project.write("train.py", grids.pop("train.py"))
    assert [len(project.ids(text)) for text in grids.values()] == [30, 6, 120, 18, 2, 10]


def test_an_id_is_the_hash_that_the_reference_shows(project):
    project.write("train.py", files(GRID_FILE)["train.py"])
    [hashed] = blocks(GRID_FILE, "text")
    expected = blake2b(hashed.strip().encode(), digest_size=10).hexdigest()
    assert project.ids("params: {lr: 0.01, N: 80, batch: 32}") == [expected]


def test_the_references_flags_change_and_narrow_its_grid(lab):
    assert "8 to run" in follow(lab, GRID_FILE)


def test_each_grid_has_as_many_cells_as_the_sweep_beside_it(project):
    grids = files(COMING_FROM)
    project.write("train.py", "def train(trial, lr: float, width: int): 0")
    translated = project.error(grids.pop("wandb.yaml") + "# workload:").split("\n\n")[1]
    assert project.params(translated) == project.params(grids["sweep.yaml"])
    counts = {name: len(project.ids(text)) for name, text in grids.items()}
    assert counts == {"hydra.yaml": 12, "sweep.yaml": 20, "tune.yaml": 40}


def test_the_grid_with_domainbeds_protocol_is_copied(tmp_path):
    [words] = commands("".join(blocks(f"{COMING_FROM}#domainbed", "sh")))
    with contextlib.chdir(tmp_path):
        app(words, standalone_mode=False)
    assert "split: domainbed" in (tmp_path / "mine.yaml").read_text()


def test_the_small_workloads_example_runs(lab):
    assert "expected_error" in follow(lab, "docs/small-workloads.md")


def test_a_dataset_is_taken_from_an_archive_and_checked(lab):
    styles = ("art_painting", "cartoon", "photo", "sketch")
    standins.tree(lab.folder / "copy/PACS", styles, ("dog", "horse"), per_class=2)
    shutil.make_archive(lab.folder / "PACS", "zip", lab.folder / "copy")
    assert "All 16 images are readable" in follow(lab, "docs/data.md#data")


@pytest.mark.slow
def test_the_own_dataset_trains(lab):
    assert "accuracy" in follow(lab, "docs/data.md#your-own-dataset")


@pytest.mark.parametrize("page", ["docs/sample-size.md", "docs/domain-count.md"])
def test_a_studys_commands_give_grids_without_mistakes(project, page):
    """They take too long to run. tests/studies runs the same grids at a tiny size."""
    submits = [words for words in commands("".join(blocks(page, "sh"))) if words[0] == "submit"]
    assert submits
    for _, grid, *flags in submits:
        sets = [flag for flag in flags if re.match(r"\w+=", flag)]
        assert project.ids((ROOT / grid).read_text(), *sets)

"""What reruns, and what goes stale, when a grid, its code or its data changes."""

import shutil

import pytest

from tests.lab import Lab

WORKLOAD = """
import os
from pathlib import Path

from orchestrator import workload
from scaling import scale


@workload(version=1, data_fingerprint=lambda data: (data / "numbers.txt").read_text())
def train(lr: float, width: int = 64, seed: int = 0):
    with Path(os.getcwd(), "calls").open("a") as calls:
        print(lr, width, seed, file=calls)
    return {"error": scale(lr) * width + seed}
"""
GRID = "workload: train.py:train\naxes:\n  lr: [0.1, 0.01]\nseeds: 2\n"


@pytest.fixture(scope="module")
def finished(tmp_path_factory, shared_cluster):
    lab = Lab(tmp_path_factory.mktemp("finished"), shared_cluster)
    lab.write("train.py", WORKLOAD)
    lab.write("scaling.py", "def scale(x):\n    return 2 * x\n")
    lab.write("data/numbers.txt", "1 2 3")
    lab.write("grid.yaml", GRID)
    lab.orch("submit", "grid.yaml")
    assert len(lab.lines("calls")) == 4
    (lab.folder / "calls").unlink()
    return lab.folder


@pytest.fixture
def lab(lab, finished):
    """A copy of a finished grid, with its code, data and store: all of them have moved."""
    shutil.copytree(finished, lab.folder, dirs_exist_ok=True)
    return lab


def work(lab, *words):
    plan = lab.plan(*(words or ["grid.yaml"]))
    return plan["to_run"], plan["stale"]


@pytest.mark.broad
def test_a_second_submit_trains_nothing_and_starts_no_ray(lab):
    lab.python("""
        import sys, orchestrator
        assert orchestrator.submit("grid.yaml")["done"] == 4
        assert "ray" not in sys.modules
    """)
    assert lab.lines("calls") == []


def test_a_submit_from_python_counts_its_own_cells_and_names_its_flags_once(lab):
    said = lab.python("""
        import orchestrator
        assert orchestrator.submit("grid.yaml", where={"lr": 0.1}, report=True)["cells"] == 2
    """)
    assert said.stderr.count("The latest submit was") == 1


def test_a_submit_from_python_counts_as_stale_what_was_edited_while_it_ran(lab):
    lab.write(
        "edits.py",
        """
        def run(lr: float):
            with open("edits.py", "a") as own:
                own.write("\\nEDITED = True\\n")
            return {"loss": lr}
        """,
    )
    lab.write("edits.yaml", "workload: edits.py:run\nparams: {lr: 0.1}")
    said = lab.python("import orchestrator; print(orchestrator.submit('edits.yaml')['stale'])")
    assert said.stdout.strip() == "1"


def test_reordering_renaming_and_spelling_out_defaults_rerun_nothing(lab):
    lab.write(
        "elsewhere/other.yaml",
        """
        seeds: [1, 0]  # a comment
        params: {width: 64}
        axes: {lr: [1e-2, 0.10]}
        workload: ../train.py:train
        resources: {cpu: 2}
        """,
    )
    (lab.folder / "data").rename(lab.folder / "moved")
    lab.edit("train.py", "    return", "    # A comment.\n\n    return")
    assert work(lab, "elsewhere/other.yaml", "--data", "moved") == (0, 0)


def test_a_new_parameter_with_a_default_reruns_nothing(lab):
    lab.edit("train.py", "seed: int = 0", "seed: int = 0, depth: int = 3")
    assert work(lab)[0] == 0
    assert work(lab, "grid.yaml", "--set", "depth=[3, 4]")[0] == 4


@pytest.mark.broad
def test_only_new_values_and_seeds_run(cluster_lab):
    cluster_lab.write("grid.yaml", GRID.replace("0.01]", "0.01, 1]").replace("2", "3"))
    cluster_lab.orch("submit", "grid.yaml")
    ran = {tuple(line.split()[::2]) for line in cluster_lab.lines("calls")}
    assert ran == {("0.1", "2"), ("0.01", "2"), ("1.0", "0"), ("1.0", "1"), ("1.0", "2")}


def test_a_changed_default_reruns_and_the_old_results_stay(cluster_lab):
    cluster_lab.edit("train.py", "= 64", "= 32")
    cluster_lab.orch("submit", "grid.yaml")
    assert len(cluster_lab.lines("calls")) == 4
    assert cluster_lab.export()["width"].to_list() == [32] * 4
    assert work(cluster_lab, "grid.yaml", "--set", "width=64")[0] == 0


def test_a_new_version_reruns_everything(lab):
    lab.edit("train.py", "version=1", "version=2")
    assert work(lab) == (4, 0)


@pytest.mark.parametrize("edit", [("scaling.py", "2 *", "3 *"), ("data/numbers.txt", "3", "4")])
def test_edited_code_or_data_makes_results_stale_until_accepted(lab, edit):
    lab.edit(*edit)
    assert work(lab) == (0, 4)
    assert "4 results are stale" in lab.orch("submit", "grid.yaml").stderr
    assert "stale" in lab.orch("report").stdout
    lab.orch("submit", "grid.yaml", "--accept", "stale")
    assert (work(lab), lab.lines("calls")) == ((0, 0), [])


def test_a_report_sees_an_edit_that_no_submit_has_seen(lab):
    lab.orch("submit", "grid.yaml")
    lab.edit("data/numbers.txt", "3", "4")
    assert "stale" in lab.orch("report", "grid.yaml").stdout
    assert "stale" in lab.orch("report").stdout
    lab.edit("data/numbers.txt", "4", "3")
    assert "stale" not in lab.orch("report").stdout
    lab.edit("scaling.py", "2 *", "3 *")
    assert "stale" in lab.orch("report").stdout


@pytest.mark.broad
def test_rerun_stale_redoes_only_those_and_readers_keep_the_newest(cluster_lab):
    lab = cluster_lab
    lab.edit("scaling.py", "2 *", "0 *")
    lab.orch("submit", "grid.yaml", "--where", "lr=0.1", "--rerun", "all")
    assert work(lab) == (0, 2)
    lab.orch("submit", "grid.yaml", "--rerun", "stale")
    assert (len(lab.lines("calls")), work(lab), lab.records().height) == (4, (0, 0), 8)
    assert sorted(lab.export()["error"]) == [0, 0, 1, 1]


def test_a_quick_submit_with_flags_does_not_hide_the_full_grid(lab):
    lab.orch("submit", "grid.yaml", "--set", "seeds=1")
    assert "--set seeds=1" in lab.orch("status").stdout
    assert (lab.status()["cells"], lab.status("grid")["cells"]) == (2, 2)
    assert lab.status("grid.yaml")["cells"] == 4
    assert lab.status("grid.yaml", "--where", "lr=0.1")["cells"] == 2


def test_plan_and_try_write_nothing(lab):
    shutil.rmtree(lab.folder / "results")
    assert work(lab) == (4, 0)
    assert "12.8" in lab.orch("try", "grid.yaml").stdout
    assert not (lab.folder / "results").exists()


@pytest.mark.broad
def test_results_are_read_without_the_workload_torch_or_ray(lab):
    (lab.folder / "train.py").unlink()
    lab.python("""
        import sys
        sys.modules.update(torch=None, ray=None)
        import orchestrator
        from orchestrator.cli import app
        for words in (["status"], ["report"], ["export", "-o", "out.csv"]):
            app(words, standalone_mode=False)
        assert orchestrator.load().height == 4
        assert orchestrator.load("grid", where={"lr": 0.1})["error"].to_list() == [12.8, 13.8]
        assert orchestrator.summarize("grid")["n"].to_list() == [2, 2]
    """)
    assert (lab.folder / "grid.html").exists() and len(lab.lines("out.csv")) == 5


def test_a_damaged_part_is_set_aside_and_its_cells_run_again(cluster_lab):
    part = max((cluster_lab.folder / "results/records").iterdir(), key=lambda p: p.stat().st_size)
    part.write_bytes(part.read_bytes()[:-9])
    assert part.name in cluster_lab.orch("submit", "grid.yaml").stderr
    assert cluster_lab.records().height == 4
    assert len(list((cluster_lab.folder / "results/damaged").iterdir())) == 1


def test_a_store_of_a_newer_format_is_refused_untouched(lab):
    lab.write("results/store.json", '{"format": 99}')
    before = {p: p.stat().st_mtime_ns for p in (lab.folder / "results").rglob("*")}
    for words in (["submit", "grid.yaml"], ["status"]):
        assert "format 99" in lab.orch(*words, code=2).stderr
    assert before == {p: p.stat().st_mtime_ns for p in (lab.folder / "results").rglob("*")}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["status", "gird"], 'did you mean "grid"'),
        (["submit", "missing.yaml"], "missing.yaml"),
        (["submit", "grid.yaml", "--set", "lrr=1"], "lr"),
        (["submit", "grid.yaml", "--detach"], "--address"),
        (["submit", "grid.yaml", "--address", "ray://127.0.0.1:1"], "http://HEAD:8265"),
        (["status", "--store", "nowhere"], "no grid yet"),
        (["status", "--store", "gs://bucket"], "s3://"),
        (["export", "-o", "out.xlsx"], ".csv"),
        (["report", "-o", "grid.yaml"], ".html"),
        (["logs", "--trial", "zzz"], "zzz"),
    ],
)
def test_a_wrong_command_exits_2_and_names_the_cause(lab, words, message):
    assert message in lab.orch(*words, code=2).stderr

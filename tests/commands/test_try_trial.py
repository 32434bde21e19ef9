"""`orch try`, which runs a trial as a worker would, without a Ray."""

import re
from pathlib import Path

import pytest

READS_DATA = """
import os, pathlib

def train():
    pathlib.Path("model").write_text("kept")
    words = pathlib.Path("data/words").read_text().split()
    return {"n": {"words": [len(words)]}, "ranks": sum(map(os.environ.__contains__, SLURM))}

SLURM = ["SLURM_JOB_ID", "SLURM_PROCID", "SLURM_NTASKS"]
if __name__ == "__main__":
    import json
    print(json.dumps(train()), file=open(os.environ["ORCH_METRICS"], "a"))
"""


@pytest.mark.parametrize("runs", ["command: python train.py", "workload: train.py:train"])
def test_a_trial_in_its_own_folder_gets_its_inputs_and_is_no_slurm_task(lab, runs):
    lab.write("train.py", READS_DATA)
    words = lab.write("data/words", "a b c")
    lab.write("grid.yaml", f"{runs}\nworkdir: trial\ninputs: [data/words, data]")
    lab.environment |= dict.fromkeys(["SLURM_JOB_ID", "SLURM_PROCID", "SLURM_NTASKS"], "2")
    lab.environment["TMPDIR"] = str(lab.folder)
    tried = lab.orch("try", "grid.yaml")
    assert tried.stdout.split() == ["n.words.0", "ranks", "3", "1"]
    folder = Path(re.search("Its files are in (.*)", tried.stderr)[1])
    assert [path.name for path in folder.iterdir()] == ["model"] and words.read_text() == "a b c"


@pytest.mark.parametrize(
    "runs", ["command: python train.py\nmetrics: {json: out.json}", "workload: train.py:train"]
)
def test_an_input_above_the_grid_is_linked_within_the_trials_folder(lab, runs):
    lab.write("data/n", "3")
    lab.write(
        "code/train.py",
        """
        import json, pathlib

        def train():
            result = {"n": int(pathlib.Path("../data/n").read_text())}
            pathlib.Path("out.json").write_text(json.dumps(result))
            return result

        if __name__ == "__main__":
            train()
        """,
    )
    lab.write("code/grid.yaml", f"{runs}\nworkdir: trial\ninputs: ../data")
    lab.environment["TMPDIR"] = str(lab.folder)
    assert lab.orch("try", "code/grid.yaml").stdout.split() == ["n", "3"]
    [folder] = lab.folder.glob("orch-try-*")
    assert sorted(folder.rglob("*")) == [folder / "code", folder / "code/out.json"]


@pytest.mark.parametrize(
    ("inputs", "message"), [("date", "date does not exist"), ("a/../..", "a relative path such")]
)
def test_an_input_that_cannot_be_linked_is_named(lab, inputs, message):
    lab.write("grid.yaml", f"command: echo\nworkdir: trial\ninputs: {inputs}")
    process = lab.start("try", "grid.yaml")
    assert message in process.communicate()[1] and process.returncode


def test_it_names_what_was_asked_for_and_no_step_where_none_was_logged(lab):
    lab.write("train.py", "def train(N, lr): return {'loss': N}")
    lab.write("grid.yaml", "workload: train.py:train\naxes: {N: [40, 80], lr: [1, 2]}")
    tried = lab.orch("try", "grid.yaml", "--where", "N=80")
    assert "Trying grid --where N=80: lr=1 seed=0" in tried.stderr and "step" not in tried.stderr
    assert tried.stdout.split() == ["loss", "80"]


@pytest.mark.parametrize(
    ("grid", "meant"),
    [("grid.yml", '"grid.yaml"?'), ("grid", '"grid.yaml"?'), ("grid.yaml", '"train.py"?')],
)
def test_a_mistyped_grid_or_script_is_answered_with_the_file_that_is_there(lab, grid, meant):
    lab.write("train.py", "")
    lab.write("grid.yaml", "command: python trian.py")
    assert f"did you mean {meant}" in lab.start("try", grid).communicate()[1]


def test_it_prints_the_command_and_says_which_step_the_numbers_are_from(lab):
    lab.write("train.py", "for n, acc in enumerate([0.5, 0.9, 0.6]): print(n, acc)\nprint('t 6')")
    lab.write(
        "grid.yaml",
        r"""
        command: python train.py {--layers}
        params: {layers: [64, 32]}
        metrics: [{stdout: '^(?P<epoch>\d) (?P<acc>\S+)'}, {stdout: 't (?P<test>\S+)'}]
        select: {max: acc}
        """,
    )
    tried = lab.orch("try", "grid.yaml")
    assert tried.stdout.split()[-6:] == ["epoch", "acc", "test", "1", "0.9", "6"]
    assert "python train.py --layers 64 32" in tried.stderr and "ORCH_SEED=0" in tried.stderr
    assert "max:acc selects: epoch, acc at step 1; test with no step" in tried.stderr

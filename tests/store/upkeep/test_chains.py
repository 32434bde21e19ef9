import zipfile

import pytest

from orchestrator.errors import InputError


@pytest.mark.slow
def test_rm_gc_merge_and_bundle_keep_a_chain_whole(cluster_lab):
    lab = cluster_lab
    lab.write(
        "first/train.py", "def train(trial, width=1):\n    trial.keep(width)\n    return {'x': 1}"
    )
    lab.write("first/train.yaml", "workload: train.py:train\naxes: {width: [1, 2]}")
    lab.write("score.sh", "echo y $1")
    lab.write(
        "later/score.yaml",
        """
        needs: {base: ../first/train.yaml}
        command: sh score.sh {base.width}
        workdir: ..
        metrics: {stdout: 'y (?P<y>.+)'}
        """,
    )
    lab.orch("submit", "later/score.yaml")
    with pytest.raises(InputError, match='"score" needs "train"'):
        lab.read("rm", "train", "--yes")
    assert "use them: 1 result" in lab.read("rm", "train", "--where", "width=1", "--yes")

    lab.read("bundle", "score", "--files")
    with zipfile.ZipFile(lab.folder / "score.zip") as archive:
        assert {"first/train.yaml", "first/train.py", "score.sh"} < set(archive.namelist())
    lab.write("train.yaml", "command: echo")
    lab.orch("submit", "train.yaml", "--store", "other")
    lab.read("merge", "score.zip", "--store", "other", "--trust", "--yes")
    assert "nothing to free" in lab.read("gc", "--store", "other")
    status = lab.status("score", "--store", "other")
    assert (status["done"], status["stale"]) == (2, 0)
    assert lab.export("score", "--store", "other")["y"].to_list() == [1, 2]

    lab.edit("first/train.yaml", "[1, 2]", "[2]")
    lab.orch("submit", "first/train.yaml")
    lab.read("gc", "--yes")
    assert (lab.records().height, len(list(lab.folder.glob("results/models/*")))) == (4, 2)

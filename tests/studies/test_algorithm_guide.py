"""The guide's files and commands, with stand-ins for PACS, DomainBed and the trained weights."""

import json
import re
import shutil

import pytest

from tests import manual, standins
from tests.workloads.domainbed.test_adapter import FILES
from workloads.datasets.builtin.trees import Pacs

GUIDE = "docs/algorithms.md"
SHRUNK = {
    "timm/resnet18.tv_in1k": "mlp",
    "size: 64": "size: 8",
    "per_domain: 200, ": "",
    "steps: 48": "steps: 24",
    "eval_every: 12": "eval_every: 3",
    "seeds: 3": "seeds: 1",
    "[erm, ": '[erm, "domainbed:Plain", ',
}


@pytest.mark.slow
def test_the_guide_gives_a_table_and_a_model_and_a_later_target_is_right_or_left_out(cluster_lab):
    lab = cluster_lab
    root = standins.tree(lab.folder / "data/PACS", Pacs.domains)
    for name, content in (FILES | manual.files(GUIDE)).items():
        lab.write(name, content)
    for old, new in SHRUNK.items():
        lab.edit("paper.yaml", old, new)
    for words in manual.commands(*manual.blocks(GUIDE, "sh")):
        lab.orch(*words)
    table = (lab.folder / "table.tex").read_text()
    assert all(name in table for name in ("swad", "domainbed:Plain", "my.py:VREx"))

    cell = ("--where", "algorithm=my.py:VREx", "--where", "target=sketch")
    file = json.loads(lab.read("show", "paper", "--json", *cell))["model"]
    shutil.copy(root / "sketch/dog/000.png", lab.folder / "dog.jpg")
    (loading,) = manual.blocks("docs/classify.md#kept-models", "python")
    printed = lab.python(loading.replace("results/models/FILE.pkl", file)).stdout
    assert re.fullmatch(r"\d+ \['(cat|dog)'\]\n", printed)

    lab.edit("my.py", "losses.var()", "losses.std()")
    assert lab.status()["stale"] == lab.status("paper", *cell[:2])["stale"] == 2
    lab.edit("my.py", "losses.std()", "losses.var()")

    lab.orch("submit", "paper.yaml", "--set", "M=1")
    export = ("export", "paper", "-o", "later.csv")
    assert "not kept" not in lab.orch(*export).stderr
    assert "not kept" in lab.orch(*export, "--select", "oracle_step").stderr

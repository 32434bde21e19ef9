import contextlib

from orchestrator.cli import app
from tests.manual import blocks, commands, files

PAGE = "docs/guides/coming-from.md"


def test_each_grid_has_as_many_cells_as_the_sweep_beside_it(project):
    grids = files(PAGE)
    project.write("train.py", "def train(trial, lr: float, width: int): 0")
    translated = project.error(grids.pop("wandb.yaml") + "# workload:").split("\n\n")[1]
    assert project.params(translated) == project.params(grids["sweep.yaml"])
    counts = {name: len(project.ids(text)) for name, text in grids.items()}
    assert counts == {"hydra.yaml": 12, "sweep.yaml": 20, "tune.yaml": 40, "pacs.yaml": 480}


def test_the_grid_with_domainbeds_protocol_is_copied(tmp_path):
    [words] = commands("".join(blocks(f"{PAGE}#domainbed", "sh")))
    with contextlib.chdir(tmp_path):
        app(words, standalone_mode=False)
    assert "split: domainbed" in (tmp_path / "mine.yaml").read_text()

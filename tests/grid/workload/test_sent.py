import functools
import textwrap

import pytest

from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.writer import grid_text
from orchestrator.grid.workload.loading import load_workload
from orchestrator.grid.workload.sent.contents import Contents
from orchestrator.grid.workload.sent.packing import as_workload
from workloads.fld import fld

CELL = """
import dataclasses, functools, numpy as np, pydantic, torch

EPOCHS, NAMES, UNUSED = 10, {"a", "b", "c"}, 11
ARRAY, TENSOR = np.arange(12), torch.arange(13).bfloat16()

class Config(pydantic.BaseModel):
    width: int = 14

@dataclasses.dataclass
class Base:
    depth: int = 15

class Net(Base):
    @property
    def size(self):
        return super().depth + 18

@functools.cache
def load():
    return sorted(NAMES, reverse=False)

@torch.no_grad()
def score(x=17):
    return [x + EPOCHS for _ in load()]

def train(config: "Config"):
    return Net().size + score() + ARRAY + TENSOR
"""


def fingerprint(cell):
    scope = {"__name__": "__main__"}
    exec(textwrap.dedent(cell), scope)
    return Contents(scope["train"], "train").fingerprint


def test_a_fingerprint_follows_all_that_the_function_uses_and_nothing_else():
    first = fingerprint(CELL)
    for old in ("10", "12", "13", "14", "15", "18", "17", '"c"', "False"):
        assert fingerprint(CELL.replace(old, "1")) != first, old
    assert fingerprint(CELL.replace("reverse=", "key=")) != first
    remarked = CELL.replace("\n    return", "\n    'Doc.'\n\n    # Why.\n    return")
    for same in (
        CELL,
        "\n" + remarked,
        CELL.replace("11", "1"),
        CELL.replace('"a", "b"', '"b", "a"'),
    ):
        assert fingerprint(same) == first


def test_a_function_in_a_file_has_the_cells_that_a_grid_file_gives_it(project):
    project.expand()
    grid = project.folder / "mine.yaml"
    assert as_workload(project.workload.function, grid) == "train.py:train"
    assert as_workload(fld, grid) == "fld"
    assert not (project.folder / ".orch").exists()


@pytest.mark.parametrize("name", ["one", "grid two.é"])
def test_a_partial_or_a_closure_shares_no_cell_with_that_of_another_grid(project, name):
    path = project.folder / f"{name}.yaml"
    text = grid_text({"workload": as_workload(functools.partial(fld, N=8), path)})
    assert load_workload(read_grid(path, text=text)).name == f"{name}:fld"


def test_python_values_give_the_cells_of_the_same_grid_typed_by_hand(project):
    import numpy as np

    axes = {"lr": np.array([1e-5, np.inf]), "N": range(2), "tag": ("no", "010", "a: b # c")}
    text = grid_text({"workload": "train.py:train", "axes": axes, "params": {"fast": np.True_}})
    typed = "axes: {lr: [1e-5, .inf], N: [0, 1], tag: [no, 010, 'a: b # c']}\nparams: {fast: yes}"
    assert project.ids(text) == project.ids(typed)

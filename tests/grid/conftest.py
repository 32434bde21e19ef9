import json
import sys
import textwrap

import pytest

from orchestrator.description import PARAM, param_names
from orchestrator.errors import InputError
from orchestrator.grid.cells.checks.data_checks import inspect_cells
from orchestrator.grid.cells.expansion import expand
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.trial import Trial

TRAIN = """
from typing import Literal

def train(
    lr: float = 0.1,
    N: int = 8,
    algorithm: Literal["erm", "coral"] = "erm",
    sources: list[float | str] = [],
    target: float | str = 0,
    tag: str = "",
    fast: bool = False,
    seed: int = 0,
):
    return {"error": lr}
"""


class Project:
    """A user's folder, with train.py and grid.yaml."""

    def __init__(self, folder):
        self.folder = folder
        self.write("train.py", TRAIN)

    def write(self, name, text):
        file = self.folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(textwrap.dedent(text).lstrip("\n").encode())
        return file

    def expand(self, text="", *sets, where=(), noted=None, totals=None):
        """A grid that names no workload gets train.py's, on its last line."""
        text = textwrap.dedent(text).lstrip("\n")
        if "workload:" not in text and "command:" not in text:
            text += "\nworkload: train.py:train\n"
        self.grid = read_grid(self.write("grid.yaml", text), sets, where)
        self.workload = load_workload(self.grid)
        return expand(self.grid, self.workload, noted or {}, self.folder / "data", totals)

    def inspect(self, text=""):
        return inspect_cells(self.expand(text), self.grid, self.workload, self.folder / "data")

    def ids(self, *arguments, **flags):
        return self.expand(*arguments, **flags).cells["cell"].to_list()

    def params(self, *arguments, **flags):
        cells = self.expand(*arguments, **flags).cells
        return [
            {n: json.loads(row[PARAM + n]) for n in param_names(cells) if row[PARAM + n]}
            for row in cells.iter_rows(named=True)
        ]

    def values(self, name, *arguments, **flags):
        return [params.get(name) for params in self.params(*arguments, **flags)]

    def error(self, *arguments, **flags):
        with pytest.raises(InputError) as caught:
            self.expand(*arguments, **flags)
        return str(caught.value)

    def run(self, text="", seed=0):
        """What the first cell's trial logs."""
        params, trial = self.params(text)[0], Trial(seed=seed)
        self.workload.call(params, trial)
        return {key.name: value for key, value in trial.values.items()}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Project(tmp_path)

"""Grids that are given from Python, in scripts and in a real Jupyter kernel."""

import json
import re
import sys
from pathlib import Path

import nbformat
import pytest

GUIDE = Path(__file__).parents[2] / "docs/guides/notebook.md"

SCRIPT = """
from __future__ import annotations
import dataclasses, enum, functools, sys
from typing import Literal
import numpy as np
import orchestrator

sys.path.append("../library")
import scaling

TABLE = np.arange(3.0)


class Kind(enum.Enum):
    A = "a"


@dataclasses.dataclass(frozen=True)
class Optim:
    lr: float = 0.1


@functools.cache
def factorial(n):
    return n * factorial(n - 1) if n else 1


def train(trial, optim: Optim = Optim(), kind: Kind = Kind.A, n: Literal[2, 3] = 3):
    import lazy

    trial.keep(optim)
    if n == 2:
        raise ValueError("two")
    return {"x": scaling.scale(optim.lr) + TABLE.sum() + factorial(n) + lazy.ONE, "kind": kind.name}


def plot():
    return 0


counts = orchestrator.submit("grid.yaml", workers=1, keep_models=True)
print(counts["done"], counts["failed"], counts["stale"], *orchestrator.load("grid")["x"])
"""


@pytest.mark.slow
def test_a_scripts_function_runs_on_a_cluster_with_all_that_it_uses(cluster_lab):
    lab = cluster_lab
    lab.write("library/scaling.py", "def scale(x): return 10 * x")
    lab.write("study/lazy.py", "ONE = 1")
    lab.write("study/main.py", SCRIPT)
    lab.write("study/grid.yaml", "workload: __main__:train\ncases: [{optim.lr: 2}, {n: 2}]")
    lab.folder /= "study"

    def run():
        return lab.finish(lab.start("main.py", command=[sys.executable])).stdout.split()

    assert run() == ["1", "1", "0", "30.0"]
    assert 'raise ValueError("two")' in lab.read("logs", "--failed")
    assert lab.records()["workload"].to_list() == ["main:train"]
    lab.edit("../library/scaling.py", "10 * x", "10*x  # The same.")
    lab.edit("main.py", "return 0", "return 1")
    lab.edit("main.py", "    import lazy", '    """Trains."""\n    # Late.\n    import lazy')
    lab.edit("main.py", "workers=1", "where={'n': 3}")
    assert run() == ["1", "0", "0", "30.0"]
    assert "30" in lab.orch("try", "grid").stdout
    lab.edit("lazy.py", "1", "2")
    assert lab.status()["stale"] == 1


@pytest.mark.slow
def test_the_notebook_guide_runs_in_jupyter_from_function_to_figure(lab):
    cells = re.findall(r"```python\n(.*?)```", GUIDE.read_text(), re.S)
    cells.append("EPOCHS = 30\norchestrator.submit(train, axes={'lr': [0.1]})['stale']")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbformat.write(notebook, lab.folder / "study.ipynb")
    lab.python("""
        import json, nbclient, nbformat

        class Client(nbclient.NotebookClient):
            def process_message(self, message, *rest):
                with open("updates", "a") as updates:
                    if message["msg_type"] == "update_display_data":
                        print(message["content"]["data"]["text/html"], file=updates)
                return super().process_message(message, *rest)

        notebook = nbformat.read("study.ipynb", 4)
        Client(notebook, kernel_name="python3", startup_timeout=300).execute()
        nbformat.write(notebook, "study.ipynb")
    """)
    ran = json.loads((lab.folder / "study.ipynb").read_text())["cells"]
    shown = [output.get("data", {}) for cell in ran for output in cell["outputs"]]
    [figure] = filter(None, (each.get("application/vnd.plotly.v1+json") for each in shown))
    assert "loss" in json.dumps(figure["layout"]) and figure["data"]
    assert any(re.match(r'<progress max="9".* \d/9 trials', line) for line in lab.lines("updates"))
    assert shown[-1]["text/plain"] == ["1"]
    assert "ipywidgets" not in json.dumps(ran)
    assert lab.status("lr")["done"] == 9


def test_what_cannot_be_sent_or_said_is_refused_by_name_before_ray_starts(lab):
    said = lab.python("""
        import sys, threading, orchestrator

        LOCK, BIG = threading.Lock(), bytes(65_000_000)
        def helper(): return LOCK
        def locks(lr=1): return helper()
        def big(lr=1): return len(BIG)
        def fine(lr: float = 1): return 1

        for grid, more in [
            (locks, {}),
            (big, {}),
            (lambda lr: 1, {}),
            (fine, {"axes": {"lr": [helper]}}),
            (fine, {"axes": {"lrr": [1]}, "sedes": 2}),
            (fine, {"name": "a/b"}),
            ({"command": "true"}, {}),
            ({"workload": "__main__:absent"}, {}),
            ("grid.yaml", {"lr": 1}),
        ]:
            try:
                orchestrator.submit(grid, **more)
            except orchestrator.InputError as error:
                print(error)
        assert "ray" not in sys.modules
    """).stdout
    for message in (
        '"LOCK", which "helper" uses, cannot be sent to a worker',
        'Load "BIG" in a function',
        "axes.lr: helper cannot stand in a grid",
        'the grid "fine": unknown key "sedes"; did you mean "seeds"',
        'the grid "fine": unknown parameter "lrr"',
        '"a/b" cannot name a grid',
        'has defined no function "absent"',
        "For a parameter, use `set`",
    ):
        assert message in said
    assert said.count("this grid needs a name") == 2
    assert not (lab.folder / "results").exists()
    lab.write("other.yaml", "workload: __main__:fine")
    assert "orchestrator.submit" in lab.orch("plan", "other.yaml", code=2).stderr

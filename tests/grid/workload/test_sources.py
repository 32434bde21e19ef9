from pathlib import Path

import pytest

import workloads
from orchestrator.grid.workload.revisions import declared_for
from orchestrator.grid.workload.sources import imported_names, source_files


def test_lazy_and_relative_imports_are_followed_but_no_library(project):
    start = project.write("train.py", "import json, orchestrator\ndef f():\n  from lab import a")
    used = [
        project.write("lab/__init__.py", ""),
        project.write("lab/a.py", "from .deep.b import c"),
        project.write("lab/deep/b.py", "from .. import a\nimport numpy.linalg"),
    ]
    project.write("lab/unused.py", "import torch")
    project.write(".venv/lib/site-packages/numpy/__init__.py", "")
    assert set(source_files([start], project.folder)) == {start, *used}
    assert imported_names([start], project.folder) == {"json", "orchestrator", "lab", "numpy"}


def test_an_installed_workload_covers_its_own_package_alone(project):
    start = project.write("site-packages/lab/__init__.py", "import lab.part, other")
    part = project.write("site-packages/lab/part.py", "")
    project.write("site-packages/other.py", "")
    assert set(source_files([start], project.folder)) == {start, part}


def test_a_file_that_a_value_names_is_part_of_the_code(project):
    text = "axes: {tag: [plain, 'mine.py:Mine']}"
    assert 'grid.yaml:1: tag: unknown file beside the grid "mine.py"' in project.error(text)
    assert project.write("mine.py", "Mine = 1") in project.expand(text).files


@pytest.mark.parametrize(
    ("workload", "first"),
    [
        ("classify", "8999c3d8f24cda30"),
        ("divergence", "ada497f699b7d2b6"),
        ("fld", "4792acd32d676409"),
        ("bernoulli", "f7318106671d0dcf"),
    ],
)
def test_an_unrevised_built_in_has_the_first_releases_fingerprint(workload, first):
    own = Path(workloads.__file__).resolve().with_name(f"{workload}.py")
    assert declared_for([own]).fingerprint([]) == first


def test_declared_revisions_stand_for_the_source_and_touch_only_their_cells(project):
    declared = '["lab.py"]\npackages = {fork = "fork.methods"}\n'
    project.write("package/orch-revisions.toml", declared)
    lab = project.write("package/lab.py", "def f(tag, optim={'lr': 1}): return 1")
    project.write("fork/__init__.py", "")
    project.write("fork/methods.py", "A = 1")
    text = "workload: package/lab.py:f\naxes: {optim.lr: [1, 2], tag: [a, 'fork:A']}"
    codes = [project.expand(text).cells["code"]]

    def changed(name, content):
        project.write(name, content)
        codes.append(project.expand(text).cells["code"])
        return (codes[-1] != codes[-2]).to_list()

    assert changed(lab, lab.read_text() + "0") == [False] * 4
    assert project.folder / "fork/methods.py" in project.expand(text).files
    declared += '[["lab.py".revisions]]\nname = "one"\nwhere = {optim.lr = 2, tag = ["a", "b"]}\n'
    assert changed("package/orch-revisions.toml", declared) == [False, False, True, False]
    declared += '[["lab.py".revisions]]\nname = "all"\n'
    assert changed("package/orch-revisions.toml", declared) == [True] * 4
    project.write("package/orch-revisions.toml", declared + "wher = {}")
    assert "'wher'" in project.error(text)

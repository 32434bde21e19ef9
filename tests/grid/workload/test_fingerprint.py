from pathlib import Path

import pytest

import workloads
from orchestrator.grid.workload.fingerprint import (
    code_fingerprint,
    fingerprint_with,
    imported_names,
    source_files,
)

CODE = 'def f(x, *, y=1):\n    return f"{x:>{y}} a" + "b"\nclass A: pass\n'


def fingerprint(project, code, name="train.py"):
    return code_fingerprint([project.write(name, code)], project.folder)


def test_comments_docstrings_and_layout_do_not_count(project):
    other = '"""Doc."""\ndef f(x,*,y = 1):  # why\n  "Doc."\n  return (f"{x:>{y}} a"\n + \'b\')\n'
    assert fingerprint(project, other + "class A:\n  pass") == fingerprint(project, CODE)
    assert fingerprint(project, CODE.replace("y=1", "y=1.0")) != fingerprint(project, CODE)


def test_every_version_of_python_gives_one_fingerprint(project):
    assert fingerprint(project, CODE) == "7823f5a9984bf7cf"


def test_other_scripts_count_by_their_bytes(project):
    assert fingerprint(project, "a", "run.sh") != fingerprint(project, "a ", "run.sh")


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


def test_a_named_file_counts_for_the_cells_that_name_it(project):
    text = "axes: {tag: [plain, 'mine.py:Mine']}"
    assert 'grid.yaml:1: tag: unknown file beside the grid "mine.py"' in project.error(text)
    file = project.write("mine.py", "Mine = 1")
    before = project.expand(text).cells["code"]
    project.write("mine.py", "Mine = 2")
    after = project.expand(text)
    assert (after.cells["code"] == before).to_list() == [True, False]
    assert file in after.files


@pytest.mark.parametrize(
    ("path", "read", "unread"),
    [
        ("conf", "conf/model/small.yaml", "other.yaml"),
        (".", "config.yaml", "outputs/1/.hydra/config.yaml"),
    ],
)
def test_the_configuration_of_a_hydra_script_counts(project, path, read, unread):
    project.write("app.py", f'@hydra.main(config_path="{path}", config_name="config")\ndef f(): 0')

    def code_after(file, text):
        project.write(file, text)
        return project.expand("command: python app.py").description.workload.code

    first = code_after(read, "lr: 1")
    assert first == code_after(unread, "lr: 1") != code_after(read, "lr: 2")


@pytest.mark.parametrize(
    ("workload", "named", "first"),
    [
        ("classify", [], "8999c3d8f24cda30"),
        ("classify", ["mine.py"], "51853c6cbb27d220"),
        ("divergence", [], "ada497f699b7d2b6"),
        ("fld", [], "4792acd32d676409"),
        ("bernoulli", [], "f7318106671d0dcf"),
    ],
)
def test_an_unrevised_built_in_has_the_first_releases_fingerprint(project, workload, named, first):
    own = Path(workloads.__file__).resolve().with_name(f"{workload}.py")
    files = [project.write(name, "from workloads.models.mlp import mlp\n") for name in named]
    for folder in (project.folder, own.parents[1]):
        assert fingerprint_with([own, *files], folder, []) == first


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
    assert changed("fork/methods.py", "A = 2") == [False, True, False, True]
    declared += '[["lab.py".revisions]]\nname = "one"\nwhere = {optim.lr = 2, tag = ["a", "b"]}\n'
    assert changed("package/orch-revisions.toml", declared) == [False, False, True, False]
    declared += '[["lab.py".revisions]]\nname = "all"\n'
    assert changed("package/orch-revisions.toml", declared) == [True] * 4
    project.write("package/orch-revisions.toml", declared + "wher = {}")
    assert "'wher'" in project.error(text)

import pytest

from orchestrator.grid.workload.fingerprint import code_fingerprint, imported_names, source_files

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

import json
import os
import shutil
import time
from unittest import mock

import pytest

from orchestrator.dependencies import digests
from orchestrator.dependencies.digests import content_digest, file_digest
from orchestrator.dependencies.file_cache import recall, remember
from orchestrator.dependencies.patterns import Track, anchored, signature
from orchestrator.dependencies.project import Project
from orchestrator.dependencies.record import Dependencies, Read
from orchestrator.errors import InputError
from orchestrator.grid.file.reader import read_grid

PYTHON = 'def f(x, *, y=1):\n    return f"{x:>{y}} a" + "b"\nclass A: pass\n'
RELAID = '"""Doc."""\ndef f(x,*,y = 1):  # why\n  "Doc."\n  return (f"{x:>{y}} a"\n + \'b\')\n'


def notebook(code, **rest):
    return json.dumps({"cells": [{"cell_type": "code", "source": [code], **rest}]})


@pytest.mark.parametrize(
    ("name", "one", "other", "is_same"),
    [
        ("a.py", PYTHON, RELAID + "class A:\n  pass", True),
        ("a.py", PYTHON, "\ufeff" + PYTHON.replace("\n", "\r\n"), True),
        ("a.py", PYTHON, PYTHON.replace("y=1", "y=1.0"), False),
        ("a.py", "'--lr 1'\nimport docopt", "'--lr 2'\nimport docopt", False),
        ("a.py", "def (", "def  (", False),
        ("a.yaml", "a: {b: [1, x]}", "# Why.\n---\na:\n  b:  # so\n  - 1\n  - 'x'\n\n", True),
        ("a.yaml", "a: 1\nb: 2\n", "\ufeffa: 1\r\nb: 2\r\n", True),
        ("a.yaml", "a: 1", "a: '1'", False),
        ("a.yaml", "a: no", "a: 'no'", False),
        ("a.yaml", "a: 'x # y'", "a: 'x # z'", False),
        ("a.yaml", "a: 1\nb: 2", "b: 2\na: 1", False),
        ("a.yaml", "a: !one x", "a: !other x", False),
        ("a.yaml", "a: 1", "# @package _global_\na: 1", False),
        ("a.yaml", "a: [", "a:  [", False),
        ("a.json", '{"a": [1]}', '{\n "a": [\n  1\n ]\n}', True),
        ("a.json", '{"a": 1}', '{"a": 1.0}', False),
        ("a.toml", "a = 1", "a=1  # so", True),
        ("a.ipynb", notebook("a = 1"), notebook("a=1", outputs=["1"]), True),
        ("a.ipynb", notebook("a = 1"), notebook("a = 2"), False),
        ("run.sh", "a", "a ", False),
    ],
)
def test_a_digest_follows_what_a_file_means(name, one, other, is_same):
    assert (content_digest(name, one.encode()) == content_digest(name, other.encode())) == is_same


def test_stored_digests_are_the_same_in_every_release_and_python():
    texts = {"a.py": PYTHON, "a.yaml": "a: [1, 'é']", "a.json": "[1]", "a.toml": "a=1", "a": "1"}
    assert [content_digest(name, text.encode()) for name, text in texts.items()] == [
        "7823f5a9984bf7cf",
        "2e04c41f6399a01f",
        "d904f97e24baef89",
        "79d2035930470559",
        "f6fc42039fba3776",
    ]


def test_large_data_is_read_once_and_any_edit_of_it_is_seen(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "SETTLED_NANOSECONDS", 0)
    (file := tmp_path / "a").write_bytes(bytes(2 << 20))
    first = file_digest(str(file))
    assert file_digest(str(shutil.copyfile(file, tmp_path / "copy"))) == first
    with mock.patch.object(digests, "_read_digest") as read:
        assert file_digest(str(file)) == first and not read.called
    time.sleep(0.02)
    with file.open("r+b") as opened:
        os.pwrite(opened.fileno(), b"1", 1_234_567)
    assert file_digest(str(file)) != first


def test_data_that_is_too_large_to_read_is_known_by_its_times(tmp_path):
    with (file := tmp_path / "a").open("wb") as opened:
        opened.truncate(digests.WHOLE_BYTES + 1)
    os.utime(file, (5, 5))
    record = Dependencies({"b": Read(file_digest(str(file)))})
    file = file.rename(tmp_path / "b")
    assert Project(tmp_path, None, []).changes(record) == []
    with file.open("r+b") as opened:
        os.pwrite(opened.fileno(), b"1", 1_234_567)
    [change] = Project(tmp_path, None, []).changes(record)
    assert "too large to compare" in change.what


def test_the_cache_forgets_a_file_that_has_long_been_gone(tmp_path, monkeypatch):
    monkeypatch.setenv("ORCH_CACHE", str(tmp_path))
    there, gone, elsewhere = __file__, f"{tmp_path}/gone", f"{tmp_path}/elsewhere"
    for path in (there, gone, elsewhere):
        remember(path, "x", 1)
    for entry in tmp_path.glob("files/*"):
        os.utime(entry, (0, 0))
    recall(elsewhere, "x")
    remember(there, "y", 1)
    assert [recall(path, "x") for path in (there, gone, elsewhere)] == [1, None, 1]


def test_patterns_match_as_globs_do_and_spare_hidden_files_and_stores(lab):
    folder = lab.folder / "é [1]"
    names = [
        "a.csv",
        "d/b.csv",
        "d/e/c.csv",
        "d/e/c.txt",
        "d/.f.csv",
        "d/s/store.json",
        "d/s/records/g.csv",
    ]
    for name in names:
        lab.write(folder / name, "1")
    (folder / "d/e/loop").symlink_to(folder / "d/e/loop")

    def matching(pattern, *others):
        found = Track(others, folder).matching(anchored(pattern, folder))
        return [path.removeprefix(f"{folder}/") for path in found]

    assert matching("*.csv") == matching("a.csv") == matching("[!b].cs?") == ["a.csv"]
    assert matching("*/*.csv") == ["d/b.csv"]
    assert matching("**/*.csv") == names[:3]
    assert matching("d") == matching("d/**") == names[1:4]
    assert matching("d", "!d/e") == matching("d", "!**/c.*") == ["d/b.csv"]


@pytest.mark.parametrize("most", [digests.PARSED_FILES, 2])
def test_a_signature_sees_files_come_go_and_change(lab, monkeypatch, most):
    monkeypatch.setattr(digests, "PARSED_FILES", most)
    monkeypatch.setattr(digests, "QUICK_FILES", most)

    def now(folder):
        pattern = anchored(f"{folder}/**/*.png", lab.folder)
        return signature(pattern, Track([], lab.folder).matching(pattern))

    for name in ("one/a/1.png", "one/a/2.png", "one/b/1.png"):
        lab.write(name, name)
    seen = [now("one")]
    (lab.folder / "one").rename(lab.folder / "moved")
    lab.write("moved/notes.txt", "1")
    assert (now("moved"), now("one")) == (seen[0], None)
    lab.write("moved/b/2.png", "new")
    seen.append(now("moved"))
    lab.write("moved/b/2.png", "old")
    seen.append(now("moved"))
    (lab.folder / "moved/b/2.png").rename(lab.folder / "moved/a/3.png")
    assert len({*seen, now("moved")}) == 4


@pytest.mark.parametrize("track", ["[!a.yaml ]", "[*.csv]", "a, b", "a/{b,c}", "a\\b", "“!a”"])
def test_a_mistyped_pattern_is_refused_with_advice(lab, track):
    try:
        mistakes = read_grid(lab.write("grid.yaml", f"command: train\ntrack: {track}")).mistakes
    except InputError as error:
        mistakes = error
    assert "quotes" in str(mistakes)

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from tests import standins
from workloads.datasets import Sample, Selection, check, find, fingerprint
from workloads.datasets.storage.decoding import UnreadableImage
from workloads.datasets.tensors import Loader

MINE = Selection("folder:mine", ("a",), classes=("cat", "dog"), size=8)

# Says when it is inside the build, and stays there until it reads a line.
BUILDER = """
import sys
from workloads.datasets.storage import cache

def build(file):
    file.write_text("half")
    print("building", flush=True)
    sys.stdin.readline()
    file.write_text(sys.argv[1])

print("started", flush=True)
print(cache.entry("entry", build).read_text())
"""


@pytest.fixture
def mine(tmp_path):
    return standins.tree(tmp_path / "data/mine", classes=("cat", "dog", "owl"), per_class=5)


def builder(name):
    pipe = subprocess.PIPE
    process = subprocess.Popen([sys.executable, "-c", BUILDER, name], stdin=pipe, stdout=pipe)
    assert process.stdout.readline() == b"started\n"
    return process


def finish(process):
    with process:
        process.stdin.close()
        return process.stdout.read().split()


def test_two_processes_that_need_one_entry_build_it_once():
    first = builder("first")
    assert first.stdout.readline() == b"building\n"
    second = builder("second")
    assert finish(first) == finish(second) == [b"first"]


def test_a_killed_build_leaves_nothing_that_looks_whole(cache):
    with builder("killed") as killed:
        assert killed.stdout.readline() == b"building\n"
        killed.kill()
    assert not (cache / "entry").exists()
    assert finish(builder("next")) == [b"building", b"next"]
    assert not list(cache.glob("*.part"))


def test_only_the_classes_and_domains_in_use_are_decoded_and_only_by_a_trial(mine, cache):
    check(MINE, mine.parent, "b")
    fingerprint(MINE, mine.parent, "b")
    assert not list(cache.rglob("*.npy"))
    Loader(Sample(replace(MINE, size=9), mine.parent, 0).train, "cpu")
    assert len(list(cache.rglob("*.npy"))) == 2


def test_nothing_is_written_to_the_data_folder(mine):
    def state():
        return {path: path.stat().st_mtime_ns for path in mine.parent.rglob("*")}

    before = state()
    Loader(Sample(replace(MINE, size=10), mine.parent, 0).train, "cpu")
    assert state() == before


@pytest.mark.parametrize("name", ["torn.jpg", "torn.png", "torn.bmp"])
def test_a_truncated_image_is_named_before_any_trial(mine, name):
    broken = mine / "a/dog" / name
    standins.picture("dog", "torn", (64, 64)).save(broken)
    os.truncate(broken, broken.stat().st_size - 200)
    with pytest.raises(UnreadableImage, match=f"a/dog/{name}"):
        fingerprint(MINE, mine.parent)


def test_an_image_with_bytes_after_its_end_is_used(mine):
    with (mine / "a/dog/000.png").open("ab") as padded:
        padded.write(bytes(100))
    assert len(find("folder:mine").images(mine.parent, "a", "dog").pixels(8, 3)) == 5


def test_an_image_that_is_damaged_within_is_named_by_its_trial(mine, cache):
    broken = mine / "a/dog/000.png"
    content = broken.read_bytes()
    broken.write_bytes(content[:100] + bytes(100) + content[200:])
    with pytest.raises(UnreadableImage, match=r"a/dog/000\.png"):
        Loader(Sample(MINE, mine.parent, 0).train, "cpu")
    assert not list(cache.rglob("*.part"))


def test_an_edited_image_is_decoded_again_even_with_its_size_and_time_unchanged(mine):
    file = mine / "a/cat/edited.bmp"
    standins.picture("cat", "before").save(file)
    stat = file.stat()
    before = find("folder:mine").images(mine.parent, "a", "cat").pixels(8, 3)
    standins.picture("cat", "after").save(file)
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = find("folder:mine").images(mine.parent, "a", "cat").pixels(8, 3)
    assert (before != after).any(axis=(1, 2, 3)).tolist() == [False] * 5 + [True]


def test_the_fingerprint_follows_the_images_in_use_and_not_their_place(mine, tmp_path):
    original = fingerprint(MINE, mine.parent, "b")
    copy = shutil.copytree(mine, tmp_path / "copy/mine", copy_function=shutil.copyfile)
    for unused in ("a/owl/000.png", "c/cat/000.png"):
        (copy / unused).unlink()
    seen = [fingerprint(MINE, copy.parent, "b")]
    assert seen == [original]
    standins.picture("cat", "edited").save(copy / "b/cat/000.png")
    seen.append(fingerprint(MINE, copy.parent, "b"))
    (copy / "a/cat/004.png").rename(copy / "a/dog/-.png")
    seen.append(fingerprint(MINE, copy.parent, "b"))
    assert len(set(seen)) == 3


def test_a_cache_that_cannot_be_written_says_what_to_set(mine, monkeypatch):
    monkeypatch.setenv("ORCH_CACHE", str(mine / "a/cat/000.png/cache"))
    with pytest.raises(OSError, match="Set ORCH_CACHE"):
        fingerprint(MINE, mine.parent)

"""What only S3 can get wrong. scheduler/cluster/test_hosts.py runs this file, with a bucket."""

import os
import uuid
from types import SimpleNamespace

from orchestrator.store.files import open_files
from tests.store.upkeep.conftest import study  # noqa: F401


def test_a_file_that_changes_and_changes_back_during_a_read_is_read_whole():
    files = open_files(f"{os.environ['ORCH_TEST_BUCKET']}/{uuid.uuid4().hex}")
    s3 = files._s3

    def open_between_writes(path):
        files.write("a", b"a longer version")
        opened = s3.open_input_file(path)
        files.write("a", b"short")
        return opened

    openers = iter([open_between_writes] * 2)
    files._s3 = SimpleNamespace(
        open_input_file=lambda path: next(openers, s3.open_input_file)(path),
        open_output_stream=s3.open_output_stream,
    )
    assert files.read("a") == b"short"


def test_a_store_is_merged_into_listed_collected_bundled_and_emptied(study, lab):  # noqa: F811
    store = f"{os.environ['ORCH_TEST_BUCKET']}/{uuid.uuid4().hex}"
    for value in (0, 10):
        study.run("grid", "axes: {a: [1, 2]}", value=value)
    files = open_files(store)
    lab.read("merge", "results", "--trust", "--yes", "--store", store)
    assert "would free" in lab.read("ls", "--store", store) and len(files.walk("trials")) == 4
    lab.read("gc", "--yes", "--store", store)
    lab.read("bundle", "--files", "--store", store)
    lab.read("rm", "grid", "--yes", "--store", store)
    assert files.walk("trials") == files.walk("models") == {}
    lab.read("merge", "grid.zip", "--yes", "--store", store)
    assert study.values("grid", store, history=True) == [(1, 11), (2, 12)]
    assert [files.read(f"trials/{name}") for name in files.walk("trials")] == [b"10", b"10"]

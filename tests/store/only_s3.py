"""What only S3 can get wrong. scheduler/cluster/test_hosts.py runs this file, with a bucket."""

import os
import uuid
from types import SimpleNamespace

from orchestrator.store.files import open_files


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

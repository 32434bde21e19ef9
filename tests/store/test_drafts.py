import os
import subprocess
import sys

from orchestrator.store.files import open_files

SLOW_WRITER = """
import io, sys, time
from orchestrator.store.files import open_files

class Endless(io.BytesIO):
    def read(self, size):
        print(flush=True)
        time.sleep(600)

open_files(sys.argv[1]).write("checkpoints/large", Endless())
"""


def test_the_next_write_clears_the_drafts_of_dead_writers_and_no_others(tmp_path):
    files = open_files(tmp_path)
    command = [sys.executable, "-c", SLOW_WRITER, tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            for name in ("elsewhere-1-recent", "elsewhere-1-old"):
                (tmp_path / "drafts" / name).touch()
            os.utime(tmp_path / "drafts/elsewhere-1-old", (0, 0))
            files.write("a", b"")
            assert len(files.names("drafts")) == 2
        finally:
            writer.kill()
    files.write("a", b"")
    assert (files.names("drafts"), files.names("checkpoints")) == (["elsewhere-1-recent"], [])

"""What only S3 can get wrong. scheduler/cluster/test_hosts.py runs this file, with a bucket."""

import os
import uuid
from types import SimpleNamespace

import polars as pl

from orchestrator.commands.watch import live_page
from orchestrator.planning.lookup.grid_lookup import open_latest
from orchestrator.request import Request
from orchestrator.store.files import open_files
from orchestrator.store.runs.live import COLUMNS, LiveWriter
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


def test_a_watched_page_follows_a_trial_in_a_bucket(study, lab, monkeypatch):  # noqa: F811
    store = f"{os.environ['ORCH_TEST_BUCKET']}/{uuid.uuid4().hex}"
    study.run("grid", "axes: {a: [1, 2]}")
    lab.read("rm", "grid", "--where", "a=2", "--yes")
    lab.read("merge", "results", "--yes", "--store", store)
    monkeypatch.setattr(live_page, "FRESH_SECONDS", 0)
    page, files = live_page.LivePage(Request("grid", store=store), None), open_files(store)
    assert "1 done" in page.page()
    trial = open_latest(files, "grid")[1]["trial"][1]
    rows = [(trial, 1, None, step, "y", y, None) for step, y in enumerate([1, float("nan")])]
    LiveWriter(files, "grid").add(pl.DataFrame(rows, COLUMNS, orient="row"))
    assert "NaN from step 1" in page.changes({"report": "0", "live": "1"})["live"]

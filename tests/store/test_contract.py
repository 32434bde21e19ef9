"""What every kind of store promises. scheduler/cluster/test_hosts.py runs this file against S3."""

import os
import subprocess
import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest

from orchestrator.description import Description, View, WorkloadDescription
from orchestrator.errors import InputError
from orchestrator.store import journal as journal_module
from orchestrator.store.artifacts.checkpoints import (
    CHECKPOINTS,
    State,
    list_states,
    read_state,
    write_state,
)
from orchestrator.store.journal import Journal, seal_leftovers, write_part
from orchestrator.store.opening import create_store, open_store, write_json
from orchestrator.store.runs.claims import Claim, live_run
from orchestrator.store.runs.inbox import Inbox, ask
from orchestrator.store.saved_grids.submits import (
    latest_submit,
    read_cells,
    save_grid,
    saved_submit,
)
from orchestrator.store.staleness.workload_notes import Stamp, note_defaults, noted_defaults
from orchestrator.store.tables import RECORDS, read_table
from orchestrator.trial import Rule
from tests.lab import wait_for


@pytest.fixture
def files(tmp_path):
    bucket = os.environ.get("ORCH_TEST_BUCKET")
    files = open_store(f"{bucket}/{uuid.uuid4().hex}" if bucket else tmp_path / "a store")
    create_store(files)
    return files


def record(cell):
    return {"cell": cell, "trial": cell, "finished": time.time_ns() // 1000}


def cells_in(files, **options):
    return sorted(read_table(files, RECORDS, ["cell"], **options)["cell"])


def test_files_are_replaced_listed_and_deleted(files):
    assert (files.read("a/b"), files.names("a")) == (None, [])
    for name, content in (("a/é x.gz", b"1"), ("a/é x.gz", b"22"), ("a/deeper/c", b"3")):
        files.write(name, content)
    assert (files.read("a/é x.gz"), files.names("a")) == (b"22", ["é x.gz"])
    files.delete("a/é x.gz")
    files.delete("a/é x.gz")
    assert files.names("a") == []


def test_folders_are_walked_streamed_and_deleted_and_no_name_leads_out(files):
    files.write("a/b/.c", b"123")
    with files.open("a/b/.c") as source:
        files.write("a/copy", source)
    assert {name: entry.size for name, entry in files.walk("a").items()} == {"b/.c": 3, "copy": 3}
    for _ in range(2):
        files.delete_folder("a/b")
    assert (list(files.walk("a")), files.read("a/copy")) == (["copy"], b"123")
    assert "a/copy" in files.walk("") and files.walk("none") == {}
    with pytest.raises(FileNotFoundError):
        files.open("a/b/.c")
    for name in ("../beside", "a/../../beside", "/beside"):
        with pytest.raises(InputError, match="leads out of the store"):
            files.read(name)


def test_a_file_is_read_whole_while_it_is_replaced(files):
    versions = [b"short", b"a longer version"]
    files.write("a", versions[0])

    def replace_often():
        for index in range(60):
            files.write("a", versions[index % 2], durable=False)
            time.sleep(0.01)

    seen = set()
    with ThreadPoolExecutor() as threads:
        writer = threads.submit(replace_often)
        while not writer.done():
            seen.add(files.read("a"))
    writer.result()
    assert seen == set(versions)


def test_a_trial_is_readable_once_it_counts_as_stored_and_sealed_at_the_end(files):
    files.write("checkpoints/spent", b"x")
    journal = Journal(files, "grid")
    journal.add_trial(RECORDS, [record("a"), record("b")], ["checkpoints/spent"])
    wait_for(lambda: journal.stored)
    assert cells_in(files) == ["a", "b"]
    journal.close()
    assert cells_in(files) == ["a", "b"]
    assert files.names(RECORDS.journal) == files.names("checkpoints") == []


def test_readers_miss_nothing_while_the_journal_is_merged_and_sealed(files, monkeypatch):
    monkeypatch.setattr(journal_module, "FLUSH_SECONDS", 0.001)
    monkeypatch.setattr(journal_module, "FIRST_SEAL_SECONDS", 0.5)
    monkeypatch.setattr(journal_module, "MERGE_COUNT", 3)
    journal = Journal(files, "grid")
    for index in range(60):
        journal.add_trial(RECORDS, [record(str(index))])
        stored = journal.stored
        assert len(set(cells_in(files))) >= stored
    journal.close()
    assert cells_in(files) == sorted(map(str, range(60)))
    assert len(files.names(RECORDS.name)) < 30


def test_a_killed_writer_leaves_its_trials_and_no_claim(files):
    script = f"""
import time
from orchestrator.store.runs.claims import Claim
from orchestrator.store.journal import Journal
from orchestrator.store.opening import open_store
from orchestrator.store.tables import RECORDS
files = open_store({files.url!r})
with Claim(files, "grid"):
    journal = Journal(files, "grid")
    journal.add_trial(RECORDS, [{{"cell": "a", "trial": "a", "finished": 1}}])
    journal.flush()
    print(flush=True)
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as writer:
        try:
            writer.stdout.readline()
            assert live_run(files, "grid").pid == writer.pid
            with pytest.raises(InputError, match=f"process {writer.pid}"), Claim(files, "grid"):
                pass
            with Claim(files, "another grid"):
                seal_leftovers(files, "another grid")
        finally:
            writer.kill()
    assert live_run(files, "grid") is None
    with Claim(files, "grid"):
        seal_leftovers(files, "grid")
    assert (cells_in(files), files.names(RECORDS.journal)) == (["a"], [])


def test_a_request_reaches_the_holder_and_its_answer_comes_back(files):
    with Claim(files, "grid") as claim, ThreadPoolExecutor() as threads:
        asked = threads.submit(ask, files, {"grid": claim.run}, "stop")
        inbox = Inbox(files, "grid", claim.run.id)
        [message] = wait_for(lambda: inbox.take(files.names("runs")))
        inbox.answer(message, text="stopped")
        assert asked.result() == [{"text": "stopped"}]


@pytest.mark.parametrize(
    "damage",
    [lambda b: b[: len(b) // 2], lambda b: b[:20] + bytes([b[20] ^ 1]) + b[21:], lambda b: b""],
)
def test_a_damaged_part_is_named_and_set_aside_but_never_deleted(files, damage, caplog):
    for cell in "ab":
        write_part(files, RECORDS, RECORDS.frame([record(cell)]))
    name = files.names(RECORDS.name)[-1]
    damaged = damage(files.read(f"records/{name}"))
    files.write(f"records/{name}", damaged)
    assert cells_in(files) == ["a"]
    assert name in caplog.text and name in files.names(RECORDS.name)
    assert cells_in(files, repair=True) == ["a"]
    assert name not in files.names(RECORDS.name)
    assert [files.read(f"damaged/{aside}") for aside in files.names("damaged")] == [damaged]


def test_a_newer_format_is_refused(files):
    write_json(files, "store.json", {"format": 2})
    with pytest.raises(InputError, match="format 2"):
        open_store(files.url)


def test_a_submit_with_flags_is_saved_beside_the_plain_grid(files):
    workload = WorkloadDescription("w", "1", rules={"best": Rule("loss", "min")})
    plain = Description("../ü.v2", workload, select=Rule("a"), views=(View(where={"N": ("1",)}),))
    small = Description(plain.name, workload, sets=("seeds=1",), select="best")
    for grid, count in ((plain, 2), (plain, 3), (small, 1)):
        save_grid(files, grid, pl.DataFrame({"cell": ["x"] * count}))
    assert latest_submit(files, None).grid == latest_submit(files, plain.name).grid == small
    saved = saved_submit(files, plain.name, (), ())
    assert (saved.grid, read_cells(files, saved).height) == (plain, 3)
    assert len(files.names("grids")) == 4


def test_the_first_default_that_was_noted_holds(files):
    assert note_defaults(files, "w", "1", {"lr": "0.1", "n": None})
    assert not note_defaults(files, "w", "1", {"lr": "0.2", "new": "5"})
    assert noted_defaults(files, "w", "1") == {"lr": "0.1", "n": None, "new": "5"}
    assert noted_defaults(files, "w", "2") == {}


def test_a_long_command_can_be_a_workloads_version(files):
    command = "python train.py" + " --option {value}" * 30
    assert note_defaults(files, "train", command, {"value": None})
    assert noted_defaults(files, "train", command) == {"value": None}
    assert noted_defaults(files, "train", command + "s") == {}


def test_a_damaged_checkpoint_reads_as_none(files):
    state = State(CHECKPOINTS, "abc", 7, Stamp.of("code", "data"))
    write_state(files, state, b"weights")
    assert list_states(files, CHECKPOINTS) == {"abc": [state]}
    assert read_state(files, state) == b"weights"
    files.write(state.name, files.read(state.name).replace(b"w", b"v", 1))
    assert read_state(files, state) is None

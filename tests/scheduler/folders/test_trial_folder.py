"""A trial's folder across attempts, where it is a local copy. S3 itself is in test_hosts.py."""

import os
import re
import threading
from pathlib import Path

import pytest

from orchestrator.scheduler.folders.trial_folder import TrialFolder
from orchestrator.scheduler.messages import Assignment
from orchestrator.store.artifacts.checkpoints import CHECKPOINTS, State, list_states
from orchestrator.store.artifacts.folders import OPEN
from orchestrator.store.files import FolderFiles, PatientFiles
from orchestrator.store.staleness.workload_notes import Stamp
from tests.lab import wait_for


@pytest.fixture
def store(tmp_path):
    return FolderFiles(tmp_path / "store")


@pytest.fixture
def begin(store, tmp_path, monkeypatch):
    """Begins the next attempt, on a node of its own."""
    attempts = []

    def begin(*, in_place=False, every=600):
        (node := tmp_path / f"node-{len(attempts)}").mkdir()
        monkeypatch.setattr("tempfile.tempdir", str(node))
        attempt = State(CHECKPOINTS, "t", len(attempts) + 1, Stamp("c", "d"))
        earlier = list_states(store, OPEN).get("t", [None])[-1]
        assignment = Assignment(0, [], attempt, None, False, None, {}, folder=earlier)
        files, stop = store if in_place else PatientFiles(store, 0), threading.Event()
        attempts.append(TrialFolder(files, assignment, "grid", node, every, stop, pytest.fail))
        return attempts[-1], stop

    yield begin
    for folder in attempts:
        folder.close()


def contents(folder):
    return {str(p.relative_to(folder)): p.read_text() for p in folder.rglob("*") if p.is_file()}


@pytest.mark.parametrize("in_place", [True, False])
def test_a_folder_that_stays_empty_leaves_nothing(begin, store, in_place):
    folder, _ = begin(in_place=in_place)
    assert folder.close() is None
    assert not store.walk("") and not folder.path.exists()


def test_a_folder_that_could_not_be_sent_outlasts_the_next_attempt_on_its_node(store, tmp_path):
    def begin(number):
        attempt = State(CHECKPOINTS, "t", number, Stamp("c", "d"))
        earlier = list_states(store, OPEN).get("t", [None])[-1]
        assignment = Assignment(0, [], attempt, None, False, None, {}, folder=earlier)
        files = PatientFiles(store, 0)
        return TrialFolder(files, assignment, "grid", tmp_path, 600, threading.Event(), pytest.fail)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tempfile.tempdir", str(tmp_path))
        patch.setattr("orchestrator.scheduler.folders.trial_folder.patiently", lambda files: files)
        first = begin(1)
        (first.path / "early.pt").write_text("sent")
        first.send(at_rest=True)
        (first.path / "final.pt").write_text("hours of work")
        (in_the_way := store.root / "trials/t-1/final.pt").mkdir()
        with pytest.raises(OSError, match="is still in") as raised:
            first.close()
        in_the_way.rmdir()
        begin(2).close()
    named = re.search("is still in (.+?): ", str(raised.value))[1]
    assert Path(named, "final.pt").read_text() == "hours of work"


def test_another_node_gets_the_files_with_their_times_links_and_empty_folders(begin, store):
    first, _ = begin()
    (first.path / "a/empty").mkdir(parents=True)
    for name, time in (("a/new.pt", 2000), ("a/old.pt", 1000), ("gone.pt", 500)):
        (first.path / name).write_text(name)
        os.utime(first.path / name, (time, time))
    (first.path / "last.pt").symlink_to("a/new.pt")
    first.history.write_text("rows")
    first.send(at_rest=False)
    (first.path / "gone.pt").unlink()
    first.send(at_rest=False)
    store.write("trials/t-1/half-of-a-broken-send.pt", b"")

    second, _ = begin()
    assert second.state == first.state and second.history.read_text() == "rows"
    assert contents(second.path) == contents(first.path)
    assert (second.path / "a/empty").is_dir() and (second.path / "last.pt").is_symlink()
    assert (second.path / "a/old.pt").stat().st_mtime == 1000
    assert set(store.walk("trials/t-1")) == {"a/new.pt", "a/old.pt"}
    assert not second.changed


def test_a_half_written_checkpoint_replaces_nothing_but_an_open_log_is_sent(begin, store):
    folder, _ = begin()
    for name in ("last.pt", "epoch-1.pt"):
        (folder.path / name).write_text("whole")
    folder.send(at_rest=False)
    (folder.path / "epoch-1.pt").unlink()
    with (folder.path / "last.pt").open("w") as saving, (folder.path / "a.csv").open("w") as log:
        print("ha", end="", file=saving, flush=True)
        print("row", end="", file=log, flush=True)
        folder.send(at_rest=False)
        kept = {"last.pt": "whole", "epoch-1.pt": "whole", "a.csv": "row"}
        assert contents(store.root / "trials/t-1") == kept
        saving.write("lf no more")
    assert folder.changed and folder.close() == folder.state
    assert contents(store.root / "trials/t-1") == {"last.pt": "half no more", "a.csv": "row"}
    assert not folder.path.exists()


def test_it_is_sent_at_each_interval_and_passes_between_nodes_that_reach_the_store_or_not(
    begin, store
):
    first, _ = begin(every=0.05)
    (first.path / "model").write_text("1")
    wait_for(lambda: list_states(store, OPEN))
    second, _ = begin(in_place=True)
    (second.path / "model").write_text((second.path / "model").read_text() + "2")
    assert contents(begin()[0].path) == {"model": "12"}


def test_an_attempt_that_was_given_up_stops_and_overwrites_nothing(begin, store):
    cut_off, stop = begin()
    (cut_off.path / "model").write_text("1")
    cut_off.send(at_rest=True)
    successor, _ = begin()
    (successor.path / "model").write_text("2")
    successor.send(at_rest=True)
    (cut_off.path / "model").write_text("late")
    cut_off.close()
    assert stop.is_set() and store.read("trials/t-1/model") == b"2"

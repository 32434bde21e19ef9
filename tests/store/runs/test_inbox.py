from concurrent.futures import ThreadPoolExecutor

import pytest

from orchestrator.errors import OrchError
from orchestrator.request import Shard
from orchestrator.store.files import open_files
from orchestrator.store.runs import inbox
from orchestrator.store.runs.claims import Claim, claim_name, live_runs
from orchestrator.store.runs.inbox import Inbox, ask
from tests.lab import wait_for


def next_message(files, box):
    [message] = wait_for(lambda: box.take(files.names("runs")))
    return message


@pytest.mark.parametrize("grid", ["g", "长" * 40])
def test_a_sender_waits_until_every_shard_has_answered_or_ended(tmp_path, grid):
    files, shards = open_files(tmp_path), [Shard(0, 2), Shard(1, 2)]
    with ThreadPoolExecutor() as threads, Claim(files, grid, shards[0]) as first:
        with Claim(files, grid, shards[1]):
            asked = threads.submit(ask, files, live_runs(files, grid), "cancel", trials=["a"])
            box = Inbox(files, claim_name(grid, shards[0]), first.run.id)
            message = next_message(files, box)
            assert (message.kind, message.body) == ("cancel", {"trials": ["a"]})
            box.answer(message, text="done")
            with pytest.raises(TimeoutError):
                asked.result(1)
        assert asked.result() == [{"text": "done"}]
    assert all(name.endswith(".lock") for name in files.names("runs"))


def test_a_request_outlasts_its_senders_patience_but_not_its_run(tmp_path, monkeypatch):
    monkeypatch.setattr(inbox, "PATIENCE_SECONDS", 0)
    files = open_files(tmp_path)
    with Claim(files, "g") as claim:
        for _ in range(2):
            with pytest.raises(OrchError, match="has not answered"):
                ask(files, live_runs(files, "g"), "stop")
        listing = files.names("runs")
        assert Inbox(files, "g", "another run").take(listing) == []
        oldest = min(name for name in listing if name.endswith(".request"))
        assert len(Inbox(files, "g", claim.run.id).take([oldest, oldest])) == 1
    assert files.names("runs") == ["g.lock"]

"""A running trial's log goes through its worker's files to the store, here without Ray."""

import shutil
import uuid
from types import SimpleNamespace

import pytest

from orchestrator.scheduler.driver.live_feed import LiveFeed
from orchestrator.scheduler.messages import CellSpec, Cursor
from orchestrator.scheduler.monitoring.inspection import poll
from orchestrator.scheduler.monitoring.live_metrics import LiveMetrics
from orchestrator.scheduler.monitoring.worker_files import WorkerFiles
from orchestrator.store.opening import open_store
from orchestrator.store.reading.unfinished_trials import Unfinished
from orchestrator.trial import Trial


@pytest.fixture
def worker():
    name = uuid.uuid4().hex
    files = WorkerFiles(name)
    files.folder.mkdir()
    files.output.touch()
    yield name
    shutil.rmtree(files.folder)


def test_withdrawn_rows_leave_the_live_curves_and_the_step_is_that_of_the_metrics(worker, tmp_path):
    store, trial, feed, cursor = open_store(tmp_path), Trial(), LiveFeed(), Cursor()
    assignment = SimpleNamespace(
        cells=[CellSpec("cell", "{}", "", None)], checkpoint=SimpleNamespace(trial="t", attempt=0)
    )
    written = LiveMetrics(WorkerFiles(worker))
    written.begin(0, trial)
    stored = Unfinished(store, "grid", sampled=False)

    def shown():
        nonlocal cursor
        written.write()
        news = poll({worker: cursor}, set())[worker]
        cursor = news.cursor
        with feed.writing(store, "grid", None):
            feed.add(assignment, news)
        stored.update()
        return feed.latest(assignment), stored.rows.select("step", "value").rows()

    trial.log(step=0, loss=3)
    trial.save(None)
    trial.log(step=1, loss=2)
    trial.log(step=2, loss=1)
    assert shown() == ((2, {"loss": 1}), [(0, 3), (1, 2), (2, 1)])
    trial.restore()
    trial.log(step=1, loss=5)
    assert shown() == ((1, {"loss": 5}), [(0, 3), (1, 5)])

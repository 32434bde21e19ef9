from datetime import UTC, datetime

import polars as pl
import pytest

from orchestrator.store.runs.claims import Run
from orchestrator.store.tables import TIME
from orchestrator.store.trial_states import RerunRequest, count_trials, trial_states

BEFORE, AFTER = (datetime.fromtimestamp(seconds, UTC) for seconds in (10, 30))
DONE = {"state": "done", "finished": BEFORE}


def cells(*rows):
    usual = {"trial": "t", "state": "pending", "stopped_early": None}
    usual |= dict.fromkeys(["stale", "is_cancelled", "to_replace"], False)
    usual |= dict.fromkeys(["finished", "failed_at"])
    times = {"finished": TIME, "failed_at": TIME}
    return pl.DataFrame([usual | row for row in rows], schema_overrides=times)


def run(*running):
    return Run("id", "me", "host", 1, 20, 20, running=[{"trial": trial} for trial in running])


def rerun(kind):
    return {"rerun": RerunRequest(kind, 20 * 10**9)}


@pytest.mark.parametrize(
    ("cell", "context", "state"),
    [
        ({}, {}, "pending"),
        (DONE, {}, "done"),
        (DONE, {"run": run("t")}, "running"),
        ({"state": "failed", "failed_at": BEFORE}, {}, "failed"),
        ({"state": "failed", "failed_at": BEFORE}, {"run": run()}, "pending"),
        ({"state": "failed", "failed_at": AFTER}, {"run": run()}, "failed"),
        ({"state": "cancelled", "is_cancelled": True}, rerun("all"), "cancelled"),
        (DONE, rerun("all"), "pending"),
        (DONE, rerun("stale"), "done"),
        (DONE | {"stale": True}, rerun("stale"), "pending"),
        (DONE | {"stopped_early": "NaN"}, rerun("early"), "pending"),
        (DONE | {"finished": AFTER}, rerun("all"), "done"),
        (DONE | {"finished": AFTER, "stale": True}, rerun(None), "pending"),
        (DONE | {"failed_at": AFTER}, {}, "failed"),
        (DONE | {"failed_at": BEFORE}, {"run": run()} | rerun("all"), "pending"),
        (DONE | {"is_cancelled": True}, {}, "done"),
        (DONE | {"is_cancelled": True, "to_replace": True}, {}, "cancelled"),
        (DONE | {"to_replace": True}, {}, "pending"),
    ],
)
def test_a_trial_has_one_state(cell, context, state):
    assert trial_states(cells(cell), **context)["trial_state"].to_list() == [state]


def test_a_trial_is_done_only_when_all_of_its_cells_are():
    failed = {"state": "failed", "failed_at": BEFORE}
    rows = [DONE, {}, failed, DONE | {"trial": "u"}, DONE | {"trial": "u"}]
    states = trial_states(cells(*rows))
    assert states["trial_state"].to_list() == ["failed"] * 3 + ["done"] * 2
    assert states["cell_state"].to_list() == ["done", "pending", "failed", "done", "done"]
    assert count_trials(states) == {
        "done": 1,
        "pending": 0,
        "failed": 1,
        "cancelled": 0,
        "running": 0,
    }

import math

import polars as pl
import pytest

from orchestrator.store.files import open_files
from orchestrator.store.reading.unfinished_trials import DRAWN_STEPS, Unfinished
from orchestrator.store.runs import live
from orchestrator.store.runs.live import COLUMNS, LiveReader, LiveWriter, prune


@pytest.fixture
def files(tmp_path):
    return open_files(tmp_path)


def logged(trial, attempt, steps, cell=None, value=float):
    rows = [(trial, attempt, cell, step, "loss", value(step), None) for step in steps]
    return pl.DataFrame(rows, COLUMNS, orient="row")


def printed(trial, attempt, end, text):
    return pl.DataFrame([(trial, attempt, None, end, None, None, text)], COLUMNS, orient="row")


def read(files, sampled=False):
    unfinished = Unfinished(files, "g", sampled=sampled)
    unfinished.update()
    return unfinished


def test_files_stay_few_and_each_reader_gets_each_row_once_however_late_it_is(files):
    writer = LiveWriter(files, "g")
    readers = {every: (LiveReader(files, "g"), []) for every in (3, 40, 200)}
    most = 0
    for step in range(1, 201):
        writer.add(logged("a", 1, [step]))
        writer.merge({1})
        most = max(most, len(files.names("live")))
        for every, (reader, steps) in readers.items():
            if step % every == 0 or step == 200:
                steps += [each for rows in reader.news() for each in rows["step"]]
    assert most <= live.RECENT + 8
    assert all(steps == list(range(1, 201)) for _, steps in readers.values())


def test_a_reader_whose_segments_are_merged_under_it_misses_nothing(files):
    writer = LiveWriter(files, "g")
    for step in range(5):
        writer.add(logged("a", 1, [step]))
    news = LiveReader(files, "g").news()
    first = next(news)
    writer.close()
    assert pl.concat([first, *news])["step"].to_list() == list(range(5))


def test_a_run_leaves_only_the_newest_curves_of_trials_without_a_result(files, monkeypatch):
    monkeypatch.setattr(live, "MOST_ROWS", 25)
    died = LiveWriter(files, "g")
    for trial in "abcd":
        died.add(pl.concat([logged(trial, 1, range(10)), printed(trial, 1, 2, "hi")]))
    LiveWriter(files, "g", "shard").add(logged("e", 1, [0]))
    assert list(read(files).output().values()) == ["hi"] * 4

    writer = LiveWriter(files, "g")
    writer.add(logged("b", 2, [0, 1]))
    writer.forget(["a"])
    writer.close()
    assert sorted(read(files).rows["trial"].value_counts().rows()) == [
        *(("b", 2), ("c", 10), ("d", 10), ("e", 1))
    ]
    assert len(files.names("live")) == 2
    prune(files, "g", [])
    assert files.names("live") == []


def test_a_sampled_curve_is_short_and_keeps_its_ends_its_spikes_and_where_it_diverged(files):
    odd = {1233: 50.0, 4321: -50.0, 7770: math.nan}

    def loss(step):
        return odd.get(step, math.sin(step)) if step < 7777 else math.nan

    writer, following = LiveWriter(files, "g"), Unfinished(files, "g", sampled=True)
    for start in range(0, 10_000, 1000):
        steps = range(start, start + 1000)
        writer.add(logged("a", 1, steps, value=loss))
        assert following.update()
    assert not following.update()
    for rows in (following.rows, read(files, sampled=True).rows):
        assert DRAWN_STEPS / 2 <= rows.height <= DRAWN_STEPS + 4
        assert {0, 1233, 4321, 7776, 7777, 9999} <= set(rows["step"])


def test_a_cells_own_values_win_in_a_sampled_curve_too(files):
    writer = LiveWriter(files, "g")
    writer.add(logged("a", 1, range(1000), value=math.sin))
    writer.add(logged("a", 1, range(1000), cell="a1", value=lambda step: 5 + math.cos(step)))
    states = pl.DataFrame({"trial": "a", "cell": "a1", "cell_state": "running", "failed_at": None})
    assert read(files, sampled=True).values(states)["value"].min() >= 4


def test_cells_get_their_trials_values_and_states(files):
    writer = LiveWriter(files, "g")
    writer.add(pl.concat([logged(trial, 1, [1]) for trial in "abcd"]))
    writer.add(logged("a", 1, [1], cell="a2", value=lambda step: 5.0))
    states = {"a1": "failed", "a2": "failed", "b1": "pending", "c1": "done", "d1": "running"}
    cells = pl.DataFrame(
        [(cell[0], cell, state, None) for cell, state in states.items()],
        ["trial", "cell", "cell_state", "failed_at"],
        orient="row",
    )
    assert read(files).values(cells).select("cell", "value", "state").rows() == [
        *(("a1", 1, "failed"), ("a2", 5, "failed"), ("b1", 1, "stopped"), ("d1", 1, "running"))
    ]


def test_a_damaged_segment_costs_only_its_own_rows(files, caplog):
    writer = LiveWriter(files, "g")
    for step in range(2):
        writer.add(logged("a", 1, [step]))
    files.write(f"live/{files.names('live')[0]}", b"")
    assert read(files).rows["step"].to_list() == [1]
    assert "may have gaps" in caplog.text
    LiveWriter(files, "g").close()
    assert len(files.names("live")) == 1

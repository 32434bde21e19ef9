import polars as pl
import pytest

from orchestrator.planning.trial_queue import in_running_order
from orchestrator.scheduler.policy.forecast import (
    Forecast,
    lengths_by_pace,
    predict_seconds,
    time_left,
)


def table(rows):
    frame = pl.DataFrame(rows, schema=["param.size", "param.kind", "seconds"], orient="row")
    return frame.with_columns(
        pl.col("param.size", "param.kind").cast(pl.String).cast(pl.Categorical),
        pl.col("seconds").cast(pl.Float64),
        trial=pl.int_range(pl.len()).cast(pl.String),
        cost=1.0,
    )


TRUTH = table(
    [(n, kind, n * f) for n in (1, 2, 4, 8) for kind, f in (("a", 1), ("b", 3), ("c", 9))]
)


def test_an_untimed_combination_is_predicted_from_its_values():
    predicted = predict_seconds(TRUTH, TRUTH.filter(pl.col("seconds") != 72))
    assert predicted[:-1].to_list() == TRUTH["seconds"][:-1].to_list()
    assert predicted[-1] == pytest.approx(72, rel=0.2)


def test_an_untimed_number_lies_between_its_neighbours():
    predicted = predict_seconds(TRUTH, TRUTH.filter(pl.col("param.size") != "4"))
    assert predicted[6:9].to_list() == pytest.approx([4, 12, 36], rel=0.2)


def test_one_timing_and_cost_hints_predict_the_rest():
    hinted = TRUTH.with_columns(cost=pl.col("seconds") * 7)
    assert predict_seconds(hinted, hinted[:1]).to_list() == pytest.approx(
        TRUTH["seconds"].to_list()
    )


def entry(trial, seconds, step=None, steps=None):
    left = None if steps is None else seconds * (steps - step) / step
    return {"trial": trial, "seconds": seconds, "step": step, "steps": steps, "seconds_left": left}


def test_time_left_is_unknown_until_a_trial_is_timed_or_shows_its_pace():
    to_run = TRUTH.drop("seconds")
    untimed = TRUTH.select(*to_run.columns, "seconds").clear()
    assert time_left(to_run, untimed, [entry("0", 5)], 2) is None
    assert time_left(to_run, untimed, [entry("0", 5, 1, 2)], 2) == pytest.approx(60)


MIXED = table([(seconds, "a", seconds) for seconds in (30, 30, 30, 240, 240, 240)])
MIXED = MIXED.select(pl.exclude("seconds"), "seconds")


@pytest.mark.parametrize("now", [31, 45, 100, 239])
def test_short_trials_give_no_estimate_for_long_ones_that_have_outlasted_them(now):
    running = [entry("3", now), entry("4", now - 30), entry("5", now - 30)]
    assert time_left(MIXED[3:].drop("seconds"), MIXED[:3], running, 3) is None


def test_long_trials_get_an_estimate_from_their_pace_or_from_the_first_of_their_kind():
    paced = [entry("3", 60, 60, 240), entry("4", 30, 30, 240), entry("5", 30, 30, 240)]
    assert time_left(MIXED[3:].drop("seconds"), MIXED[:3], paced, 3) == pytest.approx(210)
    running = [entry("4", 215), entry("5", 215)]
    assert time_left(MIXED[4:].drop("seconds"), MIXED[:4], running, 2) == pytest.approx(25)


@pytest.mark.parametrize(("warm", "left"), [(None, 35), (30, 30)])
def test_a_workers_first_trial_serves_until_its_setting_has_a_better_timing(warm, left):
    forecast = Forecast(MIXED[:3], MIXED.clear())
    forecast.finished("0", 35, cold=True)
    forecast.finished("1", warm)
    assert forecast.seconds_left(1, []) == pytest.approx(left)


def test_the_estimate_allows_for_idle_workers_at_the_end():
    assert time_left(MIXED.drop("seconds"), MIXED, [], 4) == pytest.approx(240)


def test_one_overdue_trial_does_not_hide_the_estimate_of_a_long_queue():
    trials = table([(1, "a", 10)] * 120).select(pl.exclude("seconds"), "seconds")
    left = time_left(trials[20:].drop("seconds"), trials[:20], [entry("20", 12)], 2)
    assert left == pytest.approx(500, rel=0.05)


def test_the_first_estimate_leaves_out_a_new_workers_set_up():
    entries = [
        {"trial": "slow start", "seconds": 25, "step": 50, "steps": 100, "seconds_left": 5},
        {"trial": "just begun", "seconds": 1, "step": 2, "steps": 100, "seconds_left": 40},
        {"trial": "evaluating", "seconds": 30, "step": 100, "steps": 100, "seconds_left": 0},
    ]
    assert lengths_by_pace(entries) == {"slow start": 10}


def order(rows, workers):
    columns = ["trial", "seed", "cost", "failed_at"]
    trials = pl.DataFrame(rows, schema=columns, orient="row")
    trials = trials.with_columns(is_prerequisite=False, needs=pl.lit(None, pl.String))
    return in_running_order(trials, workers)["trial"].to_list()


def test_trials_run_seed_by_seed_and_earlier_failures_last():
    rows = [("a0", 0, 1.0, 1), ("b0", 0, 1.0, None), ("a1", 1, 1.0, None), ("b1", 1, 1.2, None)]
    assert order(rows, 1) == ["b0", "b1", "a1", "a0"]


def test_a_long_trial_of_a_late_seed_is_not_left_to_end_the_run_alone():
    short = [(f"{seed}-{i}", seed, 1.0, None) for seed in range(3) for i in range(100)]
    assert order([*short, ("long", 2, 30.0, None)], 10)[0] == "long"

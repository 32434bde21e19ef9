import polars as pl
import pytest

from orchestrator.planning.trial_queue import in_running_order
from orchestrator.scheduler.policy.forecast import Forecast, lengths_by_pace, predict_seconds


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


def test_time_left_is_unknown_until_a_trial_is_timed_or_shows_its_pace():
    assert Forecast(TRUTH, TRUTH.clear()).seconds_left(2, 0, {}) is None
    assert Forecast(TRUTH, TRUTH.clear()).seconds_left(2, 0, {"0": 10}) == pytest.approx(60)
    assert Forecast(TRUTH, TRUTH).seconds_left(2, 5, {}) == (TRUTH["seconds"].sum() - 5) / 2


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

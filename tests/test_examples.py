import json
import math
import pickle

import numpy as np
import pytest

from orchestrator import Examples, Trial
from orchestrator.metric_log.rows import Row
from orchestrator.scheduler.scripts.history import Attempt, HistoryWriter, last_attempt
from orchestrator.trial import flattened


def test_it_is_the_mean_and_every_example_is_in_one_of_twenty_fixed_parts():
    examples = Examples(range(100))
    assert examples == 49.5 == pytest.approx(np.mean(examples.parts))
    # Stored parts are paired with new ones, so these must never change.
    assert examples.parts[:3] == (52.2, 38.2, 34.6)
    assert sorted(Examples([1, 2, 3]).parts) == [1, 2, 3]


def test_with_ids_an_example_keeps_its_part_in_any_order_and_subset():
    ids = np.arange(1000)
    whole = Examples(ids == 7, ids=ids)
    assert whole == 0.001 == pytest.approx(np.mean(whole.parts))
    assert Examples((ids == 7)[::-1], ids=ids[::-1]).parts == pytest.approx(whole.parts)
    # Stored parts are paired with new ones, so this must never change.
    assert np.argmax(whole.parts) == np.argmax(Examples([0, 1], ids=[500, 7]).parts) == 10
    with pytest.raises(TypeError, match="2 examples, but 1 ids"):
        Examples([0, 1], ids=["a"])
    with pytest.raises(TypeError, match=r"as ids, and not 0\.5"):
        Examples([0, 1], ids=[0.5, 1])


def test_a_test_set_that_is_sorted_by_class_does_not_give_parts_of_one_class():
    for labels in ([0] * 500 + [1] * 500, [0, 1] * 500):
        assert np.std(Examples(labels).parts) < 0.1


@pytest.mark.parametrize(
    "values", [np.array([True, False, True, True]), map(np.bool_, (1, 0, 1, 1)), [1, 0, 1.0, True]]
)
def test_it_takes_arrays_and_booleans(values):
    assert Examples(values).parts == Examples([1, 0, 1, 1]).parts


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ([], "got none"),
        (0.5, "not a single float"),
        ({1, 0}, "fixed order"),
        (np.ones((2, 2)), "example 0 is a list"),
        ([1, None], "example 1 is None"),
    ],
)
def test_anything_but_a_number_for_each_example_is_refused(values, cause):
    with pytest.raises(TypeError, match=cause):
        Examples(values)


def test_one_nan_makes_the_mean_nan():
    assert math.isnan(Examples([1, math.nan]))


def test_an_error_and_a_percentage_keep_their_parts_and_the_bits_of_plain_numbers():
    accuracy = Examples([1, 0, 0])
    assert (1 - accuracy, 100 * accuracy) == (1 - 1 / 3, 100 * (1 / 3))
    assert (100 * (1 - accuracy)).parts == tuple(100 * (1 - part) for part in accuracy.parts)
    assert type(accuracy * accuracy) is float


def test_json_spells_it_at_any_depth_and_text_samples_stay_text():
    flat = flattened(
        json.loads('{"val": {"acc": {"examples": [1, 0]}}, "say": {"examples": ["a"]}}')
    )
    assert flat == {"val.acc": 0.5, "say.examples.0": "a"}
    assert sorted(flat["val.acc"].parts) == [0, 1]
    with pytest.raises(TypeError, match=r'"acc".*example 1 is None'):
        flattened({"acc": {"examples": [1, None]}})


def test_the_parts_outlast_a_checkpoint_and_a_scripts_earlier_attempt(tmp_path):
    trial, examples = Trial(), Examples([1, 0, 1])
    trial.log(step=1, accuracy=examples)
    trial.save(None)
    trial.restore()
    [kept] = pickle.loads(pickle.dumps(trial.values)).values()
    assert kept.parts == examples.parts

    rows = [Row(1, {"accuracy": examples, "loss": 2.0})]
    HistoryWriter(tmp_path / "history", tmp_path, Attempt(rows)).save({"own": rows})
    attempt = last_attempt(tmp_path / "history")
    for [row] in (attempt.earlier, attempt.logs["own"]):
        assert (row, row.values["accuracy"].parts) == (rows[0], examples.parts)

"""What a step is, and which rows go. The rows here are those of any writer."""

import math
import pickle

import pytest

from orchestrator.metric_log.attempts import continued
from orchestrator.metric_log.log import MetricLog
from orchestrator.metric_log.merging import merged
from orchestrator.metric_log.rows import Row
from orchestrator.trial import Trial


def at(step, counter="step", **values):
    return Row(step, values, counter=counter)


def curve(name, steps, values=None):
    return [at(step, **{name: value}) for step, value in zip(steps, values or steps, strict=True)]


def by_step(values):
    table = {}
    for (_, step, name), value in values.items():
        table.setdefault(step, {})[name] = value
    return table


def table(rows):
    """The same whether the rows come one by one or all at once."""
    slowly, at_once = MetricLog(), MetricLog()
    for row in rows:
        slowly.add(row)
    at_once.replace(rows)
    slowly.finish()
    at_once.finish()
    assert list(slowly.values.items()) == list(at_once.values.items())
    return by_step(slowly.values)


def values_of(name, rows):
    found = table(rows)
    return [found[step][name] for step in sorted(found) if name in found[step]]


def test_rows_of_one_step_join_and_a_restated_value_counts_once():
    rows = [at(5, loss=math.nan, epoch=0), at(5, acc=1, epoch=0), at(5, loss=math.nan)]
    assert table(rows) == {5: {"loss": math.nan, "epoch": 0, "acc": 1}}


def test_rows_without_steps_count_themselves_and_what_never_changes_holds():
    rows = [at(None, size=7), at(None, loss=3), at(None, loss=2), at(None, acc=1), at(None, size=7)]
    assert table(rows) == {None: {"size": 7, "acc": 1}, 0: {"loss": 3}, 1: {"loss": 2}}


def test_a_row_without_a_step_belongs_to_the_step_before_it():
    rows = [at(10, loss=3), at(None, acc=1), at(20, loss=2), at(None, acc=2)]
    assert table(rows) == {10: {"loss": 3, "acc": 1}, 20: {"loss": 2, "acc": 2}}


def test_one_value_without_a_step_holds_only_if_no_training_follows_or_precedes_it():
    rows = [at(None, size=7), at(0, val=1), at(None, test=2), at(1, val=3), at(None, final=4)]
    assert table(rows) == {None: {"size": 7, "final": 4}, 0: {"val": 1, "test": 2}, 1: {"val": 3}}


def test_the_next_epochs_batches_do_not_join_the_validation_before_them():
    rows = [at(None, loss=9), at(None, loss=8), at(0, val=1), at(None, loss=7), at(1, val=2)]
    assert [sorted(row) for row in table(rows).values() if "val" in row] == [["step", "val"]] * 2


def test_folds_are_all_kept_in_order_with_their_own_steps_as_a_metric():
    trial = Trial()
    for losses in ([0.9, 0.1], [0.9, 0.2], [0.9]):
        for step, loss in enumerate(losses):
            trial.log(step=step, loss=loss)
    trial.finish_log()
    rows = by_step(trial.values)
    assert [rows[step]["loss"] for step in range(5)] == [0.9, 0.1, 0.9, 0.2, 0.9]
    assert [rows[step]["step"] for step in range(5)] == [0, 1, 0, 1, 0]
    assert "steps repeat" in trial.warning


def test_episodes_that_end_together_leave_the_later_steps_where_they_are():
    found = table(curve("return", [100, 100, 100, 200], [1, 2, 3, 90]))
    assert {step: row["return"] for step, row in found.items()} == {100: 1, 101: 2, 102: 3, 200: 90}


def test_a_new_trainers_validation_and_test_come_after_training():
    rows = [at(9, val=0.5, epoch=0), at(19, val=0.9, epoch=1)]
    found = table([*rows, at(0, val=0.9, epoch=0), at(0, test=0.88, epoch=0)])
    assert found[19] == {"val": 0.9, "epoch": 1, "step": 19}
    assert found[20] == {"val": 0.9, "test": 0.88, "epoch": 0, "step": 0}


def two_units(epochs, says_epoch):
    for epoch in range(1, epochs + 1):
        for batch in range(4 * epoch - 3, 4 * epoch + 1):
            yield at(batch, loss=batch, **({"epoch": epoch} if says_epoch else {}))
        yield at(epoch, val=epoch)
        yield at(epoch, test=-epoch)


@pytest.mark.parametrize("epochs", [1, 3])
def test_validation_that_counts_epochs_joins_the_last_batch_of_its_epoch(epochs):
    found = table(list(two_units(epochs, says_epoch=True)))
    assert found[4 * epochs] == {
        "loss": 4 * epochs,
        "epoch": epochs,
        "val": epochs,
        "test": -epochs,
    }
    assert list(found) == list(range(1, 4 * epochs + 1))


def test_validation_in_an_unknown_unit_is_paired_with_no_batch():
    found = table(list(two_units(3, says_epoch=False)))
    validations = [row for row in found.values() if "val" in row]
    assert validations == [{"val": e, "test": -e, "step": e} for e in (1, 2, 3)]


@pytest.mark.parametrize(
    "rows",
    [
        curve("loss", [1, 2, 3, 4]) + curve("val", [2, 3]),
        curve("loss", [1, 2]) + curve("val", [1, 2]) + curve("loss", [3, 4]) + curve("val", [3]),
        curve("loss", [1, 2, 3]) + curve("val", [2]) + curve("loss", [4]) + curve("val", [4]),
    ],
)
def test_a_curve_that_is_logged_late_in_the_same_unit_keeps_its_steps(rows):
    assert all(set(row.values()) == {step} for step, row in table(rows).items())


def test_each_cell_may_log_its_own_curve_in_turn():
    trial = Trial([{}, {}, {}])
    for cell, steps in zip(trial.cells, [3, 2, 4], strict=True):
        for step in range(steps):
            trial.log(step=step, cell=cell, error=step)
    trial.finish_log()
    assert all(key.step == value for key, value in trial.values.items()) and not trial.warning


def test_a_resume_withdraws_all_that_came_after_the_step_that_it_takes_up():
    earlier = [at(0, loss=0), *two_units(3, says_epoch=False), at(None, final=1)]
    log = continued(earlier, [at(0, loss=99), at(9, loss=-9)])
    assert values_of("val", log) == [1, 2] and None not in table(log)
    assert values_of("loss", log) == [*range(9), -9]


def test_a_retry_from_scratch_leaves_nothing_of_the_dead_attempt():
    earlier = [at(0, val=5), at(0, best=5), at(1, val=9), at(1, best=9), at(2, val=1)]
    later = [at(0, val=6), at(0, best=6), at(1, val=4)]
    assert continued(earlier, later) == later


def test_a_restated_best_step_does_not_say_where_training_resumed():
    earlier = [at(1, loss=1), at(1, best=1), at(2, loss=2), at(3, loss=3)]
    log = continued(earlier, [at(1, best=1), at(4, loss=4), at(5, loss=5)])
    assert [row.values["loss"] for row in log if "loss" in row.values] == [1, 2, 3, 4, 5]


def test_rows_that_count_themselves_start_again_with_each_attempt():
    earlier, later = curve("loss", [None] * 2, [9, 1]), curve("loss", [None] * 2, [8, 7])
    assert continued(earlier, later) == later


@pytest.mark.parametrize("stepped", [True, False])
@pytest.mark.parametrize("saved_at", [0, 1, 3])
def test_a_function_that_resumes_logs_what_an_unbroken_one_does(stepped, saved_at):
    def train(trial, stop_at=None):
        start = trial.restore() or 0
        trial.log(parameters=7)
        for step in range(start, 6):
            trial.log(step=step if stepped else None, loss=1 / (step + 1))
            if step == stop_at:
                # With steps it redoes the last one.
                trial.save(step if stepped else step + 1)
                trial.log(step=step + 1, loss=99)
                return
        trial.finish_log()

    unbroken, resumed = Trial(), Trial()
    train(unbroken)
    train(resumed, saved_at)
    train(resumed)
    assert (resumed.values, resumed.warning) == (unbroken.values, None)


def test_values_that_an_older_checkpoint_pickled_still_load():
    stored = b"corchestrator.trial\n_values_from\n((lNa(lI3\na(lVloss\na(lF0.5\natR."
    assert pickle.loads(stored) == {(None, 3, "loss"): 0.5}


def test_files_are_joined_by_step_only_if_they_count_in_one_unit():
    batches = curve("loss", [1, 2, 3, 4])
    assert table(merged([curve("val", [2]), batches], {}))[2] == {"loss": 2, "val": 2}
    epochs = [at(epoch, "epoch", val=epoch, epoch=epoch) for epoch in (1, 2)]
    assert not any(
        {"loss", "val"} <= row.keys() for row in table(merged([epochs, batches], {})).values()
    )
    assert table(merged([epochs, batches[:2]], {}))[1] == {"loss": 1, "val": 1, "epoch": 1}


def test_a_file_that_repeats_the_start_of_another_is_a_copy():
    whole = curve("loss", [1, 2, 3])
    assert merged([whole[:1], whole, whole[:2]], {}) == whole


def test_a_retry_withdraws_printed_lines_that_follow_their_epochs():
    def printed(scores):
        return [row for epoch, s in enumerate(scores) for row in (at(epoch), at(None, score=s))]

    assert continued(printed([5, 9, 8]), printed([6, 4])) == printed([6, 4])
    assert values_of("score", continued(printed([5, 9, 8]), printed([0, 0, 7])[4:])) == [5, 9, 7]


def test_a_log_that_repeats_its_history_after_a_resume_costs_the_others_nothing():
    earlier = merged([curve("loss", [1, 2, 3]), curve("acc", [1, 2, 3])], {})
    later = merged([curve("loss", [1, 2, 3, 4]), curve("acc", [3, 4], [-3, -4])], {})
    assert table(continued(earlier, later)) == {
        step: {"loss": step, "acc": acc}
        for step, acc in zip((1, 2, 3, 4), (1, 2, -3, -4), strict=True)
    }

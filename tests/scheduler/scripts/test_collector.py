"""Logs as scripts really write them, read while they grow and across attempts."""

import json
import math

import pytest

from orchestrator.grid.file.keys.metric_sources import Source
from orchestrator.scheduler.scripts.collector import BadMetrics, Collector
from orchestrator.trial import Trial


class Attempt:
    def __init__(self, top, kind=None, where="", step=None):
        self.trial = Trial()
        self.dir = self.trial.dir = top / "trial"
        self.dir.mkdir(exist_ok=True)
        self._own = top / "own.jsonl"
        self._own.write_text("")
        sources = {Source(kind, where, step): str(self.dir / where)} if kind else {}
        self.collector = Collector(self.trial, self._own, sources, top / "history")

    def write(self, name, text, mode="a"):
        (self.dir / name).parent.mkdir(parents=True, exist_ok=True)
        with (self.dir / name).open(mode, newline="") as file:
            file.write(text)
        self.collector.collect(now=True)

    def report(self, *rows):
        self.write(self._own, "".join(json.dumps(row) + "\n" for row in rows))

    def curves(self):
        found = {}
        for (_, step, name), value in self.trial.values.items():
            found.setdefault(name, {})[step] = value
        return found

    def end(self):
        self.collector.close(ended_well=True)
        self.trial.finish_log()
        return self.curves()


@pytest.fixture
def attempt(tmp_path):
    return lambda *source, **keys: Attempt(tmp_path, *source, **keys)


@pytest.mark.parametrize(
    ("fields", "step"),
    [
        ({"epoch": 0, "iter": 3, "step": 7}, 7),
        ({"epoch": 0, "Iteration": 3}, 3),
        ({"time/total_timesteps": 64}, 64),
        ({"epoch": 1.5}, 2),
        ({"epoch": "best"}, None),
    ],
)
def test_the_step_is_the_finest_usual_counter_and_all_but_step_stay_metrics(attempt, fields, step):
    run = attempt()
    run.report(fields | {"c": {"d": [3]}})
    kept = {name: {step: value} for name, value in fields.items() if name != "step"}
    assert run.end() == kept | {"c.d.0": {step: 3}}


def test_lightnings_sparse_rows_new_headers_and_versions_give_one_curve_a_metric(attempt):
    run, first = attempt("csv", "**/metrics.csv"), "logs/version_9/metrics.csv"
    run.write(first, "epoch,loss,step\r\n0,0.9,4\r\n")
    assert run.curves()["loss"] == {4: 0.9}
    run.write(first, "epoch,loss,step,val_acc\r\n0,0.9,4,\r\n0,,4,0.5\r\n1,0.7,9,\r\n", "w")
    run.write("logs/version_10/metrics.csv", "epoch,step,test_acc\r\n2,10,0.6\r\n")
    assert run.end() == {
        "epoch": {4: 0, 9: 1, 10: 2},
        "loss": {4: 0.9, 9: 0.7},
        "val_acc": {4: 0.5},
        "test_acc": {10: 0.6},
    }
    assert run.trial.warning is None


@pytest.mark.parametrize(
    "text",
    [
        "step,loss\n1,0.5\n2,0.25",
        "Run of Monday\n\nstep;loss\n1;0,5\n2;2,5e-1\n",
        "Run of Monday,\n,\nstep,loss\n1,0.5\n,\n2,0.25\n",
        "step,loss\r1,0.5\r2,0.25%\r",
        "step,loss\nnp.int64(1),tensor([0.5])\n2,\"tensor(0.25, device='cuda:0')\"\n",
        "\ufeffstep;loss\r\n1;0.5\r\n\r\n2;0.25\r\n",
        "step\tloss\n1.0\t5e-1\n2.0\t0.25\n",
        '#{"t_start": 1}\n   step,   loss\n      1,    0.5\n      2,   0.25\n',
        ',"step","loss"\n0,1,0.5\n1,2,0.25\n',
        "step,loss,lr\n1,0.5,NA\nloss,step\n0.25,2\n",
        "step,loss\n1,0.5\n2,0.25\n2,0.25\n3",
    ],
)
def test_a_csv_file_is_read_however_it_is_spelled(attempt, text):
    run = attempt("csv", "log.csv")
    run.write("log.csv", text)
    assert (run.end(), run.trial.warning) == ({"loss": {1: 0.5, 2: 0.25}}, None)


def test_a_repeated_column_is_kept_and_thousands_may_be_parted(attempt):
    run = attempt("csv", "log.csv")
    run.write("log.csv", 'step,loss,loss\n1,"2,100.5",3\n')
    assert run.end() == {"loss": {1: 2100.5}, "loss.1": {1: 3}}


def test_a_quoted_field_may_span_lines_and_nan_is_a_value(attempt):
    run = attempt("csv", "log.csv", step="iter")
    run.write("log.csv", 'iter,sample,loss\n1,"to be,\nor not",nan\n')
    curves = run.end()
    assert curves["sample"] == {1: "to be,\nor not"} and math.isnan(curves["loss"][1])


def test_text_among_a_metrics_numbers_is_kept_and_warned_of(attempt):
    run = attempt("csv", "log.csv")
    run.write("log.csv", 'step,gain\n999,\u22120.5\n"1,000","tensor([1., 2.])"\n')
    assert run.end() == {"gain": {999: -0.5, 1000: "tensor([1., 2.])"}}
    assert '"gain" is a number at some steps and text' in run.trial.warning


def test_half_a_line_waits_for_its_end_and_a_torn_one_is_left_out(attempt, capsys):
    run = attempt("jsonl", "log.jsonl")
    run.write("log.jsonl", '{"step": 1, "loss": 0.')
    assert run.curves() == {}
    run.write("log.jsonl", '5}\n{"step": 2, "lo\n{"step": "3", "loss": "0.25"}\n{"step": 4, "lo')
    assert run.end() == {"loss": {1: 0.5, 3: 0.25}}
    assert "left out" in run.trial.warning and "line 2 of log.jsonl" in capsys.readouterr().err


def test_the_hugging_face_trainers_history_is_rows_and_a_final_object_has_no_step(attempt):
    history = [{"epoch": s / 4, "step": s, "eval_loss": 1 / s} for s in (2, 4)]
    run = attempt("json", "**/*.json")
    run.write("checkpoint-2/trainer_state.json", json.dumps({"log_history": history[:1]}))
    run.write("checkpoint-4/trainer_state.json", '{"log_hist')
    state = {"global_step": 4, "log_history": history}
    run.write("checkpoint-4/trainer_state.json", json.dumps(state), "w")
    run.write("all_results.json", '{"epoch": 1.0, "test": {"f1": "0.75"}}')
    assert run.end() == {
        "epoch": {2: 0.5, 4: 1, None: 1},
        "eval_loss": {2: 0.5, 4: 0.25},
        "test.f1": {None: 0.75},
    }
    assert run.trial.warning is None


def test_tensorboards_scalars_come_from_every_event_file_beneath(attempt):
    from tensorboardX import SummaryWriter

    run = attempt("tensorboard", ".")
    with SummaryWriter(str(run.dir / "runs/Jan01_host")) as writer:
        writer.add_scalar("hp_metric", -1, 0)
        writer.add_text("note", "no scalar", 1)
        for step in (1, 2):
            writer.add_scalar("val/loss", 0.1 * step, step)
            writer.add_scalars("acc", {"top1": step, "top5": 2 * step}, step)
    # torch's own writer names the folders of `add_scalars` like the last of these.
    SummaryWriter(str(run.dir / "keras")).close()
    for split, value in (("train", 1), ("validation", 2), ("epoch_loss_test", 3)):
        with SummaryWriter(str(run.dir / "keras" / split)) as writer:
            writer.add_scalar("epoch_loss", value, 0)
    [events] = (run.dir / "keras/train").iterdir()
    events.write_bytes(events.read_bytes() + b"\x30\0\0\0\0")
    assert run.end() == {
        "val/loss": {1: 0.1, 2: 0.2},
        "acc/top1": {1: 1, 2: 2},
        "acc/top5": {1: 2, 2: 4},
        "train/epoch_loss": {0: 1},
        "validation/epoch_loss": {0: 2},
        "epoch_loss/test": {0: 3},
    }


@pytest.mark.parametrize("where", ["**/log.csv", "**.csv", "**", "r**/*"])
def test_a_glob_does_not_search_a_linked_dataset(attempt, tmp_path, where):
    (tmp_path / "dataset").mkdir()
    run = attempt("csv", where)
    (run.dir / "data").symlink_to(tmp_path / "dataset")
    run.write("data/log.csv", "label\n3\n")
    run.write("run/log.csv", "step,loss\n1,0.5\n")
    assert run.end() == {"loss": {1: 0.5}}


def test_two_files_that_disagree_on_a_value_are_both_kept_and_warned_of(attempt):
    run = attempt("csv", "*.csv")
    run.write("train.csv", "step,loss\n1,0.5\n")
    run.write("val.csv", "step,loss\n1,0.7\n")
    assert run.end() == {"loss": {1: 0.5, 2: 0.7}, "step": {1: 1, 2: 1}}
    assert "steps repeat" in run.trial.warning


@pytest.mark.parametrize(
    ("source", "text", "cause"),
    [
        (("csv", "metrics.csv"), "step,loss\n1,2\n", "no file that matches metrics.csv.*log.csv"),
        (("tensorboard", "."), "", "no event file under"),
        (("csv", "log.csv"), "step,loss\n", "log.csv holds no metric"),
        (("csv", "log.csv"), "1,0.5\n", "line 1 of log.csv: expected a header"),
        (("csv", "log.csv", "iter"), "it,loss\n1,2\n", 'no field "iter"; it has it, loss'),
        (("csv", "log.csv"), "step,loss\n0.5,2\n", "step must be a whole number"),
        (("jsonl", "log.csv"), "{'loss': 1}\n", "one JSON object a line"),
        (("jsonl", "log.csv"), '{\n"loss": 1\n}', "its source is `json`"),
        (("json", "log.csv"), '{"loss": 1}\n{"loss": 2}', "on each line, use `jsonl`"),
        (("json", "log.csv"), '{"loss": ', "log.csv: Expecting value"),
    ],
)
def test_a_source_that_gives_nothing_fails_with_the_cause(attempt, source, text, cause):
    run = attempt(*source)
    run.write("log.csv", text)
    with pytest.raises(BadMetrics, match=cause):
        run.end()


def test_what_an_earlier_trial_left_outside_the_folder_is_not_this_trials(attempt, tmp_path):
    (log := tmp_path / "shared.csv").write_text("step,loss\n1,9\n2,9\n")
    with pytest.raises(BadMetrics, match="wrote no file"):
        attempt("csv", str(log)).end()
    run = attempt("csv", str(log))
    run.write(log, "1,0.5\n")
    assert run.end() == {"loss": {1: 0.5}}


def test_a_resumed_script_keeps_its_curve_up_to_where_it_took_it_up(attempt):
    first = attempt()
    first.report({"step": 0, "loss": 9}, {"step": 10, "loss": 8, "warm_up": 1})
    first.write("checkpoint", "15")
    first.report({"step": 20, "loss": 7}, {"step": 30, "loss": 6})
    second = attempt()
    second.report({"step": 0, "loss": 9}, {"step": 20, "loss": 5}, {"step": 25, "loss": 4})
    third = attempt()
    third.report({"step": 35, "loss": 3})
    assert third.end() == {"loss": {0: 9, 10: 8, 20: 5, 25: 4, 35: 3}, "warm_up": {10: 1}}


@pytest.mark.parametrize(
    ("mode", "text"), [("a", "3,0.3\n"), ("a", "step,loss\n3,0.3\n"), ("w", "step,loss\n3,0.3\n")]
)
def test_a_log_that_a_kill_tore_goes_on_or_is_written_anew(attempt, mode, text):
    first = attempt("csv", "log.csv")
    first.write("log.csv", "step,loss\n1,0.1\n")
    with (first.dir / "log.csv").open("a") as unread:
        unread.write("2,0.2\n3,0.9\n4,0.")
    attempt("csv", "log.csv").write("log.csv", text, mode)
    last = attempt("csv", "log.csv")
    assert (last.end(), last.trial.warning) == ({"loss": {1: 0.1, 2: 0.2, 3: 0.3}}, None)


def test_a_script_that_leaves_its_folder_empty_has_no_history(attempt, tmp_path):
    attempt().report({"step": 1, "loss": 1})
    assert not (tmp_path / "history").exists()


def test_a_history_from_before_the_log_model_goes_on(attempt, tmp_path):
    lines = [None, [1, {"loss": 9}], [2, {"loss": 8}], None, [2, {"loss": 7}]]
    (tmp_path / "history").write_text("\n".join(map(json.dumps, lines)) + '\n[3, {"lo')
    run = attempt()
    run.report({"step": 3, "loss": 6})
    assert run.end() == {"loss": {1: 9, 2: 7, 3: 6}}


def test_a_log_without_steps_goes_on_in_a_file_that_the_next_attempt_appends_to(attempt):
    attempt("csv", "log.csv").write("log.csv", "reward\n1\n9\n")
    second = attempt("csv", "log.csv")
    second.write("log.csv", "2\n")
    assert second.end() == {"reward": {0: 1, 1: 9, 2: 2}}


def test_a_file_that_is_written_anew_or_deleted_takes_its_rows_with_it(attempt):
    run = attempt("csv", "*.csv")
    run.write("log.csv", "step,acc\n0,0.5\n1,0.6\n2,0.7\n")
    run.write("scratch.csv", "step,other\n0,1\n")
    (run.dir / "scratch.csv").unlink()
    # Its first and last lines are the same, and it has grown.
    run.write("log.csv", "step,acc\n0,0.5\n1,0.9\n2,0.7\n3,0.8\n", "w")
    assert run.end() == {"acc": {0: 0.5, 1: 0.9, 2: 0.7, 3: 0.8}}


def test_tensorboards_purge_withdraws_the_events_of_an_earlier_writer(attempt):
    from tensorboardX import SummaryWriter

    run = attempt("tensorboard", ".")
    for suffix, purge, steps in (("a", None, (100, 170, 300)), ("b", 150, (200,))):
        with SummaryWriter(str(run.dir), purge_step=purge, filename_suffix=suffix) as writer:
            for step in steps:
                writer.add_scalar("loss", step, step)
        run.collector.collect(now=True)
    assert run.end() == {"loss": {100: 100, 200: 200}}


@pytest.mark.parametrize(
    ("first", "announced", "steps", "kept"),
    [(7, True, (0, 1), False), (0, False, (49, 99), False), (0, False, (50, 100), True)],
)
def test_lightnings_placeholders_are_no_values(attempt, first, announced, steps, kept):
    from tensorboardX import SummaryWriter
    from tensorboardX.summary import hparams

    run = attempt("tensorboard", ".")
    with SummaryWriter(str(run.dir / "loss_focal")) as writer:
        writer.add_scalar("loss", first, 0)
        for summary in hparams({"lr": 1}, {"loss": first}) if announced else ():
            writer.file_writer.add_summary(summary)
        for step in steps:
            writer.add_scalar("loss", 0.5, step)
    assert run.end() == {"loss": ({0: first} if kept else {}) | dict.fromkeys(steps, 0.5)}

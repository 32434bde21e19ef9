import json
import runpy
import shutil

import polars as pl
import pytest

from orchestrator.errors import InputError
from orchestrator.importing.domainbed_sweep import read_sweep
from orchestrator.results import STATE_COLUMNS, Results
from tests.synthetic import cell_table, summary_table


def imported(folder):
    sweep = read_sweep(folder, "sweep")
    done = pl.col("cell").is_in(sweep.metrics["cell"].implode())
    cells = sweep.cells.with_columns(
        pl.lit(None, dtype).alias(name) for name, dtype in STATE_COLUMNS.items()
    ).with_columns(
        state=pl.when(done).then(pl.lit("done")).otherwise(pl.lit("pending")).cast(pl.Categorical)
    )
    return Results(sweep.description, cells, sweep.metrics)


def write_run(folder, accuracies=(0.1, 0.2), lr=0.001, done=True, **args):
    defaults = {"dataset": "D", "algorithm": "ERM", "test_envs": [0], "hparams": None, "steps": 2}
    args = defaults | {"hparams_seed": 0, "trial_seed": 0, "output_dir": str(folder)} | args
    folder.mkdir(exist_ok=True)
    with (folder / "results.jsonl").open("a") as file:
        for step, accuracy in enumerate(accuracies):
            scores = {f"env{i}_{part}_acc": accuracy for i in range(3) for part in ("in", "out")}
            print(
                json.dumps({"args": args, "hparams": {"lr": lr}, "step": step} | scores), file=file
            )
    if done:
        (folder / "done").touch()


@pytest.mark.parametrize("rule", ["source_val", "oracle", "leave_one_out"])
def test_a_real_sweep_gives_domainbeds_own_means(shared, rule):
    folder = shared / "reference/domainbed-sweep"
    results = imported(folder)
    expected = pl.read_csv(folder / "expected.csv").filter(selection=rule)
    found = summary_table(results, rule).filter(metric="accuracy")
    keys = ["algorithm", "target", "n"]
    assert found.select(keys).rows() == expected.select(keys).rows()
    assert found["mean"].to_list() == pytest.approx(expected["mean"].to_list(), abs=1e-6)
    assert (results.cells["trial"].n_unique(), results.grid.notes) == (48, ())


def test_ids_follow_results_and_not_folders(tmp_path):
    ids = []
    for name, accuracies in (("a", (0.1, 0.2)), ("b", (0.1, 0.2)), ("c", (0.1, 0.3))):
        write_run(tmp_path / name, accuracies)
        ids.append(read_sweep(tmp_path / name, name).cells["cell"].item())
    assert ids[0] == ids[1] != ids[2]
    assert len(bytes.fromhex(ids[0])) == 10


def test_a_restart_after_a_torn_line_replaces_the_earlier_steps(tmp_path):
    write_run(tmp_path, [0.9], done=False)
    with (tmp_path / "results.jsonl").open("a") as file:
        file.write('{"args": {"data')
    write_run(tmp_path)
    results = imported(tmp_path)
    assert cell_table(results, steps=True)["accuracy"].to_list() == [0.1, 0.2]
    assert results.grid.notes == ("Torn lines, which were skipped: 1.",)


def test_unfinished_runs_are_counted_and_left_out(tmp_path):
    write_run(tmp_path / "whole")
    write_run(tmp_path / "running", done=False, trial_seed=1)
    write_run(tmp_path / "cut", [0.5], trial_seed=2)
    write_run(tmp_path / "empty", [], done=False)
    results = imported(tmp_path)
    assert summary_table(results).select("n", "missing").row(0) == (1, 2)
    assert sorted(note[-2] for note in results.grid.notes) == ["1", "2"]
    assert sorted(read_sweep(tmp_path, "sweep").left_out) == [
        "cut: its records end at step 0 of 2",
        "empty: it has no record in results.jsonl",
        'running: it has no file "done"; its last record is of step 1',
    ]


@pytest.mark.parametrize("case", ["domainbed-last-step", "swad-records"])
def test_older_and_forked_sweeps_are_read(shared, tmp_path, monkeypatch, case):
    script = (shared / "cases" / case / "make.py").resolve()
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script))
    cells = cell_table(imported(tmp_path / "sweep"))
    assert cells.select("target", "accuracy").rows() == [(0, 0.5), (1, 0.5), (2, 0.5)]


def test_the_forks_runs_join_over_seeds_and_its_log_says_which_finished(tmp_path):
    for seed, log in enumerate(["=== Summary ===", "step 0"]):
        folder = tmp_path / f"PACS{seed}"
        folder.mkdir()
        (folder / "log.txt").write_text(log)
        args = {"dataset": "D", "algorithm": "ERM", "trial_seed": seed, "name": folder.name}
        scores = {f"env{i}_{part}": 0.5 for i in range(2) for part in ("in", "out")}
        records = [
            {"args": args | {"real_test_envs": [target]}, "hparams": {"swad": "x"}, "step": 0}
            for target in range(2)
        ]
        (folder / "results.jsonl").write_text("\n".join(json.dumps(r | scores) for r in records))
    results = imported(tmp_path)
    assert summary_table(results).filter(metric="accuracy")["n"].to_list() == [2, 1]
    assert any("before averaging" in note for note in results.grid.notes)
    assert read_sweep(tmp_path, "s").left_out == ("PACS1 (target 1): its log.txt has no summary",)


@pytest.mark.parametrize("flag", [None, '{"lr": 0.1}'])
def test_runs_that_differ_only_in_hparams_stay_apart(tmp_path, flag):
    write_run(tmp_path / "a")
    write_run(tmp_path / "b", (0.3, 0.4), lr=0.1, hparams=flag)
    summary = summary_table(imported(tmp_path)).filter(metric="accuracy")
    assert sorted(summary.select("n", "mean").rows()) == [(1, 0.2), (1, 0.4)]


def test_a_copied_run_counts_once(tmp_path):
    write_run(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    results = imported(tmp_path)
    assert results.cells.height == 1
    assert "repeat" in results.grid.notes[0]
    assert read_sweep(tmp_path, "sweep").left_out == ("a: it repeats the arguments of b",)


def test_missing_leave_one_out_runs_are_named(tmp_path):
    write_run(tmp_path / "a")
    with pytest.raises(InputError, match="without --single_test_envs"):
        summary_table(imported(tmp_path), "leave_one_out")
    write_run(tmp_path / "b", test_envs=[0, 1])
    with pytest.raises(InputError, match=r"test_envs=\[0,2\] \(pending\)"):
        summary_table(imported(tmp_path), "leave_one_out")


def test_a_folder_that_is_no_sweep_is_refused(tmp_path):
    with pytest.raises(InputError, match="is not a folder"):
        read_sweep(tmp_path / "absent", "sweep")
    with pytest.raises(InputError, match=r"has no results\.jsonl"):
        read_sweep(tmp_path, "sweep")
    (tmp_path / "results.jsonl").write_text('{"loss": 1}\n')
    with pytest.raises(InputError, match=r'results\.jsonl:1: .*"args"'):
        read_sweep(tmp_path, "sweep")


@pytest.mark.parametrize("steps", [2, None])
def test_runs_that_share_a_folder_are_all_read_and_its_done_counts_for_the_finished(
    tmp_path, steps
):
    write_run(tmp_path, (0.1, 0.8), steps=steps)
    write_run(tmp_path, (0.5,), steps=steps, test_envs=[2])
    write_run(tmp_path, (0.1, 0.9), steps=steps, test_envs=[1])
    # As if they had run at once.
    lines = (tmp_path / "results.jsonl").read_text().splitlines(keepends=True)
    (tmp_path / "results.jsonl").write_text("".join(sorted(lines, key=lambda x: '"step": 1' in x)))
    assert cell_table(imported(tmp_path)).select("target", "accuracy").rows() == [
        (0, 0.8),
        (1, 0.9),
    ]
    [reason] = read_sweep(tmp_path, "sweep").left_out
    assert "test_envs [2]" in reason and "end at step 0" in reason


def test_an_unfinished_second_start_neither_mixes_with_the_first_nor_takes_its_done(tmp_path):
    write_run(tmp_path, (0.1, 0.2, 0.3), steps=None)
    write_run(tmp_path, (0.7, 0.9), steps=None)
    assert cell_table(imported(tmp_path), steps=True)["accuracy"].to_list() == [0.1, 0.2, 0.3]
    assert "start 2 of 2" in read_sweep(tmp_path, "sweep").left_out[0]


def test_two_copies_of_a_run_that_wrote_at_once_are_left_out(tmp_path):
    write_run(tmp_path / "other", trial_seed=1)
    for accuracies in ((0.1, 0.2, 0.3), (0.4, 0.5, 0.6)):
        write_run(tmp_path / "twice", accuracies, steps=3)
    file = tmp_path / "twice/results.jsonl"
    lines = file.read_text().splitlines()
    file.write_text("\n".join(sorted(lines, key=lambda line: json.loads(line)["step"])))
    assert "wrote at once" in read_sweep(tmp_path, "sweep").left_out[0]


def test_the_forks_crashed_start_is_not_finished_by_the_next_ones_summary(tmp_path):
    (tmp_path / "log.txt").write_text("=== Summary ===")
    scores = {f"env{i}_{part}": 0.5 for i in range(2) for part in ("in", "out")}
    args = {"dataset": "D", "algorithm": "ERM"}
    records = [
        {"args": args | {"trial_seed": seed, "real_test_envs": [target]}, "hparams": {}, "step": 0}
        for seed, target in [(0, 0), (1, 0), (1, 1)]
    ]
    (tmp_path / "results.jsonl").write_text("\n".join(json.dumps(r | scores) for r in records))
    assert cell_table(imported(tmp_path)).select("seed", "target").rows() == [(1, 0)]

import json
import math
from pathlib import Path

import pytest

from orchestrator.commands.tune.candidates import (
    Candidate,
    Contest,
    combinations_of,
    contests_of,
    numbered,
)
from orchestrator.commands.tune.command import tune
from orchestrator.commands.tune.endings import CandidateEnding
from orchestrator.commands.tune.rungs import RungJudge, score
from orchestrator.commands.tune.standings import Standing, standings_table
from orchestrator.commands.tune.tuned_grid import as_yaml, tuned_keys
from orchestrator.errors import InputError
from orchestrator.grid.cells.expansion import expand
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.planning.trial_queue import params_json
from orchestrator.request import Request, RunOptions
from orchestrator.trial import Rule, Trial
from tests.lab import wait_for
from tests.manual import follow

STEPPER = """
    from orchestrator.trial import Metric, Rule, workload

    def resolve(params):
        return params | {"algorithm": params["algorithm"].lower()}

    @workload(
        eval_only=["target"],
        resolve=resolve,
        metrics={"error": Metric("lower", reads_target=True)},
        rules={"oracle": Rule("error", "min"), "held": Rule("loss", "min", extra_runs=True)},
    )
    def train(trial, lr: float = 0.5, algorithm: str = "a", target: int = 0, tag: str = "",
              optim: dict[str, float] | None = None, seed: int = 0):
        for step in range(0, 1000, 100):
            with open("steps", "a") as log:
                print(algorithm, lr, step, file=log)
            if 0.3 < lr < 0.34:
                raise ValueError("a bad rate")
            diverged = lr < 0.2 and step == 900
            loss = abs(lr - {"a": 0.1, "b": 0.55}[algorithm]) + 1 / (1 + step)
            trial.log(step=step, loss=float("nan") if diverged else loss)
"""
GRID = """
    workload: stepper.py:train
    axes: {algorithm: [A, b], target: [1, 2]}
    search: {draws: 11, lr: {uniform: [0, 1]}}
    seeds: 2
"""


def expanded(grid):
    return expand(grid, load_workload(grid), {}, Path("data"))


def cells(grid):
    table = expanded(grid).cells
    rows = table.select("seed", "case", params_json(table)).iter_rows()
    return [{"seed": seed, "case": case} | json.loads(params) for seed, case, params in rows]


def in_any_order(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


@pytest.mark.parametrize(
    ("steps", "compared_at"),
    [
        ([0, 100, 200], [100]),
        (range(0, 1000, 100), [100, 300]),
        (range(1, 9001), [1000, 3000]),
        ([500], []),
        ([0], []),
    ],
)
def test_rungs_fall_after_a_ninth_and_a_third_and_never_at_either_end(steps, compared_at):
    trial, seen = Trial(), []
    judge = RungJudge(Rule("loss", "min"), max(steps), lambda *_: seen.append(step) or True)
    for step in steps:
        trial.log(step=step, loss=1.0)
        assert judge(trial, step) is None
    assert seen == compared_at


def test_a_metric_logged_for_each_cell_counts_once_all_have_it():
    trial, asked = Trial([{"M": 1}, {"M": 2}]), []
    judge = RungJudge(Rule("loss"), 9, lambda *question: asked.append(question))
    trial.log(step=1, cell=trial.cells[0], loss=1)
    assert judge(trial, 1) is None
    trial.log(step=1, cell=trial.cells[1], loss=3)
    assert judge(trial, 1) == "ASHA ruled it out by loss"
    assert asked == [(1, 2)]


def test_the_summary_tells_cancelled_from_failed_and_allows_for_runs_of_unequal_length():
    endings = {
        "short": CandidateEnding({10: 1.0}),
        "long": CandidateEnding({50: 0.5}),
        "cut": CandidateEnding({2: 3.0}, stopped_at=2),
        "cancelled": CandidateEnding(cancelled=True),
    }
    contest = Contest("", tuple(Candidate(trial, 0, "") for trial in endings), (0,))
    rule = Rule("loss", "min")
    summary = standings_table([Standing.of(contest, endings, rule)], rule)
    assert "2 ran to the end, 1 stopped early and 0 failed. You cancelled 1." in summary
    assert "saved about 28 of 90 steps" in summary


def test_a_score_follows_the_rule_and_a_diverged_run_has_none():
    curve = {0: math.nan, 1: 0.9, 2: 0.7}
    assert score(curve, Rule("m")) == 0.9
    assert score(curve, Rule("m", "min")) == score(curve, Rule("m", last_step=True)) == 0.7
    assert math.isnan(score(curve | {3: math.nan}, Rule("m")))
    assert math.isnan(score(curve | {3: math.inf}, Rule("m")))


@pytest.mark.parametrize("draw", [0, 2])
@pytest.mark.parametrize(
    ("more", "sets", "wheres"),
    [
        ("params: {tag: 010}", [], []),
        ("params: {tag: 'a: [b] #c'}", ["target=[3, 4, 5]", "seeds=[4]"], []),
        ("exclude: [{algorithm: b, target: 2}]", [], []),
        ("exclude: [{algorithm: b, seed: 1}]", [], ["target=2"]),
        (
            "cases: [{label: one, tag: x}, {label: two, tag: y}, {label: three, tag: z}]\n"
            "    exclude: [{case: two, target: 1}]",
            [],
            ["case=[one, two]"],
        ),
        (
            "cases: [{optim: {beta: 0.5, eps: 1}, search: {optim.beta: {uniform: [0, 1]}}}]",
            ["target={from: 1, to: 3}"],
            [],
        ),
    ],
)
def test_the_new_grid_has_exactly_the_cells_of_the_winning_draw(lab, draw, more, sets, wheres):
    lab.write("stepper.py", STEPPER)
    grid = read_grid(lab.write("g.yaml", f"{GRID}    {more}"), sets, wheres)
    combinations = combinations_of(grid)
    contests = contests_of(expanded(numbered(grid, combinations)), combinations)
    draws = {number: draw for contest in contests for number in contest.combinations}
    text = as_yaml(["a\nheader"], tuned_keys(grid, combinations, draws, grid.path.parent))

    tuned = read_grid(lab.write("tuned.yaml", text))
    drawn = cells(read_grid(grid.path, sets, [*wheres, f"draw={draw}"]))
    assert not tuned.search
    assert in_any_order(c for c in cells(tuned) if c["seed"] == grid.seeds[0]) == in_any_order(
        c for c in drawn if c["seed"] == grid.seeds[0]
    )
    assert len(cells(tuned)) == len(drawn)


@pytest.mark.parametrize(
    ("options", "sets", "message"),
    [
        ({}, [], "give --select min:val_loss"),
        ({"select": "last"}, [], "needs a metric"),
        ({"select": "min:error"}, [], '"error" reads the target'),
        ({}, ["select=oracle"], '"error" reads the target'),
        ({"select": "held"}, [], "scores a draw by other runs"),
        ({"select": "min:loss"}, ["search=null"], "has no search"),
        ({"select": "min:loss"}, ["search.draws=1"], "no two different candidates"),
        ({"select": "min:loss"}, ["lrr=1"], 'did you mean "lr"'),
        ({"select": "min:loss"}, ["target={from: 1, to: 1001}"], "the limit for tuning is 2,000"),
        ({"address": "http://127.0.0.1:8265"}, [], "runs on a node"),
        ({"output": "stepper.py"}, [], "exists; give -o another file"),
        ({"output": "g.yaml", "force": True}, [], "a new grid file"),
        ({"output": "absent/g.yaml"}, [], "cannot write in"),
    ],
)
def test_a_search_that_cannot_be_right_is_refused_before_it_starts(lab, options, sets, message):
    lab.write("stepper.py", STEPPER)
    request = Request(str(lab.write("g.yaml", GRID)), str(lab.folder / "results"), sets=sets)
    if "output" in options:
        options = options | {"output": lab.folder / options["output"]}
    run = RunOptions(options.get("address"))
    with pytest.raises(InputError, match=message):
        tune(request, run, **{key: value for key, value in options.items() if key != "address"})
    assert {file.name for file in lab.folder.iterdir()} - {"__pycache__"} == {
        "g.yaml",
        "stepper.py",
    }


@pytest.mark.parametrize("rule", ["min:error", "max:accuracy", "oracle", "oracle_step"])
def test_classify_is_never_tuned_on_its_target(lab, rule):
    text = """
        workload: classify
        params: {dataset: rotated_digits, sources: [0, 30], target: 60}
        search: {lr: {loguniform: [1e-4, 1e-2]}}
    """
    request = Request(str(lab.write("g.yaml", text)), str(lab.folder / "results"))
    with pytest.raises(InputError, match="reads the target"):
        tune(request, RunOptions(), select=rule)


def test_each_algorithm_gets_its_best_sound_draw_for_fewer_steps(cluster_lab):
    lab = cluster_lab
    lab.write("stepper.py", STEPPER)
    grid = read_grid(lab.write("g.yaml", GRID))
    rates = {cell["lr"] for cell in cells(grid) if cell["seed"] == 0}
    sound = [lr for lr in rates if lr >= 0.2 and not 0.3 < lr < 0.34]
    assert min(rates) < 0.2, "the best-looking draw must diverge"
    (lab.folder / "out").mkdir()

    told = lab.orch("tune", "g.yaml", "--select", "min:loss", "--workers", 1, "-o", "out/t.yaml")

    tuned = read_grid(lab.folder / "out/t.yaml")
    assert {(cell["algorithm"], cell["lr"]) for cell in cells(tuned)} == {
        ("a", min(sound)),
        ("b", min(sound, key=lambda lr: abs(lr - 0.55))),
    }
    assert tuned.select == Rule("loss", "min")
    assert "ASHA, for min:loss at seed 0" in tuned.text
    assert lab.plan("out/t.yaml")["cells"] == 8
    assert told.stderr.count("): failed: ValueError: a bad rate") == 2
    reached = {(a, lr): int(step) for a, lr, step in map(str.split, lab.lines("steps"))}
    steps = [step for step in reached.values() if step]
    assert len(reached) == 22
    assert f"saved {sum(900 - step for step in steps):,} of {900 * len(steps):,}" in told.stdout
    assert steps.count(900) < len(steps) / 2


def test_a_candidate_that_stop_if_ends_neither_wins_nor_counts_as_a_full_run(cluster_lab):
    lab = cluster_lab
    lab.write(
        "w.py",
        """
        def train(trial, lr: float = 9):
            for step in range(1, 10):
                trial.log(step=step, loss=1 / lr, norm=lr * step)
        """,
    )
    lab.write("g.yaml", "workload: w.py:train\nsearch: {lr: {choice: [1, 9]}}")
    told = lab.orch(
        "tune", "g.yaml", "--select", "min:loss", "--set", "stop_if={norm: {above: 20}}"
    )
    assert "stopped at step 3" in told.stderr and "saved 6 of 18 steps" in told.stdout
    assert [cell["lr"] for cell in cells(read_grid(lab.folder / "g-tuned.yaml"))] == [1]


def test_the_manuals_example_runs(cluster_lab):
    assert "Early stopping saved" in follow(cluster_lab, "docs/tuning.md")
    assert cluster_lab.export().group_by("momentum", "lr").len()["len"].to_list() == [3, 3]


def test_a_command_is_ended_at_its_rung(cluster_lab):
    cluster_lab.write(
        "script.py",
        """
        import json, os, sys, time
        width = int(sys.argv[1])
        for step in range(1, 10):
            with open(os.environ["ORCH_METRICS"], "a") as metrics:
                print(json.dumps({"step": step, "acc": step - abs(width - 2)}), file=metrics)
            if width == 9:
                time.sleep(3600)
        """,
    )
    cluster_lab.write(
        "g.yaml",
        """
        command: python script.py {width}
        params: {width: 1}
        search: {width: {choice: [2, 9]}}
        select: {max: acc}
        """,
    )
    told = cluster_lab.orch("tune", "g.yaml", "--workers", 1)
    assert "(width=9): stopped at step 1" in told.stderr
    assert [cell["width"] for cell in cells(read_grid(cluster_lab.folder / "g-tuned.yaml"))] == [2]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return {'loss': lr}", "logged no steps"),
        ("trial.log(step=1, los=lr)", 'never logged "loss" as a number at a step; did you mean'),
    ],
)
def test_a_workload_without_the_curve_is_told_so_after_one_run(cluster_lab, body, message):
    cluster_lab.write("flat.py", f"def train(trial, lr: float = 1):\n    {body}")
    cluster_lab.write("g.yaml", "workload: flat.py:train\nsearch: {lr: {uniform: [0, 1]}}")
    told = cluster_lab.orch("tune", "g.yaml", "--select", "min:loss", code=1)
    assert message in told.stderr
    assert "draw 1" not in told.stderr


@pytest.mark.slow
def test_an_interrupted_search_goes_on_where_it_was_and_judges_as_before(cluster_lab):
    lab = cluster_lab
    lab.write(
        "w.py",
        """
        import os, signal, time
        def train(trial, width: int = 5):
            signal.signal(signal.SIGUSR1, signal.SIG_IGN)
            for step in range(trial.restore() or 1, 10):
                with open("steps", "a") as log:
                    print(width, step, file=log)
                trial.log(step=step, loss=width + 1 / step)
                while width == 2 and step == 5 and not os.path.exists("go"):
                    if trial.checkpoint_due:
                        trial.save(step + 1)
                    time.sleep(0.05)
        """,
    )
    search = "search: {draws: 6, width: {choice: [1, 2, 3, 4, 6, 7, 8, 9]}}"
    grid = read_grid(lab.write("g.yaml", f"workload: w.py:train\nseeds: [3]\n{search}"))
    assert [cell["width"] for cell in cells(grid)] == [5, 1, 2, 4, 3]
    command = ["tune", "g.yaml", "--select", "min:loss", "--workers", 1]
    process = lab.start(*command)
    wait_for(lambda: "2 5" in lab.lines("steps") or process.poll() is not None)
    wait_for(lambda: [each["step"] for each in lab.status()["running_trials"]] == [5])
    assert "orch submit" not in lab.read("status", "g")
    assert "`orch tune` on g is running" in lab.orch("ls").stderr
    assert "`orch tune` goes on" in lab.read("stop")
    assert "The same command goes on from here" in lab.finish(process, 130).stderr

    assert not list((lab.folder / "results").rglob("*.parquet"))

    assert "`orch tune --rerun cancelled` takes" in lab.read("cancel", "--where", "width=3")
    lab.write("go", "")
    told = lab.orch(*command, "--rerun", "cancelled")
    assert "Going on from the 2 candidates" in told.stderr and "orch submit" not in told.stderr
    assert len(set(lab.lines("steps"))) == len(lab.lines("steps"))
    assert "(width=2): loss 2.11111" in told.stderr
    # Against 5, 2 and 4 alone, it would be in the best third.
    assert "(width=3): stopped at step 1" in told.stderr
    assert "Of 5 candidates" in told.stdout
    [winner] = cells(read_grid(lab.folder / "g-tuned.yaml"))
    assert (winner["width"], winner["seed"]) == (1, 4)
    assert not [file for file in (lab.folder / "results").rglob("*") if file.is_file()]

"""`orch cancel`, `submit --extend` and `stop_if`, on real runs."""

import pytest

from orchestrator.grid.file.reader import read_grid
from orchestrator.scheduler.worker.runner import Runner
from orchestrator.trial import Trial
from tests.lab import wait_for
from tests.manual import follow

NAN, INF = float("nan"), float("inf")
WAITING = """
    import os, time

    def train(trial, lr: float):
        with open("began", "a") as began:
            print(lr, file=began)
        trial.log(step=0, loss=lr)
        while lr > 1 and not os.path.exists("finish"):
            if trial.checkpoint_due:
                trial.save("resumed")
            time.sleep(0.05)
        return {"start": trial.restore() or "anew"}
"""
LOGGING = """
    from orchestrator import workload

    @workload(eval_only=["target"])
    def train(trial, curve: list[float], target: int = 0, how: str = "plain"):
        trial.keep("half trained")
        for step, value in enumerate(curve):
            if how == "by cell":
                for cell in trial.cells:
                    trial.log(step=step, cell=cell, loss=value + cell.target)
            elif how == "catching":
                try:
                    trial.log(step=step, loss=value)
                except BaseException:
                    pass
            elif how != "returned":
                trial.log(step=None if how == "stepless" else step, loss=value)
        return {"loss": value} if how == "returned" else None
"""


def attempt(lab, stop_if, curve, how="plain", judge=None):
    lab.write("logging_steps.py", LOGGING)
    grid = lab.write("g.yaml", f"workload: logging_steps.py:train\nstop_if: {stop_if}")
    trial = Trial([{"target": 0}, {"target": 1}], keeps_model=True)
    return Runner(read_grid(grid)).call({"curve": curve, "how": how}, trial, judge), trial


@pytest.mark.parametrize(
    ("stop_if", "curve", "how", "cause", "steps"),
    [
        ("{loss: nan}", [1, NAN, 1], "plain", "loss was NaN at step 1", 2),
        ("{loss: .nan}", [1, -INF, 1], "catching", "loss was infinite at step 1", 2),
        ("{loss: nan}", [1, NAN, 1], "stepless", "loss was NaN at step 1", 2),
        ("{loss: {above: 10}}", [10, 11, 1], "plain", "loss was above 10 at step 1", 2),
        ("{loss: {above: 10}}", [-INF, NAN, 1], "plain", "loss was NaN at step 1", 2),
        ("{loss: {above: 10}}", [10, 11, 1], "by cell", "loss was above 10 at step 1", 2),
        ("{loss: {below: 1, after: 2}}", [0, 0, 0, 0], "plain", "loss was below 1 at step 2", 3),
        ("{loss: [{above: 9, after: 5}, {below: 0}]}", [10, 0, 10], "plain", None, 3),
        ("{loss: nan}", [NAN], "returned", None, 1),
    ],
)
def test_stop_if_ends_a_trial_at_the_first_value_that_meets_it(
    lab, stop_if, curve, how, cause, steps
):
    found, trial = attempt(lab, stop_if, curve, how)
    assert (found, len({key.step for key in trial.values})) == (cause, steps)
    assert trial.kept() == (None if cause else "half trained")


def test_a_judge_ends_a_trial_as_stop_if_does_and_is_not_asked_again(lab):
    asked = []

    def judge(trial, step):
        asked.append(step)
        return "it was behind" if step == 1 else None

    cause, trial = attempt(lab, "{loss: nan}", [3, 2, 1], "catching", judge)
    assert (cause, asked) == ("it was behind at step 1", [0, 1])
    assert list(trial.values.values()) == [3, 2] and trial.kept() is None


@pytest.mark.parametrize("ending", ["exit 0", "exit 1", "exec sleep 3600"])
def test_a_scripts_result_is_the_same_however_far_it_got_before_its_log_was_read(lab, ending):
    rows = [f'{{"step": {step}, "loss": {step}}}' for step in range(5)] + ['{"test": 1}']
    lab.write("rows", "\n".join(rows) + "\n")
    lab.write("run.sh", f'cat rows >> "$ORCH_METRICS"; {ending}')
    grid = lab.write("g.yaml", "command: sh run.sh\nstop_if: {loss: {above: 1}}")
    trial = Trial()
    assert Runner(read_grid(grid)).call({}, trial) == "loss was above 1 at step 2"
    assert list(trial.values.values()) == [0, 1, 2]


def test_a_metric_that_stop_if_never_sees_is_named(lab):
    assert attempt(lab, "{loss: nan}", [1])[1].warning is None
    assert 'did you mean "loss"' in attempt(lab, "{los: nan}", [1])[1].warning


@pytest.mark.parametrize(
    ("stop_if", "message"),
    [
        ("nan", "expected {loss: nan}"),
        ("{loss: 10}", "expected {loss: nan}"),
        ("{loss: {after: 5}}", "expected {loss: nan}"),
        ("{loss: {abve: 1}}", 'did you mean "above"'),
        ("{loss: {above: much}}", "much"),
        ("{loss: {above: 1, below: 2}}", "every value of loss"),
    ],
)
def test_a_stop_if_that_cannot_be_meant_is_refused_with_its_line(lab, stop_if, message):
    grid = lab.write("g.yaml", f"workload: w.py:train\nstop_if: {stop_if}")
    [mistake] = map(str, read_grid(grid).mistakes)
    assert "g.yaml:2: stop_if: " in mistake and message in mistake


def test_a_script_that_was_stopped_early_is_done_marked_and_can_be_rerun(cluster_lab):
    lab = cluster_lab
    lab.write(
        "script.py",
        """
        import os, sys, time
        lr = float(sys.argv[1])
        for step in range(5):
            print("step", step, "loss", lr**step)
        while lr > 1 and not os.path.exists("finish"):
            time.sleep(0.05)
        """,
    )
    lab.write(
        "g.yaml",
        r"""
        command: python script.py {lr}
        axes: {lr: [0.5, 4]}
        metrics: {stdout: 'step (?P<step>\d+) loss (?P<loss>\S+)'}
        stop_if: {loss: {above: 10}}
        """,
    )
    assert "1 of them stopped early" in lab.orch("submit", "g.yaml").stderr
    assert lab.export().select("step", "loss").rows() == [(4, 0.5**4), (2, 16)]
    status = lab.status()
    assert (status["done"], status["failed"], status["stopped_early"]) == (2, 0, 1)
    assert lab.export("--summary")["stopped_early"].to_list() == [0, 1]
    assert "loss was above 10 at step 2" in lab.read("report")
    assert "ended this trial: loss was above 10" in lab.read("logs", "--where", "lr=4")

    assert "`stop_if` ended 1 of the trials" in lab.orch("submit", "g.yaml").stderr
    lab.write("finish", "")
    lab.edit("g.yaml", "stop_if", "# stop_if")
    assert "1 to run" in lab.orch("submit", "g.yaml", "--rerun", "early").stderr
    assert (lab.export()["loss"][1], lab.status()["stopped_early"]) == (256, 0)


def test_a_run_drops_cancelled_trials_takes_new_ones_and_refuses_other_code(cluster_lab):
    lab = cluster_lab
    lab.write("w.py", WAITING)
    lab.write("g.yaml", "workload: w.py:train\naxes: {lr: [2, 3, 4]}\ngrace: 5m")
    submit = lab.start("submit", "g.yaml", "--workers", 2)
    wait_for(lambda: len(lab.lines("began")) == 2 and lab.status()["running"] == 2)
    running, other = map(float, lab.lines("began"))
    [waiting] = {2, 3, 4} - {running, other}
    said = lab.read("cancel", "--where", f"lr=[{running}, {waiting}]")
    assert "Cancelled 2 trials, 1 of them running" in said

    lab.edit("w.py", "loss=lr", "loss=-lr")
    refusal = lab.orch("submit", "g.yaml", "--extend", code=2).stderr
    assert "w.py was edited since the run began" in refusal
    lab.edit("w.py", "loss=-lr", "loss=lr")
    assert "1 more trial" in lab.orch("submit", "g.yaml", "--extend", "--set", "lr=0.5").stderr
    # The run's earlier cells are not in that slice, and can be watched and cancelled all the same.
    wait_for(lambda: [lab.status()[key] for key in ("done", "running", "cancelled")] == [1, 1, 2])
    assert "Cancelled 1 trial." in lab.read("cancel", "--where", f"lr={waiting}")
    lab.edit("g.yaml", "4]", "4, 0.5]")
    said = lab.orch("submit", "g.yaml", "--extend", "--set", "grace=1s").stderr
    assert "0 more trials" in said and "`grace` has changed" in said
    assert "grace" not in lab.read("status")
    lab.write("finish", "")
    assert "; 2 cancelled" in lab.finish(submit).stderr
    assert sorted(map(float, lab.lines("began"))) == sorted([0.5, running, other])
    status = lab.status()
    assert (status["done"], status["failed"], status["cancelled"]) == (2, 0, 2)
    assert lab.export("--summary").filter(metric="loss")["cancelled"].sum() == 2
    assert "were cancelled" in lab.read("report")
    assert lab.plan("g.yaml")["to_run"] == 0

    lab.orch("submit", "g.yaml", "--extend", "--rerun", "cancelled")
    starts = dict(lab.export().select("lr", "start").rows())
    assert starts == {0.5: "anew", running: "resumed", waiting: "anew", other: "anew"}


def test_a_trial_that_finishes_within_a_cancels_grace_is_reported_as_finished(cluster_lab):
    lab = cluster_lab
    lab.write(
        "w.py",
        """
        import time

        def train(trial, ends: str):
            with open("began", "a") as began:
                print(ends, file=began)
            while not trial.checkpoint_due:
                time.sleep(0.05)
            if ends == "saving":
                trial.save("half way")
            return {"loss": 1}
        """,
    )
    lab.write("g.yaml", "workload: w.py:train\naxes: {ends: [saving, done]}\ngrace: 5m")
    submit = lab.start("submit", "g.yaml", "--workers", 2)
    wait_for(lambda: len(lab.lines("began")) == 2 and lab.status()["running"] == 2)
    said = lab.read("cancel", "--where", "ends=[saving, done]")
    assert "Cancelled 1 trial, 1 of them running. The results of 1 finished one stay." in said
    assert "; 1 cancelled" in lab.finish(submit).stderr
    assert lab.export()["ends"].to_list() == ["done"]


def test_a_cancelled_rerun_stays_cancelled_until_it_is_asked_for(cluster_lab):
    lab = cluster_lab
    lab.write(
        "w.py",
        """
        import os, time

        def train(a: int):
            while os.path.exists("slow") and a == 1:
                time.sleep(0.05)
            return {"loss": 1 + os.path.exists("second")}
        """,
    )
    lab.write("g.yaml", "workload: w.py:train\naxes: {a: [1, 2]}\ngrace: 1s")
    lab.orch("submit", "g.yaml")
    slow, _ = lab.write("slow", ""), lab.write("second", "")
    submit = lab.start("submit", "g.yaml", "--rerun", "all", "--workers", 2)
    wait_for(lambda: lab.export()["loss"].to_list() == [1, 2] and lab.status()["running"])
    assert "Cancelled 1 trial" in lab.read("cancel", "--where", "a=[1, 2]")
    assert "; 1 cancelled" in lab.finish(submit).stderr
    slow.unlink()
    assert (lab.status()["cancelled"], lab.plan("g.yaml")["to_run"]) == (1, 0)
    assert lab.export()["loss"].to_list() == [1, 2]

    assert "1 done, 1 to run" in lab.orch("submit", "g.yaml", "--rerun", "cancelled").stderr
    assert (lab.export()["loss"].to_list(), lab.status()["done"]) == ([2, 2], 2)


def test_commands_say_which_results_a_failed_or_stopped_rerun_has_left(cluster_lab):
    lab = cluster_lab
    lab.write(
        "w.py",
        """
        import os, time

        def train(a: int):
            if os.listdir("flags"):
                assert a != 1, "boom"
                time.sleep(3600)
            return {"loss": a}
        """,
    )
    lab.write("g.yaml", "workload: w.py:train\naxes: {a: [1, 2]}\ngrace: 1s\nretries: 0")
    (lab.folder / "flags").mkdir()
    lab.orch("submit", "g.yaml")
    lab.write("flags/second", "")
    submit = lab.start("submit", "g.yaml", "--rerun", "all", "--workers", 2)
    wait_for(lambda: [lab.status()[state] for state in ("failed", "running")] == [1, 1])
    assert "`orch submit --rerun all` goes on" in lab.read("stop")
    lab.finish(submit, 130)
    assert [lab.status()[state] for state in ("done", "failed", "pending")] == [0, 1, 1]
    planned, exported = lab.orch("plan").stdout, lab.orch("export", "-o", "t.csv").stderr
    for said in (lab.read("status"), planned, exported):
        assert "The rerun failed in 1 trial" in said and "has yet to redo 1 trial" in said
    assert "2 done, 0 to run" in planned
    shown = lab.read("show", "--where", "a=1")
    assert "boom" in shown and "from before that rerun" in shown


def test_the_guide_runs(cluster_lab):
    follow(cluster_lab, "docs/guides/watching.md")
    status = cluster_lab.status()
    assert (status["done"], status["stopped_early"]) == (4, 1)

"""Real scripts, run as a worker runs them."""

import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from orchestrator.grid.file.keys.metric_sources import Source
from orchestrator.grid.workload.command import Command
from orchestrator.scheduler.messages import Stop, Stopped
from orchestrator.scheduler.scripts import script_processes
from orchestrator.scheduler.scripts.collector import BadMetrics
from orchestrator.scheduler.scripts.launch import Script
from orchestrator.trial import Trial
from tests.lab import PATIENCE, wait_for


@pytest.fixture
def script(tmp_path):
    def script(code, *patterns, words=(sys.executable, "train.py")):
        (tmp_path / "train.py").write_text(textwrap.dedent(code))
        sources = tuple(Source("stdout", pattern) for pattern in patterns)
        command = Command(words, tmp_path, frozenset(), sources)
        return Script(command, Stop(), grace=PATIENCE)

    return script


def test_numbers_are_read_from_prints_and_progress_bars_which_still_reach_the_log(script, capfd):
    code = r"""
        from tqdm import tqdm

        for epoch in (1, 2):
            for batch in (bar := tqdm(range(2), desc=f"Epoch {epoch}")):
                bar.set_postfix(loss=1 / (epoch + batch + 1))
            print(f"\x1b[1mtest\x1b[0m accuracy: {epoch * 10}%, done")
        print("size tensor(5., grad_fn=<SumBackward0>)", end="")
    """
    patterns = r"Epoch (?P<step>\d+).*loss=(?P<loss>\S+)", r"^test accuracy: (?P<accuracy>\S+)"
    script(code, *patterns, r"size (?P<size>\S+)").run({}, trial := Trial())
    assert {key[1:]: value for key, value in trial.values.items()} == {
        (1, "loss"): 0.333,
        (2, "loss"): 0.25,
        (1, "accuracy"): 10,
        (2, "accuracy"): 20,
        (None, "size"): 5,
    }
    printed = capfd.readouterr()
    assert "accuracy: 10%" in printed.out and "\rEpoch 2" in printed.out


def test_a_line_without_a_step_belongs_to_the_last_one_printed(script):
    code = 'for n in (1, 2): print(f"epoch {n}\\ntest {n / 10}")'
    script(code, r"epoch (?P<step>\d+)|test (?P<test>\S+)").run({}, trial := Trial())
    assert {key[1]: value for key, value in trial.values.items()} == {1: 0.1, 2: 0.2}


def test_a_pattern_that_matches_no_line_fails(script):
    with pytest.raises(BadMetrics, match="no line that the script printed matches 'loss"):
        script("print('Loss 1')", r"loss (?P<loss>\S+)").run({}, Trial())


def test_a_stop_reaches_a_script_behind_a_shell_and_waits_for_its_checkpoint(script, tmp_path):
    code = """
        import os, signal, sys, time
        from pathlib import Path

        def save(*_):
            time.sleep(0.2)
            Path(os.environ["ORCH_DIR"], "checkpoint").touch()
            print("loss 2")
            sys.exit(0)

        signal.signal(signal.SIGTERM, save)
        print("loss 1")
        time.sleep(600)
    """
    (tmp_path / "run.sh").write_text(f"{sys.executable} train.py\ntouch evaluated")
    running, trial = script(code, r"loss (?P<loss>\S+)", words=("bash", "run.sh")), Trial()
    with ThreadPoolExecutor() as threads:
        ended = threads.submit(running.run, {}, trial)
        wait_for(lambda: trial.values)
        running.stop.set()
    assert isinstance(ended.exception(), Stopped) and list(trial.values.values()) == [1, 2]
    assert (trial.dir / "checkpoint").exists() and not (tmp_path / "evaluated").exists()


def test_a_trial_goes_on_while_its_commands_child_reports_or_computes(
    script, tmp_path, monkeypatch
):
    monkeypatch.setattr(script_processes, "IDLE_SECONDS", (2, PATIENCE))
    monkeypatch.setattr(script_processes, "BUSY_CORES", 0.01)
    code = """
        import time
        for step in range(10):
            print("step", step, "loss", step)
            time.sleep(0.1)
        until = time.monotonic() + 3
        while time.monotonic() < until:
            pass
        print("step 10 loss 10")
    """
    (tmp_path / "run.sh").write_text(f"{sys.executable} train.py &")
    pattern = r"step (?P<step>.+) loss (?P<loss>.+)"
    script(code, pattern, words=("bash", "run.sh")).run({}, trial := Trial())
    assert list(trial.values.values()) == list(range(11))


def test_an_idle_process_that_a_command_leaves_is_named_and_ended(script, tmp_path, monkeypatch):
    monkeypatch.setattr(script_processes, "IDLE_SECONDS", (0.3, 0.3))
    monkeypatch.setattr(script_processes, "NOTICE_SECONDS", 0)
    (tmp_path / "run.sh").write_text("sleep 600 & echo $! > pid; echo loss 1")
    script("", r"loss (?P<loss>.+)", words=("bash", "run.sh")).run({}, trial := Trial())
    assert list(trial.values.values()) == [1] and "The command exited and left" in trial.warning
    wait_for(lambda: not psutil.pid_exists(int((tmp_path / "pid").read_text())))


def test_torchrun_is_told_to_wait_for_its_workers_as_long_as_the_grace(script):
    code = "import os; print('waits', os.environ['TORCH_ELASTIC_SHUTDOWN_TIMEOUT'])"
    script(code, r"waits (?P<waits>.+)").run({}, trial := Trial())
    assert list(trial.values.values()) == [PATIENCE]


def test_lines_of_both_streams_keep_their_order_and_a_bar_does_not_hide_them(script):
    code = """
        import sys
        from tqdm import tqdm

        for epoch in tqdm(range(1, 200), mininterval=0):
            print("epoch", epoch)
            print("score", epoch, file=sys.stderr)
    """
    script(code, r"^epoch (?P<step>\d+)|^score (?P<score>\S+)").run({}, trial := Trial())
    assert {key.step: score for key, score in trial.values.items()} == {n: n for n in range(1, 200)}

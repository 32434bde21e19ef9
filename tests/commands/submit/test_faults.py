"""Real failures: exceptions, crashes, signals, a dead driver and a full disk."""

import itertools
import random
import signal
import subprocess

import psutil
import pytest

from tests.lab import wait_for

FAULTY = """
import ctypes, os, subprocess, time
from pathlib import Path

def run(fault: str):
    with open("calls", "a") as calls:
        print(fault, os.getpid(), file=calls)
    print("about to", fault)
    if fault in ("exit", "hang"):
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        Path(f"child-{child.pid}").touch()
    if fault == "raise" and not Path("mended").exists():
        raise ValueError("[red]a bad \\x1b value")
    if fault == "segfault":
        ctypes.string_at(0)
    if fault == "exit":
        os._exit(3)
    if fault == "hang":
        time.sleep(600)
    return {"weights": [0] * 5000} if fault == "list" else {"error": 0.5}
"""

LONG = """
import os, random, subprocess, time
from pathlib import Path

def run(trial, seed: int):
    child = subprocess.Popen(["sleep", "600"], start_new_session=True)
    Path(f"child-{child.pid}").touch()
    step, total, stream = trial.restore() or (0, 0.0, random.Random(seed))
    with open("starts", "a") as starts:
        print(step, file=starts)
    while step < 10:
        while step == 5 and not Path("go").exists():
            Path(f"waiting-{seed}").touch()
            time.sleep(0.02)
            if trial.checkpoint_due and not Path("deaf").exists():
                trial.save((step, total, stream))
        step, total = step + 1, total + stream.random()
        trial.log(step=step, total=total)
        trial.progress(step, 10)
"""


def children(lab):
    return [int(file.name.removeprefix("child-")) for file in lab.folder.glob("child-*")]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.broad
def test_failing_trials_do_not_stop_the_others_and_show_their_causes(cluster_lab):
    lab = cluster_lab
    lab.write("faulty.py", FAULTY)
    lab.write(
        "grid.yaml", "workload: faulty.py:run\naxes: {fault: [raise, segfault, exit, list, none]}"
    )
    assert lab.orch("submit", "grid.yaml", "--workers", 2, code=1).stdout == ""
    assert (lab.status()["done"], lab.status()["failed"]) == (1, 4)
    status = lab.orch("status").stdout
    for text in (
        'faulty.py", line',
        "[red]a bad \\x1b value",
        "Segmentation",
        '"weights"',
        "_exit",
    ):
        assert text in status
    assert "about to segfault" in lab.orch("logs", "--where", "fault=segfault").stdout
    assert "about to none" not in lab.orch("logs", "--failed").stdout
    assert children(lab) and not any(map(alive, children(lab)))

    lab.write("mended", "")
    lab.orch("submit", "grid.yaml", "--where", "fault=raise")
    assert (lab.status("grid.yaml")["done"], lab.status("grid.yaml")["failed"]) == (2, 3)


def test_a_timeout_ends_the_trial_and_its_children_and_retries_in_a_new_actor(cluster_lab):
    lab = cluster_lab
    lab.write("faulty.py", FAULTY)
    lab.write(
        "grid.yaml", "workload: faulty.py:run\nparams: {fault: hang}\ntimeout: 2s\nretries: 1"
    )
    lab.orch("submit", "grid.yaml", code=1)
    assert len(set(lab.lines("calls"))) == 2
    assert len(children(lab)) == 2 and not any(map(alive, children(lab)))
    assert "about to hang" in lab.orch("logs").stdout


def test_ten_equal_failures_stop_the_run_and_show_the_cause_once(cluster_lab):
    lab = cluster_lab
    lab.write("faulty.py", FAULTY)
    lab.write("grid.yaml", "workload: faulty.py:run\nparams: {fault: raise}\nseeds: 200")
    assert lab.orch("submit", "grid.yaml", "--workers", 2, code=1).stderr.count("Traceback") == 1
    assert 10 <= len(lab.lines("calls")) < 20


def test_a_crash_among_batched_trials_is_charged_to_its_own_trial(cluster_lab):
    lab = cluster_lab
    lab.write(
        "quick.py",
        "import os\ndef run(seed: int):\n    return os._exit(1) if seed == 333 else seed",
    )
    lab.write("grid.yaml", "workload: quick.py:run\nseeds: 1000")
    lab.orch("submit", "grid.yaml", "--workers", 1, code=1)
    assert sorted(lab.records()["seed"]) == [seed for seed in range(1000) if seed != 333]


def test_a_trial_out_of_memory_is_retried_with_a_larger_share(cluster_lab):
    lab = cluster_lab
    lab.write(
        "hungry.py",
        """
        import ray

        def run(seed: int):
            cpus = ray.get_runtime_context().get_assigned_resources()["CPU"]
            if cpus < 4:
                bytearray(1 << 60)
            return {"cpus": cpus}
        """,
    )
    lab.write("grid.yaml", "workload: hungry.py:run\nseeds: 3")
    lab.orch("submit", "grid.yaml", "--workers", 1)
    assert lab.export()["cpus"].to_list() == [4, 4, 4]
    assert sorted(lab.records()["attempts"]) == [1, 1, 3]


def test_a_request_that_no_node_can_meet_is_a_message(cluster_lab):
    cluster_lab.environment["ORCH_NODE_WAIT"] = "1"
    cluster_lab.write("faulty.py", FAULTY)
    cluster_lab.write(
        "grid.yaml", "workload: faulty.py:run\nparams: {fault: no}\nresources: {gpu: 64}"
    )
    assert "no node can hold a trial" in cluster_lab.orch("submit", "grid.yaml", code=2).stderr


def start_long(lab, extra="", **options):
    lab.write("long.py", LONG)
    lab.write("grid.yaml", f"workload: long.py:run\nseeds: 1\n{extra}")
    submit = lab.start("submit", "grid.yaml", **options)
    wait_for(lambda: (lab.folder / "waiting-0").exists() or submit.poll() is not None)
    return submit


def undisturbed():

    stream = random.Random(0)
    return list(itertools.accumulate(stream.random() for _ in range(10)))


def checkpoints(lab):
    return list((lab.folder / "results/checkpoints").glob("*"))


def finish_long(lab, *words):
    lab.write("go", "")
    finished = lab.orch("submit", "grid.yaml", *words)
    assert lab.export("--steps")["total"].to_list() == undisturbed()
    assert checkpoints(lab) == []
    return finished


@pytest.mark.broad
def test_stop_checkpoints_and_the_same_command_resumes(cluster_lab):
    lab = cluster_lab
    submit = start_long(lab)
    wait_for(lambda: any(t["step"] == 5 for t in lab.status()["running_trials"]))
    assert "5/10" in lab.orch("status").stdout
    assert f"process {submit.pid}" in lab.orch("submit", "grid.yaml", code=2).stderr
    watch = lab.start("status", "--watch")
    lab.orch("stop")
    lab.finish(submit, 130)
    assert "0 running, 0 failed, 1 pending" in lab.finish(watch).stdout
    assert not any(map(alive, children(lab)))
    finish_long(lab)
    assert lab.lines("starts") == ["0", "5"]


@pytest.mark.parametrize(
    ("change", "words", "resumes_at"),
    [("damage", [], "0"), ("edit", [], "0"), ("edit", ["--accept", "stale"], "5")],
)
def test_a_checkpoint_is_resumed_only_if_whole_and_of_this_code(
    cluster_lab, change, words, resumes_at
):
    lab = cluster_lab
    submit = start_long(lab)
    submit.terminate()
    lab.finish(submit, 130)
    (checkpoint,) = checkpoints(lab)
    if change == "damage":
        checkpoint.write_bytes(checkpoint.read_bytes()[:-20])
    else:
        lab.edit("long.py", "0.02", "0.03")
    finish_long(lab, *words)
    assert lab.lines("starts") == ["0", resumes_at]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
@pytest.mark.slow
def test_a_signal_to_an_embedded_run_leaves_a_checkpoint_and_no_process(lab, number):
    killed = number == signal.SIGKILL
    # The tests themselves may have been started under nohup.
    lab.command = ["env", "--default-signal=HUP", *lab.command]
    submit = start_long(lab, "checkpoint_every: 0.1s" if killed else "", start_new_session=True)
    wait_for(lambda: checkpoints(lab) or not killed)
    family = [process.pid for process in psutil.Process(submit.pid).children(recursive=True)]
    assert len(family) > 5 and children(lab)
    subprocess.run(["kill", f"-{number}", "--", f"-{submit.pid}"], check=True)
    lab.finish(submit, -number if killed else 130)
    if killed:
        wait_for(lambda: not any(map(alive, family)))
    assert not any(map(alive, family + children(lab)))
    assert (lab.status()["running"], lab.status()["pending"], len(checkpoints(lab))) == (0, 1, 1)


def test_a_run_under_nohup_outlives_a_hang_up(cluster_lab):
    cluster_lab.command = ["nohup", *cluster_lab.command]
    submit = start_long(cluster_lab)
    submit.send_signal(signal.SIGHUP)
    cluster_lab.write("go", "")
    cluster_lab.finish(submit)
    assert cluster_lab.lines("starts") == ["0"]


def test_a_second_ctrl_c_leaves_without_waiting_for_a_checkpoint(cluster_lab):
    cluster_lab.write("deaf", "")
    submit = start_long(cluster_lab)
    submit.send_signal(signal.SIGINT)
    next(line for line in submit.stderr if "Ctrl-C again" in line)
    submit.send_signal(signal.SIGINT)
    assert "Interrupted" in cluster_lab.finish(submit, 130).stderr


def test_a_full_disk_stops_the_run_and_it_finishes_once_there_is_room(cluster_lab, small_disk):
    lab = cluster_lab
    lab.write(
        "fill.py",
        """
        import os, time

        def run(seed: int):
            while seed == 3 and not os.path.exists("filled"):
                time.sleep(0.02)
            return {"value": seed}
        """,
    )
    lab.write("grid.yaml", "workload: fill.py:run\nseeds: 6")
    lab.environment["ORCH_STORE"] = str(small_disk / "results")
    submit = lab.start("submit", "grid.yaml", "--workers", 1)
    wait_for(lambda: any((small_disk / "results/journal/records").glob("*")))
    wait_for(lambda: lab.status()["done"] == 3)
    with pytest.raises(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
        while True:
            ballast.write(bytes(4096))
    lab.write("filled", "")
    assert "no space is left" in lab.finish(submit, 1).stderr
    assert lab.export()["value"].to_list() == [0, 1, 2]
    (small_disk / "ballast").unlink()
    lab.orch("submit", "grid.yaml")
    assert sorted(lab.records(small_disk / "results")["seed"]) == list(range(6))


@pytest.fixture
def small_disk(tmp_path, root):
    folder = tmp_path / "disk"
    folder.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", folder], check=True)
    yield folder
    subprocess.run(["umount", "--lazy", folder], check=True)

"""Stops, signals and timeouts lose no work that could be kept, and name what they do lose."""

import contextlib
import pickle
import shutil
import signal
import subprocess
import zlib
from pathlib import Path

import psutil
import pytest

from orchestrator.grid.file.spec import Execution
from tests.lab import wait_for

pytestmark = pytest.mark.slow

SAVING = """
import os, subprocess, time
from pathlib import Path

def run(trial, kind: str):
    step = trial.restore() or 0
    with open("starts", "a") as starts:
        print(kind, min(step, 1), file=starts)
    Path(f"pid-{kind}").write_text(str(os.getpid()))
    while not Path("finish").exists():
        step += 1
        trial.progress(step, 10**6)
        time.sleep(0.02)
        if trial.checkpoint_due and kind != "deaf":
            Path("saving").touch()
            while kind == "slow" and not Path("saved").exists():
                time.sleep(0.02)
            trial.save(step)
"""


def start(lab, kinds, *words):
    lab.write("saving.py", SAVING)
    lab.write("grid.yaml", f"workload: saving.py:run\naxes: {{kind: [{', '.join(kinds)}]}}")
    submit = lab.start("submit", "grid.yaml", "--workers", len(kinds), *words)
    wait_for(lambda: all(lab.lines(f"pid-{kind}") for kind in kinds) or submit.poll() is not None)
    return submit


def checkpoints(lab):
    return list((lab.folder / "results/checkpoints").glob("*"))


def terminate_all(submit):
    """As Slurm and systemd do. Returns the submit's descendants."""
    family = psutil.Process(submit.pid).children(recursive=True)
    for process in [*family, psutil.Process(submit.pid)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.terminate()
    return family


def test_sigterm_to_every_process_leaves_a_checkpoint_of_a_function_with_a_loader(lab):
    lab.write(
        "w.py",
        """
        import pathlib, time
        from torch.utils.data import DataLoader

        def train(trial):
            for step in DataLoader(range(10**6), num_workers=1):
                pathlib.Path("began").touch()
                if trial.checkpoint_due:
                    time.sleep(1)
                    trial.save(int(step))
        """,
    )
    lab.write("grid.yaml", "workload: w.py:train\ngrace: 5m")
    submit = lab.start("submit", "grid.yaml")
    wait_for(lambda: (lab.folder / "began").exists() or submit.poll() is not None)
    family = terminate_all(submit)
    assert "missed" not in lab.finish(submit, 130).stderr
    assert (lab.status()["failed"], len(checkpoints(lab))) == (0, 1)
    assert not psutil.wait_procs(family, 60)[1]


def test_a_scripts_loaders_outlast_that_sigterm_and_still_end_with_the_script(lab):
    lab.write(
        "train.py",
        """
        import os, pathlib, signal
        from torch.utils.data import DataLoader

        if __name__ == "__main__":
            heard = []
            signal.signal(signal.SIGTERM, lambda *_: heard.append(True))
            loaders = [
                iter(DataLoader(range(10**6), num_workers=1, multiprocessing_context=how))
                for how in ("fork", "spawn", "forkserver")
            ]
            while not heard:
                list(map(next, loaders))
                pathlib.Path("began").touch()
            for _ in range(200):
                list(map(next, loaders))
            pathlib.Path(os.environ["ORCH_DIR"], "checkpoint").touch()
        """,
    )
    lab.write("grid.yaml", "command: python train.py\ngrace: 1h")
    submit = lab.start("submit", "grid.yaml")
    wait_for(lambda: (lab.folder / "began").exists() or submit.poll() is not None)
    terminate_all(submit)
    lab.finish(submit, 130)
    assert list(lab.folder.glob("results/trials/*/checkpoint")), lab.read("logs")


def test_a_stop_waits_for_grace_and_names_the_trial_that_missed_it(cluster_lab):
    lab = cluster_lab
    submit = start(lab, ["deaf"], "--set", "grace=1s")
    submit.terminate()
    said = lab.finish(submit, 130).stderr
    assert "missed its checkpoint: it did not save within 1 s" in said and "`grace`" in said

    submit = start(lab, ["slow"], "--set", "grace=5m")
    submit.terminate()
    wait_for((lab.folder / "saving").exists)
    with pytest.raises(subprocess.TimeoutExpired):
        submit.wait(Execution.grace + 1)
    lab.write("saved", "")
    assert "missed" not in lab.finish(submit, 130).stderr
    assert len(checkpoints(lab)) == 1


def test_a_function_without_checkpoints_is_stopped_with_its_output_and_curve(cluster_lab):
    lab = cluster_lab
    lab.write(
        "logs.py",
        """
        import pathlib, time

        def run(trial):
            trial.log(step=0, loss=1)
            print("so far")
            pathlib.Path("began").touch()
            time.sleep(3600)
        """,
    )
    lab.write("grid.yaml", "workload: logs.py:run\ngrace: 1s")
    submit = lab.start("submit", "grid.yaml")
    wait_for((lab.folder / "began").exists)
    submit.terminate()
    said = lab.finish(submit, 130).stderr
    assert "missed" not in said and "NodeAgent" not in said
    assert lab.export("--steps", "--unfinished")["loss"].to_list() == [1]
    assert "): stopped\nso far" in lab.read("logs")


def test_a_function_without_checkpoints_that_finishes_within_grace_keeps_its_result(cluster_lab):
    lab = cluster_lab
    lab.write(
        "plain.py",
        """
        import pathlib, time

        def run():
            pathlib.Path("began").touch()
            while not pathlib.Path("finish").exists():
                time.sleep(0.02)
            time.sleep(1)
            return 7
        """,
    )
    lab.write("grid.yaml", "workload: plain.py:run\ngrace: 5m")
    submit = lab.start("submit", "grid.yaml")
    wait_for((lab.folder / "began").exists)
    submit.terminate()
    next(line for line in submit.stderr if "Stopping" in line)
    lab.write("finish", "")
    lab.finish(submit, 130)
    assert lab.export()["value"].to_list() == [7]


def test_what_a_function_returns_after_it_was_cut_short_is_no_result(cluster_lab):
    lab = cluster_lab
    lab.write(
        "cut.py",
        """
        import os, pathlib, signal, subprocess, time

        def run(trial, kind):
            if pathlib.Path(kind).exists():
                return {"got": "whole"}
            pathlib.Path(kind).touch()
            if kind == "child":
                # The child has its signal first, and another process sends ours a little later.
                time.sleep(0.3)
                later = f"(sleep 0.05; kill {os.getpid()}) & kill $$"
                subprocess.run(["sh", "-c", later])
                return {"got": "part"}
            if kind == "handler":
                signal.signal(signal.SIGTERM, lambda *_: None)
            if kind != "bare":
                os.kill(os.getpid(), signal.SIGTERM)
                return {"got": "part"}
            # As a request to stop does.
            trial._stop.set()
            try:
                trial.save(1)
            except BaseException:
                return {"got": "part"}
        """,
    )
    lab.write("grid.yaml", "workload: cut.py:run\naxes: {kind: [plain, handler, bare, child]}")
    lab.orch("submit", "grid.yaml")
    assert lab.export()["got"].to_list() == ["whole"] * 4


def test_a_worker_that_alone_gets_sigterm_checkpoints_and_the_run_goes_on(cluster_lab):
    lab = cluster_lab
    submit = start(lab, ["quick"], "--set", "grace=5m")
    psutil.Process(int(lab.lines("pid-quick")[0])).terminate()
    wait_for(lambda: len(lab.lines("starts")) == 2)
    lab.write("finish", "")
    lab.finish(submit)
    assert lab.lines("starts") == ["quick 0", "quick 1"]


def test_a_trial_that_finishes_while_the_driver_is_paused_is_not_timed_out(cluster_lab):
    lab = cluster_lab
    lab.write(
        "pausing.py",
        """
        import os, signal
        from pathlib import Path

        def run(seed: int):
            os.kill(int(Path("driver").read_text()), signal.SIGSTOP)
            return 1
        """,
    )
    lab.write("grid.yaml", "workload: pausing.py:run\ntimeout: 2s")
    submit = lab.start("submit", "grid.yaml")
    lab.write("driver", str(submit.pid))
    driver = psutil.Process(submit.pid)
    wait_for(lambda: driver.status() == psutil.STATUS_STOPPED)
    with pytest.raises(psutil.TimeoutExpired):
        driver.wait(3)
    submit.send_signal(signal.SIGCONT)
    lab.finish(submit)
    assert lab.export()["value"].to_list() == [1]


def test_an_interrupted_rerun_goes_on_where_it_was_unless_the_code_was_edited(cluster_lab):
    lab = cluster_lab
    lab.write(
        "again.py",
        """
        import os, time

        def run(trial, seed: int):
            with open("starts", "a") as starts:
                print(seed, trial.restore() or "new", file=starts)
            while seed == 1 and not os.path.exists("finish"):
                time.sleep(0.02)
                if trial.checkpoint_due:
                    trial.save("resumed")
        """,
    )
    lab.write("grid.yaml", "workload: again.py:run\nseeds: 2\ngrace: 5m")

    def stopped_in_the_last_trial(*words):
        lab.write("starts", "")
        submit = lab.start("submit", "grid.yaml", "--workers", 1, *words)
        wait_for(lambda: any(line.startswith("1 ") for line in lab.lines("starts")))
        submit.terminate()
        lab.finish(submit, 130)
        return lab.lines("starts")

    assert stopped_in_the_last_trial() == ["0 new", "1 new"]
    assert stopped_in_the_last_trial("--rerun", "all") == ["0 new", "1 new"]
    assert stopped_in_the_last_trial("--rerun", "all") == ["1 resumed"]
    lab.edit("again.py", "seed == 1", "seed == 2")
    lab.orch("submit", "grid.yaml", "--workers", 1, "--rerun", "all")
    assert lab.lines("starts")[1:] == ["0 new", "1 new"]
    assert not checkpoints(lab) and not list(lab.folder.glob("results/runs/*.rerun"))


def test_a_model_whose_result_was_never_stored_does_not_replace_the_training(cluster_lab):
    lab = cluster_lab
    shutil.copytree(Path(__file__).parents[2] / "stores/format-1", lab.folder, dirs_exist_ok=True)
    # What a kill leaves between a worker's writing the model and the journal's next write.
    for part in lab.folder.glob("results/records/*"):
        part.unlink()
    for model in lab.folder.glob("results/models/*"):
        state = pickle.dumps(1000)
        model.write_bytes(state + zlib.crc32(state).to_bytes(4))
    lab.orch("submit", "curve.yaml", "--where", "size=2", "--workers", 1)
    assert sorted(lab.export()["error"]) == [1, 1.5, 1.5, 2]

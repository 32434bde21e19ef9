"""`--slurm`, `--shard` and deploy/slurm.sh on a real Slurm."""

import contextlib
import os
import random
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from tests import manual
from tests.lab import ORCH, wait_for

SCRIPT = Path(__file__).resolve().parents[3] / "deploy/slurm.sh"


def undisturbed(lr, steps, seed=0):
    rng, total = random.Random(seed), 0.0
    for _ in range(steps):
        total += lr * rng.random()
    return total


def attempts(site):
    return [(job, float(lr), int(step)) for job, lr, step in map(str.split, site.lines("attempts"))]


def test_trials_outlast_scancel_and_the_time_limit_and_the_queue_ends_empty(site):
    site.write("hold", "")
    site.write("g.yaml", "workload: count.py:run\nparams: {steps: 100}\naxes: {lr: [1, 2]}")
    stranger = site.slurm("sbatch", "--parsable", "--hold", "--job-name=g", "--wrap=true").strip()
    submit = site.start("submit", "g.yaml", "--slurm", "time=1m,jobs=2")
    wait_for(lambda: len(attempts(site)) >= 2 or submit.poll() is not None)
    (cancelled, *_), (timed_out, lr, _) = attempts(site)[:2]

    token = (site.folder / ".ray/auth_token").read_text()
    public = [site.slurm("scontrol", "show", "job", timed_out)]
    public += [site.slurm("scontrol", "write", "batch_script", timed_out, "-")]
    public += [log.read_text() for log in (site.folder / "slurm-logs").iterdir()]
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            public += process.cmdline()
    assert token not in "".join(public)
    # Paused, since the driver's next squeue comes in time only by luck.
    submit.send_signal(signal.SIGSTOP)
    site.slurm("scancel", cancelled)
    checkpoints = site.folder / "results/checkpoints"
    wait_for(lambda: any(checkpoints.glob("*.pkl")) or cancelled not in site.queue())
    submit.send_signal(signal.SIGCONT)

    wait_for(lambda: sum(a[1] == lr for a in attempts(site)) > 1 or submit.poll() is not None)
    (site.folder / "hold").unlink()
    site.finish(submit)
    assert site.export().select("lr", "total").sort("lr").rows() == [
        (lr, undisturbed(lr, 100)) for lr in (1, 2)
    ]
    assert site.status()["stale"] == 0
    site.edit("count.py", "import ", "import sys, ")
    assert "count.py changed (2 results)" in site.read("status")
    # Checkpoints are due every five minutes, so both were written on request.
    assert len(attempts(site)) > 3 and all(step > 0 for _, _, step in attempts(site)[2:])
    wait_for(lambda: site.queue() == [stranger], "the run's jobs to go")


def test_each_stage_gets_jobs_of_its_own_size(site):
    site.write(
        "chain.py",
        """
        import os

        def first(trial):
            (trial.dir / "cores").write_text(os.environ["SLURM_CPUS_ON_NODE"])

        def second(trial, base):
            before = (base.dir / "cores").read_text()
            return {"cores": f"{before} {os.environ['SLURM_CPUS_ON_NODE']}"}
        """,
    )
    site.write("a.yaml", "workload: chain.py:first\nresources: {cpu: 2}")
    site.write("b.yaml", "workload: chain.py:second\nneeds: {base: a.yaml}")
    site.orch("submit", "b.yaml", "--slurm", "time=5m")
    assert site.export()["cores"].to_list() == ["2 1"]
    wait_for(lambda: not site.queue(), "the run's jobs to go")


def test_status_shows_why_jobs_wait_and_a_killed_driver_leaves_none(site):
    site.write("hold", "")
    site.write("g.yaml", "workload: count.py:run\nparams: {steps: 1, lr: 1}\nseeds: 9")
    site.slurm("sbatch", "--nodes=2", "--exclusive", "--wrap=sleep 1000")
    submit = site.start("submit", "g.yaml", "--slurm", "exclusive,jobs=2")
    wait_for(lambda: attempts(site) or submit.poll() is not None)
    wait_for(lambda: any(job["reason"] for job in site.status().get("jobs", [])))
    assert "1 running, 1 queued (Resources)" in site.read("status")
    submit.kill()
    wait_for(lambda: len(site.queue()) == 1, "the run's jobs to end")


def test_a_run_outlasts_a_hanging_controller_and_leaves_only_a_strangers_job(site):
    site.write("hold", "")
    site.write("g.yaml", "workload: count.py:run\nparams: {steps: 1, lr: 1}")
    stranger = site.slurm("sbatch", "--parsable", "--hold", "--wrap=true").strip()
    wrapper = f"""
        #!/bin/sh
        echo >>sbatch-calls
        until [ -e paused ]; do sleep 0.1; done
        {shutil.which("sbatch")} "$@" || {{ touch timed-out; exit 1; }}
        """
    site.write("bin/sbatch", wrapper).chmod(0o755)
    habits = {
        "PATH": f"{site.folder}/bin:{site.environment['PATH']}",
        "SBATCH_CLUSTERS": "elsewhere",
        "SBATCH_ARRAY_INX": "0-3",
        "SBATCH_WAIT": "1",
        "SCANCEL_PARTITION": "main",
        "SQUEUE_PARTITION": "main",
    }
    habits = ["env", *(f"{name}={value}" for name, value in habits.items())]
    submit = site.start("submit", "g.yaml", "--slurm", "partition=hidden", command=habits + ORCH)
    wait_for(lambda: site.lines("sbatch-calls") or submit.poll() is not None)
    site.controller.suspend()
    site.write("paused", "")
    wait_for(lambda: (site.folder / "timed-out").exists() or submit.poll() is not None)
    site.controller.resume()
    wait_for(lambda: attempts(site) or submit.poll() is not None)
    assert len(site.lines("sbatch-calls")) == 1, "the job that timed out is the one that runs"

    [(job, _, _)] = attempts(site)
    # A queued job of the run, which nothing but a cancel can end.
    name = site.slurm("squeue", "--all", "-h", f"--jobs={job}", "--format=%j").strip()
    site.slurm("sbatch", "--hold", "--partition=hidden", f"--job-name={name}", "--wrap=true")
    site.controller.suspend()
    (site.folder / "hold").unlink()
    assert "A background process keeps trying" in site.finish(submit).stderr
    assert site.export()["total"].to_list() == [undisturbed(1, 1)]
    site.controller.resume()
    wait_for(lambda: site.queue() == [stranger], "the run's jobs to go")


def test_a_job_waits_for_the_partition_that_fits_and_checkpoints_when_preempted(site):
    site.write("hold", "")
    site.write("g.yaml", "workload: count.py:run\nparams: {steps: 5, lr: 1}")
    blocker = site.slurm("sbatch", "--parsable", "-N3", "--exclusive", "--wrap=sleep 1000").strip()
    wait_for(lambda: site.queue("--states=RUNNING"))
    keys = "partition=spot,short,time=10m,exclusive,jobs=1"
    submit = site.start("submit", "g.yaml", "--slurm", keys)
    next(line for line in submit.stderr if "PartitionTimeLimit" in line)
    site.slurm("scancel", blocker)
    wait_for(lambda: attempts(site) or submit.poll() is not None)
    # Slurm would end the job only after its GraceTime, which is longer than a test waits.
    site.slurm("sbatch", "--partition=urgent", "--exclusive", "--wrap=true")
    wait_for(lambda: len(attempts(site)) > 1 or submit.poll() is not None)
    (site.folder / "hold").unlink()
    site.finish(submit)
    (preempted, _, _), (job, _, step) = attempts(site)
    assert job != preempted and step > 0
    assert site.export()["total"].to_list() == [undisturbed(1, 5)]
    wait_for(lambda: not site.queue(), "the run's jobs to go")


def test_plan_passes_on_what_sbatch_objects_to_and_submits_nothing(site):
    site.write("g.yaml", "workload: count.py:run\nparams: {steps: 1, lr: 1}")
    assert "acount" in site.orch("plan", "g.yaml", "--slurm", "acount=lab").stderr
    assert "Slurm would not" not in site.orch("plan", "g.yaml", "--slurm", "jobs=2").stderr
    assert not site.queue()


@pytest.mark.parametrize(
    ("keys", "code", "message"),
    [
        ("partition=none", 2, "Invalid partition name"),
        ("time=24h", 2, "never start job"),
        ("jobs=1", 1, "No module named 'absent'"),
    ],
)
def test_jobs_that_cannot_run_end_the_run_with_the_cause(site, keys, code, message):
    site.write("g.yaml", "workload: count.py:run\nparams: {steps: 1, lr: 1}")
    site.write("broken/psutil.py", "import absent")
    # As on nodes that lack a package which the login node has.
    site.write(
        "start/sitecustomize.py",
        f"""
        import os, sys
        if "SLURM_JOB_ID" in os.environ:
            sys.path.insert(0, "{site.folder}/broken")
        """,
    )
    site.environment["PYTHONPATH"] = f"{site.folder}/start:{os.environ.get('PYTHONPATH', '')}"
    said = site.orch("submit", "g.yaml", "--slurm", keys, code=code).stderr
    assert message in said
    if code == 1:
        logs = list((site.folder / "slurm-logs").iterdir())
        assert len(logs) == 3 and any(str(log) in said for log in logs)
    wait_for(lambda: not site.queue(), "the run's jobs to go")


def test_a_job_array_of_shards_gives_the_whole_grid(site):
    site.write("study.yaml", "workload: count.py:run\nparams: {steps: 3}\naxes: {lr: [1, 2, 3, 4]}")
    [example] = manual.blocks("docs/guides/slurm.md#without-a-process-on-the-login-node", "sh")
    # Without the sizes, which this Slurm's small nodes cannot give.
    sbatch, array, *_, wrap = shlex.split(example)
    site.slurm(sbatch, "--wait", array, wrap)
    assert site.export().select("lr", "total").sort("lr").rows() == [
        (lr, undisturbed(lr, 3)) for lr in (1, 2, 3, 4)
    ]
    jobs = [job for job, _, _ in attempts(site)]
    assert [jobs.count(job) for job in set(jobs)] == [2, 2]


def test_the_script_passes_shellcheck_and_never_ends_another_ray():
    subprocess.run(["shellcheck", SCRIPT], check=True)
    assert not any(word in SCRIPT.read_text() for word in ("ray stop", "pkill", "killall"))


def sbatch_script(site, *words):
    size = ["--nodes=2", "--cpus-per-task=1", "--mem=1500M", "--gpus-per-node=0", "--time=20"]
    return site.slurm("sbatch", "--parsable", "--output=job.log", *size, SCRIPT, *words).strip()


@pytest.mark.parametrize(
    ("step", "seconds", "message"),
    [("exit 1", 300, "Ray failed to start"), ("exec sleep 3600", 1, "not up on all nodes in 1 s")],
)
def test_the_script_fails_if_ray_does_not_come_up(site, step, seconds, message):
    site.write("bin/srun", f"#!/bin/sh\n{step}").chmod(0o755)
    site.environment["PATH"] = f"{site.folder}/bin:{site.environment['PATH']}"
    site.environment["ORCH_START_WAIT"] = str(seconds)
    job = sbatch_script(site, "g.yaml")
    wait_for(lambda: not site.queue(), "the job to end")
    assert "ExitCode=1:0" in site.slurm("scontrol", "show", "job", job)
    assert message in "\n".join(site.lines("job.log"))


def test_the_script_checkpoints_requeues_and_goes_on_with_a_rerun(site):
    site.write(
        "probe.py",
        """
        import os, time
        import ray

        def run(trial, long: bool):
            print(long, file=open("begun", "a"), flush=True)
            while long and os.path.exists("hold") and not trial.restore():
                time.sleep(0.05)
                if trial.checkpoint_due:
                    time.sleep(10)  # Longer than the grid's own grace.
                    trial.save("state")
            has = ray.cluster_resources()
            strangers = os.environ["RAY_AUTH_MODE"] != "token"
            return {"cpus": has["CPU"], "mb": has["memory"] / 2**20, "open": int(strangers)}
        """,
    )
    site.write("hold", "")
    site.write("g.yaml", "workload: probe.py:run\naxes: {long: [false, true]}")
    job = sbatch_script(site, "g.yaml", "--workers", 1, "--rerun", "all")
    wait_for(lambda: "True" in site.lines("begun") or not site.queue())
    site.slurm("scancel", "--batch", "--signal=USR1", job)
    wait_for(lambda: site.queue("--states=PENDING") or not site.queue())
    wait_for(lambda: not site.queue("--states=COMPLETING"), "the first attempt to end")
    # Slurm would hold a requeued job back for two minutes, since it revokes the job's credential,
    # by the second, as the first attempt ends.
    site.slurm("scontrol", "update", f"job={job}", "StartTime=now+3")
    wait_for(lambda: not site.queue(), "the job to end")
    print(*site.lines("job.log"), sep="\n")
    assert site.lines("begun") == ["False", "True", "True"]
    assert site.export().select("cpus", "mb", "open").rows() == [(2, 3000, 0)] * 2


def test_a_search_runs_in_jobs_and_is_judged_beside_the_driver(site):
    site.write(
        "w.py",
        """
        import os
        def train(trial, width: int = 2):
            assert os.environ["SLURM_JOB_ID"]
            for step in range(1, 10):
                trial.log(step=step, loss=width)
        """,
    )
    site.write("g.yaml", "workload: w.py:train\nsearch: {width: {choice: [1, 3]}}")
    told = site.orch("tune", "g.yaml", "--select", "min:loss", "--slurm", "jobs=1")
    assert "(width=3): stopped at step 1" in told.stderr and "width=1" in told.stdout

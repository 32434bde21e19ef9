"""The Slurm script, with stand-ins for srun and scontrol, where loopback is the only network."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

from tests.lab import wait_for

SCRIPT = Path(__file__).resolve().parents[2] / "deploy/slurm.sh"
SRUN = """
    #!/usr/bin/env bash
    while [[ $1 == --* ]]; do shift; done
    exec "$@"
"""
SCONTROL = """
    #!/usr/bin/env bash
    if [[ $1 == show ]]; then tr , '\\n' <<<"$3"; else echo "$@" >>scontrol.log; fi
"""


@pytest.fixture
def sbatch(lab):
    for name, text in {"srun": SRUN, "scontrol": SCONTROL}.items():
        lab.write(f"bin/{name}", text).chmod(0o755)
    # With this file in HOME, Ray does not ask cloud metadata addresses where it runs.
    lab.write("ray_bootstrap_config.yaml", "{}")
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    lab.prefix = ["unshare", *as_root, "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    leaders = []

    def start(*words):
        process = lab.start(*words, command=[str(SCRIPT)], start_new_session=True)
        leaders.append(process.pid)
        return process

    # Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as short:
        lab.environment |= {
            "PATH": f"{lab.folder}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(lab.folder),
            "RAY_TMPDIR": short,
            "RAY_USAGE_STATS_REPORT_URL": "disabled",
            "RAY_DEFAULT_OBJECT_STORE_MAX_MEMORY_BYTES": str(100 << 20),
            "SLURM_JOB_ID": "7",
            "SLURM_JOB_NODELIST": "127.0.0.2,127.0.0.3",
            "SLURM_CPUS_PER_TASK": "1",
        }
        yield start
        for process in in_sessions(leaders):
            process.kill()


def in_sessions(leaders):
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(process.pid) in leaders and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def test_the_script_passes_shellcheck_and_never_ends_another_ray():
    subprocess.run(["shellcheck", SCRIPT], check=True)
    assert not any(word in SCRIPT.read_text() for word in ("ray stop", "pkill", "killall"))


@pytest.mark.parametrize(
    ("step", "seconds", "message"),
    [("exit 1", 300, "Ray failed to start"), ("exec sleep 3600", 1, "not up on all nodes in 1 s")],
)
def test_the_job_fails_if_ray_does_not_come_up(lab, sbatch, step, seconds, message):
    lab.write("bin/srun", f"#!/bin/sh\n{step}")
    lab.environment["ORCH_START_WAIT"] = str(seconds)
    job = sbatch("g.yaml")
    assert message in lab.finish(job, 1).stderr
    assert not in_sessions([job.pid])
    assert not lab.lines("scontrol.log")


def test_a_job_runs_on_all_nodes_behind_a_token_then_checkpoints_and_requeues(lab, sbatch):
    lab.write(
        "probe.py",
        """
        import http.client, pathlib, time
        import ray

        def run(trial, endless: bool):
            while endless:
                pathlib.Path("running").touch()
                time.sleep(0.05)
                if trial.checkpoint_due:
                    trial.save("state")
            dashboard = http.client.HTTPConnection("127.0.0.1", 20022)
            dashboard.request("GET", "/api/jobs/")
            return {"nodes": len(ray.nodes()), "stranger": dashboard.getresponse().status}
        """,
    )
    lab.write("g.yaml", "workload: probe.py:run\naxes: {endless: [false, true]}")
    job = sbatch("g.yaml", "--workers", 1)
    wait_for(lambda: (lab.folder / "running").exists() or job.poll() is not None)
    job.send_signal(signal.SIGUSR1)

    told = lab.finish(job, 130)
    assert "Stopped, with 1 trial done" in told.stderr
    assert lab.lines("scontrol.log") == ["requeue 7"]
    assert any(file.is_file() for file in (lab.folder / "results/checkpoints").rglob("*"))
    assert lab.export().select("nodes", "stranger").rows() == [(2, 401)]
    wait_for(lambda: not in_sessions([job.pid]), "the job's processes to end")

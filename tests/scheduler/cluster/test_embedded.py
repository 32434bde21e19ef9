"""The embedded cluster, watched from outside while it runs a trial."""

import contextlib
import json
import os
import re
import shutil
import socket
import sys
import urllib.error
import urllib.request
from pathlib import Path

import psutil
import pytest

from benchmarks.testbed import Testbed
from tests.lab import wait_for

WAITING = """
import os, time

def run(trial, lr: float):
    print("a line for the dashboard")
    open("begun", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.05)
    return {"own_home": os.environ["HOME"]}
"""


def start_waiting(lab):
    lab.write("wait.py", WAITING)
    lab.write("shown.yaml", "workload: wait.py:run\naxes: {lr: [0.5, 0.25]}")
    submit = lab.start("submit", "shown.yaml", "--workers", 1)
    wait_for(lambda: (lab.folder / "begun").exists() or submit.poll() is not None)
    return submit


def test_it_listens_and_connects_on_loopback_only(lab, root):
    if shutil.which("strace") is None:
        pytest.skip("needs strace")
    with Testbed() as bed:
        # The host has an address besides loopback, which Ray would use if left to itself.
        host = bed.host("machine")
        trace = lab.folder / "trace"
        calls = ["--seccomp-bpf", "-f", "-qq", "-e", "trace=connect,bind,sendto", "-s", "0", "-o"]
        lab.prefix = [*host.prefix(lab.folder), "strace", *calls, str(trace)]
        submit = start_waiting(lab)
        listening = host.run("ss", "-Hltn").stdout.splitlines()
        lab.write("go", "")
        lab.finish(submit)
    assert len(listening) > 3
    assert all(
        re.search(r" (127\.0\.0\.1|\[::1\]|\[::ffff:127\.0\.0\.1\]):", row) for row in listening
    )
    outgoing = [line for line in trace.read_text().splitlines() if " bind(" not in line]
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', "\n".join(outgoing))
    assert addresses and set(addresses) <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@pytest.fixture
def usual_port_taken():
    with socket.socket() as colleagues_dashboard:
        with contextlib.suppress(OSError):
            colleagues_dashboard.bind(("127.0.0.1", 8265))
        yield


def test_its_dashboard_needs_the_token_and_shows_tasks_logs_and_counts(
    lab, shared_cluster, usual_port_taken
):
    # The shared cluster is up already, as that of another submit may be.
    submit = start_waiting(lab)
    announced = next(line for line in submit.stderr if line.startswith("Dashboard"))
    wait_for(lambda: announced.strip() in lab.read("status"))
    dashboard, token_file = re.search(r"(http\S+) .* in (.+)\)", announced).groups()
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    own_token = Path(token_file).read_text()

    def get(url, token=own_token):
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        return direct.open(request).read().decode()

    with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
        get(f"{dashboard}/api/v0/tasks", "wrong")

    def once_up(url):
        """The dashboard answers 500 until it has heard of its node's agent."""
        try:
            return get(url)
        except urllib.error.HTTPError as error:
            if error.code < 500:
                raise
            print(url, error.read(), file=sys.stderr)
            return None

    def trial_tasks():
        tasks = json.loads(wait_for(lambda: once_up(f"{dashboard}/api/v0/tasks")))["data"][
            "result"
        ]["result"]
        assert not [t for t in tasks if t["name"] == "NodeAgent.poll"]
        return [t for t in tasks if t["name"] == "shown lr=0.5 seed=0" and t["state"] == "RUNNING"]

    (task,) = wait_for(trial_tasks)
    log = f"{dashboard}/api/v0/logs/file?actor_id={task['actor_id']}&suffix=out"
    wait_for(lambda: "a line for the dashboard" in (once_up(log) or ""))
    raylet = next(p for p in psutil.Process(submit.pid).children(True) if p.name() == "raylet")
    agent = next(p for p in raylet.children() if "DashboardAgent" in " ".join(p.cmdline()))
    ports = [c.laddr.port for c in agent.net_connections() if c.status == psutil.CONN_LISTEN]

    def exported(port):
        try:
            return re.search(
                r'ray_orch_trials\{.*state="running".*\} 1', get(f"http://127.0.0.1:{port}/metrics")
            )
        except Exception:
            return None

    wait_for(lambda: any(map(exported, ports)))
    lab.write("go", "")
    lab.finish(submit)
    assert set(lab.export()["own_home"]) == {os.environ["HOME"]}


LATE_CHOICE = """
import os, time, psutil

def rays():
    return [p.pid for p in psutil.Process().children(True) if p.name() == "raylet"]

if "ORCH_WORKER" not in os.environ:
    while not rays():
        time.sleep(0.05)
    os.environ["PYTHONHASHSEED"] = "7"

def run():
    return {"hash_seed": int(os.environ["PYTHONHASHSEED"])}
"""


STARVED_AGENTS = """
import sys, time

if any(word.endswith(("dashboard/agent.py", "agent/main.py")) for word in sys.orig_argv[1:3]):
    open("starved", "w").close()
    time.sleep(100000)
"""


@pytest.mark.slow
def test_it_starts_while_the_workload_loads_heeds_what_that_sets_and_waits_for_no_agent(lab):
    # On a busy machine, Ray's agents take longer to start than its raylet would wait.
    lab.write("start/sitecustomize.py", STARVED_AGENTS)
    lab.environment["PYTHONPATH"] = f"{lab.folder}/start:{os.environ.get('PYTHONPATH', '')}"
    lab.write("late.py", LATE_CHOICE)
    lab.write("g.yaml", "workload: late.py:run")
    assert lab.orch("submit", "g.yaml").stderr.startswith("Loading g.yaml")
    assert lab.export()["hash_seed"].to_list() == [7] and (lab.folder / "starved").exists()

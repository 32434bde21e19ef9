"""A head, two workers and an S3 server, each on a host of its own."""

import json
import sys
from pathlib import Path

import pytest

from tests.lab import Lab, wait_for

WORKLOAD = """
import socket, time
from pathlib import Path

from orchestrator import workload
from steps import LAST


def fingerprint(data):
    return (data / "numbers.txt").read_text()


@workload(data_fingerprint=fingerprint)
def count(trial, hold: bool = False):
    host = socket.gethostname()
    step, hosts = trial.restore() or (0, [])
    hosts.append(host)
    while step < LAST:
        if hold and step == 3 and not (trial.data / f"go-{host}").exists():
            if trial.checkpoint_due:
                trial.save((step, hosts))
                (trial.data / f"saved-{host}").touch()
            time.sleep(0.05)
            continue
        step += 1
        trial.log(step=step, square=step * step)
    trial.save((step, hosts))
    (trial.data / f"finished-{host}").touch()
    sees_driver = Path(trial.data.parent, "lab/grid.yaml").exists()
    return {"hosts": " ".join(hosts), "sees_driver": sees_driver}
"""


@pytest.fixture(scope="module")
def site(bed, tmp_path_factory):
    """Only the laptop and the head see the user's files, and only the workers the data."""
    top = tmp_path_factory.mktemp("site")
    for name in ("lab", "data"):
        (top / name).mkdir()
    (top / "data/numbers.txt").write_text("1 2 3")
    bed.top, bed.laptop, bed.head = top, bed.net.host("laptop"), bed.net.host("head")
    bed.address = bed.net.start_head(bed.head)
    bed.workers = {name: bed.net.host(name) for name in ("one", "two")}
    for host in (bed.laptop, bed.head):
        host.hide(top / "data")
    for host in bed.workers.values():
        host.hide(top / "lab")
        bed.net.join(host, "--num-cpus=2", "--num-gpus=1")
    return bed


@pytest.fixture
def lab(site, request):
    settings = {
        "ORCH_STORE": f"{site.bucket}/{request.node.name}",
        "ORCH_DATA": str(site.top / "data"),
    }
    lab = Lab(site.top / "lab", site.net.environment | settings)
    lab.prefix = site.head.prefix(lab.folder)
    lab.write("count.py", WORKLOAD)
    lab.write("steps.py", "LAST = 5")
    lab.write("grid.yaml", "workload: count.py:count\ncheckpoint_every: 0.3s\nresources: {gpu: 0}")
    yield lab
    lab.close()


def test_an_s3_store_keeps_the_contract_of_a_folder(bed):
    tests = [Path(__file__).parents[2] / "store" / n for n in ("test_contract.py", "only_s3.py")]
    run = ["env", f"ORCH_TEST_BUCKET={bed.bucket}", sys.executable, "-m", "pytest", "-q", *tests]
    assert " passed" in bed.server.run(*run, "-p", "no:cacheprovider").stdout


def test_a_driver_without_the_token_is_refused(site, lab):
    lab.environment["RAY_AUTH_TOKEN_PATH"] = str(lab.write("wrong", "0" * 64))
    assert (
        "cannot connect"
        in lab.orch("submit", "grid.yaml", "--address", site.address, code=2).stderr
    )


def test_data_that_no_node_has_is_a_message(site, lab):
    refused = lab.orch("submit", "grid.yaml", "--address", site.address, "--data", "/none", code=2)
    assert "numbers.txt" in refused.stderr and site.workers["one"].address in refused.stderr


def test_a_node_without_the_data_and_a_store_out_of_reach_are_named(site, lab):
    blind = site.workers["two"]
    blind.hide(site.top / "data")
    try:
        words = ["--address", site.address, "--store", "local", "--set", "seeds=6"]
        said = lab.orch("submit", "grid.yaml", *words, "--set", "isolation=fresh").stderr
    finally:
        blind.run("umount", site.top / "data")
    assert f"No trial will run on {blind.address}" in said and "cannot reach the store" in said
    assert set(lab.export("--store", "local")["hosts"]) == {"one"}


@pytest.mark.parametrize("store", [[], ["--store", "out-of-reach"]], ids=["s3", "head only"])
def test_a_running_trial_is_seen_wherever_the_store_is(site, lab, store):
    lab.write(
        "seen.py",
        """
        import time

        def run(trial):
            trial.log(step=1, loss=0.5)
            print("so far so good")
            time.sleep(3600)
        """,
    )
    lab.write("seen.yaml", "workload: seen.py:run\nresources: {gpu: 0}\ngrace: 1s")
    submit = lab.start("submit", "seen.yaml", "--address", site.address, *store)
    if not store:
        lab.prefix = site.laptop.prefix(lab.folder)
    wait_for(lambda: "so far so good" in lab.read("logs", "seen.yaml", *store))
    wait_for(lambda: lab.status("seen", *store)["running_trials"][0]["metrics"] == {"loss": 0.5})
    lab.orch("stop", "seen", *store)
    lab.finish(submit, 130)
    assert lab.export("seen", "--unfinished", *store).select("state", "loss").rows() == [
        ("stopped", 0.5)
    ]


def test_fractions_of_gpus_are_placed_on_every_node(site, lab):
    lab.write(
        "place.py",
        """
        import os, socket, time

        def run(trial, seed: int):
            (trial.data / f"here-{seed}").touch()
            while len(list(trial.data.glob("here-*"))) < 4:
                time.sleep(0.05)
            where = socket.gethostname(), os.environ["CUDA_VISIBLE_DEVICES"], trial.device
            return {"where": " ".join(where)}
        """,
    )
    lab.write("place.yaml", "workload: place.py:run\nseeds: 4\nresources: {gpu: 0.5}")
    lab.orch("submit", "place.yaml", "--address", site.address)
    assert sorted(lab.export()["where"]) == ["one 0 cuda"] * 2 + ["two 0 cuda"] * 2


def test_a_detached_run_outlives_its_laptop_and_needs_a_store_that_the_cluster_reaches(site, lab):
    site.head.hide(lab.folder)
    try:
        lab.prefix = site.laptop.prefix(lab.folder)
        words = ["submit", "grid.yaml", "--address", f"http://{site.head.address}:8265", "--detach"]
        assert "cannot reach the store" in lab.orch(*words, "--store", "mine", code=2).stderr
        lab.orch(*words, "--set", "hold=true")
        lab.edit("steps.py", "5", "9")
        wait_for(lambda: lab.status()["running"])
        for host in site.workers:
            (site.top / f"data/go-{host}").touch()
        wait_for(lambda: lab.status()["done"])
        assert lab.export()["square"].to_list() == [25]
        assert lab.status()["stale"] == 1
    finally:
        site.head.run("umount", lab.folder)


def test_a_chain_runs_as_a_job_and_its_folders_reach_the_nodes_through_s3(site, lab):
    lab.write(
        "chain.py",
        """
        def write(trial):
            (trial.dir / "model.txt").write_text("weights")

        def read(trial, base):
            return {"found": (base.dir / "model.txt").read_text()}
        """,
    )
    lab.write("first.yaml", "workload: chain.py:write")
    lab.write("second.yaml", "workload: chain.py:read\nneeds: {base: first.yaml}")
    lab.orch("submit", "second.yaml", "--address", f"http://{site.head.address}:8265")
    assert lab.export()["found"].to_list() == ["weights"]
    plan = lab.plan("second.yaml")
    assert (plan["done"], plan["stale"], plan["stages"]["first"]["done"]) == (1, 0, 1)


def test_a_trial_resumes_elsewhere_and_its_cut_off_worker_cannot_overwrite_it(site, lab):
    data = site.top / "data"
    for mark in data.glob("*-*"):
        mark.unlink()
    submit = lab.start("submit", "grid.yaml", "--address", site.address, "--set", "hold=true")
    first = wait_for(lambda: next(data.glob("saved-*"), None)).name.removeprefix("saved-")
    (second,) = set(site.workers) - {first}
    # Its raylet is frozen and the head unreachable, but it lives on and still reaches the store.
    cut_off = site.workers[first]
    for process in cut_off.processes():
        if process.name() == "raylet":
            process.suspend()
    cut_off.run("ip", "route", "add", "blackhole", site.head.address)
    wait_for((data / f"saved-{second}").exists)
    (data / f"go-{first}").touch()
    wait_for((data / f"finished-{first}").exists)
    (data / f"go-{second}").touch()
    lab.finish(submit)
    (row,) = lab.export().iter_rows(named=True)
    assert (row["hosts"], row["square"], row["sees_driver"]) == (f"{first} {second}", 25, 0)
    assert json.loads(lab.orch("status", "--json").stdout)["done"] == 1
    assert "its node was lost" in lab.orch("logs").stdout

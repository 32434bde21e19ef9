"""Whatever a trial raises, leaks or prints, and whatever is edited, the others are not changed."""

import pytest

pytestmark = pytest.mark.slow

RUDE = """
import asyncio, os, resource, sys

HELD = []

class Unspeakable(Exception):
    def __str__(self):
        raise RuntimeError

def run(trial, does: str):
    if does == "cancel":
        raise asyncio.CancelledError
    if does == "unspeakable":
        raise Unspeakable
    if does == "last-words":
        print("Fatal Python error: ", end="")
        os._exit(1)
    if does == "junk":
        trial.values[5] = 0
    if does == "fork" and (child := os.fork()):
        os.waitpid(child, 0)
    if does == "close":
        sys.stdout.close()
        os.close(2)
    if does == "speak":
        print("out")
        os.write(2, b"err")
    if does.startswith("hoard"):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, hard))
        HELD.extend(open(os.devnull) for _ in range(130))
    if does == "files":
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        try:
            while True:
                HELD.append(open(os.devnull))
        except OSError:
            pass
    return 1
"""

LEAKY = """
import os, random, threading, time

CACHE = []

def prefetch():
    while True:
        random.random()
        time.sleep(0.001)

def run(does: str):
    CACHE.append(does)
    seen = os.environ.get("LEAKED", "nothing")
    if does == "variable":
        os.environ["LEAKED"] = "something"
    if does == "thread":
        threading.Thread(target=prefetch, daemon=True, name="prefetch").start()
    time.sleep(0.05)
    return {"draw": random.random(), "seen": seen, "cached": len(CACHE)}
"""

EDITED = """
import multiprocessing, runpy, subprocess, sys
from pathlib import Path

def score():
    return 1

def run():
    for name in ("edited.py", "tool.py"):
        Path(name).write_text(Path(name).read_text().replace("return " + "1", "return 222"))
    found = {"by_path": runpy.run_path("tool.py")["score"]()}
    for method in ("spawn", "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            found[method] = pool.apply(score)
    for name, words in {
        "import": ["-c", "import edited; print(edited.score())"],
        "script": ["-u", "tool.py", "an argument"],
        "module": ["-m", "tool", "an argument"],
        "site": ["-c", "import sitecustomize; print(sitecustomize.OWN)"],
    }.items():
        found[name] = int(subprocess.check_output([sys.executable, *words]))
    return found
"""
TOOL = """
import sys

def score():
    return 1

if __name__ == "__main__":
    assert sys.argv[1:] == ["an argument"]
    print(score())
"""


def test_whatever_a_trial_raises_or_breaks_only_it_fails(cluster_lab):
    lab = cluster_lab
    lab.write("rude.py", RUDE)
    harmless = ["fork", "close", "speak", "hoard", "hoard-more", "files", "nothing"]
    kinds = ", ".join(["cancel", "unspeakable", "last-words", "junk", *harmless])
    lab.write("grid.yaml", f"workload: rude.py:run\naxes: {{does: [{kinds}]}}")
    lab.orch("submit", "grid.yaml", "--workers", 1, code=1)
    assert lab.export()["does"].to_list() == harmless
    assert lab.status()["failed"] == 4
    assert "CancelledError" in lab.read("status")
    assert "out\nerr" in lab.read("logs", "--where", "does=speak")


def test_leftovers_reach_no_later_trial_and_caches_stay(cluster_lab):
    lab = cluster_lab
    lab.write("leaky.py", LEAKY)
    lab.write("grid.yaml", "workload: leaky.py:run\naxes: {does: [a, variable, b, thread, c]}")
    assert 'the thread "prefetch"' in lab.orch("submit", "grid.yaml", "--workers", 1).stderr
    results = lab.export()
    assert results["cached"].to_list() == [1, 2, 3, 4, 1]
    assert set(results["seen"]) == {"nothing"}
    assert results["draw"][0] == results["draw"][4]


def test_an_edit_during_a_run_reaches_no_process_that_a_trial_starts(cluster_lab):
    lab = cluster_lab
    lab.write("site/sitecustomize.py", "OWN = 1")
    own_site = 'import os; os.environ["PYTHONPATH"] += ":site"\n'
    lab.write("edited.py", own_site + EDITED)
    lab.write("tool.py", TOOL)
    lab.write("grid.yaml", "workload: edited.py:run")
    lab.environment["PYTHONPATH"] = "."
    lab.orch("submit", "grid.yaml")
    assert "222" in (lab.folder / "tool.py").read_text()
    assert lab.export().drop("seed").rows() == [(1,) * 7]


def test_a_flood_of_output_takes_bounded_room_and_keeps_its_ends(cluster_lab):
    lab = cluster_lab
    lab.write(
        "flood.py",
        """
        import os, time
        from pathlib import Path

        def run():
            print("first words")
            for _ in range(100):
                print("x" * 1_000_000)
            print("last words")
            top = Path(os.readlink("/proc/self/fd/1")).parents[1]
            while os.fstat(1).st_blocks * 512 > 5e6:
                time.sleep(0.05)
            return max(log.stat().st_size for log in top.glob("session_latest/logs/worker-*"))
        """,
    )
    lab.write("grid.yaml", "workload: flood.py:run\ntimeout: 5m")
    lab.orch("submit", "grid.yaml")
    assert lab.export()["value"][0] < 5e6
    logs = lab.read("logs")
    assert "first words" in logs and "last words" in logs and "\0" not in logs


def test_a_large_model_never_enters_the_drivers_memory(cluster_lab):
    lab = cluster_lab
    lab.write(
        "large.py",
        """
        from pathlib import Path
        from orchestrator import workload

        def drivers_peak():
            status = Path("/proc", Path("driver").read_text(), "status").read_text()
            return int(status.partition("VmHWM:")[2].split()[0]) * 1024

        @workload(prerequisites=lambda first: {} if first else {"base": {"first": True}})
        def run(trial, first: bool = False):
            if first:
                return trial.keep((drivers_peak(), bytes(100_000_000)))
            before, model = trial.prerequisite("base")
            return (drivers_peak() - before) / len(model)
        """,
    )
    lab.write("grid.yaml", "workload: large.py:run")
    submit = lab.start("submit", "grid.yaml")
    lab.write("driver", str(submit.pid))
    lab.finish(submit)
    assert lab.export()["value"].item() < 0.5

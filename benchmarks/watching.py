"""What watching costs, with real trials that each log 10 values a second, seen in Chromium.

python -m benchmarks.watching [--trials 100] [--seconds 60]

Each trial is a process, so a hundred take about 10 GB.
"""

import argparse
import os
import re
import statistics
import tempfile
import time
from pathlib import Path

import polars as pl
import psutil
from playwright.sync_api import Page, sync_playwright

import orchestrator
from benchmarks.timed import verdict
from orchestrator.store.files import open_files
from orchestrator.store.journal import write_part
from orchestrator.store.tables import RECORDS
from tests.browser import launch
from tests.lab import Lab

WORKLOAD = """
    import os, threading, time

    def others():
        threads = (t for t in threading.enumerate() if t is not threading.current_thread())
        ours = [t for t in threads if not t.name.startswith("Dummy")]
        return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident)) for t in ours)

    def train(trial, lr: int, origin: float):
        began, beside, logging, step = time.time(), others(), 0.0, 0
        while not os.path.exists("finish"):
            step += 1
            for name, value in [("clock", time.time() - origin), ("error", lr + 1 / step)]:
                start = time.thread_time()
                trial.log(step=step, **{name: value})
                logging += time.thread_time() - start
                time.sleep(0.1)
            if step % 5 == 0:
                print("step", step)
        took = time.time() - began
        return {"in_log": logging / took, "beside": (others() - beside) / took}
"""
NEWEST = """() => (document.querySelector("#unfinished .plot.drawn")?.data ?? [])
    .filter((trace) => trace.hovertemplate).map((trace) => trace.y.at(-1))"""
OTHER_PARTS, OTHER_ROWS = 100, 10_000


def observe(page: Page, server: int, store: Path, origin: float, seconds: float) -> dict:
    """The age of the most outdated curve, the store's files, and the server's share of a core."""
    start, used = time.time(), sum(psutil.Process(server).cpu_times()[:2])
    ages, counts = [], []
    while time.time() - start < seconds:
        if newest := page.evaluate(NEWEST):
            ages.append(time.time() - origin - min(newest))
        counts.append(len(list(store.glob("live/*"))))
        page.wait_for_timeout(500)
    used = sum(psutil.Process(server).cpu_times()[:2]) - used
    return {"ages": ages, "files": max(counts), "core": used / (time.time() - start)}


def add_other_results(store: Path) -> None:
    for part in range(OTHER_PARTS):
        ids = [os.urandom(10).hex() for _ in range(OTHER_ROWS)]
        rows = RECORDS.frame([{"workload": "other", "finished": part}] * OTHER_ROWS)
        write_part(open_files(store), RECORDS, rows.with_columns(cell=pl.Series(ids)))


def measure(lab: Lab, page: Page, trials: int, seconds: float) -> None:
    origin, store = time.time(), lab.folder / "results"
    lab.write("w.py", WORKLOAD)
    grid = f"params: {{origin: {origin}}}\naxes: {{lr: {list(range(trials))}}}"
    lab.write("g.yaml", f"workload: w.py:train\n{grid}")
    submit = lab.start("submit", "g.yaml", "--workers", trials)
    while not list(store.glob("live/*")):
        assert submit.poll() is None, submit.stderr.read()
        time.sleep(1)
    server = lab.start("watch", "--port", 0)
    page.goto(re.search(r"http://\S+", server.stdout.readline())[0], timeout=0)
    while len(page.evaluate(NEWEST)) < trials:
        assert submit.poll() is None, submit.stderr.read()
        page.wait_for_timeout(1000)
    # The last workers to start have just had the cores.
    page.wait_for_timeout(10_000)
    alone = observe(page, server.pid, store, origin, seconds)
    add_other_results(store)
    page.wait_for_timeout(10_000)
    among = observe(page, server.pid, store, origin, seconds)
    lab.write("finish", "")
    lab.finish(submit)

    ages, shares = alone["ages"] + among["ages"], orchestrator.load("g", store=store)
    lost = (shares["in_log"] + shares["beside"]).mean()
    print(f"{trials} trials, watched for {seconds:g} s and again among a million other results")
    print(
        f"The most outdated curve: median {statistics.median(ages):.1f} s behind, at most "
        f"{max(ages):.1f} s {verdict(max(ages) <= 15, '15 s')}"
    )
    print(
        f"A trial's time lost: {lost:.2%}, of which {shares['in_log'].mean():.2%} in trial.log and "
        f"the rest to its worker's other Python threads {verdict(lost < 0.01, '1%')}"
    )
    left = len(list(store.glob("live/*")))
    print(f"Files under live/: at most {alone['files']}, then {among['files']}; {left} afterwards")
    print(
        f"The server's share of a core: {alone['core']:.1%}, then {among['core']:.1%}, which is "
        f"{among['core'] / alone['core']:.2f} times as much"
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--seconds", type=float, default=60)
    arguments = parser.parse_args()
    for name in ("RAY_ADDRESS", "ORCH_STORE"):
        os.environ.pop(name, None)
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        lab = Lab(Path(folder))
        try:
            measure(lab, launch(playwright).new_page(), arguments.trials, arguments.seconds)
        finally:
            lab.close()


if __name__ == "__main__":
    main()

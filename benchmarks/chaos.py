"""Kills actors, worker nodes and the driver during a run, then compares it with a calm one.

    python -m benchmarks.chaos [--trials 300] [--faults 100] [--seed 0]

It needs root, for network namespaces. The seed fixes the faults' kinds and order.
"""

from __future__ import annotations

import argparse
import contextlib
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import psutil

from benchmarks.testbed import PATIENCE, Host, Testbed

WORKLOAD = """
import os, random, time

def walk(trial, start: int, seed: int):
    step, position, stream = trial.restore() or (0, float(start), random.Random(seed))
    if step:
        with open("resumed", "a") as resumed:
            print(step, file=resumed)
    while step < 20:
        step, position = step + 1, position + stream.gauss(0, 1)
        trial.log(step=step, position=position)
        if os.path.exists("slow"):
            time.sleep(0.15)
        if trial.checkpoint_due:
            trial.save((step, position, stream))
"""
GRID = """
workload: walk.py:walk
axes: {{start: {{from: 1, to: {starts}, step: 1}}}}
seeds: 2
checkpoint_every: 0.2s
retries: 1000
"""
SHARES = {"actor": 0.7, "driver": 0.2, "node": 0.1}


@dataclass(frozen=True)
class Verdict:
    faults: Counter[str]
    resumed: int
    lost: int
    twice: int
    different: int
    checkpoints_left: int


class _Chaos:
    def __init__(self, bed: Testbed, folder: Path, seed: int) -> None:
        self._bed, self._folder, self._random = bed, folder, random.Random(seed)
        self._head = bed.host("head")
        self._address = bed.start_head(self._head, "--include-dashboard=false")
        self._nodes = [self._new_node(), self._new_node()]

    def submit(self, store: str) -> None:
        words = ["submit", "grid.yaml", "--address", self._address, "--store", store]
        with (self._folder / "driver.log").open("a") as log:
            self._driver = subprocess.Popen(
                [*self._head.prefix(self._folder), sys.executable, "-m", "orchestrator", *words],
                env=os.environ | self._bed.environment,
                stderr=log,
            )

    def finish(self) -> None:
        if self._driver.wait(5 * PATIENCE):
            raise RuntimeError((self._folder / "driver.log").read_text())

    def inject(self, fault: str) -> None:
        node, actor = self._random.choice(self._busy_actors())
        if fault == "actor":
            actor.kill()
            _wait_gone([actor])
        elif fault == "node":
            node.kill()
            self._nodes[self._nodes.index(node)] = self._new_node()
        else:
            actors = [actor for _, actor in self._busy_actors()]
            psutil.Process(self._driver.pid).children()[0].kill()
            self._driver.wait()
            self.submit("results")
            _wait_gone(actors)

    def _busy_actors(self) -> list[tuple[Host, psutil.Process]]:
        """Waits until some are inside a trial, whose name Ray makes their title."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline and self._driver.poll() is None:
            time.sleep(self._random.uniform(0.2, 0.8))
            busy = []
            for node in self._nodes:
                for process in node.processes():
                    with contextlib.suppress(psutil.Error):
                        if "grid start=" in " ".join(process.cmdline()):
                            busy.append((node, process))
            if busy:
                return busy
        log = (self._folder / "driver.log").read_text()
        raise RuntimeError(f"the run ended or stalled before all faults were made:\n{log}")

    def _new_node(self) -> Host:
        node = self._bed.host("node")
        self._bed.join(node, "--num-cpus=2", wait=False)
        return node


def _wait_gone(processes: list[psutil.Process]) -> None:
    _, alive = psutil.wait_procs(processes, PATIENCE)
    if alive:
        raise RuntimeError(f"actors outlived their driver or their own death: {alive}")


def run_chaos(trials: int, faults: int, seed: int) -> Verdict:
    kinds = [
        kind for kind in ("driver", "node") for _ in range(max(1, round(SHARES[kind] * faults)))
    ]
    kinds += ["actor"] * (faults - len(kinds))
    random.Random(seed).shuffle(kinds)
    with tempfile.TemporaryDirectory() as scratch, Testbed() as bed:
        folder = Path(scratch)
        (folder / "walk.py").write_text(WORKLOAD)
        (folder / "grid.yaml").write_text(GRID.format(starts=trials // 2))
        chaos = _Chaos(bed, folder, seed)
        chaos.submit("calm")
        chaos.finish()
        (folder / "slow").touch()
        chaos.submit("results")
        for kind in kinds:
            chaos.inject(kind)
        (folder / "slow").unlink()
        chaos.finish()

        calm, shaken = (
            pl.read_parquet(folder / store / "records/*.parquet").select("cell", "metrics")
            for store in ("calm", "results")
        )
        assert calm.height == trials
        both = calm.join(shaken, on="cell")
        resumed = folder / "resumed"
        return Verdict(
            Counter(kinds),
            resumed=len(resumed.read_text().split()) if resumed.exists() else 0,
            lost=calm.join(shaken, on="cell", how="anti").height,
            twice=shaken.height - shaken["cell"].n_unique(),
            different=both.filter(pl.col("metrics") != pl.col("metrics_right")).height,
            checkpoints_left=len(list((folder / "results/checkpoints").glob("*"))),
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=300)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    verdict = run_chaos(arguments.trials, arguments.faults, arguments.seed)
    print(f"{arguments.trials} trials; killed: {dict(verdict.faults)}")
    print(f"{verdict.resumed} attempts resumed from a checkpoint")
    print(f"cells lost: {verdict.lost}, twice: {verdict.twice}, different: {verdict.different}")
    print(f"checkpoints left behind: {verdict.checkpoints_left}")
    if verdict.lost or verdict.twice or verdict.different:
        sys.exit(1)


if __name__ == "__main__":
    main()

"""Kills actors, worker nodes and the driver during a run, then compares it with a calm one.

    python -m benchmarks.chaos [--trials 200] [--faults 100] [--seed 0]

The faults pace the trials, however fast the machine is: a third can finish at once, a third live
through three faults, and a third through six. It needs root, for network namespaces.
The seed fixes the faults' kinds and order. Before the last fault, more actors are killed until a
trial has finished after three faults or more.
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
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import psutil

from benchmarks.testbed import PATIENCE, Host, Testbed

WORKLOAD = """
import random, time
from pathlib import Path

STEPS = 24

def faults():
    return len(Path("faults").read_text())

def note(file, *words):
    with open(file, "a") as lines:
        lines.write(" ".join(map(str, words)) + "\\n")

def walk(trial, start: int, seed: int):
    name, lifetime = f"{start}-{seed}", start % 3 * 3
    fresh = (0, float(start), random.Random(seed), faults())
    step, position, stream, born = trial.restore() or fresh
    if step:
        note("resumed", name)
    while step < STEPS:
        if Path("paced").exists() and (step + 1) * lifetime > (faults() - born) * STEPS + STEPS - 1:
            trial.save((step, position, stream, born))
            Path(f"waiting-{faults()}").touch()
            time.sleep(0.1)
            continue
        step, position = step + 1, position + stream.gauss(0, 1)
        trial.log(step=step, position=position)
        if Path("paced").exists():
            time.sleep(0.02)
        if trial.checkpoint_due:
            trial.save((step, position, stream, born))
    if Path("paced").exists():
        note("between", name, faults() - born)
"""
GRID = """
workload: walk.py:walk
axes: {{start: {{from: 1, to: {starts}, step: 1}}}}
seeds: 2
checkpoint_every: 0.2s
retries: 1000
"""
JOIN = """
import signal, sys
from orchestrator.scheduler.cluster.daemons import OwnNode

node = OwnNode()
node.start(*sys.argv[1:], num_cpus=2, object_store_memory=200_000_000)
signal.pause()
"""
"""In place of `ray start`, which gives up on a busy machine."""
SHARES = {"actor": 0.7, "driver": 0.2, "node": 0.1}


@dataclass(frozen=True)
class Verdict:
    faults: Counter[str]
    resumed: int
    most_resumed: int
    """How often one trial resumed from a checkpoint, at most."""
    between: int
    """The trials that finished before the last fault."""
    veterans: int
    """Those of them that had lived through three or more."""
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
                env=os.environ | self._bed.environment | {"ORCH_NODE_WAIT": str(PATIENCE)},
                stderr=log,
            )

    def finish(self) -> None:
        if self._driver.wait(5 * PATIENCE):
            raise RuntimeError((self._folder / "driver.log").read_text())

    def inject(self, fault: str) -> None:
        """Waits until a trial has come as far as the faults so far let it."""
        made = self._folder / "faults"
        reached = self._folder / f"waiting-{len(made.read_text())}"
        busy = self._busy_actors(lambda: reached.exists() and bool(_ages(self._folder)))
        node, actor = self._random.choice(busy)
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
        with made.open("a") as tally:
            tally.write(".")

    def _busy_actors(
        self, ready: Callable[[], bool] = lambda: True
    ) -> list[tuple[Host, psutil.Process]]:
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
            if busy and ready():
                return busy
        log = (self._folder / "driver.log").read_text()
        raise RuntimeError(f"the run ended or stalled before all faults were made:\n{log}")

    def _new_node(self) -> Host:
        node = self._bed.host("node")
        python = ["env", f"RAY_TMPDIR={self._bed.folder}", sys.executable]
        node.start(*python, "-c", JOIN, node.address, self._address, log=self._folder / "nodes.log")
        return node


def _ages(folder: Path) -> list[int]:
    """How many faults each trial had lived through, of those that finished before the last."""
    ages = dict(map(str.split, (folder / "between").read_text().splitlines()))
    return list(map(int, ages.values()))


def _veterans(folder: Path) -> int:
    return sum(age >= 3 for age in _ages(folder))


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
        for name in ("faults", "resumed", "between"):
            (folder / name).touch()
        chaos = _Chaos(bed, folder, seed)
        chaos.submit("calm")
        chaos.finish()
        (folder / "paced").touch()
        chaos.submit("results")
        for kind in kinds[:-1]:
            chaos.inject(kind)
        # Waiting would not do: younger trials may hold every worker until more faults age them.
        while not _veterans(folder):
            chaos.inject("actor")
            kinds.insert(-1, "actor")
        chaos.inject(kinds[-1])
        (folder / "paced").unlink()
        chaos.finish()

        calm, shaken = (
            pl.read_parquet(folder / store / "records/*.parquet").select("cell", "metrics")
            for store in ("calm", "results")
        )
        assert calm.height == trials
        both = calm.join(shaken, on="cell")
        resumed = Counter((folder / "resumed").read_text().split())
        return Verdict(
            Counter(kinds),
            resumed=resumed.total(),
            most_resumed=max(resumed.values(), default=0),
            between=len(_ages(folder)),
            veterans=_veterans(folder),
            lost=calm.join(shaken, on="cell", how="anti").height,
            twice=shaken.height - shaken["cell"].n_unique(),
            different=both.filter(pl.col("metrics") != pl.col("metrics_right")).height,
            checkpoints_left=len(list((folder / "results/checkpoints").glob("*"))),
        )


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=200)
    parser.add_argument("--faults", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args(argv)
    verdict = run_chaos(arguments.trials, arguments.faults, arguments.seed)
    print(f"{arguments.trials} trials; killed: {dict(verdict.faults)}")
    print(f"{verdict.resumed} attempts resumed, those of one trial {verdict.most_resumed} times")
    print(f"{verdict.between} trials finished between faults, {verdict.veterans} after 3 or more")
    print(f"cells lost: {verdict.lost}, twice: {verdict.twice}, different: {verdict.different}")
    print(f"checkpoints left behind: {verdict.checkpoints_left}")
    if verdict.lost or verdict.twice or verdict.different:
        sys.exit(1)


if __name__ == "__main__":
    main()

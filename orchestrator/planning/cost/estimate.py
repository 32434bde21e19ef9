"""`orch plan --measure`: what a grid will cost, from the store's timings and a few probes."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import psutil

from orchestrator.description import PARAM
from orchestrator.errors import OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.planning.cost.probe import Probes, Timing, run_probes
from orchestrator.planning.plan import Plan
from orchestrator.planning.trial_queue import trial_specs
from orchestrator.scheduler.cluster.local_resources import local_cpus
from orchestrator.scheduler.gpus.allocator import free_gpus
from orchestrator.scheduler.policy.forecast import predict_seconds
from orchestrator.store.journal import parts_after
from orchestrator.terminal import say, settings

PROBE_SECONDS = 20.0
"""With planning itself, this keeps the command under half a minute."""
MOST_PROBES = 120
RAY_START_SECONDS = 4.0
"""A submit of trials that do nothing takes this long on two cores, beyond its planning."""
CELL_BYTES = 80
VALUE_BYTES = 8
"""Compressed, in a part and in the table of cells."""
PART_BYTES = 10_000
"""A Parquet file's own schema and statistics."""
GRID_BYTES = 15_000
"""The saved grid, before its cells."""


@dataclass(frozen=True)
class Estimate:
    compute_seconds: float
    wall_seconds: float
    workers: int
    peak_memory: int
    """Bytes, for one trial; so is `peak_gpu_memory`."""
    peak_gpu_memory: int
    disk: int
    """Bytes that the store grows by, while it holds the checkpoints of long trials."""
    probes: int
    stored_timings: int
    at_least: bool
    """A probe outlasted the budget and gave no progress, so the times are floors."""
    costliest_axis: str | None
    seconds_by_value: dict[str, float]


def estimate(
    plan: Plan, grid: Grid, data: Path, workers: int | None, gpus: str | None = None
) -> Estimate:
    # A submit repeats all that this process has done so far.
    planning = time.time() - psutil.Process().create_time()
    to_run, stored = plan.to_run, plan.timed
    traits = [column for column in to_run.columns if column.startswith(PARAM)]
    here = max(1, math.floor(local_cpus() / (grid.execution.resources.cpu or 1)))
    candidates = _worth_probing(to_run, stored, traits)
    probes = Probes([])
    if candidates.height:
        chosen = list(trial_specs(candidates, plan.cells))
        on_gpu = grid.execution.resources.gpu not in (0, None)
        with free_gpus(grid.execution.resources.gpu, gpus):
            say(f"Probing for up to {PROBE_SECONDS:g} s…")
            probes = run_probes(grid, data, chosen, 1 if on_gpu else here, PROBE_SECONDS)
    timings = _usable(probes.timings)
    probed = to_run.drop("seconds").join(
        pl.DataFrame(
            [(timing.trial, timing.seconds) for timing in timings],
            schema={"trial": pl.String, "seconds": pl.Float64},
            orient="row",
        ),
        on="trial",
    )
    timed = pl.concat([stored, probed.select(stored.columns)])
    if timed.is_empty():
        causes = [timing.failure for timing in probes.timings if timing.failure]
        raise OrchError(f"no trial could be timed: {causes[0] if causes else 'none began in time'}")
    to_run = to_run.with_columns(seconds=predict_seconds(to_run, timed))
    total = float(to_run["seconds"].sum())
    gpu_memory = max((timing.peak_gpu_memory for timing in timings), default=0)
    workers = min(workers or (1 if gpu_memory else here), to_run.height)
    first = to_run.filter("is_prerequisite").select(pl.col("seconds").max()).item() or 0
    rest = to_run.filter(~pl.col("is_prerequisite"))["seconds"].to_list() or [0]
    start = planning + RAY_START_SECONDS + probes.import_seconds + probes.warm_up_seconds
    running = max(total / workers, first + max(rest))
    axis, by_value = _breakdown(to_run, traits)
    return Estimate(
        compute_seconds=total + workers * probes.warm_up_seconds,
        wall_seconds=start + running,
        workers=workers,
        peak_memory=max(
            [*(t.peak_memory for t in timings), *stored["peak_memory"].drop_nulls(), 0]
        ),
        peak_gpu_memory=gpu_memory,
        disk=_record_bytes(plan, timings, running) + _state_bytes(to_run, grid, timings, workers),
        probes=len(timings),
        stored_timings=stored.height,
        at_least=not all(timing.whole for timing in timings),
        costliest_axis=axis,
        seconds_by_value=by_value,
    )


def _worth_probing(to_run: pl.DataFrame, stored: pl.DataFrame, traits: list[str]) -> pl.DataFrame:
    """One trial of each setting that was never timed; first those that bring an unseen value."""
    unknown = to_run.filter(pl.col("needs").is_null())
    if not traits:
        return unknown.head(0 if stored.height else 1)
    unknown = unknown.filter(pl.struct(traits).is_first_distinct())
    if stored.height:
        unknown = unknown.join(stored, on=traits, how="anti", nulls_equal=True)
    unknown = unknown.sort("trial")
    brings = [pl.col(trait).is_first_distinct() for trait in traits]
    return unknown.sort(pl.sum_horizontal(brings), descending=True, maintain_order=True).head(
        MOST_PROBES
    )


def _usable(timings: list[Timing]) -> list[Timing]:
    """Leaves out failures, and a probe that merely began just before the deadline."""
    if failure := next((timing.failure for timing in timings if timing.failure), None):
        say(f"warning: a probe failed: {failure}")
    sound = [timing for timing in timings if timing.failure is None]
    longest = max((timing.seconds for timing in sound if timing.whole), default=0)
    return [timing for timing in sound if timing.whole or timing.seconds > longest]


def _record_bytes(plan: Plan, timings: list[Timing], seconds: float) -> int:
    trials, cells = plan.to_run.height, int(plan.cells["missing"].sum())
    values = trials * sum(timing.values for timing in timings) / max(1, len(timings))
    parts = min(trials, parts_after(seconds))
    return round(GRID_BYTES + parts * PART_BYTES + cells * CELL_BYTES + values * VALUE_BYTES)


def _state_bytes(to_run: pl.DataFrame, grid: Grid, timings: list[Timing], workers: int) -> int:
    long = int((to_run["seconds"] > grid.execution.checkpoint_every).sum())
    kept = to_run.height if grid.execution.keep_models else int(to_run["is_prerequisite"].sum())
    return (min(workers, long) + kept) * max((t.state_bytes for t in timings), default=0)


def _breakdown(to_run: pl.DataFrame, traits: list[str]) -> tuple[str | None, dict[str, float]]:
    """The axis whose values explain most of the spread in trials' times, and each value's total."""
    axes = [trait for trait in traits if 1 < to_run[trait].n_unique() < to_run.height] or traits
    if not axes:
        return None, {}
    axis = max(
        axes, key=lambda a: to_run.select(pl.col("seconds").mean().over(a).var()).item() or 0
    )
    totals = to_run.group_by(axis).agg(pl.col("seconds").sum()).sort("seconds", descending=True)
    by_value = {settings({axis: value}) or "(not used)": s for value, s in totals.iter_rows()}
    return axis.removeprefix(PARAM), by_value

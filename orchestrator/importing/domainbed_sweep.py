"""From the runs of a DomainBed sweep to the cells and metrics of a grid."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from orchestrator.description import (
    PARAM,
    Description,
    View,
    WorkloadDescription,
    encode,
    param_names,
)
from orchestrator.errors import InputError
from orchestrator.importing.domainbed_runs import Remarks, Run, read_runs
from orchestrator.importing.imported import ImportedGrid, cell_frame, content_id
from orchestrator.results import METRIC_COLUMNS
from orchestrator.trial import Metric, Rule

_WORKLOAD = WorkloadDescription(
    name="domainbed",
    version="1",
    metrics={
        "accuracy": Metric("higher", reads_target=True),
        "source_val_accuracy": Metric("higher"),
        "target_val_accuracy": Metric("higher", reads_target=True),
    },
    rules={
        "source_val": Rule("source_val_accuracy"),
        "oracle": Rule("target_val_accuracy", last_step=True),
        "oracle_step": Rule("target_val_accuracy"),
        "leave_one_out": Rule("accuracy", extra_runs=True),
    },
    default_rules=("source_val",),
)
_VIEW = View(kind="table", y="accuracy", rows="algorithm", columns="target", average=True)

_UNFINISHED = "Unfinished runs, which count as pending and are left out"
_REPEATED = "Runs that repeat another's arguments, which are left out"
_ABSENT = "Leave-one-out runs that the sweep lacks, which count as pending"
_UNUSED = "Runs with several test environments that no rule reads, which are left out"


def read_sweep(folder: Path, name: str) -> ImportedGrid:
    """Reads every `results.jsonl` at or below the folder."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the --output_dir of a DomainBed sweep.")
    remarks = Remarks()
    counts = remarks.counts
    runs = _told_apart(list(read_runs(folder, remarks)), remarks)
    singles = [run for run in runs if len(run.args["test_envs"]) == 1]
    if not singles:
        raise InputError(
            f"{folder} has no results.jsonl of a run with one test environment. "
            "Give the --output_dir of a DomainBed sweep."
        )
    pairs = {
        run.key(*run.args["test_envs"]): run for run in runs if len(run.args["test_envs"]) == 2
    }

    rows: list[dict[str, Any]] = []
    metrics: dict[str, pl.DataFrame] = {}
    trials: dict[str, bool] = {}
    for run in singles:
        (target,) = run.args["test_envs"]
        served = None
        for member, tested, absent in [(run, target, False), *_extra_runs(run, pairs)]:
            row = _cell(member, tested)
            row.update(role="extra" if served else "cell", extra_for=served)
            served = served or row["cell"]
            rows.append(row)
            trials[row["trial"]] = absent
            if row["cell"] not in metrics:
                metrics[row["cell"]] = _metrics(member, tested, row["cell"])
    counts[_ABSENT] = sum(trials.values())
    for run in runs:
        if run.unfinished:
            counts[_UNFINISHED] += 1
            remarks.left_out.append(f"{run.place}: {run.unfinished}")
        if _trial_id(run) not in trials:
            counts[_UNUSED] += 1
            envs = run.args["test_envs"]
            remarks.left_out.append(f"{run.place}: no rule reads a run with test_envs {envs} here")

    cells = cell_frame(rows)
    names = param_names(cells)
    searched = tuple(name for name in names if name.startswith("hparams."))
    description = Description(
        name=name,
        workload=_WORKLOAD,
        summary="An imported DomainBed sweep",
        axes=tuple(n for n in names if n not in searched and cells[PARAM + n].n_unique() > 1),
        searched=searched,
        views=(_VIEW,),
        notes=tuple(f"{what}: {count:,}." for what, count in counts.items() if count),
    )
    return ImportedGrid(description, cells, pl.concat(metrics.values()), tuple(remarks.left_out))


def _told_apart(runs: list[Run], remarks: Remarks) -> list[Run]:
    """Gives a variant to runs that would fall on one cell, drops true repeats, and sorts."""
    slots: dict[str, dict[str, Run]] = defaultdict(dict)
    # Of two repeats, the finished one stays, and which one never depends on a folder's name.
    for run in sorted(runs, key=lambda run: (bool(run.accuracies), _trial_id(run))):
        args = run.args
        slot = [run.setting, sorted(args["test_envs"]), args["hparams_seed"], args["trial_seed"]]
        alike, draw = slots[encode(slot)], encode([run.hparams, args.get("seed")])
        if draw in alike:
            remarks.counts[_REPEATED] += 1
            remarks.left_out.append(f"{alike[draw].place}: it repeats the arguments of {run.place}")
        alike[draw] = run
    kept = []
    for rivals in (list(slot.values()) for slot in slots.values()):
        names = {name for run in rivals for name in run.hparams}
        differing = [n for n in names if len({encode(run.hparams.get(n)) for run in rivals}) > 1]
        for run in rivals:
            variant = {name: run.hparams.get(name) for name in differing}
            if sum(rival.hparams == run.hparams for rival in rivals) > 1:
                variant["seed"] = run.args.get("seed")
            kept.append(replace(run, variant={"variant": variant} if variant else {}))

    def position(run: Run) -> tuple[Any, ...]:
        args = run.args
        algorithm = (args["algorithm"] != "ERM", args["algorithm"])
        seeds = (args["hparams_seed"], args["trial_seed"])
        return (args["dataset"], algorithm, encode(run.setting), args["test_envs"], seeds)

    return sorted(kept, key=position)


def _extra_runs(run: Run, pairs: dict[str, Run]) -> Iterator[tuple[Run, int, bool]]:
    """For each source: the run that holds it out too, the source, and whether it is absent."""
    (target,) = run.args["test_envs"]
    # With two environments, holding out both leaves nothing to train on.
    if not pairs or run.environments < 3:
        return
    for source in range(run.environments):
        if source != target:
            args = run.args | {"test_envs": sorted([target, source]), "seed": None}
            found = pairs.get(run.key(target, source))
            yield found or replace(run, args=args, accuracies={}), source, found is None


def _cell(run: Run, target: int) -> dict[str, Any]:
    args = run.args
    fixed = {"dataset": args["dataset"], "algorithm": args["algorithm"], "target": target}
    fixed |= {name: value for name, value in run.setting.items() if value is not None}
    if len(args["test_envs"]) > 1:
        fixed["test_envs"] = sorted(args["test_envs"])
    params = fixed | {f"hparams.{name}": value for name, value in sorted(run.hparams.items())}
    trial = _trial_id(run)
    return {
        "cell": content_id([trial, target]),
        "trial": trial,
        "group": content_id(fixed),
        "seed": args["trial_seed"],
        "draw": args["hparams_seed"],
        **{PARAM + name: encode(value) for name, value in params.items()},
    }


def _metrics(run: Run, target: int, cell: str) -> pl.DataFrame:
    sources = [i for i in range(run.environments) if i not in run.args["test_envs"]]
    rows = []
    for step, record in run.accuracies.items():
        values = {
            "accuracy": record[f"env{target}_in_acc"],
            "target_val_accuracy": record[f"env{target}_out_acc"],
        }
        if sources:
            held_out = [record.get(f"env{i}_out_acc", np.nan) for i in sources]
            values["source_val_accuracy"] = float(np.mean(held_out))
        rows += [(cell, step, name, float(value), None) for name, value in values.items()]
    return pl.DataFrame(rows, schema=METRIC_COLUMNS, orient="row")


def _trial_id(run: Run) -> str:
    return content_id([_WORKLOAD.name, run.args, run.hparams, run.accuracies])

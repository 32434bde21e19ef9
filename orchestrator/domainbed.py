"""Reads the output of a DomainBed sweep as a grid."""

from __future__ import annotations

import hashlib
import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from orchestrator.description import (
    CELL_COLUMNS,
    PARAM,
    Description,
    View,
    WorkloadDescription,
    encode,
)
from orchestrator.errors import InputError
from orchestrator.results import METRIC_COLUMNS
from orchestrator.trial import Metric, Params, Rule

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

_REQUIRED = {
    "dataset": str,
    "algorithm": str,
    "test_envs": list,
    "hparams_seed": int,
    "trial_seed": int,
}
_BOOKKEEPING = ("data_dir", "output_dir", "skip_model_save", "save_model_every_checkpoint")
# These tell the runs of one setting apart. `seed` is a hash that covers `test_envs`.
_WITHIN_SETTING = ("test_envs", "hparams_seed", "trial_seed", "seed")
_ACCURACY = re.compile(r"env\d+_(in|out)_acc")

_UNFINISHED = "Unfinished runs, which count as pending and are left out"
_EMPTY = "Runs without a single record, which are left out"
_TORN = "Torn lines, which were skipped"
_REPEATED = "Runs that repeat another's arguments, which are left out"
_ABSENT = "Leave-one-out runs that the sweep lacks, which count as pending"
_UNUSED = "Runs with several test environments that no rule reads, which are left out"


@dataclass(frozen=True)
class Sweep:
    description: Description
    cells: pl.DataFrame
    """`CELL_COLUMNS` and the parameters. A cell without metrics is an unfinished run."""
    metrics: pl.DataFrame


@dataclass(frozen=True)
class _Run:
    args: Params
    hparams: Params
    accuracies: dict[int, dict[str, float]]
    """By step. Empty if the run did not finish."""
    environments: int
    variant: Params
    """What sets it apart from a run with the same arguments, if there is one."""

    @property
    def shared_args(self) -> Params:
        return {k: v for k, v in self.args.items() if k not in _WITHIN_SETTING}

    @property
    def setting(self) -> Params:
        return self.shared_args | self.variant

    def key(self, *test_envs: int) -> str:
        """Names the run that is like this one, and has these test environments."""
        seeds = [self.args["hparams_seed"], self.args["trial_seed"]]
        return encode([self.shared_args, self.hparams, seeds, sorted(test_envs)])


def read_sweep(folder: Path, name: str) -> Sweep:
    """Reads every `results.jsonl` at or below the folder."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the --output_dir of a DomainBed sweep.")
    counts: Counter[str] = Counter()
    folders = {file.parent for n in ("results.jsonl", "out.txt") for file in _find(folder, n)}
    runs = [run for path in sorted(folders) if (run := _read_run(path, counts))]
    runs = _told_apart(runs, counts)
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
    counts[_UNUSED] = len(runs) - (len(trials) - counts[_ABSENT])
    counts[_UNFINISHED] = sum(not run.accuracies for run in runs)

    params = list(dict.fromkeys(key for row in rows for key in row if key.startswith(PARAM)))
    cells = pl.DataFrame(rows, schema=CELL_COLUMNS | dict.fromkeys(params, pl.Categorical()))
    names = [column.removeprefix(PARAM) for column in params]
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
    return Sweep(description, cells, pl.concat(metrics.values()))


def _find(folder: Path, name: str) -> set[Path]:
    # `rglob` alone would not enter a run's folder that is a link.
    return {*folder.rglob(name), *folder.glob(f"*/{name}")}


def _read_run(folder: Path, counts: Counter[str]) -> _Run | None:
    records = list(_records(folder / "results.jsonl", counts))
    if not records:
        counts[_EMPTY] += 1
        return None
    last = records[-1]
    # A restarted run appends its steps again, and the later record wins.
    accuracies = {
        record["step"]: {key: value for key, value in record.items() if _ACCURACY.fullmatch(key)}
        for record in records
        if (record["args"], record["hparams"]) == (last["args"], last["hparams"])
    }
    args = {key: value for key, value in last["args"].items() if key not in _BOOKKEEPING}
    finished = (folder / "done").exists() and max(accuracies) + 1 >= (args.get("steps") or 0)
    environments = next(i for i in itertools.count() if f"env{i}_out_acc" not in last)
    kept = dict(sorted(accuracies.items())) if finished else {}
    return _Run(args, last["hparams"], kept, environments, {})


def _records(file: Path, counts: Counter[str]) -> Iterator[dict[str, Any]]:
    try:
        lines = file.read_text(encoding="utf-8", errors="replace").splitlines()
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from error
    for number, line in enumerate(lines, 1):
        # A run that restarts after a torn line writes its first record onto the end of that line.
        for text in filter(str.strip, re.split(r'(?=\{"args": )', line)):
            try:
                record = json.loads(text)
            except json.JSONDecodeError:
                counts[_TORN] += 1
                continue
            if lacking := _lacking(record):
                raise InputError(
                    f'{file}:{number}: not a DomainBed record, since "{lacking}" is missing or of '
                    "the wrong type. Import a folder that holds only DomainBed's runs."
                )
            yield record


def _lacking(record: Any) -> str | None:
    """The first field that a record should have, and does not."""
    if not isinstance(record, dict) or not isinstance(record.get("args"), dict):
        return "args"
    fields = [(record["args"], name, kind) for name, kind in _REQUIRED.items()]
    fields += [(record, "step", int), (record, "hparams", dict)]
    wrong = [name for holder, name, kind in fields if not isinstance(holder.get(name), kind)]
    if wrong:
        return wrong[0]
    read = [f"env{i}_{part}_acc" for i in record["args"]["test_envs"] for part in ("in", "out")]
    read += filter(_ACCURACY.fullmatch, record)
    return next((name for name in read if not isinstance(record.get(name), int | float)), None)


def _told_apart(runs: list[_Run], counts: Counter[str]) -> list[_Run]:
    """Gives a variant to runs that would fall on one cell, drops true repeats, and sorts."""
    slots: dict[str, dict[str, _Run]] = defaultdict(dict)
    # Of two repeats, the finished one stays, and which one never depends on a folder's name.
    for run in sorted(runs, key=lambda run: (bool(run.accuracies), _trial_id(run))):
        args = run.args
        slot = [run.setting, sorted(args["test_envs"]), args["hparams_seed"], args["trial_seed"]]
        slots[encode(slot)][encode([run.hparams, args.get("seed")])] = run
    kept = []
    for rivals in (list(slot.values()) for slot in slots.values()):
        names = {name for run in rivals for name in run.hparams}
        differing = [n for n in names if len({encode(run.hparams.get(n)) for run in rivals}) > 1]
        for run in rivals:
            variant = {name: run.hparams.get(name) for name in differing}
            if sum(rival.hparams == run.hparams for rival in rivals) > 1:
                variant["seed"] = run.args.get("seed")
            kept.append(replace(run, variant={"variant": variant} if variant else {}))
    counts[_REPEATED] = len(runs) - len(kept)

    def position(run: _Run) -> tuple[Any, ...]:
        args = run.args
        algorithm = (args["algorithm"] != "ERM", args["algorithm"])
        seeds = (args["hparams_seed"], args["trial_seed"])
        return (args["dataset"], algorithm, encode(run.setting), args["test_envs"], seeds)

    return sorted(kept, key=position)


def _extra_runs(run: _Run, pairs: dict[str, _Run]) -> Iterator[tuple[_Run, int, bool]]:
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


def _cell(run: _Run, target: int) -> dict[str, Any]:
    args = run.args
    fixed = {"dataset": args["dataset"], "algorithm": args["algorithm"], "target": target}
    fixed |= {name: value for name, value in run.setting.items() if value is not None}
    if len(args["test_envs"]) > 1:
        fixed["test_envs"] = sorted(args["test_envs"])
    params = fixed | {f"hparams.{name}": value for name, value in sorted(run.hparams.items())}
    trial = _trial_id(run)
    return {
        "cell": _digest([trial, target]),
        "trial": trial,
        "group": _digest(fixed),
        "seed": args["trial_seed"],
        "draw": args["hparams_seed"],
        **{PARAM + name: encode(value) for name, value in params.items()},
    }


def _metrics(run: _Run, target: int, cell: str) -> pl.DataFrame:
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


def _trial_id(run: _Run) -> str:
    return _digest([_WORKLOAD.name, run.args, run.hparams, run.accuracies])


def _digest(content: Any) -> str:
    return hashlib.blake2b(encode(content).encode(), digest_size=10).hexdigest()

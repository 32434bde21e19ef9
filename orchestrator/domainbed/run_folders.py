"""The runs in a sweep's folders, as DomainBed, its older versions and SWAD's fork write them."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from orchestrator.description import encode
from orchestrator.errors import InputError
from orchestrator.trial import Params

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

_FORKS_BOOKKEEPING = (
    *("name", "unique_name", "configs", "work_dir", "out_root", "out_dir", "real_test_envs"),
    *("model_save", "tb_freq", "show", "evalmode", "prebuild_loader"),
)
_FORKS_ACCURACY = re.compile(r"env\d+_(in|out)")

_EMPTY = "Runs without a single record, which are left out"
_TORN = "Torn lines, which were skipped"
_SHORT = "Finished runs that did not evaluate their last step, and end at their last record"
_UNSURE = "Runs of SWAD's fork that count as finished, though there is no log.txt to confirm it"
_AVERAGED = "Runs with SWAD, whose records are of the model before averaging"


@dataclass
class Remarks:
    counts: Counter[str] = field(default_factory=Counter)
    left_out: list[str] = field(default_factory=list)
    """A line for each run that gives no numbers, with the reason."""


@dataclass(frozen=True)
class Run:
    args: Params
    hparams: Params
    accuracies: dict[int, dict[str, float]]
    """By step. Empty if the run did not finish."""
    environments: int
    variant: Params
    """What sets it apart from a run with the same arguments, if there is one."""
    place: str
    """Where it is in the sweep, for messages."""
    unfinished: str | None = None
    """How one can tell that it did not finish."""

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


def read_runs(sweep: Path, remarks: Remarks) -> Iterator[Run]:
    folders = {file.parent for n in ("results.jsonl", "out.txt") for file in _find(sweep, n)}
    for folder in sorted(folders):
        place = str(folder.relative_to(sweep)) if folder != sweep else str(sweep)
        records = list(_records(folder / "results.jsonl", remarks))
        if not records:
            remarks.counts[_EMPTY] += 1
            remarks.left_out.append(f"{place}: it has no record in results.jsonl")
        elif "real_test_envs" in records[-1]["args"]:
            yield from _forks_runs(folder, place, records, remarks)
        else:
            run = _run(place, records, _BOOKKEEPING)
            yield _ended(run, _unfinished(folder, run, remarks))


def _find(folder: Path, name: str) -> set[Path]:
    # `rglob` alone would not enter a run's folder that is a link.
    return {*folder.rglob(name), *folder.glob(f"*/{name}")}


def _run(place: str, records: list[dict[str, Any]], bookkeeping: tuple[str, ...]) -> Run:
    last = records[-1]
    # A restarted run appends its steps again, and the later record wins.
    accuracies = {
        record["step"]: {key: value for key, value in record.items() if _ACCURACY.fullmatch(key)}
        for record in records
        if (record["args"], record["hparams"]) == (last["args"], last["hparams"])
    }
    args = {key: value for key, value in last["args"].items() if key not in bookkeeping}
    environments = next(i for i in itertools.count() if f"env{i}_out_acc" not in last)
    return Run(args, last["hparams"], dict(sorted(accuracies.items())), environments, {}, place)


def _ended(run: Run, unfinished: str | None) -> Run:
    return replace(run, accuracies={}, unfinished=unfinished) if unfinished else run


def _unfinished(folder: Path, run: Run, remarks: Remarks) -> str | None:
    steps, planned = list(run.accuracies), run.args.get("steps") or 0
    if not (folder / "done").exists():
        return f'it has no file "done"; its last record is of step {steps[-1]}'
    if steps[-1] + 1 >= planned:
        return None
    # Older versions evaluate only at multiples of the frequency, which may be the dataset's own.
    frequency = run.args.get("checkpoint_freq") or (steps[-1] - steps[-2] if steps[1:] else 0)
    if steps[-1] + frequency < planned:
        return f"its records end at step {steps[-1]} of {planned}"
    remarks.counts[_SHORT] += 1
    return None


def _forks_runs(
    folder: Path, place: str, records: list[dict[str, Any]], remarks: Remarks
) -> Iterator[Run]:
    """The fork trains for one target after another, may stop each early, and writes no `done`."""
    parts = [list(part) for _, part in itertools.groupby(records, lambda r: r["args"]["test_envs"])]
    log = folder / "log.txt"
    for part in parts:
        targets = ",".join(map(str, part[0]["args"]["test_envs"]))
        run = _run(f"{place} (target {targets})", part, _BOOKKEEPING + _FORKS_BOOKKEEPING)
        unfinished = None
        if part is parts[-1] and not log.exists():
            remarks.counts[_UNSURE] += 1
        elif part is parts[-1] and b"=== Summary ===" not in log.read_bytes():
            unfinished = "its log.txt has no summary"
        remarks.counts[_AVERAGED] += bool(run.hparams.get("swad"))
        yield _ended(run, unfinished)


def _in_domainbeds_form(record: Any) -> Any:
    args = record.get("args") if isinstance(record, dict) else None
    if not isinstance(args, dict) or "real_test_envs" not in args:
        return record
    renamed = {f"{k}_acc" if _FORKS_ACCURACY.fullmatch(k) else k: v for k, v in record.items()}
    return renamed | {"args": {"hparams_seed": 0, **args, "test_envs": args["real_test_envs"]}}


def _records(file: Path, remarks: Remarks) -> Iterator[dict[str, Any]]:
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
                record = _in_domainbeds_form(json.loads(text))
            except json.JSONDecodeError:
                remarks.counts[_TORN] += 1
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

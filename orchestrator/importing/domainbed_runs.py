"""The runs in a sweep's folders, as DomainBed, its older versions and SWAD's fork write them."""

from __future__ import annotations

import itertools
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from orchestrator.description import encode
from orchestrator.errors import InputError
from orchestrator.metric_log.attempts import continued
from orchestrator.metric_log.rows import Row
from orchestrator.trial import Params

Record = dict[str, Any]
"""One line of a results.jsonl."""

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
_MIXED = "two runs with the same arguments wrote at once, and their records cannot be told apart"


@dataclass
class Remarks:
    """What the user is told about the sweep."""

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

    @property
    def length(self) -> str:
        """Equal for runs that train for equally many steps."""
        return encode([self.args["dataset"], self.args.get("steps")])

    def key(self, *test_envs: int) -> str:
        """Names the run that is like this one, and has these test environments."""
        seeds = [self.args["hparams_seed"], self.args["trial_seed"]]
        return encode([self.shared_args, self.hparams, seeds, sorted(test_envs)])


class _Output(NamedTuple):
    """What DomainBed's own runs left in one folder."""

    runs: list[list[Run]]
    """For each set of arguments, every start from step 0."""
    is_done: bool


def read_runs(sweep: Path, remarks: Remarks) -> Iterator[Run]:
    folders = {file.parent for n in ("results.jsonl", "out.txt") for file in _find(sweep, n)}
    outputs: list[_Output] = []
    for folder in sorted(folders):
        place = str(folder.relative_to(sweep)) if folder != sweep else str(sweep)
        records = list(_records(folder / "results.jsonl", remarks))
        if not records:
            remarks.counts[_EMPTY] += 1
            remarks.left_out.append(f"{place}: it has no record in results.jsonl")
        forks = [record for record in records if "real_test_envs" in record["args"]]
        own = [record for record in records if "real_test_envs" not in record["args"]]
        yield from _forks_runs(folder, place, forks, remarks)
        outputs.append(_Output(_starts_by_run(place, own), (folder / "done").exists()))
    last_steps = _known_last_steps(outputs)
    for output in outputs:
        for starts in output.runs:
            judged = [_ended(run, _unfinished(run, output, last_steps, remarks)) for run in starts]
            yield _best_start(judged, remarks)


def _find(folder: Path, name: str) -> set[Path]:
    # `rglob` alone would not enter a run's folder that is a link.
    return {*folder.rglob(name), *folder.glob(f"*/{name}")}


def _starts_by_run(place: str, records: list[Record]) -> list[list[Run]]:
    """Runs that share a folder may write in turn or at once, and each may be started again."""
    by_run: defaultdict[str, list[Record]] = defaultdict(list)
    for record in records:
        by_run[encode([record["args"], record["hparams"]])].append(record)
    runs = []
    for own in by_run.values():
        args = own[0]["args"]
        which = (
            f"{args['algorithm']}, test_envs {args['test_envs']}, trial_seed {args['trial_seed']}"
        )
        its_place = f"{place} ({which})" if len(by_run) > 1 else place
        parts = _split(own, lambda _, record: record["step"] == 0)
        starts = [_run(its_place, part, _BOOKKEEPING) for part in parts]
        if len(parts) > 1 and len(_split(parts[-1], _goes_back)) > 2:
            starts = [replace(starts[-1], unfinished=_MIXED)]
        runs.append(starts)
    return runs


def _split(records: list[Record], begins: Callable[[Record, Record], bool]) -> list[list[Record]]:
    """Begins a new part at each record for which `begins(previous, record)` holds."""
    parts: list[list[Record]] = []
    for record in records:
        if not parts or begins(parts[-1][-1], record):
            parts.append([])
        parts[-1].append(record)
    return parts


def _goes_back(previous: Record, record: Record) -> bool:
    return bool(record["step"] <= previous["step"])


def _run(place: str, records: list[Record], bookkeeping: tuple[str, ...]) -> Run:
    """Where steps go back, the run resumed from a checkpoint."""
    rows: list[Row] = []
    for attempt in _split(records, _goes_back):
        later = [
            Row(record["step"], {k: v for k, v in record.items() if _ACCURACY.fullmatch(k)})
            for record in attempt
        ]
        rows = continued(rows, later)
    last = records[-1]
    args = {key: value for key, value in last["args"].items() if key not in bookkeeping}
    environments = next(i for i in itertools.count() if f"env{i}_out_acc" not in last)
    accuracies: dict[int, Any] = {row.step or 0: row.values for row in rows}
    return Run(args, last["hparams"], accuracies, environments, {}, place)


def _ended(run: Run, unfinished: str | None) -> Run:
    return replace(run, accuracies={}, unfinished=unfinished) if unfinished else run


def _best_start(starts: list[Run], remarks: Remarks) -> Run:
    """The last that finished, or else the last."""
    best = next((run for run in reversed(starts) if not run.unfinished), starts[-1])
    for number, run in enumerate(starts, 1):
        if run is not best:
            why = run.unfinished or "it was run again"
            remarks.left_out.append(f"{run.place}, start {number} of {len(starts)}: {why}")
    return best


def _known_last_steps(outputs: list[_Output]) -> dict[str, int]:
    """Where runs end that leave `steps` to their dataset, from folders with only that dataset."""
    last_steps: dict[str, int] = {}
    for output in outputs:
        runs = [run for starts in output.runs for run in starts]
        lengths = {run.length for run in runs}
        if output.is_done and len(lengths) == 1:
            [length] = lengths
            last_steps[length] = max(last_steps.get(length, 0), *(max(r.accuracies) for r in runs))
    return last_steps


def _unfinished(
    run: Run, output: _Output, last_steps: dict[str, int], remarks: Remarks
) -> str | None:
    steps, planned = list(run.accuracies), run.args.get("steps") or 0
    if run.unfinished:
        return run.unfinished
    if not output.is_done:
        return f'it has no file "done"; its last record is of step {steps[-1]}'
    if not planned and sum(map(len, output.runs)) > 1:
        # The file says only that one of the folder's runs finished.
        if run.length not in last_steps:
            return 'it shares the file "done" with runs on other datasets, and has no `steps`'
        if steps[-1] < last_steps[run.length]:
            return f"its records end at step {steps[-1]}, and others' at {last_steps[run.length]}"
    if steps[-1] + 1 >= planned:
        return None
    # Older versions evaluate only at multiples of the frequency, which may be the dataset's own.
    frequency = run.args.get("checkpoint_freq") or (steps[-1] - steps[-2] if steps[1:] else 0)
    is_behind = sum(map(len, output.runs)) > 1 and steps[-1] < last_steps.get(run.length, 0)
    if steps[-1] + frequency < planned or is_behind:
        return f"its records end at step {steps[-1]} of {planned}"
    remarks.counts[_SHORT] += 1
    return None


def _forks_runs(folder: Path, place: str, records: list[Record], remarks: Remarks) -> Iterator[Run]:
    """The fork trains for one target after another, may stop each early, and writes no `done`."""

    def other_target(previous: Record, record: Record) -> bool:
        return bool(previous["args"]["test_envs"] != record["args"]["test_envs"])

    def started_again(previous: Record, record: Record) -> bool:
        one, other = previous["args"], record["args"]
        if any(one.get(name) != other.get(name) for name in ("unique_name", "trial_seed")):
            return True
        if other_target(previous, record):
            return bool(other["test_envs"] < one["test_envs"])
        return _goes_back(previous, record)

    log = folder / "log.txt"
    launches = _split(records, started_again)
    summaries = log.read_bytes().count(b"=== Summary ===") if launches and log.exists() else None
    for launch in launches:
        parts = _split(launch, other_target)
        for part in parts:
            targets = ",".join(map(str, part[0]["args"]["test_envs"]))
            run = _run(f"{place} (target {targets})", part, _BOOKKEEPING + _FORKS_BOOKKEEPING)
            unfinished = None
            if part is parts[-1] and summaries is None and len(launches) == 1:
                remarks.counts[_UNSURE] += 1
            elif part is parts[-1] and (summaries or 0) < len(launches):
                unfinished = "its log.txt has no summary"
                if len(launches) > 1:
                    unfinished += f" for each of the {len(launches)} starts in its folder"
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

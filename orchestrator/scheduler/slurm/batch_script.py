"""From the text of `--slurm` and a grid's resources to what sbatch is given."""

from __future__ import annotations

import math
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.grid.file.keys.forms import spelled_seconds
from orchestrator.grid.file.spec import Grid, Resources
from orchestrator.words import counted

DEFAULT_JOBS = 10
LOG_FOLDER = "slurm-logs"
RAY_MEGABYTES = 1024
"""What a job gets for Ray's own processes, beyond the memory of its trials."""
PACKED_TRIALS = 4
"""With `gpu: auto`, a job has the cores and memory for this many trials."""
CORES_PER_GPU = 4
"""Unless the user gives the cores. One core would starve a DataLoader's workers."""

_SWITCHES = {"exclusive", "oversubscribe", "overcommit", "contiguous", "hold", "spread-job"}
_REFUSED = {
    "each job is one worker on one node; `jobs` says how many run": "nodes ntasks array",
    "orch replaces a job that has ended": "requeue",
    "jobs need this command's environment": "export export-file get-user-env",
    "orch writes the script and follows the jobs": "wrap wait test-only clusters chdir",
}
_IN_FULL = ("jobs", "job-name", "output", *" ".join(_REFUSED.values()).split())
"""sbatch takes the start of an option for the whole, and orch must know when these are set."""
_GPU_COUNTS = ("gpus", "gpus-per-node", "gpus-per-socket", "gpus-per-task")
_RESOURCE_LISTS = ("gres", "tres-per-task")
_FORWARD_SIGTERM = (
    """srun --overlap sh -c "trap 'kill -TERM $$' TERM; sleep infinity & wait" >/dev/null 2>&1 &"""
)
"""Pre-emption with `GraceTime` warns only a job's steps, so this step passes the warning on."""


@dataclass(frozen=True)
class BatchScript:
    most_jobs: int
    trials_a_job: int
    """As far as the grid tells. The user's keys may make a job larger."""
    grace: float
    options: dict[str, str | None]
    """sbatch's long options, with None for one that takes no value."""
    shape: int = 0
    """Tells apart the kinds of job in a run whose stages or cases differ in resources."""

    @property
    def name(self) -> str:
        return str(self.options["job-name"])

    def log(self, job: str) -> str:
        return str(self.options["output"]).replace("%j", job).replace("%x", self.name)

    def summary(self) -> str:
        jobs = f"Slurm gets up to {counted(self.most_jobs, 'job')} at a time"
        if _gpus_asked(self.options):
            return jobs
        return f"{jobs}, with no GPU, since the grid's `resources` ask for none"

    def flags(self) -> list[str]:
        return [f"--{k}" if v is None else f"--{k}={v}" for k, v in self.options.items()]

    def text(self, head: str) -> str:
        job = [sys.executable, "-P", "-m", f"{__package__}.job", head, f"--grace={self.grace:g}"]
        job += [f"--shape={self.shape}"] if self.shape else []
        directives = [f"#SBATCH {shlex.quote(flag)}" for flag in self.flags()]
        lines = ["#!/bin/sh", *directives, _FORWARD_SIGTERM, f"exec {shlex.join(job)}"]
        return "\n".join(lines) + "\n"


def batch_script(keys: str, grid: Grid, run: str) -> BatchScript:
    """`run` makes the jobs' name unique, since they are found and cancelled by it."""
    given = _defaults_from_environment() | _parsed(keys)
    jobs = given.pop("jobs", str(DEFAULT_JOBS)) or ""
    if not jobs.isdecimal() or int(jobs) < 1:
        raise InputError(f'--slurm: jobs is the most jobs at a time, such as 50, and not "{jobs}"')
    if "time" in given:
        given["time"] = _slurm_time(given["time"] or "")
    label = re.sub(r"[^\w.-]", "_", given.pop("job-name", None) or grid.name)[:60]
    resources = grid.execution.resources
    trials = _trials_a_job(resources)
    _refuse_if_too_small(given, resources)
    size: dict[str, str | None] = {}
    if resources.gpu and not _gpus_asked(given):
        gpus = 1 if resources.gpu == "auto" else math.ceil(resources.gpu)
        others = [entry for entry in _entries(given, "gres") if not re.match("none|gpu:", entry)]
        given["gres"] = ",".join([f"gpu:{gpus}", *others])
    tres_cpu = any(re.match("cpu[:=]", entry) for entry in _entries(given, "tres-per-task"))
    if "cpus-per-gpu" not in given and not tres_cpu:
        for_gpus = CORES_PER_GPU * _gpus_asked(given) if resources.cpu == Resources.cpu else 0
        size["cpus-per-task"] = str(max(1, for_gpus, math.ceil(trials * resources.cpu)))
    if resources.memory and not any(key == "mem" or key.startswith("mem-per") for key in given):
        size["mem"] = f"{math.ceil(trials * resources.memory / 2**20) + RAY_MEGABYTES}M"
    own: dict[str, str | None] = {
        "job-name": f"{label}-{run}",
        "output": f"{LOG_FOLDER}/%x-%j.log",
        "nodes": "1",
        "ntasks": "1",
        "no-requeue": None,
        "export": "ALL",
    }
    options = own | size | given
    options["output"] = str(Path(options["output"] or "").expanduser().absolute())
    at_first = 1 if resources.gpu == "auto" else trials
    return BatchScript(int(jobs), at_first, grid.execution.grace, options)


def _defaults_from_environment() -> dict[str, str | None]:
    """The `SBATCH_` variables that would clash with our options, and not yield to them."""
    keys = (*_GPU_COUNTS, "cpus-per-gpu")
    names = {key: f"SBATCH_{key.upper().replace('-', '_')}" for key in keys}
    return {key: os.environ[name] for key, name in names.items() if os.environ.get(name)}


def _refuse_if_too_small(given: dict[str, str | None], resources: Resources) -> None:
    """Such a job could wait for hours in the queue, and then run no trial."""
    gpus, cores = _gpus_asked(given), given.get("cpus-per-task") or ""
    if isinstance(resources.gpu, int | float) and 0 < gpus < resources.gpu:
        problem = f"{counted(gpus, 'GPU')}, and a trial needs {resources.gpu:g}"
    elif cores.isdecimal() and int(cores) < resources.cpu:
        problem = f"{counted(int(cores), 'core')}, and a trial needs {resources.cpu:g}"
    else:
        return
    raise InputError(f"--slurm: a job would have {problem}. Change its keys, or `resources`.")


def _gpus_asked(options: dict[str, str | None]) -> int:
    """How many GPUs these options ask for. Shards or an MPS share of a GPU count as one."""
    counts = [sum(_count(entry) for entry in _entries(options, key)) for key in _GPU_COUNTS]
    for key in _RESOURCE_LISTS:
        entries = [re.sub("^gres[/:]", "", entry) for entry in _entries(options, key)]
        counts.append(sum(_count(entry) for entry in entries if re.match("gpu($|[:=])", entry)))
        counts += [1 for entry in entries if re.match("(shard|mps)($|[:=])", entry)]
    return max(counts)


def _entries(options: dict[str, str | None], key: str) -> list[str]:
    return [entry for entry in (options.get(key) or "").split(",") if entry]


def _count(entry: str) -> int:
    """The count at the end of `2`, `a100:2` or `gpu:a100=2`, or 1 if there is none."""
    last = re.split("[:=]", entry)[-1]
    return int(last) if last.isdecimal() else 1


def _trials_a_job(resources: Resources) -> int:
    """A job has whole GPUs and cores, so trials that ask for less share one."""
    if resources.gpu == "auto":
        return PACKED_TRIALS
    return max(1, math.floor(1 / (resources.gpu or resources.cpu or 1) + 1e-9))


def _parsed(keys: str) -> dict[str, str | None]:
    """A comma may also stand within a value, as in `partition=a,b`."""
    if not keys.isprintable():
        raise InputError("--slurm: write its keys on one line")
    given: dict[str, str | None] = {}
    key = None
    for piece in filter(None, map(str.strip, keys.split(","))):
        name, equals, value = (part.strip() for part in piece.partition("="))
        name = name.lstrip("-").replace("_", "-")
        is_resource = key == "tres-per-task" and (name == "cpu" or "/" in name)
        if key and given[key] and (is_resource or not (equals or name in _SWITCHES)):
            given[key] = f"{given[key]},{piece}"
            continue
        if not re.fullmatch(r"[a-z][a-z-]+", name) or not (value or name in _SWITCHES):
            raise InputError(
                f'--slurm: cannot read "{piece}". Write the long options of sbatch with their '
                "values, as in partition=gpu,time=24h,jobs=50"
            )
        for reason, refused in _REFUSED.items():
            if name in refused.split():
                raise InputError(f"--slurm: {name} cannot be set, because {reason}")
        if name not in _IN_FULL and (meant := [k for k in _IN_FULL if k.startswith(name)]):
            raise InputError(f'--slurm: unknown key "{name}"; did you mean "{meant[0]}"?')
        key, given[name] = name, None if value.lower() in ("", "true") else value
    return given


def _slurm_time(text: str) -> str:
    if re.fullmatch(r"(\d+-)?\d+(:\d+){0,2}", text):
        return text
    if (seconds := spelled_seconds(text)) is None:
        raise InputError(f'--slurm: time is a duration such as 24h, 90m or 1-12:00, not "{text}"')
    hours, minutes = divmod(math.ceil(seconds / 60), 60)
    return f"{hours}:{minutes:02}:00"

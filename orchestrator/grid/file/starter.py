"""The files that `orch new` and `orch init` write."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from orchestrator.errors import InputError
from orchestrator.grid.file.reader import read_grid
from orchestrator.grid.file.writer import flow
from orchestrator.grid.mistakes import shown, unknown

GRID = """\
description: Does more data help at every learning rate?
workload: {script}:train    # the function that runs each cell

params:                     # the same in every cell
  noise: 0.5

axes:                       # every combination
  N: {{from: 8, to: 256, times: 2}}
  lr: [0.003, 0.1]

seeds: 5                    # 0 to 4; raise it later, and only the new seeds run

# exclude:                  # drop the cells that match every key of an entry
#   - {{N: 8, lr: 0.003}}
# resources: {{cpu: 1, gpu: 0}}
# timeout: 10m

report: {{x: N, y: error, color: lr, better: lower}}
"""

WORKLOAD = '''\
"""Fits a line to noisy points. Put your own training in its place."""

import random


# The grid sets these parameters, and their annotations check its values.
def train(N: int, lr: float, noise: float = 0.5, steps: int = 200, seed: int = 0) -> dict:
    rng = random.Random(seed)
    xs = [rng.gauss(0, 1) for _ in range(N)]
    ys = [2 * x + rng.gauss(0, noise) for x in xs]

    slope = 0.0
    for _ in range(steps):
        slope -= lr * sum(2 * (slope * x - y) * x for x, y in zip(xs, ys)) / N

    # Each entry is stored as a metric.
    return {"error": abs(slope - 2), "slope": slope}
'''

SCRIPT_GRID = """\
command: {command}

# axes:                     # every combination of the script's parameters
#   lr: [0.001, 0.01]
# seeds: 3                  # and pass {{seed}} in the command
# select: {{min: val_loss}}   # which step of a trial counts; without this, the last

{metrics}
"""

_IN_OWN_FOLDER = "workdir: trial              # each trial writes its logs in its own folder\n"
_LOGGERS = {
    r"^\s*(import .*\bwandb\b|from wandb\b)|WandbLogger|report_to.*wandb": (
        "metrics: wandb              # what the script gives wandb.log; nothing is sent"
    ),
    r"SummaryWriter|TensorBoard": _IN_OWN_FOLDER + 'metrics: {tensorboard: "{dir}"}',
    r"CSVLogger": _IN_OWN_FOLDER + 'metrics: {csv: "{dir}/**/*.csv"}',
    r"": (
        "# Make this match what the script prints. Each named group is a metric.\n"
        r"metrics: {stdout: 'loss[ :=]+(?P<loss>\S+)'}"
    ),
}
"""The key `metrics`, for the first of these expressions that a script's source matches."""
_PARSERS = r"\b(argparse|click|typer|tyro|fire|absl|HfArgumentParser|sys\.argv)\b"


def bundled_grids() -> dict[str, Path]:
    """A wheel has them inside the package, and a checkout beside it."""
    package = Path(__file__).parents[2]
    folder = package / "bundled" if (package / "bundled").is_dir() else package.parent / "grids"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def write_new(name: str, bundled: str | None) -> list[Path]:
    """Writes NAME.yaml and the files that it needs, and returns them. It overwrites nothing."""
    grid = Path(name if name.endswith((".yaml", ".yml")) else f"{name}.yaml")
    if grid.name.startswith("."):
        raise InputError(
            f"{shown(name)} cannot name a grid, since it starts with a dot; try: orch new my-study"
        )
    files = _starter(grid) if bundled is None else _copy(grid, bundled)
    _write_all(files)
    return list(files)


def _write_all(files: dict[Path, bytes]) -> None:
    try:
        if taken := [str(file) for file in files if file.exists() or file.is_symlink()]:
            raise InputError(f"{taken[0]} exists already, and is left as it is")
        for file, content in files.items():
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("xb") as stream:
                stream.write(content)
    except OSError as error:
        raise InputError(f"cannot write {error.filename or min(files)}: {error.strerror}") from None


def _starter(grid: Path) -> dict[Path, bytes]:
    # The prefix keeps a grid named `random` or `torch` from hiding that module.
    script = "train_" + re.sub(r"\W", "_", grid.stem) + ".py"
    return {grid: GRID.format(script=script).encode(), grid.with_name(script): WORKLOAD.encode()}


def _copy(grid: Path, bundled: str) -> dict[Path, bytes]:
    grids = bundled_grids()
    source = grids.get(Path(bundled).name.removesuffix(".yaml"))
    if source is None:
        raise InputError(f"--from: {unknown('bundled grid', bundled, grids)}")
    files = {grid: source.read_bytes()}
    for view in read_grid(source).views:
        table = str(view["published"].value) if "published" in view else ""
        if (source.parent / table).is_file() and not (grid.parent / table).exists():
            files[grid.parent / table] = (source.parent / table).read_bytes()
    return files


def write_for_script(script: Path) -> Path:
    """Writes a grid beside an existing script, from what the script's source suggests."""
    try:
        source = script.read_text(errors="replace")
    except OSError as error:
        raise InputError(
            f"cannot read the script {script}: {error.strerror}. For an example to start from, "
            "run: orch new study"
        ) from None
    if script.suffix != ".py":
        raise InputError(
            f"{script} is not a Python script. Write its grid by hand, with `command`."
        )
    # From the working folder, where that is how the script is run.
    is_below = script.resolve().is_relative_to(Path.cwd())
    path = script.resolve().relative_to(Path.cwd()) if is_below else Path(script.name)
    grid = (Path() if is_below else script.parent) / f"{script.stem}.yaml"
    text = SCRIPT_GRID.format(
        command=flow(f"python {shlex.quote(str(path))} {_arguments(source)}", "command"),
        metrics=next(text for sign, text in _LOGGERS.items() if re.search(sign, source, re.M)),
    )
    _write_all({grid: text.encode()})
    return grid


def _arguments(source: str) -> str:
    if "hydra.main" in source:
        return "{overrides} hydra.run.dir={dir}"
    if re.search(r"\b(wandb|run)\.config\b", source) and not re.search(_PARSERS, source):
        return "{wandb_config}"
    return "{args}"

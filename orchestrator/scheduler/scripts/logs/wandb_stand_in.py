"""What a script imports as `wandb`: the real package, which also writes down the numbers it gets.

orch copies this file to a folder at the front of the script's PYTHONPATH. So it imports nothing of
orch, and runs on older Pythons too. `wandb_calls` reads what it writes.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import json
import numbers
import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

CALLS = "calls.jsonl"
_HERE = Path(__file__).parent


def _numbers(value: Any) -> Any:
    """The value with only its numbers. Images, tables, text and arrays become None."""
    if isinstance(value, Mapping):
        return {str(name): _numbers(item) for name, item in value.items()}
    shape = getattr(value, "shape", None)
    if isinstance(shape, tuple) and all(size == 1 for size in shape):
        value = value.item() if hasattr(value, "item") else value.numpy().item()
    return float(value) if isinstance(value, numbers.Real) else None


def _write(**call: Any) -> None:
    # One write to a file in append mode, so that several processes do not mix their lines.
    with (_HERE / CALLS).open("ab", buffering=0) as file:
        file.write(json.dumps(call).encode() + b"\n")


def _patch(wandb: Any) -> None:
    """The classes are patched, so that a run which is handed to another process is followed too."""
    run_class = importlib.import_module("wandb.sdk.wandb_run").Run
    summary_class = importlib.import_module("wandb.sdk.wandb_summary").Summary
    init, log, define_metric = wandb.init, run_class.log, run_class.define_metric
    update_summary = summary_class._update

    @functools.wraps(init)
    def initialized(*arguments: Any, **options: Any) -> Any:
        # The script's own `mode` would win over the variable, and a disabled run tells nothing.
        if os.environ.get("WANDB_MODE") in ("offline", "disabled"):
            options["mode"] = "offline"
        return init(*arguments, **options)

    @functools.wraps(log)
    def logged(run: Any, data: Any, step: Any = None, commit: Any = None, **more: Any) -> None:
        log(run, data, step, commit, **more)
        _write(run=run.id, log=_numbers(data), step=_numbers(step), commit=commit is not False)

    @functools.wraps(define_metric)
    def defined(run: Any, name: str, step_metric: Any = None, *rest: Any, **more: Any) -> Any:
        axis = getattr(step_metric, "name", step_metric)
        _write(run=run.id, define=name, axis=axis, summary=more.get("summary"))
        return define_metric(run, name, step_metric, *rest, **more)

    def summarized(summary: Any, record: Any) -> None:
        update_summary(summary, record)
        for item in [*record.remove, *record.update]:
            _write(set=".".join(map(str, item.key)), value=_numbers(item.value))

    wandb.init, run_class.log, run_class.define_metric = initialized, logged, defined
    summary_class._update = summarized


def _import_real() -> Any:
    others = [folder for folder in sys.path if Path(folder) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("wandb", others)
    # Without an origin it is only a folder of that name, such as the one that holds old runs.
    if spec is None or spec.loader is None or spec.origin is None:
        raise ModuleNotFoundError("No module named 'wandb'", name="wandb")
    sys.modules["_orch_wandb"] = sys.modules["wandb"]
    wandb = sys.modules["wandb"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(wandb)
    return wandb


if __name__ == "wandb":
    _patch(_import_real())

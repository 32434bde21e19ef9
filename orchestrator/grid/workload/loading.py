"""Finds the function or command that a grid names, and calls it. Workers import this module."""

from __future__ import annotations

import contextlib
import functools
import gc
import importlib
import inspect
import numbers
import sys
from collections.abc import Callable, Mapping
from dataclasses import MISSING, dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.grid.file.spec import Grid
from orchestrator.grid.mistakes import Mistakes, shown, unknown, users_traceback
from orchestrator.grid.values.annotated import Argument
from orchestrator.grid.workload import fresh_import
from orchestrator.grid.workload.command import Command
from orchestrator.grid.workload.parameters import Parameters, parameters_of
from orchestrator.grid.workload.sent import parcel
from orchestrator.metric_log.rows import Row
from orchestrator.trial import Contract, Trial, contract_of, flattened

ENTRY_POINTS = "orch.workloads"
IMPORT_GC_THRESHOLD = 200_000


@dataclass(frozen=True)
class Workload:
    name: str
    version: str
    contract: Contract
    files: tuple[Path, ...]
    """Where its code starts."""
    parameters: Parameters
    takes_seed: bool
    steps_capable: bool
    function: Callable[..., Any] | None = None
    command: Command | None = None
    inputs: tuple[str, ...] = ()
    """The function's parameters that get the results of earlier stages."""

    @functools.cached_property
    def defaults(self) -> dict[str, str | None]:
        """Each dotted name's encoded default, or None if it has none that a cell can hold."""
        # Imported here because it brings polars, which workers do without.
        from orchestrator.description import encode

        stored = self.parameters.stored_defaults()
        return {n: encode(stored[n]) if n in stored else None for n in self.parameters.leaves}

    def call(self, params: Mapping[str, Any], trial: Trial) -> None:
        """Runs the function on a cell's stored values, and records what it returns."""
        assert self.function is not None, "a command is run from its argv"
        arguments = self.parameters.typed(params)
        if self.takes_seed:
            arguments["seed"] = trial.seed
        if self.steps_capable:
            arguments["trial"] = trial
        for name in self.inputs:
            arguments[name] = trial.inputs[name]
        result = self.function(**arguments)
        if isinstance(result, numbers.Real) or getattr(result, "shape", None) == ():
            result = {"value": result}
        if isinstance(result, Mapping):
            trial.metric_log.add(Row(None, flattened(result), is_summary=True))
        elif result is not None:
            raise TypeError(
                f"{self.name} returned a {type(result).__name__}; return a dict of metrics "
                'such as {"error": 0.1}, one number, or None'
            )


_last: list[tuple[Grid, Workload]] = []


def load_workload(grid: Grid) -> Workload:
    """Imports the workload's code as it is now, once for each reading of a grid.

    Raises `InputError`.
    """
    # Importing a user's file again would repeat whatever it does at its top level.
    if not _last or _last[0][0] is not grid:
        _last.clear()
        _last.append((grid, _load(grid)))
    return _last[0][1]


def _load(grid: Grid) -> Workload:
    folder = grid.path.parent
    mistakes = Mistakes(grid.mistakes)
    with mistakes.at(grid.place):
        if grid.command:
            fresh_import.enter(folder)
            return _command_workload(Command.of(grid))
        if str(grid.workload).startswith(parcel.MAIN):
            return _sent_workload(grid)
        return _function_workload(str(grid.workload), grid)
    raise mistakes.error()


def _command_workload(command: Command) -> Workload:
    name, files = command.script()
    names = [placeholder for placeholder in command.named if placeholder != "seed"]
    return Workload(
        name=name,
        version=command.version,
        contract=Contract(),
        files=files,
        parameters=Parameters(
            dict.fromkeys(names, Argument),
            dict.fromkeys(names, MISSING),
            rest=Argument if command.takes_any else None,
            nested=False,
        ),
        takes_seed="seed" in command.named,
        steps_capable=True,
        command=command,
    )


def _function_workload(reference: str, grid: Grid) -> Workload:
    name, folder = None, grid.path.parent
    if ":" not in reference:
        name, reference = _built_in(reference)
    source, _, attribute = reference.rpartition(":")
    module = _import_file(source, folder) if source.endswith(".py") else _import(source, folder)
    function = getattr(module, attribute, None)
    if not callable(function):
        own = [
            key
            for key, value in vars(module).items()
            if inspect.isfunction(value) and value.__module__ == module.__name__
        ]
        raise ValueError(f"{source}: {unknown('function', attribute, own)}")
    name = name or f"{module.__name__.rpartition('.')[2]}:{attribute}"
    files = (Path(module.__file__).resolve(),) if getattr(module, "__file__", None) else ()
    return _of_function(function, name, files, grid)


def _sent_workload(grid: Grid) -> Workload:
    file, folder = grid.parcel, grid.path.parent
    if not file.is_file():
        raise ValueError(
            "__main__ is the script or notebook that calls orchestrator.submit. Submit this grid "
            "from there, or name the function's file, as in train.py:train"
        )
    module = _import_file(str(file), folder)
    try:
        sent = parcel.unpack(module, folder)
    except Exception as error:
        raise ValueError(f"cannot unpickle {grid.workload}:\n{users_traceback(error)}") from None
    return _of_function(sent.function, sent.workload, (file.resolve(), *sent.files), grid)


def _of_function(
    function: Callable[..., Any], name: str, files: tuple[Path, ...], grid: Grid
) -> Workload:
    contract = contract_of(function)
    inputs = tuple(need.name for need in grid.needs)
    parameters = parameters_of(function, inputs)
    for eval_only in contract.eval_only:
        parameters.annotation(eval_only)
    taken = inspect.signature(function).parameters
    for each in inputs:
        if each not in taken and parameters.rest is None:
            raise ValueError(f'{name} has no parameter "{each}" for the input that `needs` names')
    return Workload(
        name=contract.name or name,
        version=str(contract.version),
        contract=contract,
        files=files,
        parameters=parameters,
        takes_seed="seed" in taken or parameters.rest is not None,
        steps_capable="trial" in taken,
        function=function,
        inputs=inputs,
    )


def _built_in(name: str) -> tuple[str, str]:
    entries = {entry.name: entry.value for entry in metadata.entry_points(group=ENTRY_POINTS)}
    for spelling in (name, name.lower()):
        if spelling in entries:
            return spelling, entries[spelling]
    if name.endswith(".py"):
        raise ValueError(f"name the function too, as in {shown(name + ':train')}")
    raise ValueError(f"{unknown('workload', name, sorted(entries))}; or write file.py:function")


def _import_file(source: str, folder: Path) -> Any:
    file = (folder / Path(source).expanduser()).resolve()
    if not file.is_file():
        beside = sorted(path.name for path in folder.glob("*.py"))
        raise ValueError(unknown("file beside the grid", source, beside))
    if "." in file.stem:
        raise ValueError(
            f"Python cannot import {file.name}, which has a dot in its name; rename it"
        )
    module = (
        None if file.stem in sys.stdlib_module_names else _import(file.stem, folder, file.parent)
    )
    if Path(getattr(module, "__file__", None) or "").resolve() != file:
        raise ValueError(f'{file.name} has the name of the module "{file.stem}"; rename the file')
    return module


def _import(name: str, *folders: Path) -> Any:
    fresh_import.enter(*folders)
    # Collections that find nothing to free take a sixth of the time that torch needs to import.
    thresholds = gc.get_threshold()
    gc.set_threshold(IMPORT_GC_THRESHOLD)
    try:
        # Standard output may be a command's JSON.
        with contextlib.redirect_stdout(sys.stderr):
            return importlib.import_module(name)
    except SystemExit:
        raise ValueError(
            f'{name} exits when it is imported; put its script under `if __name__ == "__main__":`, '
            "or run it with the grid key `command`"
        ) from None
    except Exception as error:
        raise ValueError(f"cannot import {name}:\n{users_traceback(error)}") from None
    finally:
        if gc.get_threshold()[0] == IMPORT_GC_THRESHOLD:
            gc.set_threshold(*thresholds)

"""Shows what a Weights & Biases sweep file, or one of its parameters, is in a grid's spelling."""

from __future__ import annotations

import contextlib
import math
import shlex
from collections.abc import Iterator, Mapping
from typing import Any

from orchestrator.grid.file.writer import flow

_KEYS = {"value", "values", "probabilities", "distribution", "min", "max", "q", "mu", "sigma"}
_MACROS = {
    "${env}": "",
    "${interpreter}": "python",
    "${args_no_boolean_flags}": "{args}",
    "${args_no_hyphens}": "{overrides}",
}
_DEFAULT_COMMAND = ["${interpreter}", "${program}", "${args}"]


def is_sweep(top: Mapping[str, Any]) -> bool:
    return "parameters" in top and not {"method", "program"}.isdisjoint(top)


def is_parameter(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() <= _KEYS:
        return False
    return {"min", "max"} <= value.keys() or not {"value", "values", "distribution"}.isdisjoint(
        value
    )


def parameter_message(name: str, given: Mapping[str, Any], *, searching: bool = False) -> str:
    section, value, _ = _translated(given, searching)
    start = f"{flow(given, name)} is how Weights & Biases spells it"
    if section is None:
        return f"{start}; here, list the values under axes, or draw them with search"
    message = f"{start}; write `{section}: {flow({name: value}, name)}`"
    if section == "search" and "randint" in value:
        each = {name: {"from": given["min"], "to": given["max"]}}
        message += f", or `axes: {flow(each, name)}` for every value"
    return message


def sweep_message(sweep: Mapping[str, Any]) -> str:
    searching = sweep.get("method", "grid") != "grid"
    parameters = dict(_flat(sweep["parameters"]))
    seeds = _translated(parameters.get("seed", {}), searching=False)
    sections: dict[str, dict[str, Any]] = {"params": {}, "axes": {}, "search": {}}
    notes = ["orch does not read wandb.log: say with the key `metrics` where the numbers are."]
    for name, given in parameters.items():
        section, value, first = _translated(given, searching)
        if section is None:
            notes.append(f"{name}: orch has no such distribution; list its values under axes.")
        elif name != "seed":
            sections[section][name] = value
            if section == "search":
                sections["params"][name] = first
        if section and not {"q", "probabilities"}.isdisjoint(given):
            notes.append(f"{name}: orch draws without `q` or `probabilities`.")
    if sections["search"]:
        sections["search"] = {"draws": sweep.get("run_cap", 20), **sections["search"]}
        notes.append("The first draw of a search takes its values from params.")
    lines = [f"command: {flow(_command(sweep, parameters), 'command')}"]
    for section, entries in sections.items():
        lines += [f"{section}:"] * bool(entries)
        lines += [f"  {flow({name: value}, name)[1:-1]}" for name, value in entries.items()]
    if "seed" in parameters:
        listed = {"params": [seeds[1]], "axes": seeds[1]}.get(seeds[0] or "", 5)
        lines.append(f"seeds: {flow(listed, 'seeds')}")
    if isinstance(metric := sweep.get("metric"), dict) and "name" in metric:
        better = "higher" if metric.get("goal") == "maximize" else "lower"
        lines.append(f"report: {flow({'y': metric['name'], 'better': better}, 'report')}")
    if sweep.get("method") == "bayes":
        notes.append("orch has no Bayesian search, so this one is random.")
    if "early_terminate" in sweep:
        notes.append("To stop weak trials early, run it with `orch tune`.")
    grid = "\n".join(f"    {line}" for line in lines)
    return "\n\n".join(
        ["this is a Weights & Biases sweep. As a grid, it is:", grid, "\n".join(notes)]
    )


def _flat(parameters: Any, prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    for name, given in parameters.items() if isinstance(parameters, dict) else ():
        if isinstance(given, dict) and "parameters" in given:
            yield from _flat(given["parameters"], f"{prefix}{name}.")
        else:
            yield prefix + name, given if isinstance(given, dict) else {"value": given}


def _translated(given: Mapping[str, Any], searching: bool) -> tuple[str | None, Any, Any]:
    """The grid key that takes the parameter, its value there, and a value for draw 0."""
    if "value" in given:
        return "params", given["value"], None
    if values := given.get("values"):
        values = values if isinstance(values, list) else [values]
        return ("search", {"choice": values}, values[0]) if searching else ("axes", values, None)
    low, high = given.get("min"), given.get("max")
    if isinstance(low, int | float) and isinstance(high, int | float):
        whole = type(low) is type(high) is int
        kind = str(given.get("distribution", "int_uniform" if whole else "uniform"))
        if kind in ("int_uniform", "q_uniform") and whole:
            # Their upper bound can be drawn, and ours cannot.
            return "search", {"randint": [low, high + 1]}, low
        if kind == "q_log_uniform_values" and whole:
            return "search", {"lograndint": [low, high + 1]}, low
        if kind.removeprefix("q_") in ("uniform", "log_uniform_values"):
            return "search", {"loguniform" if "log" in kind else "uniform": [low, high]}, low
        if kind == "log_uniform":
            with contextlib.suppress(OverflowError):
                bounds = [float(f"{math.exp(end):.4g}") for end in (low, high)]
                return "search", {"loguniform": bounds}, bounds[0]
    return None, None, None


def _command(sweep: Mapping[str, Any], parameters: Mapping[str, Mapping[str, Any]]) -> str:
    def is_special(given: Mapping[str, Any]) -> bool:
        """`{args}` would pass it otherwise than as `--name=VALUE`."""
        values = given.get("values", [given.get("value", 0)])
        kinds = map(type, values if isinstance(values, list) else ())
        return not {bool, list, type(None)}.isdisjoint(kinds)

    spelled = [f"--{n}={{{n}}}" for n, given in parameters.items() if is_special(given)]
    macros = _MACROS | {
        "${program}": shlex.quote(str(sweep.get("program", "train.py"))),
        "${args}": " ".join(["{args}", *spelled]),
    }
    given = sweep.get("command")
    words = map(str, given if isinstance(given, list) else _DEFAULT_COMMAND)
    command = " ".join(filter(None, (macros.get(word, shlex.quote(word)) for word in words)))
    if "seed" in parameters:
        command += " seed={seed}" if "{overrides}" in command else " --seed={seed}"
    return command

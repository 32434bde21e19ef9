"""Shows what a Weights & Biases sweep file, or one of its parameters, is in a grid's spelling.

The meanings are those of W&B's `sweeps` package, and of its agent.
"""

from __future__ import annotations

import math
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, NamedTuple

from orchestrator.grid.file.wandb_arguments import JSON_FILE, SPELLINGS, WandbArguments
from orchestrator.grid.file.writer import flow
from orchestrator.grid.values.node import Node

MOST_LISTED = 100
"""A quantized distribution with more values than this is not written out as a choice."""
DRAWS = 20
_KEYS = {"value", "values", "probabilities", "distribution", "min", "max", "q", "mu", "sigma"}
_DEFAULT_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_YAML_1_1 = {"yes": True, "on": True, "no": False, "off": False}
_SEED_ARGUMENTS = {
    "args": "--seed={seed}",
    "args_no_boolean_flags": "--seed={seed}",
    "args_no_equals": "--seed {seed}",
    "args_no_hyphens": "seed={seed}",
    "args_append_hydra": "+seed={seed}",
    "args_override_hydra": "++seed={seed}",
}
_IN_A_GRID = ("int_uniform", "q_uniform")


class _Translation(NamedTuple):
    """Of one parameter."""

    section: str | None
    """The grid key that takes it. None: there is no translation."""
    value: Any = None
    first: Any = None
    """For a search, the value of draw 0."""
    difference: str | None = None
    """How it differs from what W&B would run."""


@dataclass
class _Grid:
    lines: list[str] = field(default_factory=list)
    differences: list[str] = field(default_factory=list)


def is_sweep(top: Mapping[str, Any]) -> bool:
    return "parameters" in top and not {"method", "program"}.isdisjoint(top)


def is_parameter(value: Any) -> bool:
    if not isinstance(value, dict) or not value.keys() <= _KEYS:
        return False
    has_range = {"min", "max"} <= value.keys()
    return has_range or not {"value", "values", "distribution"}.isdisjoint(value)


def parameter_message(name: str, given: Mapping[str, Any], *, searching: bool = False) -> str:
    """For one parameter in W&B's spelling, within a grid."""
    is_listed = "value" in given or "values" in given
    section, value, *_ = _translated(given, searching or not is_listed)
    start = f"{flow(given, name)} is how Weights & Biases spells it"
    if section is None:
        return f"{start}; here, list the values under axes, or draw them with search"
    message = f"{start}; write `{section}: {flow({name: value}, name)}`"
    if section == "search" and "randint" in value:
        each = {name: {"from": given["min"], "to": given["max"]}}
        message += f", or `axes: {flow(each, name)}` for every value"
    return message


def sweep_message(root: Node) -> str:
    """The grid that runs what the sweep would, and each way in which it cannot."""
    sweep, grid = _as_wandb_reads(root), _Grid()
    parameters = dict(_flat(sweep["parameters"]))
    grid.lines.append(f"command: {flow(_command(sweep, parameters, grid), 'command')}")
    _add_parameters(sweep, parameters, grid)
    grid.lines.append("metrics: wandb")
    metric = sweep.get("metric")
    if isinstance(metric, dict) and "name" in metric:
        better = "higher" if metric.get("goal") == "maximize" else "lower"
        grid.lines.append(f"report: {flow({'y': metric['name'], 'better': better}, 'report')}")
        if "target" in metric:
            grid.differences.append("The grid goes on after a run has reached the metric's target.")
    if sweep.get("method") not in ("grid", "random", None):
        grid.differences.append("orch has no Bayesian search, so this one is random.")
    if "early_terminate" in sweep:
        grid.differences.append("No run stops early. For that, run the grid with `orch tune`.")
    unread = [key for key in ("controller", "scheduler", "job", "metrics") if key in sweep]
    grid.differences += [f"orch has nothing like `{key}`." for key in unread]
    parts = ["this is a Weights & Biases sweep. As a grid, it is:"]
    parts.append("\n".join(f"    {line}" for line in grid.lines))
    if grid.differences:
        listed = (f"- {difference}" for difference in grid.differences)
        parts.append("\n".join(["It differs from what W&B would run:", *listed]))
    return "\n\n".join(parts)


def _as_wandb_reads(node: Node) -> Any:
    """W&B reads YAML 1.1, where `yes` is true and 010 is 8, and passes 1.0 on as 1."""
    if isinstance(node.value, list):
        return list(map(_as_wandb_reads, node.value))
    if isinstance(node.value, dict):
        is_bound = {"min", "max", "q"}.__contains__
        return {
            key: item.plain() if is_bound(key) and item.text else _as_wandb_reads(item)
            for key, item in node.value.items()
        }
    if isinstance(node.value, str) and not node.quoted:
        return _YAML_1_1.get(node.value.lower(), node.value)
    if re.fullmatch(r"0[0-7]+", node.text or "") and not node.quoted:
        return int(node.text or "", 8)
    return _whole(node.value) if isinstance(node.value, float) else node.value


def _whole(number: float | Decimal) -> float | int:
    return int(number) if math.isfinite(number) and number == int(number) else float(number)


def _flat(parameters: Any, prefix: str = "") -> Iterator[tuple[str, Mapping[str, Any]]]:
    for name, given in parameters.items() if isinstance(parameters, dict) else ():
        if isinstance(given, dict) and "parameters" in given:
            yield from _flat(given["parameters"], f"{prefix}{name}.")
        else:
            yield prefix + name, given if isinstance(given, dict) else {"value": given}


def _add_parameters(
    sweep: Mapping[str, Any], parameters: Mapping[str, Mapping[str, Any]], grid: _Grid
) -> None:
    searching = sweep.get("method", "grid") != "grid"
    sections: dict[str, dict[str, Any]] = {"params": {}, "axes": {}, "search": {}}
    for name, given in parameters.items():
        if name == "seed":
            continue
        section, value, first, difference = _translated(given, searching)
        if difference:
            grid.differences.append(f"{name}: {difference}")
        if section is not None:
            sections[section][name] = value
        if section == "search":
            sections["params"][name] = first
    if sections["search"]:
        sections["search"] = {"draws": sweep.get("run_cap", DRAWS), **sections["search"]}
        grid.differences.append("The first draw is not random: it takes its values from params.")
        if "run_cap" not in sweep:
            grid.differences.append(f"W&B draws until it is stopped, and this grid {DRAWS} times.")
    elif "run_cap" in sweep:
        grid.differences.append("Every cell runs once, whatever `run_cap` says.")
    for section, entries in sections.items():
        if entries:
            grid.lines.append(f"{section}:")
            grid.lines += [f"  {flow({n: value}, n)[1:-1]}" for n, value in entries.items()]
    if "seed" in parameters:
        grid.lines.append(f"seeds: {flow(_seeds(parameters['seed'], searching, grid), 'seeds')}")


def _seeds(given: Mapping[str, Any], searching: bool, grid: _Grid) -> list[int] | int:
    section, value, *_ = _translated(given, searching=False)
    if isinstance(value, dict):
        value = range(value["from"], value["to"] + 1)
    seeds = [value] if section == "params" else value or ()
    is_usable = 0 < len(seeds) <= MOST_LISTED and all(type(s) is int and s >= 0 for s in seeds)
    if not is_usable:
        grid.differences.append("seed: the grid runs the seeds 0 to 4. List others under `seeds`.")
        return 5
    if searching and len(seeds) > 1:
        grid.differences.append("seed: W&B draws it, but here each seed gets all the draws.")
    return list(seeds)


def _translated(given: Mapping[str, Any], searching: bool) -> _Translation:
    if "value" in given:
        return _Translation("params", given["value"])
    if given.get("values"):
        values = given["values"] if isinstance(given["values"], list) else [given["values"]]
        weighted = "probabilities" in given
        if not searching:
            refused = "W&B refuses `probabilities` in a grid sweep. Here every value runs."
            return _Translation("axes", values, None, refused if weighted else None)
        equal = "every value is equally likely here. Repeat a value to draw it more often."
        return _Translation("search", {"choice": values}, values[0], equal if weighted else None)
    low, high = given.get("min"), given.get("max")
    is_whole = type(low) is type(high) is int
    kind = str(given.get("distribution", "int_uniform" if is_whole else "uniform"))
    left_out = "so it is LEFT OUT and the script's default holds. List its values under axes."
    if not searching and kind not in _IN_A_GRID:
        return _Translation(None, difference=f"W&B refuses {kind} in a grid sweep, {left_out}")
    if isinstance(low, int | float) and isinstance(high, int | float):
        try:
            found = _from_range(kind, low, high, given.get("q", 1), searching)
        except (ArithmeticError, TypeError, ValueError):
            return _Translation(None, difference=f"its bounds give no values, {left_out}")
        if found is not None:
            return found
    return _Translation(None, difference=f"orch has no distribution {kind}, {left_out}")


def _from_range(kind: str, low: Any, high: Any, q: float, searching: bool) -> _Translation | None:
    if kind == "int_uniform" and searching:
        # Their upper bound can be drawn, and ours cannot.
        return _Translation("search", {"randint": [int(low), int(high) + 1]}, int(low))
    if kind == "int_uniform":
        return _Translation("axes", {"from": int(low), "to": int(high)})
    if kind == "q_uniform" and not searching:
        # W&B takes numpy's `arange`, which leaves out the upper bound, rounding apart.
        start, step = Decimal(str(low)), Decimal(str(q))
        count = math.ceil((high - low) / q)
        if count <= MOST_LISTED:
            return _Translation("axes", [_whole(start + step * index) for index in range(count)])
        last = _whole(start + step * (count - 1))
        return _Translation("axes", {"from": _whole(start), "to": last, "step": _whole(step)})
    base = kind.removeprefix("q_")
    if base == "log_uniform":
        low, high = _exp(low), _exp(high)
    elif base == "inv_log_uniform":
        low, high = _exp(-high), _exp(-low)
    elif base not in ("uniform", "log_uniform_values", "inv_log_uniform_values"):
        return None
    ours = "uniform" if base == "uniform" else "loguniform"
    if base == kind:
        return _Translation("search", {ours: [low, high]}, low)
    return _quantized(ours, low, high, q)


def _quantized(ours: str, low: float, high: float, q: float) -> _Translation:
    """W&B draws a number, and rounds it to a multiple of `q`."""
    first, last = round(low / q), round(high / q)
    if q == 1 and first > 0 and ours == "loguniform":
        rounding = "W&B rounds to the nearest whole number, and orch rounds down."
        return _Translation("search", {"lograndint": [first, last + 1]}, first, rounding)
    ends = "the two ends are as likely as the other values, where W&B draws them less often."
    if q == 1 and ours == "uniform":
        return _Translation("search", {"randint": [first, last + 1]}, first, ends)
    if last - first >= MOST_LISTED:
        unrounded = f"the values are not rounded to multiples of {q}."
        is_whole = type(q) is int and first > 0
        kind = ours.replace("uniform", "randint") if is_whole else ours
        bounds = [int(low), int(high) + 1] if is_whole else [low, high]
        return _Translation("search", {kind: bounds}, bounds[0], unrounded)
    values = [_whole(Decimal(str(q)) * index) for index in range(first, last + 1)]
    equal = "every value is equally likely here, where W&B draws the small ones more often."
    return _Translation(
        "search", {"choice": values}, values[0], ends if ours == "uniform" else equal
    )


def _exp(exponent: float) -> float:
    return float(f"{math.exp(exponent):.6g}")


def _command(
    sweep: Mapping[str, Any], parameters: Mapping[str, Mapping[str, Any]], grid: _Grid
) -> str:
    given = sweep.get("command")
    words = list(map(str, given if isinstance(given, list) and given else _DEFAULT_COMMAND))
    nested = tuple(_mappings(sweep["parameters"]))
    macros = [word[2:-1] for word in words if word[2:-1] in (*SPELLINGS, JSON_FILE)]
    ours = []
    for word in words:
        macro = word[2:-1] if re.fullmatch(r"\$\{[^:]*\}", word) else None
        if macro in macros:
            ours.append(str(WandbArguments(macro, nested)))
            if "seed" in parameters and macro in _SEED_ARGUMENTS:
                ours.append(_SEED_ARGUMENTS[macro])
        elif macro == "interpreter":
            ours.append("python")
        elif macro == "program":
            ours.append(_quoted(str(sweep.get("program", "train.py"))))
        elif macro is None:
            ours.append(_quoted(word))
        for variable in re.findall(r"\$\{envvar:\w+\}", word):
            grid.differences.append(f"orch does not fill in {variable}. Write its value there.")
    if not macros:
        ours.append(str(WandbArguments("config", nested)))
    if "seed" in parameters and _SEED_ARGUMENTS.keys().isdisjoint(macros):
        # The seed joins `wandb.config` once the command names it.
        ours.insert(0, "SEED={seed}")
    return " ".join(["env", *ours] if re.match(r"\w+=", ours[0]) else ours)


def _quoted(word: str) -> str:
    """A word that is to reach the script as it is, braces included."""
    return shlex.quote(re.sub(r"(?<!\$)\{[^\W\d][\w.-]*\}", r"{\g<0>}", word))


def _mappings(parameters: Any) -> Iterator[str]:
    """The parameters that W&B passes as one mapping."""
    for name, given in parameters.items() if isinstance(parameters, dict) else ():
        if isinstance(given, dict):
            listed = given["values"] if isinstance(given.get("values"), list) else []
            values = [given.get("parameters"), given.get("value"), *listed]
            if any(isinstance(value, dict) for value in values):
                yield name

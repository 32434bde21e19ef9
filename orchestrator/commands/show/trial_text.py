"""A trial's facts in words."""

from __future__ import annotations

from typing import Any

from orchestrator.description import encode
from orchestrator.terminal import columns, settings
from orchestrator.words import counted, duration, size

MOST_FILES = 12
MOST_METRICS = 30


def trial_text(facts: dict[str, Any]) -> str:
    first, *later = facts["cells"]
    sections = [("Parameters", [f"{_settings(first['params'])} seed={facts['seed']}".strip()])]
    sections += _metrics(first)
    for cell in later:
        own = {n: value for n, value in cell["params"].items() if first["params"].get(n) != value}
        sections += [("With", [_settings(own)]), *_metrics(cell)]
    if facts["dir"]:
        sections.append(("Folder", [facts["dir"], *_files(facts["files"])]))
    named = {"model": "Kept model", "command": "Command", "redo": "Redo it"}
    sections += ((title, [facts[key]]) for key, title in named.items() if facts[key])
    seeds = [f"{seed}: {trial}" for seed, trial in facts["other_seeds"].items()]
    sections.append(("Other seeds", _at_most(MOST_FILES, seeds)))
    rows = [["" if i else title, line] for title, lines in sections for i, line in enumerate(lines)]
    return "\n".join([*_best(facts), _heading(facts), "", columns(rows)])


def _best(facts: dict[str, Any]) -> list[str]:
    best = facts["best"]
    if best is None:
        return []
    if best["n"] == 1:
        return [best["finding"], ""]
    picked = (
        f"Below is the best of its {counted(best['n'], 'seed')}, so report the mean above, "
        f"and not this trial's {best['metric']}."
    )
    return [best["finding"], picked, ""]


def _heading(facts: dict[str, Any]) -> str:
    start = f"Trial {facts['trial']} of {facts['grid']}"
    earlier = "\nWhat follows is its result from before that rerun." if facts["has_result"] else ""
    if facts["state"] == "failed":
        return f"{start} failed: {facts['cause']}{earlier}"
    if facts["state"] != "done":
        return f"{start} is {facts['state']}.{earlier}"
    took = f" in {duration(facts['seconds'])}" if facts["seconds"] else ""
    where = f" on {facts['host']}" if facts["host"] else ""
    tries = f", at attempt {facts['attempts']}" if (facts["attempts"] or 1) > 1 else ""
    stale = f" It is stale: {'; '.join(facts['changed'])}." if facts["stale"] else ""
    return f"{start} finished{took}{where}{tries}.{stale}"


def _settings(params: dict[str, Any]) -> str:
    return settings({name: encode(value) for name, value in params.items()})


def _metrics(cell: dict[str, Any]) -> list[tuple[str, list[str]]]:
    def lines(metrics: dict[str, Any]) -> list[str]:
        rows = [[name, v if isinstance(v, str) else f"{v:.6g}"] for name, v in metrics.items()]
        return _at_most(MOST_METRICS, columns(rows).splitlines())

    step = [] if cell["step"] is None else [f"{cell['step']}, selected by {cell['rule']}"]
    return [
        ("Step", step),
        ("Metrics", lines(cell["metrics"])),
        ("Last logged", lines(cell["last_metrics"])),
    ]


def _files(sizes: dict[str, int]) -> list[str]:
    """The largest, since checkpoints are what people come for."""
    names = sorted(sizes, key=lambda name: -sizes[name])
    rows = [[name, size(sizes[name])] for name in names]
    return _at_most(MOST_FILES, columns(rows, indent="  ").splitlines())


def _at_most(most: int, lines: list[str]) -> list[str]:
    return [*lines[:most], f"and {len(lines) - most:,} more"] if len(lines) > most + 1 else lines

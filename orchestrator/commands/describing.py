"""A plan in words."""

from __future__ import annotations

from orchestrator.commands.planning import Plan
from orchestrator.commands.request import with_flags
from orchestrator.commands.terminal import counted, stale_line


def plan_lines(plan: Plan) -> list[str]:
    grid, counts = plan.expansion.description, plan.counts()
    included = [
        counted(counts[key], noun)
        for key, noun in (("extra_runs", "leave-one-out run"), ("prerequisites", "prerequisite"))
        if counts[key]
    ]
    lines = [
        f"{with_flags(grid.name, grid.sets, grid.wheres)}: {counted(counts['cells'], 'cell')} in "
        f"{counted(counts['trials'], 'trial')}"
        + (f" (with {' and '.join(included)})" if included else "")
        + f"; {counts['done']:,} done, {counts['to_run']:,} to run."
    ]
    if grid.adaptive is not None and counts["to_run"]:
        lines.append(
            f"Seeds are adaptive: after its first {grid.adaptive.min}, "
            f"a group may grow to {grid.adaptive.max}."
        )
    if plan.repeats:
        lines.append(
            f"{counted(plan.repeats, 'training')} would repeat, only to evaluate new cells. "
            "With `keep_models: true`, cells that are added later need no training."
        )
    if stale := plan.cells.filter("stale", missing=False)["cell"].n_unique():
        lines.append(stale_line(stale))
    return lines

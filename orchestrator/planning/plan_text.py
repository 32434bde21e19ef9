"""A plan in words."""

from __future__ import annotations

from orchestrator.planning.plan import Plan
from orchestrator.planning.stale_text import stale_lines
from orchestrator.terminal import CANCELLED_LINE, early_line
from orchestrator.words import counted, with_flags


def plan_lines(plan: Plan) -> list[str]:
    grid, counts = plan.expansion.description, plan.counts()
    included = [
        counted(counts[key], noun)
        for key, noun in (("extra_runs", "leave-one-out run"), ("prerequisites", "prerequisite"))
        if counts[key]
    ]
    name = with_flags(grid.name, grid.sets, grid.wheres)
    name += f", shard {plan.shard}" if plan.shard else ""
    lines = [
        f"{name}: {counted(counts['cells'], 'cell')} in "
        f"{counted(counts['trials'], 'trial')}"
        + (f" (with {' and '.join(included)})" if included else "")
        + f"; {counts['done']:,} done, {counts['to_run']:,} to run"
        + (f", {counts['cancelled']:,} cancelled." if counts["cancelled"] else ".")
    ]
    if counts["cancelled"]:
        lines.append(CANCELLED_LINE)
    if early := plan.cells.drop_nulls("stopped_early").filter(missing=False)["trial"].n_unique():
        lines.append(early_line(early))
    if grid.adaptive is not None and counts["to_run"]:
        lines.append(
            f"Seeds are adaptive: after its first {grid.adaptive.min}, "
            f"a group may grow to {grid.adaptive.max}. So from {counts['to_run']:,} to "
            f"{plan.most_trials - counts['done'] - counts['cancelled']:,} trials are left to run."
        )
    if plan.repeats:
        lines.append(
            f"{counted(plan.repeats, 'training')} would repeat, only to evaluate new cells. "
            "With `keep_models: true`, cells that are added later need no training."
        )
    lines += stale_lines(plan.cells.filter(missing=False))
    return lines

"""A plan and its estimate in words."""

from __future__ import annotations

from orchestrator.planning.cost.estimate import Estimate
from orchestrator.planning.plan import Plan
from orchestrator.planning.stale_text import stale_lines
from orchestrator.terminal import CANCELLED_LINE, columns, early_line
from orchestrator.words import counted, duration, size, with_flags

SHOWN_VALUES = 8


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


def estimate_lines(found: Estimate, plan: Plan) -> list[str]:
    about = "at least" if found.at_least else "about"
    gpu = f", and {size(found.peak_gpu_memory)} on its GPU" if found.peak_gpu_memory else ""
    compute = f"{about} {duration(found.compute_seconds)}"
    if more := plan.most_trials - plan.trials.height:
        most = found.compute_seconds * (1 + more / plan.to_run.height)
        compute += f", and up to {duration(most)} with the most seeds"
    rows = [
        ["Compute", compute],
        [
            "Wall time",
            f"{about} {duration(found.wall_seconds)} with {counted(found.workers, 'worker')}",
        ],
        ["Memory", f"at least {size(found.peak_memory)} for each worker{gpu}"],
        ["Disk", f"about {size(found.disk)}"],
    ]
    lines = [
        "",
        columns(rows),
        f"From {counted(found.probes, 'probe')} on this machine and "
        f"{counted(found.stored_timings, 'timing')} in the store.",
    ]
    if found.at_least:
        lines.append(
            "A trial outlasted its probe. Call `trial.progress(step, steps)` in the workload, and "
            "its length can be extrapolated."
        )
    shares = [
        [value, duration(seconds), f"{seconds / found.compute_seconds:.0%}"]
        for value, seconds in list(found.seconds_by_value.items())[:SHOWN_VALUES]
    ]
    return lines + (["", f"By {found.costliest_axis}:", columns(shares, "  ")] if shares else [])

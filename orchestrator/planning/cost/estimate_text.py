"""An estimate in words."""

from __future__ import annotations

from orchestrator.planning.cost.estimate import Estimate
from orchestrator.planning.plan import Plan
from orchestrator.terminal import columns
from orchestrator.words import counted, duration, size

SHOWN_VALUES = 8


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

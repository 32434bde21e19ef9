"""`orch plan`: what a submit would run, and what that would cost."""

from __future__ import annotations

import json

from orchestrator.grid.cells.data_checks import advice_on
from orchestrator.planning.estimate import estimate
from orchestrator.planning.plan import expand_grid, grid_to_run, make_plan
from orchestrator.planning.plan_text import estimate_lines, plan_lines
from orchestrator.planning.rerun_text import rerun_lines
from orchestrator.request import Request, Shard
from orchestrator.store.opening import open_store
from orchestrator.terminal import say, show


def plan(
    request: Request,
    shard: Shard | None,
    slurm: str | None,
    workers: int | None,
    gpus: str | None,
    *,
    measure: bool,
    as_json: bool,
) -> None:
    files = open_store(request.store)
    read = grid_to_run(files, request)
    expansion, warnings = expand_grid(files, read, request.data)
    for warning in warnings:
        say(f"warning: {warning}")
    planned = make_plan(files, expansion, shard=shard)
    facts: dict[str, object] = dict(planned.counts())
    if read.adaptive:
        facts["most_trials"] = planned.most_trials
    lines = plan_lines(planned) + rerun_lines(files, expansion.description, planned.cells)
    if planned.to_run.height:
        lines += advice_on(expansion, read, request.data)
    if slurm is not None:
        from orchestrator.scheduler.slurm.batch_script import batch_script
        from orchestrator.scheduler.slurm.client import objection

        script = batch_script(slurm, read, "RUN")
        if refusal := objection(script, "HEAD:PORT"):
            say(f"warning: Slurm would not take this job now: {refusal}")
        facts["sbatch"] = text = script.text("HEAD:PORT")
        lines += [f"{script.summary()}, each with this script:", "", text.rstrip()]
        workers = workers or script.most_jobs * script.trials_a_job
    if measure and planned.to_run.height:
        measured = estimate(planned, read, request.data, workers, gpus)
        facts["measured"] = vars(measured)
        lines += estimate_lines(measured, planned)
    show(json.dumps(facts) if as_json else "\n".join(lines))

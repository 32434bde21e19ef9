"""`orch plan`: what a submit would run, and what that would cost."""

from __future__ import annotations

import json
from pathlib import Path

from orchestrator.grid.cells.checks.data_checks import advice_on
from orchestrator.planning.lookup.rerun_text import rerun_lines
from orchestrator.planning.plan import grid_to_run
from orchestrator.planning.plan_text import plan_lines
from orchestrator.planning.stages import Stage, expand_stages, plan_stages, read_stages
from orchestrator.request import Request, Shard
from orchestrator.store.files import Files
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
    stages = read_stages(files, grid_to_run(files, request), shard)
    for warning in expand_stages(files, stages, request.data):
        say(f"warning: {warning}")
    plan_stages(files, stages)
    facts, lines = {}, []
    for stage in stages:
        facts[stage.grid.name], more = _describe(
            files, stage, request.data, slurm, workers, gpus, measure
        )
        lines += more
    own = facts.pop(stages[-1].grid.name)
    show(json.dumps(own | ({"stages": facts} if facts else {})) if as_json else "\n".join(lines))


def _describe(
    files: Files,
    stage: Stage,
    data: Path,
    slurm: str | None,
    workers: int | None,
    gpus: str | None,
    measure: bool,
) -> tuple[dict[str, object], list[str]]:
    read, planned = stage.grid, stage.plan
    facts: dict[str, object] = dict(planned.counts())
    if read.adaptive:
        facts["most_trials"] = planned.most_trials
    lines = plan_lines(planned) + rerun_lines(files, stage.expansion.description, planned.cells)
    if planned.to_run.height:
        lines += advice_on(stage.expansion, read, data)
    if slurm is not None:
        from orchestrator.scheduler.slurm.batch_script import batch_script
        from orchestrator.scheduler.slurm.client import objection

        script = batch_script(slurm, read, "RUN")
        if refusal := objection(script, "HEAD:PORT"):
            say(f"warning: Slurm would not take this job now: {refusal}")
        facts["sbatch"] = text = script.text("HEAD:PORT")
        lines += [f"{script.summary()}, each with this script:", "", text.rstrip()]
        workers = workers or script.most_jobs * script.trials_a_job
    if measure and planned.to_run.height and read.needs:
        lines.append(f"{read.name} is not measured, since its trials need earlier results.")
    elif measure and planned.to_run.height:
        from orchestrator.planning.cost.estimate import estimate
        from orchestrator.planning.cost.estimate_text import estimate_lines

        measured = estimate(planned, read, data, workers, gpus)
        facts["measured"] = vars(measured)
        lines += estimate_lines(measured, planned)
    return facts, lines

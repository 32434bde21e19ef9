"""A submit as a Ray job: the driver runs on the cluster's head, from a snapshot of the code."""

from __future__ import annotations

import json
import os
import shlex
import sys
import tempfile
import time
import uuid
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.commands.status import read_status
from orchestrator.description import Description
from orchestrator.errors import InputError, Interrupted, OrchError
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.workload.loading import load_workload
from orchestrator.planning.lookup.grid_lookup import open_latest
from orchestrator.request import Request, RunOptions
from orchestrator.scheduler.cluster.connection import check_reachable, environment_set
from orchestrator.scheduler.cluster.ray_internals import quiet_uploads
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.store.files import Files
from orchestrator.store.opening import create_store
from orchestrator.store.runs.claims import live_run
from orchestrator.store.saved_grids.submits import saved_names
from orchestrator.terminal import say
from orchestrator.words import flag_words

POLL_SECONDS = 0.5
PROBE = "ORCH_STORE_PROBE"
"""In a job's environment: a file that it finds in the store only if that is the submitter's."""
ORIGIN = "ORCH_JOB_ORIGIN"
"""In a job's environment: for each grid's path on the submitter's machine, its name in the store
and its workload's files there. The job's copies of the files cannot tell these."""
JOB_CONFIG = "RAY_JOB_CONFIG_JSON_ENV_VAR"


def prepare_if_job(files: Files) -> None:
    probe = os.environ.pop(PROBE, None)
    if probe is None:
        return
    if files.read(probe) is None:
        raise InputError(
            f"the cluster cannot reach the store {files.url}, which a job needs. "
            "Use a folder that its head node shares, or s3://BUCKET/PREFIX."
        )
    # Actors get their code from the snapshot, so no other node has to unpack the job's folder.
    os.environ[JOB_CONFIG] = json.dumps(json.loads(os.environ[JOB_CONFIG]) | {"runtime_env": {}})


def _origin(path: Path | str | None) -> tuple[str, str, list[str]] | None:
    origins = json.loads(os.environ.get(ORIGIN, "[]"))
    return next((each for each in origins if str(path).endswith(f"/code{each[0]}")), None)


def named_if_job(grid: Grid) -> Grid:
    origin = _origin(grid.path)
    return grid if origin is None else replace(grid, name=origin[1])


def located(grid: Description, path: Path | str, files: Iterable[Path | str]) -> Description:
    workload = replace(grid.workload, files=tuple(map(str, files)))
    return replace(grid, path=str(path), workload=workload)


def as_submitted(grid: Description) -> Description:
    """A job's grid is saved with the submitter's paths, since the job's own folder will go."""
    origin = _origin(grid.path)
    return grid if origin is None else located(grid, origin[0], origin[2])


def submit_as_job(
    files: Files, grids: list[tuple[Grid, Snapshot]], request: Request, options: RunOptions
) -> int:
    """Follows the job to its end, or with `detach` until it has planned and claimed the grid.

    `grids` are the stages, the one to submit last. Returns how many trials failed.
    """
    if options.address is None:
        raise InputError(
            "--detach needs a cluster that outlives this command: give --address "
            "http://HEAD:8265. On this machine alone, use nohup or tmux."
        )
    check_reachable(options.address)
    create_store(files)
    probe = f"runs/{uuid.uuid4().hex}.probe"
    files.write(probe, b"The job must be able to read this.")
    job = None
    try:
        client, job = _start(files, grids, request, options, probe)
        say(f"Submitted as the Ray job {job}.")
        return _follow(client, job, files, grids[-1][0].name, options.detach)
    except KeyboardInterrupt:
        if job is not None:
            client.stop_job(job)
        raise Interrupted("Interrupted. If the job had begun, it was asked to stop.") from None
    except (OSError, RuntimeError) as error:
        raise OrchError(
            f"lost touch with the job {job}, which goes on: see `orch status`. ({error})"
        ) from error
    finally:
        files.delete(probe)


def _start(
    files: Files,
    grids: list[tuple[Grid, Snapshot]],
    request: Request,
    options: RunOptions,
    probe: str,
) -> tuple[Any, str]:
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    quiet_uploads()
    grid, snapshot = grids[-1]
    words = ["submit", f"code{grid.path}", *flag_words(grid.sets, grid.wheres)]
    words += ["--address", "auto", "--store", files.url, "--data", str(request.data)]
    words += ["--workers", str(options.workers)] if options.workers else []
    words += ["--shard", str(options.shard)] if options.shard else []
    words += ["--rerun", options.rerun] if options.rerun else []
    words += ["--accept", "stale"] if options.accept_stale else []
    # The same Python as here if the head has it, since it need not be on a daemon's PATH.
    python = f'"$(command -v {shlex.quote(sys.executable)} || echo python)"'
    origin = [(each.path, each.name, load_workload(each).files) for each, _ in grids]
    grace = max(each.execution.grace for each, _ in grids)
    with tempfile.TemporaryDirectory() as folder:
        for _, code in grids:
            code.unpack(Path(folder) / "code")
        snapshot.unpack_packages(Path(folder))
        try:
            # Ray would let RAY_ADDRESS win over the address that it is given.
            with environment_set({"RAY_API_SERVER_ADDRESS": str(options.address)}):
                client = JobSubmissionClient(options.address)
            return client, client.submit_job(
                entrypoint=f"exec {python} -m orchestrator {shlex.join(words)}",
                runtime_env={
                    "working_dir": folder,
                    "env_vars": {
                        PROBE: probe,
                        ORIGIN: json.dumps(origin, default=str),
                        "RAY_JOB_STOP_WAIT_TIME_S": str(round(grace) + 11),
                    },
                },
                metadata={"grid": grid.name},
            )
        except (AuthenticationError, OSError, RuntimeError, ValueError) as error:
            raise InputError(f"cannot submit a job to {options.address}: {error}") from error


def _follow(client: Any, job: str, files: Files, grid: str, detach: bool) -> int:
    printed = 0
    while True:
        info = client.get_job_info(job)
        logs = client.get_job_logs(job)
        if new := logs[printed : logs.rfind("\n") + 1]:
            printed += len(new)
            say(new.rstrip("\n"))
        if info.status.is_terminal():
            break
        if detach and (run := live_run(files, grid)) and run.dashboard:
            say("It goes on without this command. See `orch status --watch` and `orch stop`.")
            return 0
        time.sleep(POLL_SECONDS)
    if info.status == "SUCCEEDED":
        return 0
    code = info.driver_exit_code
    if code == OrchError.exit_code and grid in saved_names(files):
        counts = read_status(files, *open_latest(files, grid)).counts
        if not counts["pending"] and (failed := counts["failed"] + counts["blocked"]):
            return failed
    error = {kind.exit_code: kind for kind in (InputError, Interrupted)}.get(code, OrchError)
    why = f"exit code {code}" if code is not None else info.message
    raise error(f"the job {job} ended with {why}")

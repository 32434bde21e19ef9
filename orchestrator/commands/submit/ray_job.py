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
from orchestrator.planning.grid_lookup import open_latest
from orchestrator.request import Request, RunOptions
from orchestrator.scheduler.cluster.connection import check_reachable, environment_set
from orchestrator.scheduler.cluster.ray_internals import quiet_uploads
from orchestrator.scheduler.cluster.snapshot import Snapshot
from orchestrator.store.files import Files
from orchestrator.store.grids import saved_names
from orchestrator.store.opening import create_store
from orchestrator.store.runs.claims import live_run
from orchestrator.terminal import say
from orchestrator.words import flag_words

POLL_SECONDS = 0.5
PROBE = "ORCH_STORE_PROBE"
"""In a job's environment: a file that it finds in the store only if that is the submitter's."""
ORIGIN = "ORCH_JOB_ORIGIN"
"""In a job's environment: the paths of the grid and its workload's files for the submitter."""
NAME = "ORCH_JOB_GRID"
"""In a job's environment: the grid's name in the store, which its copy of the file cannot tell."""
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


def named_if_job(grid: Grid) -> Grid:
    return replace(grid, name=os.environ.get(NAME, grid.name))


def located(grid: Description, path: Path | str, files: Iterable[Path | str]) -> Description:
    workload = replace(grid.workload, files=tuple(map(str, files)))
    return replace(grid, path=str(path), workload=workload)


def as_submitted(grid: Description) -> Description:
    """A job's grid is saved with the submitter's paths, since the job's own folder will go."""
    if ORIGIN not in os.environ:
        return grid
    path, *files = json.loads(os.environ[ORIGIN])
    return located(grid, path, files)


def submit_as_job(
    files: Files, grid: Grid, request: Request, options: RunOptions, snapshot: Snapshot
) -> int:
    """Follows the job to its end, or with `detach` until it has planned and claimed the grid.

    Returns how many trials failed.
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
        client, job = _start(files, grid, request, options, snapshot, probe)
        say(f"Submitted as the Ray job {job}.")
        return _follow(client, job, files, grid.name, options.detach)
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
    files: Files, grid: Grid, request: Request, options: RunOptions, snapshot: Snapshot, probe: str
) -> tuple[Any, str]:
    from ray.exceptions import AuthenticationError
    from ray.job_submission import JobSubmissionClient

    quiet_uploads()
    words = ["submit", f"code{grid.path}", *flag_words(grid.sets, grid.wheres)]
    words += ["--address", "auto", "--store", files.url, "--data", str(request.data)]
    words += ["--workers", str(options.workers)] if options.workers else []
    words += ["--shard", str(options.shard)] if options.shard else []
    words += ["--rerun", options.rerun] if options.rerun else []
    words += ["--accept", "stale"] if options.accept_stale else []
    # The same Python as here if the head has it, since it need not be on a daemon's PATH.
    python = f'"$(command -v {shlex.quote(sys.executable)} || echo python)"'
    origin = [str(file) for file in (grid.path, *load_workload(grid).files)]
    with tempfile.TemporaryDirectory() as folder:
        snapshot.unpack(Path(folder) / "code")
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
                        NAME: grid.name,
                        ORIGIN: json.dumps(origin),
                        "RAY_JOB_STOP_WAIT_TIME_S": str(round(grid.execution.grace) + 11),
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
        if counts["failed"] and not counts["pending"]:
            return counts["failed"]
    error = {kind.exit_code: kind for kind in (InputError, Interrupted)}.get(code, OrchError)
    why = f"exit code {code}" if code is not None else info.message
    raise error(f"the job {job} ended with {why}")

"""Slurm's own commands, for the jobs of one run."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from orchestrator.errors import InputError, OrchError
from orchestrator.scheduler.processes import CLUSTER_MARK

if TYPE_CHECKING:
    from orchestrator.scheduler.slurm.batch_script import BatchScript

HEAD_ADDRESS = "ORCH_HEAD_ADDRESS"
TIMEOUT_SECONDS = 60
QUEUED = {"PENDING", "CONFIGURING"}
ALIVE = {*QUEUED, "RUNNING", "SUSPENDED", "STOPPED", "RESIZING", "SIGNALING"}
REDIRECTING_VARIABLES = re.compile(
    r"S(QUEUE|CANCEL|INFO|CONTROL)_.*|SLURM_CLUSTERS|SBATCH_(CLUSTERS|ARRAY_INX|WAIT|GET_USER_ENV)"
)
"""These change which jobs a command touches. Defaults such as `SBATCH_ACCOUNT` still apply."""
# A driver inside a job of its own must not hand that job's size and GPUs down.
_VARIABLES_OF_A_JOB = re.compile(
    rf"SLURM_(?!CONF|JWT|ACCOUNT).*|(CUDA|ROCR|HIP)_VISIBLE_DEVICES|{CLUSTER_MARK}"
)
_NO_ANSWER = re.compile(
    "timed out|unable to contact|temporarily unavailable|standby|zero bytes|connection refused"
    "|communication .* failure|message (send|receive) failure|authentication error",
    re.IGNORECASE,
)


class SlurmError(OrchError):
    pass


class NoAnswer(SlurmError):
    """The controller did not answer, so the command may or may not have taken effect."""


class Listing(NamedTuple):
    """What squeue says of a job."""

    state: str
    seconds_left: int | None = None
    host: str = ""
    partitions: str = ""
    reason: str = ""


def submit(script: BatchScript, head: str, secrets: Mapping[str, str]) -> str:
    """The new job's id. `secrets` travel in its environment, which other users cannot read."""
    # The script's own directives would lose to the user's SBATCH_ variables.
    said = _call("sbatch", "--parsable", *script.flags(), text=script.text(head), more=secrets)
    # A site's wrapper may print lines of its own.
    if found := re.findall(r"^(\d+)(?:;\S+)?$", said, re.MULTILINE):
        return str(found[-1])
    raise SlurmError(f"sbatch gave no job id: {said}")


def objection(script: BatchScript, head: str) -> str | None:
    """What sbatch has against the script, if there is an sbatch here. It submits nothing."""
    try:
        if shutil.which("sbatch"):
            _call("sbatch", "--test-only", *script.flags(), text=script.text(head))
    except NoAnswer:
        return None
    except SlurmError as error:
        return str(error)
    return None


def listings(name: str) -> dict[str, Listing]:
    # Without `--all`, users do not see their own jobs in a hidden partition.
    columns = "--format=%i|%T|%L|%N|%P|%r"
    table = _call("squeue", "--noheader", "--all", "--states=all", columns, *_own_jobs(name))
    rows = [row.split("|", 5) for row in table.splitlines() if row.count("|") >= 5]
    return {
        job: Listing(state, _seconds(left), host, partitions, "" if reason == "None" else reason)
        for job, state, left, host, partitions, reason in rows
    }


def cancel(name: str, *jobs: str) -> None:
    """Cancels these jobs of the run, or all of its jobs if none is given."""
    _call("scancel", "--quiet", *_own_jobs(name), *jobs)


def _own_jobs(name: str) -> list[str]:
    return [f"--user={os.getuid()}", f"--name={name}"]


def address_for_nodes(partition: str | None) -> str:
    """This machine's address on the network that leads to the nodes, or else to the controller."""
    if chosen := os.environ.get(HEAD_ADDRESS):
        try:
            with socket.create_server((chosen, 0)) as probe:
                return str(probe.getsockname()[0])
        except OSError as error:
            raise InputError(f"{HEAD_ADDRESS}={chosen} is no address here: {error}") from error
    among = f"--partition={partition}" if partition else "--all"
    peers = _call("sinfo", "--noheader", "--Node", "--format=%o", among).split()[:3]
    settings = _call("scontrol", "show", "config")
    peers += re.findall(r"^SlurmctldHost.*[ (]([^\s()]+)\)?$", settings, re.MULTILINE)
    for peer in peers:
        # A name may not resolve at all, and this host's own often gives 127.0.1.1.
        with contextlib.suppress(OSError):
            if not (own := address_toward(peer)).startswith("127."):
                return own
    raise InputError(
        f"found no address at which Slurm's nodes can reach this machine; set {HEAD_ADDRESS} to one"
    )


def address_toward(host: str) -> str:
    with socket.socket(type=socket.SOCK_DGRAM) as route:
        # This only looks the route up, and sends nothing.
        route.connect((host, 9))
        return str(route.getsockname()[0])


def _seconds(text: str) -> int | None:
    if not (parts := re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)):
        return None
    days, hours, minutes, seconds = (int(part or 0) for part in parts.groups())
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def _call(*command: str, text: str = "", more: Mapping[str, str] | None = None) -> str:
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not (REDIRECTING_VARIABLES.fullmatch(name) or _VARIABLES_OF_A_JOB.fullmatch(name))
    }
    try:
        done = subprocess.run(
            command,
            input=text,
            env=inherited | dict(more or {}),
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            start_new_session=True,
            check=False,
        )
    except FileNotFoundError:
        raise InputError(f"--slurm needs Slurm's {command[0]}, which is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise NoAnswer(f"{command[0]} gave no answer in {TIMEOUT_SECONDS} s") from None
    if done.returncode:
        message = done.stderr.strip() or f"{command[0]} exited with {done.returncode}"
        raise NoAnswer(message) if _NO_ANSWER.search(message) else SlurmError(message)
    return done.stdout

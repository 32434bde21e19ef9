"""Slurm's own commands, for the jobs of one run."""

from __future__ import annotations

import contextlib
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from orchestrator.errors import InputError, OrchError
from orchestrator.scheduler.processes import CLUSTER_MARK
from orchestrator.scheduler.slurm.batch_script import BatchScript

HEAD_ADDRESS = "ORCH_HEAD_ADDRESS"
PATIENCE_SECONDS = 60
# A driver inside a job of its own must not hand that job's size and GPUs down.
_NOT_INHERITED = re.compile(
    rf"SLURM_(?!CONF|JWT|ACCOUNT).*|S(QUEUE|CANCEL|INFO)_.*|(CUDA|ROCR)_VISIBLE_DEVICES|{CLUSTER_MARK}"
)


class SlurmError(OrchError):
    pass


class Listing(NamedTuple):
    """What squeue says of a job."""

    state: str
    seconds_left: int | None
    host: str
    reason: str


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
    except SlurmError as error:
        return str(error)
    return None


def listings(name: str) -> dict[str, Listing]:
    mine = (f"--user={os.getuid()}", f"--name={name}")
    rows = _call("squeue", "--noheader", *mine, "--states=all", "--format=%i|%T|%L|%N|%r")
    return {
        job: Listing(state, _seconds(left), host, "" if reason == "None" else reason)
        for job, state, left, host, reason in (row.split("|", 4) for row in rows.splitlines())
    }


def cancel_command(name: str) -> list[str]:
    return ["scancel", "--quiet", f"--user={os.getuid()}", f"--name={name}"]


def cancel(name: str, jobs: list[str]) -> None:
    _call(*cancel_command(name), *jobs)


def address_for_nodes(partition: str | None) -> str:
    """This machine's address on the network that leads to the nodes, or else to the controller."""
    if chosen := os.environ.get(HEAD_ADDRESS):
        try:
            with socket.create_server((chosen, 0)) as probe:
                return str(probe.getsockname()[0])
        except OSError as error:
            raise InputError(f"{HEAD_ADDRESS}={chosen} is no address here: {error}") from error
    among = [f"--partition={partition}"] if partition else []
    peers = _call("sinfo", "--noheader", "--Node", "--format=%o", *among).split()[:3]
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
    inherited = {k: v for k, v in os.environ.items() if not _NOT_INHERITED.fullmatch(k)}
    try:
        done = subprocess.run(
            command,
            input=text,
            env=inherited | dict(more or {}),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
            start_new_session=True,
            check=False,
        )
    except FileNotFoundError:
        raise InputError(f"--slurm needs Slurm's {command[0]}, which is not on PATH") from None
    except subprocess.TimeoutExpired:
        raise SlurmError(f"{command[0]} gave no answer in {PATIENCE_SECONDS} s") from None
    if done.returncode:
        raise SlurmError(done.stderr.strip() or f"{command[0]} exited with {done.returncode}")
    return done.stdout

"""What a Slurm job runs: one Ray node, for as long as its head lives."""

from __future__ import annotations

import argparse
import contextlib
import os
import signal
import socket
import sys
import time

import psutil

from orchestrator.errors import OrchError
from orchestrator.scheduler.cluster.daemons import OwnNode
from orchestrator.scheduler.cluster.ray_internals import BUSY_WORKER, Daemons
from orchestrator.scheduler.messages import NODE_ENDING
from orchestrator.scheduler.processes import our_descendants
from orchestrator.scheduler.slurm.client import HEAD_ADDRESS, address_toward

JOB_LABEL = "orch/slurm-job"
SHAPE_LABEL = "orch/slurm-shape"
SILENCE_SECONDS = 60
"""How long a head may be out of reach. One that refuses connections is known to be gone."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("head", metavar="HOST:PORT")
    parser.add_argument("--grace", type=float, default=0, help="seconds to checkpoint at SIGTERM")
    parser.add_argument("--shape", default="0", help="which of a run's kinds of job this is")
    parser.add_argument("--begin", action="store_true", help="be the head, and not join it")
    asked = parser.parse_args()
    host, _, port = asked.head.rpartition(":")
    head = (host, int(port))
    node = OwnNode()
    ending = node.folder / "ending"
    os.environ[NODE_ENDING] = str(ending)
    try:
        if asked.begin:
            daemons = node.start(host, gcs_server_port=int(port))
        else:
            _reach(head)
            labels = {JOB_LABEL: os.environ["SLURM_JOB_ID"], SHAPE_LABEL: asked.shape}
            daemons = node.start(address_toward(host), asked.head, labels=labels)
        print(f"{socket.gethostname()} has joined the Ray at {asked.head}.", flush=True)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        if asked.begin and (dashboard := node.start_dashboard()):
            print(f"For the dashboard: ssh -L 8265:{dashboard} {socket.gethostname()}", flush=True)
        _serve(node, daemons, head)
        # On a full disk, the workers that Slurm's signal did reach still get their grace.
        with contextlib.suppress(OSError):
            ending.touch()
        deadline = time.monotonic() + asked.grace
        if asked.begin and node.terminated.is_set():
            # Other nodes' trials need the head until they have saved, so it awaits a second signal.
            node.terminated.clear()
            node.terminated.wait(asked.grace)
        while node.terminated.is_set() and time.monotonic() < deadline and _has_actors():
            time.sleep(0.2)
    except OrchError as error:
        sys.exit(f"error: {error}")
    finally:
        node.clear_up()


def _reach(head: tuple[str, int]) -> None:
    try:
        socket.create_connection(head, timeout=20).close()
    except OSError as error:
        raise OrchError(
            f"{socket.gethostname()} cannot reach the Ray head at {head[0]}:{head[1]} ({error}). "
            f"Set {HEAD_ADDRESS} to an address that the nodes reach, or use --shard."
        ) from error


def _serve(node: OwnNode, daemons: Daemons, head: tuple[str, int]) -> None:
    heard = time.monotonic()
    while not node.terminated.wait(3):
        try:
            socket.create_connection(head, timeout=5).close()
        except OSError as error:
            if isinstance(error, ConnectionError) or time.monotonic() - heard > SILENCE_SECONDS:
                print(f"The head is gone ({error}), so this job ends.", flush=True)
                return
        else:
            heard = time.monotonic()
            if not daemons.raylet_lives():
                raise OrchError(f"Ray has died on this node. {node.daemon_errors()}")


def _has_actors() -> bool:
    for process in our_descendants():
        with contextlib.suppress(psutil.Error):
            if BUSY_WORKER.match("".join(process.cmdline())):
                return True
    return False


if __name__ == "__main__":
    main()

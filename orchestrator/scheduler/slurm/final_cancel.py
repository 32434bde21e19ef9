"""A process that cancels a run's jobs when the driver ends, however it ends.

It goes on until Slurm lists none of them, so it outlasts a controller that does not answer.
"""

from __future__ import annotations

import contextlib
import logging
import os
import select
import shlex
import subprocess
import sys
import time
from collections.abc import Iterator

from orchestrator.scheduler.slurm import client

log = logging.getLogger(__name__)

DRIVER_WAIT_SECONDS = 15
FIRST_PAUSE_SECONDS = 3
LONGEST_PAUSE_SECONDS = 60
GIVE_UP_SECONDS = 24 * 3600


@contextlib.contextmanager
def cancelled_at_the_end(name: str) -> Iterator[None]:
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__, name],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    assert process.stdin is not None and process.stdout is not None
    with process.stdin, process.stdout:
        try:
            yield
        finally:
            # Closing its input is not enough if the driver has forked since.
            with contextlib.suppress(BrokenPipeError):
                process.stdin.write(b"end")
            answered = select.select([process.stdout], [], [], DRIVER_WAIT_SECONDS)[0]
            if not (answered and process.stdout.read(1)):
                log.warning(
                    "Slurm has not confirmed that this run's jobs are cancelled. A background "
                    f"process keeps trying. To check, run: squeue --all --name={shlex.quote(name)}"
                )


def _cancel_until_none_is_left(name: str) -> None:
    deadline = time.monotonic() + GIVE_UP_SECONDS
    pause = FIRST_PAUSE_SECONDS
    while not _cancel_and_check(name):
        if time.monotonic() > deadline:
            return
        time.sleep(pause)
        pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
    with contextlib.suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), b"done")
    # Once more, since a busy controller can still accept a job that was sent before.
    time.sleep(FIRST_PAUSE_SECONDS)
    _cancel_and_check(name)


def _cancel_and_check(name: str) -> bool:
    try:
        client.cancel(name)
        return all(job.state not in client.ALIVE for job in client.listings(name).values())
    except client.SlurmError:
        return False


if __name__ == "__main__":
    os.read(sys.stdin.fileno(), 1)
    _cancel_until_none_is_left(sys.argv[1])

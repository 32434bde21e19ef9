"""A run's Slurm jobs: how many there should be, when each must end, and when to give up."""

from __future__ import annotations

import logging
import math
import os
import re
import time
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from orchestrator.errors import InputError, OrchError
from orchestrator.scheduler.cluster.connection import Node
from orchestrator.scheduler.policy.resources import ResourceRequest
from orchestrator.scheduler.slurm.batch_script import BatchScript
from orchestrator.scheduler.slurm.client import ALIVE, QUEUED, Listing
from orchestrator.scheduler.slurm.job import JOB_LABEL
from orchestrator.scheduler.slurm.job_queue import (
    JobQueue,
    Listed,
    Rejected,
    Submitted,
    Unanswered,
)
from orchestrator.words import duration

log = logging.getLogger(__name__)

POLL_SECONDS = 30
EAGER_POLL_SECONDS = 10
"""Between calls of squeue while a job is new, or has just come or gone."""
LIMIT_MARGIN_SECONDS = 20
"""A job's trials are asked to stop this long, and the grid's `grace`, before its time limit."""
SURPLUS_SECONDS = 15
"""Jobs are kept through a short lull, since a new one starts at the back of the queue."""
START_WAIT = "ORCH_START_WAIT"
FAULTS = 3
"""This many rounds in a row in which jobs fail to start, and no more are submitted."""
REMOVALS = 10
"""The same for jobs that someone else ends before they start."""

_REMOVED = {"CANCELLED", "PREEMPTED", "NODE_FAIL"}
_HOPELESS = re.compile("PartitionTimeLimit|PartitionConfig|PerJob|BadConstraints|NeverSatisfied")


def start_wait() -> float:
    return float(os.environ.get(START_WAIT, 300))


@dataclass
class _Job:
    """Times are those of `time.monotonic`."""

    id: str
    changed: float
    listing: Listing = Listing("PENDING")  # noqa: RUF009
    began: float | None = None
    limit: float = math.inf
    node: str | None = None
    busy_since: float | None = None
    drained: float | None = None


class SlurmNodeProvider:
    """Keeps as many jobs in the queue as the waiting trials need."""

    def __init__(self, script: BatchScript, head: str, secrets: Mapping[str, str]) -> None:
        self.most_jobs = script.most_jobs
        self._script = script
        self._queue = JobQueue(script, head, secrets)
        self._jobs: dict[str, _Job] = {}
        self._ending: set[str] = set()
        self._whole_lives: dict[str, float] = {}
        self._trials_a_job = script.trials_a_job
        self._ever_accepted = False
        self._troubles: Counter[int] = Counter()
        """Rounds in a row with trouble, by the count at which that kind is too much."""
        self._last_trouble = ""
        self._needed = self._troubled = -math.inf
        self._said: set[str] = set()

    def tend(
        self, nodes: Sequence[Node], busy: Collection[str], request: ResourceRequest, trials: int
    ) -> Collection[str]:
        now = time.monotonic()
        self._take_answer(now)
        self._match_nodes(nodes, request, now)
        for job in list(self._jobs.values()):
            self._follow(job, job.node in busy, now)
        useful = [job for job in self._jobs.values() if job.drained is None]
        wanted = math.ceil(trials / self._trials_a_job)
        if len(useful) <= wanted:
            self._needed = now
        elif now - self._needed > SURPLUS_SECONDS:
            spare = [job for job in reversed(useful) if job.node not in busy]
            spare.sort(key=lambda job: (job.node is not None, job.began is not None))
            self._give_back(spare[: len(useful) - wanted])
        lacking = len(useful) < wanted and len(self._jobs) < self.most_jobs
        eager = lacking or any(now - job.changed < 2 * POLL_SECONDS for job in self._jobs.values())
        self._queue.start_next_command(
            poll_seconds=EAGER_POLL_SECONDS if eager else POLL_SECONDS,
            submit=lacking and self._may_submit(now),
        )
        return self._ending

    def refuse(self, node: str, cause: str) -> None:
        for job in [job for job in self._jobs.values() if job.node == node]:
            self._give_back([job])
            self._trouble(FAULTS, self._describe_failure(job, f"could run no trial: {cause}"))

    def whole_life(self, node: str) -> float | None:
        return self._whole_lives.get(node)

    def jobs(self) -> list[dict[str, Any]]:
        now = time.monotonic()
        return [
            {
                "id": job.id,
                "state": _state(job),
                "host": job.listing.host,
                "reason": "" if job.node else job.listing.reason,
                "seconds_left": max(0, job.limit - now) if job.limit < math.inf else None,
            }
            for job in self._jobs.values()
        ]

    def _take_answer(self, now: float) -> None:
        match self._queue.answer():
            case Submitted(job):
                self._take_on(job, now)
            case Rejected(message):
                self._note_rejection(message, now)
            case Listed(jobs, asked_at):
                self._note_listings(jobs, asked_at)
            case Unanswered(message):
                self._say(f"Slurm does not answer, and the run goes on: {message}")

    def _take_on(self, job: str, now: float) -> None:
        """Follows a job from now on, whether sbatch, squeue or its own node told of it first."""
        self._ever_accepted = True
        if job in self._jobs or job in self._queue.cancelled:
            return
        if len(self._jobs) < self.most_jobs:
            self._jobs[job] = _Job(job, now)
        else:
            self._queue.cancel(job)

    def _match_nodes(self, nodes: Sequence[Node], request: ResourceRequest, now: float) -> None:
        for node in nodes:
            if JOB_LABEL in node.labels:
                self._take_on(node.labels[JOB_LABEL], now)
            job = self._jobs.get(node.labels.get(JOB_LABEL, ""))
            if job is None:
                self._ending.add(node.id)
                continue
            if job.node is None:
                job.node, job.changed = node.id, now
            if not request.fits(node.size):
                raise InputError(
                    f"Slurm job {job.id} has {node.size}, which cannot hold a trial of {request}. "
                    "Change the keys of --slurm, or the grid's `resources`."
                )
            self._trials_a_job = request.fits(node.size)
        present = {node.id for node in nodes}
        self._ending &= present
        for job in self._jobs.values():
            if job.node and job.node not in present and job.drained is None:
                job.drained = job.changed = now

    def _note_listings(self, listings: dict[str, Listing], asked_at: float) -> None:
        for listed, listing in listings.items():
            if listing.state in ALIVE:
                self._take_on(listed, asked_at)
        for job in self._jobs.values():
            # A node that is up shows that its job runs, whatever the list leaves out.
            unlisted = job.listing if job.node and job.drained is None else Listing("GONE")
            job.listing = listing = listings.get(job.id, unlisted)
            if listing.state == "RUNNING" and job.id in listings:
                job.began = job.began or time.monotonic()
                left = listing.seconds_left
                job.limit = math.inf if left is None else asked_at + left
            elif listing.state == "PENDING" and listing.reason:
                self._note_waiting(job)

    def _note_waiting(self, job: _Job) -> None:
        reason = job.listing.reason
        # With several partitions, the reason can come from one that the job does not need.
        hopeless = _HOPELESS.search(reason) and "," not in job.listing.partitions
        if hopeless and not any(other.node for other in self._jobs.values()):
            raise InputError(
                f"Slurm will never start job {job.id}, for the reason {reason}. "
                f"Change the keys of --slurm; it asked for {' '.join(self._script.flags())}"
            )
        self._say(f"Jobs wait in Slurm's queue, for the reason {reason}.")

    def _follow(self, job: _Job, busy: bool, now: float) -> None:
        state = job.listing.state
        if busy and job.busy_since is None:
            job.busy_since = now
            self._troubles.clear()
        if job.node is None:
            if state == "RUNNING" and now - (job.began or now) > start_wait():
                self._give_back([job])
                late = f"had not joined after {duration(start_wait())} ({START_WAIT})"
                self._trouble(FAULTS, self._describe_failure(job, late))
            elif state not in ALIVE and state != "COMPLETING":
                del self._jobs[job.id]
                cause = self._describe_failure(job, f"ended as {state} before it joined")
                self._trouble(REMOVALS if state in _REMOVED else FAULTS, cause)
            return
        life = job.limit - (job.began or now)
        lead = min(self._script.grace + LIMIT_MARGIN_SECONDS, life / 2)
        if job.drained is None and (now >= job.limit - lead or state not in ALIVE):
            job.drained = now
            if state in ALIVE and job.busy_since is not None:
                self._whole_lives[job.node] = now - job.busy_since
        if job.drained is not None:
            self._ending.add(job.node)
            if not busy:
                self._give_back([job])
                if job.busy_since is None:
                    kind = FAULTS if state in ("RUNNING", "FAILED", "TIMEOUT") else REMOVALS
                    self._trouble(
                        kind, self._describe_failure(job, "ended before it began a trial")
                    )
                else:
                    # Its place may be the one that Slurm lacked for another.
                    self._troubles.clear()

    def _may_submit(self, now: float) -> bool:
        if now - self._troubled < EAGER_POLL_SECONDS / 2:
            return False
        if all(rounds < most for most, rounds in self._troubles.items()):
            return True
        if not any(job.node for job in self._jobs.values()):
            raise OrchError(f"Slurm jobs keep failing to start. {self._last_trouble}")
        self._say("No more jobs are submitted until one of the present ones starts or ends.")
        return False

    def _note_rejection(self, message: str, now: float) -> None:
        # Slurm also says "submit limit" of a job that is too large, so that alone is not enough.
        if re.search("(Max|Grp)Submit", message) or (self._jobs and "submit limit" in message):
            self._say("You have as many jobs in Slurm's queue as it allows. More follow later.")
            self._troubled = now + 2 * POLL_SECONDS
        elif self._ever_accepted:
            self._trouble(REMOVALS, f"Slurm rejected a job: {message}")
            self._troubled = now + POLL_SECONDS
        else:
            raise InputError(f"Slurm rejected the job: {message}")

    def _give_back(self, jobs: list[_Job]) -> None:
        for job in jobs:
            del self._jobs[job.id]
            self._queue.cancel(job.id)
            if job.node:
                self._ending.add(job.node)

    def _trouble(self, most: int, cause: str) -> None:
        """Jobs that fail together are one round."""
        now = time.monotonic()
        if now - self._troubled >= EAGER_POLL_SECONDS / 2:
            self._troubles[most] += 1
            self._troubled = now
            log.warning(cause.partition("\n")[0])
        self._last_trouble = cause

    def _describe_failure(self, job: _Job, what: str) -> str:
        file = Path(self._script.log(job.id))
        who = f"Job {job.id}" + (f" on {job.listing.host}" if job.listing.host else "")
        try:
            last = "\n".join(file.read_text(errors="replace").splitlines()[-10:])
        except OSError:
            return f"{who} {what}.\nIt wrote no log to {file}. Do the nodes share that folder?"
        return f"{who} {what}. Its log is {file}" + (f"\n{last}" if last else "")

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            log.warning(text)


def _state(job: _Job) -> str:
    if job.drained is not None:
        return "ending"
    if job.node is not None:
        return "running"
    return "queued" if job.listing.state in QUEUED else "starting"

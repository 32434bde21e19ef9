"""The driver's way to its busy workers: one small actor on each node that reads their files."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any

import ray

from orchestrator.scheduler.cluster.connection import by_value, on_node
from orchestrator.scheduler.messages import Cursor

POLL_SECONDS = 1.0
IDLE_SECONDS = 20
"""An agent with nothing to do then goes, or it would keep its node from being given back."""
_OPTIONS: dict[str, Any] = {
    "num_cpus": 0,
    # Clearing up after one worker must not hold up another's stop.
    "max_concurrency": 8,
    # These calls would bury the trials in the dashboard.
    "enable_task_events": False,
}


@dataclass
class _Agent:
    actor: Any
    used: float
    polled: float = 0.0
    answer: Any = None
    """The future of its latest poll."""
    died: bool = False

    def watch(self, call: Any) -> Any:
        """The call's future. If that shows the actor to be dead, the next call gets a new one."""

        def note_death(future: Any) -> None:
            self.died |= isinstance(future.exception(), ray.exceptions.RayActorError)

        future = call.future()
        future.add_done_callback(note_death)
        return future


class NodeAgents:
    """Starts a node's agent when it is first needed, so a grid of short trials has none."""

    def __init__(self) -> None:
        self.code: Any = None
        """Refers to the snapshot of any of the run's grids, from which an agent imports orch."""
        self._class = ray.remote(by_value().NodeAgent)
        self._agents: dict[str, _Agent] = {}

    def __contains__(self, node: str) -> bool:
        return node in self._agents

    def poll(self, node: str, cursors: dict[str, Cursor], to_stop: set[str]) -> Any:
        """The future of `inspection.poll` on that node, or None if it is too soon to ask again."""
        agent, now = self._agent(node), time.monotonic()
        if agent.answer is not None and not agent.answer.done():
            return None
        if now < agent.polled + POLL_SECONDS and not to_stop:
            return None
        agent.polled = now
        agent.answer = agent.watch(agent.actor.poll.remote(cursors, to_stop))
        return agent.answer

    def examine(self, node: str, worker: str, timeout: float | None) -> Any:
        """The future of `inspection.examine` on that node."""
        agent = self._agent(node)
        return agent.watch(agent.actor.examine.remote(worker, timeout))

    def release_idle(self, busy_nodes: set[str]) -> None:
        for node, agent in list(self._agents.items()):
            if node not in busy_nodes and time.monotonic() - agent.used > IDLE_SECONDS:
                ray.kill(self._agents.pop(node).actor)

    def close(self) -> None:
        for agent in self._agents.values():
            ray.kill(agent.actor)

    def _agent(self, node: str) -> _Agent:
        if node not in self._agents or self._agents[node].died:
            actor = self._class.options(label_selector=on_node(node), **_OPTIONS).remote(self.code)
            self._agents[node] = _Agent(actor, 0)
        self._agents[node].used = time.monotonic()
        return self._agents[node]

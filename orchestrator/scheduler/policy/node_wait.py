"""How long a run waits for a node that can hold a trial, where Ray would wait forever."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Sequence

from orchestrator.errors import InputError, OrchError
from orchestrator.scheduler.policy.resources import ResourceRequest, capacity

log = logging.getLogger(__name__)

NODE_WAIT = "ORCH_NODE_WAIT"
"""Seconds to wait while no node of an existing cluster can hold a trial."""
FIRST_WAIT_SECONDS = 45
LATER_WAIT_SECONDS = 3600
"""Once a worker has started, the request is known to be sound, and nodes are likely to return."""


class NodeWait:
    """Raises when no node can hold a lane's trial, and none is likely to come."""

    def __init__(self, *, may_grow: bool) -> None:
        self.ever_started = False
        self._may_grow = may_grow
        self._lacking_since: float | None = None

    def check(
        self,
        request: ResourceRequest,
        nodes: Sequence[ResourceRequest],
        *,
        any_excluded: bool = False,
    ) -> None:
        """`nodes` are the usable ones. Raises once there has been no room for too long."""
        if capacity(request, nodes):
            self._lacking_since = None
            return
        have = "; ".join(sorted(set(map(str, nodes))))
        why = f"no node can hold a trial of {request}: the nodes have {have}"
        if any_excluded or not nodes:
            why = "no node is left that can run this grid"
        usual = LATER_WAIT_SECONDS if self.ever_started else FIRST_WAIT_SECONDS
        patience = float(os.environ.get(NODE_WAIT, usual)) if self._may_grow else 0
        if patience and self._lacking_since is None:
            self._lacking_since = time.monotonic()
            log.warning(f"{why}. Waiting up to {patience:g} s ({NODE_WAIT}) for one to join.")
        elif self._lacking_since is None or time.monotonic() - self._lacking_since >= patience:
            error = OrchError if self.ever_started else InputError
            raise error(why + ("" if any_excluded else ". Change `resources`, or add nodes."))

"""Search spaces, with Ray Tune's names and meanings."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any

from orchestrator.grid.mistakes import Place
from orchestrator.grid.values.node import Node

KINDS = ("uniform", "loguniform", "randint", "lograndint", "choice")


@dataclass(frozen=True)
class Space:
    kind: str
    """One of `KINDS`, each the name of a function of `ray.tune`."""
    nodes: tuple[Node, ...]
    place: Place

    @property
    def arguments(self) -> list[Any]:
        """The choices, or the lower bound and the upper one, which is never drawn."""
        return [node.plain() for node in self.nodes]

    def draw(self, seed: int, draw: int, name: str) -> Node:
        """The inverse distribution function at a hash. Ids depend on it: it must never change."""
        digest = hashlib.blake2b(f"{seed}:{draw}:{name}".encode(), digest_size=8).digest()
        quantile = (int.from_bytes(digest) >> 11) / 2**53
        if self.kind == "choice":
            return self.nodes[int(quantile * len(self.nodes))]
        low, high = self.arguments
        if self.kind.startswith("log"):
            value = math.exp(math.log(low) + quantile * (math.log(high) - math.log(low)))
        else:
            value = low + quantile * (high - low)
        if self.kind.endswith("int"):
            return Node(min(max(math.floor(value), low), high - 1), self.place)
        # Platforms differ in the last bits of exp and log, and must agree on ids.
        return Node(min(max(float(f"{value:.8g}"), low), high), self.place)

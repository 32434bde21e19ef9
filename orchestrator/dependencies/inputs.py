"""How a cell names the earlier results that it needs, and how a result records those that it used.

A cell's id holds the *group* of each input, so it is known before the earlier stage has run or has
selected a trial. Which result a trial then got is part of its `data` fingerprint, so another result
makes it stale just as other data would.
"""

from __future__ import annotations

import re

INPUT_MARK = re.compile(r"\|(\w+)=([0-9a-f]{20})@(\d+)(?:~\d+)?")
"""An input's name, its cell, when that finished, and a checksum of the rule that selected it."""


def id_entry(name: str) -> str:
    """The name under which an input's group stands among the parameters that an id hashes."""
    return f"@{name}"


def used_inputs(data: str | None) -> dict[str, tuple[str, int]]:
    """From a `data` fingerprint: each input's cell, and its result's `finished` in microseconds."""
    return {name: (cell, int(finished)) for name, cell, finished in INPUT_MARK.findall(data or "")}


def without_inputs(data: str | None) -> str:
    """What the workload's own hook gave."""
    return INPUT_MARK.sub("", data or "")

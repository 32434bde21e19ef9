"""Reads the grid keys that say how trials run."""

from __future__ import annotations

import re
from typing import Literal

from orchestrator.grid.file import schema
from orchestrator.grid.file.section import Section, at_least, positive
from orchestrator.grid.file.spec import Execution, Resources
from orchestrator.grid.mistakes import shown
from orchestrator.grid.values.conversion import build
from orchestrator.grid.values.node import Node, number

_UNITS = {"d|days?": 86400, "h|hrs?|hours?": 3600, "m|mins?|minutes?": 60, "s|secs?|seconds?": 1}
_AMOUNT = r"(\d+(?:\.\d+)?) ?"
_DURATION = re.compile(" ?".join(f"(?:{_AMOUNT}(?:{names}))?" for names in _UNITS), re.IGNORECASE)
_MEMORY = re.compile(rf"{_AMOUNT}([kmgt])(i?)b?", re.IGNORECASE)


def read_execution(top: Section) -> Execution:
    keys = schema.RESOURCES["properties"]
    resources = Section(top.nodes.get("resources"), "resources", keys, top.mistakes)
    return Execution(
        resources=Resources(
            cpu=resources.read("cpu", positive, Resources.cpu),
            gpu=resources.read("gpu", _gpu, Resources.gpu),
            memory=resources.read("memory", _bytes, Resources.memory),
        ),
        timeout=top.read("timeout", _timeout, Execution.timeout),
        retries=top.read("retries", at_least(0), Execution.retries),
        fresh=top.get("isolation", Literal["reuse", "fresh"]) == "fresh",
        keep_models=top.get("keep_models", bool, Execution.keep_models),
        checkpoint_every=top.read("checkpoint_every", _seconds, Execution.checkpoint_every),
    )


def _gpu(node: Node) -> float | Literal["auto"] | None:
    share: float | Literal["auto"] = build(node, float | Literal["auto"])
    if share != "auto" and not (0 <= share <= 1 or (share > 1 and share.is_integer())):
        raise ValueError(f"expected auto, a share from 0 to 1 or a whole number, not {node.text}")
    return share


def _timeout(node: Node) -> float | None:
    return None if str(node.value).lower() == "none" else _seconds(node)


def _seconds(node: Node) -> float:
    text = node.text or ""
    seconds = number(text)
    if seconds is None and (match := _DURATION.fullmatch(text)):
        amounts = zip(match.groups("0"), _UNITS.values(), strict=True)
        seconds = sum(float(amount) * unit for amount, unit in amounts)
    if seconds is None or not 0 < seconds < float("inf"):
        raise ValueError(f"expected a time such as 90s, 10m or 1h30m, not {shown(node.plain())}")
    return float(seconds)


def _bytes(node: Node) -> int:
    if match := _MEMORY.fullmatch(node.text or ""):
        amount, prefix, binary = match.groups()
        return int(float(amount) * (1024 if binary else 1000) ** ("kmgt".index(prefix.lower()) + 1))
    # Nobody means 16 bytes by `memory: 16`.
    if type(node.value) is int and (node.value == 0 or node.value >= 10**6):
        return node.value
    raise ValueError(f"expected a size with its unit, such as 4GB, not {shown(node.plain())}")

"""The grid key `stop_if`: the values of a metric that end a trial early."""

from __future__ import annotations

import math
from dataclasses import dataclass

from orchestrator.grid.file.schema import mapping, one_or_many
from orchestrator.grid.file.section import read
from orchestrator.grid.mistakes import shown, unknown
from orchestrator.grid.values.node import Node
from orchestrator.keys import Form, Key

_BOUNDS = {
    "above": Key(float, "A value above this ends the trial."),
    "below": Key(float, "A value below this ends the trial."),
    "after": Key(int, "The first step that counts.", least=0),
}
_EXAMPLES = "{loss: nan}, {loss: {above: 10}} or {acc: {below: 0.2, after: 500}}"


@dataclass(frozen=True)
class StopCondition:
    metric: str
    above: float = math.inf
    below: float = -math.inf
    after: int | None = None

    def applies_at(self, step: int | None) -> bool:
        return self.after is None or (step is not None and step >= self.after)

    def cause(self, value: float) -> str | None:
        """None for a value that is in order. NaN is within no bounds."""
        if math.isnan(value):
            return f"{self.metric} was NaN"
        if value > self.above:
            return f"{self.metric} was above {self.above:g}"
        if value < self.below:
            return f"{self.metric} was below {self.below:g}"
        is_unbounded = (self.above, self.below) == (math.inf, -math.inf)
        return f"{self.metric} was infinite" if math.isinf(value) and is_unbounded else None


def _conditions(node: Node) -> tuple[StopCondition, ...]:
    if not isinstance(node.value, dict):
        raise ValueError(f"expected {_EXAMPLES}, not {shown(node.plain())}")
    return tuple(_condition(name, each) for name, own in node.value.items() for each in own.items())


def _condition(metric: str, node: Node) -> StopCondition:
    if (node.text or "").lower() in ("nan", ".nan"):
        return StopCondition(metric)
    entries = node.value if isinstance(node.value, dict) else {}
    if stray := [name for name in entries if name not in _BOUNDS]:
        raise ValueError(unknown("key", stray[0], _BOUNDS))
    if not entries.keys() - {"after"}:
        raise ValueError(f"expected {_EXAMPLES}, not {shown({metric: node.plain()})}")
    condition = StopCondition(metric, **{n: read(_BOUNDS[n], each) for n, each in entries.items()})
    if not condition.below < condition.above:
        raise ValueError(
            f"every value of {metric} is above {condition.above:g} or below {condition.below:g}"
        )
    return condition


_ONE = {"anyOf": [{"enum": ["nan", "NaN"]}, mapping(_BOUNDS)]}
STOP_IF = Form({"type": "object", "additionalProperties": one_or_many(_ONE)}, _conditions)

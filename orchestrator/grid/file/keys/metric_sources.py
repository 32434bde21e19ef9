"""The grid key `metrics`: where a script's numbers are."""

from __future__ import annotations

import re
from dataclasses import dataclass

from orchestrator.grid.file.schema import either, mapping
from orchestrator.grid.mistakes import shown, unknown
from orchestrator.grid.values.conversion import build
from orchestrator.grid.values.node import Node
from orchestrator.keys import Form, Key

_KINDS = {
    "csv": "A CSV file with a header. It may be a glob.",
    "jsonl": "A file with a JSON object on each line. It may be a glob.",
    "json": "A file with one final object, or a Hugging Face trainer_state.json.",
    "tensorboard": "A folder with event files at any depth.",
    "stdout": "A regular expression whose named groups are metrics.",
}


@dataclass(frozen=True)
class Source:
    """One place where a script leaves its numbers."""

    kind: str
    where: str
    """A path with placeholders, or for `stdout` a regular expression."""
    step: str | None = None
    """The field that holds the step."""

    @property
    def is_files(self) -> bool:
        return self.kind not in ("stdout", WANDB.kind)

    def __str__(self) -> str:
        if self == WANDB:
            return self.kind
        return f"{self.kind}: {self.where}" + (f", step: {self.step}" if self.step else "")


WANDB = Source("wandb", "")


def _source(node: Node) -> Source:
    if node.value == WANDB.kind:
        return WANDB
    entries = node.value if isinstance(node.value, dict) else {}
    if WANDB.kind in entries:
        raise ValueError("wandb takes no settings; write `metrics: wandb`")
    if stray := [key for key in entries if key not in (*_KINDS, "step")]:
        raise ValueError(unknown("source", stray[0], [*_KINDS, "step"]))
    kinds = [kind for kind in entries if kind in _KINDS]
    if len(kinds) != 1:
        raise ValueError(
            'expected a source such as wandb or {csv: "{dir}/metrics.csv"}, or a list of them, '
            f"not {shown(node.plain())}"
        )
    [kind] = kinds
    if not isinstance(entries[kind].value, str):
        example = "'loss (?P<loss>\\S+)'" if kind == "stdout" else '"{dir}"'
        raise ValueError(f"{kind} takes text; put it in quotes, as in {example}")
    step = build(entries["step"], str) if "step" in entries else None
    source = Source(kind, entries[kind].value, step)
    if kind == "tensorboard" and step is not None:
        raise ValueError("TensorBoard's scalars have their own step, so leave out `step`")
    if kind == "stdout":
        _check_pattern(source)
    return source


def _check_pattern(source: Source) -> None:
    try:
        groups = list(re.compile(source.where).groupindex)
    except re.error as error:
        raise ValueError(f"stdout is not a regular expression: {error}") from None
    if source.step is not None and source.step not in groups:
        raise ValueError(unknown("group", source.step, groups))
    if not set(groups) - {"step"}:
        raise ValueError(r"stdout needs a named group for each metric, as in 'loss (?P<loss>\S+)'")


_STEP = Key(str, "The field that holds the step. Default: a usual counter, such as step or epoch.")
_ONE = either(
    {"const": WANDB.kind, "description": "The numbers that the script gives wandb.log."},
    *(
        mapping({kind: Key(str, says, required=True), "step": _STEP})
        for kind, says in _KINDS.items()
    ),
)
SOURCES = Form(
    either(_ONE, {"type": "array", "items": _ONE}), lambda node: tuple(map(_source, node.items()))
)

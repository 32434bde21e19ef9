"""Finds in a failed script's output the line that says why, since its exit code says little."""

from __future__ import annotations

import re

_RANK = re.compile(r"\[rank\d+\]: ")
_EXCEPTION = re.compile(rf"({_RANK.pattern})?[\w.]*(Error|Exception)(:|$)")
_NUMBERED_GROUP = "Config group override must be a string or a list. Got "
_NUMBERED_GROUP_ADVICE = (
    "Hydra takes a config group's choice only as text. Write its values in quotes, as in "
    'depth: ["18", "50"], and pass them with {overrides}'
)
_REACH = 40
"""How many lines may follow an exception: its message's, Hydra's advice, a logger's farewell."""


def extract_error(output: str) -> tuple[str, list[str]]:
    """The telling line, and the output's lines that lead to it and belong to it."""
    if _NUMBERED_GROUP in output:
        return _NUMBERED_GROUP_ADVICE, output.rstrip().split("\n")[-30:]
    own, launcher, _ = output.partition("ChildFailedError")
    lines = own.rstrip().split("\n")
    raised = [index for index, line in enumerate(lines) if _EXCEPTION.match(line)]
    if launcher and raised:
        # torchrun's own traceback and summary bury the exception of the rank that failed first.
        return _RANK.sub("", lines[raised[0]]), lines[: raised[0] + 1][-30:]
    if raised and raised[-1] >= len(lines) - _REACH:
        return lines[raised[-1]], lines[max(0, min(raised[-1] - 20, len(lines) - 30)) :]
    return lines[-1].rpartition("\r")[2], lines[-30:]

"""The placeholders `{wandb_args}` and the like, which pass parameters as W&B's agent does."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple


def _each(template: str) -> Callable[[Mapping[str, Any]], list[str]]:
    return lambda config: [template.format(name, value) for name, value in config.items()]


def _with_switches(config: Mapping[str, Any]) -> list[str]:
    kept = {name: value for name, value in config.items() if value is not False}
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in kept.items()]


SPELLINGS: dict[str, Callable[[Mapping[str, Any]], list[str]]] = {
    "args": _each("--{}={}"),
    "args_no_hyphens": _each("{}={}"),
    "args_append_hydra": _each("+{}={}"),
    "args_override_hydra": _each("++{}={}"),
    "args_no_equals": lambda config: [w for n, v in config.items() for w in (f"--{n}", str(v))],
    "args_no_boolean_flags": _with_switches,
    "args_json": lambda config: [json.dumps(config)],
    "config": lambda config: [],
}
"""By the name of W&B's macro. `config` stands for a command without any."""
JSON_FILE = "args_json_file"
_PLACEHOLDER = re.compile(rf"\{{wandb_({'|'.join([*SPELLINGS, JSON_FILE])})(?::([^{{}}]+))?\}}")


class WandbArguments(NamedTuple):
    """One such placeholder. `{wandb_args:optim,data}` passes `optim` and `data` as mappings."""

    macro: str
    nested: tuple[str, ...] = ()

    @classmethod
    def of(cls, word: str) -> WandbArguments | None:
        match = _PLACEHOLDER.fullmatch(word)
        return match and cls(match[1], tuple(match[2].split(",")) if match[2] else ())

    def __str__(self) -> str:
        nested = f":{','.join(self.nested)}" if self.nested else ""
        return f"{{wandb_{self.macro}{nested}}}"

    def config(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """What `wandb.config` gets for these dotted names."""
        config: dict[str, Any] = {}
        for name, value in params.items():
            *path, last = name.split(".") if name.split(".")[0] in self.nested else [name]
            holder = config
            for part in path:
                holder = holder.setdefault(part, {})
            holder[last] = value
        return config

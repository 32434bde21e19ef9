"""The grid key `command`: a script's arguments, with placeholders for parameters."""

from __future__ import annotations

import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from orchestrator.grid.mistakes import shown, unknown

# `${name}` is left alone: it is Hydra's own interpolation.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w.-]*\})\}|(?<!\$)\{([^\W\d][\w.-]*)\}")
# Narrower than Python's, so that Hydra's `{depth:3}` and `{mode:fast}` pass.
_FORMATTED = re.compile(
    r"(?<!\$)\{([^\W\d][\w.-]*)(?:![rs]|:[<>^+#,\d.]*[defgsEG%]|:0\d+|:[<>^]\d+|:,)\}"
)
_SHELL = re.compile(r"\|\|?|&&?|;|[12&]?>>?|2>&1|<")
_SCRIPTS = (".py", ".sh", ".R", ".r", ".jl", ".js", ".lua", ".pl", ".rb")
_HYDRA_MAIN = re.compile(rb"hydra\.main\([^)]*")
_CONFIGS = (".yaml", ".yml", ".toml", ".gin")


def split(command: str | Sequence[str]) -> tuple[str, ...]:
    """Raises `ValueError` for a line that would need a shell, or formats a placeholder."""
    if not isinstance(command, str):
        arguments = list(command)
    else:
        # YAML has already folded the line that a backslash was meant to continue.
        arguments = shlex.split(re.sub(r"\s\\\s", " ", command))
        if operator := next(filter(_SHELL.fullmatch, arguments), None):
            raise ValueError(f"{shown(operator)} needs a shell, and none runs; put it in a script")
    if not arguments:
        raise ValueError("it is empty")
    if re.match(r"\w+=", arguments[0]):
        raise ValueError(f"no shell runs it, so set a variable with: env {arguments[0]} ...")
    if match := next(filter(None, map(_FORMATTED.search, arguments)), None):
        raise ValueError(
            f"{match[0]}: format specs are not supported; write {{{match[1]}}}, "
            "and quote a value to keep its spelling"
        )
    return tuple(arguments)


def placeholders(template: Sequence[str]) -> list[str]:
    names = (match[2] for argument in template for match in _PLACEHOLDER.finditer(argument))
    return list(dict.fromkeys(filter(None, names)))


def fill(template: Sequence[str], values: Mapping[str, Any]) -> list[str]:
    def text(match: re.Match[str]) -> str:
        if match[1]:
            return match[1]
        value = values[match[2]]
        if isinstance(value, str):
            return value
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    return [_PLACEHOLDER.sub(text, argument) for argument in template]


def script(template: Sequence[str], folder: Path) -> tuple[str, tuple[Path, ...]]:
    """The script's stem, and the files of code and configuration that the command names."""
    fixed = [argument for argument in template if not placeholders([argument])]
    scripts = [
        folder / arg for arg in fixed if arg.endswith(_SCRIPTS) and not re.search("[= ]", arg)
    ]
    scripts += [
        folder / arg for arg in fixed if arg.endswith(_SCRIPTS) and (folder / arg).is_file()
    ]
    name = Path(template[0]).stem
    if scripts:
        name = scripts[0].stem
        if not scripts[0].is_file():
            beside = sorted(file.name for file in folder.glob(f"*{scripts[0].suffix}"))
            raise ValueError(unknown("script beside the grid", scripts[0].name, beside))
    elif "-m" in template[:-1] and name.startswith("python"):
        module = folder.joinpath(*template[template.index("-m") + 1].split("."))
        name, scripts = module.name, [module.with_suffix(".py"), module / "__main__.py"]
    elif "/" in template[0] and not Path(template[0]).is_absolute():
        scripts = [folder / template[0]]
    configs = [folder / arg.rpartition("=")[2] for arg in fixed if arg.endswith(_CONFIGS)]
    if scripts and scripts[0].is_file():
        configs += _hydra_configs(scripts[0])
    return name, tuple(dict.fromkeys(f.resolve() for f in scripts + configs if f.is_file()))


def _hydra_configs(script: Path) -> list[Path]:
    """The files that the script's `@hydra.main` names."""
    main = _HYDRA_MAIN.search(script.read_bytes())
    given = dict(
        re.findall(rb"""config_(path|name)\s*=\s*["']([^"']*)""", main[0] if main else b"")
    )
    folder = (script.parent / os.fsdecode(given.get(b"path", b""))).resolve()
    if not script.resolve().is_relative_to(folder):
        return sorted(folder.rglob("*.yaml"))
    # This folder also holds grids, and the copies that Hydra writes of each run's configuration.
    return [folder / (os.fsdecode(given.get(b"name", b"")).removesuffix(".yaml") + ".yaml")]

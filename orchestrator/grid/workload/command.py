"""A `command:` as a workload: its script, its parameters, and its arguments for one cell."""

from __future__ import annotations

import glob
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from orchestrator.errors import OrchError
from orchestrator.grid.file.keys.command_template import (
    arguments_for,
    fill,
    option,
    override,
    placeholders,
)
from orchestrator.grid.file.keys.metric_sources import Source
from orchestrator.grid.file.spec import Grid
from orchestrator.grid.file.wandb_arguments import JSON_FILE, SPELLINGS, WandbArguments
from orchestrator.grid.mistakes import did_you_mean, unknown
from orchestrator.grid.workload.hydra_groups import is_group_choice
from orchestrator.trial import Input

_PLACES = ("dir", "here", "port")
_THE_REST = {"args", "overrides"}
_SCRIPTS = (".py", ".sh", ".R", ".r", ".jl", ".js", ".lua", ".pl", ".rb")
_CONFIGS = (".yaml", ".yml", ".toml", ".gin")


@dataclass(frozen=True)
class Command:
    template: tuple[str, ...]
    here: Path
    """The grid's folder."""
    parameters: frozenset[str]
    """The names that the grid gives values. They win over `dir`, `args` and the like."""
    sources: tuple[Source, ...] = ()
    in_own_folder: bool = False
    subfolder: Path = Path()
    workdir: str = "."
    """Where its paths start, from `here`."""
    inputs: tuple[str, ...] = ()
    """The names in `needs`. Their placeholders, such as {base.dir}, are no parameters."""

    @classmethod
    def of(cls, grid: Grid) -> Command:
        """Raises `ValueError`."""
        assert grid.command is not None
        names = frozenset(name for case in grid.cases for name in (*case.settings, *case.spaces))
        command = cls(
            grid.command,
            grid.path.parent,
            names,
            sources=grid.execution.metrics,
            in_own_folder=grid.execution.workdir == "trial",
            subfolder=grid.subfolder,
            workdir=os.path.relpath(grid.start_folder, grid.path.parent),
            inputs=tuple(need.name for need in grid.needs),
        )
        for rest in _THE_REST - names:
            marked = f"{{{rest}}}"
            if any(rest in placeholders([word]) and word != marked for word in grid.command):
                raise ValueError(f"{marked} gives whole arguments, so put spaces around it")
        given = {*command.named, "seed", *(names if command.takes_any else ())}
        for source in command.sources:
            if source.kind == "tensorboard" and find_spec("tensorboard") is None:
                raise ValueError(
                    "metrics: to read TensorBoard's logs, run: pip install tensorboard"
                )
            if stray := [name for name in command.named_by(source) if name not in given]:
                choices = ["dir", "here", *sorted(given)]
                raise ValueError(f"metrics: {unknown('placeholder', stray[0], choices)}")
        return command

    @property
    def start(self) -> Path:
        return Path(os.path.normpath(self.here / self.workdir))

    @property
    def version(self) -> str:
        """Where its numbers are read and where it runs decide a result as the template does."""
        extras = list(map(str, self.sources))
        if self.in_own_folder:
            extras.append("workdir: trial")
        if self.workdir != ".":
            extras.append(f"workdir: {self.workdir}")
        return "\n".join([shlex.join(self.template), *extras])

    @property
    def named(self) -> list[str]:
        """The parameters with a placeholder of their own, and `seed` if it has one."""
        return self._parameters_in(self.template)

    @property
    def takes_any(self) -> bool:
        return any(self._rest(word) or WandbArguments.of(word) for word in self.template)

    def uses(self, place: str, texts: Sequence[str]) -> bool:
        """Whether one of the texts names `dir`, `here` or `port` in our sense."""
        return place not in self.parameters and place in placeholders(texts)

    def named_by(self, source: Source) -> list[str]:
        return self._parameters_in([source.where]) if source.is_files else []

    def argv(self, params: Mapping[str, Any], seed: int, **places: object) -> list[str]:
        """`places` are the values of `dir` and `port`. One that is left out keeps its braces."""
        values, named = self._values(params, seed, places), self.named
        params = self._own(params)
        others = {name: value for name, value in params.items() if name not in named}
        argv: list[str] = []
        for word in self._anchored() if self.in_own_folder else self.template:
            rest, wandb = self._rest(word), WandbArguments.of(word)
            if rest:
                spell = option if rest == "args" else self._override
                argv += (argument for pair in others.items() for argument in spell(*pair))
            elif wandb and wandb.macro == JSON_FILE:
                argv.append(str(places.get(JSON_FILE, word)))
            elif wandb and wandb.macro == "args_json":
                argv += SPELLINGS[wandb.macro](self.wandb_config(params, seed) or {})
            elif wandb:
                argv += SPELLINGS[wandb.macro](wandb.config(others))
            else:
                argv += arguments_for(word, values)
        return argv

    def input_values(self, inputs: Mapping[str, Input]) -> dict[str, Any]:
        """The values of placeholders such as {base.dir}, to be passed on with the parameters."""
        values: dict[str, Any] = {}
        for placeholder in self._of_inputs:
            name, _, member = placeholder.partition(".")
            earlier, metric = inputs[name], member.removeprefix("metrics.")
            if member in ("dir", "seed"):
                values[placeholder] = str(earlier.dir) if member == "dir" else earlier.seed
            elif member in earlier.params or metric == member:
                values[placeholder] = earlier.params.get(member)
            elif metric in earlier.metrics:
                values[placeholder] = earlier.metrics[metric]
            else:
                raise OrchError(f"{{{placeholder}}}: {unknown('metric', metric, earlier.metrics)}")
        return values

    def wandb_config(self, params: Mapping[str, Any], seed: int) -> dict[str, Any] | None:
        """What W&B's agent would put into `wandb.config`, if the command is spelled as for it."""
        wandb = next(filter(None, map(WandbArguments.of, self.template)), None)
        if wandb is None:
            return None
        params = self._own(params)
        return wandb.config({**params, "seed": seed} if "seed" in self.named else params)

    def pattern(self, source: Source, params: Mapping[str, Any], seed: int, folder: Path) -> str:
        """The glob of a source's files for a trial with that folder, or its regular expression."""
        if not source.is_files:
            return source.where
        filled = fill(source.where, self._values(params, seed, {"dir": folder}), glob.escape)
        return str(Path(glob.escape(str(self.working_folder(folder))), Path(filled).expanduser()))

    def working_folder(self, trials_own: Path) -> Path:
        return trials_own / self.subfolder if self.in_own_folder else self.start

    def script(self) -> tuple[str, tuple[Path, ...]]:
        """The script's stem, and the files of code and configuration that the command names."""
        folder = self.start
        here = {} if "here" in self.parameters else {"here": os.path.relpath(self.here, folder)}
        template = [fill(word, here) if "{here}" in word else word for word in self.template]
        fixed = [word for word in template if not placeholders([word], self.parameters)]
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
                raise ValueError(
                    f"there is no script {scripts[0]}{did_you_mean(scripts[0].name, beside)} "
                    "A command's paths start from the grid's folder, or from `workdir`."
                )
        elif "-m" in template[:-1] and name.startswith("python"):
            module = folder.joinpath(*template[template.index("-m") + 1].split("."))
            name, scripts = module.name, [module.with_suffix(".py"), module / "__main__.py"]
        elif "/" in template[0] and not Path(template[0]).is_absolute():
            scripts = [folder / template[0]]
        configs = [folder / arg.rpartition("=")[2] for arg in fixed if arg.endswith(_CONFIGS)]
        return name, tuple(dict.fromkeys(f.resolve() for f in scripts + configs if f.is_file()))

    def _anchored(self) -> list[str]:
        """The template, with absolute paths to the code and configuration beside the grid."""

        def anchored(word: str, is_program: bool) -> str:
            start, equals, path = word.rpartition("=")
            is_code = path.endswith(_SCRIPTS + _CONFIGS) or (is_program and "/" in path)
            if is_code and (self.here / path).is_file():
                return f"{start}{equals}{self.here / path}"
            return word

        return [anchored(word, index == 0) for index, word in enumerate(self.template)]

    def _override(self, name: str, value: Any) -> list[str]:
        is_choice = type(value) in (int, float) and (
            "/" in name or is_group_choice(name, str(value), self.template, self.start)
        )
        return override(name, str(value) if is_choice else value)

    def _rest(self, word: str) -> str | None:
        return next((n for n in _THE_REST - self.parameters if word == f"{{{n}}}"), None)

    def _parameters_in(self, texts: Sequence[str]) -> list[str]:
        ours = {*_PLACES, *_THE_REST} - self.parameters
        texts = [text for text in texts if not WandbArguments.of(text)]
        ours.update(self._of_inputs)
        return [name for name in placeholders(texts, self.parameters) if name not in ours]

    @property
    def _of_inputs(self) -> list[str]:
        """The placeholders that earlier stages fill."""
        if not self.inputs:
            return []
        texts = [*self.template, *(source.where for source in self.sources if source.is_files)]
        return [name for name in placeholders(texts) if name.partition(".")[0] in self.inputs]

    def _own(self, params: Mapping[str, Any]) -> dict[str, Any]:
        theirs = self._of_inputs
        return {name: value for name, value in params.items() if name not in theirs}

    def _values(
        self, params: Mapping[str, Any], seed: int, places: Mapping[str, object]
    ) -> dict[str, Any]:
        ours = {name: str(value) for name, value in {"here": self.here, **places}.items()}
        unfilled = {name: f"{{{name}}}" for name in self._of_inputs}
        return {**ours, **unfilled, **params, "seed": seed}

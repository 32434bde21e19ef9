"""The arguments that most commands share."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from orchestrator.errors import InputError

DEFAULT_STORE = "results"
DEFAULT_DATA = "data"

Rerun = Literal["stale", "all", "cancelled", "early"]


@dataclass(frozen=True)
class Request:
    grid: str | None
    """A path, the name of a grid in the store, or None for the last one submitted."""
    store: str = DEFAULT_STORE
    data_folder: str = DEFAULT_DATA
    sets: Sequence[str] = ()
    wheres: Sequence[str] = ()
    text: str | None = None
    """Stands for the file's content, in a grid that was given from Python."""

    @property
    def data(self) -> Path:
        return Path(self.data_folder).expanduser().absolute()

    @property
    def path(self) -> Path | None:
        if self.grid is None:
            return None
        path = Path(self.grid).expanduser()
        return path if path.suffix in (".yaml", ".yml") or path.is_file() else None


class Shard(NamedTuple):
    number: int
    of: int

    @staticmethod
    def parse(text: str | None) -> Shard | None:
        if text is None:
            return None
        found = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if found is None or int(found[1]) >= int(found[2]):
            raise InputError(f'--shard is I/N with I from 0 to N - 1, such as 0/8, not "{text}"')
        return Shard(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.number}/{self.of}"


@dataclass(frozen=True)
class RunOptions:
    """The flags of `submit` alone."""

    address: str | None = None
    workers: int | None = None
    rerun: Rerun | None = None
    accept_stale: bool = False
    detach: bool = False
    slurm: str | None = None
    shard: Shard | None = None
    extend: bool = False
    gpus: str | None = None

    def __post_init__(self) -> None:
        # Ray's own word for a new cluster on this machine.
        if self.address in ("", "local"):
            object.__setattr__(self, "address", None)
        if self.slurm is not None and (self.address or self.detach):
            raise InputError(
                "--slurm starts a Ray of its own beside this command, so it cannot go with "
                "--detach, --address or $RAY_ADDRESS. To leave it running, use tmux or nohup."
            )
        if self.gpus is not None and (self.address or self.slurm is not None):
            raise InputError(
                "--gpus chooses among this machine's GPUs, so it cannot go with --slurm, "
                "--address or $RAY_ADDRESS."
            )

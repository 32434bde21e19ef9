"""Checkpoints and kept models: pickled states, named by trial, attempt and fingerprints."""

from __future__ import annotations

import zlib
from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.store.files import Files
from orchestrator.store.workload_notes import Accepted, Stamp

CHECKPOINTS = "checkpoints"
MODELS = "models"


class State(NamedTuple):
    folder: str
    trial: str
    attempt: int
    """When the attempt was handed out, in nanoseconds. No attempt writes another's file."""
    stamp: Stamp

    @property
    def name(self) -> str:
        return f"{self.folder}/{self.trial}-{self.attempt}-{self.stamp.code}-{self.stamp.data}.pkl"


def list_states(files: Files, folder: str) -> dict[str, list[State]]:
    """Each trial's states, oldest first."""
    states: dict[str, list[State]] = {}
    for name in files.names(folder):
        match name.removesuffix(".pkl").split("-"):
            case [trial, attempt, code, data] if attempt.isdecimal():
                state = State(folder, trial, int(attempt), Stamp(code, data))
                states.setdefault(trial, []).append(state)
    return states


def usable_state(states: Sequence[State], now: Sequence[Stamp], accepted: Accepted) -> State | None:
    """The newest that was made under one of these stamps, accepted edits apart."""
    if not states:
        return None
    current = set(map(accepted.canonical, now))
    return next((s for s in reversed(states) if accepted.canonical(s.stamp) in current), None)


def write_state(files: Files, state: State, pickled: bytes) -> None:
    # The checksum goes last, where pickle ignores it, so `pickle.load` reads the file as it is.
    files.write(state.name, pickled + zlib.crc32(pickled).to_bytes(4))


def read_state(files: Files, state: State) -> bytes | None:
    """None if the file is missing or damaged."""
    content = files.read(state.name) or b""
    pickled = content[:-4]
    return pickled if pickled and zlib.crc32(pickled).to_bytes(4) == content[-4:] else None

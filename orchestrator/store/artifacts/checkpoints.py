"""Checkpoints and kept models: pickled states, named by trial, attempt and fingerprints."""

from __future__ import annotations

import json
import zlib
from typing import NamedTuple

from orchestrator.dependencies.record import Dependencies
from orchestrator.store.files import Files
from orchestrator.store.staleness.workload_notes import Stamp

CHECKPOINTS = "checkpoints"
MODELS = "models"
OBSERVED = "observed"


class State(NamedTuple):
    folder: str
    trial: str
    attempt: int
    """When the attempt was handed out, in nanoseconds. No attempt writes another's file."""
    stamp: Stamp

    @property
    def name(self) -> str:
        return f"{self.folder}/{self.trial}-{self.attempt}-{self.stamp.code}-{self.stamp.data}.pkl"

    @property
    def note(self) -> str:
        return f"{OBSERVED}/{self.trial}-{self.attempt}.json"


def list_states(files: Files, folder: str) -> dict[str, list[State]]:
    """Each trial's states, oldest first."""
    states: dict[str, list[State]] = {}
    for name in files.names(folder):
        match name.removesuffix(".pkl").split("-"):
            case [trial, attempt, code, data] if attempt.isdecimal():
                state = State(folder, trial, int(attempt), Stamp(code, data))
                states.setdefault(trial, []).append(state)
    return states


def write_note(files: Files, state: State, record: Dependencies) -> None:
    """Notes what a checkpoint or an unfinished folder was made from."""
    files.write(state.note, json.dumps(record.as_row() | {"stamp": state.stamp}).encode())


def read_note(files: Files, state: State) -> tuple[Dependencies, Stamp] | None:
    """None if it is missing or damaged. After `--accept stale` its stamp is not the state's."""
    try:
        note = json.loads(files.read(state.note) or b"")
        return Dependencies.from_row(note), Stamp(*note["stamp"])
    except (ValueError, TypeError, KeyError):
        return None


def write_state(files: Files, state: State, pickled: bytes) -> None:
    # The checksum goes last, where pickle ignores it, so `pickle.load` reads the file as it is.
    files.write(state.name, pickled + zlib.crc32(pickled).to_bytes(4))


def read_state(files: Files, state: State) -> bytes | None:
    """None if the file is missing or damaged."""
    content = files.read(state.name) or b""
    pickled = content[:-4]
    return pickled if pickled and zlib.crc32(pickled).to_bytes(4) == content[-4:] else None

"""The store for workers that cannot reach it: their calls are answered by threads of the driver.

Files pass in pieces and wait on the driver's disk, so it never holds a large one in memory.
"""

from __future__ import annotations

import contextlib
import io
import tempfile
import threading
from typing import Any, BinaryIO

import ray

from orchestrator.errors import OrchError
from orchestrator.store.files import Entry, Files

PIECE_BYTES = 4 << 20
THREADS = 4


class RelayedFiles:
    """The worker's end."""

    def __init__(self, url: str, mailbox: Any, worker: str) -> None:
        self.url = url
        self._mailbox = mailbox
        self._worker = worker

    def read(self, name: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError), self.open(name) as file:
            return file.read()
        return None

    def open(self, name: str) -> BinaryIO:
        self._ask("open", name)
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        while piece := self._ask("take", name):
            copy.write(piece)
        copy.seek(0)
        return copy

    def write(self, name: str, content: bytes | BinaryIO, *, durable: bool = True) -> None:
        source = io.BytesIO(content) if isinstance(content, bytes) else content
        source.seek(0)
        self._ask("create", name)
        while piece := source.read(PIECE_BYTES):
            self._ask("append", name, piece)
        self._ask("commit", name, durable)

    def delete(self, name: str) -> None:
        self._ask("delete", name)

    def delete_folder(self, folder: str) -> None:
        self._ask("delete_folder", folder)

    def names(self, folder: str) -> list[str]:
        return list(self._ask("names", folder))

    def walk(self, folder: str) -> dict[str, Entry]:
        return dict(self._ask("walk", folder))

    def _ask(self, verb: str, name: str, argument: Any = None) -> Any:
        ask = self._mailbox.ask.options(enable_task_events=False)
        try:
            answer = ray.get(ask.remote((self._worker, verb, name, argument)))
        except ray.exceptions.RayError as error:
            raise OSError(f"the submit did not pass on {name}: {error}") from error
        if isinstance(answer, Exception):
            raise answer
        return answer


class Relay:
    """The driver's end. It serves until the mailbox is killed."""

    def __init__(self, files: Files, mailbox: Any) -> None:
        self.mailbox = mailbox
        self._files = files
        self._passing: dict[tuple[str, str], BinaryIO] = {}
        self._threads = [threading.Thread(target=self._serve, daemon=True) for _ in range(THREADS)]
        for thread in self._threads:
            thread.start()

    def forget(self, worker: str) -> None:
        """Drops what a dead worker had half sent."""
        for key in [key for key in list(self._passing) if key[0] == worker]:
            self._passing.pop(key, io.BytesIO()).close()

    def close(self) -> None:
        ray.kill(self.mailbox)
        for thread in self._threads:
            thread.join(2)

    def _serve(self) -> None:
        exchange = self.mailbox.exchange.options(enable_task_events=False)
        ticket = answer = None
        with contextlib.suppress(ray.exceptions.RayError):
            while True:
                ticket, request = ray.get(exchange.remote(ticket, answer))
                try:
                    answer = self._do(*request)
                except (KeyError, OrchError, OSError, ValueError) as error:
                    answer = error if isinstance(error, OSError) else OSError(str(error))

    def _do(self, worker: str, verb: str, name: str, argument: Any) -> Any:
        key = (worker, name)
        match verb:
            case "open":
                self._passing[key] = self._files.open(name)
            case "take":
                if piece := self._passing[key].read(PIECE_BYTES):
                    return piece
                self._passing.pop(key).close()
            case "create":
                self._passing[key] = tempfile.TemporaryFile()  # noqa: SIM115
            case "append":
                self._passing[key].write(argument)
            case "commit":
                with self._passing.pop(key) as whole:
                    self._files.write(name, whole, durable=argument)
            case _:
                return getattr(self._files, verb)(name)
        return None

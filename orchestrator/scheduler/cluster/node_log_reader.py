"""The actor that reads a node's running trials. Like `actors`, it travels by value."""

from __future__ import annotations

import contextlib
from typing import Any

from orchestrator.scheduler.import_hook import freeze


class NodeLogReader:
    def __init__(self, code: dict[str, Any]) -> None:
        freeze(code["own"], code["packages"])

    def read(self, asked: dict[str, tuple[int, int, int]], most: int) -> list[tuple[Any, ...]]:
        """`asked` has each worker's attempt, and how far its values and output have been read."""
        from orchestrator.scheduler.worker.capture import printed_since
        from orchestrator.scheduler.worker.spool import spooled_since

        news = []
        for worker, (known, spooled, printed) in asked.items():
            # A worker that has just ended has taken its files along.
            with contextlib.suppress(FileNotFoundError):
                attempt, end, output = printed_since(worker, printed, most)
                if attempt != known:
                    attempt, end, output = printed_since(worker, 0, most)
                values = spooled_since(worker, attempt, spooled if attempt == known else 0)
                news.append((worker, attempt, *values, end, output))
        return news

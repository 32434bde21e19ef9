"""A submit's progress: a bar on a terminal or in a notebook, or else ever rarer lines."""

from __future__ import annotations

import contextlib
import sys
import time

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from orchestrator.commands.submit.notebook_bar import NotebookBar, in_notebook
from orchestrator.terminal import say
from orchestrator.words import duration


class ProgressDisplay:
    def __init__(self) -> None:
        self._started = self._line_at = time.monotonic()
        self._last: tuple[int, int] | None = None
        self._bar: Progress | None = None
        self._cell = NotebookBar() if in_notebook() else None
        if self._cell is None and sys.stderr.isatty():
            self._bar = Progress(
                BarColumn(bar_width=24),
                TextColumn("{task.description}", markup=False),
                console=Console(stderr=True),
                auto_refresh=False,
                transient=True,
                redirect_stdout=False,
            )
            self._task = self._bar.add_task("")
            self._bar.start()

    def update(
        self, total: int, done: int, running: int, failed: int, seconds_left: float | None
    ) -> None:
        parts = [f"{done:,}/{total:,} trials done", f"{running:,} running"]
        if failed:
            parts.append(f"{failed:,} failed")
        left = (
            "time left unknown"
            if seconds_left is None
            else f"{duration(max(1, seconds_left))} left"
        )
        parts.append(left)
        line = ", ".join(parts)
        now = time.monotonic()
        if self._cell is not None:
            self._cell.update(total, done + failed, line)
        elif self._bar is not None:
            with contextlib.suppress(OSError):
                self._bar.update(
                    self._task, total=total, completed=done + failed, description=line, refresh=True
                )
        elif now >= self._line_at and (done, failed) != self._last and (done or failed or running):
            self._last = (done, failed)
            self._line_at = now + min(300, max(2, (now - self._started) / 10))
            say(line)

    def close(self) -> None:
        if self._cell is not None:
            self._cell.close()
        if self._bar is not None:
            with contextlib.suppress(OSError):
                self._bar.stop()

"""`orch --help`, with the commands grouped by task."""

from __future__ import annotations

from typing import Any

from typer.core import TyperGroup

TASKS = {
    "Set up a grid": ("new", "init", "plan", "try", "data", "schema"),
    "Run it": ("submit", "tune", "cancel", "stop"),
    "Watch it": ("status", "logs", "watch"),
    "Use the results": ("report", "export", "show", "diff"),
    "Look after the store": ("ls", "rm", "gc", "merge", "bundle", "import"),
}


class ByTask(TyperGroup):
    """Lists each command with the first line of its help."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for task, names in TASKS.items():
            with formatter.section(task):
                formatter.write_dl(
                    [(n.ljust(width), str(self.commands[n].help).splitlines()[0]) for n in names]
                )

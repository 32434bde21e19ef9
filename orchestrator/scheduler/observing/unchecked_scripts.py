"""The Python scripts that a shell runs without asking whether they failed, and how they ended."""

from __future__ import annotations

import re
import shutil
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.scheduler.observing.hook import exit_status

_RETRIES = re.compile(r"\$\?|\bPIPESTATUS\b|\b(?:until|break)\b")
_TESTED_LINE = re.compile(r"(?m)^.*(?:\|\||&&\s*exit\b|\b(?:if|elif|while)\b).*")
_TIMED_LINE = re.compile(r"(?m)(?<![\w-])timeout\s.*")
_BACKGROUND_LINE = re.compile(r"(?m)^.*(?<![&>|])&(?![&>])")
_KILLS = re.compile(r"(?<![\w-])(?:kill|pkill|killall)\s")


@dataclass(frozen=True)
class ScriptFailure:
    script: str
    status: int | None
    """None if it was killed."""

    def __str__(self) -> str:
        how = "was killed" if self.status is None else f"exited with code {self.status}"
        return f"{self.script.removeprefix('-m ')} {how}, but the shell that ran it went on"


@dataclass
class UncheckedScripts:
    names: set[str] = field(default_factory=set)
    killed_on_purpose: set[str] = field(default_factory=set)
    """Those that the shell may end itself, with `timeout` or `kill`."""

    def add_shell_text(self, text: str) -> None:
        """`text` has no comments or continued lines."""
        text = re.sub(r"[ \t]+", " ", text)
        if not _RETRIES.search(text):
            self.names |= set(exit_status.SCRIPT.findall(text)) - _scripts_on(_TESTED_LINE, text)
        self.killed_on_purpose |= _scripts_on(_TIMED_LINE, text)
        if _KILLS.search(text):
            self.killed_on_purpose |= _scripts_on(_BACKGROUND_LINE, text)

    def ask_for_statuses(self, folder: Path) -> dict[str, str]:
        """Returns the variables that make the scripts write their exit statuses in `folder`."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return {exit_status.VARIABLE: "\n".join([str(folder), *self.names])}

    def first_failure(self, folder: Path, running: Collection[int]) -> ScriptFailure | None:
        for file in sorted(folder.iterdir(), key=lambda file: file.stat().st_mtime_ns):
            pid, _, script = file.name.partition(" ")
            written = file.read_bytes()
            status = written[-1] if written else None
            is_signal = status is None or exit_status.SIGNALLED < status < 255
            is_excused = int(pid) in running or (is_signal and script in self.killed_on_purpose)
            if status != 0 and not is_excused:
                return ScriptFailure(script, status)
        return None


def _scripts_on(lines: re.Pattern[str], text: str) -> set[str]:
    return set(exit_status.SCRIPT.findall(" ".join(lines.findall(text))))

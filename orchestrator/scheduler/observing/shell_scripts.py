"""Whether a Python script failed behind a shell, which drops its status after `| tee` or `&`.

Every failure counts, unless the shell's text plainly allows it. So a form that is not understood
here errs toward failing a sound trial, with a message that says how to allow it.
"""

from __future__ import annotations

import re
import shutil
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.scheduler.observing.hook import exit_status
from orchestrator.scheduler.processes import oom_kills

_SCRIPT = re.compile(r"[\w.-]+\.py\b|(?<= -m )[\w.]+")
_RUNS_PYTHON = re.compile(r"(?i)python|\$\{?py|torchrun|accelerate|deepspeed|^[\s!]*\S+\.py\b")
_NOISE = re.compile(r"\$\([^()]*\)|[<>]&|&>|\b(?:echo|printf) (?:\"[^\"]*\"|'[^']*')")
_TRAP_FOR_SIGNALS = re.compile(r"(?m)\btrap (?!.*\b(?:EXIT|0)\s*$).*")
_START = r"(?<![^;&|\n])"
_OPTIONAL = re.compile(_START + r"((?:[^;&|\n]|\|(?!\|))*)\|\|\s*(?:true\b|:)")
_TESTED = (
    re.compile(_START + r"([^;&|\n]*)(?:\|\||&& *(?:exit|break)\b)"),
    re.compile(r"\b(?:if|elif|until|while) ([^;&|\n]*)[;\n]"),
)
_TIMED = re.compile(r"(?<![\w-])timeout ([^;&|\n]*)")
_IN_BACKGROUND = re.compile(_START + r"([^;&\n]*)&(?<!&&)(?!&)")
_KILLS = re.compile(r"""(?m)(?:^|[;&|({'"]|\b(?:then|do|else|xargs.*)) ?(?:kill|pkill|killall)\b""")


@dataclass(frozen=True)
class ScriptRun:
    began: int
    pid: int
    call: str
    """Equal for runs with the same arguments, variables and working folder."""
    script: str
    status: int | None
    """None if it was killed, or is still running."""

    @classmethod
    def read(cls, file: Path) -> ScriptRun:
        began, pid, call, script = file.name.split(" ", 3)
        written = file.read_bytes()
        return cls(int(began), int(pid), call, script, written[-1] if written else None)

    @property
    def got_signal(self) -> bool:
        return self.status is None or exit_status.SIGNALLED < self.status < 255

    def failure_text(self) -> str:
        how = "was killed" if self.status is None else f"exited with code {self.status}"
        remedy = "to allow that, put `|| true` on each line that names it"
        return f"{self.script} {how}, but the shell that ran it went on ({remedy})"


@dataclass
class ShellScripts:
    has_shell: bool = False
    optional: set[str] = field(default_factory=set)
    required: set[str] = field(default_factory=set)
    """A script is in both if only some of the lines that run it have `|| true`."""
    tested: set[str] = field(default_factory=set)
    """Those whose status decides what the shell does next."""
    killable: set[str] = field(default_factory=set)
    """Those that the shell may end itself, with `timeout` or `kill`."""
    _oom_kills: int = 0

    def add_shell_text(self, text: str) -> None:
        """`text` has no comments or continued lines."""
        self.has_shell = True
        text = _NOISE.sub("", re.sub(r"[ \t]+", " ", text))
        self.optional |= _scripts_run_by(_OPTIONAL.findall(text))
        self.required |= _scripts_run_by(re.split(r"[;&|\n]", _OPTIONAL.sub("", text)))
        for pattern in _TESTED:
            self.tested |= _scripts_run_by(pattern.findall(text))
        self.killable |= _scripts_run_by(_TIMED.findall(text))
        if _KILLS.search(_TRAP_FOR_SIGNALS.sub("", text)):
            self.killable |= _scripts_run_by(_IN_BACKGROUND.findall(text))

    def ask_for_statuses(self, folder: Path) -> dict[str, str]:
        """Returns the variables that make the scripts write their exit statuses in `folder`."""
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        self._oom_kills = oom_kills()
        return {exit_status.VARIABLE: str(folder)} if self.has_shell else {}

    def first_failure(self, folder: Path, running: Collection[int]) -> ScriptRun | None:
        runs = sorted(map(ScriptRun.read, folder.iterdir()), key=lambda run: run.began)
        for index, run in enumerate(runs):
            if run.status != 0 and run.pid not in running:
                later_successes = [later for later in runs[index + 1 :] if later.status == 0]
                if not self._is_allowed(run, later_successes):
                    return run
        return None

    def _is_allowed(self, run: ScriptRun, later_successes: list[ScriptRun]) -> bool:
        is_optional = run.script in self.optional - self.required
        was_retried = any(later.call == run.call for later in later_successes)
        had_fallback = run.script in self.tested and bool(later_successes)
        was_ended = (
            run.script in self.killable and run.got_signal and oom_kills() == self._oom_kills
        )
        return is_optional or was_retried or had_fallback or was_ended


def _scripts_run_by(commands: Iterable[str]) -> set[str]:
    return set(_SCRIPT.findall(" ".join(filter(_RUNS_PYTHON.search, commands))))

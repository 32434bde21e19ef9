"""The files and folders that a command, its shell scripts or a cell's values name.

They count whether or not a Python was seen to open them, since other programs cannot be observed.
"""

from __future__ import annotations

import contextlib
import fnmatch
import os
import re
import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from orchestrator.privacy import LARGEST_BYTES
from orchestrator.scheduler.observing.shell_scripts import ShellScripts

_SHELLS = re.compile(r"(ba|z|da|k)?sh")
_SHELL_SUFFIXES = (".sh", ".bash", ".zsh", ".sbatch", ".slurm")
_SHEBANG = re.compile(rb"#![^\n]*\b(ba|z|da|k)?sh\b")
_COMMENT = re.compile(r"(?:^|(?<=\s))#.*")
_VARIABLE = re.compile(r"\$\([^()]*\)|\$\{[^{}]*\}|\$\w+|\$[@*$]|`[^`]*`")
_SEPARATORS = re.compile(r"""[\s"'=,;:|&()<>\[\]{}]+""")
_REDIRECTED = re.compile(r"""(>+|\btee\s+(?:-a\s+)?)\s*([^\s;|&)>]+)""")
_COPIED_TO = re.compile(r"\b(cp|mv|rsync)\s[^\n;|&]*\s([^\s;|&)]+)")
_ONLY_A_PLACE = re.compile(r"\b(?:cd|pushd|mkdir|echo|printf|rm)\s[^\n;|&<(`]*|\b\w*PATH=\S*")
_LONGEST_PATH = 4096


@dataclass
class Named:
    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    outputs: list[tuple[str, bool | None]] = field(default_factory=list)
    """Patterns for the files that a shell writes, each with whether it appends, and for the logs
    that metrics are read from."""
    sets_python_path: bool = False
    shell: ShellScripts = field(default_factory=ShellScripts)

    def is_output(self, path: str) -> bool:
        return any(fnmatch.fnmatchcase(path, pattern) for pattern, _ in self.outputs)

    def appends_to(self, path: str) -> bool | None:
        """None unless a shell writes the file, and in only one way."""
        ways = {way for pattern, way in self.outputs if fnmatch.fnmatchcase(path, pattern)} - {None}
        return ways.pop() if len(ways) == 1 else None

    def add(self, words: Iterable[str], homes: Sequence[Path]) -> None:
        """Each word may be a path from one of the `homes`. Shell scripts are followed."""
        for word in dict.fromkeys(words):
            if not 0 < len(word) < _LONGEST_PATH or "\0" in word:
                continue
            for home in homes:
                path = os.path.normpath(home / os.path.expanduser(word))  # noqa: PTH111
                if os.path.isdir(path):  # noqa: PTH112
                    self.folders.append(path)
                elif path not in self.files and os.path.isfile(path):  # noqa: PTH113
                    self.files.append(path)
                    self._follow(Path(path), homes[0])

    def add_command(self, argv: Sequence[str], folder: Path) -> None:
        """`folder` is where the command runs."""
        self.sets_python_path |= any("PYTHONPATH" in word for word in argv)
        for index, word in enumerate(argv):
            before = argv[max(0, index - 3) : index]
            is_shell = any(_SHELLS.fullmatch(Path(each).name) for each in before)
            if is_shell and re.fullmatch(r"-\w*c", before[-1]):
                self._add_shell_text(word, [folder])
            elif not word.startswith(("PYTHONPATH=", "PATH=")):
                value = word.partition("=")[2].strip("'\"")
                self.add([word, value, *_SEPARATORS.split(value)], [folder])

    def _follow(self, file: Path, folder: Path) -> None:
        if file.suffix not in ("", *_SHELL_SUFFIXES):
            return
        with contextlib.suppress(OSError), file.open("rb") as opened:
            content = opened.read(LARGEST_BYTES)
            if file.suffix or _SHEBANG.match(content):
                self._add_shell_text(os.fsdecode(content), [folder, file.parent])

    def _add_shell_text(self, text: str, homes: Sequence[Path]) -> None:
        self.sets_python_path |= "PYTHONPATH" in text
        text = _COMMENT.sub("", text).replace("\\\n", " ")
        self.shell.add_shell_text(text)
        # Twice, for "$(dirname "$0")" and its like. The rest of such a path starts from a home.
        text = _VARIABLE.sub("*", _VARIABLE.sub("*", text))
        for verb, target in [*_REDIRECTED.findall(text), *_COPIED_TO.findall(text)]:
            pattern = re.sub("[\"']", "", target)
            # A path that is all variables could be any file.
            if Path(pattern).stem.strip("*"):
                appends = verb == ">>" or "-a" in verb
                self.outputs += [(os.path.normpath(home / pattern), appends) for home in homes]
        text = _ONLY_A_PLACE.sub("", text)
        words = _SEPARATORS.split(text)
        with contextlib.suppress(ValueError):
            words += (word.rpartition("=")[2] for word in shlex.split(text))
        self.add((word.removeprefix("*/") for word in words), homes)

"""Hashes what a file does, which for code and configuration is less than its bytes."""

from __future__ import annotations

import ast
import functools
import hashlib
import json
import os
import re
import stat
import time
import tomllib
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from orchestrator.dependencies.file_cache import recall, remember
from orchestrator.dependencies.syntax import digest_of, is_remark, parsed
from orchestrator.privacy import CONFIGURATION, LARGEST_BYTES, SOURCE

TEXT_SUFFIXES = frozenset({*SOURCE, *CONFIGURATION})
WHOLE_BYTES = 2 << 30
WHOLE_FILES = 200_000
"""Data within both limits is hashed whole. More would take too long to read."""
BY_TIMES = "times-"
"""Starts the digest of larger data, which is of its files' names, sizes and modification times."""
PARSED_FILES = 2000
"""In a larger set of files, layout and comments count too."""
QUICK_FILES = 100
SETTLED_NANOSECONDS = 2 * 10**9
"""A file's times can miss an edit that follows another more quickly than this."""
DOCSTRINGS = " (docstrings)"
"""After the path of a Python file, this names its docstrings as if they were a file."""
PARCEL_HEADER = "# A function that was given to orchestrator.submit, as a pickle.\n"

_PARCEL_LABEL = re.compile(rb"^LABEL = .*('fingerprint': '\w+', 'python': '[^']*')", re.MULTILINE)
USES_DOCSTRINGS = re.compile(
    rb"\.__doc__|[\"']__doc__|\b(?:getdoc|model_json_schema)\b|\b(?:import|from) (?:docopt|dspy"
    rb"|docstring_parser|instructor|langchain|langgraph|llama_index|pydantic_ai|smolagents|crewai)"
)
"""For such code, a docstring can hold a prompt or the defaults of options."""
_COPIED_DOCSTRING = re.compile(rb"\.__doc__ \+?= .*")
_HYDRA_HEADER = re.compile(rb"^\s*#\s*(@package\s+\S+)", re.MULTILINE)
_ALWAYS_TEXT = re.compile(r"(?!(?:y|n|yes|no|on|off|true|false|null)$)[a-z_/$]", re.IGNORECASE)
"""The YAML values that mean the same with and without quotes."""


def hashed(content: bytes) -> str:
    return hashlib.blake2b(content, digest_size=8).hexdigest()


def suffix_of(path: str) -> str:
    return os.path.splitext(path)[1].lower()  # noqa: PTH122


def content_digest(path: str, content: bytes) -> str:
    suffix = suffix_of(path)
    if suffix in _MEANINGS and len(content) <= LARGEST_BYTES:
        return _digest_of_meaning(suffix, content)
    return hashed(content)


class Version(NamedTuple):
    """A file's size and its times in nanoseconds. All are -1 if there is no such file."""

    size: int = -1
    modified: int = -1
    changed: int = -1

    @classmethod
    def of(cls, path: str) -> Version:
        try:
            status = os.stat(path)  # noqa: PTH116
        except (OSError, ValueError):
            return cls()
        if not stat.S_ISREG(status.st_mode):
            return cls()
        return cls(status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def file_digest(path: str) -> str | None:
    """None for a file that this machine cannot read."""
    file = path.removesuffix(DOCSTRINGS)
    version = Version.of(file)
    if version.size < 0:
        return None
    if file != path:
        return _read_digest(file, lambda _, content: _docstrings_digest(content))
    return _data_digest(path, [""], [version], lambda: _read_digest(path, content_digest))


def set_digest(folder: str, files: Sequence[str]) -> str:
    """Of the contents of some files, and of their paths within the folder."""
    names = [file[len(folder) :] for file in files]

    def read_all() -> str:
        of_small = content_digest if len(files) <= PARSED_FILES else None
        return hashed(ascii([*names, *(_read_digest(file, of_small) for file in files)]).encode())

    return str(_data_digest(folder, names, list(map(Version.of, files)), read_all))


def docstrings_in_use(texts: Mapping[str, bytes]) -> dict[str, str]:
    """If one of these files reads docstrings, the digests of the others' docstrings."""
    code = {path: text for path, text in texts.items() if path.endswith(".py")}
    if not any(map(_reads_docstrings, code.values())):
        return {}
    return {path + DOCSTRINGS: _docstrings_digest(text) for path, text in code.items()}


@functools.lru_cache(maxsize=1024)
def _reads_docstrings(content: bytes) -> bool:
    """A decorator that only copies one does not."""
    return bool(USES_DOCSTRINGS.search(_COPIED_DOCSTRING.sub(b"", content)))


@functools.lru_cache(maxsize=1024)
def _docstrings_digest(content: bytes) -> str:
    tree = None if content.startswith(PARCEL_HEADER.encode()) else parsed(content)
    return hashed(_docstrings(tree) if tree else b"")


def _data_digest(
    place: str, names: list[str], versions: list[Version], read: Callable[[], str | None]
) -> str | None:
    """Calls `read` unless that takes too long, or was done before for these very versions."""
    size = sum(version.size for version in versions)
    if size <= LARGEST_BYTES and len(names) <= QUICK_FILES:
        return read()
    if size > WHOLE_BYTES or len(names) > WHOLE_FILES:
        # In seconds, which is all that tar and scp keep.
        times = [(version.size, version.modified // 10**9) for version in versions]
        return BY_TIMES + hashed(ascii((names, times)).encode())
    subject = f"digest of {names[0]} to {names[-1]}"
    stamp = hashed(json.dumps((names, versions)).encode())
    known_stamp, digest = recall(place, subject) or (None, None)
    if known_stamp != stamp:
        is_settled = max(v.changed for v in versions) < time.time_ns() - SETTLED_NANOSECONDS
        digest = read()
        if is_settled and digest is not None:
            remember(place, subject, (stamp, digest))
    return digest


def _read_digest(path: str, of_small: Callable[[str, bytes], str] | None) -> str | None:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            size = os.fstat(file.fileno()).st_size
            if size <= LARGEST_BYTES:
                return of_small(path, file.read()) if of_small else hashed(file.read())
            if suffix_of(path) == ".ipynb":
                return _digest_of_meaning.__wrapped__(".ipynb", file.read())
            digest = hashlib.file_digest(file, lambda: hashlib.sha256(str(size).encode()))
            return digest.hexdigest()[:16]
    except OSError:
        return None


@functools.lru_cache(maxsize=1024)
def _digest_of_meaning(suffix: str, content: bytes) -> str:
    try:
        return hashed(_MEANINGS[suffix](content))
    except (ValueError, LookupError, TypeError, RecursionError):
        # It is not what its name says, so each byte may matter.
        return hashed(content)


def _python(content: bytes) -> bytes:
    if content.startswith(PARCEL_HEADER.encode()):
        # Its pickle differs each time that the same function is sent.
        return b"".join(_PARCEL_LABEL.findall(content)) or content
    tree = parsed(content)
    if tree is None:
        return content
    return digest_of(tree) + (_docstrings(tree) if _reads_docstrings(content) else b"")


def _docstrings(tree: ast.AST) -> bytes:
    return ascii([ast.unparse(node) for node in ast.walk(tree) if is_remark(node)]).encode()


def _yaml(content: bytes) -> bytes:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        events = list(YAML(typ="safe", pure=True).parse(content))
    except YAMLError:
        return content
    # To Hydra, one kind of comment says where the file's keys go.
    tokens: list[object] = [header.split() for header in _HYDRA_HEADER.findall(content)]
    for event in events:
        value = getattr(event, "value", None)
        is_quoted = value is not None and bool(event.style) and not _ALWAYS_TEXT.match(value)
        anchor, tag = getattr(event, "anchor", None), getattr(event, "tag", None)
        tokens.append((type(event).__name__, anchor, tag, value, is_quoted))
    return ascii(tokens).encode()


def _json(content: bytes) -> bytes:
    return json.dumps(json.loads(content)).encode()


def _toml(content: bytes) -> bytes:
    return ascii(tomllib.loads(content.decode())).encode()


def _notebook(content: bytes) -> bytes:
    cells = json.loads(content)["cells"]
    code = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    return b"\0".join(_python(text.encode()) for text in code)


_MEANINGS: dict[str, Callable[[bytes], bytes]] = {
    ".py": _python,
    ".yaml": _yaml,
    ".yml": _yaml,
    ".json": _json,
    ".toml": _toml,
    ".ipynb": _notebook,
}

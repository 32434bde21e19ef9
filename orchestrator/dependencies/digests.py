"""Hashes what a file does, which for code and configuration is less than its bytes."""

from __future__ import annotations

import ast
import functools
import hashlib
import json
import os
import re
import stat
import tomllib
from collections.abc import Callable
from pathlib import Path

from orchestrator.dependencies.syntax import digest_of, is_remark, parsed
from orchestrator.privacy import CONFIGURATION, LARGEST_BYTES, SOURCE

TEXT_SUFFIXES = frozenset({*SOURCE, *CONFIGURATION})
WHOLE_BYTES = 64 << 20
"""A larger file is known by its size and by samples, since reading it would take too long."""
SAMPLES = 256
SAMPLE_BYTES = 16 << 10
PARCEL_HEADER = "# A function that was given to orchestrator.submit, as a pickle.\n"

_PARCEL_LABEL = re.compile(rb"^LABEL = .*('fingerprint': '\w+', 'python': '[^']*')", re.MULTILINE)
_USES_DOCSTRINGS = re.compile(rb"\.__doc__|\b(?:getdoc|docopt|dspy)\b")
"""In such a file, a docstring can hold a prompt or the defaults of options."""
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


def file_digest(path: str) -> str | None:
    """None for a file that this machine cannot read."""
    try:
        status = os.stat(path)  # noqa: PTH116
        if not stat.S_ISREG(status.st_mode):
            return None
        if status.st_size <= LARGEST_BYTES:
            # Not by its times, which can miss an edit that quickly follows another.
            with open(path, "rb", buffering=0) as file:  # noqa: PTH123
                return content_digest(path, file.read())
        return _large_digest(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    except (OSError, ValueError):
        return None


@functools.lru_cache(maxsize=4096)
def _large_digest(path: str, size: int, *_times: int) -> str:
    with Path(path).open("rb") as file:
        if suffix_of(path) == ".ipynb" and size <= WHOLE_BYTES:
            return _digest_of_meaning.__wrapped__(".ipynb", file.read())
        digest = hashlib.sha256(str(size).encode())
        if size <= WHOLE_BYTES:
            hashlib.file_digest(file, lambda: digest)
        else:
            for index in range(SAMPLES):
                file.seek((size - SAMPLE_BYTES) * index // (SAMPLES - 1))
                digest.update(file.read(SAMPLE_BYTES))
    return digest.hexdigest()[:16]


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
    if _USES_DOCSTRINGS.search(content):
        remarks = [ast.unparse(node) for node in ast.walk(tree) if is_remark(node)]
        return digest_of(tree) + ascii(remarks).encode()
    return digest_of(tree)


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

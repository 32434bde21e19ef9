"""Hashes Python source without its comments, docstrings, layout or version of Python."""

from __future__ import annotations

import ast
import hashlib
import warnings
from collections.abc import Iterator
from typing import Any

_SPELLING_FIELDS = ("kind", "type_comment", "type_ignores", "ctx")


def parsed(content: bytes) -> ast.Module | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(content)
    except (SyntaxError, ValueError):
        return None


def digest_of(tree: ast.AST) -> bytes:
    """Stored fingerprints are made of these, so it must never change."""
    return hashlib.blake2b("\n".join(_tokens(tree)).encode(), digest_size=16).digest()


def is_remark(node: Any) -> bool:
    """A docstring, or any other constant that stands alone."""
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _tokens(tree: ast.AST) -> Iterator[str]:
    """The tree in prefix order. Empty fields are left out, since each Python adds some."""
    pending: list[Any] = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, ast.Constant):
            yield f"={item.value!a}"
        elif isinstance(item, ast.AST):
            kept = {
                name: meant
                for name, value in sorted(ast.iter_fields(item), key=lambda field: field[0])
                if name not in _SPELLING_FIELDS and (meant := _meant(item, value)) not in (None, [])
            }
            yield f"{type(item).__name__}({','.join(kept)})"
            pending += reversed(kept.values())
        elif isinstance(item, list):
            yield f"[{len(item)}"
            pending += reversed(item)
        else:
            yield ascii(item)


def _meant(parent: ast.AST, value: Any) -> Any:
    """Drops docstrings, and the empty pieces that some versions put in an f-string."""
    if not isinstance(value, list):
        return value
    if isinstance(parent, ast.JoinedStr):
        return [part for part in value if not (isinstance(part, ast.Constant) and part.value == "")]
    return [item for item in value if not is_remark(item)]

"""Hashes only the code that a workload can reach, so that an edit elsewhere changes nothing.

It goes by names alone: a definition counts if any code that counts mentions its name, in any role.
Where code could find a definition without naming it, everything counts.
"""

from __future__ import annotations

import ast
import copy
import functools
import hashlib
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.dependencies.syntax import digest_of, is_remark, parsed

EVERYTHING = "<everything>"
_CLASSES, _MAIN_BLOCKS = "<classes>", "<main blocks>"
_FINDERS = {
    EVERYTHING: "import_module import_reference __import__ globals __globals__ f_globals "
    "getmodule spec_from_file_location run_path run_module locate "
    "Fire instantiate get_class get_method LightningCLI",
    # A pickle names its classes, and a base class can list those that derive from it.
    _CLASSES: "load loads load_from_checkpoint __subclasses__ __init_subclass__ metaclass",
    _MAIN_BLOCKS: "subprocess system popen executable",
}
_FINDS = {name: found for found, names in _FINDERS.items() for name in names.split()}
# Any other decorator may put what it decorates in a registry.
_INERT = {"workload", "dataclass", "cache", "lru_cache", "contextmanager", "no_grad"}
_INERT |= {"inference_mode", "staticmethod", "classmethod", "property"}
_WORD = re.compile(r"[^\W\d]\w*")


class _Statement(NamedTuple):
    """One at the top level of a file."""

    digest: bytes
    defines: frozenset[str]
    """The names that make it count. Without any, it always counts."""
    mentions: frozenset[str]
    passes_on: frozenset[str] = frozenset()
    """Imported names that it uses as values. Of such a module, any part could be taken."""
    is_import: bool = False


def reached_digests(
    files: Sequence[Path], entries: Iterable[str], scripts: Sequence[Path] = ()
) -> list[bytes] | None:
    """A digest for each file with code that counts, or None if all code does.

    `entries` are the names that are called from outside, and `scripts` run as `__main__`.
    """
    by_file = [_statements(f.read_bytes(), f.suffix == ".py", f in scripts) for f in files]
    waiting = [statement for statements in by_file for statement in statements]
    used = {name for each in waiting if not each.is_import for name in each.mentions}
    modules = {file.parent.name if file.stem == "__init__" else file.stem for file in files}
    names = set(entries)

    def counts(statement: _Statement) -> bool:
        # An import that nothing uses is there for what importing does.
        for_effect = statement.is_import and statement.defines.isdisjoint(used)
        return for_effect or not statement.defines or not statement.defines.isdisjoint(names)

    while found := list(filter(counts, waiting)):
        waiting = [statement for statement in waiting if not counts(statement)]
        names.update(*(statement.mentions for statement in found))
        if EVERYTHING in names or any(each.passes_on & modules for each in found):
            return None
    kept = (b"".join(each.digest for each in file if counts(each)) for file in by_file)
    return [hashlib.blake2b(digests, digest_size=16).digest() for digests in kept if digests]


def found_by(names: Collection[str]) -> set[str]:
    """The entries for outside code that uses these names."""
    return {*names, *(_FINDS[name] for name in names if name in _FINDS)}


@functools.lru_cache(maxsize=1024)
def _statements(content: bytes, is_python: bool, is_script: bool) -> tuple[_Statement, ...]:
    tree = parsed(content) if is_python else None
    if tree is None:
        # A configuration can name a class.
        words = frozenset(_WORD.findall(content.decode(errors="replace")))
        return (_Statement(hashlib.blake2b(content).digest(), frozenset(), words),)
    imported = {
        _bound(alias): alias.name.rpartition(".")[2] if alias.asname else _bound(alias)
        for node in ast.walk(tree)
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    statements: list[_Statement] = []
    for node in tree.body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            statements += _imports(node)
        elif not is_remark(node):
            defines = () if is_script and _is_main_block(node) else _defined(node)
            statements.append(
                _Statement(
                    digest_of(node),
                    frozenset(() if any(name.endswith("__") for name in defines) else defines),
                    frozenset(_mentioned(node)),
                    frozenset(_passed_on(node, imported)),
                )
            )
    if is_script and all(statement.defines for statement in statements):
        # It does nothing when run, so a launcher must be picking its functions.
        statements.append(_Statement(b"", frozenset(), frozenset([EVERYTHING])))
    return tuple(statements)


def _imports(node: ast.Import | ast.ImportFrom) -> Iterator[_Statement]:
    for alias in node.names:
        one = copy.copy(node)
        one.names = [alias]
        defines = frozenset([_bound(alias)])
        yield _Statement(digest_of(one), defines, frozenset(_mentioned(one)), is_import=True)


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _is_main_block(node: ast.stmt) -> bool:
    is_if = isinstance(node, ast.If) and not node.orelse
    return is_if and ast.unparse(node.test) == "__name__ == '__main__'"  # type: ignore[attr-defined]


def _defined(node: ast.stmt) -> list[str]:
    """The names that a statement binds, if running it does nothing else."""
    if _is_main_block(node):
        return [_MAIN_BLOCKS]
    if not _is_inert(node):
        return []
    match node:
        case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name):
            return [name]
        case ast.ClassDef(name=name):
            return [name, _CLASSES]
        case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
    return []


def _is_inert(node: ast.AST) -> bool:
    """Whether it calls nothing at import time."""
    decorators = getattr(node, "decorator_list", [])
    if any(_last_name(getattr(each, "func", each)) not in _INERT for each in decorators):
        return False
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        return _is_inert(node.args)
    inner = (child for child in ast.iter_child_nodes(node) if child not in decorators)
    return not isinstance(node, ast.Call | ast.NamedExpr) and all(map(_is_inert, inner))


def _last_name(node: ast.AST) -> str | None:
    names = (getattr(node, field, None) for field in ("id", "attr", "name", "arg"))
    return next((name for name in names if isinstance(name, str)), None)


def _mentioned(statement: ast.stmt) -> Iterator[str]:
    in_function = isinstance(statement, ast.FunctionDef | ast.ClassDef)
    pending: list[ast.AST] = [statement]
    while pending:
        node = pending.pop()
        pending += (child for child in ast.iter_child_nodes(node) if not is_remark(child))
        if (name := _last_name(node)) in _FINDS:
            yield _FINDS[name]
        match node:
            case (
                ast.Name(id="eval" | "exec")
                | ast.Attribute(value=ast.Name(id="sys"), attr="modules")
                | ast.alias(name="modules")
            ):
                yield EVERYTHING
            case ast.Call(func=ast.Name(id="vars" | "locals" | "dir"), args=[]) if not in_function:
                yield EVERYTHING
            case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                yield name
            case ast.Constant(value=str(text)):
                yield from _WORD.findall(text)


def _passed_on(statement: ast.stmt, imported: dict[str, str]) -> Iterator[str]:
    """`models` in `getattr(models, name)` or `models.__dict__`, but not in `models.resnet()`."""
    for parent in ast.walk(statement):
        if isinstance(parent, ast.Attribute) and not parent.attr.startswith("__"):
            continue
        for node in ast.iter_child_nodes(parent):
            root = node
            while isinstance(root, ast.Attribute):
                root = root.value
            is_called = node is getattr(parent, "func", None)
            if isinstance(root, ast.Name) and root.id in imported and not is_called:
                yield node.attr if isinstance(node, ast.Attribute) else imported[root.id]

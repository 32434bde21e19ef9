"""Walks all that a function in memory uses, to fingerprint it and to name what cannot be sent.

It hashes bytecode, which is what runs: a prompt keeps no source, and a script's may have changed.
"""

from __future__ import annotations

import dis
import functools
import hashlib
import inspect
import pickle
import re
import sys
from collections.abc import Iterator, Mapping
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from orchestrator.dependencies.digests import USES_DOCSTRINGS
from orchestrator.errors import InputError

CACHED = type(functools.cache(len))
_SCALARS = {type(None), type(...), bool, int, float, complex, str}
_CALLING_FLAGS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS | inspect.CO_GENERATOR
# What Python and pydantic note on a class for themselves.
_BOOKKEEPING = re.compile(
    r"__(doc|dict|weakref|module|firstlineno|slotnames|signature|pydantic_(?!fields_|decor).*)__"
    r"|_abc_impl"
)


def is_importable(thing: Any) -> bool:
    """Whether another process finds this function or class by its name."""
    module = getattr(thing, "__module__", None)
    return module != "__main__" and is_named(thing)


def is_named(thing: Any) -> bool:
    found = sys.modules.get(getattr(thing, "__module__", None) or "")
    for part in getattr(thing, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is thing


class Contents:
    """Raises `InputError` for a value that cannot be pickled."""

    def __init__(self, function: Any, name: str) -> None:
        self.modules: set[str] = set()
        """Those that it imports or takes anything from. Some may be names within a module."""
        self.words: set[str] = set()
        """The names by which it could take things from them."""
        self.named: dict[str, Any] = {}
        """The global variables that it uses."""
        self.codes: list[CodeType] = []
        self._trail = [name]
        self._seen: dict[int, tuple[Any, bytes]] = {}
        self._docstrings: list[str | None] = []
        try:
            digest = self._digest(function)
        except Exception as error:
            *users, culprit = self._trail
            used = f', which "{users[-1]}" uses,' if users else ""
            raise InputError(
                f'"{culprit}"{used} cannot be sent to a worker: {error}. '
                "Create it inside the function."
            ) from None
        uses = [*(f".{word}" for word in self.words), *(f"import {name}" for name in self.modules)]
        if USES_DOCSTRINGS.search(" ".join(uses).encode()):
            digest = _hash(digest + ascii(sorted(filter(None, self._docstrings))).encode())
        self.fingerprint = digest.hex()

    def _digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in _SCALARS or (kind in (list, tuple) and set(map(type, value)) <= _SCALARS):
            return _hash(ascii(value).encode())
        if kind in (bytes, bytearray, pickle.PickleBuffer):
            return _hash(pickle.PickleBuffer(value).raw())
        if id(value) not in self._seen:
            # The value is held so that no other takes its id. The first entry ends a cycle.
            self._seen[id(value)] = (value, b"itself")
            parts = list(map(self._digest, self._parts(value)))
            parts = sorted(parts) if isinstance(value, set | frozenset) else parts
            self._seen[id(value)] = (value, _hash(b"".join([kind.__name__.encode(), *parts])))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> Iterator[Any]:
        torch = sys.modules.get("torch")
        if type(value) in (list, tuple, set, frozenset):
            yield from value
        elif type(value) is dict:
            yield from value.items()
        elif isinstance(value, ModuleType):
            self.modules.add(value.__name__)
            yield value.__name__
        elif isinstance(value, FunctionType | type | CACHED) and is_importable(value):
            self.modules.add(value.__module__)
            self.words.update(value.__qualname__.split("."))
            yield value.__module__.partition(".")[0], value.__qualname__
        elif isinstance(value, CACHED):
            yield value.__wrapped__
        elif isinstance(value, FunctionType):
            yield from self._of_function(value)
        elif isinstance(value, CodeType):
            yield from self._of_code(value)
        elif isinstance(value, type):
            yield from self._of_class(value)
        elif torch is not None and isinstance(value, torch.Tensor):
            # A tensor's pickle holds its address.
            flat = value.detach().cpu().to_dense().flatten().contiguous()
            yield str(value.dtype), tuple(value.shape), flat.view(torch.uint8).numpy()
        else:
            reducer = cloudpickle.Pickler.dispatch_table.get(type(value))
            reduced = reducer(value) if reducer else value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
            if isinstance(reduced, str):
                if getattr(value, "__module__", None) == "__main__":
                    raise TypeError("it is pickled by a name that only this program has")
                yield reduced
            else:
                yield from (list(each) if isinstance(each, Iterator) else each for each in reduced)

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        self.codes.append(code)
        self._docstrings.append(function.__doc__)
        yield code, function.__defaults__, function.__kwdefaults__, function.__annotations__
        yield vars(function)
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        yield from self._by_name({name: cell.cell_contents for name, cell in cells})
        yield from self._of_globals(function, list(_global_names(code)), function.__globals__)

    def _of_class(self, kind: type) -> Iterator[Any]:
        yield kind.__name__
        # Built-in types such as that of None have no name to be imported by.
        if kind.__module__ != "builtins":
            self._docstrings.append(kind.__doc__)
            yield type(kind), kind.__bases__
            own = {n: v for n, v in vars(kind).items() if not _BOOKKEEPING.fullmatch(n)}
            yield from self._by_name(own, f"{kind.__name__}.")
            yield from self._of_globals(
                kind, [], getattr(sys.modules.get(kind.__module__), "__dict__", {})
            )

    def _of_globals(self, owner: Any, names: list[str], scope: Mapping[str, Any]) -> Iterator[Any]:
        written = [
            text for text in getattr(owner, "__annotations__", {}).values() if type(text) is str
        ]
        names = [*names, *re.findall(r"\w+", " ".join(written))]
        used = {name: scope[name] for name in names if name in scope and name != "__file__"}
        if scope.get("__name__") == "__main__":
            self.named |= used
        yield from self._by_name(used)

    def _by_name(self, values: Mapping[str, Any], prefix: str = "") -> Iterator[Any]:
        for name, value in values.items():
            self._trail.append(prefix + name)
            yield name, value
            self._trail.pop()

    def _of_code(self, code: CodeType) -> Iterator[Any]:
        self.words.update(code.co_names)
        counts = (code.co_posonlyargcount, code.co_argcount, code.co_kwonlyargcount)
        yield counts, code.co_varnames, code.co_flags & _CALLING_FLAGS, code.co_exceptiontable
        module = ""
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                self.modules.add(module := step.argval)
            elif step.opname == "IMPORT_FROM":
                self.modules.add(f"{module}.{step.argval}")
            if step.opcode in dis.hasconst:
                yield step.opname, code.co_consts[step.arg or 0]
            else:
                yield step.opname, step.argrepr or step.arg


def _global_names(code: CodeType) -> Iterator[str]:
    for step in dis.get_instructions(code):
        if step.opname in ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME"):
            yield step.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _hash(content: bytes | memoryview) -> bytes:
    return hashlib.blake2b(content, digest_size=16).digest()

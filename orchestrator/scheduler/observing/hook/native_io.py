"""Makes the libraries that open files in C, C++ or Rust tell of it, as Python's own `open` does."""

# ruff: noqa: PTH110, PTH112, PTH118, PTH207

from __future__ import annotations

import functools
import glob
import os
import re
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType
from typing import Any

_FORMATS = ("csv", "parquet", "ipc", "json", "ndjson")
_POLARS = {
    "read": (0, "r"),
    "scan": (0, "r"),
    "DataFrame.write": (1, "w"),
    "LazyFrame.sink": (1, "w"),
}

OPENERS = {
    "cv2": {"imread": (0, "r"), "imwrite": (0, "w")},
    "duckdb": {"connect": (0, "r+"), **{f"read_{kind}": (0, "r") for kind in _FORMATS}},
    "faiss": {"read_index": (0, "r"), "read_index_binary": (0, "r"), "write_index": (1, "w")},
    "h5py": {"File.__init__": (1, "")},
    "lightgbm": {
        "Booster.__init__": (3, "r"),
        "Booster.predict": (1, "r"),
        "Booster.save_model": (1, "w"),
        "Dataset.__init__": (1, "r"),
    },
    "netCDF4": {"Dataset.__init__": (1, "")},
    "onnxruntime": {"InferenceSession.__init__": (1, "r")},
    "pandas": {"DataFrame.to_parquet": (1, "w")},
    "polars": {f"{verb}_{kind}": use for verb, use in _POLARS.items() for kind in _FORMATS},
    "pyarrow": {"memory_map": (0, "")},
    "pyarrow.csv": {"read_csv": (0, "r"), "open_csv": (0, "r"), "write_csv": (1, "w")},
    "pyarrow.dataset": {"dataset": (0, "r")},
    "pyarrow.feather": {"read_table": (0, "r"), "write_feather": (1, "w")},
    "pyarrow.json": {"read_json": (0, "r")},
    "pyarrow.parquet": {
        "ParquetDataset.__init__": (1, "r"),
        "ParquetFile.__init__": (1, "r"),
        "ParquetWriter.__init__": (1, "w"),
    },
    "safetensors": {"safe_open.__init__": (1, "r"), "serialize_file": (1, "w")},
    "sentencepiece": {"SentencePieceProcessor.LoadFromFile": (1, "r")},
    "soundfile": {"SoundFile.__init__": (1, "")},
    "tables": {"open_file": (0, "")},
    "tokenizers": {"Tokenizer.from_file": (0, "r"), "Tokenizer.save": (1, "w")},
    "torch.jit._serialization": {"load": (0, "r"), "save": (1, "w")},
    "torch.serialization": {"_open_zipfile_writer": (0, "w")},
    "torchvision.io.image": {"read_file": (0, "r")},
    "xgboost": {
        "Booster.load_model": (1, "r"),
        "Booster.save_model": (1, "w"),
        "DMatrix.__init__": (1, "r"),
    },
}
"""By module, the functions that take a path: its position among the arguments, and the mode.

An empty mode is the argument after the path.
"""

_PATH_KEYWORDS = (
    *("source", "path", "path_or_paths", "file", "filename", "name", "where", "dest", "f"),
    *("input_file", "output_file", "data", "database", "fname", "model_file", "path_or_bytes"),
)
_FLAGS = {"r": os.O_RDONLY, "r+": os.O_RDWR, "a": os.O_RDWR}
_REPLACING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


def patch(module: Any) -> None:
    for dotted, (position, mode) in OPENERS[module.__name__].items():
        class_name, _, name = dotted.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        original = getattr(owner, name, None) if owner else None
        # Versions differ in what they have, and OpenCV is imported twice under one name.
        if original is not None and not isinstance(original, _BuiltIn):
            wrapper = _announcing(original, position, mode)
            # Pickle wants to find a function in the module that it names.
            home = sys.modules.get(getattr(original, "__module__", None) or "")
            if getattr(home, name, None) is original:
                setattr(home, name, wrapper)
            else:
                wrapper.__module__ = module.__name__
            setattr(owner, name, wrapper)


def _announcing(original: Any, position: int, fixed_mode: str) -> Any:
    def announce(*arguments: Any, **options: Any) -> Any:
        by_keyword = (options[name] for name in _PATH_KEYWORDS if name in options)
        source, following, *_ = *arguments[position:], *by_keyword, None, None
        mode = fixed_mode or str(options.get("mode") or following or "r").replace("b", "")
        for file in _files(source, is_read=mode == "r"):
            sys.audit("open", file, mode, _FLAGS.get(mode, _REPLACING))
        # A class of an extension does its work in `__new__`.
        return None if original is object.__init__ else original(*arguments, **options)

    wrapper: Any = _BuiltIn(announce) if isinstance(original, BuiltinFunctionType) else announce
    # TorchScript would compile the original's source with our globals.
    wrapper.__prepare_scriptable__ = lambda: original
    return functools.update_wrapper(wrapper, original)


class _BuiltIn:
    """Like a built-in function, it gets no `self` as a class's attribute, and pickles by name."""

    __qualname__: str

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        return self._function(*arguments, **options)

    def __reduce__(self) -> str:
        return self.__qualname__


def local_path(source: Any) -> str:
    """Without the `file:` and the options that SQLite, XGBoost and others take with a path."""
    text = os.fsdecode(source)
    if text.startswith("file:"):
        from urllib.parse import unquote, urlsplit

        return unquote(urlsplit(text).path)
    return re.sub(r"\?\w+=[^/]*$", "", text)


def _files(source: Any, is_read: bool) -> Iterator[str]:
    """What is read may be a list, a folder or a glob."""
    for each in source if isinstance(source, list) else [source]:
        if not isinstance(each, (str, os.PathLike)):
            continue
        path = os.path.expanduser(local_path(each))  # noqa: PTH111
        if "://" in path:
            continue
        if is_read and os.path.isdir(path):
            yield from glob.glob(os.path.join(glob.escape(path), "**"), recursive=True)
        elif is_read and not os.path.exists(path):
            yield from glob.glob(path, recursive=True)
        else:
            yield path

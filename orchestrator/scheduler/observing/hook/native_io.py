"""Makes the libraries that open files in C, C++ or Rust tell of it, as Python's own `open` does."""

# ruff: noqa: PTH110, PTH112, PTH118, PTH207

from __future__ import annotations

import functools
import glob
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

_FORMATS = ("csv", "parquet", "ipc", "json", "ndjson")
_POLARS_MODES = {"read": "r", "scan": "r", "DataFrame.write": "w", "LazyFrame.sink": "w"}

OPENERS = {
    "cv2": {"imread": "r", "imwrite": "w"},
    "h5py": {"File.__init__": ""},
    "pandas": {"DataFrame.to_parquet": "w"},
    "polars": {f"{verb}_{kind}": mode for verb, mode in _POLARS_MODES.items() for kind in _FORMATS},
    "pyarrow": {"memory_map": ""},
    "pyarrow.csv": {"read_csv": "r", "open_csv": "r", "write_csv": "w"},
    "pyarrow.dataset": {"dataset": "r"},
    "pyarrow.feather": {"read_table": "r", "write_feather": "w"},
    "pyarrow.json": {"read_json": "r"},
    "pyarrow.parquet": {
        "ParquetDataset.__init__": "r",
        "ParquetFile.__init__": "r",
        "ParquetWriter.__init__": "w",
    },
    "safetensors": {"safe_open.__init__": "r", "serialize_file": "w"},
    "soundfile": {"SoundFile.__init__": ""},
    "tables": {"open_file": ""},
    "torch.jit._serialization": {"load": "r", "save": "w"},
    "torch.serialization": {"_open_zipfile_writer": "w"},
    "torchvision.io.image": {"read_file": "r"},
}
"""By module, the functions that take a path, and their modes. Empty: it is their next argument."""

_PATH_KEYWORDS = (
    "source",
    "path",
    "path_or_paths",
    "file",
    "filename",
    "name",
    "where",
    "dest",
    "f",
)
_FLAGS = {"r": os.O_RDONLY, "r+": os.O_RDWR, "a": os.O_RDWR}
_REPLACING = os.O_WRONLY | os.O_CREAT | os.O_TRUNC


def patch(module: Any) -> None:
    for dotted, mode in OPENERS[module.__name__].items():
        class_name, _, name = dotted.rpartition(".")
        owner = getattr(module, class_name, None) if class_name else module
        # Versions differ in what they have.
        if owner is not None and hasattr(owner, name):
            original = getattr(owner, name)
            wrapper = _announcing(original, mode)
            # Pickle wants to find a function in the module that it names.
            home = sys.modules.get(getattr(original, "__module__", None) or "")
            if getattr(home, name, None) is original:
                setattr(home, name, wrapper)
            else:
                wrapper.__module__ = module.__name__
            setattr(owner, name, wrapper)


def _announcing(original: Any, fixed_mode: str) -> Callable[..., Any]:
    @functools.wraps(original)
    def announce(*arguments: Any, **options: Any) -> Any:
        given = [*arguments, *map(options.get, _PATH_KEYWORDS), options.get("mode")]
        texts = [each for each in given if isinstance(each, (str, os.PathLike, list))]
        if texts:
            mode = fixed_mode or (str(texts[1]).replace("b", "") if texts[1:] else "r")
            for file in _files(texts[0], is_read=mode == "r"):
                sys.audit("open", file, mode, _FLAGS.get(mode, _REPLACING))
        # A class of an extension does its work in `__new__`.
        return None if original is object.__init__ else original(*arguments, **options)

    return announce


def _files(source: Any, is_read: bool) -> Iterator[str]:
    """What is read may be a list, a folder or a glob."""
    for each in source if isinstance(source, list) else [source]:
        if not isinstance(each, (str, os.PathLike)) or "://" in str(each):
            continue
        path = os.path.expanduser(os.fsdecode(each))  # noqa: PTH111
        if is_read and os.path.isdir(path):
            yield from glob.glob(os.path.join(glob.escape(path), "**"), recursive=True)
        elif is_read and not os.path.exists(path):
            yield from glob.glob(path, recursive=True)
        else:
            yield path

"""Brings a trial the earlier results that it needs, from the store to its node."""

from __future__ import annotations

import os
import pickle
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from orchestrator.errors import OrchError
from orchestrator.scheduler.folders.mirror import Items, items_in
from orchestrator.scheduler.messages import InputSpec
from orchestrator.store.artifacts.checkpoints import read_state
from orchestrator.store.artifacts.folder_contents import folder_contents
from orchestrator.store.files import Files, FolderFiles, inside
from orchestrator.trial import Input


class InputFetcher:
    """Trials get copies of folders, so that none can change a stored one.

    The next trial gets the same copy if it needs the same folder and nothing in it has changed.
    """

    def __init__(self, files: Files, scratch: Path) -> None:
        self.files = files
        self._scratch = scratch
        self._copies: dict[str, tuple[str, Items]] = {}

    def inputs(self, specs: Mapping[str, InputSpec]) -> dict[str, Input]:
        return {name: _StoredInput(name, spec, self) for name, spec in specs.items()}

    def copy(self, name: str, folder: str) -> Path:
        local = self._scratch / name
        if self._copies.get(name) != (folder, items_in(local)):
            self._copies.pop(name, None)
            shutil.rmtree(local, ignore_errors=True)
            self._fetch(folder, local)
            self._copies[name] = (folder, items_in(local))
        return local

    def _fetch(self, folder: str, local: Path) -> None:
        entries = self.files.walk(folder)
        if not entries:
            raise OrchError(f"{self.files.url}/{folder} is gone or holds no file")
        for name, stored in folder_contents(self.files, folder).items():
            if stored is None:
                continue
            path = local / inside(name)
            path.parent.mkdir(parents=True, exist_ok=True)
            with self.files.open(stored.name) as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy, 8 << 20)
            # Scripts often take the newest checkpoint.
            modified = entries[stored.name.removeprefix(f"{folder}/")].modified
            os.utime(path, (modified, modified))
            if isinstance(self.files, FolderFiles):
                path.chmod((self.files.root / stored.name).stat().st_mode | stat.S_IWUSR)
        if isinstance(self.files, FolderFiles):
            top = self.files.root / inside(folder)
            for parent, _, _ in os.walk(top):
                (local / Path(parent).relative_to(top)).mkdir(exist_ok=True)


class _StoredInput(Input):
    """Fetches the folder and the model only if the trial asks for them."""

    def __init__(self, name: str, spec: InputSpec, fetcher: InputFetcher) -> None:
        super().__init__(params=spec.params, metrics=spec.metrics, seed=spec.seed)
        self._name, self._spec, self._fetcher = name, spec, fetcher
        self._copy: Path | None = None

    @property
    def dir(self) -> Path:
        if self._spec.folder is None:
            raise OrchError(
                f"{self._name}.dir: the trial of {self._spec.grid} left no files in its folder. "
                "Have it write to {dir} or trial.dir, or give it `workdir: trial`."
            )
        if self._copy is None:
            self._copy = self._fetcher.copy(self._name, self._spec.folder)
        return self._copy

    def kept(self) -> Any:
        files, model = self._fetcher.files, self._spec.model
        if model is None:
            raise OrchError(
                f"{self._name}.kept(): the trial of {self._spec.grid} kept no model. Have it call "
                "trial.keep, and submit it with `keep_models: true` and `--rerun all`."
            )
        pickled = read_state(files, model)
        if pickled is None:
            raise OrchError(
                f"{files.url}/{model.name} is damaged. Move it away, and run its trial again."
            )
        return pickle.loads(pickled)

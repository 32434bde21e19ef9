"""A trial's own folder during one attempt: in the store itself, or local and sent there."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from orchestrator.scheduler.folders.mirror import Items, Mirror, items_in, without_logs
from orchestrator.scheduler.folders.open_files import holds_something
from orchestrator.scheduler.messages import Assignment
from orchestrator.store.artifacts.checkpoints import State
from orchestrator.store.artifacts.folders import (
    OPEN,
    Marker,
    folder_name,
    history_name,
    marker_files,
    read_marker,
    write_marker,
)
from orchestrator.store.files import Files, FolderFiles, patiently
from orchestrator.threads import in_background

OWNER_SECONDS = 5
"""How often an attempt that works in the store looks whether a later one has taken over."""
QUIET_PATIENCE = 30
_LINK = "trial-folder"


class TrialFolder:
    def __init__(
        self,
        files: Files,
        assignment: Assignment,
        grid: str,
        scratch: Path,
        every: float,
        stop: threading.Event,
        warn: Callable[[str], None],
    ) -> None:
        """Goes on in the assignment's folder if that is still open. Sets `stop` if it is lost."""
        attempt, earlier = assignment.checkpoint, assignment.folder
        self._files = patiently(files)
        self._marker = earlier and read_marker(self._files, earlier)
        self.state = earlier if earlier and self._marker else attempt._replace(folder=OPEN)
        name = folder_name(self.state.trial, self.state.attempt)
        self._mirror = None
        if isinstance(files, FolderFiles):
            self.path, self.history = files.root / name, files.root / history_name(self.state)
            self.path.mkdir(parents=True, exist_ok=True)
        else:
            # The same path at each attempt, since checkpoints often hold paths.
            home = Path(tempfile.gettempdir()).resolve() / f"orch-{Path(name).name}"
            self.path, self.history = home / "files", home / "history"
            shutil.rmtree(home, ignore_errors=True)
            home.mkdir(mode=0o700)
            self.path.mkdir()
            (scratch / _LINK).unlink(missing_ok=True)
            (scratch / _LINK).symlink_to(home)
            self._mirror = Mirror(self._files, name, self.path)
        self._grid, self._attempt = grid, attempt.attempt
        self._stop, self._warn = stop, warn
        self._history_sent = 0
        self._lost = False
        self._take_over()
        self._at_start = without_logs(items_in(self.path))
        self._sending = threading.Lock()
        self._tending = contextlib.ExitStack()
        self._tending.enter_context(in_background(lambda closed: self._tend(every, closed)))

    @property
    def changed(self) -> bool:
        """Whether this attempt has written more than logs."""
        return without_logs(items_in(self.path)) != self._at_start

    def send(self, *, at_rest: bool) -> None:
        with self._sending:
            if self._mirror is None or not (self._marker or holds_something(self.path)):
                return
            if self._is_ours():
                self._mirror.send(self._commit, at_rest=at_rest)

    def close(self) -> State | None:
        """None for a folder that stayed empty, and so is gone. `OSError`: it could not be sent."""
        self._tending.close()
        try:
            self.send(at_rest=True)
        except (OSError, ValueError) as error:
            raise OSError(
                f"the trial's folder could not be sent, and is still in {self._spared()}: {error}"
            ) from None
        used = holds_something(self.path)
        if self._mirror is not None:
            shutil.rmtree(self.path.parent, ignore_errors=True)
        if not used and self._marker and self._is_ours():
            with contextlib.suppress(OSError):
                self.path.rmdir()
            for name in marker_files(self.state):
                self._files.delete(name)
        return self.state if used else None

    def _spared(self) -> Path:
        """Moves the local copy to where neither the next attempt nor a death clears it away."""
        home = self.path.parent
        with contextlib.suppress(OSError):
            home = home.rename(f"{home}-unsent-{self._attempt}")
        return home / self.path.name

    def _take_over(self) -> None:
        earlier = self._marker
        if self._mirror is None:
            self._mark(None)
        elif earlier is not None:
            self._mark(earlier.items)
            self._mirror.fetch(earlier.items)
            self.history.write_bytes(self._files.read(history_name(self.state)) or b"")
        if not holds_something(self.path):
            self.history.unlink(missing_ok=True)

    def _mark(self, items: Items | None) -> None:
        marker = Marker(self._grid, self._attempt, items)
        if marker != self._marker:
            write_marker(self._files, self.state, marker)
            self._marker = marker

    def _commit(self, items: Items) -> None:
        if self.history.exists() and self.history.stat().st_size != self._history_sent:
            history = self.history.read_bytes()
            self._files.write(history_name(self.state), history)
            self._history_sent = len(history)
        self._mark(items)

    def _is_ours(self) -> bool:
        """A worker that was cut off from its cluster may live on, and still reach the store."""
        if self._marker is not None and not self._lost:
            marker = read_marker(self._files, self.state)
            if marker is None or marker.attempt > self._attempt:
                self._lost = True
                self._stop.set()
        return not self._lost

    def _tend(self, every: float, closed: threading.Event) -> None:
        while not closed.wait(every if self._mirror else OWNER_SECONDS):
            try:
                if self._mirror is None:
                    self._is_ours()
                else:
                    self._mirror.wait_until_quiet(min(every, QUIET_PATIENCE), closed)
                    self.send(at_rest=False)
            except (OSError, ValueError) as error:
                self._warn(f"a trial's folder could not be sent, and the trial goes on: {error}")


def drop_local_copy(scratch: Path) -> None:
    """Frees the disk of a dead worker's node. `scratch` is that worker's folder."""
    if (scratch / _LINK).is_symlink():
        shutil.rmtree((scratch / _LINK).readlink(), ignore_errors=True)

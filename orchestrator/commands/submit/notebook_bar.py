"""A submit's progress in Jupyter: plain HTML that is updated in place, and needs no widgets."""

from __future__ import annotations

import html
import logging
import sys
import time
import warnings

SECONDS_BETWEEN = 0.5


def in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def quiet_about_widgets() -> None:
    """Importing Ray in a notebook asks twice for ipywidgets, which this bar does without."""
    if in_notebook():
        warnings.filterwarnings("ignore", "IProgress not found")
        logging.getLogger("ray.widgets.util").setLevel(logging.WARNING)


class NotebookBar:
    def __init__(self) -> None:
        self._shown_at = 0.0
        display = sys.modules["IPython"].display.display
        self._handle = display({"text/plain": "starting…"}, raw=True, display_id=True)

    def update(self, total: int, completed: int, line: str) -> None:
        if time.monotonic() >= self._shown_at + SECONDS_BETWEEN:
            self._shown_at = time.monotonic()
            bar = f'<progress max="{total}" value="{completed}" style="width: 16em"></progress>'
            shown = {"text/plain": line, "text/html": f"{bar} {html.escape(line)}"}
            self._handle.update(shown, raw=True)

    def close(self) -> None:
        """The submit's last line takes the bar's place, as on a terminal."""
        self._handle.update({"text/plain": "", "text/html": ""}, raw=True)

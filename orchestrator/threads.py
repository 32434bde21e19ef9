"""Work that goes on in a thread of its own for as long as a `with` block runs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress


@contextmanager
def in_background(work: Callable[[threading.Event], object]) -> Iterator[None]:
    """`work` gets an event that is set when the block ends. The block then waits for it."""
    ended = threading.Event()
    thread = threading.Thread(target=work, args=[ended], daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()


def repeating(
    call: Callable[[], object], seconds: float, *ignoring: type[Exception]
) -> AbstractContextManager[None]:
    """Makes the call in the background, after each pause of that length, despite these errors."""

    def repeat(ended: threading.Event) -> None:
        while not ended.wait(seconds):
            with suppress(*ignoring):
                call()

    return in_background(repeat)

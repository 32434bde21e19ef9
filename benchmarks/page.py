"""How long a reader waits for a report to become usable in Chromium."""

import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.browser import drawn_plot, launch


def seconds_until_usable(path: Path) -> float:
    """From opening the file until its controls work and its first figure is drawn.

    The browser's own start is not counted.
    """
    with sync_playwright() as playwright:
        page = launch(playwright).new_page(offline=True)
        start = time.perf_counter()
        page.goto(path.resolve().as_uri())
        page.wait_for_selector("body.ready")
        if page.locator("#view-1 .plot").count():
            drawn_plot(page)
        return time.perf_counter() - start

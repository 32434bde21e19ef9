"""Real Chromium for tests of the report. Import both fixtures: `browser` and `open_report`."""

import shutil

import pytest
from playwright.sync_api import sync_playwright

FLAGS = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def launch(playwright):
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        raise RuntimeError("chromium is not on PATH; install it, as in `apt install chromium`")
    return playwright.chromium.launch(executable_path=executable, args=FLAGS)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def open_report(browser):
    """Opens a report offline. The test fails on any console error, dialog or request."""
    contexts, problems = [], []

    def open_page(path, fragment="", **device):
        device = device or {"viewport": {"width": 1366, "height": 900}}
        contexts.append(browser.new_context(offline=True, **device))
        page = contexts[-1].new_page()
        address = path.resolve().as_uri()

        def note_request(request):
            if request.url.split("#")[0] != address and not request.url.startswith(
                ("blob:", "data:")
            ):
                problems.append(request.url)

        page.on("request", note_request)
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        page.on("pageerror", lambda error: problems.append(str(error)))
        page.on("dialog", lambda dialog: (problems.append(dialog.message), dialog.dismiss()))
        page.goto(address + fragment)
        page.wait_for_selector("body.ready")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert problems == []


def drawn_plot(page, number=1):
    """Scrolls to a view's figure, and returns it once it is drawn."""
    page.locator(f"#view-{number} .plot").scroll_into_view_if_needed()
    plot = page.locator(f"#view-{number} .plot.drawn")
    plot.wait_for()
    return plot

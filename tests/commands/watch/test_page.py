"""`orch watch` in real Chromium, beside a real submit."""

import re
import signal
import socket
import urllib.error
import urllib.request

import psutil
import pytest

from tests.browser import browser  # noqa: F401
from tests.lab import PATIENCE, wait_for

WORKLOAD = """
    import os, time

    def train(trial, lr: float):
        step, loss = 0, 1.0
        while not os.path.exists("finish"):
            diverging = lr > 1 and os.path.exists("diverge")
            loss = loss * 1e30 if diverging else 1 / (1 + lr * step / 100)
            trial.log(step=step, loss=loss, speed=lr)
            print(f"<b>step</b> {step}")
            step += 1
            time.sleep(0.1)
"""
CURVES = """() => (document.querySelector("#unfinished .plot.drawn")?.data ?? [])
    .filter((trace) => trace.hovertemplate)
    .map((trace) => [trace.name, trace.x.at(-1), trace.hovertemplate, trace.visible])"""


def start_watching(lab, *words):
    server = lab.start("watch", *words)
    line = server.stdout.readline()
    assert line, server.stderr.read()
    return server, re.search(r"http://\S+", line)[0]


def curves(page):
    return {name: rest for name, *rest in page.evaluate(CURVES)}


def stored(lab):
    return {file: file.stat().st_mtime_ns for file in (lab.folder / "results").rglob("*")}


@pytest.fixture
def page(browser):  # noqa: F811
    page, problems = browser.new_page(viewport={"width": 1366, "height": 900}), []
    page.set_default_timeout(PATIENCE * 1000)
    page.on("pageerror", lambda error: problems.append(str(error)))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or problems.append(r.url))
    yield page
    page.close()
    assert problems == []


@pytest.mark.slow
def test_a_diverging_trial_is_seen_and_cancelled_and_a_value_added_while_the_run_goes_on(
    cluster_lab, page
):
    lab = cluster_lab
    lab.write("w.py", WORKLOAD)
    lab.write("g.yaml", "workload: w.py:train\naxes: {lr: [0.1, 3.0]}\ngrace: 1s")
    submit = lab.start("submit", "g.yaml")
    wait_for(lambda: list(lab.folder.glob("results/grids/*.json")))
    server, address = start_watching(lab, "--port", 0)
    page.goto(address)
    page.evaluate("window.loadedOnce = true")

    wait_for(lambda: set(curves(page)) == {"0.1", "3"})
    first = curves(page)["0.1"][0]
    wait_for(lambda: curves(page).get("0.1", [0])[0] > first)
    page.locator("#trials summary", has_text="<b>step</b>").first.wait_for()

    lab.write("diverge", "")
    page.locator("#unfinished .plot", has_text="lr = 3, seed = 0: infinite from step").wait_for()
    row = page.locator("#trials tr[data-trial]", has_text="Infinity")
    trial = row.locator("code").inner_text()

    # The reader's choices, which must outlast all that follows.
    page.select_option("#unfinished select[name=metric]", "speed")
    page.locator("#unfinished h2", has_text="speed").wait_for()
    page.locator("#unfinished .plot.drawn .legend .traces", has_text="0.1").click()
    wait_for(lambda: "unfinished.hide=0.1" in page.evaluate("location.hash"))
    page.evaluate("""Plotly.relayout(document.querySelector("#unfinished .plot"),
        {"xaxis.range": [2, 9]})""")
    page.locator(f"#trials details[data-name^='{trial}'] summary").click()
    page.evaluate("scrollTo(0, 0); document.getElementById('unfinished').scrollIntoView()")
    place = "document.getElementById('unfinished').getBoundingClientRect().top"
    top = page.evaluate(place)

    lab.orch("cancel", "--trial", trial)
    page.locator(f"#trials tr[data-trial^='{trial}']", has_text="cancelled").wait_for()
    lab.edit("g.yaml", "3.0]", "3.0, 0.01]")
    lab.orch("submit", "g.yaml", "--extend")
    seen = wait_for(lambda: "0.01" in (now := curves(page)) and now)
    assert "cancelled" in seen["3"][1] and "running" in seen["0.01"][1]
    assert (seen["0.1"][2], seen["3"][2]) == ("legendonly", True)
    assert page.input_value("#unfinished select[name=metric]") == "speed"
    assert page.evaluate('document.querySelector("#unfinished .plot").layout.xaxis.range') == [2, 9]
    assert page.evaluate(place) == pytest.approx(top, abs=1)
    assert page.locator(f"#trials details[data-name^='{trial}'] pre").is_visible()
    assert submit.poll() is None

    lab.write("finish", "")
    lab.finish(submit)
    page.locator("#progress", has_text="The run has ended.").wait_for()
    page.locator("#progress", has_text=re.compile("2 done.*1 cancelled")).wait_for()
    page.locator("header", has_text="3 cells").wait_for()
    page.locator("#view-1").wait_for()
    assert page.evaluate("window.loadedOnce")
    server.terminate()
    lab.finish(server)
    page.locator("#offline", has_text="does not answer").wait_for()


STEERED = """
    import copy, os, time

    class Weights:
        def __deepcopy__(self, memo):
            return {}["first cause"]

    def load():
        nested = Weights()
        for _ in range(20):
            nested = [nested]
        try:
            copy.deepcopy(nested)
        except KeyError as error:
            raise RuntimeError("could not load") from error

    def train(trial, lr: int):
        step = 0
        while not os.path.exists(f"finish{lr}"):
            if lr == 3:
                load()
            loss = 1e6 if os.path.exists("diverge") else lr + 1 / (1 + step)
            trial.log(step=step, loss=loss, n=1)
            print(f"step {step}")
            step += 1
            time.sleep(0.1)
"""
PLOT = 'document.querySelector("#unfinished .plot")'


def wait_for_update(page):
    before = page.evaluate("versions.live")
    wait_for(lambda: page.evaluate("versions.live") > before)


def drag_across_plot(page):
    box = page.locator("#unfinished .nsewdrag").bounding_box()
    page.mouse.move(box["x"] + 100, box["y"] + 50)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 250, steps=4)
    page.mouse.up()


def point_at_start_of_curve(page, plot):
    """An update may move a curve's end away from the pointer, but its start stays in place."""
    plot.scroll_into_view_if_needed()
    x, y = page.evaluate(f"""() => {{
        const line = {PLOT}.querySelector(".scatterlayer .js-line");
        const start = line.getPointAtLength(0).matrixTransform(line.getScreenCTM());
        return [start.x, start.y];
    }}""")
    # The start lies on the edge of the area that answers the pointer.
    page.mouse.move(x + 3, y)


def check_that_updates_leave_the_reader_alone(lab, page):
    plot = page.locator("#unfinished .plot")
    drag_across_plot(page)
    wait_for(lambda: page.evaluate(f"{PLOT}.layout.yaxis.autorange") is False)
    zoom = page.evaluate(f"{PLOT}.layout.yaxis.range")
    plot.locator("[data-title=Pan]").click()
    page.focus("#unfinished select[name=metric]")
    page.evaluate("""window.touched = [];
        new MutationObserver((changes) => touched.push(...changes)).observe(
            document.activeElement, {subtree: true, childList: true, attributes: true})""")
    lab.write("diverge", "")
    wait_for(lambda: page.evaluate(f"{PLOT}.data.some((trace) => trace.y.includes(1e6))"))
    (lab.folder / "diverge").unlink()
    assert page.evaluate("[document.activeElement.name, touched.length]") == ["metric", 0]
    kept = f"(({{dragmode, yaxis}}) => [dragmode, yaxis.type, yaxis.range])({PLOT}._fullLayout)"
    assert page.evaluate(kept) == ["pan", "linear", pytest.approx(zoom)]
    plot.locator("[data-title='Reset axes']").click()
    wait_for(lambda: page.evaluate(f"{PLOT}.layout.yaxis.range")[1] > 1e5)
    page.check("#log-scale")
    wait_for_update(page)
    assert page.evaluate(f"{PLOT}.layout.yaxis.type") == "log"
    assert page.evaluate(f"{PLOT}.layout.yaxis.range")[1] > 5

    point_at_start_of_curve(page, plot)
    page.locator(".hovertext").wait_for()
    wait_for_update(page)
    page.locator(".hovertext").wait_for()

    row = page.locator("#trials tbody", has_text="lr=1")
    row.locator("summary").click()
    row.locator("pre").select_text()
    selected, step = page.evaluate("String(getSelection())"), row.locator("td").nth(3)
    before = step.inner_text()
    wait_for(lambda: step.inner_text() != before)
    assert "step" in selected and page.evaluate("String(getSelection())") == selected
    page.evaluate("getSelection().removeAllRanges()")
    wait_for(lambda: row.locator("pre").inner_text().strip() != selected.strip())


@pytest.mark.slow
def test_the_page_is_updated_in_place_and_follows_the_run_to_its_end(cluster_lab, page):
    lab = cluster_lab
    lab.write("w.py", STEERED)
    lab.write("g.yaml", "workload: w.py:train\naxes: {lr: [3, 1, 2]}\nretries: 0")
    submit = lab.start("submit", "g.yaml")
    wait_for(lambda: list(lab.folder.glob("results/grids/*.json")))
    server, address = start_watching(lab, "--port", 0)
    page.goto(address)
    wait_for(lambda: {"1", "2"} <= set(curves(page)))
    assert "The time left is not known yet" in page.inner_text("#progress")
    check_that_updates_leave_the_reader_alone(lab, page)

    failed = page.locator("#trials tbody", has_text="lr=3").locator("pre").text_content()
    assert "KeyError: 'first cause'" in failed and "RuntimeError: could not load" in failed
    assert "in __deepcopy__" in failed and "in load" in failed and "copy.py" not in failed

    colour = f"{PLOT}.data.find((trace) => trace.name === '1').line.color"
    red, green, blue = bytes.fromhex(page.evaluate(colour)[1:])
    page.evaluate(f"window.firstPlot = {PLOT}")
    row = page.locator("#trials tbody", has_text="lr=1")
    row.locator("summary").focus()
    lab.write("finish1", "")
    wait_for(lambda: "done, trial" in curves(page)["1"][1])
    assert page.evaluate(colour).startswith(f"rgba({red},{green},{blue},")
    assert "done" in row.inner_text() and row.locator("pre").is_visible()
    assert page.evaluate("document.activeElement.tagName") == "SUMMARY"
    assert "cells done" not in page.inner_text("header")

    lab.write("finish2", "")
    lab.finish(submit, code=1)
    page.locator("#progress", has_text="The run has ended.").wait_for()
    page.locator("#view-1").wait_for()
    assert page.evaluate(f"firstPlot === {PLOT}")

    lab.edit("g.yaml", "[3, 1, 2]}", "[3, 1, 2]}\nselect: {min: loss}")
    lab.orch("submit", "g.yaml", code=1)
    wait_for(lambda: page.input_value("#rule") == "min:loss")

    server.send_signal(signal.SIGSTOP)
    page.locator("#offline", has_text="Not updated since").wait_for()
    server.send_signal(signal.SIGCONT)
    page.locator("#offline").wait_for(state="hidden")


@pytest.mark.slow
def test_the_server_is_private_changes_nothing_and_says_that_a_run_died(cluster_lab):
    lab = cluster_lab
    lab.write("w.py", WORKLOAD)
    lab.write("g.yaml", "workload: w.py:train\naxes: {lr: [0.1]}")
    submit = lab.start("submit", "g.yaml")
    wait_for(lambda: list(lab.folder.glob("results/live/*")))
    submit.kill()
    submit.wait()
    before = stored(lab)

    server, address = start_watching(lab, "--port", 0)
    [listener] = psutil.Process(server.pid).net_connections()
    assert listener.laddr.ip == "127.0.0.1"
    fetch = urllib.request.build_opener(urllib.request.ProxyHandler({})).open
    text = fetch(address).read().decode()
    assert "The run has died" in text and "&lt;b&gt;step&lt;/b&gt;" in text
    assert "stopped, trial" in text
    update = address.replace("/?", "/update?")
    assert fetch(f"{update}&report=0&live=1").read() == b'{"versions": {"report": 0, "live": 1}}'
    for refused in (address.partition("?")[0], update[:-1], address + "%C3%A9"):
        with pytest.raises(urllib.error.HTTPError, match="403"):
            fetch(refused)
    with pytest.raises(urllib.error.HTTPError, match="405"):
        fetch(address, data=b"")
    assert stored(lab) == before

    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = lab.orch("watch", "--port", taken.getsockname()[1], code=2).stderr
    assert "Give --port another" in said

    lab.orch("report")
    assert "during training, in unfinished trials" in (lab.folder / "g.html").read_text()

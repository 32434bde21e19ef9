"""`orch watch` in real Chromium, beside a real submit."""

import re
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
    .map((trace) => [trace.name, trace.x.length, trace.hovertemplate, trace.visible])"""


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

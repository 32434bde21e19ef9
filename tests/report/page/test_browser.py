from itertools import pairwise
from xml.etree import ElementTree

import pytest

from orchestrator.description import View
from orchestrator.report.page.assembly import build_report, render_page, write_report
from orchestrator.report.page.templates import render
from orchestrator.trial import Rule
from tests.browser import browser, drawn_plot, open_report  # noqa: F401
from tests.report import studies
from tests.report.studies import crossed
from tests.synthetic import build_results

HOSTILE = "</script><img src=x onerror=alert(1)><b>%{x}&amp;\"'{{7*7}}"
PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}

pytestmark = pytest.mark.slow


@pytest.fixture
def opened(open_report, tmp_path):  # noqa: F811
    def write_and_open(results, *fragment, **device):
        write_report(results, tmp_path / "report.html")
        return open_report(tmp_path / "report.html", *fragment, **device)

    return write_and_open


def hover_label(page, point):
    box = point.bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2)
    return page.locator(".hovertext").first.text_content()


def saved_svg(page, number=1):
    with page.expect_download() as download:
        page.click(f"#view-{number} button:text('Save as SVG')")
    return ElementTree.parse(download.value.path()).getroot()


def test_a_reader_can_hover_hide_a_curve_see_seeds_switch_metric_and_save(opened):
    page = opened(studies.sample_size())
    plot = drawn_plot(page)
    points = plot.locator(".scatterlayer .point")
    assert points.count() == 4 * 7
    label = hover_label(page, points.last)
    assert "target = 90, N = 1,280" in label
    assert "error 0.76" in label
    assert "n = 5, 359 test examples" in label

    plot.locator(".legendtoggle").last.click()
    points.nth(3 * 7).wait_for(state="detached")
    assert plot.locator(".js-fill").count() == 3
    page.check("#seeds")
    assert points.count() == 3 * 7 * (1 + 5)
    page.uncheck("#seeds")
    assert points.count() == 3 * 7

    page.select_option("#view-1 select[name=metric]", label="accuracy")
    assert drawn_plot(page).locator(".ytitle").text_content() == "accuracy"
    assert {"accuracy", "0 (in-distribution)", "1,280"} <= set(saved_svg(page).itertext())


def test_another_rule_changes_findings_and_figures_and_says_that_it_peeks(opened):
    page = opened(studies.algorithms())
    page.click("#findings summary >> visible=true")
    assert "coral against erm: the difference in accuracy is undecided" in page.inner_text(
        "#findings"
    )
    page.select_option("#rule", label="oracle_step (peeks at the target)")
    findings = page.inner_text("#findings")
    assert "coral against erm: accuracy is better in 4 of 4 settings" in findings
    assert "optimistic" in findings
    assert "selected by oracle_step (peeks at the target)" in saved_svg(page, 2).itertext()


def test_a_selector_and_a_findings_link_choose_the_slice(opened):
    rows = studies.crossed(
        lambda cell, noise: {"loss": cell["a"] * cell["c"] + noise / 100},
        a=[1, 2, 3],
        b=["p", "q"],
        c=[10, 20],
    )
    page = opened(build_results(rows, views=(View(x="a", color="b", facet=("b",), y="loss"),)))

    def first_mean():
        return round(drawn_plot(page).evaluate("plot => plot.data.find(t => t.name).y[0]"))

    assert first_mean() == 10
    page.select_option("#view-1 select[name='param.c']", label="20")
    assert first_mean() == 20
    page.click("#findings summary")
    page.locator("#findings details li", has_text="c = 10").first.locator("a").click()
    assert first_mean() == 10


def sliced(values=(10, 20), seeds=3):
    def measure(cell, noise):
        level = cell["a"] * cell["c"] + (cell["b"] == "q") * 9 + cell["d"] + noise / 100
        return {"loss": {1: level, 2: -level}, "size": level, "val": {1: 1, 2: 0}}

    rows = crossed(measure, seeds, a=[1, 2, 3], b="pq", c=values, d=[0, 1])
    view = View(x="a", color="b", facet=("d",), y="loss")
    return build_results(rows, views=(view,), select=Rule("val"))


def choices(page):
    drawn_plot(page)
    return page.evaluate("""() => ({
        selected: [...document.querySelectorAll("nav select, #view-1 select")].map(s => s.value),
        seeds: document.getElementById("seeds").checked,
        traces: document.querySelector("#view-1 .plot").data.map(t => [t.visible, t.y]),
    })""")


def hide_last_curve(page):
    drawn_plot(page).locator(".legendtoggle").last.click()
    page.wait_for_function("() => location.hash.includes('hide')")


def test_the_address_holds_the_readers_choices_through_a_reload_and_in_a_link(opened):
    page = opened(sliced())
    page.select_option("#rule", "last")
    page.select_option("#view-1 select[name=metric]", "size")
    page.select_option("#view-1 select[name='param.c']", "20")
    page.check("#seeds")
    hide_last_curve(page)
    chosen = choices(page)
    assert (chosen["selected"], chosen["seeds"]) == (["last", "size", "20"], True)
    page.reload()
    assert choices(page) == chosen
    # A later report has more values, and the link still means the same ones.
    later = choices(opened(sliced((5, 10, 20)), "#" + page.url.split("#")[1]))
    assert later["selected"] == chosen["selected"]
    assert [shown for shown, _ in later["traces"]] == [shown for shown, _ in chosen["traces"]]


def test_open_tables_and_hidden_curves_outlast_a_selector_and_new_results(opened):
    page = opened(sliced())
    hide_last_curve(page)
    page.click("#view-1 summary:has-text('The numbers')")
    page.select_option("#view-1 select[name='param.c']", "20")
    page.select_option("#view-1 select[name=metric]", "size")

    def kept():
        plot = drawn_plot(page)
        shown = plot.evaluate("p => p.data.filter(t => t.visible === true).map(t => t.legendgroup)")
        return set(shown), page.locator("#view-1 details[open] summary").all_inner_texts()

    assert kept() == ({"p"}, ["The numbers: size by group"])
    legend = set(saved_svg(page).itertext())
    assert "p" in legend and "q" not in legend

    drawn_plot(page).evaluate("plot => Plotly.relayout(plot, {'yaxis.range': [25, 45]})")
    place = "() => document.getElementById('view-1').getBoundingClientRect().top"
    before = page.evaluate(place)
    newer = render_page(build_report(sliced((5, 10, 20), seeds=4)), plotly=False)
    page.add_script_tag(content=render("live_update.js"))
    page.evaluate("html => orch.update(html)", newer)
    assert page.evaluate(place) == pytest.approx(before, abs=1)
    assert kept() == ({"p"}, ["The numbers: size by group"])
    assert "Means over 4 seeds" in page.inner_text("#view-1")
    assert page.input_value("#view-1 select[name='param.c']") == "20"
    assert drawn_plot(page).evaluate("plot => plot.layout.yaxis.range") == [25, 45]


def test_pointing_at_a_mean_among_its_seeds_gives_the_mean_and_its_whole_setting(opened):
    page = opened(sliced(), "#seeds=1")
    plot = drawn_plot(page)
    means = plot.locator(".scatterlayer .trace:has(.js-line) .point")
    assert means.count() == 12 < plot.locator(".scatterlayer .point").count()
    for index in range(12):
        d, b, a = index // 6, "pq"[index // 3 % 2], index % 3 + 1
        setting = f"c = 10, d = {d}, b = {b}, a = {a}"
        hover_label(page, means.nth(index))
        label = page.locator(".hovertext", has_text=setting).text_content()
        assert "n = 3" in label and "seed" not in label


def test_printing_shows_the_folded_findings_too(opened):
    page = opened(sliced())
    page.evaluate("""() => addEventListener("beforeprint", () => {
        const items = [...document.querySelectorAll("#findings > div:not([hidden]) li")];
        window.printed = items.map(item => item.checkVisibility());
    })""")
    page.pdf()
    printed = page.evaluate("printed")
    assert len(printed) > 10 and all(printed)
    assert page.locator("#findings details[open]").count() == 0


def test_a_phone_gets_stacked_panels_that_scroll_and_headings_in_sight(opened):
    page = opened(sliced(), **PHONE)
    plot = drawn_plot(page)
    titles = [title.bounding_box() for title in plot.locator(".annotation").all()]
    assert len(titles) == 2
    assert all(above["y"] + 100 < below["y"] for above, below in pairwise(titles))
    assert page.evaluate("document.documentElement.scrollWidth") == 390

    before, box = page.evaluate("scrollY"), plot.locator(".nsewdrag").first.bounding_box()
    x, y = box["x"] + 100, box["y"] + 150
    touches = page.context.new_cdp_session(page)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 5, "touchEnd"]):
        points = [{"x": x + 4 * step, "y": y - 25 * step}] * (kind != "touchEnd")
        touches.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
    page.wait_for_function(f"() => scrollY > {before + 50}")
    assert plot.evaluate("plot => plot.layout.yaxis.autorange") is True

    page = opened(sliced(), "#view-2", **PHONE)
    assert page.evaluate("""() => {
        const heading = document.querySelector("#view-2 h2"), box = heading.getBoundingClientRect();
        return heading.contains(document.elementFromPoint(box.x + 5, box.y + 5));
    }""")


def test_bands_of_two_seeds_run_off_an_axis_that_follows_the_seeds(opened):
    rows = crossed(lambda c, _: {"accuracy": 0.4 + c["N"] / 50 + 0.3 * c["seed"]}, 2, N=[1, 2, 3])
    plot = drawn_plot(opened(build_results(rows)))
    low, high = plot.evaluate("plot => plot.layout.yaxis.range")
    assert 0.3 < low <= 0.42 and 0.76 <= high < 0.9
    assert plot.evaluate("plot => Math.max(...plot.data.find(t => t.fill).y)") > 2


def test_figures_wait_until_they_are_near_and_all_kinds_print(opened):
    results = studies.with_points(
        studies.algorithms(views=(View(), View("heatmap"), View("forest")))
    )
    page = opened(results)
    drawn_plot(page)
    assert page.locator("#view-5 .plot .main-svg").count() == 0
    page.pdf()
    assert page.locator(".plot.drawn").count() == page.locator(".view").count() == 7


def test_users_text_stays_text_everywhere(opened):
    rows = studies.crossed(
        lambda cell, noise: {HOSTILE: cell["x"] + noise / 10, "said": HOSTILE},
        x=[1, 2],
        **{HOSTILE: ["plain", HOSTILE]},
    )
    rows.append({"x": 1, HOSTILE: "plain", "seed": 9, "state": "failed", "cause": HOSTILE})
    texts = {"name": HOSTILE, "summary": HOSTILE, "text": HOSTILE, "notes": (HOSTILE,)}
    views = (View(x="x", title=HOSTILE), View("heatmap"), View("table"), View("forest"))
    page = opened(build_results(rows, views=views, **texts))
    assert page.inner_text("h1") == page.inner_text("#view-1 h2 .title") == HOSTILE
    label = hover_label(page, drawn_plot(page).locator(".scatterlayer .point").last)
    assert f"{HOSTILE} = {HOSTILE}, x = 2" in label
    for number in (2, 4):
        assert "</script><img" in drawn_plot(page, number).text_content()
    assert page.locator("img").count() == 0
    assert "</script><img" in "".join(saved_svg(page).itertext())


@pytest.mark.parametrize(("seeds", "value"), [(1, 0.5), (3, 0.5), (3, float("nan"))])
def test_one_seed_no_variance_and_all_nan_draw_without_an_error(opened, seeds, value):
    rows = studies.crossed(
        lambda *_: {"loss": {1: value, 2: value}}, seeds, N=[1, 10, 100], kind=["a", "b"]
    )
    page = opened(build_results(rows, views=(View(), View("surface"), View("forest"))))
    page.check("#seeds")
    for number in range(1, 4):
        assert drawn_plot(page, number).locator(".xtick").count()


def twelve_columns():
    rows = crossed(
        lambda cell, noise: {"loss": 100 + cell["depth"] + noise / 100},
        3,
        kind=["plain", "residual"],
        depth=range(1, 13),
    )
    keys = {"x": "depth", "color": "kind", "y": "loss"}
    return build_results(rows, views=(View("heatmap", **keys), View("table", **keys)))


def test_a_narrow_window_prints_its_figures_and_all_columns_of_a_table(opened):
    page = opened(twelve_columns(), viewport={"width": 700, "height": 900})
    drawn_plot(page)
    page.evaluate("window.figure = document.querySelector('#view-1 .plot')")
    # As a browser's own dialog does it: the media change while the page's scripts run.
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    page.emulate_media(media="print")
    page.evaluate("new Promise(requestAnimationFrame)")
    assert page.evaluate("figure.isConnected && figure.querySelector('.main-svg') !== null")
    assert page.locator(".plot:not(:has(.main-svg))").count() == 0
    fits = "box => box.firstElementChild.offsetWidth <= box.offsetWidth"
    assert page.locator("#view-2 .table").first.evaluate(fits)
    assert "112.0" in page.locator("#view-2 .table").first.inner_text()


def test_a_phone_gets_no_overprinted_numbers_and_a_table_names_its_columns(opened):
    assert drawn_plot(opened(twelve_columns())).locator(".heatmap-label").count() == 24
    page = opened(twelve_columns(), **PHONE)
    assert drawn_plot(page).locator(".heatmap-label").count() == 0
    assert page.locator("#view-2 thead th[colspan='12']").first.inner_text() == "depth"


def test_a_point_has_a_hover_label(opened):
    page = opened(studies.with_points(studies.algorithms()))
    number = page.locator(".view[data-key=points]").get_attribute("id").removeprefix("view-")
    point = drawn_plot(page, number).locator(".scatterlayer .point").last
    point.scroll_into_view_if_needed()
    assert "x = " in hover_label(page, point)


def test_an_interval_that_the_axis_cuts_ends_in_an_arrowhead(opened):
    def measure(cell, _):
        return {"loss": {"base": 0, "wide": cell["seed"]}[cell["kind"]] + cell["seed"] / 10}

    rows = crossed(measure, 2, kind=["base", "wide"])
    plot = drawn_plot(opened(build_results(rows, views=(View("forest"),))))
    cut = plot.evaluate("plot => plot.data.find(trace => trace.meta === 'cut')")
    assert cut["marker"]["symbol"] == ["triangle-left", "triangle-right"]
    assert cut["x"] == pytest.approx(plot.evaluate("plot => plot.layout.xaxis.range"))


def test_selectors_open_on_the_setting_that_the_opening_names(opened):
    view = View(x="tokens", color="width", facet=("width",), y="loss", better="lower")
    page = opened(studies.language_models(views=(view,)))
    assert "lion" in page.locator("#findings li").first.inner_text()
    assert page.input_value("#view-1 select[name='param.optimizer']") == "lion"
    assert page.input_value("#view-1 select[name='param.lr']") == "0.001"


def test_no_hint_covers_the_save_button_after_a_click_on_the_legend(opened):
    page = opened(sliced())
    hide_last_curve(page)
    assert page.locator(".notifier-note").count() == 0


def test_the_keyboard_follows_links_stays_in_sight_and_reaches_the_legend(opened):
    page = opened(sliced())
    page.focus("nav a[href='#view-1']")
    page.keyboard.press("Enter")
    plot = drawn_plot(page)
    for _ in range(8):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('#view-1 .legend .traces')"):
            break
    entry = plot.get_by_role("checkbox").first
    for shown in ("legendonly", True):
        page.keyboard.press("Space")
        assert plot.evaluate("plot => plot.data.find(trace => trace.name).visible") == shown
        page.wait_for_function(
            "([entry, checked]) => entry.ariaChecked === checked && entry.matches(':focus')",
            arg=[entry.element_handle(), str(shown is True).lower()],
        )

    page.evaluate("""() => {
        const button = document.querySelector("#view-1 .save");
        scrollBy(0, button.getBoundingClientRect().top - 10);
    }""")
    page.keyboard.press("Shift+Tab")
    assert page.evaluate("document.activeElement.matches('#view-1 .save')")
    bar = page.locator("nav").bounding_box()
    assert page.locator("#view-1 .save").bounding_box()["y"] >= bar["y"] + bar["height"]

from xml.etree import ElementTree

import pytest

from orchestrator.description import View
from orchestrator.report.page.assembly import write_report
from tests.browser import browser, drawn_plot, open_report  # noqa: F401
from tests.report import studies
from tests.synthetic import build_results

HOSTILE = "</script><img src=x onerror=alert(1)><b>%{x}&amp;\"'{{7*7}}"


@pytest.fixture
def opened(open_report, tmp_path):  # noqa: F811
    def write_and_open(results):
        write_report(results, tmp_path / "report.html")
        return open_report(tmp_path / "report.html")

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
    assert "n = 5, test pool 359" in label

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

import re
import shutil
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt
from matplotlib.path import Path as Outline

from autotune.analysis.options import FitOptions
from autotune.core import measurements
from autotune.fit.tables import fit
from autotune.report import handles, maps, outline, render
from autotune.report.document import Document, Section, TextTable
from autotune.storage import measurements_file, shipped
from tests import made_up

SECTIONS = [
    "Which table to use",
    "What dispatch.json gains",
    "The evidence for each op",
    "The machine and the method",
]
UNFOLD = "folds => folds.forEach(fold => fold.open = true)"
HOSTILE = "<img src=x onerror=alert(1)>|`$\\frac{$ [a](http://b) *c* _d_ @e"


@pytest.fixture(scope="module")
def hostile_document():
    def times(n, batch, state):
        return {"stock": 100, HOSTILE: 50 if batch > 4 else 200}

    return outline.build(
        fit(made_up.imported(times, machine="</title><script>alert(2)</script>"), FitOptions())
    )


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("needs Chromium on the PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def open_page(browser, tmp_path):
    def open_page(document, width=1200):
        (tmp_path / "report.html").write_text(render.as_html(document))
        page = browser.new_context(offline=True, viewport={"width": width, "height": 900}).new_page()
        events = []
        page.on("request", lambda request: events.append(request.url))
        page.on("console", lambda message: events.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())
        assert events == [(tmp_path / "report.html").as_uri()]
        return page

    return open_page


@pytest.mark.slow
def test_in_a_browser_offline(open_page, simulated_fit):
    page = open_page(outline.build(simulated_fit), width=420)
    assert page.locator("h2").all_inner_texts() == SECTIONS
    assert page.locator("img:visible").count() == 2
    page.eval_on_selector_all("details", UNFOLD)
    widths = page.eval_on_selector_all("img:visible", "images => images.map(image => image.naturalWidth)")
    assert len(widths) >= 7
    assert min(widths) > 500
    assert page.evaluate("document.documentElement.scrollWidth") == 420
    assert re.search(r"magma 1\.(49|5\d)× slower \(inv float32, n 32, batch 4", page.inner_text("#section-4"))
    assert "autotune sweep --gpu 0" in page.inner_text("#section-4")


@pytest.mark.slow
def test_the_report_of_all_ops_starts_with_the_answer_and_is_short(open_page):
    run = measurements_file.read(shipped.ROOT / "data/bench/h100-all-ops.jsonl.bz2")
    document = outline.build(fit(run, FitOptions().following(run)))
    page = open_page(document)
    assert page.evaluate("document.documentElement.scrollHeight") < 7000
    opening = page.locator("#opening")
    answer = opening.locator("table").first.bounding_box()
    assert answer["y"] + answer["height"] < 900
    assert opening.inner_text().startswith("The batches at which MAGMA beats cuSOLVER")
    assert "the faster library" in opening.locator("img").first.get_attribute("alt")
    assert set(run.plan["ops"]) <= set(page.locator("summary:visible").all_inner_texts())
    text = render.as_markdown(document)
    assert len(text) < render.MAX_MARKDOWN_CHARACTERS
    assert "cusolver_batched removes it" in text


def test_no_rule_is_shaded_beyond_the_timed_shapes():
    area = Outline([*(corners := maps.measured_area([1, 1000, 1, 10], [4, 4, 512, 64])), corners[0]])
    assert all(area.contains_points([(1000, 4), (1, 512), (10, 64), (5, 30)]))
    assert not any(area.contains_points([(100, 30), (10, 256), (3000, 4), (1, 900), (5, 2)]))


def test_names_stay_text_in_a_browser(open_page, hostile_document):
    page = open_page(hostile_document)
    page.eval_on_selector_all("details", UNFOLD)
    assert HOSTILE in page.inner_text("body")
    assert "<script>" in page.title()
    assert page.locator("script, [onerror]").count() == 0


def test_names_stay_text_in_markdown(hostile_document):
    html = MarkdownIt("commonmark").enable("table").render(render.as_markdown(hostile_document))
    assert not any(tag in html for tag in ("<img", "<script", "<a ", "<em>"))
    assert "@e" not in re.sub(r"(?s)<pre>.*?</pre>", "", html)  # a mention, outside code
    assert "&lt;img src=x onerror=alert(1)&gt;|`$\\frac{$ [a](" in html


def test_markdown_has_the_same_evidence(simulated_fit):
    text = render.as_markdown(outline.build(simulated_fit))
    assert [line[3:] for line in text.splitlines() if line.startswith("## ")] == SECTIONS
    regret = simulated_fit.fitted[0].entry.evidence["held_out"]["fast"]["regret"]
    assert f"|this table|{regret:.3f}×|" in text
    for rival in ("a table blind to the state", "the best single threshold", "always stock", "the 2021 rule"):
        assert f"|{rival}" in text


def test_markdown_fits_a_comment_and_says_what_it_cut():
    rows = [("x" * 50,)] * 5000
    text = render.as_markdown(Document("t", "", [Section("s", [TextTable(("a",), rows, "long")])]))
    assert len(text) < render.MAX_MARKDOWN_CHARACTERS
    assert "of 5000 rows" in text


def test_a_history_that_its_state_does_not_explain_is_reported(simulated_run):
    def text(run):
        return render.as_markdown(Document("", "", [Section("", handles.blocks(run))]))

    odd = [
        replace(c, samples=(999.0,)) if (c.history, c.route) == ("used", "magma") else c
        for c in simulated_run.cells
    ]
    assert "The state explains the histories" in text(simulated_run)
    assert "more than their state explains" in text(replace(simulated_run, cells=tuple(odd)))


def test_several_machines_get_their_costs_and_disagreements():
    runs = [
        made_up.imported(lambda n, b, s, t=t: {"stock": 100, "x": t}, machine="same card") for t in (50, 150)
    ]
    text = render.as_markdown(outline.build(fit(measurements.merge(runs), FitOptions())))
    assert "|joint regret|own regret|cost|" in text
    assert "disagree by 10% or more on 40 of 40 shared shapes" in text


@pytest.mark.parametrize("routes", [{"stock": 5}, {"a": 5, "b": 4}, {"cusolver": 5, "magma": "failed"}])
def test_one_shape_is_enough_for_a_report(routes):
    document = outline.build(fit(made_up.imported(lambda n, b, s: routes, (8,), (1,)), FitOptions()))
    assert "too few shapes to hold any out" in render.as_html(document)

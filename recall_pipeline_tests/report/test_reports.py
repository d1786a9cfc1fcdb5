import csv
import html

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright

from recall_pipeline.report import markdown, terminal
from recall_pipeline.store import folder_name
from recall_pipeline_tests.support.common import CHROMIUM_FLAGS, hosted_study, program, results_of
from recall_pipeline_tests.support.stand_in import Pretender, StandIn, coin
from recall_pipeline_tests.support.studies import made_up_rows

MARKUP = "<script>document.title='ran'</script><img src=x> **b** [a](//x) | "
IDS = ["=1+1;=2", "../../up", "..", "org", "org/m:3.2b", MARKUP.strip()]
RENDERER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    rows = [{**row, "prompt": MARKUP + row["prompt"]} for row in made_up_rows(170)]
    with StandIn(
        {name: Pretender(lambda prompt: f"{MARKUP}\nDirection: {coin('', prompt)}") for name in IDS}
    ) as server:
        study = hosted_study(folder, server, rows, recall={"max_rows": 40})
        result, _ = results_of(study)
    return folder / "out", result


@given(st.text("ab1 .)-+_*`[]()<>&|\\#!~:/=", min_size=1).map(str.strip).filter(bool))
def test_escaped_markdown_shows_as_it_was(text):
    shown = html.escape(text, quote=False)
    assert RENDERER.render(markdown.escape(text)) == f"<p>{shown}</p>\n"
    assert f"<td>{shown}</td>" in RENDERER.render(markdown.table([["head"], [text]]))


@given(st.text(min_size=1))
def test_a_folder_name_is_one_harmless_part(model_id):
    name = folder_name(model_id)
    assert name.strip(".")
    assert not set(name) & set("/\\:\0")
    assert len(name) <= 200


@pytest.mark.xdist_group("published")
@pytest.mark.slow
def test_ids_stay_text_in_files_and_folders(published):
    out, _ = published
    assert len(list((out / "models").iterdir())) == len(IDS)
    page = RENDERER.render((out / "top3.md").read_text())
    assert all(f"<td>{html.escape(name, quote=False)}</td>" in page for name in IDS)
    with (out / "summary.csv").open() as file:
        assert {line["model"] for line in csv.DictReader(file)} == {"'=1+1;=2", *IDS[1:]}


def test_the_terminal_gets_no_control_character():
    assert "\\x1b[2J\\r" in terminal.table([["Model"], ["\x1b[2J\r"]])


@pytest.mark.xdist_group("published")
@pytest.mark.parametrize(("width", "theme"), [(1280, "light"), (360, "dark")])
@pytest.mark.slow
def test_the_page_in_a_browser(published, width, theme):
    out, result = published
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS)
        page, fetched = browser.new_page(viewport={"width": width, "height": 800}, color_scheme=theme), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto((out / "report.html").as_uri())
        assert page.locator("details[open]").count() == 0
        assert ("rgb(255, 255, 255)" in page.evaluate("getComputedStyle(document.body).background")) == (
            theme == "light"
        )
        for summary in page.locator("summary").all():
            summary.click()
        assert [url for url in fetched if not url.startswith("data:")] == [page.url]
        assert page.inner_text("h1") == result.verdict
        assert page.locator("script").count() == 0
        assert sorted(page.locator(".model summary .name").all_inner_texts()) == sorted(IDS)
        assert all(text.startswith(MARKUP) for text in page.locator("td.text").all_text_contents())
        assert page.locator(".bets td.text").count() == len(IDS) * 6 * 2
        assert page.locator("td.text").count() == len(IDS) * (6 + 5) * 2
        assert page.locator("#equity .panel svg.chart").count() == len(IDS)
        for title in ("Share called right, over time", "How memorised the rows look", "The calibrator's ROC curve"):
            assert page.get_by_role("img", name=title).count() == len(IDS)
        assert page.evaluate("document.documentElement.scrollWidth") <= width

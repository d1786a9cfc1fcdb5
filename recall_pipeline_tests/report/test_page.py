"""report.html as a reader meets it: in a browser, and on paper."""

import contextlib
import datetime as dt
import io
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import time_machine
from bs4 import BeautifulSoup
from playwright.sync_api import sync_playwright
from pypdf import PdfReader

from recall_pipeline import audit
from recall_pipeline.cli.main import main
from recall_pipeline.report import notes
from recall_pipeline.report.charts import drawing
from recall_pipeline_tests.support.common import CHROMIUM_FLAGS, listed, program, results_of, stored_result
from recall_pipeline_tests.support.forward import Market

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("page")]

MONTHS = pd.date_range("2010-01-01", periods=150, freq="MS")
# Some differ only at their start, and some only in the middle.
LONG = [
    f"{a}/accounts/research-team/finetune-{b}-llama-3.1-405b-instruct-long-context-fp8" for a in "ab" for b in "123"
]
FIFTEEN = [*LONG, "$a$ <script>x</script>", "cheat", "newcomer", *(f"m{n}" for n in range(6))]


@pytest.fixture
def browser():
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS)


@pytest.fixture(scope="module")
def fifteen(tmp_path_factory):
    """One series. The cheat recalls every month up to its cutoff, and the newcomer has 12 clean ones."""
    folder, random = tmp_path_factory.mktemp("fifteen"), np.random.default_rng(0)
    rows = pd.DataFrame({"date": MONTHS, "subject": "S&P 500", "return": random.normal(0.005, 0.04, len(MONTHS))})
    rows = rows.assign(arm="forecast", cutoff="2016-12-31")
    answers = [rows.assign(model=name, signal=random.normal(size=len(rows))) for name in FIFTEEN]
    answers[FIFTEEN.index("newcomer")]["cutoff"] = "2021-06-30"
    answers.append(rows[:83].assign(model="cheat", arm="recall", signal=rows["return"]))
    pd.concat(answers).to_csv(folder / "my answers.csv", index=False)
    audit(folder / "my answers.csv", out=folder / "out")
    return folder / "out"


@pytest.fixture(scope="module")
def loser(tmp_path_factory):
    """A panel whose best signal is real, and changes too fast to pay its costs."""
    folder, random = tmp_path_factory.mktemp("loser"), np.random.default_rng(0)
    days, subjects = pd.bdate_range("2021-01-01", periods=400), [f"S{n}" for n in range(20)]
    rows = pd.MultiIndex.from_product([days, subjects], names=["date", "subject"]).to_frame(index=False)
    rows["return"] = random.normal(0, 0.01, len(rows))
    skills = {"winner": 5, "noise": 0}
    answers = [
        rows.assign(model=m, signal=s * rows["return"] + random.normal(size=len(rows))) for m, s in skills.items()
    ]
    drawn, draw = [], drawing.draw
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "draw", lambda *arguments: drawn.append(repr(arguments)) or draw(*arguments))
        audit(pd.concat(answers), "2020-12-31", folder, cost_bps=20)
    return folder, drawn


@pytest.fixture(scope="module")
def fourth(tmp_path_factory):
    """The three leaders can't be traded or believed. The fourth can, and answered only after its cutoff."""
    folder, random = tmp_path_factory.mktemp("fourth"), np.random.default_rng(0)
    days, subjects = pd.date_range("2020-06-05", periods=230, freq="W-FRI"), [f"S{n}" for n in range(20)]
    rows = pd.MultiIndex.from_product([days, subjects], names=["date", "subject"]).to_frame(index=False)
    gap, session = random.normal(size=(2, len(rows)))
    rows = rows.assign(tradable_return=session / 100, prompt=[f"<b>Case</b> {n}" for n in rows.index])
    rows["return"] = (gap + session) / 100
    foreseen = {"overnight": 0.4 * gap, "evening": 0.3 * gap, "too_good": 0.25 * session, "steady": 0.1 * session}
    answers = pd.concat(
        rows.assign(model=name, signal=part + random.normal(size=len(rows)), reply=f"<script>{name}</script>")
        for name, part in foreseen.items()
    )
    answers.query("model != 'steady' or date > '2020-12-31'").to_csv(folder / "answers.csv", index=False)
    arguments = ["audit", str(folder / "answers.csv"), "--cutoff", "2020-12-31", "--out", str(folder / "out")]
    with contextlib.redirect_stdout(io.StringIO()) as printed_text:
        assert [main([*arguments, "--fail-on", name]) for name in ("untradable", "needs-live-test", "suspect")] == [
            3,
            3,
            0,
        ]
    return folder / "out", printed_text.getvalue()


def opened(browser, out, width=1366, theme="light"):
    page = browser.new_page(viewport={"width": width, "height": 768}, color_scheme=theme)
    page.goto((out / "report.html").as_uri())
    return page


def squeezed(text):
    """Without the spaces and line breaks that a PDF adds."""
    return re.sub(r"\s", "", text)


def printed(page):
    sheets = PdfReader(io.BytesIO(page.pdf(format="A4"))).pages
    return "\n".join(sheet.extract_text() for sheet in sheets)


def table_under(out, title):
    heading = BeautifulSoup((out / "report.html").read_text(), "html.parser").find("h2", string=title)
    return [[cell.get_text() for cell in line("td")] for line in heading.find_next("table")("tr")[1:]]


@pytest.mark.parametrize(("width", "theme"), [(1366, "light"), (390, "dark")])
def test_each_of_fifteen_models_has_its_own_readable_chart(browser, fifteen, width, theme):
    page = opened(browser, fifteen, width, theme)
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    panels = page.locator("#equity .panel")
    assert sorted(panels.locator(".name").all_inner_texts()) == sorted(FIFTEEN)
    # The cheat follows the three leaders, whatever its rank.
    assert ["cheat", "remembers"] in [panel.locator(".heading span").all_inner_texts() for panel in panels.all()[:4]]
    axes = {tuple(panel.locator("text").all_text_contents()) for panel in panels.all()}
    assert len(axes) == 1 and len(axes.pop()) >= 5
    assert len(set(panels.locator("svg").evaluate_all("all => all.map(each => each.innerHTML)"))) == 15
    sizes = "all => all.map(text => parseFloat(getComputedStyle(text).fontSize) * text.ownerSVGElement.getCTM().a)"
    assert min(page.locator("svg.chart text").evaluate_all(sizes)) >= 10
    ink = panels.locator("text").first.evaluate("text => getComputedStyle(text).fill")
    assert (int(re.findall(r"\d+", ink)[0]) > 128) == (theme == "dark")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script").count() == 0


def test_the_picture_of_fifteen_models_names_each_in_full(fifteen):
    picture = ElementTree.parse(fifteen / "equity.svg").getroot()
    assert len(picture.findall("{*}g/{*}svg")) == 15
    titles = "".join(text.text for text in picture.findall("{*}text"))
    assert all(name in titles for name in FIFTEEN)


def test_the_pdf_keeps_the_evidence_the_tables_and_the_verdicts(browser, fifteen):
    result, models = stored_result(fifteen)
    page = opened(browser, fifteen, theme="dark")
    text = printed(page)
    assert squeezed(result.verdict) in squeezed(text)
    assert squeezed(text).count("Declaredcutoff") == 15
    for name, value in notes.memory_facts(models["cheat"]):
        assert squeezed(name + value) in squeezed(text)
    # A real table has one heading for all its lines. The cards of a narrow screen repeat it in each.
    assert "Verdict:" not in text
    assert re.search(r"Model\s+Verdict\s+Cutoff", text)
    assert re.search(r"cheat\s+remembers\s+201\d-", text)
    page.emulate_media(media="print")
    colours = page.locator(".tag, h1, td").evaluate_all("all => all.map(each => getComputedStyle(each).color)")
    assert all(np.mean([int(part) for part in re.findall(r"\d+", colour)]) < 128 for colour in colours)


def test_the_page_says_what_it_is_about(fifteen):
    page = BeautifulSoup((fifteen / "report.html").read_text(), "html.parser")
    opening, _, day = page.header.p.get_text().partition(" · run on ")
    assert opening == "my answers.csv · 2010-01-01 to 2022-06-01 · S&P 500 · 150 rows · 15 models"
    assert dt.date.today() - dt.date.fromisoformat(day) <= dt.timedelta(1)
    assert "audit.toml" not in str(page)
    assert "The IC is a correlation over time" in page.get_text()


def test_a_run_on_another_day_changes_nothing(fifteen):
    files = [fifteen / name for name in ("report.html", "top3.md", "equity.svg", "result.json")]
    before = [(file.read_bytes(), file.stat().st_mtime_ns) for file in files]
    with time_machine.travel(dt.datetime.now(dt.UTC) + dt.timedelta(40)):
        audit(fifteen.parent / "my answers.csv", out=fifteen)
    assert [(file.read_bytes(), file.stat().st_mtime_ns) for file in files] == before


def test_no_figure_comes_from_a_handful_of_rows(fifteen):
    newcomer = stored_result(fifteen)[1]["newcomer"]
    assert newcomer.clean.rows == 12 and newcomer.memory.inflation
    intervals = [newcomer.clean.ic, newcomer.memory.inflation.ic.excess]
    figures = [f"{each.value:.3f} ({each.lo:.3f}" for each in intervals] + [f"{newcomer.clean_acc.value:.1%} ("]
    page = BeautifulSoup((fifteen / "report.html").read_text(), "html.parser").get_text()
    assert not [figure for figure in figures[:2] if figure in page + (fifteen / "top3.md").read_text()]
    assert figures[2] not in str(notes.memory_facts(newcomer))
    lines = table_under(fifteen, "The backtest, and what is left of it")
    assert ["clean (12)", "too few rows"] in [list(filter(None, line)) for line in lines]


def test_a_winner_that_loses_money_is_not_recommended(browser, loser):
    out, _ = loser
    page = opened(browser, out)
    assert re.fullmatch(r"winner beats the baseline .* loses money after costs\.", page.inner_text("h1"))
    assert "Don't use winner" in page.inner_text("#next") and "Use winner" not in page.inner_text("body")
    assert "unprofitable" in page.locator(".model summary").first.inner_text()
    name, gross, net, *_ = table_under(out, "Does it survive costs?")[0]
    assert name == "winner" and float(gross.partition("%")[0]) > 0 > float(net.partition("%")[0])
    assert squeezed(f"winner{gross}{net}") in squeezed(printed(page))
    # The first screen has the verdict, the advice and the curve, and the questions come later.
    assert page.locator("#equity .wide").bounding_box()["y"] < 500 and page.locator("#costs").bounding_box()["y"] > 768
    for question in ("Does it survive costs?", "Is it steady?", "Where does it come from?"):
        assert page.get_by_role("heading", name=question).count() == 1
        assert question not in (out / "top3.md").read_text()


def test_the_fourth_model_is_shown_where_it_is_the_one_to_use(browser, fourth):
    out, printed_text = fourth
    page, short = opened(browser, out), (out / "top3.md").read_text()
    assert page.inner_text("h1").endswith("steady, ranked 4, is the best that fails no check.")
    assert "steady" in page.locator("#steady .compared .name").all_inner_texts()
    assert page.locator(".checked summary .name").all_inner_texts()[0] == "steady"
    assert page.locator(".checked").count() == 4
    assert "- Use steady." in short and "| 4 | steady |" in short
    titles = ["What to do", "The checks of steady", "Leaderboard, on clean rows", "Who remembers"]
    assert re.findall("^## (.*)", short, re.MULTILINE) == titles
    assert all(title in printed_text for title in titles[1:])
    ics = {line[0]: [float(cell.split()[0]) for cell in line[1:4]] for line in table_under(out, "Could it be traded?")}
    assert ics["overnight"][0] > 0.15 and max(map(abs, ics["overnight"][1:])) < 0.04 < ics["steady"][1]
    assert stored_result(out)[1]["steady"].memory.verdict == "no sign"
    assert pd.read_parquet(out / "records.parquet")["tradable_return"].notna().all()


@pytest.mark.parametrize(("width", "media"), [(1100, "screen"), (703, "print")])
def test_no_table_is_cut_off(browser, fourth, width, media):
    page = opened(browser, fourth[0], width)
    page.emulate_media(media=media)
    assert page.locator(".scrolls").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth + 1)")


def test_the_best_and_worst_bets_are_quoted_as_text(fourth):
    out, _ = fourth
    records = pd.read_parquet(out / "records.parquet").query("model == 'overnight' and not exposed")
    by_date = records.groupby("date")
    gains = (by_date["signal"].rank() - 10.5) * (records["return"] - by_date["return"].transform("mean"))
    page = BeautifulSoup((out / "report.html").read_text(), "html.parser")
    section = next(each for each in page.select(".model") if each.select_one(".name").text == "overnight")
    for table, expected in zip(section.select(".bets"), (gains.nlargest(3), gains.nsmallest(3)), strict=True):
        quoted = [[cell.text for cell in line.select("td.text")] for line in table.select("tbody tr")]
        assert quoted == records.loc[expected.index, ["prompt", "input_reply"]].to_numpy().tolist()
    assert not page.select("script, .bets b")


def test_no_chart_is_drawn_twice(loser):
    _, drawn = loser
    assert len(drawn) == len(set(drawn)) > 0


def test_yes_and_no_are_not_called_up_and_down(tmp_path):
    random = np.random.default_rng(0)
    chances = random.uniform(0.05, 0.95, 400)
    outcomes = np.where(random.random(400) < chances, "yes", "no")
    rows = {"date": pd.bdate_range("2021-01-01", periods=400), "probability": chances, "target_direction": outcomes}
    audit(pd.DataFrame(rows), "2021-06-30", tmp_path)
    page = BeautifulSoup((tmp_path / "report.html").read_text(), "html.parser").body.get_text(" ")
    assert "Reliability of its probabilities" in page and "answers of yes or no" in page
    words = r"\b(?:up(?! to)|down|direction|position|traded)\b"
    assert re.findall(words, page + (tmp_path / "top3.md").read_text(), re.IGNORECASE) == []


def test_the_live_record_and_the_whole_seal_are_shown(tmp_path, server, request):
    market = Market(tmp_path, server, days=24)
    server.models = {"steady": market.model(0.3), "agent": market.model(0.2, seed=2)}
    market.rows = [row | {"tradable_return": row["return"]} for row in market.rows]
    models = listed(steady="2023-12-31", agent="live")
    market.write(market.rows_with(8, open_days=16), models=models)
    market.forecast(8, "--model", "steady", "--model", "agent")
    market.write(market.rows_with(24))
    result, _ = results_of(market.study)
    page = opened(request.getfixturevalue("browser"), market.out, width=390)
    assert result.ledger.seal in page.inner_text("#live")
    assert result.ledger.seal in squeezed(printed(page))
    assert result.ledger.seal in (market.out / "top3.md").read_text()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert sorted(page.locator("#live .compared .name").all_inner_texts()) == ["agent", "steady"]
    assert {"agent", "steady"} <= set(page.locator("#live .narrow text").all_text_contents())
    assert page.locator("#equity .narrow path[style*='stroke-dasharray: 1.65']").count() == 1  # Where live begins.
    assert {line[0]: line[2] for line in table_under(market.out, "Who remembers")}["agent"] == "live"

"""`recall-pipeline ui`, in a real browser at a laptop's size."""

import datetime as dt
import os
import re
import socket

import dagster as dg
import pytest
import requests
from playwright.sync_api import expect, sync_playwright

from recall_pipeline.orchestration.instance import end_abandoned_runs, with_working_history
from recall_pipeline.orchestration.report_server import serving
from recall_pipeline.store import Store
from recall_pipeline_tests.support.common import (
    BIN,
    CHROMIUM_FLAGS,
    cheat,
    free_port,
    hosted_study,
    listed,
    program,
    results_of,
    running,
    skilled,
    stored_result,
    wait_until,
)
from recall_pipeline_tests.support.forward import SUBJECTS, Market
from recall_pipeline_tests.support.studies import made_up_rows

ROWS = made_up_rows(400)
LATE = "2021-10-31"
HONEST = "HuggingFaceTB/honest-135M-Instruct"


def refusal(folder, port):
    """What a `ui` that must not start prints."""
    with running([BIN / "recall-pipeline", "ui", "--port", port], folder / "refusal", cwd=folder) as process:
        assert process.wait(60) == 2
    return (folder / "refusal").read_text()


def entry(page, label):
    return page.get_by_role("row").filter(has=page.get_by_text(label, exact=True)).first


def hidden_width(page, label="contaminated"):
    """How many pixels of the table of metadata are out of view."""
    return entry(page, label).evaluate(
        "row => row.getBoundingClientRect().width - row.closest('table').parentElement.clientWidth"
    )


@pytest.mark.slow
def test_an_edit_an_update_and_a_typo_in_the_browser(tmp_path, server):
    server.models = {"cheat": cheat(ROWS, LATE), HONEST: skilled(ROWS, 0.4)}
    models, port = listed(**dict.fromkeys(server.models, LATE)), free_port()
    results_of(hosted_study(tmp_path, server, ROWS, models=models))
    models[0]["cutoff"] = "2021-10-24"
    hosted_study(tmp_path, server, ROWS, models=models)
    ui, address = [BIN / "recall-pipeline", "ui", "--port", port], f"http://127.0.0.1:{port}"
    with (
        running(ui, tmp_path / "log", cwd=tmp_path, env=os.environ | {"RECALL_POLL_SECONDS": "1"}),
        sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1366, "height": 768}, base_url=address)
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        wait_until(lambda: requests.get(f"{address}/server_info"))
        assert f"already running at {address}" in refusal(tmp_path, free_port())

        page.goto("/assets/top3")
        expect(entry(page, "status")).to_contain_text("Outdated: launch the job update_study to finish cheat.")
        expect(entry(page, "contaminated")).to_contain_text("cheat (outdated)")
        expect(entry(page, "last ranking")).to_contain_text(re.compile(r"2\. cheat.*remembers"))
        expect(page.get_by_text("Unsynced")).to_be_visible()
        assert hidden_width(page) <= 1

        page.get_by_role("link", name="launch update_study").click()
        page.get_by_role("button", name="Launch Run").click()
        expect(page.get_by_text("Success", exact=True).first).to_be_visible()
        assert [model.rank for model in stored_result(tmp_path / "out")[0].models] == [1, 2]

        page.goto("/assets/model_evaluation?view=checks&checkDetail=no_memory")
        expect(page.get_by_text("cheat: remembers").first).to_be_visible()

        page.goto("/assets/top3")
        expect(entry(page, "leaderboard")).to_contain_text(re.compile(r"2\. cheat.*remembers"))
        expect(page.get_by_text("Latest check results")).to_be_visible()
        expect(page.get_by_text("Unsynced")).to_be_hidden()
        assert hidden_width(page) <= 1

        hosted_study(tmp_path, server, ROWS, models=models, rank_by="sharp")
        expect(entry(page, "status")).to_contain_text("`rank_by`: Input should be")
        expect(page.get_by_text("Failed in")).to_be_visible()
        assert hidden_width(page) <= 1

        page.goto("/assets/report")
        page.get_by_role("link", name="Open the report").click()
        expect(page.locator("h1")).to_contain_text(f"{HONEST} beats the baseline")
        expect(page.get_by_text("This report is outdated")).to_be_visible()


@pytest.mark.slow
def test_a_busy_port_is_refused(tmp_path, server):
    hosted_study(tmp_path, server, ROWS)
    with socket.create_server(("127.0.0.1", 0)) as busy:
        assert "Choose another with --port" in refusal(tmp_path, busy.getsockname()[1])


def test_only_the_report_is_served_and_only_to_this_machine(tmp_path):
    (tmp_path / "result.json").write_text("private")
    with (
        socket.create_server(("127.0.0.1", 0)) as busy,
        serving(tmp_path / "report.html", busy.getsockname()[1]) as url,
    ):
        assert url.startswith("http://127.0.0.1:")
        assert "no report yet" in requests.get(url).text
        (tmp_path / "report.html").write_text("the report")
        assert requests.get(url).text == "the report"
        for other in ("", "result.json", "report.html/%2e%2e/result.json"):
            assert requests.get(url.replace("report.html", other)).status_code == 404
        assert requests.get(url, headers={"Host": "elsewhere.invalid"}).status_code == 403


def test_a_killed_run_is_ended_unless_a_command_is_still_at_work(tmp_path):
    store = Store.at(tmp_path)

    def check(home, instance):
        run = instance.add_run(dg.DagsterRun("add_model", status=dg.DagsterRunStatus.STARTED))
        with store.lock("command False"):
            end_abandoned_runs(store, home, instance)
        assert not instance.get_run_by_id(run.run_id).is_finished
        end_abandoned_runs(store, home, instance)
        assert instance.get_run_by_id(run.run_id).is_finished

    with_working_history(store, check)


@pytest.mark.slow
def test_a_bad_morning_and_its_recovery_in_the_browser(tmp_path, server):
    market, port = Market(tmp_path, server), free_port()
    server.models = {"leader": market.model(0.2), "second": market.model(0.15, seed=2)}
    market.write(market.rows_with(40), automate=True, provider={"max_retries": 0})
    results_of(market.study)
    today = str(dt.datetime.now(dt.UTC).date())
    deadline = f"{dt.datetime.now(dt.UTC) + dt.timedelta(hours=2):%Y-%m-%d %H:%M}"
    rows = market.rows_with(41, 1)
    rows[-SUBJECTS:] = [row | {"date": today, "outcome_date": None, "deadline": deadline} for row in rows[-SUBJECTS:]]
    ui, address = [BIN / "recall-pipeline", "ui", "--port", port], f"http://127.0.0.1:{port}"
    with (
        running(ui, tmp_path / "log", cwd=tmp_path, env=os.environ | {"RECALL_POLL_SECONDS": "3"}),
        sync_playwright() as driver,
    ):
        browser = driver.chromium.launch(executable_path=program("chromium"), args=CHROMIUM_FLAGS)
        page = browser.new_page(viewport={"width": 1366, "height": 1000}, base_url=address)
        page.route(lambda url: not url.startswith("http://127.0.0.1:"), lambda route: route.abort())
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        wait_until(lambda: requests.get(f"{address}/server_info"))
        page.goto("/assets/forecasts")
        expect(entry(page, "status")).to_contain_text("The study has no open row.")

        def leader_is_down(seen):
            return (503, "", {}) if seen.body["model"] == "leader" and "day 41." in seen.prompt else None

        server.fault = leader_is_down
        market.write(rows)
        wait_until(lambda: "blend" in (market.out / "forecasts.csv").read_text())
        wait_until(lambda: (tmp_path / "log").read_text().count("RUN_FAILURE") >= 2)  # Its first retry has failed too.
        page.reload()
        expect(entry(page, "status")).to_contain_text("There are none for leader, blend.")
        page.screenshot(path=tmp_path / "bad.png")

        server.fault = lambda seen: None
        wait_until(lambda: market.forecasts()["weight"].count() == 3 * SUBJECTS)
        page.reload()
        expect(entry(page, "status")).to_have_text(
            re.compile(f"Positions for {today}, to be traded by {deadline} UTC.$")
        )
        expect(entry(page, "seal")).to_contain_text(market.ledger()["hash"].iloc[-1][32:])
        assert hidden_width(page, "status") <= 1
        page.screenshot(path=tmp_path / "good.png")

import json
import os
from types import SimpleNamespace

import dagster as dg
import huggingface_hub
import pytest

from recall_pipeline.cli.main import main
from recall_pipeline.orchestration.defs import standalone_defs
from recall_pipeline.orchestration.resources import StudyResource
from recall_pipeline.orchestration.wiring import _hint_on_sensors
from recall_pipeline.pipeline.asset import FORWARD
from recall_pipeline.pipeline.graph import ASSETS
from recall_pipeline_tests.support.common import BIN, CUTOFF, free_port, hosted_study, listed, running, wait_until
from recall_pipeline_tests.support.forward import SUBJECTS, Market, at
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows

ROWS = made_up_rows(260)
KNOWN = "openai-community/gpt2"  # The registry has its cutoff, and its release in 2019.
WATCHED = {"models": [{"id": "m", "provider": "lab", "cutoff": CUTOFF}], "watch": [{"provider": "lab"}]}


@pytest.fixture
def tick(tmp_path, monkeypatch):
    """Evaluate a sensor or the schedule, and give the partitions that it asks for."""
    monkeypatch.chdir(tmp_path)
    cursors, repository = {}, standalone_defs().get_repository_def()
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides={"telemetry": {"enabled": False}}) as instance:
        shared = {"resources": {"study": StudyResource()}, "repository_def": repository}

        def evaluate(name):
            if name == "weekly_catch_up":
                outcome = repository.get_schedule_def(name).evaluate_tick(dg.build_schedule_context(instance, **shared))
            else:
                with dg.build_sensor_context(
                    instance_ref=instance.get_ref(), cursor=cursors.get(name), **shared
                ) as context:
                    outcome = repository.get_sensor_def(name).evaluate_tick(context)
                cursors[name] = outcome.cursor
            evaluate.skipped = outcome.skip_message
            return [request.partition_key for request in outcome.run_requests]

        evaluate.instance = instance
        yield evaluate


def statuses(folder):
    return {
        model["model"]: model["status"] for model in json.loads((folder / "out" / "result.json").read_text())["models"]
    }


@pytest.mark.slow
def test_new_releases_get_one_run_each(tmp_path, server, tick):
    server.models["old"] = Pretender()
    hosted_study(tmp_path, server, ROWS, **WATCHED)
    assert tick("new_releases") == tick("study_changes") == []
    for fault in ((500, "down", {}), (200, {"data": None}, {})):
        server.fault = lambda seen, fault=fault: fault
        assert tick("new_releases") == []

    server.models |= {name: Pretender() for name in (KNOWN, "dead", "fresh", "over-the-daily-limit", "x-embed")}
    server.fault = lambda seen: (410, "", {}) if seen.body and seen.body["model"] == "dead" else None
    assert tick("new_releases") == ["dead", "fresh", KNOWN]
    assert tick("new_releases") == tick("study_changes") == []
    tick("new_releases")
    assert "Queued for a later day" in tick.skipped
    assert "over-the-daily-limit" in tick.skipped
    main(["run"])
    assert statuses(tmp_path) == {"m": "ranked", KNOWN: "ranked", "dead": "unusable", "fresh": "waiting"}
    assert sum(bool(seen.body) and seen.body["model"] == "fresh" for seen in server.seen) == 4

    hosted_study(tmp_path, server, made_up_rows(261), **WATCHED)
    assert tick("weekly_catch_up") == ["m", "fresh", KNOWN]
    assert main(["run"]) == 0
    assert sum(bool(seen.body) and seen.body["model"] == "dead" for seen in server.seen) == 1


def test_a_hugging_face_author_is_watched(tmp_path, server, tick, monkeypatch):
    def repository(name):
        sized = SimpleNamespace(total=10)
        return SimpleNamespace(id=name, safetensors=sized, pipeline_tag="text-generation", config=None, gguf=None)

    listing = [repository("org/old")]
    monkeypatch.setattr(
        huggingface_hub.HfApi, "list_models", lambda self, author, **_: listing if author == "org" else []
    )
    hosted_study(tmp_path, server, ROWS, watch=[{"author": "org", "patterns": ["*-small"]}])
    assert tick("new_releases") == []
    listing += map(repository, ("org/a-small", "org/b"))
    assert tick("new_releases") == ["org/a-small"]


@pytest.mark.slow
def test_changes_refresh_only_what_they_outdate(tmp_path, server, tick):
    server.models["late"] = Pretender()
    models = [
        {"id": "m", "provider": "lab", "cutoff": CUTOFF},
        {"id": "late", "provider": "lab", "cutoff": "2022-10-01"},
    ]
    hosted_study(tmp_path, server, ROWS, models=models)
    assert tick("study_changes") == tick("follow_results") == []
    assert main(["run"]) == 0
    assert statuses(tmp_path)["late"] == "waiting"
    assert tick("weekly_catch_up") == tick("follow_results") == []

    models[0]["cutoff"] = "2020-01-31"
    hosted_study(tmp_path, server, ROWS, {"max_concurrency": 2}, models=models)
    assert (tick("study_changes"), tick("follow_results")) == (["m"], [None])
    assert tick("study_changes") == tick("follow_results") == []
    hosted_study(tmp_path, server, made_up_rows(320), models=models)
    assert tick("weekly_catch_up") == ["m", "late"]


@pytest.mark.slow
def test_new_open_rows_and_a_new_release_each_start_a_forecast(tmp_path, server, tick):
    def with_open_rows(resolved):
        rows = made_up_rows(resolved + 1)
        hosted_study(tmp_path, server, [*rows[:-1], rows[-1] | {"target_direction": None}], **WATCHED)

    def forecast(model_ids):
        for model_id in model_ids:
            job = standalone_defs().resolve_job_def("forecast_model")
            assert job.execute_in_process(instance=tick.instance, partition_key=model_id).success
        return model_ids

    hosted_study(tmp_path, server, ROWS, **WATCHED)
    assert main(["run"]) == 0
    assert tick("new_releases") == tick("new_open_rows") == []
    with_open_rows(260)
    assert main(["run"]) == 0
    assert (forecast(tick("new_open_rows")), tick("new_open_rows")) == (["m"], [])

    server.models["fresh"] = Pretender()
    assert tick("new_releases") == forecast(tick("new_open_rows")) == ["fresh"]
    with_open_rows(261)
    assert (forecast(tick("new_open_rows")), tick("new_open_rows")) == (["m", "fresh"], [])
    lines = map(json.loads, (tmp_path / "out" / "ledger" / "ledger.jsonl").read_text().splitlines())
    assert [(line["model"], line["row_id"]) for line in lines] == [
        (model_id, row_id) for row_id in ("260", "261") for model_id in ("m", "fresh")
    ]


@pytest.fixture
def market(tmp_path, server):
    market = Market(tmp_path, server)
    server.models["m"] = market.model(0.2)
    market.write(market.rows_with(10), automate=True, provider={"max_retries": 0})
    return market


def launch(tick, job, model_id=None):
    job = standalone_defs().resolve_job_def(job)
    return job.execute_in_process(instance=tick.instance, partition_key=model_id, raise_on_error=False).success


def page_of_forecasts(tick):
    """Return the page's entries, and the checks that fail with their severities."""
    key = dg.AssetKey("forecasts")
    entries = tick.instance.get_latest_materialization_event(key).asset_materialization.metadata
    checks = {
        name: tick.instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(key, name)).evaluation
        for name in ("forecast_complete", "feed_current")
    }
    failed = {name: check.severity.value for name, check in checks.items() if not check.passed}
    return {label: entry.value for label, entry in entries.items()}, failed


@pytest.mark.slow
def test_a_morning_goes_ahead_of_the_backtests_and_is_tried_again_until_its_deadline(market, server, tick):
    assert tick("study_changes") == tick("new_open_rows") == []
    with at(10) as clock:
        market.write(market.rows_with(10, 1))
        assert (tick("study_changes"), tick("new_open_rows"), tick("new_open_rows")) == ([], ["m"], [])
        server.fault = lambda seen: (503, "", {})
        assert not launch(tick, "forecast_model", "m")
        entries, failed = page_of_forecasts(tick)
        assert (failed, entries["problems"][:2], "positions" in entries) == (
            {"forecast_complete": "ERROR"},
            "m:",
            False,
        )
        assert (tick("study_changes"), tick("new_open_rows"), tick("new_open_rows")) == (["m"], ["m"], [])

        clock.shift(31)
        server.fault = lambda seen: None
        assert (tick("new_open_rows"), launch(tick, "forecast_model", "m")) == (["m"], True)
        entries, failed = page_of_forecasts(tick)
        assert (failed, entries["deadline"], len(entries["positions"].records)) == (
            {},
            "2024-01-11 23:59 UTC",
            SUBJECTS,
        )
        assert entries["seal"].replace(" ", "") == market.ledger()["hash"].iloc[-1]
        clock.shift(3600)
        assert tick("new_open_rows") == []

        clock.shift(86400)
        market.write(market.rows_with(11, 1))
        server.fault = lambda seen: (503, "", {})
        assert (tick("new_open_rows"), launch(tick, "forecast_model", "m")) == (["m"], False)
        clock.shift(2 * 86400)
        assert tick("new_open_rows") == []


@pytest.mark.slow
def test_update_study_forecasts_first_and_a_quiet_feed_or_bad_rows_fail_a_check(market, server, tick):
    with at(10) as clock:
        market.write(market.rows_with(10, 1))
        assert launch(tick, "update_study")
        assert all("day 10." in prompt for prompt in market.asked()[:SUBJECTS])
        assert "Positions for 2024-01-11" in (market.out / "report.html").read_text()
        for hours, failed in ((0, {}), (20, {}), (20, {"feed_current": "ERROR"})):
            clock.shift(hours * 3600)
            tick("follow_forecasts")
            assert page_of_forecasts(tick)[1] == failed

        market.write([*market.rows_with(11), {"prompt": "x", "date": "soon", "return": 0.1}])
        assert tick("new_open_rows") == tick("follow_forecasts") == []
        assert (tick("follow_results"), launch(tick, "rank_models")) == ([None], False)
        status = tick.instance.get_latest_materialization_event(dg.AssetKey("top3")).asset_materialization.metadata[
            "status"
        ]
        assert all("'soon'" in text for text in (status.value, page_of_forecasts(tick)[0]["status"]))
        assert market.forecasts()["weight"].isna().all()


def test_partitions_follow_the_study(tmp_path, server, tick):
    for names in ("ab", "bc"):
        hosted_study(tmp_path, server, ROWS, models=listed(**dict.fromkeys(names, CUTOFF)))
        tick("follow_results")
        assert tick.instance.get_dynamic_partitions("models") == list(names)


def test_top3_asks_for_a_restart_if_a_watch_was_added_after_the_ui_began(tmp_path, server, tick, monkeypatch):
    def hint(*sensors):
        """The daemon stores a state only for the sensors that were on when it loaded them."""
        states = [SimpleNamespace(instigator_name=name) for name in sensors]
        monkeypatch.setattr(tick.instance, "all_instigator_state", lambda: states)
        return _hint_on_sensors(tick.instance, StudyResource())

    hosted_study(tmp_path, server, ROWS)
    assert not hint("follow_results")
    hosted_study(tmp_path, server, ROWS, **WATCHED)
    assert not hint(), "no daemon has run"
    assert not hint("follow_results", "new_releases")
    assert hint("follow_results")
    assert launch(tick, "rank_models")
    page = tick.instance.get_latest_materialization_event(dg.AssetKey("top3")).asset_materialization.metadata
    assert "Restart the UI" in page["automation"].value


def test_a_broken_study_fails_the_watch_and_gets_one_run_to_show_it(tmp_path, server, tick):
    hosted_study(tmp_path, server, ROWS, **WATCHED)
    assert tick("follow_results") == []
    hosted_study(tmp_path, server, ROWS, **WATCHED, referance="b")
    assert (tick("follow_results"), tick("follow_results")) == ([None], [])
    assert "Did you mean `reference`?" in tick.skipped
    with pytest.raises(dg.Failure, match="Did you mean `reference`"):
        tick("new_releases")
    reloaded = standalone_defs().get_repository_def().get_sensor_def("new_releases")
    assert reloaded.default_status == dg.DefaultSensorStatus.RUNNING

    hosted_study(tmp_path, server, ROWS, **WATCHED)
    assert (tick("follow_results"), tick("follow_results")) == ([None], [])


@pytest.mark.slow
def test_a_dead_discovered_id_fails_no_run_and_no_check(tmp_path, server, tick):
    hosted_study(tmp_path, server, ROWS, **WATCHED)
    tick("new_releases")
    server.models["dead"] = Pretender()
    assert tick("new_releases") == ["dead"]
    del server.models["dead"]
    job = standalone_defs().resolve_job_def("add_model")
    for model_id in ("m", "dead"):
        run = job.execute_in_process(instance=tick.instance, partition_key=model_id)
    assert statuses(tmp_path) == {"m": "ranked", "dead": "unusable"}
    assert "not known for m, dead" in run.asset_materializations_for_node("top3")[0].metadata["contaminated"].value
    # A backfill counts a partition that its run did not materialise as failed.
    assert len(run.get_asset_materialization_events()) == sum(asset.group != FORWARD for asset in ASSETS.values())
    assert [each.passed for each in run.get_asset_check_evaluations()] == [True] * sum(
        len(asset.checks) for asset in ASSETS.values() if asset.group != FORWARD
    )


@pytest.mark.slow
def test_under_the_real_daemon_a_new_model_reaches_top3_and_forecasts(tmp_path, server):
    hosted_study(tmp_path, server, [*ROWS[:-1], ROWS[-1] | {"target_direction": None}], **WATCHED)
    ui, settings = [BIN / "recall-pipeline", "ui", "--port", free_port()], os.environ | {"RECALL_POLL_SECONDS": "2"}
    with running(ui, tmp_path / "log", cwd=tmp_path, env=settings):
        wait_until((tmp_path / "out" / "discovered.json").exists)
        server.models[KNOWN] = Pretender()
        wait_until(lambda: f"| 1 | {KNOWN} |" in (tmp_path / "out" / "top3.md").read_text())
        wait_until(lambda: KNOWN in (tmp_path / "out" / "forecasts.csv").read_text())
    assert statuses(tmp_path) == {KNOWN: "ranked", "m": "missing"}

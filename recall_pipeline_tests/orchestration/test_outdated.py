"""What is shown between an edit and the next run, and the job that ends that state."""

import re

import dagster as dg
import pytest

from recall_pipeline.orchestration import display
from recall_pipeline.orchestration.defs import standalone_defs
from recall_pipeline_tests.support.common import CUTOFF, cheat, hosted_study, listed, skilled, stored_result
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows

ROWS = made_up_rows(401)
LATE = "2021-10-31"
# Without a test of recall, these few rows could not clear the honest model.
RECALL = {"max_rows": len(ROWS)}


@pytest.fixture
def launch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    defs = standalone_defs()
    with dg.DagsterInstance.ephemeral() as instance:

        def run(job, model_id=None):
            return defs.resolve_job_def(job).execute_in_process(None, instance, model_id, raise_on_error=False)

        run.instance = instance
        yield run


def shown(launch):
    found = launch.instance.get_latest_materialization_event(dg.AssetKey("top3")).asset_materialization
    return {label: entry.value for label, entry in found.metadata.items()}


def checks_of(run):
    return {each.check_name: each for each in run.get_asset_check_evaluations()}


def reports(folder):
    return [(folder / "out" / name).read_text() for name in ("top3.md", "report.html")]


@pytest.mark.slow
def test_the_last_verdicts_and_ranking_stay_until_new_ones_replace_them(tmp_path, server, launch):
    server.models = {"cheat": cheat(ROWS, LATE), "honest": skilled(ROWS, 0.4)}
    models = listed(cheat=LATE, honest=LATE)
    hosted_study(tmp_path, server, ROWS[:400], models=models, recall=RECALL)
    assert launch("update_study").success
    first, before = shown(launch), reports(tmp_path)
    assert (first["contaminated"], first["suspect"]) == ("cheat", "none")

    # Each step loses more of what the last one could still read: one model, then both, then the study itself.
    for rows, settings, rerun in (
        (ROWS[:400], {"models": listed(cheat="2021-10-24", honest=LATE)}, None),
        (ROWS, {"models": models}, None),
        (ROWS, {"models": models}, "honest"),
        (ROWS, {"models": models, "rank_by": "sharp"}, None),
    ):
        hosted_study(tmp_path, server, rows, recall=RECALL, **settings)
        server.seen.clear()
        run = launch("add_model", rerun) if rerun else launch("rank_models")
        now, checks = shown(launch), checks_of(run)
        assert run.success == ("rank_by" not in settings)
        assert ("update_study" if run.success else "`rank_by`: Input should be") in now["status"]
        assert checks["up_to_date"].description in now["status"]
        assert not checks["up_to_date"].passed
        assert now["contaminated"].startswith("cheat (outdated)")
        assert "none" not in now["contaminated"] + now["suspect"]
        assert checks["none_contaminated"].description.startswith("Contaminated: cheat (outdated)")
        assert (checks["none_contaminated"].passed, checks["none_contaminated"].severity.value) == (False, "ERROR")
        assert (now["last ranking"], now["last verdict"]) == (first["leaderboard"], f"Outdated: {first['verdict']}")
        for text in reports(tmp_path):
            assert "report is outdated" in text
            assert f"discard its backtest up to {LATE}" in text
            assert "remembers" in text
        assert rerun or not server.seen

    hosted_study(tmp_path, server, ROWS[:400], models=models, recall=RECALL)
    assert launch("update_study").success
    assert (shown(launch), reports(tmp_path)) == (first, before)
    assert not server.seen


def test_none_is_not_said_of_a_model_that_has_no_result(tmp_path, server, launch):
    hosted_study(tmp_path, server, ROWS[:170], models=listed(m=CUTOFF, later=CUTOFF))
    check = checks_of(launch("add_model", "m"))["none_contaminated"]
    assert (check.passed, check.severity.value) == (False, "WARN")
    assert re.match("not known for [^;]*later", shown(launch)["contaminated"])


def test_top3_s_checks_stay_in_view_when_a_later_run_overtakes(tmp_path, server, launch, monkeypatch):
    def overtake(*_):
        monkeypatch.setattr(display, "repeat_failed_checks", lambda *_: None)
        assert launch("rank_models").success

    hosted_study(tmp_path, server, ROWS[:170])
    monkeypatch.setattr(display, "repeat_failed_checks", overtake)
    slow = launch("rank_models")
    key = dg.AssetCheckKey(dg.AssetKey("top3"), "none_contaminated")
    latest = launch.instance.get_latest_asset_check_evaluation_record(key)
    assert latest.evaluation.target_materialization_data.run_id == slow.run_id


def test_the_update_finishes_the_others_and_fails_with_a_failed_model_s_message(tmp_path, server, launch):
    hosted_study(tmp_path, server, ROWS[:170], models=listed(gone=CUTOFF, m=CUTOFF))
    (failure,) = launch("update_study").get_step_failure_events()
    assert "no chat model gone" in failure.step_failure_data.user_failure_data.description
    assert [model.status for model in stored_result(tmp_path / "out")[0].models] == ["ranked", "failed"]
    assert "no chat model gone" in shown(launch)["no result"]


def test_the_update_is_refused_before_it_spends_if_it_is_over_budget(tmp_path, server, launch):
    server.models["n"] = Pretender()
    hosted_study(tmp_path, server, ROWS[:170], {"max_calls": 200})
    (failure,) = launch("update_study").get_step_failure_events()
    assert "over its budget of 200" in failure.step_failure_data.user_failure_data.description
    assert len(server.seen) < 20
    assert not (tmp_path / "out" / "summary.csv").exists()

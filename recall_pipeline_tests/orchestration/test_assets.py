import json
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pandas as pd
import pytest

from recall_pipeline.asking import runner
from recall_pipeline.asking.answer_table import tabulate
from recall_pipeline.cli.main import main
from recall_pipeline.orchestration.defs import standalone_defs
from recall_pipeline.orchestration.instance import SETTINGS
from recall_pipeline.orchestration.resources import BUDGET_TAG
from recall_pipeline_tests.support.common import (
    CUTOFF,
    ROOT,
    TINY,
    cheat,
    command,
    hosted_study,
    listed,
    results_of,
    stored_result,
)
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows, write_study

ROWS = made_up_rows(170)
MATERIALISE = ["dagster", "asset", "materialize", "-m", "recall_pipeline.definitions", "--select"]


def test_the_bare_cli_runs_a_real_model_with_no_dagster_home(tmp_path):
    models = [{"id": TINY, "cutoff": CUTOFF}, {"id": "distilbert/distilgpt2"}]
    study = write_study(tmp_path, ROWS, models=models, reference="distilbert/distilgpt2", recall={"max_rows": 20})
    place = {"RECALL_STUDY": study, "RECALL_OUT": tmp_path / "out", "cwd": ROOT}
    command(*MATERIALISE, "*", "--partition", TINY, **place)
    summary = pd.read_csv(tmp_path / "out" / "summary.csv")
    assert summary["status"].tolist() == ["ranked", "missing"]
    records = pd.read_parquet(tmp_path / "out" / "records.parquet")
    assert records[["z_ref_delta", "p_memorized", "raw_confidence"]].notna().all().all()
    clean = records[records["date"].astype(str) > CUTOFF]
    assert summary["clean_acc"][0] == pytest.approx((clean["direction"] == clean["target_direction"]).mean(), abs=1e-6)
    baseline = json.loads((tmp_path / "out" / "models" / "EleutherAI%2Fpythia-14m" / "baseline.json").read_text())
    assert baseline["feature_means"]["loss"] == pytest.approx(clean["loss"].mean())
    assert "typo" in command(*MATERIALISE, "*", "--partition", "typo", code=1, **place).stderr


@pytest.mark.slow
def test_dg_launch(tmp_path, server):
    study = hosted_study(tmp_path, server, ROWS)
    place = {"RECALL_STUDY": study, "RECALL_OUT": tmp_path / "out", "DAGSTER_DISABLE_TELEMETRY": 1}
    command("dg", "launch", "--assets", "*", "--partition", "m", cwd=ROOT, **place)
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["rank"].tolist() == [1]


@pytest.fixture
def materialise(tmp_path, monkeypatch):
    """Run a job, or some assets, as the UI would."""
    monkeypatch.chdir(tmp_path)
    defs = standalone_defs()
    with dg.DagsterInstance.ephemeral() as instance:

        def run(model_id=None, *assets, **tags):
            job, keys = defs.resolve_job_def("add_model"), [dg.AssetKey(name) for name in assets] or None
            return job.execute_in_process(None, instance, model_id, False, asset_selection=keys, tags=tags)

        yield run


def failure_of(run):
    return run.get_step_failure_events()[0].step_failure_data.user_failure_data.description


def notes_of(run, name):
    return {key: entry.value for key, entry in run.asset_materializations_for_node(name)[0].metadata.items()}


@pytest.mark.slow
def test_a_check_fails_only_where_the_user_should_act(tmp_path, server, materialise):
    rows = made_up_rows(400)
    server.models |= {"org/rambler:1": Pretender(lambda prompt: "Lovely weather."), "cheat": cheat(rows, "2021-10-31")}
    server.models["new"] = Pretender()
    hosted_study(
        tmp_path, server, rows, models=listed(**dict.fromkeys(server.models, "2021-10-31") | {"new": "2026-01-01"})
    )
    runs = {model_id: materialise(model_id) for model_id in server.models}
    own = [each for key, run in runs.items() for each in run.get_asset_check_evaluations() if each.partition == key]
    failed = list({(each.partition, each.check_name): each for each in own if not each.passed}.values())
    assert [(each.partition, each.check_name, each.severity.value) for each in failed] == [
        ("org/rambler:1", "answers_readable", "WARN"),
        ("cheat", "no_memory", "ERROR"),
    ]
    assert "the rows that look memorised" in failed[1].description
    signs = {model_id: notes_of(run, "model_evaluation")["signs of memory"] for model_id, run in runs.items()}
    assert [model_id for model_id, text in signs.items() if text != "none"] == ["cheat"]
    shown = notes_of(runs["new"], "top3")
    assert shown["contaminated"] == "cheat; not known for m, org/rambler:1, new"
    assert len(shown["leaderboard"].records) == 2
    # A check's pane shows its latest evaluation, and the last model to run has passed.
    latest = {each.check_name: each for each in runs["new"].get_asset_check_evaluations()}
    assert {name: each.partition for name, each in latest.items() if not each.passed} == {
        "answers_readable": "org/rambler:1",
        "no_memory": "cheat",
        "none_contaminated": None,
    }
    versions = [
        run.asset_materializations_for_node("control_baseline")[0].tags["dagster/data_version"]
        for run in (runs["m"], materialise("m"), runs["cheat"])
    ]
    assert versions[0] == versions[1] != versions[2]


@pytest.mark.slow
def test_no_asset_builds_another_and_missing_models_are_named(tmp_path, server, materialise):
    server.models["old"] = Pretender()
    hosted_study(tmp_path, server, ROWS)
    assert "Materialise reference_features first" in failure_of(materialise("m", "mia_features"))
    assert not server.seen
    results_of(tmp_path / "study.toml")
    hosted_study(tmp_path, server, ROWS, models=listed(m=CUTOFF, old="2019-06-30", gone=CUTOFF, later=CUTOFF))
    assert "no chat model gone" in failure_of(materialise("gone"))
    assert "Materialise model_answers first" in failure_of(materialise("old", "control_baseline"))
    assert materialise(None, "top3", "report").success
    result, _ = stored_result(tmp_path / "out")
    assert [model.status for model in result.models] == ["ranked", "outdated", "failed", "missing"]
    assert "3 of 4 models have no result" in result.verdict
    assert set(pd.read_parquet(tmp_path / "out" / "records.parquet")["model"]) == {"m"}

    (tmp_path / "rows.jsonl").write_text('{"prompt": "p", "target_direction": 2, "date": "2020-01-01"}')
    assert "rows.jsonl: line 1: the target_direction" in failure_of(materialise("m"))
    assert "rows.jsonl: line 1: the target_direction" in failure_of(materialise(None, "top3", "report"))
    assert stored_result(tmp_path / "out")[0] == result
    assert all(
        "This report is outdated" in (tmp_path / "out" / name).read_text() for name in ("top3.md", "report.html")
    )


@pytest.mark.slow
def test_only_new_replies_are_read_and_a_changed_statistic_reads_none(tmp_path, server, monkeypatch):
    read = []

    def counting_tabulate(predictions, texts, *others):
        read.extend(texts)
        return tabulate(predictions, texts, *others)

    monkeypatch.setattr(runner, "tabulate", counting_tabulate)
    for rows, settings, total in (
        (ROWS, {}, 170),
        (ROWS, {"min_auc": 0.7, "min_valid": 40}, 170),
        (made_up_rows(172), {}, 172),
    ):
        results_of(hosted_study(tmp_path, server, rows, **settings))
        assert len(read) == total


@pytest.mark.parametrize("tag", ["dagster/backfill", BUDGET_TAG])
def test_the_runs_of_a_backfill_share_one_budget(tmp_path, server, materialise, tag):
    server.models["n"] = Pretender()
    hosted_study(tmp_path, server, ROWS, {"max_calls": 200})
    inputs = "evaluation_rows", "questions", "control_corpus", "memorized_corpus", "control_forecast", "race"
    assets = *inputs, "planted_model", "model_answers"
    assert materialise("m", *assets, **{tag: "one"}).success
    assert "over its budget of 200" in failure_of(materialise("n", *assets, **{tag: "one"}))
    assert len(server.seen) <= 200


@pytest.mark.slow
def test_runs_that_finish_together_drop_no_model(tmp_path, server):
    server.models = {f"m{n}": Pretender() for n in range(3)}
    hosted_study(tmp_path, server, ROWS)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: command(*MATERIALISE, "*", "--partition", name, cwd=tmp_path), server.models))
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["rank"].tolist() == [1, 2, 3]


def test_every_asset_is_described_and_telemetry_is_off(tmp_path):
    assert all(spec.description for spec in standalone_defs().resolve_all_asset_specs())
    assert main(["init", str(tmp_path)]) == 0
    assert all(SETTINGS in (folder / "dagster.yaml").read_text() for folder in (ROOT, tmp_path))
    assert main(["init", str(tmp_path)]) == 2

import json
import os
import re
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import dagster as dg
import pandas as pd
import pytest

from recall_pipeline.cli.main import main
from recall_pipeline_tests.support.common import (
    BIN,
    CUTOFF,
    command,
    files_holding,
    hosted_study,
    running,
    skilled,
    wait_until,
)
from recall_pipeline_tests.support.stand_in import Pretender, StandIn
from recall_pipeline_tests.support.studies import made_up_rows, write_study

ROWS = made_up_rows(170)
KEY = "sk-test-0123456789"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs(folder):
    return [(folder / name).read_bytes() for name in ("top3.md", "summary.csv", "records.parquet", "report.html")]


@pytest.mark.slow
def test_one_failure_stops_no_other_and_no_key_is_written(tmp_path, server):
    models = [{"id": name, "provider": "lab", "cutoff": CUTOFF} for name in ("leaky", "m")]
    server.models["leaky"] = Pretender()
    server.fault = lambda seen: (
        (500, f"bad {seen.key}", {}) if (seen.body["model"], seen.prompt) == ("leaky", ROWS[9]["prompt"]) else None
    )
    hosted_study(tmp_path, server, ROWS, {"api_key_env": "LAB_KEY", "max_retries": 0}, models=models)
    done = command("recall-pipeline", "run", code=1, LAB_KEY=KEY)
    assert "leaky (failed): Incomplete: 1 of 170" in done.stdout
    assert pd.read_csv("out/summary.csv")[["model", "status"]].to_numpy().tolist() == [
        ["m", "ranked"],
        ["leaky", "failed"],
    ]
    assert KEY not in done.stdout + done.stderr
    assert not files_holding(tmp_path, KEY)
    with dg.DagsterInstance.from_config("out/.dagster") as instance:
        runs = {run.tags.get("dagster/partition"): run.is_success for run in instance.get_runs()}
        assert runs == {None: True, "m": True, "leaky": False}
        assert not instance.telemetry_enabled


def test_a_rerun_and_a_new_row_pay_only_for_what_is_new(tmp_path, server, capsys):
    hosted_study(tmp_path, server, ROWS)
    assert main(["check"]) == 0
    assert "170 new calls" in capsys.readouterr().out
    assert main(["run"]) == 0
    assert len(server.seen) == 4 + 170
    first, server.fault = outputs(tmp_path / "out"), lambda seen: (0, "", {})
    (tmp_path / "out" / "models" / "m" / "answers.parquet").unlink()
    assert main(["run", "--fail-on", "contaminated"]) == 0
    assert outputs(tmp_path / "out") == first
    capsys.readouterr()
    assert main(["run", "--json", "--fail-on", "not-better-than-baseline"]) == 3
    assert json.loads(capsys.readouterr().out)["models"][0]["rank"] == 1
    assert len(server.seen) == 4 + 170

    server.fault = lambda seen: None
    hosted_study(tmp_path, server, made_up_rows(171))
    assert main(["run"]) == 0
    assert len(server.seen) == 4 + 171
    assert main(["run", "--model", "typo"]) == 2


def test_a_run_over_budget_is_refused_before_it_spends(tmp_path, server, capsys):
    server.models["n"] = Pretender()
    hosted_study(tmp_path, server, ROWS, {"max_calls": 400}, recall={"max_rows": 50})
    assert main(["run"]) == main(["check"]) == 2
    assert "at least 448 requests to lab, over its budget of 400. Raise max_calls" in capsys.readouterr().err
    assert len(server.seen) == 2 * 4


@pytest.mark.slow
def test_a_trial_is_kept_apart_and_its_replies_are_used_again(tmp_path, server, capsys):
    hosted_study(tmp_path, server, ROWS)
    assert main(["run", "--limit", "20"]) == 0
    assert "TRIAL ONLY" in capsys.readouterr().out
    assert not (tmp_path / "out" / "top3.md").exists()
    assert pd.read_parquet("out/trial/records.parquet")["exposed"].sum() == 10
    assert main(["run"]) == 0
    assert len(server.seen) == 4 + 170


@pytest.mark.slow
def test_a_manifest_repeats_a_run_and_refuses_changed_inputs(tmp_path, server, capsys):
    study = hosted_study(tmp_path / "study", server, ROWS)
    repeat = ["run", "--from-manifest", "out/manifest.json", "--out", "again"]
    assert main(["run", str(study)]) == main(repeat) == 0
    assert outputs(tmp_path / "again") == outputs(tmp_path / "out")
    hosted_study(study.parent, server, ROWS[1:])
    assert main(repeat) == 2
    assert "rows.jsonl has changed" in capsys.readouterr().err


@pytest.mark.slow
def test_after_kill_9_only_requests_in_flight_are_repeated(tmp_path, server):
    hosted_study(tmp_path, server, ROWS, {"max_concurrency": 4})
    server.latency = 0.05
    with running([BIN / "recall-pipeline", "run"], tmp_path / "log") as process:
        wait_until(lambda: len(server.seen) > 50)
        process.kill()
    assert len(server.seen) < 170
    server.latency = 0
    assert main(["run"]) == 0
    assert len(server.seen) <= 4 + 170 + 4
    assert main(["run", "--out", "undisturbed"]) == 0
    assert outputs(tmp_path / "out") == outputs(tmp_path / "undisturbed")


@pytest.mark.slow
def test_providers_run_side_by_side_each_with_its_own_key(tmp_path, server):
    def hold_until_both_work(seen):
        if seen.prompt.startswith("Case"):
            wait_until(lambda: all(len(each.seen) > 4 for each in (server, other)), 100)

    with StandIn({"n": Pretender()}) as other:
        server.fault = other.fault = hold_until_both_work
        models = [{"id": name, "provider": name, "cutoff": CUTOFF} for name in "mn"]
        providers = {"m": server.provider(api_key_env="M_KEY", max_retries=0), "n": other.provider(max_retries=0)}
        write_study(tmp_path, ROWS, models=models, providers=providers)
        command("recall-pipeline", "run", M_KEY=KEY)
    assert [Counter(seen.key for seen in each.seen) for each in (server, other)] == [{KEY: 344}, {None: 344}]


@pytest.mark.slow
def test_a_newer_model_behind_the_name_is_never_crowned(tmp_path, server, capsys):
    hosted_study(tmp_path, server, ROWS)
    assert main(["run"]) == 0
    before, rows = (tmp_path / "out" / "summary.csv").read_text(), made_up_rows(260)
    server.models["m"] = replace(skilled(rows, 1), answers_as="m-2026")
    hosted_study(tmp_path, server, rows)
    assert main(["run"]) == 1
    assert "m-2026" in capsys.readouterr().out
    assert (tmp_path / "out" / "summary.csv").read_text() == before
    assert (tmp_path / "out" / "top3.md").read_text().startswith("> **This report is outdated")
    server.models["m"] = Pretender()
    assert main(["run"]) == 0
    assert pd.read_csv("out/summary.csv")["clean_acc"][0] < 0.62
    assert "outdated" not in (tmp_path / "out" / "top3.md").read_text() + (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_a_refused_row_is_asked_once_more_each_run_and_stands_if_the_server_is_down(tmp_path, server):
    hosted_study(tmp_path, server, ROWS)
    server.fault = lambda seen: (
        (400, {"error": "Content Exists Risk"}, {}) if seen.prompt == ROWS[9]["prompt"] else None
    )
    assert main(["run"]) == 0
    assert "Content Exists Risk" in pd.read_parquet("out/records.parquet")["problem"][9]
    server.fault = lambda seen: (0, "", {})
    assert main(["run"]) == 0
    server.fault = lambda seen: None
    server.seen.clear()
    assert main(["run"]) == main(["run"]) == 0
    assert [seen.prompt for seen in server.seen] == [ROWS[9]["prompt"]]
    assert pd.read_parquet("out/records.parquet")["signal"].notna().all()


def test_check_quotes_what_the_report_then_gives(tmp_path, server, capsys):
    server.models["m"].answers_as = "m-snapshot"
    models = [{"id": "m", "provider": "lab", "cutoff": CUTOFF, "price": {"input": 100, "output": 400}}]
    hosted_study(tmp_path, server, ROWS, {"max_usd": 0.5}, models=models, recall={"max_rows": 30})
    assert main(["run"]) == 2
    assert "max_usd" in capsys.readouterr().err
    hosted_study(tmp_path, server, ROWS, models=models, recall={"max_rows": 30})
    assert main(["check"]) == 0
    quoted = float(re.search(r"200 new calls, in .* and \$(\S+)\.", capsys.readouterr().out)[1])
    assert main(["run"]) == 0
    assert pd.read_csv("out/summary.csv")["cost_usd"][0] == pytest.approx(quoted, rel=0.6)
    assert "m (answered as m-snapshot)" in (tmp_path / "out" / "top3.md").read_text()


@pytest.mark.slow
def test_a_corrected_cutoff_of_the_answering_name_is_followed(tmp_path, server):
    server.models["m"].answers_as = "inner-v2"
    hosted_study(tmp_path, server, ROWS, models=[{"id": "m", "provider": "lab"}], cutoffs="cutoffs.yaml")
    for day in ("2018-06-30", "2019-06-30"):
        (tmp_path / "cutoffs.yaml").write_text(f"models:\n  inner-v2: {day}\n")
        assert main(["run"]) == 0
        assert pd.read_csv("out/summary.csv")["effective_cutoff"][0] == day


def test_a_hosted_model_with_no_known_cutoff_is_bad_input(tmp_path, server, capsys):
    hosted_study(tmp_path, server, ROWS, models=[{"id": "m", "provider": "lab"}])
    assert main(["run"]) == 2
    assert "Add `cutoff" in capsys.readouterr().err
    assert not any(seen.prompt.startswith("Case") for seen in server.seen)


@pytest.mark.slow
def test_help_and_an_unchanged_study_load_nothing_heavy(tmp_path, server):
    def imported(*arguments):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", "-m", "recall_pipeline", *arguments],
            env=os.environ,
            capture_output=True,
            text=True,
            check=True,
        )
        return {line.split("|")[-1].strip() for line in done.stderr.splitlines()}

    assert not imported("--help") & {"numpy", "pydantic"}
    hosted_study(tmp_path, server, ROWS)
    assert imported("run") & {"dagster", "torch"} == {"dagster"}
    assert not imported("run") & {"dagster", "torch", "sklearn"}

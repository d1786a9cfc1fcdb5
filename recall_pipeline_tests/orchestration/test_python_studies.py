"""Whole studies of Python models."""

import datetime as dt
import json
import shutil

import pandas as pd
import pytest
import time_machine
import tomli_w

from recall_pipeline import Guard, InputError
from recall_pipeline.cli.main import main
from recall_pipeline.store import file_digest
from recall_pipeline_tests.support.agents import agent_study
from recall_pipeline_tests.support.common import CUTOFF, files_holding, listed, loaded, records_of, results_of
from recall_pipeline_tests.support.studies import made_up_rows, write_study

TOMORROW = str(dt.date.today() + dt.timedelta(days=1))
AGENT = {"id": "agent", "provider": "python", "call": "agent:predict", "cutoff": CUTOFF}
# It fails on one row while a file is there. Its key is put together, so that no source file holds it.
FLAKY = """
from pathlib import Path
HERE = Path(__file__).parent

def predict(prompt, as_of):
    with open(HERE / "calls.log", "a") as log:
        log.write(".")
    if prompt.startswith("Case 7:") and (HERE / "outage").exists():
        raise ConnectionError("Bearer " + "TERCES-ks"[::-1])
    return len(prompt) % 3 - 1
"""


def new_calls(folder):
    log = folder / "calls.log"
    calls = len(log.read_text()) if log.exists() else 0
    log.unlink(missing_ok=True)
    return calls


def run(study, *options):
    return main(["run", str(study), "--out", str(study.parent / "out"), *map(str, options)])


@pytest.mark.slow
def test_recall_catches_a_tool_that_sees_the_future_and_no_agent_that_keeps_to_as_of(tmp_path):
    study = agent_study(tmp_path, ["sees_everything", "a_day_late", "keeps_to_as_of", "guesses"], stocks=4, masked={})
    _, models = results_of(study)
    signs = {name: set(model.assessment.signs) for name, model in models.items()}
    assert signs["sees_everything"] >= {"recall", "late-recall"}
    assert signs["a_day_late"] >= {"recall", "late-recall"}
    assert signs["keeps_to_as_of"] == signs["guesses"] == set()
    assert {name for name, model in models.items() if model.status == "ranked"} == {"keeps_to_as_of", "guesses"}


@pytest.mark.slow
def test_a_race_asks_fewer_rows_and_check_quotes_it_without_a_call(tmp_path, capsys):
    agents = ["skilled", "skilled_and_guesses", "keeps_to_as_of", "guesses"]
    study = agent_study(tmp_path, agents, days=400, stocks=4, race={"finalists": 3}, recall={"max_rows": 0})
    assert main(["check", str(study), "--out", str(tmp_path / "out")]) == 0
    assert "new calls" in capsys.readouterr().out
    assert new_calls(tmp_path) == 0
    _, models = results_of(study)
    assert [model.status for model in models.values()].count("eliminated") == 1
    assert new_calls(tmp_path) < 4 * 1600


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("python")
    study = write_study(folder, made_up_rows(160), models=[AGENT], recall={"max_rows": 0})
    (folder / "agent.py").write_text(FLAKY)
    (folder / "outage").touch()
    assert run(study) == 0
    assert new_calls(folder) == 160
    return folder


@pytest.fixture
def study(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "copy") / "study.toml"


def test_an_exception_costs_one_row_until_the_next_run(study):
    folder = study.parent
    assert records_of(folder, "agent")["problem"].dropna().tolist() == [
        "it raised ConnectionError at line 9 of agent.py (Bearer [key])"
    ]
    assert not files_holding(folder, "sk-SECRET")
    (folder / "outage").unlink()
    assert (run(study), new_calls(folder)) == (0, 1)
    assert records_of(folder, "agent")["signal"].notna().all()
    assert (run(study), new_calls(folder)) == (0, 0)


def test_an_edit_outdates_the_result_and_check_says_so(study, capsys):
    folder = study.parent
    (folder / "agent.py").write_text(FLAKY.replace("len(prompt) % 3 - 1", "7"))
    assert run(study, "--from-manifest", folder / "out" / "manifest.json") == 2
    assert "the source of agent:predict has changed" in capsys.readouterr().err
    assert main(["check", str(study), "--out", str(folder / "out")]) == 0
    said = capsys.readouterr().out
    assert "its source or its revision has changed" in said
    assert "160 new calls" in said
    assert (run(study), new_calls(folder)) == (0, 160)
    assert set(records_of(folder, "agent")["signal"].dropna()) == {7}


@pytest.mark.parametrize(
    ("call", "limits", "message"),
    [("agent:perdict", {}, "has no perdict"), ("agent:predict", {"max_calls": 100}, "Raise max_calls")],
)
def test_a_bad_call_or_budget_stops_the_run_before_any_row(tmp_path, server, capsys, call, limits, message):
    (tmp_path / "agent.py").write_text(FLAKY)
    models = [*listed(m=CUTOFF), AGENT | {"call": call}]
    assert (
        run(
            write_study(
                tmp_path, made_up_rows(160), models=models, providers={"lab": server.provider(), "python": limits}
            )
        )
        == 2
    )
    assert message in capsys.readouterr().err
    assert new_calls(tmp_path) == 0
    # A budget needs the hosted model's probe, and a bad call doesn't.
    assert not [seen for seen in server.seen if not limits or seen.prompt.startswith("Case")]


def test_nothing_in_an_output_folder_gets_code_imported(study, monkeypatch, capsys):
    """The folder comes from someone else. Its module is on the path and beside its studies, and leaves a mark."""
    out = study.parent / "out"
    mark = out / "imported"
    (out / "planted.py").write_text(f"open({str(mark)!r}, 'w').close()\ndef predict(prompt, as_of): return 1")
    monkeypatch.syspath_prepend(out)
    for path in out.rglob("*.json"):
        path.write_text(path.read_text().replace("agent:predict", "planted:predict"))
    assert "planted:predict" in (out / "models" / "agent" / "respondent.json").read_text()
    with pytest.raises(InputError, match="never imported"):
        Guard.load(out, "agent")

    theirs = tomli_w.dumps({"rows": "../rows.jsonl", "models": [AGENT | {"call": "planted:predict"}]})
    (out / "audit.toml").write_text(theirs)
    assert main(["run", str(out / "audit.toml"), "--out", str(out)]) == 2
    assert "may not name code" in capsys.readouterr().err

    (out / "theirs.toml").write_text(theirs)
    manifest = json.loads((out / "manifest.json").read_text())
    manifest |= {
        "study": "theirs.toml",
        "input_hashes": {"theirs.toml": file_digest(out / "theirs.toml")},
        "models": {},
    }
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert main(["run", "--from-manifest", str(out / "manifest.json"), "--out", str(out)]) == 2
    assert "name it yourself" in capsys.readouterr().err

    found = {"id": "planted:predict", "provider": "python", "first_seen": "2020-01-01", "admitted": "2020-01-01"}
    (out / "discovered.json").write_text(json.dumps({"models": [found | {"call": "planted:predict"}]}))
    assert list(loaded(study).models) == ["agent"]
    assert run(study) == 0
    assert not mark.exists()

    # The mark does appear once the user names that study.
    assert main(["check", str(out / "theirs.toml"), "--out", str(out)]) == 0
    assert mark.exists()


def test_a_live_agent_is_checked_forecast_and_scored_with_one_call_a_row(tmp_path, capsys):
    rows = made_up_rows(4, per_date=4)
    today = [{"prompt": row["prompt"], "subject": row["subject"], "date": TOMORROW, "return": None} for row in rows]
    study = write_study(tmp_path, today, models=[AGENT | {"cutoff": "live"}], recall={"max_rows": 0})
    (tmp_path / "agent.py").write_text(FLAKY)
    assert main(["check", str(study), "--out", str(tmp_path / "out")]) == 0
    assert "A forecast would make 4 new calls" in capsys.readouterr().out
    assert (main(["forecast", str(study), "--out", str(tmp_path / "out")]), new_calls(tmp_path)) == (0, 4)
    resolved = [row | {"return": number / 100 - 0.015} for number, row in enumerate(today)]
    write_study(tmp_path, resolved, models=[AGENT | {"cutoff": "live"}], recall={"max_rows": 0})
    with time_machine.travel(dt.datetime.now(dt.UTC) + dt.timedelta(days=5)):
        assert (run(study), new_calls(tmp_path)) == (0, 0)
    assert pd.read_csv(tmp_path / "out" / "summary.csv")["live_rows"].tolist() == [4]

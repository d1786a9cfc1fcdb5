"""Answers that a user already has."""

import json

import numpy as np
import pandas as pd
import pytest

from recall_pipeline import InputError, audit
from recall_pipeline.cli.main import main
from recall_pipeline.rows.inputs import read_inputs
from recall_pipeline_tests.simulations.simulation import Design, World
from recall_pipeline_tests.support.common import CUTOFF, hosted_study, listed, loaded, records_of, results_of
from recall_pipeline_tests.support.studies import made_up_rows, write_study

WORLD = World(Design(dates=300, subjects=8, market=0.3, drift=0.1), 0)
HALF = str(WORLD.day(150))


def lines(model, signal, **more):
    rows = {"date": WORLD.timeline.dates, "subject": [f"S{n}" for n in WORLD.subject], "return": WORLD.panel.returns}
    return pd.DataFrame({**rows, "model": model, "signal": signal, "arm": "forecast", **more})


def test_one_command_from_a_backtest_to_the_report(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("recall_pipeline.rows.inputs.read_answer_file", lambda *_: pytest.fail("it was read twice"))
    answers = [
        lines("cheat", WORLD.cheating(WORLD.remembered(150))),
        lines("honest", WORLD.honest(0.4))[(WORLD.step + WORLD.subject) % 10 > 0].sample(frac=1, random_state=0),
        lines("bull", 1.0, cutoff="2001"),
        lines("recaller", np.where(WORLD.step < 150, WORLD.panel.returns, np.nan), arm="Recall")[::5],
    ]
    pd.concat(answers).to_csv(tmp_path / "answers.csv", index=False, sep=";")
    arguments = ["audit", str(tmp_path / "answers.csv"), "--out", str(tmp_path / "out"), "--cutoff", HALF]
    assert main([*arguments, "--json", "--fail-on", "suspect"]) == 3
    assert json.loads(capsys.readouterr().out)["verdict"].startswith("honest beats the baseline")
    summary = pd.read_csv(tmp_path / "out" / "summary.csv", index_col="model")
    assert summary["memory"].to_dict() == {
        "honest": "no sign",
        "cheat": "suspect",
        "bull": "untested",
        "recaller": "remembers",
    }
    assert summary["rank"].isna().tolist() == [False, False, False, True]
    assert summary["effective_cutoff"][["bull", "cheat"]].tolist() == ["2001-12-31", HALF]
    assert summary["all_rows_sharpe"]["cheat"] > 3 > abs(summary["sharpe"]["cheat"])
    assert "add \\[masked\\]" in (tmp_path / "out" / "top3.md").read_text()

    records = records_of(tmp_path, "honest").assign(date=lambda table: pd.to_datetime(table["date"]))
    joined = records.merge(answers[1], on=["date", "subject"], validate="1:1")
    assert len(joined) == len(records) == len(answers[1])
    assert joined["signal_x"].tolist() == pytest.approx(joined["signal_y"].tolist())
    clean = joined[~joined["exposed"]].groupby("date")[["signal_x", "return_x"]]
    by_date = clean.apply(lambda some: some.corr("spearman").iloc[0, 1])
    assert clean.size().min() >= 5
    assert summary["ic"]["honest"] == pytest.approx(by_date.mean(), abs=1e-6)
    assert main([*arguments, "--fail-on", "contaminated"]) == 3
    assert "Nothing has changed" in capsys.readouterr().err


def test_a_data_frame_from_python_with_the_registry_s_cutoff(tmp_path):
    frame = lines("gpt2", WORLD.honest(0.4)).assign(date=lambda table: table["date"] + pd.Timedelta(days=5600))
    free, costly = (audit(frame.set_index(["date", "subject"]), out=tmp_path, cost_bps=bps).iloc[0] for bps in (0, 20))
    # No recall is recorded, so the rows between its cutoff and its release aren't clean.
    assert (str(free["effective_cutoff"]), free["rank"], free["ic"]) == ("2019-11-05", 1, costly["ic"])
    assert costly["sharpe"] < free["sharpe"]


def test_imported_answers_are_ranked_beside_a_hosted_model_s(tmp_path, server):
    rows = made_up_rows(170)
    pd.DataFrame(rows[::-1]).assign(signal=lambda table: table["target_direction"] / 2).to_csv(tmp_path / "mine.csv")
    models = [*listed(m=CUTOFF), {"id": "mine", "predictions": "mine.csv", "cutoff": "2017"}]
    result, found = results_of(hosted_study(tmp_path, server, rows, models=models))
    assert (result.rows, found["mine"].rank, found["mine"].clean_acc.value, found["m"].rank) == (170, 1, 1, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,signal,return\n2020-01-02,0.5,0.01\n", "'answers' has no known cutoff"),
        ("model,date,signal,return\na,2020-01-02,0.5,0.01\nb,2020-01-02,0.5,-0.02\n", "line 3: the outcome of"),
        ("date,return\n2020-01-02,0.01\n", "no column 'signal'"),
    ],
)
def test_bad_answers_are_refused_by_name(tmp_path, text, message):
    (tmp_path / "answers.csv").write_text(text)
    with pytest.raises(InputError, match=f"answers.csv.*{message}"):
        audit(tmp_path / "answers.csv", out=tmp_path / "out")


def test_events_of_one_subject_and_day_stay_apart_and_are_shared_by_models(tmp_path):
    events = [("a", 0.01, 0.1), ("a", -0.02, 0.2), ("a", 0.01, 0.3), ("b", -0.02, 0.4), ("b", 0.01, 0.5)]
    pd.DataFrame(events, columns=["model", "return", "signal"]).assign(date="2020-01-02", subject="S").to_csv(
        tmp_path / "e.csv"
    )
    study = write_study(tmp_path, [], models=[{"id": name, "predictions": "e.csv", "cutoff": "2019"} for name in "ab"])
    study.write_text(study.read_text().replace('rows = "rows.jsonl"\n', ""))
    inputs = read_inputs(loaded(study))
    assert inputs.rows["row_id"].tolist() == ["S 2020-01-02", "S 2020-01-02 #2", "S 2020-01-02 #3"]
    assert inputs.imported.merge(inputs.rows)[["model", "return", "signal"]].to_numpy().tolist() == list(
        map(list, events)
    )


def test_the_options_for_live_answers_and_exposures_reach_the_study(tmp_path):
    answers = pd.DataFrame(made_up_rows(300, per_date=5)).drop(columns="prompt")
    answers = answers.assign(signal=np.arange(300) % 7 - 3, beta=np.arange(300) % 4, sector=answers["subject"] < "S2")
    answers.assign(answered_at=answers["date"] + " 09:00").to_csv(tmp_path / "a.csv", index=False)
    options = ["--cutoff", "Live", "--factor", "beta", "--groups", "sector", "--timezone", "asia/tokyo"]
    assert main(["audit", str(tmp_path / "a.csv"), "--out", str(tmp_path / "out"), *options]) == 0
    study = loaded(tmp_path / "out" / "audit.toml")
    assert (study.settings.factors, study.settings.groups, study.models["a"].live_only) == (["beta"], "sector", True)
    stored = pd.read_parquet(tmp_path / "out" / "inputs" / "imported_answers.parquet")
    assert stored["answered_at"][0] == pd.Timestamp("2018-01-05 00:00")

import shutil

import numpy as np
import pandas as pd
import pytest

from recall_pipeline import ModelError, forecast
from recall_pipeline.cli.main import main
from recall_pipeline.forward.live_rows import LiveCounts
from recall_pipeline.metrics.backtest import Backtest
from recall_pipeline.metrics.panel import Panel
from recall_pipeline_tests.support.common import listed, records_of, results_of, stored_result
from recall_pipeline_tests.support.forward import SUBJECTS, Market, at, day
from recall_pipeline_tests.support.stand_in import Pretender, chat_reply

OLD = "2023-12-31"


@pytest.fixture
def market(tmp_path, server):
    market = Market(tmp_path, server)
    server.models["m"] = market.model(0.25)
    return market


@pytest.mark.slow
def test_the_leaders_and_the_waiting_are_asked_and_a_run_buys_none_of_it_again(market, server, capsys):
    for seed, (name, skill) in enumerate({"a": 0.3, "b": 0.25, "c": 0.25, "d": -0.2, "new": 0.3}.items()):
        server.models[name] = market.model(skill, seed + 1)
    market.write(market.rows_with(60, 8), models=listed(a=OLD, b=OLD, c=OLD, d=OLD, new="2030-01-01"))
    results_of(market.study)
    assert not [prompt for prompt in market.asked() if "day 60." in prompt]

    server.seen.clear()
    market.forecast(60)
    seal, table = market.ledger()["hash"].iloc[-1], market.forecasts()
    printed = capsys.readouterr()
    assert f"Seal: {seal}" in printed.out
    assert "Not asked (outside the top three): d." in printed.out
    assert "Starting a new ledger" in printed.err
    assert all(text in (market.out / "report.html").read_text() for text in (seal, "Positions for 2024-03-01"))
    assert list(table) == [
        "model",
        "row_id",
        "date",
        "subject",
        "signal",
        "weight",
        "answered_at",
        "deadline",
        "status",
    ]
    assert table.groupby("model").size().to_dict() == dict.fromkeys(["a", "b", "c", "new", "blend"], 8 * SUBJECTS)
    assert len(market.asked()) == 4 * 8 * SUBJECTS
    market.forecast(61)
    assert len(market.asked()) == len(market.ledger()) == 4 * 8 * SUBJECTS
    assert "new ledger" not in capsys.readouterr().err
    a_day_later = table.assign(weight=table["weight"].where(table["date"] > str(day(60))))
    pd.testing.assert_frame_equal(market.forecasts(), a_day_later)

    server.seen.clear()
    market.write(market.rows_with(68))
    result, found = results_of(market.study)
    assert len(market.asked()) == len(market.asked("d")) == 8 * SUBJECTS
    assert (found["a"].live.rows, found["a"].clean_rows, found["d"].live) == (80, 680, None)
    assert (found["new"].status, found["new"].clean_rows, found["new"].assessment.coverage) == ("ranked", 80, 1)
    assert result.ledger.seal == seal
    assert all(seal in (market.out / name).read_text() for name in ("top3.md", "report.html"))
    summary = pd.read_csv(market.out / "summary.csv", index_col="model")
    assert (summary.loc["a", "live_rows"], summary.loc["d", "live_rows"]) == (80, 0)

    records = records_of(market.folder, "a").query("live")
    by_date = records.groupby("date").apply(lambda rows: rows["signal"].corr(rows["return"], "spearman"))
    assert summary.loc["a", "live_ic"] == pytest.approx(by_date.mean(), abs=1e-6)
    panel = Panel.of(pd.read_parquet(market.out / "inputs" / "evaluation_rows.parquet"))
    traded = Backtest(panel, records_of(market.folder, "a")["signal"].to_numpy()).weights()
    assert table.query("model == 'a'")["weight"].tolist() == pytest.approx(traded[-80:], abs=1e-6)


def test_a_blank_line_that_no_reply_stands_behind_is_asked_again(market, server):
    """Format 3 sealed such lines when a model failed to load. An unreadable reply is not bought or sealed twice."""
    readable, server.models["m"] = server.models["m"], Pretender(lambda prompt: "Who knows?", logprobs=None)
    market.write(market.rows_with(40, 3))
    market.forecast(40, code=1)
    market.forecast(40, code=1)
    assert len(market.asked()) == len(market.ledger()) == 3 * SUBJECTS

    shutil.rmtree(market.out / "cache")
    server.models["m"] = readable
    market.forecast(40)
    assert market.forecasts()["signal"].notna().all()
    assert market.ledger()["signal"].notna().tolist() == [False] * 3 * SUBJECTS + [True] * 3 * SUBJECTS


@pytest.mark.slow
def test_what_is_not_live_is_counted(market, server):
    market.write(market.rows_with(40, 8))
    market.forecast(41)  # A day late for the first of them.
    rows = market.rows_with(47, 1)
    rows[410]["prompt"] += " strongly"
    rows[420]["return"] = None
    rows[400]["deadline"] = f"{day(41)} 13:00:00"  # Moved later, which makes nothing live.
    rows[440]["date"] = str(day(39))
    del rows[430:433]
    market.write(rows)
    found = results_of(market.study)[1]
    assert found["m"].live.counts == LiveCounts(open=11, overdue=1, dropped=4, late=10)
    assert found["m"].live.rows == 80 - 11 - 4 - 10
    assert "outcomes-missing" in found["m"].warnings
    assert not found["m"].recommended

    server.models["other"] = market.model(0.25, seed=2)
    changes = {
        "as m": {"name": "other"},
        "an earlier revision": {"revision": "new weights"},
        "earlier wording": {"system_prompt": "Be bold."},
        "no longer listed": {"id": "other"},
    }
    for what, change in changes.items():
        market.write(rows, models=[listed(m=OLD)[0] | change])
        result = results_of(market.study)[0]
        assert result.models[0].live is None
        assert [(each.model, each.what, each.live.ic) for each in result.ledger.earlier] == [
            ("m", what, found["m"].live.ic)
        ]
        assert f"| m ({what}) | 55 on 6 dates |" in (market.out / "top3.md").read_text()


@pytest.mark.slow
def test_the_first_answer_stands_though_the_cache_is_lost_and_the_model_then_knows_the_outcome(market, server):
    market.write(market.rows_with(40, 8))
    market.forecast(40)
    first = market.forecasts()
    shutil.rmtree(market.out / "cache")
    server.models["m"] = market.model(1.0)
    market.forecast(40)
    pd.testing.assert_frame_equal(market.forecasts(), first)
    market.write(market.rows_with(48))
    assert results_of(market.study)[1]["m"].live.ic.value < 0.5
    assert records_of(market.folder, "m").query("live")["signal"].tolist() == pytest.approx(first["signal"].tolist())


@pytest.mark.parametrize("by", ["cutoff", "citation"])
@pytest.mark.slow
def test_a_model_that_can_look_outcomes_up_is_ranked_on_its_live_rows_alone(market, server, by):
    def with_a_citation(seen):
        reply = chat_reply("searcher", server.models["searcher"], seen.prompt, 0)
        reply["choices"][0]["message"]["annotations"] = [{"type": "url_citation"}]
        return (200, reply, {}) if seen.body["model"] == "searcher" else None

    server.models["searcher"] = market.model(1.0, seed=3, until=60)
    if by == "citation":
        server.fault = with_a_citation
    market.write(market.rows_with(60, 20), models=listed(m=OLD, searcher="live" if by == "cutoff" else OLD))
    searcher = results_of(market.study)[1]["searcher"]
    assert (searcher.status, searcher.clean_rows) == ("waiting", 0)
    assert "only its live rows count" in searcher.reason

    market.forecast(60)
    market.write(market.rows_with(80))
    result, found = results_of(market.study)
    # Its first day's answers came after that day began, and the next day has answers of its own.
    assert [(model.model, model.clean_rows) for model in result.ranked] == [("m", 800), ("searcher", 190)]
    assert abs(found["searcher"].clean.ic.value) < 0.15
    if by == "citation":
        assert "live-below-backtest" in found["searcher"].warnings
    assert "live-below-backtest" not in found["m"].warnings


@pytest.mark.slow
def test_a_leader_whose_run_failed_is_still_asked_and_its_answers_are_scored(market, server):
    server.models["n"] = market.model(0.1)
    market.write(market.rows_with(40, 1))
    results_of(market.study)
    market.forecast(40)
    market.write(market.rows_with(42, 1))
    server.fault = lambda seen: (401, "", {}) if seen.body["model"] == "m" else None
    result, found = results_of(market.study, code=1)
    assert (found["m"].status, found["m"].live.rows, result.ledger.earlier) == ("failed", SUBJECTS, [])
    server.fault = lambda seen: None
    market.forecast(42)
    assert {"m", "n"} <= set(market.forecasts()["model"])


def test_a_study_can_begin_with_open_rows_and_python_has_the_same_call(market):
    market.write(market.rows_with(0, 1))
    with at(0):
        table = forecast(market.study, out=market.out)
    assert table.attrs["seal"] == market.ledger()["hash"].iloc[-1]
    assert table["answered_at"].dt.strftime("%Y-%m-%d %H %Z").unique().tolist() == ["2024-01-01 12 UTC"]
    assert (table["weight"].sum(), table["weight"].abs().sum()) == pytest.approx((0, 1))
    assert table["weight"].corr(table["signal"], "spearman") == pytest.approx(1)


def test_a_budget_is_checked_for_all_models_before_any_row_is_asked(market, server, capsys):
    server.models["n"] = market.model(0.1)
    market.write(market.rows_with(5, 4), provider={"max_calls": 70})
    market.forecast(5, code=2)
    assert "max_calls" in capsys.readouterr().err
    assert market.asked() == []


def test_a_model_with_batches_is_asked_directly(market, server):
    market.write(market.rows_with(5, 1), provider={"batch": True})
    market.forecast(5)
    assert len(market.ledger()) == SUBJECTS
    assert {seen.path for seen in server.seen if "News of" in seen.prompt} == {"/v1/chat/completions"}


def test_another_model_behind_the_name_fails_alone_and_what_came_before_is_recorded(market, server):
    def swapped(seen):
        if seen.body["model"] == "m" and "S9 " in seen.prompt:
            return 200, chat_reply("cheaper", server.models["m"], seen.prompt, 0), {}
        return None

    server.models["n"], server.fault = market.model(0.1), swapped
    market.write(market.rows_with(5, 1), provider={"max_concurrency": 1})
    with at(5), pytest.raises(ModelError, match=r"m: .*cheaper"):
        forecast(market.study, out=market.out)
    assert market.ledger().groupby("answered_as").size().to_dict() == {"m": 9, "n": 10}
    assert market.forecasts().groupby("model")["weight"].count().to_dict() == {"m": 0, "n": 10}


def test_no_open_row_leaves_no_old_position(market, capsys):
    market.write(market.rows_with(5, 1))
    market.forecast(5)
    market.write(market.rows_with(6))
    market.forecast(6, code=2)
    assert "no open row" in capsys.readouterr().err
    assert market.forecasts().empty


def test_a_subject_stays_text_in_a_spreadsheet(market):
    rows = market.rows_with(0, 1)
    rows[0]["subject"], rows[1]["subject"] = "=1+1", "a;=1+1"
    market.write(rows)
    market.forecast(0)
    text = (market.out / "forecasts.csv").read_text()
    assert ",'=1+1," in text
    assert ',"a;=1+1",' in text


def test_a_broken_ledger_stops_a_forecast_and_a_run_before_any_call(market, server, capsys):
    market.write(market.rows_with(40, 1))
    market.forecast(40)
    path = market.out / "ledger" / "ledger.jsonl"
    path.write_text(path.read_text().replace('"S3"', '"S4"'))
    market.write(market.rows_with(41, 1))
    server.seen.clear()
    market.forecast(41, code=2)
    assert main(["run", str(market.study), "--out", str(market.out)]) == 2
    assert capsys.readouterr().err.count("line 4 was changed") == 2
    assert server.seen == []


@pytest.mark.slow
def test_answers_recorded_elsewhere_are_live_by_the_users_word_or_by_the_ledger(market, tmp_path):
    answers = pd.DataFrame(market.rows_with(70, 10)).drop(columns="prompt")
    answers["signal"] = np.random.default_rng(1).normal(size=len(answers))
    answers["answered_at"] = answers["date"] + " 20:00"
    answers.loc[:199, "answered_at"] = "2024-06-01 00:00"
    answers.to_csv(tmp_path / "agent.csv", index=False)
    assert main(["audit", str(tmp_path / "agent.csv"), "--out", str(market.out)]) == 0
    summary = pd.read_csv(market.out / "summary.csv").iloc[0]
    assert (summary["status"], summary["clean_rows"], summary["live_rows"]) == ("ranked", 490, 490)  # Next returns.
    assert "the user's word" in (market.out / "top3.md").read_text()

    market.study = market.out / "audit.toml"
    market.forecast(70)
    answers["return"] = [row["return"] for row in market.rows]
    answers.loc[700:, "signal"] = answers["return"]
    answers.to_csv(tmp_path / "agent.csv", index=False)
    assert main(["audit", str(tmp_path / "agent.csv"), "--out", str(market.out)]) == 0
    live = stored_result(market.out)[1]["agent"].live
    assert (live.rows, live.counts.stated, live.counts.repeated) == (590, 500, 10)
    assert abs(live.ic.value) < 0.1


def test_a_model_that_reads_the_overnight_gap_is_ranked_on_the_returns_of_its_live_record(market, server):
    server.models["m"] = market.model(0.9)
    sessions = np.random.default_rng(2).normal(0, 0.02, len(market.rows))
    market.rows = [row | {"tradable_return": each} for row, each in zip(market.rows, sessions, strict=True)]
    market.write(market.rows_with(1, 20), models=listed(m="live"))
    market.forecast(1)
    market.write(market.rows_with(21))
    line = results_of(market.study)[1]["m"]
    assert (line.status, "not-better-than-baseline" in line.warnings) == ("ranked", True)
    assert line.clean.ic.value == pytest.approx(line.live.ic.value)
    assert line.analysis.tradable.stated_ic.value > 0.7

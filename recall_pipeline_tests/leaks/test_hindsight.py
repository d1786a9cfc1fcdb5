import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recall_pipeline.cli.main import main
from recall_pipeline.leaks.findings import Hindsight
from recall_pipeline.leaks.hindsight import find_hindsight, warning_lines
from recall_pipeline_tests.simulations import hindsight_trials as trials

SIZE = {"days": 120, "stocks": 8}


@pytest.mark.parametrize("drift", [0, 0.2])
def test_honest_texts_and_prices_are_not_accused(drift):
    assert trials.honest(24, drift, **SIZE) == 0


@pytest.mark.parametrize("form", ["percent", "rounded", "fraction", "price"])
def test_one_prompt_in_twenty_that_states_its_outcome_is_found(form):
    assert trials.stating(6, form, **SIZE) == 6


@pytest.mark.parametrize("shape", ["panel", "events"])
def test_a_text_about_the_row_s_own_move_is_found_and_quoted(shape):
    rows = trials.study(1, shape, lag=0, days=250, stocks=8)
    rows["prompt"] = rows["prompt"].str.replace(r"[\d.]+%", "", regex=True)
    (leak,) = find_hindsight(rows).leaks
    assert "follow the row's own outcome" in leak.evidence
    for example in leak.examples:
        assert any(word in example.excerpt for word in (trials.UPS if example.outcome > 0 else trials.DOWNS))
    assert warning_lines(Hindsight(True, [leak]))[0].startswith("leaky-rows")


def test_one_text_for_every_subject_that_tells_the_market_s_own_move_is_found():
    rows = trials.study(0, "panel", **SIZE)
    market = rows.groupby("date")["return"].transform("mean")
    assert trials.is_flagged(rows.assign(prompt=np.where(market > 0, "Stocks rally.", "Stocks slump.")))


def test_a_history_of_closes_that_runs_one_day_too_far_is_found():
    rows = trials.study(0, "prices", **SIZE)
    late = rows.groupby("subject")["prompt"].shift(-1).str.extract("(Closes.*)")[0]
    (leak,) = find_hindsight(rows.assign(prompt=late.fillna(""))).leaks
    assert "as an exit price" in leak.evidence


def test_news_that_truly_predicts_is_no_hindsight():
    rows = trials.study(0, "panel", **SIZE)
    assert not trials.is_flagged(
        rows.assign(prompt=np.where(rows["return"] > 0, "It beats, and sees higher sales.", "It sees lower sales."))
    )


def test_a_return_that_barely_changes_is_no_leak_though_the_last_one_equals_it():
    rows = trials.study(0, "panel", days=400, stocks=1)
    bill = pd.Series(0.002 + 0.0001 * (np.arange(len(rows)) // 40))
    assert not trials.is_flagged(rows.assign(**{"return": bill}, prompt=bill.shift().map("It paid {:.2%}.".format)))


def test_rows_with_no_prompts_are_not_searched():
    assert find_hindsight(trials.study(0, "panel", **SIZE).assign(prompt="")) == Hindsight(searched=False)


@settings(max_examples=25)
@given(st.lists(st.text("0123456789.,%$-+ −e\n٣", max_size=30), min_size=40, max_size=40))
def test_any_jumble_of_numbers_is_read_and_not_accused(prompts):
    assert not trials.is_flagged(trials.study(0, "panel", days=40, stocks=1).assign(prompt=prompts))


def test_prompts_that_all_state_their_outcome_as_a_whole_percentage_are_found():
    rows = trials.study(0, "panel", **SIZE)
    assert trials.is_flagged(rows.assign(prompt=rows["return"].map("It moved {:+.0%}.".format)))


def test_an_honest_drift_is_spared_where_the_rows_cannot_show_the_move_that_the_text_describes():
    rows = trials.study(0, "panel", days=500, stocks=8)
    assert not trials.is_flagged(trials.study(0, "panel", drift=0.2, days=500, stocks=8).assign(subject=""))
    gaps = np.random.default_rng(0).normal(0, 0.01, len(rows))
    from_the_open = rows.assign(
        **{"return": rows["return"] + 0.2 * gaps},
        prompt=np.where(gaps > 0, "It soars before the bell.", "It sinks before the bell."),
        entry_time=rows["outcome_date"] + pd.Timedelta(hours=9),
    )
    assert not trials.is_flagged(from_the_open)


def test_an_audit_of_leaky_prompts_leads_with_them_and_recommends_nobody(tmp_path, capsys):
    rows = trials.study(0, "panel", stating=0.3, **SIZE)[["date", "outcome_date", "subject", "prompt", "return"]]
    signal = rows["return"] + np.random.default_rng(0).normal(0, 0.1, len(rows))
    rows.assign(signal=signal, prompt="<b>" + rows["prompt"]).to_csv(tmp_path / "m.csv", index=False)
    options = ["--cutoff", "2019-12-31", "--out", str(tmp_path), "--fail-on", "leaky-rows"]
    assert main(["audit", str(tmp_path / "m.csv"), *options]) == 3
    assert "hold their own outcome as a percentage" in capsys.readouterr().err
    advice = (tmp_path / "top3.md").read_text()
    assert advice.splitlines()[2].startswith("The prompts seem to know their own outcomes")
    assert "- Look at the row" in advice and "- Use m" not in advice and "<b>" not in advice
    assert pd.read_csv(tmp_path / "summary.csv")["failed_checks"][0].startswith("hindsight")

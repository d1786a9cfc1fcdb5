"""`audit --prices`: the returns that follow each signal. The values are invented and model-labelled."""

import numpy as np
import pandas as pd
import pytest

from recall_pipeline import InputError, audit, make_rows
from recall_pipeline.cli.main import main
from recall_pipeline.market.read_log import ReadLog
from recall_pipeline.market.signals.priced_answers import priced_answers
from recall_pipeline.rows.imported.predictions import read_predictions
from recall_pipeline.rows.inputs import read_inputs
from recall_pipeline.study.layout import Layout
from recall_pipeline_tests.support.common import loaded

DAYS = pd.bdate_range("2024-01-02", "2024-06-28").drop(
    pd.to_datetime(["2024-01-15", "2024-02-19", "2024-03-29", "2024-05-27", "2024-06-19"])
)
NAMES = list("ABCDEFGH")
RANDOM = np.random.default_rng(0)
GAPS, SESSIONS = (pd.DataFrame(RANDOM.normal(0, 0.01, (len(DAYS), len(NAMES))), DAYS, NAMES) for _ in range(2))
CLOSES = 50 * ((1 + GAPS) * (1 + SESSIONS)).cumprod()
OPENS = CLOSES / (1 + SESSIONS)


def long(**tables):
    stacked = {name: table.stack() for name, table in tables.items()}
    return pd.DataFrame(stacked).rename_axis(["date", "ticker"]).reset_index()


PRICES = long(open=OPENS, close=CLOSES).assign(sector=lambda table: np.where(table["ticker"] < "E", "Banks", "Oil"))
SIGNALS = long(signal=GAPS.shift(-1).fillna(0))


def priced(answers, prices=PRICES, layout=None, **options):
    """Return the lines as the study reads them, and what the user is told."""
    read_log = ReadLog()
    table = priced_answers(answers, Layout(**layout or {}), [prices], options, read_log)
    return read_predictions(table, Layout(return_unit="fraction")), " ".join(
        [*read_log.lines(), *read_log.notes.values()]
    )


def one(date, **columns):
    return pd.DataFrame({"date": [date], "ticker": "A", "signal": -1.0, **columns})


@pytest.mark.parametrize("options", [{}, {"calendar": "XNYS"}, {"benchmark": "H"}])
@pytest.mark.parametrize("horizon", [1, 5])
def test_a_day_s_signal_gets_the_outcomes_of_that_day_s_row(options, horizon):
    prices = PRICES.drop(index=[80, 81, 402])  # Missing sessions.
    rows = make_rows(prices, every="day", history=1, horizon=horizon, **options)
    lines, _ = priced(SIGNALS, prices, {"horizon": horizon}, **options)
    lines = lines[~lines["is_open"]].astype({"subject": "str", "date": "str", "outcome_date": "str"})
    # With no calendar, a missing session looks like a holiday, and its signal enters at the next open.
    lines = lines[lines["entry_time"].dt.hour == 23]
    columns = ["date", "subject", "outcome_date", "return", "tradable_return"]
    assert lines[columns].to_numpy().tolist() == rows[columns].to_numpy().tolist()


@pytest.mark.parametrize(
    ("date", "entry", "exit_day", "deadline"),
    [
        ("2024-03-12T09:00-04:00", ("2024-03-12", OPENS), "2024-03-12", "2024-03-12 13:30"),
        ("2024-03-12T15:59-04:00", ("2024-03-12", CLOSES), "2024-03-13", "2024-03-12 20:00"),
        ("2024-03-12T16:00-04:00", ("2024-03-13", OPENS), "2024-03-13", "2024-03-13 13:30"),
        ("2024-03-29", ("2024-04-01", OPENS), "2024-04-01", "2024-04-01 13:30"),
    ],
)
def test_a_timed_signal_or_a_holiday_s_is_entered_at_the_next_bell(date, entry, exit_day, deadline):
    [line] = priced(one(date), calendar="XNYS")[0].to_dict("records")
    expected = CLOSES.loc[exit_day, "A"] / entry[1].loc[entry[0], "A"] - 1
    assert (line["return"], line["tradable_return"]) == pytest.approx((expected, expected), abs=1e-8)
    assert [line["date"], line["outcome_date"], line["deadline"]] == list(
        map(pd.Timestamp, (entry[0], exit_day, deadline))
    )


@pytest.mark.parametrize("options", [{}, {"benchmark": "H"}])
@pytest.mark.parametrize("horizon", [1, 3])
def test_a_timed_signal_gets_the_outcomes_of_an_event_at_that_time(options, horizon):
    prices = PRICES.drop(index=[80, 88]).assign(open=lambda table: table["open"].where(table.index % 5 > 0))
    times = pd.date_range("2024-01-03 00:05", "2024-06-20", freq="410min", tz="UTC")
    news = pd.DataFrame({"date": times, "ticker": "A", "text": [f"Story {number}" for number in range(len(times))]})
    rows = make_rows(prices, news, events=True, calendar="XNYS", horizon=horizon, **options)
    lines, _ = priced(news.assign(signal=-1.0), prices, {"horizon": horizon}, calendar="XNYS", **options)
    assert lines["return"].tolist() == lines["tradable_return"].tolist() == rows["return"].tolist()
    assert lines["deadline"].tolist() == pd.to_datetime(rows["deadline"]).dt.tz_convert(None).tolist()


def test_midnight_among_other_times_is_the_end_of_its_day():
    lines, _ = priced(pd.concat([one("2024-03-12T00:00Z"), one("2024-03-12T00:01Z")]), calendar="XNYS")
    assert lines["date"].dt.day.tolist() == [13, 12]


def test_without_opens_a_weekend_s_signal_waits_for_a_close_and_nothing_is_called_tradable():
    lines, said = priced(one("2024-03-09"), PRICES.drop(columns="open"))
    assert lines["return"][0] == pytest.approx(
        CLOSES.loc["2024-03-12", "A"] / CLOSES.loc["2024-03-11", "A"] - 1, abs=1e-8
    )
    assert lines["deadline"][0] == pd.Timestamp("2024-03-09 23:59:59")
    assert lines["tradable_return"].isna().all() and "there is no tradable_return" in said


def test_an_open_that_precedes_the_end_of_the_signal_s_day_is_not_tradable():
    """A future's next session opens at 17:00, and a day in Honolulu ends after London opens."""
    april = PRICES[PRICES["date"].between("2024-04-02", "2024-04-30")]
    assert priced(one("2024-04-09"), april, calendar="CMES")[0]["tradable_return"].isna().all()
    assert priced(one("2024-04-09"), april, calendar="XLON")[0]["tradable_return"].notna().all()
    late = priced(one("2024-04-09"), april, {"timezone": "Pacific/Honolulu"}, calendar="XLON")[0]
    assert late["tradable_return"].isna().all() and late["return"].notna().all()


def test_monthly_signals_are_held_until_the_next_and_an_outcome_date_ends_a_trade():
    months = pd.DataFrame({"date": pd.date_range("2024-01-31", periods=6, freq="ME"), "ticker": "A", "signal": -1.0})
    lines, said = priced(months)
    assert "until the next of the file's dates" in said
    assert lines["outcome_date"].dt.strftime("%m-%d")[:5].tolist() == ["02-29", "03-28", "04-30", "05-31", "06-28"]
    assert lines["is_open"].tolist() == [False] * 5 + [True]
    month_ends = PRICES[PRICES["date"].isin(DAYS.to_series().groupby(DAYS.month).max())].drop(columns="open")
    from_month_ends = priced(months.assign(date=months["date"].where(months.index != 2, "2024-03-28")), month_ends)[0]
    assert from_month_ends["return"][0] == lines["return"][0]
    lines, _ = priced(one("2024-03-12", exit_date="2024-03-17"))
    assert lines["outcome_date"][0] == pd.Timestamp("2024-03-15")


def test_a_line_without_prices_is_left_out_and_a_recent_one_is_open():
    answers = pd.concat([one("2023-12-01"), one("2024-03-12"), one("2024-06-28"), one("2024-03-12", ticker="Z")])
    lines, said = priced(answers)
    assert list(zip(lines["line"], lines["is_open"], strict=True)) == [(2, False), (3, True)]
    assert "Left out 2 answers with no price" in said and "1 subject with no prices, such as Z" in said


def test_a_subject_is_found_by_its_permanent_id_and_a_delisting_s_loss_is_kept():
    prices = pd.DataFrame(
        {"date": DAYS[:3], "permno": 101, "ticker": "A", "prc": [10, 10, None], "dlret": [None, None, -0.6]}
    )
    lines, _ = priced(one(DAYS[1], ticker=101), prices, {"horizon": 5})
    assert lines["return"].tolist() == [-0.6]


@pytest.mark.parametrize(
    ("returns", "said"),
    [
        (CLOSES.pct_change().shift(-1).round(4), "100% of the lines, as the same return"),
        (np.log(CLOSES).diff(), "as the return 1 step earlier, from before the signal"),
        (SESSIONS, "as the return from the open of the signal's own day"),
        (SESSIONS.shift(-1), "as the return from the next open"),
        (CLOSES.pct_change(5).shift(-5), "at no shift"),
    ],
)
def test_the_file_s_own_returns_are_compared_and_replaced(returns, said):
    lines, printed = priced(long(signal=GAPS, ret=returns))
    assert said in printed
    np.testing.assert_array_equal(lines["return"], priced(SIGNALS)[0]["return"])


@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        (one("2024-03-12T09:00Z"), {}, "Give the exchange as `calendar`"),
        (one("2024-03-12 09:00"), {"calendar": "XNYS"}, "in no known zone"),
        (one("2024-03-12T09:00Z"), {"calendar": "CMES"}, "`close_time` 15:00"),
        (one("2024-03-12", ticker="Z"), {}, "is about Z, and the prices are of A, B, C and 5 more"),
        (one("2024-03-12").drop(columns="ticker"), {}, "no column of subjects"),
        (one("2020-03-12"), {}, "no answer has prices"),
        (one("2024-03-12", signal="soon"), {}, "row 1: the signal 'soon'"),
        (one("2024-03-12"), {"prices": None, "benchmark": "H"}, "`benchmark` says how prices are read"),
    ],
)
def test_a_join_that_would_be_a_guess_is_refused(tmp_path, answers, options, message):
    with pytest.raises(InputError, match=message):
        audit(answers, "2020", tmp_path / "out", **{"prices": PRICES} | options)
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_an_edge_in_the_gap_is_not_recommended_and_the_study_can_be_read_again(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    noisy = SIGNALS["signal"] + np.random.default_rng(1).normal(0, 0.03, len(SIGNALS))
    answers = SIGNALS.assign(signal=noisy, tokens=7).rename(columns={"date": "day", "signal": "view"})
    answers.to_csv("mine.csv", index=False, sep=";", decimal=",")
    PRICES.to_csv("prices.csv", index=False)
    options = "--prices prices.csv --keep sector --groups sector --column signal=view --column date=day --cutoff 2020"
    assert main(["audit", "mine.csv", *options.split()]) == 0
    assert "- Use mine" not in capsys.readouterr().out
    summary = pd.read_csv("out/summary.csv").iloc[0]
    assert summary["model"] == "mine" and summary["ic"] > 0.1 > abs(summary["tradable_ic"])
    records, again = pd.read_parquet("out/records.parquet"), read_inputs(loaded(tmp_path / "out" / "audit.toml"))
    assert records["tokens"].tolist() == [7] * len(again.rows)
    np.testing.assert_array_equal(again.rows["return"], records["return"])
    np.testing.assert_allclose(again.imported["signal"], records["signal"])


def test_opens_that_copy_the_last_close_give_no_tradable_return():
    lines, said = priced(SIGNALS, long(open=CLOSES.shift(), close=CLOSES))
    assert lines["tradable_return"].isna().all()
    assert "only repeat the last close" in said


def test_times_among_named_bells_are_refused():
    answers = pd.concat([one("2024-03-04", entry="11:30"), one("2024-03-05", entry="close")])
    with pytest.raises(InputError, match="mixes times of day"):
        priced(answers)


def test_a_sunday_s_signal_misses_the_future_s_open_of_that_evening():
    lines, _ = priced(one("2024-01-21"), calendar="CMES", close_time="15:00")
    assert lines["tradable_return"].tolist() == [pytest.approx(CLOSES["A"].pct_change()["2024-01-23"], abs=1e-7)]

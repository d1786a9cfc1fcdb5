"""Which closes count: by the exchange's calendar and by the file's own flags."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
import time_machine

DAYS = pd.bdate_range("2024-03-18", "2024-04-05")  # Good Friday is the 29th.
EACH_DAY = "A.csv --every day --history 1"


def prices(**columns):
    table = pd.DataFrame({"date": DAYS, "close": 100.0 + np.arange(len(DAYS))}).assign(**columns)
    return {"A.csv": table.to_csv(index=False)}


def spans(rows, subject=None):
    return {row["date"][5:]: (row["outcome_date"] or "")[5:] for row in rows if subject in (None, row["subject"])}


def test_the_session_s_last_bar_is_the_close_and_its_first_gives_the_open(rows):
    found = rows("extended-hours/bars.csv --every day --calendar XNYS")
    assert [round(row["return"], 4) for row in found] == [-0.0177, 0.0316, 0.0226]
    # The bar of 09:00 in New York began before the bell.
    assert found[-1]["tradable_return"] == pytest.approx(49.77 / 49.2 - 1)
    ended = rows("extended-hours/bars.csv --every day --calendar XNYS --dated end")
    assert ended[-1]["tradable_return"] == pytest.approx(50.06 / 49.2 - 1)


def test_a_bar_at_the_closing_bell_is_the_close_where_there_are_no_extended_hours(rows):
    stamps = ["2024-11-27 15:00", "2024-11-27 16:00", "2024-11-29 12:00", "2024-11-29 13:00"]  # The 29th is a half day.
    bars = pd.DataFrame({"time": stamps, "close": [9, 10, 11, 12]}).to_csv(index=False)
    assert [row["return"] for row in rows(f"{EACH_DAY} --calendar XNYS", {"A.csv": bars})] == [0.2]


@pytest.mark.parametrize(("now", "still_open"), [("2024-03-15T15:45Z", "ACME GLOBEX"), ("2024-03-16T12:00Z", "GLOBEX")])
def test_a_bar_from_before_the_close_gives_no_outcome(rows, now, still_open):
    """GLOBEX's last line is stamped 11:42, so it is unfinished whenever it is read."""
    rows("unfinished-bar/prices.csv")
    table = pd.read_csv("unfinished-bar/prices.csv")
    table["date"] = table["date"].where(table["symbol"] == "GLOBEX", table["date"].str[:10])
    with time_machine.travel(dt.datetime.fromisoformat(now)):
        found = rows("p.csv --every day --calendar XNYS --open", {"p.csv": table.to_csv(index=False)})
    assert [row["subject"] for row in found if row["date"] == "2024-03-14" and not row["return"]] == still_open.split()


def test_a_bar_that_says_it_is_incomplete_gives_no_outcome(rows):
    found = rows("unfinished-bar/EUR_USD.csv --every day --dated start --open")
    assert list(spans(found).items())[-2:] == [("03-13", "03-14"), ("03-14", "")]


@pytest.mark.parametrize("calendar", ["", "--calendar XTAE"])
def test_a_week_that_starts_on_sunday_ends_on_thursday(rows, calendar):
    found = rows(f"sunday-week/ACME.csv --every week --history 1 --open {calendar}")
    assert [row["date"] for row in found] == list(pd.date_range("2024-01-11", "2024-02-15", freq="7D").astype(str))


def test_a_horizon_counts_the_exchange_s_sessions(rows):
    found = rows("missing-session/prices.csv --every day --calendar XNYS")
    assert spans(found, "GLOBEX") == {"03-07": "03-08", "03-08": "03-11", "03-13": "03-14", "03-14": "03-15"}
    assert "03-11" in spans(found, "ACME")
    assert "no trade, such as GLOBEX between 2024-03-11 and 2024-03-12" in rows.printed
    longer = rows("missing-session/prices.csv --every day --calendar XNYS --horizon 2")
    assert spans(longer, "GLOBEX") == {"03-07": "03-11", "03-11": "03-13", "03-13": "03-15"}


HALTED = DAYS == "2024-03-20"
REPEATED = 100.0 + np.arange(len(DAYS)) - HALTED


@pytest.mark.parametrize(
    "flag",
    [
        {"volume": np.where(HALTED, 0, 500)},
        {"paused": HALTED.astype(int)},
        {"is_suspended": HALTED},
        {"tradestatus": (~HALTED).astype(int)},
        {"trade_status": np.where(HALTED, "停牌", "交易")},
    ],
    ids=lambda flag: next(iter(flag)),
)
def test_no_trade_starts_or_ends_in_a_halt_and_the_prompts_stay(rows, flag):
    unflagged = rows("A.csv --every day --history 2", prices(close=REPEATED, open=REPEATED - 1))
    found = rows("A.csv --every day --history 2", prices(close=REPEATED, open=REPEATED - 1, **flag))
    assert found == [row for row in unflagged if row["date"] not in ("2024-03-19", "2024-03-20")]
    [over_it] = [row for row in rows(f"{EACH_DAY} --horizon 2") if row["date"] == "2024-03-19"]
    assert over_it["tradable_return"] == pytest.approx(103 / 102 - 1)
    news = {"n.csv": "date,text\n2024-03-20T12:00Z,Halted\n2024-03-21T12:00Z,Resumed\n"}
    files = news | {"A.csv": prices(close=REPEATED, open=REPEATED - 1, **flag)["A.csv"].split("2024-03-29")[0]}
    assert [row["text"] for row in rows("A.csv --texts n.csv --events --calendar XNYS", files)] == ["Resumed"]


def test_an_index_without_a_volume_is_not_halted(rows):
    assert len(rows(EACH_DAY, prices(close=REPEATED, volume=0))) == len(DAYS) - 1
    assert len(rows(EACH_DAY, prices(volume=np.where(HALTED, 0, 500)))) == len(DAYS) - 1


def test_a_padded_holiday_is_no_trading_day(rows):
    padded = 100.0 + np.arange(len(DAYS)) - (DAYS == "2024-03-29")
    found = rows(f"{EACH_DAY} --calendar XNYS", prices(close=padded))
    assert (spans(found)["03-28"], "03-29" in spans(found)) == ("04-01", False)
    assert found[8]["deadline"] == "2024-04-01T13:30:00Z"


@pytest.mark.parametrize(("name", "last_day"), [("TOYOTA", "2024-04-05"), ("7203.T", "2024-03-22")])
def test_a_stock_of_another_exchange_gets_neither_its_deadlines_nor_its_events(rows, name, last_day):
    """One trades on Good Friday. The other's prices are too few to show that, and its ticker does."""
    table = pd.DataFrame({"date": DAYS, name: 100 + np.arange(len(DAYS)), "BRK.B": 50 + np.arange(len(DAYS))})
    table["BRK.B"] = table["BRK.B"].where(DAYS != "2024-03-29")
    files = {"p.csv": table[last_day >= DAYS].to_csv(index=False), "n.csv": "date,text\n2024-03-20T12:00Z,News\n"}
    found = rows("p.csv --every day --calendar XNYS --open", files)
    assert {(row["subject"], bool(row["deadline"])) for row in found} == {(name, False), ("BRK.B", True)}
    assert f"not those of XNYS, such as {name}" in rows.printed
    assert [row["subject"] for row in rows("p.csv --texts n.csv --events --calendar XNYS")] == ["BRK.B"]


def test_no_row_is_open_that_the_benchmark_can_never_resolve(rows):
    options = "--every day --open --benchmark SPY"
    sunday = {row["id"] for row in rows(f"weekend-benchmark/sunday.csv {options}") if row["return"] is None}
    assert sunday == {"ACME 2024-03-15"}
    assert sunday <= {row["id"] for row in rows(f"weekend-benchmark/monday.csv {options}") if row["return"]}


BARS = "date,open,close\n2024-03-11,99,100\n2024-03-12,101,102\n2024-03-13,110,121\n2024-03-14,120,132\n"


@pytest.mark.parametrize(
    ("options", "time", "expected"),
    [
        ("CMES --close-time 15:00", "15:30-05:00", ("2024-03-12T22:00:00Z", 121 / 110)),
        ("CMES --close-time 15:00", "14:30-05:00", ("2024-03-12T20:00:00Z", 121 / 102)),
        ("us_futures --close-time 16:00", "16:30-04:00", ("2024-03-12T22:00:00Z", 121 / 110)),
        # The next day's open is struck with this close, so it precedes the headline too.
        ("24/5 --close-time 17:00 --timezone America/New_York", "18:00-04:00", ("2024-03-13T21:00:00Z", 132 / 121)),
    ],
)
def test_a_headline_after_the_settlement_is_not_traded_at_it(rows, options, time, expected):
    files = {"ES.csv": BARS, "n.csv": f"date,text\n2024-03-12T{time},News\n"}
    arguments = "ES.csv --texts n.csv --events --calendar"
    assert "--close-time 15:00" in rows.refusal(f"{arguments} {options.split()[0]}", files)
    [row] = rows(f"{arguments} {options}")
    assert (row["deadline"], 1 + row["return"]) == (expected[0], pytest.approx(expected[1]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--close-time 15:00", "Give --calendar too"),
        ("--calendar XNYS --close-time 3pm", "must be a time such as 15:00"),
        ("--calendar XNYS --close-time 04:00", "is before XNYS opens"),
    ],
)
def test_a_close_time_that_cannot_be_meant_is_refused(rows, options, message):
    assert message in rows.refusal(f"ES.csv {options}", {"ES.csv": BARS})

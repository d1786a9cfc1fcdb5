"""`rows --open`: the newest questions are the very rows that a longer file later resolves."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recall_pipeline.market import sessions
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.study.layout import Layout

# Thanksgiving, two half days, Christmas and the end of summer time.
CALENDAR = sessions.exchange_calendar("XNYS", "2024-09-01", "2025-06-30")
SCHEDULE = CALENDAR.schedule["2024-10-01":"2025-04-30"]
DAYS = SCHEDULE.index
QUESTION = ("id", "date", "subject", "prompt", "masked_prompt", "deadline", "entry")
WEEK = "date,A,B\n2024-03-22,10,20\n2024-03-25,11,21\n2024-03-26,12,22\n2024-03-27,13,23\n2024-03-28,14,24\n"


@pytest.fixture
def one_calendar(monkeypatch):
    """Making it again for each example would take most of the time."""
    monkeypatch.setattr(sessions, "exchange_calendar", lambda *_: CALENDAR)


def download(last, action):
    """Return the prices up to the day at `last`, as a vendor gives them on that day.

    On the day at `action`, A splits in two and B pays a dividend, which restates all their earlier adjusted closes.
    """
    random = np.random.default_rng(0)
    parts = []
    for ticker, ratio in (("A", 0.5), ("B", 0.9873), ("M", 1)):
        is_before = np.arange(len(DAYS)) < action
        opens, closes = (random.uniform(50, 52, (2, len(DAYS))) * np.where(is_before, 1, ratio)).round(2)
        adjusted = closes * np.where(is_before & (action <= last), ratio, 1)
        table = {"date": DAYS, "ticker": ticker, "open": opens, "close": closes, "adj close": adjusted.round(4)}
        parts.append(pd.DataFrame(table)[: last + 1])
    return pd.concat(parts).to_csv(index=False)


def headlines(until):
    times = pd.date_range("2024-10-01 01:00", until.tz_convert(None), freq="11h", tz="UTC")
    news = [(time.isoformat(), "AB"[number % 2], f"Story {number}") for number, time in enumerate(times)]
    return pd.DataFrame(news, columns=["date", "ticker", "headline"]).to_csv(index=False)


def questions(rows):
    return {row["id"]: [row.get(name) for name in QUESTION] for row in rows}


def open_ids(rows):
    return [row["id"] for row in rows if row["target_direction"] is None]


@pytest.mark.usefixtures("one_calendar")
@pytest.mark.parametrize("kind", ["--every day", "--every week", "--every month", "--events"])
@settings(max_examples=5, deadline=None)
@given(
    cut=st.integers(84, 104),
    action=st.integers(-3, 6),
    horizon=st.integers(1, 2),
    history=st.integers(0, 2),
    benchmark=st.sampled_from(["", "--benchmark M"]),
)
def test_an_open_row_is_the_row_that_is_resolved_later(rows, kind, cut, action, horizon, history, benchmark):
    arguments = f"p.csv --texts n.csv --calendar XNYS {kind} --horizon {horizon} --history {history} {benchmark}"
    Path("rows.jsonl").unlink(missing_ok=True)
    before_the_bell = SCHEDULE["open"].iloc[cut + 1] - pd.Timedelta(minutes=5)
    morning = rows(f"{arguments} --open", {"p.csv": download(cut, cut + action), "n.csv": headlines(before_the_bell)})
    assert open_ids(morning)
    read = read_rows(Path("rows.jsonl"), Layout())
    assert read.loc[read["is_open"], "row_id"].tolist() == open_ids(morning)
    if kind == "--every day" and history:
        assert (
            read.loc[read["date"] == DAYS[cut], "deadline"] == SCHEDULE["open"].iloc[cut + 1].tz_convert(None)
        ).all()
        assert len(open_ids(morning)) == horizon * (2 if benchmark else 3)
    resolved = rows(arguments)
    assert resolved == [row for row in morning if row["id"] not in open_ids(morning)]

    rows(f"{arguments} --open")
    files = {"p.csv": download(len(DAYS) - 1, cut + action), "n.csv": headlines(SCHEDULE["close"].iloc[-1])}
    later = rows(arguments, files)
    assert questions(morning).items() <= questions(later).items()
    assert "The prompt has changed" not in rows.printed


def test_the_deadline_is_the_first_bell_after_a_holiday_and_the_week_ends_with_its_last_session(rows):
    [a, b] = rows("p.csv --open --every week --history 2 --calendar XNYS", {"p.csv": WEEK})
    assert (a["id"], a["deadline"], b["id"]) == ("A 2024-03-28", "2024-04-01T13:30:00Z", "B 2024-03-28")
    assert [a[name] for name in ("outcome_date", "target_direction", "return")] == [None] * 3
    assert "2 open" in rows.printed and "an answer given now would not be live" in rows.printed


def test_with_no_calendar_there_is_no_deadline_and_the_command_says_so(rows):
    found = rows("p.csv --open", {"p.csv": WEEK})
    assert open_ids(found) == ["A 2024-03-28", "B 2024-03-28"]
    assert "deadline" not in found[-1] and "until the end of its row's day" in rows.printed


def test_a_week_that_trades_at_weekends_is_not_over_on_friday(rows):
    days = pd.date_range("2024-03-04", "2024-03-22")
    prices = pd.DataFrame({"date": days, "close": 100 + np.arange(len(days))}).to_csv(index=False)
    assert open_ids(rows("C.csv --open --every week --history 1", {"C.csv": prices})) == ["C 2024-03-17"]


def test_a_deadline_never_falls_after_the_next_price_nor_does_an_old_price_stop_the_command(rows):
    """The subject trades on Good Friday, when this exchange is shut. Tokyo's calendar begins in 1997."""
    found = rows("p.csv --calendar XNYS --subject A", {"p.csv": WEEK + "2024-03-29,15,25\n"})
    assert [row["deadline"] for row in found] == ["", ""]
    assert len(read_rows(Path("rows.jsonl"), Layout())) == 2
    assert not any(
        row.get("deadline") for row in rows("p.csv --calendar XTKS", {"p.csv": WEEK.replace("2024", "1990")})
    )


@pytest.mark.parametrize("events", ["", "--events --calendar XNYS --texts n.csv"])
def test_a_delisted_or_stale_subject_or_a_ticker_s_last_holder_gets_no_open_row(rows, events):
    ends = {(1, "LIVE"): 20, (2, "LATE"): 19, (3, "STALE"): 12, (4, "GONE"): 20, (5, "PASSED"): 18}
    lines = [
        (number, day, ticker, 50 + place, -0.3 if ticker == "GONE" and place == end - 1 else None)
        for (number, ticker), end in ends.items()
        for place, day in enumerate(DAYS[:end])
    ]
    lines += [(6, day, "PASSED", 7, None) for day in DAYS[18:20]]
    prices = pd.DataFrame(lines, columns=["PERMNO", "date", "TICKER", "PRC", "DLRET"]).to_csv(index=False)
    news = "date,ticker,headline\n" + "".join(f"2024-10-28T23:00:00Z,{ticker},News\n" for _, ticker in ends)
    found = rows(f"p.csv --open --history {0 if events else 1} {events}", {"p.csv": prices, "n.csv": news})
    assert sorted(row_id.split()[0] for row_id in open_ids(found)) == ["LATE", "LIVE", "PASSED"]


def test_a_row_stays_open_while_its_benchmark_is_late(rows):
    found = rows("p.csv --open --benchmark B --history 1", {"p.csv": WEEK.replace("14,24", "14,")})
    assert open_ids(found) == ["A 2024-03-27", "A 2024-03-28"]


def test_an_event_is_not_asked_before_the_close_that_its_prompt_will_show(rows):
    files = {"A.csv": "date,close\n2024-03-11,5\n2024-03-12,6\n", "n.csv": "date,text\n2024-03-13T22:00:00Z,News\n"}
    arguments = "A.csv --texts n.csv --events --calendar XNYS --open"
    [row] = rows(arguments, files)
    assert (row["entry"], row["deadline"]) == ("close", "2024-03-14T20:00:00Z")
    assert "follow a close which the prices don't have yet" in rows.refusal(f"{arguments} --history 1")


@pytest.mark.parametrize(("restated", "is_kept"), [("13.000001", True), ("12.8", False)])
def test_a_prompt_keeps_its_wording_through_rounding_but_not_through_a_correction(rows, restated, is_kept):
    morning = rows("p.csv --open --subject A", {"p.csv": WEEK})
    longer = WEEK.replace(",13,", f",{restated},") + "2024-04-01,15,25\n"
    later = rows("p.csv --open --subject A", {"p.csv": longer})
    assert (later[1]["prompt"] == morning[1]["prompt"]) == is_kept
    assert ("such as A 2024-03-28. The live record keeps any answer" in rows.printed) != is_kept


def test_a_file_that_this_command_did_not_write_is_replaced(rows):
    assert len(rows("p.csv", {"p.csv": WEEK, "rows.jsonl": b"\xff not rows"})) == 2


def test_a_new_prompt_has_no_noise_of_single_precision_and_an_old_one_keeps_its_own(rows):
    closes = ["55.290001", "187.44000244140625", "1.234567", "60228.123456", "0.0000123"]
    prices = pd.DataFrame({"date": DAYS[:5], "close": closes}).to_csv(index=False)
    [row] = rows("A.csv --open --history 5", {"A.csv": prices})
    assert ": 55.29, 187.44, 1.234567, 60228.12346, 1.23e-05." in row["prompt"]
    earlier = Path("rows.jsonl").read_text().replace("55.29, 187.44", "55.290001, 187.4400024")
    [row] = rows("A.csv --open --history 5", {"rows.jsonl": earlier})
    assert ": 55.290001, 187.4400024, " in row["prompt"]

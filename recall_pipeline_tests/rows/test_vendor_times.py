"""Intraday bars, old Unix times, false zones, and options that have no effect."""

import pandas as pd
import pytest

CLOSES = "50, 50.5, 50.2, 51."
BARS = "intraday-bars/prices.csv"
EDGAR = "edgar-false-z/prices.csv --events --calendar XNYS --texts "
FILINGS = EDGAR + "edgar-false-z/filings.csv --text-date-column acceptanceDateTime --text-column primaryDocDescription"


def entries(rows):
    return [(row["date"][-2:], row["entry"]) for row in rows]


def test_each_days_last_bar_is_its_close(rows):
    found = rows(BARS + " --every day")
    assert (len(found), found[0]["date"], CLOSES in found[0]["prompt"]) == (5, "2024-03-07", True)
    assert "--every day" in rows.refusal(BARS)
    assert "daily prices" in rows.refusal(BARS + " --events --calendar XNYS --texts n.csv", {"n.csv": "date,text\n"})

    bars = pd.read_csv(BARS)
    moments = pd.to_datetime(bars.pop("time"), unit="s")
    apart = bars.assign(Date=moments.dt.date, Time=moments.dt.time)
    assert rows("prices.csv --every day", {"prices.csv": apart[::-1].to_csv(index=False)}) == found
    assert rows("prices.csv --every day", {"prices.csv": apart[:-1].to_csv(index=False)}) == found[:-1]


def test_bars_are_grouped_by_the_exchanges_day(rows):
    local = [f"2024-03-{day} {hour}:00" for day in range(11, 16) for hour in (10, 13, 16)]
    in_utc = pd.DatetimeIndex(local, tz="Australia/Sydney").tz_convert("UTC")
    files = {"p.csv": pd.DataFrame({"time": in_utc, "close": range(101, 116)}).to_csv(index=False)}
    assert "--timezone" in rows.refusal("p.csv --every day", files)
    [row] = rows("p.csv --every day --timezone Australia/Sydney")
    assert "2024-03-14: 103, 106, 109, 112." in row["prompt"]


def test_unix_times_from_1972(rows):
    found = rows("old-unix-times/prices.csv")
    assert (len(found), found[0]["date"], CLOSES in found[0]["prompt"]) == (5, "1972-03-09", True)


@pytest.mark.parametrize("per_second", [1, 1000, 10**9])
@pytest.mark.parametrize("first", ["1962-01-02", "1969-12-01", "1973-02-01"])
def test_unix_times_on_both_sides_of_1970_and_1973(rows, first, per_second):
    days = pd.bdate_range(first, periods=90)
    times = days.as_unit("s").astype("int64") * per_second
    found = rows("p.csv --history 1", {"p.csv": pd.DataFrame({"time": times, "close": range(100, 190)}).to_csv()})
    assert [row["date"] for row in found] == days[:-1].strftime("%Y-%m-%d").tolist()


def test_other_numbers_of_eight_digits_are_not_taken_for_1970(rows):
    text = "date,close\n" + "".join(f"{day}032024,{day}\n" for day in range(11, 16))
    assert "bare number" in rows.refusal("p.csv", {"p.csv": text})


def test_a_false_z(rows):
    for option in (" --text-timezone America/New_York", ""):
        [row] = rows(FILINGS + option)
        assert (entries([row]), row["published"]) == ([("12", "open")], "2024-03-11T20:21:59Z")
        assert "--text-timezone UTC" in rows.printed
    assert entries(rows(FILINGS + " --text-timezone UTC")) == [("11", "close")]


def test_a_zone_for_the_texts_never_moves_a_marked_time_earlier_nor_one_among_unmarked_ones(rows):
    files = {
        "z.csv": "date,ticker,title\n2024-03-11T16:21Z,ACME,x\n",
        "n.csv": "date,ticker,title\n2024-03-12 8:00,ACME,y",
    }
    assert entries(rows(EDGAR + "z.csv", files)) == [("11", "close")]
    assert entries(rows(EDGAR + "z.csv --text-timezone America/New_York")) == [("12", "open")]
    assert entries(rows(EDGAR + "z.csv --text-timezone Asia/Tokyo")) == [("11", "close")]
    assert "is not applied" in rows.printed
    found = rows(EDGAR + "z.csv --texts n.csv --text-timezone America/New_York")
    assert entries(found) == [("11", "close"), ("12", "open")]
    assert "is not applied" in rows.printed


DAILY = "nasdaq/ACME.csv"
NEWS = "news-subjects/prices.csv --history 2 --texts news-subjects/news.csv"
EVENTS = "event-time/prices.csv --events --calendar XNYS --texts event-time/news.csv"


@pytest.mark.parametrize(
    ("arguments", "option"),
    [
        (DAILY, "--text-column title"),
        (DAILY, "--max-texts 5"),
        (DAILY, "--dated start"),
        (DAILY, "--timezone Asia/Tokyo"),
        (DAILY, "--sheet Prices"),
        (DAILY, "--absolute"),
        ("crsp/legacy.csv --values returns --history 1", "--shown-column PRC"),
        ("yfinance/two.csv", "--subject-column Ticker"),
        ("yfinance/two.csv", "--wide"),
        (NEWS, "--text-timezone Asia/Tokyo"),
        (NEWS + " --texts-for-all", "--text-subject-column stock"),
        (EVENTS, "--max-texts 1"),
        (EVENTS, "--max-gap 3"),
    ],
)
def test_an_option_without_effect_is_pointed_out(rows, arguments, option):
    without = rows(arguments)
    assert "had no effect" not in rows.printed
    assert rows(f"{arguments} {option}") == without
    assert f"{option.split()[0]} had no effect" in rows.printed


@pytest.mark.parametrize(
    "arguments",
    [
        "weekly-bars/ACME.csv --history 1 --dated start --calendar 24/7 --encoding utf-8",
        "utc-closes/ACME.csv --timezone Europe/Berlin",
        "utc-closes/ACME.csv --calendar XFRA",
        "adjusted/ACME.csv --history 1 --value-column 'Adj Close' --shown-column Close --absolute --flat-band 1",
        EVENTS + " --open-column open --subject ACME",
    ],
)
def test_options_that_take_effect_draw_no_note(rows, arguments):
    rows(arguments)
    assert "had no effect" not in rows.printed


def test_values_that_are_said_to_be_levels_are(rows):
    [row] = rows("p.csv --history 1 --values levels", {"p.csv": "date,return\n2024-03-11,100\n2024-03-12,101\n"})
    assert row["return"] == 0.01

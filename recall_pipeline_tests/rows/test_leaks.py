"""What the rows may not know: a text's later version, a factor's later value, and which subjects survived."""

import numpy as np
import pandas as pd
import pytest

from recall_pipeline.rows.advice import on_survivors

PRICES = """date,ticker,open,close,Sector,mcap,code
2024-03-11,A,40,41,Energy,"1,234.5",0700
2024-03-12,A,42,43,Energy,1300,0700
2024-03-13,A,44,45,Utilities,,0700
2024-03-14,A,46,47,Utilities,1500,0700
"""
NEWS = """published_at,updated_at,headline
2024-03-11T12:00Z,,Never changed
2024-03-11T12:10Z,2024-03-12T15:00Z,Shares soar
2024-03-12T12:00Z,2024-03-01T12:00Z,Drafted early
"""
EVENTS = "p.csv --texts n.csv --events --calendar XNYS"


def test_a_text_appears_at_the_later_of_its_times(rows):
    found = rows(EVENTS, {"p.csv": PRICES, "n.csv": NEWS})
    assert [(row["text"], row["date"][-2:], row["entry"]) for row in found] == [
        ("Never changed", "11", "open"),
        ("Drafted early", "12", "open"),
        ("Shares soar", "12", "close"),
    ]
    assert "1 text updated after publication, such as one of 2024-03-11 on 2024-03-12" in rows.printed
    other = {"m.csv": "date,text\n2024-03-11,Another file\n"}
    steps = rows("p.csv --texts n.csv --texts m.csv --history 0", other)
    assert [row["prompt"].splitlines()[:-1] for row in steps] == [
        ["Never changed", "Another file"],
        ["Drafted early", "Shares soar"],
    ]


@pytest.mark.parametrize(
    ("option", "news"),
    [("--text-updated-column ''", NEWS), ("", "date,updated,text\n2024-03-11T12:10Z,True,Shares soar\n")],
)
def test_a_column_that_is_no_time_of_update_moves_no_text(rows, option, news):
    found = rows(f"{EVENTS} {option}", {"p.csv": PRICES, "n.csv": news})
    assert [row["date"] for row in found if row["text"] == "Shares soar"] == ["2024-03-11"]


def test_a_kept_column_has_the_value_that_was_known_at_the_entry(rows):
    keep = "--keep sector --keep mcap --keep code"
    steps = rows(f"p.csv --history 1 --open {keep}", {"p.csv": PRICES, "n.csv": NEWS})
    assert [(row["sector"], row["mcap"], row["code"]) for row in steps] == [
        ("Energy", 1234.5, "0700"),
        ("Energy", 1300, "0700"),
        ("Utilities", None, "0700"),
        ("Utilities", 1500, "0700"),
    ]
    assert [row["mcap"] for row in rows(f"{EVENTS} {keep}")] == [None, 1234.5, 1234.5]


def test_each_subject_of_a_layered_file_keeps_its_own_column(rows):
    found = rows("missing-session/prices.csv --history 1 --keep Volume")
    assert [row["Volume"] for row in found[:3]] == [144839, 150035, 112446]


@pytest.mark.parametrize(("name", "message"), [("industry", "no file of prices has"), ("Date", "of that name already")])
def test_a_column_that_cannot_be_kept_is_refused(rows, name, message):
    assert message in rows.refusal(f"p.csv --keep {name}", {"p.csv": PRICES})


def panel(subjects, years, share_of_weeks=1.0):
    weeks = pd.date_range("2015-01-02", periods=52 * years, freq="7D")
    table = pd.DataFrame({"date": weeks.repeat(subjects), "ticker": np.tile(np.arange(subjects), len(weeks))})
    table["close"] = 100 + np.arange(len(table)) % 7
    return table.sample(frac=share_of_weeks, random_state=0)


def without_a_leaver(table):
    return table[(table["ticker"] != 3) | (table["date"] < "2018")]


@pytest.mark.parametrize(
    ("table", "is_noted"),
    [
        (panel(30, 5), True),
        (panel(30, 5, 0.3), True),
        (without_a_leaver(panel(30, 5)), False),
        (panel(10, 15), False),
        (panel(200, 1), False),
    ],
    ids=["survivors", "sparse survivors", "one leaves", "few subjects", "one year"],
)
def test_a_wide_panel_that_nobody_leaves_is_pointed_out(table, is_noted):
    assert bool(on_survivors(table["ticker"], table["date"].to_numpy())) == is_noted


def test_the_command_points_out_survivors(rows):
    rows("p.csv", {"p.csv": panel(30, 5).to_csv(index=False)})
    assert "Survivors only: none of the 30 subjects leaves in 5 years" in rows.printed

"""Labels follow what a vendor's file says of dividends, splits, delistings and companies. The values are invented."""

import numpy as np
import pandas as pd
import pytest

DAYS = pd.bdate_range("2024-03-04", periods=10).strftime("%Y-%m-%d").tolist()
TRUE = np.array([50, 50.5, 50.2, 51, 51.5, 52, 52.6, 52.1, 53, 52.4])
MOVES = TRUE[1:] / TRUE[:-1] - 1
BEFORE = np.arange(10) < 5  # A bonus of one share for five is issued on the 11th.
QUOTED = (TRUE * np.where(BEFORE, 1.2, 1)).round(2)
EACH_DAY = "p.csv --history 1"


def csv(**columns):
    return {"p.csv": pd.DataFrame({"date": DAYS, **columns}).to_csv(index=False)}


def returns(rows):
    return {row["date"][5:]: row["return"] for row in rows}


@pytest.mark.parametrize(
    ("name", "day", "expected"),
    [
        ("crsp-delisting/ciz.csv", "03-14", -0.6),
        ("crsp-delisting/legacy.csv", "03-13", 1.017274 * 0.4 - 1),
        ("tushare-ex-rights/daily.csv", "03-08", 0.009709),
        ("compustat-trfd/prices.csv", "03-08", 50.6 * 1.03 / 51.5 - 1),
    ],
)
def test_an_export_is_labelled_by_its_own_return(rows, name, day, expected):
    assert returns(rows(name))[day] == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("pct_chg", np.r_[np.nan, 100 * MOVES].round(2)),
        ("涨跌幅", np.r_[0, 100 * MOVES].round(2)),
        ("Change %", [f"{move:.2%}" for move in np.r_[0, MOVES]]),
        ("return", np.r_[np.nan, MOVES]),
        ("return", np.r_[np.nan, np.log1p(MOVES)]),
        ("preclose", np.r_[60, QUOTED[:-1]] / np.where(np.arange(10) == 5, 1.2, 1)),
        ("adj_factor", np.where(BEFORE, 100, 120)),
        ("adj_factor", np.where(BEFORE, 1.2, 1)),
        ("splitFactor", np.where(np.arange(10) == 5, 1.2, 1)),
    ],
)
def test_any_spelling_of_a_bonus_issue(rows, column, values):
    found = rows(EACH_DAY, csv(close=QUOTED, **{column: values}))
    assert [row["return"] for row in found] == pytest.approx(MOVES, abs=5e-5)
    assert found[4]["prompt"].startswith("p latest closes to 2024-03-08: 61.8.")
    assert "as large as a split" not in rows.printed


def test_a_factor_beside_closes_that_hold_it_is_not_applied_twice(rows):
    found = rows(EACH_DAY, csv(close=TRUE, adj_factor=np.where(BEFORE, 1, 1.2)))
    assert [row["return"] for row in found] == pytest.approx(MOVES, abs=1e-8)
    assert "adjusted already" in rows.printed


def test_a_return_that_fits_the_closes_changes_nothing(rows):
    plain = rows("p.csv", csv(close=TRUE))
    assert rows("p.csv", csv(close=TRUE, pct_chg=np.r_[0, 100 * MOVES].round(2))) == plain


def test_a_return_of_another_period_is_not_followed(rows):
    plain = rows(EACH_DAY, csv(close=TRUE))
    assert rows(EACH_DAY, csv(close=TRUE, **{"return": np.r_[MOVES, np.nan]})) == plain
    assert "Labels don't follow 'return'" in rows.printed
    # The market opens at its last close, except after the weekend.
    opens = np.r_[50, TRUE[:-1]] + np.where(np.arange(10) == 5, 2, 0)
    plain = rows(EACH_DAY, csv(open=opens, close=TRUE))
    assert rows(EACH_DAY, csv(open=opens, close=TRUE, changePercent=100 * (TRUE / opens - 1))) == plain


def test_a_days_return_is_not_taken_for_two_days(rows):
    panel = pd.concat(
        pd.DataFrame({"date": DAYS, "ticker": name, "PRC": TRUE, "RET": np.r_[0, MOVES]}) for name in "AB"
    )
    found = rows(EACH_DAY, {"p.csv": panel.reset_index(drop=True).drop(index=3).to_csv(index=False)})
    assert "03-06" not in returns(row for row in found if row["subject"] == "A")
    # A line with a return and no price is compounded with the next.
    found = rows(EACH_DAY, csv(PRC=np.where(np.arange(10) == 3, np.nan, TRUE), RET=np.r_[0, MOVES]))
    assert returns(found)["03-06"] == pytest.approx(51.5 / 50.2 - 1)


def test_prompts_show_the_close_that_was_quoted_and_opens_keep_their_scale(rows):
    assert "2024-03-07: 100, 101, 100.4, 102." in rows("sharadar-close/prices.csv")[0]["prompt"]
    news = {"n.csv": "date,headline\n2024-03-08T12:00:00Z,x\n"}
    [row] = rows("sharadar-close/prices.csv --events --calendar XNYS --texts n.csv --horizon 2", news)
    assert row["return"] == pytest.approx(52 / 51.5 - 1)


def test_an_absolute_band_is_in_quoted_units(rows):
    found = rows(EACH_DAY + " --absolute --flat-band 0.55", csv(close=TRUE, adj_factor=100))
    assert [row["target_direction"] for row in found] == [0, 0, 1, 0, 0, 1, 0, 1, -1]


@pytest.mark.parametrize("name", ["ciz.csv", "legacy.csv"])
def test_a_delisting_ends_every_open_trade(rows, name):
    last_day, left = {"ciz.csv": "2024-03-15", "legacy.csv": "2024-03-14"}[name], 53 * 0.4
    for options, entry, level in [("--every week", "03-08", 51.5), ("--horizon 5", "03-13", 52.1)]:
        found = rows(f"crsp-delisting/{name} --history 1 {options}")
        assert returns(found)[entry] == pytest.approx(left / level - 1, abs=1e-5)
        assert found[-1]["outcome_date"] == last_day
    news = {"n.csv": "date,headline\n2024-03-12T16:00:00Z,x\n2024-03-15T16:00:00Z,too late\n"}
    [row] = rows(f"crsp-delisting/{name} --events --calendar XNYS --texts n.csv --horizon 9", news)
    assert (row["return"], row["outcome_date"]) == (pytest.approx(left / 52.6 - 1, abs=1e-5), last_day)


@pytest.mark.parametrize("prices", ["PRC,", ""])
def test_a_loss_after_a_long_halt_on_a_line_with_no_ticker(rows, prices):
    lines = ["1,2024-03-04,ACME,,0.01,", "1,2024-03-05,ACME,,0.02,", "1,2024-03-06,ACME,,B,", "1,2024-04-30,,-0.9,,"]
    closes = ["50", "51", "", ""] if prices else [""] * 4
    text = f"PERMNO,date,TICKER,DLRET,RET,{prices[:-1]}\n" + "\n".join(map(str.__add__, lines, closes))
    for options in ("", " --subject ACME"):
        assert returns(rows(EACH_DAY + options, {"p.csv": text})) == {"03-04": 0.02, "03-05": -0.9}
    assert list(returns(rows(EACH_DAY + " --max-gap 5"))) == ["03-04"]


def test_a_final_return_after_a_halt_in_a_file_of_returns(rows):
    files = csv(DlyRet=np.r_[MOVES[:6], [np.nan] * 3, -0.9], DlyDelFlg=list("NNNNNNNNNY"))
    assert returns(rows(EACH_DAY, files))["03-11"] == -0.9


def test_a_total_under_another_column_than_the_dates_is_a_note(rows):
    text = "gvkey,date,close\n1,2024-03-04,50\n1,2024-03-05,51\nTotal,,101\n"
    assert returns(rows(EACH_DAY, {"p.csv": text})) == {"03-04": 0.02}


def test_marks_without_a_return_or_without_a_day_are_pointed_out(rows):
    last = np.arange(10) == 9
    crsp = {"PRC": TRUE, "RET": np.r_[0, MOVES]}
    plain = rows(EACH_DAY, csv(**crsp))
    assert rows(EACH_DAY, csv(**crsp, DLSTCD=np.where(last, "100", ""), DLRET=np.where(last, "A", ""))) == plain
    assert "delisting with" not in rows.printed
    assert rows(EACH_DAY, csv(**crsp, DLSTCD=np.where(last, "574", ""), DLRET=np.where(last, "-55", ""))) == plain
    assert "1 delisting with no return" in rows.printed
    assert rows(EACH_DAY, csv(**crsp, DLRET=-0.6)) == plain
    assert "has no day" in rows.printed
    found = rows(EACH_DAY, csv(close=np.where(BEFORE, TRUE, 52), delisted=~BEFORE))
    assert found[-1]["outcome_date"] == "2024-03-11"


@pytest.mark.parametrize(
    "apart",
    [
        {"PERMNO": np.where(BEFORE, 1, 2)},
        {"gvkey": "001001", "iid": np.where(BEFORE, "01", "02")},
        {"ISIN": ["US1", "", "US1", "US1", "", "US2", "", "US2", "US2", ""]},
        {"DLSTCD": np.where(np.arange(10) == 4, "233", "")},
    ],
)
def test_no_label_or_prompt_joins_two_holders_of_a_ticker(rows, apart):
    files = csv(ticker="ACME", close=np.where(BEFORE, TRUE, TRUE / 10).round(2), **apart)
    found = rows("p.csv --history 2", files)
    assert list(returns(found)) == ["03-05", "03-06", "03-07", "03-12", "03-13", "03-14"]
    assert "1 ticker that passed from one security to another" in rows.printed
    news = {"n.csv": "date,ticker,title\n2024-03-06,ACME,old\n2024-03-08T22:00Z,ACME,gone\n2024-03-12,ACME,new\n"}
    found = rows(EACH_DAY + " --texts n.csv --only-with-texts", news)
    assert [(row["date"][5:], row["prompt"].split()[0]) for row in found] == [("03-07", "old"), ("03-13", "new")]
    found = rows("p.csv --texts n.csv --events --calendar XNYS")
    assert [row["text"] for row in found] == ["old", "new"]
    other = {"q.csv": csv(close=TRUE)["p.csv"]}
    assert "03-08" not in returns(rows("p.csv q.csv --history 1 --benchmark ACME", other))


def test_a_new_ticker_keeps_its_past(rows):
    found = rows("p.csv --history 2", csv(ticker=np.where(BEFORE, "OLD", "NEW"), permno=7, close=TRUE))
    assert [row["subject"] for row in found] == ["OLD"] * 4 + ["NEW"] * 4
    assert [row["return"] for row in found] == pytest.approx(MOVES[1:], abs=1e-8)
    assert found[4]["prompt"].startswith("NEW latest closes to 2024-03-11: 51.5, 52.")


def test_securities_that_share_a_ticker_or_an_id_stay_apart(rows):
    def panel(**columns):
        frame = pd.DataFrame({"date": DAYS * 2, "close": np.r_[TRUE, 2 * TRUE[::-1]]})
        return {"p.csv": frame.assign(**{k: np.repeat(v, 10) for k, v in columns.items()}).to_csv(index=False)}

    by_class = rows(EACH_DAY, panel(ticker=["BRK", "BRK"], permno=[11, 12]))
    assert [row["id"] for row in by_class[:2]] == ["BRK (11) 2024-03-04", "BRK (12) 2024-03-04"]
    by_company = rows(EACH_DAY, panel(ticker=["A", "B"], cik=[5, 5]))
    assert {row.pop("subject_id") for row in by_company} == {"5 A", "5 B"}
    assert by_company == rows(EACH_DAY, panel(ticker=["A", "B"]))
    assert [row["return"] for row in by_class] == [row["return"] for row in by_company]


def test_overlapping_files_count_a_return_once_whatever_the_ids_spelling(rows):
    frame = pd.DataFrame({"date": DAYS, "ticker": "A", "PRC": TRUE, "RET": np.r_[0, MOVES]})
    files = {"a.csv": frame[:7].assign(permno="007"), "b.csv": frame[3:].assign(permno="7.0")}
    found = rows("a.csv b.csv --history 1", {name: part.to_csv(index=False) for name, part in files.items()})
    assert [row["return"] for row in found] == pytest.approx(MOVES, abs=1e-8)


@pytest.mark.parametrize(
    ("column", "what"),
    [
        ("TotRet", "returns"),
        ("CumAdjFac", "adjustments"),
        ("cash_dividend", "adjustments"),
        ("delist_date", "delistings"),
        ("company_id", "permanent ids"),
    ],
)
def test_an_unknown_column_that_may_bear_on_labels_is_pointed_out(rows, column, what):
    rows("p.csv", csv(ticker="A", close=TRUE, volume=9, sector="Retail", **{column: 1}))
    assert f"may hold {what}: {column!r}." in rows.printed
    assert rows.printed.count("may hold") == 1


def test_a_move_like_a_bonus_issue_is_pointed_out(rows):
    rows("p.csv", csv(close=QUOTED))
    assert "from 61.8 to 52 on 2024-03-11" in rows.printed


def test_a_dead_stock_has_no_rows_after_its_last_trade(rows):
    def days_of(subject, found):
        return [row["date"] for row in found if row["subject"] == subject]

    found = rows("padded-dead-stock/prices.csv")
    assert (days_of("GLOBEX", found), len(days_of("ACME", found))) == (["2024-03-07"], 26)
    assert "25 values that only repeat" in rows.printed
    assert len(days_of("GLOBEX", rows("padded-dead-stock/prices.csv --keep-unchanged"))) == 26


def test_a_halt_is_a_gap_and_a_policy_rate_is_not(rows):
    halted = np.r_[TRUE, [52.4] * 15, TRUE[:5]]
    frame = pd.DataFrame({"date": pd.bdate_range("2024-03-04", periods=30), "A": halted, "rate": np.repeat([1, 2], 15)})
    found = pd.DataFrame(rows(EACH_DAY, {"p.csv": frame.to_csv(index=False)}))
    assert found["subject"].value_counts().to_dict() == {"rate": 29, "A": 9 + 4}


def test_a_series_that_crosses_zero_has_no_returns(rows):
    found = rows("near-zero-adjusted/prices.csv")
    assert [(row["target_direction"], row["return"]) for row in found] == [(sign, None) for sign in (1, 1, 1, -1, 1)]
    news = {"n.csv": "date,headline\n2024-03-08T15:00:00Z,x\n"}
    [row] = rows("near-zero-adjusted/prices.csv --events --calendar XNYS --texts n.csv", news)
    assert (row["target_direction"], row["return"]) == (1, None)

"""Price files as vendors lay them out. The layouts are real, and the values invented."""

import gzip
import io
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

DAILY = " --every day --history 2"
DAYS = [f"2024-03-{day}" for day in range(11, 16)]
CLOSES = [40, 41, 40.5, 42, 41]
THE_THREE = [("2024-03-12", -1), ("2024-03-13", 1), ("2024-03-14", -1)]


def labels(rows):
    return [(row["date"], row["target_direction"]) for row in rows]


def table(header, line, days=DAYS, closes=CLOSES):
    bars = [
        {"d": d, "c": c, "o": c - 0.2, "h": c + 1, "l": c - 1, "v": 9000 + n % 2 * 4000}
        for n, (d, c) in enumerate(zip(days, closes, strict=True))
    ]
    return "\n".join([header, *(line.format(**bar) for bar in bars)]) + "\n"


def layered(levels):
    columns = pd.MultiIndex.from_tuples([(field, "ACME")[::levels] for field in ("Open", "Close")])
    return pd.DataFrame([[1, close] for close in CLOSES], pd.DatetimeIndex(DAYS, name="Date"), columns)


def workbook(frame):
    file = io.BytesIO()
    frame.to_excel(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "name", ["nasdaq/ACME.csv", "absent-column/ACME.csv", "crsp/one.csv", "yfinance/ACME.csv", "bloomberg/ACME.csv"]
)
def test_an_export_is_one_instrument(rows, name):
    found = rows(name + DAILY)
    assert labels(found) == THE_THREE
    assert found[0]["prompt"].endswith(" daily closes to 2024-03-12: 40, 41. The next trading day it went")
    assert found[0]["masked_prompt"] == "Daily closes: 100.00, 102.50. The next trading day it went"
    assert found[0]["return"] == pytest.approx(40.5 / 41 - 1)


LAYOUTS = {
    "stooq.txt": table("<TICKER>,<PER>,<DATE>,<OPEN>,<CLOSE>,<VOL>", "ACME,D,{d},{o},{c},{v}").replace("-", ""),
    "quantmod.csv": table('"","ACME.Open","ACME.Close","ACME.Adjusted"', '"{d}",{o},{c},{c}'),
    "flattened.csv": table("Date,Close_ACME,Adj Close_ACME,Volume_ACME", "{d},{c},{c},{v}"),
    "by-field.csv": layered(1).to_csv(),
    "by-ticker.csv": layered(-1).to_csv(),
    "no-index-name.csv": layered(1).rename_axis(index=None, columns=["Price", "Ticker"]).to_csv(),
    "reset.csv": layered(1).reset_index().to_csv(index=False),
    "layers.parquet": layered(1).to_parquet(),
    "layers.xlsx": workbook(layered(-1)),
    "investing/ACME.csv": table("Date,Price,Open,High,Low,Vol.,Change %", "{d},{c},{o},{h},{l},1.2M,0.1%"),
    "german/ACME.csv": table("Datum;Eröffnung;Schluss;Umsatz", "{d};{o};{c};{v}").replace(".", ","),
    "total/ACME.csv": table("Report\n\nDate,Close\n,USD", "{d},{c}") + "Total,204.5\n",
    "wrapped/ACME.json": json.dumps(
        {"n": 5, "results": [{"date": d, "close": c} for d, c in zip(DAYS, CLOSES, strict=True)]}
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_other_layouts(rows, name):
    found = rows(name + DAILY, {name: LAYOUTS[name]})
    assert (labels(found), {row["subject"] for row in found}) == (THE_THREE, {"ACME"})


@pytest.mark.parametrize(
    ("header", "line"),
    [
        ("Date,Avaus,Ylin,Alin,Päätös", "{d},{o},{h},{l},{c}"),
        ("Date,Vaihto,Päätös", "{d},{v},{c}"),
        ("Date,Open,Päätös,Volume", "{d},{o},{c},9"),
    ],
)
def test_one_instrument_in_an_unknown_spelling_is_asked_about(rows, header, line):
    assert "--value-column" in rows.refusal("a.csv", {"a.csv": table(header, line)})
    assert labels(rows("a.csv --value-column päätös" + DAILY)) == THE_THREE
    assert len({row["subject"] for row in rows("a.csv --wide" + DAILY)}) == header.count(",")


def test_tickers_that_are_also_words_stay_subjects(rows):
    text = table("Date,LOW,A,B,C,D", "{d},{c},1{c},2{c},3{c},4{c}")
    assert len({row["subject"] for row in rows("a.csv" + DAILY, {"a.csv": text})}) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent-column/ACME.csv --value-column 'Adj Close'", "no column 'Adj Close', which --value-column names"),
        ("nasdaq/ACME.csv --subject-column Symbol", "no column 'Symbol'"),
        ("nasdaq/ACME.csv --date-column Day", "no column 'Day'"),
        ("no-header/ACMEUSDT.csv", "has no header line"),
        ("factor-returns/as_saved.CSV --subject Mkt-RF", "look like returns"),
        ("weekly-bars/ACME.csv --every week", "--dated start"),
        ("weekly-bars/ACME.csv --every day --dated start", "7 days apart"),
        ("utc-closes/ACME.csv --every week", "--timezone"),
        ("gaps/long.csv" + DAILY, "span a gap"),
        ("nasdaq/ACME.csv --timezone Mars", "not a time zone"),
    ],
)
def test_what_would_be_a_guess_is_refused(rows, arguments, message):
    assert message in rows.refusal(arguments)


def test_several_files_or_a_folder_and_how_they_were_read(rows):
    files = {f"in/{name}.csv": table("Date,Close,Volume", "{d},{c},{v}") for name in "AB"}
    assert rows("in" + DAILY, files) == rows("in/B.csv in/A.csv" + DAILY)
    assert "Read in/A.csv: A, 2024-03-11 to 2024-03-15." in rows.printed
    assert "levels from 'Close'; halts from 'Volume'" in rows.printed
    assert len(rows("yfinance/two.csv" + DAILY)) == 6
    assert "different values for A" in rows.refusal("in A.csv", {"A.csv": table("Date,Close", "{d},1")})


def test_a_gzipped_file_in_a_folder_is_read_and_named_like_the_others(rows):
    prices = table("Date,Close", "{d},{c}")
    found = rows("in" + DAILY, {"in/A.csv": prices, "in/B.csv.gz": gzip.compress(prices.encode())})
    assert {row["subject"] for row in found} == {"A", "B"}


def test_crsp(rows):
    assert [row["target_direction"] for row in rows("crsp/legacy.csv" + DAILY)] == [1, -1, -1]
    found = rows("crsp/ret.csv --every day --history 1")
    assert [(row["date"], row["return"]) for row in found] == [("2024-03-14", 0.02)]


@pytest.mark.parametrize("name", ["as_saved.CSV", "tidied.csv"])
def test_returns_in_percent(rows, name):
    found = rows(f"factor-returns/{name} --subject Mkt-RF --values percent" + DAILY)
    assert [row["return"] for row in found] == [0.002, -0.007, -0.001]
    assert "Mkt-RF daily returns to 2024-03-12: +0.90%, +0.80%." in found[0]["prompt"]


def test_a_month_is_known_at_its_end(rows):
    found = rows("factor-returns/monthly.csv --values percent --every month --history 2")
    assert labels(found) == [("2024-02-29", -1), ("2024-03-31", 1)]
    files = {"a.csv": table("date,CPI", "{d},{c}", [f"2024-0{month}-01" for month in range(1, 6)])}
    assert "--dated start" in rows.refusal("a.csv", files)
    assert [rows(f"a.csv --dated {end}")[0]["date"] for end in ("start", "end")] == ["2024-04-30", "2024-04-01"]


def test_a_weekly_bar_is_known_on_friday(rows):
    found = rows("weekly-bars/ACME.csv --every week --history 2 --dated start")
    assert labels(found) == [("2024-03-15", -1), ("2024-03-22", 1)]


def test_closes_shifted_by_a_time_zone(rows):
    weekly = " --every week --history 1 --subject ACME"
    assert rows("utc-closes/ACME.csv --timezone Europe/Berlin" + weekly) == rows("utc-closes/local.csv" + weekly)
    eves = {"fx.csv": table("time,close", "{d}T17:00:00-04:00,{c}", [f"2024-03-{day}" for day in range(10, 15)])}
    assert "--dated start" in rows.refusal("fx.csv --timezone America/New_York", eves)
    assert labels(rows("fx.csv --dated start" + DAILY)) == THE_THREE


def test_prompts_show_what_was_known_and_labels_are_adjusted(rows):
    assert ": 40, 41." in rows("adjusted/ACME.csv" + DAILY)[0]["prompt"]
    lines = zip(DAYS, [80, 82, 42, 43, 44], [40, 41, 42, 43, 44], [0, 0, 2, 0, 0], strict=True)
    frame = pd.DataFrame(lines, columns=["Date", "Close", "Adj Close", "Stock Splits"])
    yahoo, compustat = frame.assign(Close=frame["Adj Close"]), frame[["Date", "Close"]].assign(ajexdi=[2, 2, 1, 1, 1])
    for prices in (frame, yahoo, compustat, frame.drop(columns="Adj Close")):
        found = rows("a.csv" + DAILY, {"a.csv": prices.to_csv(index=False)})
        assert [row["prompt"].split(": ")[1][:6] for row in found] == ["80, 82", "41, 42", "42, 43"]
        assert {row["target_direction"] for row in found} == {1}
    found = rows("a.csv" + DAILY, {"a.csv": frame[["Date", "Adj Close"]].to_csv(index=False)})
    assert "rebased to 100: 100.00, 102.50." in found[0]["prompt"]
    rows("a.csv" + DAILY, {"a.csv": frame[["Date", "Close"]].to_csv(index=False)})
    assert "from 82 to 42 on 2024-03-13" in rows.printed


def test_no_label_spans_a_gap(rows):
    found = rows("gaps/rates.csv --every day --history 1")
    assert [row["date"] for row in found if row["subject"] == "BBB"] == ["2019-03-11", "2019-03-25"]
    assert "1 row that would span a gap" in rows.printed
    assert [len(rows(f"gaps/long.csv --history 1 {option}")) for option in ("", "--max-gap 4000")] == [2, 3]


def test_a_level_below_zero_has_a_direction_and_no_return(rows):
    found = rows("a.csv" + DAILY, {"a.csv": table("date,yield", "{d},{c}", closes=[-0.5, -0.4, -0.45, -0.3, -0.35])})
    assert (labels(found), {row["return"] for row in found}) == (THE_THREE, {None})
    assert "100.00, 100.10." in found[0]["masked_prompt"]


def test_skip_bad_lists_each_line_with_its_reason(rows):
    bad = ['2024-03-08,"39', "soon,1", "2024-03-07,1,2", "2199-01-01,5"]
    files = {"a.csv": table("\n".join(["date,close", *bad]), "{d},{c}")}
    assert "--skip-bad" in rows.refusal("a.csv", files)
    assert labels(rows("a.csv --skip-bad" + DAILY)) == THE_THREE
    skipped = [json.loads(line) for line in Path("rows.skipped.jsonl").read_text().splitlines()]
    assert [(entry["line"], entry["content"]) for entry in skipped] == list(enumerate(bad, 2))
    assert "after today" in skipped[-1]["reason"]


def test_an_output_too_long_for_a_study_is_said_to_be(rows, monkeypatch):
    monkeypatch.setattr("recall_pipeline.cli.rows.MAX_ROWS", 2)
    rows("nasdaq/ACME.csv" + DAILY)
    assert "it will refuse this file" in rows.printed


NAMES = st.sampled_from(
    ["", "Close", "Adj Close", "Open", "ticker", "RET", "PRC", "Stock Splits", "A", "A.Close", "title", "time"]
) | st.sampled_from(["permno", "DLRET", "DlyDelFlg", "pct_chg", "pre_close", "adj_factor", "closeunadj"])
CELLS = st.sampled_from(["1", "2.5", "3", "0", "-1", "", "N/A", "A", "b", "4%", "1e308", "09:30"])
STAMPS = st.sampled_from([*DAYS, *DAYS, "2024-03-10T23:00Z", "202402", "", "Total"])
OPTIONS = [
    "",
    "--every week",
    "--values percent",
    "--wide",
    "--subject A",
    "--benchmark A",
    "--dated start",
    "--texts a.csv",
]


@given(st.lists(NAMES, min_size=1, max_size=3), st.data(), st.sets(st.sampled_from(OPTIONS), max_size=2))
def test_any_table_gives_rows_or_a_message(rows, names, data, options):
    line = st.tuples(STAMPS, *[CELLS] * len(names))
    lines = data.draw(st.lists(line, max_size=6, unique_by=lambda cells: cells[0]))
    text = "\n".join(map(",".join, [["date", *names], *lines]))
    code = rows.run(f"a.csv --history 1 --skip-bad {' '.join(sorted(options))}", {"a.csv": text})
    assert (code, "error: " in rows.printed, "Wrote" in rows.printed) in [(0, False, True), (2, True, False)]

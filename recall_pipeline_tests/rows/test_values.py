"""Labels, returns, dates and DataFrames, in a study's rows."""

import datetime as dt
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline import InputError
from recall_pipeline.metrics.panel import Panel
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.study.layout import Layout
from recall_pipeline.tables import file_formats, spreadsheets
from recall_pipeline.tables.table import ReadOptions

CASES = Path(__file__).parents[1] / "data" / "cases"


def frame(**columns):
    count = len(next(iter(columns.values())))
    usual = {"prompt": [f"p{n}" for n in range(count)], "date": "2024-01-02"}
    return pd.DataFrame(usual | {name.rstrip("_"): values for name, values in columns.items()})


def read(source, **layout):
    return read_rows(source, Layout(**layout))


@pytest.mark.parametrize(
    ("written", "layout"),
    [
        ([0.012, -0.005, 0.0], {}),
        (["1.2%", "−0.5 %", "0"], {}),
        (["0,012", "(0,005)", "0"], {}),
        (["1.2e-2", "0.005-", "0.0"], {}),
        ([1.2, -0.5, 0], {"return_unit": "percent"}),
    ],
)
def test_a_return_is_a_fraction_and_gives_the_direction(written, layout):
    rows = read(frame(return_=written), **layout)
    assert rows["return"].tolist() == pytest.approx([0.012, -0.005, 0])
    assert rows["target_direction"].tolist() == [1, -1, 0]
    assert (rows["masked_prompt"].tolist(), rows["yes_no"].any()) == ([""] * 3, False)


@pytest.mark.parametrize(
    ("returns", "message"),
    [([1.2, -2.5], "look like percentages"), ([-0.01, 0.02], "goes against"), (["late", "early"], "not a number")],
)
def test_a_column_called_return_that_is_something_else_gets_a_remedy(returns, message):
    source = frame(target_direction=[1, -1], return_=returns)
    with pytest.raises(InputError, match=f'row .: .*{message}.*return = ""'):
        read(source)
    assert read(source, columns={"return": ""})["return"].isna().all()


def test_a_subject_is_one_series_however_it_is_spelled_and_its_rows_keep_their_spelling():
    spellings = ["BOLT", "ACME", "acme.", "", "ＡＣＭＥ", "ACME\u200b"]
    rows = read(frame(subject=spellings, target_direction=1))
    assert Panel.of(rows).subjects.tolist() == [2, 1, 1, 0, 1, 1]
    assert rows["subject"].tolist() == spellings


def test_a_row_with_no_outcome_is_open_and_may_end_in_the_future():
    later = str(dt.date.today() + dt.timedelta(days=30))
    rows = read(frame(return_=[0.01, np.nan], outcome_date=["2026-01-02", later]))
    assert (rows["is_open"].tolist(), str(rows["outcome_date"][1].date())) == ([False, True], later)
    with pytest.raises(InputError, match=r"row 1: .*after today"):
        read(frame(return_=[0.01, np.nan], outcome_date=[later, later]))


@pytest.mark.parametrize("labels", [["Yes", "no"], [True, False], ["TRUE", "false"]])
def test_yes_and_no(labels):
    rows = read(frame(target_direction=labels))
    assert (rows["target_direction"].tolist(), rows["yes_no"].all()) == ([1, -1], True)


def test_labels_of_zero_and_one_need_a_setting():
    path = CASES / "zero-one" / "rows.csv"
    with pytest.raises(InputError, match=r'down or flat. Set zero_means = "down"'):
        read(path)
    assert read(path, zero_means="down")["target_direction"].tolist() == [1, -1, 1, -1]
    assert read(path, zero_means="flat")["target_direction"].tolist() == [1, 0, 1, 0]
    assert read(path, zero_means="no")["yes_no"].all()
    assert read(frame(target_direction=["up", "flat"]))["target_direction"].tolist() == [1, 0]


def test_two_digit_years_in_the_future_are_refused():
    with pytest.raises(InputError, match="line 2: '3/14/55' has a two-digit year"):
        read(CASES / "two-digit-years" / "rows.csv")


@pytest.mark.parametrize(
    ("date", "message"),
    [
        (str(dt.date.today() + dt.timedelta(days=2)), "after today"),
        ("240312", "bare number"),
        (23447, "bare number"),
        ("2024", "bare number"),
        ("2024-03", "a month"),
    ],
)
def test_dates_that_cannot_be_right_or_would_be_guessed(date, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        read(frame(target_direction=[1], date=[date]))


@pytest.mark.parametrize(
    "date",
    [
        45363,
        45363.7,
        20240312,
        20240312153000,
        "20240312T153000Z",
        1710257400,
        1710257400000,
        "12-Mar-24",
        "3/12/2024 11:30 PM",
        "Tue Mar 12 23:30:00 +0000 2024",
        "Tue, 12 Mar 2024 23:30:00 GMT",
        "2024年3月12日",
        dt.date(2024, 3, 12),
        pd.Timestamp("2024-03-12 23:30", tz="America/New_York"),
    ],
)
def test_a_timestamp_counts_as_the_day_written_in_it(date):
    assert read(frame(target_direction=[1], date=[date]), date_order="mdy")["date"][0] == pd.Timestamp("2024-03-12")


@pytest.mark.parametrize("name", [None, "Date"])
def test_a_frame_may_have_its_dates_in_the_index(name):
    source = (
        frame(return_=[0.01, -0.01]).drop(columns="date").set_axis(pd.date_range("2024-01-02", periods=2, name=name))
    )
    assert read(source)["date"].dt.day.tolist() == [2, 3]


@pytest.mark.parametrize("opening", ["[", '{"rows": ['])
@pytest.mark.parametrize("ending", ["", ",", ',\n{"prom'])
def test_json_that_is_cut_short_is_refused(tmp_path, opening, ending):
    row = json.dumps({"prompt": "a", "target_direction": 1, "date": "2024-01-02"})
    (tmp_path / "rows.json").write_text(opening + ",\n".join([row] * 6) + ending)
    with pytest.raises(InputError, match=r"line [67]"):
        read(tmp_path / "rows.json")


def test_an_encoding_can_be_named(tmp_path):
    (tmp_path / "rows.csv").write_text("prompt,target_direction,date\n円安,1,2024-01-02\n", "cp932")
    assert read(tmp_path / "rows.csv", encoding="cp932")["prompt"][0] == "円安"
    with pytest.raises(InputError, match="`encoding`"):
        read(tmp_path / "rows.csv", encoding="utf-8")


@given(
    st.lists(
        st.lists(
            st.sampled_from(["a", " b", "", '"c,d"', ' "e"', '"f', '"g" h', '"i\nj"', '"k""l"', "m\r"]),
            min_size=1,
            max_size=3,
        )
    )
)
def test_the_fast_reader_agrees_with_the_general_one_or_declines(tmp_path, lines):
    path, read_options = tmp_path / "any.csv", ReadOptions(lambda cells, _: int(cells == ["x", "y"]))
    path.write_bytes("\n".join(["x,y", *map(",".join, lines)]).encode())

    def seen(table):
        table.drop_rows_like(["", ""])
        cells = [[(text or "").strip() for text in column.to_pylist()] for column in table.columns]
        return table.numbers.tolist(), cells, list(table.problems())

    fast = spreadsheets.read_regular(path, read_options)
    if fast is not None:
        assert seen(fast) == seen(spreadsheets.read_separated(path, path.read_bytes(), read_options))


@pytest.mark.parametrize(("name", "line"), [("long.csv", '"a\nb",1\n'), ("long.jsonl", '{"prompt": "a"}\n')])
def test_too_many_rows_are_refused_before_any_is_read(tmp_path, monkeypatch, name, line):
    (tmp_path / name).write_text(line * 10_002)
    for reader in ("read_text", "read_regular", "read_regular_jsonl"):
        monkeypatch.delattr(file_formats, reader)
    with pytest.raises(InputError, match="over the limit of 10,000 rows"):
        file_formats.read_table(tmp_path / name, ReadOptions(lambda *_: 0, max_rows=10_000))

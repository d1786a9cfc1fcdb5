"""`make_rows`: the command `rows`, from Python."""

import json
from pathlib import Path

import pandas as pd
import pytest

from recall_pipeline import InputError, make_rows
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.study.layout import Layout
from recall_pipeline_tests.support.common import DATA

NEWS = pd.DataFrame({"date": ["2024-03-11T12:00Z"], "ticker": "ACME", "title": "ACME hires"})


def download():
    """Return the prices as yfinance does: two layers of columns, and the dates in the index."""
    return pd.read_csv(DATA / "cases" / "missing-session" / "prices.csv", header=[0, 1], index_col=0, parse_dates=True)


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("--every day --open --keep Volume", {"every": "day", "open": True, "keep": "Volume"}),
        ("--events --calendar XNYS --benchmark INITECH", {"events": True, "calendar": "XNYS", "benchmark": "INITECH"}),
    ],
)
def test_dataframes_give_the_command_s_rows(rows, arguments, options):
    written = rows(f"missing-session/prices.csv --texts n.csv {arguments}", {"n.csv": NEWS.to_csv(index=False)})
    made = make_rows(download(), NEWS, **options)
    assert json.loads(made.to_json(orient="records")) == written
    pd.testing.assert_frame_equal(read_rows(made, Layout()), read_rows(Path("rows.jsonl"), Layout()))


def test_closes_may_be_a_wide_table_a_series_or_several_tables():
    closes = download()["Close"]
    wide = make_rows(closes)
    assert set(wide["subject"]) == {"ACME", "GLOBEX", "INITECH"}
    pd.testing.assert_frame_equal(make_rows([closes[name] for name in closes]), wide)
    one = download().xs("ACME", axis=1, level=1)
    assert make_rows(one, subject="ACME")["prompt"].tolist() == wide["prompt"][wide["subject"] == "ACME"].tolist()
    with pytest.raises(InputError, match="Give its name as `subject`"):
        make_rows(one)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"evry": "day"}, "no option 'evry'"),
        ({"every": "daily"}, "`every` should be 'row', 'day', 'week' or 'month', not 'daily'"),
        ({"horizon": 0}, "`horizon` should be greater than 0"),
        ({"events": True}, "need `texts`"),
        ({"value_column": "Last"}, "The DataFrame of prices: no column 'Last', which `value_column` names"),
        ({"history": 30}, "No row can be made"),
    ],
)
def test_a_fault_is_named_in_python_s_terms(options, message):
    with pytest.raises(InputError, match=message):
        make_rows(download(), **options)

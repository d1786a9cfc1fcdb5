"""`tradable_return` and `subject_id`, as `rows` writes them and as a study reads them."""

import numpy as np
import pandas as pd
import pytest

from recall_pipeline import InputError
from recall_pipeline.rows.inputs import read_inputs
from recall_pipeline_tests.support.common import loaded

ROWS = """prompt,date,subject,subject_id,return,tradable_return
a,2024-01-02,ACME,BBG01,2,1.5
b,2024-01-03,ACME,BBG01,-1,
c,2024-01-04,ACME,BBG01,,
"""
ANSWERS = """model,date,subject,signal,return,Tradable Return
m,2024-01-02,ACME,1,2,
n,2024-01-02,ACME,1,2,1.5
m,2024-01-03,ACME,-1,-1,-0.25
m,2024-01-05,ACME,-1,3,
"""


def inputs_of(folder, answers, rows=None):
    (folder / "answers.csv").write_text(answers)
    study = 'return_unit = "percent"\n[[models]]\nid = "m"\npredictions = "answers.csv"\ncutoff = 2020-01-01\n'
    if rows:
        (folder / "rows.csv").write_text(rows)
        study = 'rows = "rows.csv"\n' + study
    (folder / "study.toml").write_text(study)
    return read_inputs(loaded(folder / "study.toml"))


@pytest.mark.parametrize("rows", [ROWS, None])
def test_a_row_takes_the_tradable_return_from_whichever_file_or_line_has_it(tmp_path, rows):
    found = inputs_of(tmp_path, ANSWERS, rows).rows
    np.testing.assert_allclose(found["tradable_return"], [0.015, -0.0025, np.nan])


def test_rows_always_have_both_columns(tmp_path):
    found = inputs_of(tmp_path, "date,signal,return\n2024-01-02,-1,2\n").rows
    assert found["tradable_return"].dtype == float
    assert found["tradable_return"].isna().all()
    assert found["subject_id"].tolist() == [""]


def test_open_rows_keep_the_subject_s_id_and_no_outcome(tmp_path):
    inputs = inputs_of(tmp_path, ANSWERS, ROWS)
    assert inputs.rows["subject_id"].tolist() == ["BBG01", "BBG01", ""]
    assert inputs.open_rows["subject_id"].tolist() == ["BBG01"]
    assert "tradable_return" not in inputs.open_rows


@pytest.mark.parametrize(
    ("cell", "message"),
    [("late", "line 3: the tradable_return 'late' is not a number"), ("-1.5", "line 2: .* differs")],
)
def test_a_faulty_tradable_return_names_its_line(tmp_path, cell, message):
    with pytest.raises(InputError, match=message):
        inputs_of(
            tmp_path, ANSWERS.replace("1.5", cell).replace("1,2,\n", f"1,2,{'' if cell == 'late' else cell}\n"), ROWS
        )


# ACME splits in two on the 13th, and pays 1 on the 14th. The adjusted closes hold both, and the opens neither.
PRICES = """date,ticker,open,close,adj close,FIGI
2024-03-08,ACME,78,80,39,BBG01
2024-03-11,ACME,84,82,39.975,BBG01
2024-03-12,ACME,80,88,42.9,BBG01
2024-03-13,ACME,50,40,39,BBG01
2024-03-14,ACME,,42,42,BBG01
2024-03-15,ACME,40,44,44,BBG01
2024-03-08,SPY,99,100,100,
2024-03-11,SPY,101,102,102,
2024-03-12,SPY,100,103,103,
2024-03-13,SPY,104,104,104,
2024-03-14,SPY,104,105,105,
2024-03-15,SPY,100,106,106,
"""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--every day", [82 / 84, 88 / 80, 40 / 50, np.nan, 44 / 40]),
        ("--horizon 2", [88 / 84, 2 * 40 / 80, 42 / 50 / 0.975, np.nan]),
        ("--every week", [2 * 44 / 84 / 0.975]),
        ("--benchmark SPY --start 2024-03-11 --horizon 4", [1 + 2 * 44 / 80 / 0.975 - 106 / 100]),
        ("--open --start 2024-03-14", [44 / 40, np.nan]),
    ],
)
def test_a_step_can_be_traded_from_the_next_open_adjusted_as_its_close_is(rows, options, expected):
    found = rows(f"p.csv --history 1 --subject ACME {options}", {"p.csv": PRICES})
    np.testing.assert_allclose(1 + np.array([row["tradable_return"] for row in found], float), expected, atol=1e-7)


def test_all_of_an_event_s_return_can_be_traded(rows):
    news = "date,text\n2024-03-11T12:00Z,Early\n2024-03-11T17:00Z,Midday\n2024-03-15T23:00Z,Open\n"
    found = rows(
        "p.csv --texts n.csv --events --calendar XNYS --benchmark SPY --open", {"p.csv": PRICES, "n.csv": news}
    )
    assert [row["tradable_return"] for row in found] == [row["return"] for row in found]
    assert [row["tradable_return"] for row in found] == pytest.approx([82 / 84 - 102 / 101, 88 / 82 - 103 / 102, None])


def test_no_tradable_return_is_made_up_without_opens(rows):
    files = {
        "A.csv": "date,open,close\n2024-03-11,4,5\n2024-03-12,5,6\n",
        "M.csv": "date,close\n2024-03-11,5\n2024-03-12,7\n",
    }
    assert [row["tradable_return"] for row in rows("A.csv M.csv --history 1", files)] == pytest.approx([0.2, None])
    assert "1 subject with no opens, such as M" in rows.printed
    assert "tradable_return" not in rows("A.csv M.csv --history 1 --benchmark M")[0]
    assert "the benchmark M has no opens" in rows.printed


def test_adjusted_opens_serve_beside_adjusted_closes_and_raw_ones_do_not(rows):
    prices = pd.DataFrame({"date": pd.bdate_range("2024-03-01", periods=15), "adj_close": 100.0 + np.arange(15)})
    adjusted = prices.assign(adj_open=prices["adj_close"] - 2, open=200).to_csv(index=False)
    assert rows("A.csv --history 1", {"A.csv": adjusted})[1]["tradable_return"] == pytest.approx(0.02)
    mixed = prices.rename(columns={"adj_close": "close"}).assign(open=prices["adj_close"] * 1.05).to_csv(index=False)
    assert "tradable_return" not in rows("A.csv --history 1", {"A.csv": mixed})[0]
    assert "opens are on another scale" in rows.printed


def test_the_permanent_id_is_written_and_a_new_ticker_is_pointed_out(rows):
    morning = rows("p.csv --open", {"p.csv": PRICES})
    assert {row["subject"]: row["subject_id"] for row in morning} == {"ACME": "BBG01", "SPY": ""}
    later = rows("p.csv --open", {"p.csv": PRICES.replace("ACME", "ACMX").replace("SPY", "SPX")})
    assert (later[0]["subject"], later[0]["subject_id"]) == ("ACMX", "BBG01")
    assert "ACME is now ACMX" in rows.printed
    assert "no longer has 1 row that it had as open, such as SPY 2024-03-15" in rows.printed


def test_two_share_classes_of_one_company_get_different_ids(rows):
    prices = "date,ticker,close,cik\n" + "".join(f"2024-03-1{n},{name},{n},0042\n" for n in (1, 2) for name in "AB")
    assert [row["subject_id"] for row in rows("p.csv --history 1", {"p.csv": prices})] == ["42 A", "42 B"]

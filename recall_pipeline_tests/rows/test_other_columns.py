"""Columns with no role: the factors and groups to control for, and those that are carried into the records."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from recall_pipeline.errors import InputError
from recall_pipeline.rows.carried import carried_fields, read_carried, write_carried
from recall_pipeline.rows.inputs import read_inputs
from recall_pipeline.rows.reader import read_row_file
from recall_pipeline.store import Store
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.load import Overrides, load_study
from recall_pipeline.tables import records
from recall_pipeline_tests.support.common import CUTOFF, TINY, hosted_study, listed, records_of, results_of
from recall_pipeline_tests.support.studies import made_up_rows, write_study

ANSWERS = """model,date,subject,signal,return,Size,sector,why
a,2024-03-04,X,1,0.01,1.5,Tech,a on X
a,2024-03-04,Y,-1,,7,Oil,a on Y
a,2024-03-04,Z,-1,0.02,,,a on Z
b,2024-03-04,Z,1,0.02,25%,,b on Z
b,2024-03-04,X,1,0.01,1.5001,tech,
"""


def inputs_of(folder, answers=ANSWERS, rows=None, limit=None, **settings):
    (folder / "a.csv").write_text(answers)
    models = [{"id": name, "predictions": "a.csv", "cutoff": "2023"} for name in "ab"]
    study = write_study(folder, rows or [], models=models, **settings)
    if not rows:
        study.write_text(study.read_text().replace('rows = "rows.jsonl"\n', ""))
    return read_inputs(load_study(study, Store.at(folder / "out"), Overrides(limit=limit)))


def carried_of(folder, inputs, model):
    path = write_carried(folder / "carried.parquet", inputs.carried)
    columns = read_carried(path, model, len(inputs.rows))
    return {field.name: cells.to_pylist() for field, cells in zip(carried_fields(path), columns, strict=True)}


def test_a_row_s_factor_and_group_come_from_any_of_its_lines(tmp_path):
    inputs = inputs_of(tmp_path, factors=["size"], groups="Sector")
    assert inputs.rows["subject"].tolist() == ["X", "Z"]
    assert inputs.exposures.to_dict("list") == {"size": [1.5, 0.25], "Sector": ["Tech", ""]}


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        (("", ""), {"factors": ["sizes"]}, r"`factors` names 'sizes', which is no column: .*a\.csv has .*'Size'"),
        (("", ""), {"groups": "industry"}, "`groups` names 'industry', which is no column"),
        (("", ""), {"factors": ["sector"]}, "line 2: 'Tech' in the factor 'sector' is not a number"),
        (("", ""), {"factors": ["return"]}, "'return' is the outcome"),
        (("", ""), {"factors": ["size"], "groups": "Size"}, "name 'size' twice"),
        (("1.5001", "1.6"), {"factors": ["size"]}, r"a\.csv: line 6: 'size' is 1.6 here, and 1.5 where"),
        ((",tech,", ",Oil,"), {"groups": "sector"}, r"a\.csv: line 6: 'sector' is 'Oil' here, and 'Tech' where"),
    ],
)
def test_a_column_that_cannot_be_controlled_for_is_refused(tmp_path, change, settings, message):
    with pytest.raises(InputError, match=message):
        inputs_of(tmp_path, ANSWERS.replace(*change), **settings)


def test_a_factor_is_not_taken_for_a_model_or_for_the_signal(tmp_path):
    wide = "date,subject,return,a,b,score,note\n2024-03-04,X,0.01,1,-1,3,x\n2024-03-04,Y,0.02,-1,1,4,y\n"
    inputs = inputs_of(tmp_path, wide, factors=["score"])
    assert inputs.imported["signal"].tolist() == [1, -1, -1, 1]
    assert inputs.exposures["score"].tolist() == [3, 4]
    assert carried_of(tmp_path, inputs, "b") == {"score": [3, 4], "note": ["x", "y"]}


def test_a_line_s_columns_go_with_its_model_and_a_row_s_with_all(tmp_path):
    rows = [
        {"prompt": name, "date": "2024-03-04", "subject": name, "return": size, "Why": "the row's", "desk": 7}
        for name, size in (("Z", 0.02), ("Y", None), ("X", 0.01))
    ]
    inputs = inputs_of(tmp_path, rows=rows)
    assert carried_of(tmp_path, inputs, "a")["Why"] == ["a on Z", "a on X"]
    assert carried_of(tmp_path, inputs, "b")["Why"] == ["b on Z", "the row's"]
    hosted = carried_of(tmp_path, inputs, "a model that is asked")
    assert hosted == {"Why": ["the row's"] * 2, "desk": [7, 7], "Size": [None] * 2, "sector": [None] * 2}


def test_the_forecast_s_line_stands_over_the_recall_s(tmp_path):
    answers = "date,arm,signal,return,why\n2024-03-04,recall,1,0.01,recalled\n2024-03-04,forecast,-1,0.01,forecast\n"
    assert carried_of(tmp_path, inputs_of(tmp_path, answers), "a") == {"why": ["forecast"]}


def test_a_trial_keeps_each_row_s_own_columns(tmp_path):
    days = pd.bdate_range("2024-01-01", periods=20)
    table = pd.DataFrame({"date": days, "signal": [1, -1] * 10, "return": 0.01, "n": days.day})
    inputs = inputs_of(tmp_path, table.to_csv(index=False), limit=5, factors=["n"])
    assert len(inputs.rows) == 5
    assert inputs.exposures["n"].tolist() == carried_of(tmp_path, inputs, "a")["n"] == list(inputs.rows["date"].dt.day)


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["3", "", "-4"], [3, None, -4]),
        (",", ["0.5", "N/A", "2%"], [0.5, None, 0.02]),
        (";", ["0,5", "1", "1.200,25"], [0.5, 1.0, 1200.25]),
        (";", ["1.250", "2.125", "3"], ["1.250", "2.125", "3"]),
        (",", ["0700", "9988", "5"], ["0700", "9988", "5"]),
        (",", ["12345678901234567", "1", "2"], ["12345678901234567", "1", "2"]),
        (",", ["1", "NA", "high"], ["1", "NA", "high"]),
    ],
)
def test_a_csv_s_numbers_are_numbers_and_its_codes_stay_text(tmp_path, separator, cells, expected):
    table = pd.DataFrame({"prompt": list("abc"), "date": "2024-03-04", "target_direction": -1, "x": cells})
    table.to_csv(tmp_path / "rows.csv", sep=separator, index=False)
    found = read_row_file(tmp_path / "rows.csv", Layout()).others.carried["x"].to_pylist()
    assert [(each, type(each)) for each in found] == [(each, type(each)) for each in expected]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [([[1], [2, 3]], [[1], [2, 3]]), ([[{}], []], ["[{}]", "[]"]), (pd.Categorical([4, 5]), [4, 5])],
)
def test_a_column_of_an_unusual_type_stops_no_run(tmp_path, cells, expected):
    study = load_study(write_study(tmp_path, [], models=[{"id": TINY}]), Store.at(tmp_path / "out"))
    inputs = read_inputs(study, pd.DataFrame(made_up_rows(2)).assign(x=cells))
    assert carried_of(tmp_path, inputs, TINY) == {"x": expected}


def test_json_keeps_its_types_where_a_column_starts_late(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "BATCH_ROWS", 1)
    more = [{"code": "1"}, {"code": "2", "x": 1}, {"code": "3", "x": 0.5}]
    lines = (json.dumps(row | own) + "\n" for row, own in zip(made_up_rows(3), more, strict=True))
    (tmp_path / "rows.jsonl").write_text("".join(lines))
    carried = read_row_file(tmp_path / "rows.jsonl", Layout()).others.carried
    assert carried.equals(pa.table({"code": ["1", "2", "3"], "x": [None, 1, 0.5]}))


def test_jsonl_that_begins_with_open_rows_is_read_by_the_fast_reader(tmp_path):
    (tmp_path / "rows.jsonl").write_text('{"return": null, "note": null}\n{"return": 0.01, "note": null}\n')
    assert records.read_regular_jsonl(tmp_path / "rows.jsonl").column("return").to_pylist() == [None, 0.01]


@pytest.mark.slow
def test_the_columns_reach_the_records_and_naming_them_asks_nothing_again(tmp_path, server):
    rows = [
        row | {"size": number, "sector": f"G{number % 3}", "Signal": "mine"}
        for number, row in enumerate(made_up_rows(170))
    ]
    results_of(hosted_study(tmp_path, server, rows, models=listed(m=CUTOFF)))
    asked = len(server.seen)
    results_of(hosted_study(tmp_path, server, rows, models=listed(m=CUTOFF), factors=["size"], groups="sector"))
    assert len(server.seen) == asked
    found = records_of(tmp_path, "m")
    assert found.columns[-3:].tolist() == ["size", "sector", "input_Signal"]
    assert np.array_equal(found["size"], found["row_id"].astype(int))


@pytest.mark.parametrize("earlier_rows", [2, 2100])
def test_keys_that_only_the_last_rows_have_keep_a_jsonl_file_on_the_quick_path(tmp_path, earlier_rows):
    row = {"prompt": "x" * 4000, "return": 0.01}
    lines = [*[row] * earlier_rows, row | {"return": None, "deadline": "2099-01-01T09:30+09:00", "size": 2.5}]
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    table = records.read_regular_jsonl(tmp_path / "rows.jsonl")
    assert table.column("deadline").to_pylist() == [None] * earlier_rows + ["2099-01-01T09:30+09:00"]
    assert table.column("size").to_pylist() == [None] * earlier_rows + [2.5]


@pytest.mark.parametrize(("columns", "is_noted"), [({}, True), ({"subject": "Ticker"}, False)])
def test_a_ticker_that_is_not_the_subject_is_pointed_out(tmp_path, columns, is_noted):
    rows = [{"date": row["date"], "prompt": row["prompt"], "return": 0.01, "Ticker": "X"} for row in made_up_rows(9)]
    study = write_study(tmp_path, rows, models=[{"id": TINY}], columns=columns)
    advice = read_inputs(load_study(study, Store.at(tmp_path / "out"))).advice
    assert any('subject = "Ticker"' in line for line in advice) == is_noted

"""When an answer counts as live: the rows' deadlines, the answers' times, and the zone that both are in."""

import io

import numpy as np
import pandas as pd
import pytest

from recall_pipeline.errors import InputError
from recall_pipeline.rows.imported.predictions import read_predictions
from recall_pipeline.rows.inputs import checked_inputs, read_inputs
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.store import Store
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.load import checked_settings, load_study
from recall_pipeline.tables.zones import entries_in_utc

NEW_YORK, TOKYO = "America/New_York", "Asia/Tokyo"


def rows_of(timezone="UTC", **columns):
    columns = {name: cells if isinstance(cells, list) else [cells] for name, cells in columns.items()}
    return read_rows(pd.DataFrame(columns).assign(prompt="It went", **{"return": 0.01}), Layout(timezone=timezone))


def study_of(folder, answers, model=""):
    (folder / "a.csv").write_text(answers)
    (folder / "study.toml").write_text(f'[[models]]\nid = "m"\npredictions = "a.csv"\n{model}')
    return load_study(folder / "study.toml", Store.at(folder / "out"))


@pytest.mark.parametrize(
    ("timezone", "columns", "expected"),
    [
        ("UTC", {"date": "2024-03-04"}, "2024-03-04 23:59:59"),
        (NEW_YORK, {"date": "2024-03-04"}, "2024-03-05 04:59:59"),
        (NEW_YORK, {"date": "2024-03-10"}, "2024-03-11 03:59:59"),  # Summer time began that morning.
        (TOKYO, {"date": "2024-03-04 10:00"}, "2024-03-04 01:00"),
        (TOKYO, {"date": "2024-03-04 10:00-05:00"}, "2024-03-04 15:00"),
        (NEW_YORK, {"date": "2024-11-03 01:30"}, "2024-11-03 05:30"),  # The first of the two.
        (NEW_YORK, {"date": "2024-03-04", "entry": "open"}, "2024-03-04 14:30"),
        (NEW_YORK, {"date": "2024-03-04", "deadline": "2024-03-05 09:30"}, "2024-03-05 14:30"),
        (NEW_YORK, {"date": "2024-03-04", "deadline": "2024-03-05T00:00:00Z"}, "2024-03-05 00:00"),
        (TOKYO, {"date": "2024-03-04", "deadline": "2024-03-05"}, "2024-03-05 14:59:59"),
        (TOKYO, {"date": "2024-03-04", "deadline": ""}, "2024-03-04 14:59:59"),
        ("UTC", {"date": "2024-03-04", "outcome_date": "2024-03-04"}, "2024-03-03 23:59:59"),
        ("UTC", {"metadata.date": "2024-03-04"}, "2024-03-03 23:59:59"),  # Its label is that day's move.
        ("UTC", {"date": "28/02/2024", "deadline": "01/03/2024 09:00"}, "2024-03-01 09:00"),
        ("UTC", {"date": ["2024-03-04", "2024-03-04 10:00"]}, "2024-03-04 23:59:59"),
    ],
)
def test_a_row_s_deadline(timezone, columns, expected):
    assert rows_of(timezone, **columns)["deadline"][0] == pd.Timestamp(expected)


def test_the_zone_moves_no_day_and_orders_times_as_if_their_offsets_were_written():
    days = {"date": ["2024-03-08", "2024-03-11"], "outcome_date": ["2024-03-11", "2024-03-12"]}
    assert rows_of(NEW_YORK, **days).drop(columns="deadline").equals(rows_of(**days).drop(columns="deadline"))
    assert entries_in_utc(rows_of(TOKYO, **days), TOKYO)[0] == np.datetime64("2024-03-08T14:59:59")
    local = rows_of(NEW_YORK, date=["2024-03-08 22:00", "2024-03-11 10:00"])
    assert local.equals(rows_of(date=["2024-03-08 22:00-05:00", "2024-03-11 10:00-04:00"]))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"date": "2024-03-04", "outcome_date": "2024-03-05", "deadline": "2024-03-05"}, "not before the row's exit"),
        (
            {"date": "2024-03-04 10:00Z", "outcome_date": "2024-03-04 11:00Z", "deadline": "2024-03-04 06:00-05:00"},
            "not before the row's exit",
        ),
        ({"date": ["2024-03-04", "2024-03-05"], "deadline": ["2024-03-06 09:30", ""]}, "add an outcome_date"),
        ({"date": "2024-03-04", "deadline": "2024-03-05 09:30 CST"}, "Write its offset"),
        ({"date": "2024-03-04", "deadline": "soon"}, "'soon' is not a date"),
    ],
)
def test_a_deadline_that_would_let_an_answer_know_its_outcome_is_refused(columns, message):
    with pytest.raises(InputError, match=f"row 1: .*{message}"):
        rows_of(**columns)


def test_a_weekend_s_rows_may_wait_for_monday_s_bell():
    assert len(rows_of(date=["2024-03-08", "2024-03-09", "2024-03-10"], deadline=["2024-03-11 09:30"] * 3)) == 3


def test_an_unknown_zone_is_refused():
    with pytest.raises(InputError, match="`timezone`: must name a time zone"):
        checked_settings("study", {"timezone": "Eastern", "models": [{"id": "m"}]})


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        (["2024-03-04", ""], ["2024-03-05 04:59:59", None]),
        (["2024-03-04 09:00:00.9", "2024-03-04"], ["2024-03-04 14:00", "2024-03-05 04:59:59"]),
        (["2024-03-04T09:00:00Z", "2024-03-04T09:00:01+09:00"], ["2024-03-04 09:00", "2024-03-04 00:00:01"]),
        (["2024-03-04T09:00:00Z", "2024-03-04 09:00:00"], ["2024-03-04 09:00", "2024-03-04 14:00"]),
        (["2024-03-04 00:00:00", "2024-03-05 00:00:00"], ["2024-03-05 04:59:59", "2024-03-06 04:59:59"]),
        (["2024-11-03 01:30:00", ""], ["2024-11-03 06:30", None]),  # The second of the two.
        (pd.to_datetime(["2024-03-04 09:00:00.9", None]), ["2024-03-04 14:00", None]),
        (pd.to_datetime(["2024-03-04 09:00", None]).tz_localize(TOKYO), ["2024-03-04 00:00", None]),
        (["1709542800", "1709542801"], ["2024-03-04 09:00", "2024-03-04 09:00:01"]),
    ],
)
def test_when_an_answer_was_recorded(written, expected):
    answers = pd.DataFrame({"date": "2024-03-04", "subject": ["A", "B"], "signal": [1, -1], "return": 0.01})
    found = read_predictions(answers.assign(answered_at=written), Layout(timezone=NEW_YORK))["answered_at"]
    assert found.tolist() == [pd.Timestamp(each) for each in expected]


ANSWERS = "date,subject,signal,return,answered_at\n2024-03-04,A,1,0.01,2024-03-04 09:00\n2024-03-05,A,-1,,\n"


@pytest.mark.parametrize(
    ("in_file", "in_study", "live_only", "cutoffs"),
    [
        ("", "", ["m"], {}),
        ("", 'cutoff = "live"', ["m"], {}),
        ("LIVE", "", ["m"], {}),
        ("2023-12-31", 'cutoff = "live"', ["m"], {}),
        ("live", "cutoff = 2023-12-31", [], {}),
        ("2023-12-31", "", [], {"m": pd.Timestamp("2023-12-31").date()}),
    ],
)
def test_which_imported_models_are_judged_on_live_answers_alone(tmp_path, in_file, in_study, live_only, cutoffs):
    answers = pd.read_csv(io.StringIO(ANSWERS)).assign(cutoff=in_file).to_csv(index=False)
    inputs = read_inputs(study_of(tmp_path, answers, in_study))
    assert (inputs.live_only, inputs.cutoffs) == (live_only, cutoffs)
    assert inputs.imported["answered_at"].tolist() == [pd.Timestamp("2024-03-04 09:00")]
    assert inputs.imported_open["row_id"].tolist() == inputs.open_rows["row_id"].tolist() == ["A 2024-03-05"]


def test_a_model_with_no_answer_time_still_needs_a_cutoff(tmp_path):
    with pytest.raises(InputError, match="has no known cutoff"):
        read_inputs(study_of(tmp_path, ANSWERS.replace("2024-03-04 09:00", "")))


def test_of_two_lines_deadlines_the_earlier_holds(tmp_path):
    answers = "model,date,signal,return,deadline\nm,2024-03-04,1,0.01,2024-03-05 09:30\nn,2024-03-04,-1,0.01,\n"
    inputs = read_inputs(study_of(tmp_path, answers, "cutoff = 2023-12-31"))
    assert inputs.rows["deadline"].tolist() == [pd.Timestamp("2024-03-04 23:59:59")]


def test_a_study_of_open_rows_alone_can_be_read_but_not_run(tmp_path):
    study = study_of(tmp_path, ANSWERS.replace("0.01", ""))
    inputs = checked_inputs(study, needs_outcomes=False)
    assert (len(inputs.rows), len(inputs.open_rows), len(inputs.imported_open)) == (0, 2, 2)
    with pytest.raises(InputError, match=r"a\.csv: no row has an outcome yet"):
        checked_inputs(study)

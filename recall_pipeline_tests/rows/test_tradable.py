"""`tradable_return` and `subject_id`, as a study reads them."""

import numpy as np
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

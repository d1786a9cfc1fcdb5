import datetime as dt

import numpy as np
import pandas as pd
import pytest

from recall_pipeline import InputError
from recall_pipeline.rows.imported.predictions import read_predictions
from recall_pipeline.study.cutoffs_file import read_cutoffs
from recall_pipeline.study.layout import Layout

TEXT = """Model,Arm,Date,Ticker,Signal,Return,Cutoff
a,,2024-01-02,ACME,0.5,1%,2023-02
a,RECALL,2024-01-03,acme.,N/A,-0.02,2023-02

b,masked,2024-01-03,ACME,down,0,
"""


def read(tmp_path, text, **layout):
    (tmp_path / "answers.csv").write_text(text)
    return read_predictions(tmp_path / "answers.csv", Layout(**layout))


def test_a_line_for_each_answer(tmp_path):
    found = read(tmp_path, TEXT, columns={"date": "Published", "subject": "Company"})
    assert found[["model", "arm", "subject", "return", "target_direction", "line"]].to_numpy().tolist() == [
        ["a", "forecast", "ACME", 0.01, 1, 2],
        ["a", "recall", "ACME", -0.02, -1, 3],
        ["b", "masked", "ACME", 0, 0, 5],
    ]
    np.testing.assert_array_equal(found["signal"], [0.5, np.nan, -1])
    assert found["cutoff"].tolist() == [pd.Timestamp("2023-02-28")] * 2 + [pd.NaT]


@pytest.mark.parametrize("form", ["csv", "tsv", "jsonl", "parquet", "frame"])
def test_every_form_of_a_large_panel_reads_alike(tmp_path, form):
    index = pd.MultiIndex.from_product(
        [pd.bdate_range("2020-01-01", periods=100), list("ABCDEFGHIJKLMNOPQRST")], names=["date", "asset"]
    )
    draw = np.random.default_rng(0)
    panel = pd.DataFrame({"probability": draw.random(2000), "return": draw.normal(0, 0.01, 2000)}, index).round(6)
    path = tmp_path / f"answers.{form}"
    panel.to_csv(path, sep="\t" if form == "tsv" else ",")
    if form == "parquet":
        panel.to_parquet(path)
    if form == "jsonl":
        panel.reset_index().to_json(path, orient="records", lines=True, date_format="iso")
    found = read_predictions(panel if form == "frame" else path, Layout())
    assert found.set_index(["date", "subject"]).index.tolist() == index.tolist()
    np.testing.assert_allclose(found[["signal", "return"]], panel * [2, 1] - [1, 0])
    assert found["line"].iloc[-1] == 2000 + (form in ("csv", "tsv"))
    assert (set(found["model"]), set(found["id"])) == ({""}, {""})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.5", "inf", "line 2: the signal 'inf' must be a finite"),
        ("masked", "hidden", "line 5: the arm 'hidden'"),
        ("1%,2023-02", "1%,soon", "line 2: the cutoff 'soon'"),
        ("b,masked", ",masked", "line 5: no model"),
        (TEXT.split()[0], "A,B,C,D,E,F,G", "no column 'date', 'signal', 'return'"),
        ("Signal", "Hunch", "no column 'signal'; it has 'Model'"),
    ],
)
def test_faults_name_their_line(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TEXT.replace(old, new))


def test_signals_of_zero_and_one_need_a_setting(tmp_path):
    text = "date,signal,return\n2024-01-02,1,0.01\n2024-01-03,0,0.01\n"
    with pytest.raises(InputError, match="signal holds only 0 and 1"):
        read(tmp_path, text)
    assert read(tmp_path, text, zero_means="down")["signal"].tolist() == [1, -1]


def test_a_file_of_cutoffs(tmp_path):
    path = tmp_path / "cutoffs.yaml"
    path.write_text("# Ours\nmodels:\n  lab/a-1.5: 2023-12-31  # its card\n  b:7b: '2024-02'\n")
    assert read_cutoffs(path) == {"lab/a-1.5": dt.date(2023, 12, 31), "b:7b": dt.date(2024, 2, 29)}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("models:\n  a: 2023-12-31\n  b: 2023-02-30\n", "line 3: the cutoff of 'b'"),
        ("models:\n  a: 2023-12-31\n  a: 2024-12-31\n", "line 3: 'a' has a second cutoff"),
        ("models:\n  a: [2023\n", "line 3: not valid YAML"),
        ("a: 2023-12-31\n", "line 1: no models"),
    ],
)
def test_a_faulty_file_of_cutoffs(tmp_path, text, message):
    (tmp_path / "cutoffs.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        read_cutoffs(tmp_path / "cutoffs.yaml")

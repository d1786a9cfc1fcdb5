import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline.asking.questions import questions
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.study.layout import Layout
from recall_pipeline.study.settings import Masked, Recall
from recall_pipeline_tests.support.studies import made_up_rows


def asked(arm, rows, aliases=None, **recall):
    rows = read_rows(pd.DataFrame([{"date": "2024-03-04", "target_direction": 1, **row} for row in rows]), Layout())
    table = questions(rows, Recall(**recall), Masked(aliases=aliases or {}))
    return table[table["arm"] == arm]


@pytest.mark.parametrize(
    ("row", "masked"),
    [
        (
            {"prompt": "Acme Corp. (ACME) beat in Q1 2024. On March 4, 2024 ACME went"},
            "X (X) beat in [date]. On [date] X went",
        ),
        ({"prompt": "ACME's ACMEX unit rose 2019.5 points"}, "X's ACMEX unit rose 2019.5 points"),
        ({"prompt": "ACME: 40, 41", "masked_prompt": "acme corp. hires. 100, 102.5"}, "X hires. 100, 102.5"),
        ({"prompt": "All of ALL went", "subject": "ALL"}, "All of X went"),
        ({"prompt": "ACME, or Acme Corp, went", "subject": "ACME."}, "X, or X, went"),
        ({"prompt": "ACME went", "subject": "ＡＣＭＥ"}, "X went"),
        ({"prompt": "A rise at A. went", "subject": "A."}, "A rise at X went"),
        ({"prompt": "ACME, the anvil maker, went"}, "X, X, went"),
        ({"prompt": "Nestle\u0301 went", "subject": "Nestlé"}, "X went"),
    ],
)
def test_a_mask_hides_the_subject_its_aliases_and_dates(row, masked):
    aliases = {"acme": ["Acme Corp."], "Acme.": ["the anvil maker"]}
    assert asked("masked", [{"subject": "ACME", **row}], aliases)["prompt"].tolist() == [masked]


@given(st.text("AB.+(*\\ é", min_size=1, max_size=8).map(str.strip).filter(bool))
def test_any_subject_is_hidden(subject):
    assert asked("masked", [{"subject": subject, "prompt": f"so {subject} went"}])["prompt"].tolist() == ["so X went"]


@pytest.mark.parametrize(
    ("row", "prompt", "form"),
    [
        ({"outcome_date": "2024-03-11"}, "In the 7 days after 2024-03-04, S went", "direction"),
        ({"outcome_date": "2024-03-05", "return": 0.01}, "In the day after 2024-03-04, S went", "size"),
        ({"outcome_date": "2024-03-04"}, "On 2024-03-04, S went", "direction"),
        ({}, "In the period after 2024-03-04, S went", "direction"),
    ],
)
def test_recall_asks_about_the_days_that_the_label_covers(row, prompt, form):
    assert asked("recall", [{"subject": "S", "prompt": "p", **row}])[["prompt", "form"]].to_numpy().tolist() == [
        [prompt, form]
    ]


def test_recall_guard_s_label_is_of_the_date_itself(tmp_path):
    line = '{"prompt": "p", "target_direction": 1, "metadata": {"ticker": "SPY", "date": "2024-03-04"}}'
    (tmp_path / "rows.jsonl").write_text(line)
    table = questions(read_rows(tmp_path / "rows.jsonl", Layout()), Recall(), None)
    assert table["prompt"].tolist() == ["p", "On 2024-03-04, SPY went"]


def test_a_choice_has_the_row_s_own_name_where_its_truth_says():
    rows = made_up_rows(90, per_date=3)
    choices = asked("masked-subject", rows)
    for row_id, prompt, truth in choices[["row_id", "prompt", "truth"]].to_numpy():
        first, second = prompt.split("A) ")[1].removesuffix("\nAnswer:").split(" B) ")
        assert first != second
        assert (first if truth == 1 else second) == rows[int(row_id)]["subject"]
    assert 30 < (choices["truth"] == 1).sum() < 60
    assert asked("masked-year", rows).empty  # They are all of one year.

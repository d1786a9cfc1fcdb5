"""Files as other people and programs save them."""

import datetime as dt
from pathlib import Path

import pytest

from recall_pipeline import InputError
from recall_pipeline.rows.imported.imported_rows import with_imported
from recall_pipeline.rows.imported.predictions import read_predictions
from recall_pipeline.rows.reader import read_corpus, read_rows
from recall_pipeline.study.cutoffs_file import read_cutoffs
from recall_pipeline.study.layout import Layout


def saved(folder: Path, name: str, text: str) -> Path:
    (folder / name).write_text(text, "utf-8")
    return folder / name


@pytest.mark.parametrize("count", [2, 10_000])
def test_a_code_fence_is_no_prompt_of_a_corpus(tmp_path: Path, count: int) -> None:
    prompts = [f"Prompt {number}" for number in range(count)]
    path = saved(tmp_path, "corpus.csv", "\n".join(["```csv", "prompt", *prompts, "```\n"]))
    assert read_corpus(path, Layout())["prompt"].tolist() == prompts


@pytest.mark.parametrize("spelling", ["GPT", "gpt.", "ｇｐｔ"])
def test_a_second_spelling_of_a_model_is_not_taken_for_another_model(tmp_path: Path, spelling: str) -> None:
    text = f"model,date,signal,return\n{spelling},2024-03-04,1,0.01\ngpt,2024-03-05,1,0\ngpt,2024-03-06,-1,0\n"
    with pytest.raises(InputError, match=f"line 2: the model '{spelling}' may be 'gpt'"):
        read_predictions(saved(tmp_path, "answers.csv", text), Layout())


@pytest.mark.parametrize("spelling", ["ACME.", "ＡＣＭＥ"])
def test_an_answer_finds_its_row_under_any_spelling_of_the_subject(tmp_path: Path, spelling: str) -> None:
    rows = saved(tmp_path, "rows.csv", f"date,subject,prompt,return\n2024-03-04,{spelling},Up?,0.01\n")
    answers = saved(tmp_path, "answers.csv", "date,subject,signal,return\n2024-03-04,ACME,1,0.01\n")
    joined, positions = with_imported(read_rows(rows, Layout()), {answers: read_predictions(answers, Layout())})
    assert (len(joined), positions[answers].tolist()) == (1, [0])


def test_a_line_of_totals_is_no_row_and_no_answer(tmp_path: Path) -> None:
    rows = saved(tmp_path, "rows.csv", "id;date;prompt;return\na;2024-03-04;Up?;0,01\nTotal;;;0,01\n")
    assert read_rows(rows, Layout())["return"].tolist() == [0.01]
    answers = saved(tmp_path, "answers.csv", "date,signal,return\n2024-03-04,-1,0.01\nGrand Total,-1,0.01\n")
    assert read_predictions(answers, Layout())["line"].tolist() == [2]


def test_a_line_of_totals_changes_no_column_s_role_and_is_named(tmp_path, caplog):
    lines = "ticker,date,signal,label\nA,2024-03-04,1,1\nB,2024-03-04,1,1\nC,2024-03-04,1,-1\nD,2024-03-04,1,1\n"
    found = read_predictions(saved(tmp_path, "answers.csv", f"{lines}Total,,4,2\n"), Layout())
    assert (found["target_direction"].tolist(), found["return"].isna().all()) == ([1, 1, -1, 1], True)
    assert "answers.csv: the last line has no date" in caplog.text


@pytest.mark.parametrize("lines", ["Total,2024-03-04,1,0\nTotal,,1,0", "ACME,2024-03-04,up,0\nTotal,,up,0"])
def test_a_company_called_total_still_needs_its_date(tmp_path: Path, lines: str) -> None:
    with pytest.raises(InputError, match="line 3: no date"):
        read_predictions(saved(tmp_path, "answers.csv", f"subject,date,signal,return\n{lines}\n"), Layout())


def test_cutoffs_copied_from_a_web_page(tmp_path: Path) -> None:
    path = saved(tmp_path, "cutoffs.yaml", "models:\n  a: 2023-12-31\n\xa0\xa0b:\xa02024-02\n")
    assert read_cutoffs(path) == {"a": dt.date(2023, 12, 31), "b": dt.date(2024, 2, 29)}

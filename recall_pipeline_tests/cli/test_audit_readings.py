"""How `audit` reads a number beside a word, a unit, a horizon and an id. The values are invented and model-labelled."""

import datetime as dt
import logging

import numpy as np
import pandas as pd
import pytest

from recall_pipeline import InputError, make_rows
from recall_pipeline.api.auditing import _read
from recall_pipeline.rows.imported.predictions import read_answer_file, read_predictions
from recall_pipeline.rows.inputs import read_inputs
from recall_pipeline.rows.reader import read_rows
from recall_pipeline.study.cutoffs import known_cutoff
from recall_pipeline.study.layout import Layout
from recall_pipeline_tests.support.common import DATA, loaded

RANDOM = np.random.default_rng(0)
DAYS = pd.bdate_range("2024-01-01", periods=60)
SIGNS, CONFIDENCES = RANDOM.choice([-1, 1], 60), RANDOM.uniform(0.5, 1, 60).round(2)
ANSWERS = pd.DataFrame({"date": DAYS, "return": RANDOM.normal(0, 0.003, 60).round(5)})
WORDS = np.where(SIGNS > 0, "POSITIVE", "NEGATIVE")


def inputs_of(folder, answers, model="m", settings="", cutoff="cutoff = 2020-01-01"):
    answers.to_csv(folder / "a.csv", index=False)
    (folder / "study.toml").write_text(f'{settings}\n[[models]]\nid = "{model}"\npredictions = "a.csv"\n{cutoff}')
    return read_inputs(loaded(folder / "study.toml"))


@pytest.mark.parametrize(
    ("words", "numbers", "scale"), [("label", "score", 1), ("sentiment", "probability", 1), ("rating", "score", 100)]
)
def test_beside_its_confidence_the_word_is_the_signal(words, numbers, scale):
    lines = read_predictions(ANSWERS.assign(**{words: WORDS, numbers: scale * CONFIDENCES}), Layout())
    assert lines["signal"].tolist() == SIGNS.tolist()


@pytest.mark.parametrize(
    "scores", [0.5 + SIGNS * (CONFIDENCES - 0.49), 2 * CONFIDENCES - 1], ids=["the words follow it", "another model's"]
)
def test_a_scale_beside_words_is_no_confidence(scores):
    answers = ANSWERS.assign(sentiment=WORDS, score=scores)
    with pytest.raises(InputError, match="is never negative"):
        read_predictions(answers, Layout())
    np.testing.assert_allclose(read_predictions(answers, Layout(neutral=0.5))["signal"], scores - 0.5)


@pytest.mark.parametrize(
    ("words", "steps"),
    [("Sell Underweight Hold Overweight Buy", [-2, -1, 0, 1, 2]), ("Underweight Neutral Overweight", [-1, 0, 1])],
)
def test_brokers_words_are_steps(words, steps):
    assert read_predictions(ANSWERS[: len(steps)].assign(rating=words.split()), Layout())["signal"].tolist() == steps


def test_an_infinite_factor_is_blank():
    path = DATA / "answers" / "infinite-factor" / "answers.csv"
    for source in (path, pd.read_csv(path)):
        assert read_answer_file(source, Layout(factors=["pe"])).others.exposures["pe"].isna().sum() == 2


@pytest.mark.parametrize(
    ("dates", "name", "first_exit"),
    [
        (pd.date_range("2024-02-29", periods=9, freq="ME"), "21D", "2024-03-31"),
        (pd.date_range("2024-02-29", periods=9, freq="ME"), "3M", "2024-05-31"),
        (pd.date_range("2024-03-03", periods=9, freq="7D"), "7D", "2024-03-10"),
        (pd.date_range("2024-03-03", periods=9, freq="7D"), "5D", "2024-03-08"),
        (pd.date_range("2024-03-01", periods=9), "period_5", "2024-03-06"),
        (pd.bdate_range("2024-03-03", periods=9, freq="C", weekmask="1111001"), "5D", "2024-03-10"),
    ],
)
def test_a_column_s_name_gives_its_horizon(dates, name, first_exit):
    lines = read_predictions(pd.DataFrame({"date": dates, "factor": -1.0, name: 0.01}), Layout())
    assert lines["outcome_date"][0] == pd.Timestamp(first_exit)


def test_the_unit_of_a_calm_series_is_judged_by_its_horizon():
    in_percent = ANSWERS.assign(**{"return": 100 * ANSWERS["return"], "signal": SIGNS, "prompt": "It went"})
    for read in (read_predictions, read_rows):
        with pytest.raises(InputError, match=r"look like percentages: .* 2\d% in about a day"):
            read(in_percent, Layout())
        np.testing.assert_allclose(read(in_percent, Layout(return_unit="percent"))["return"], ANSWERS["return"])
        read(in_percent, Layout(return_unit="fraction"))
        read(in_percent, Layout(horizon=63))
        read(in_percent.assign(outcome_date=DAYS + pd.Timedelta(days=90)), Layout())
    with pytest.raises(InputError, match="looks like returns in percent"):
        make_rows(in_percent[["date", "return"]], subject="EURUSD")


def test_named_ids_tell_two_outcomes_of_one_day_apart(tmp_path):
    first = ANSWERS.assign(model="m", subject="A", signal=SIGNS)
    second = first.assign(**{"model": "n", "return": np.r_[0.05, first["return"][1:]]})
    answers = pd.concat([first, second]).assign(id=range(120))
    with pytest.raises(InputError, match=r"line 62: .* differs .* columns.id = "):
        inputs_of(tmp_path, answers)
    assert len(inputs_of(tmp_path, answers, settings='columns = {id = "id"}').rows) == 61


@pytest.mark.parametrize(
    ("answers", "shape"),
    [
        (ANSWERS.assign(model=["a", "b", "c"] * 20), "60 rows with no subject, over 60 dates"),
        (ANSWERS[:43].assign(date=DAYS[0], subject=range(43)), "one cross-section, 43 rows on 43 subjects"),
        (ANSWERS.assign(date=DAYS[:6].repeat(10)), "changing cross-sections"),
        (ANSWERS.assign(date=DAYS[:6].repeat(10), subject=list(range(10)) * 6), "a dense panel"),
    ],
)
def test_the_shape_is_that_of_all_the_rows(caplog, monkeypatch, answers, shape):
    monkeypatch.setattr(logging.getLogger("recall_pipeline"), "propagate", True)
    caplog.set_level(logging.INFO, "recall_pipeline")
    _read(answers.assign(signal=SIGNS[: len(answers)]), Layout())
    assert f"Shape: {shape}" in caplog.text


def test_survivors_are_pointed_out(tmp_path):
    months = pd.date_range("2015-01-31", periods=60, freq="ME")
    answers = pd.DataFrame({"date": months.repeat(30), "subject": list(range(30)) * 60, "signal": -1.0, "return": 0.01})
    assert "Survivors only" in " ".join(inputs_of(tmp_path, answers).advice)
    assert "Survivors only" not in " ".join(inputs_of(tmp_path, answers.drop(index=range(900, 1800, 30))).advice)


def test_a_model_knew_nothing_after_its_last_answer(tmp_path):
    assert known_cutoff("gemini-2.5-pro").redirected
    answers = ANSWERS.assign(signal=SIGNS, answered_at="2025-03-01T12:00Z")
    assert inputs_of(tmp_path, answers, "gemini-2.5-pro", cutoff="").cutoffs == {"gemini-2.5-pro": dt.date(2025, 3, 1)}
    assert inputs_of(tmp_path, answers, "gpt-4o", cutoff="").cutoffs == {}
    answers.loc[0, "answered_at"] = None
    assert inputs_of(tmp_path, answers, "gemini-2.5-pro", cutoff="").cutoffs == {}

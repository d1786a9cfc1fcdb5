"""A day's run does about a day's work, and writes what a fresh folder would."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import HashingVectorizer

from recall_pipeline.asking.questions import as_questions
from recall_pipeline.asking.wording import as_asked
from recall_pipeline.backends.hosted.hosted_model import HostedModel
from recall_pipeline.cli.main import main
from recall_pipeline.mia.words import bag_of_words
from recall_pipeline.race.field import RaceField
from recall_pipeline.tables.date_words import all_without_dates, without_dates
from recall_pipeline_tests.support.common import hosted_study
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows

ROWS = made_up_rows(402, per_date=2)
SAME_FILES = ["summary.csv", "top3.md", "inputs/race.json"]


@pytest.mark.slow
def test_a_raced_study_with_one_more_day_reads_few_replies_and_equals_a_fresh_one(tmp_path, server, monkeypatch):
    server.models = {"m0": Pretender(), "m1": Pretender(echo="B"), "m2": Pretender(logprobs=None), "m3": Pretender()}
    models = [{"id": name, "provider": "lab", "cutoff": "2019-07-15"} for name in server.models]
    models[0]["prompt_template"] = "Think. {prompt}"

    def run(rows, out):
        study = hosted_study(tmp_path, server, rows, models=models, race={"finalists": 3}, recall={"max_rows": 20})
        assert main(["run", str(study), "--out", str(tmp_path / out)]) == 0
        return tmp_path / out

    run(ROWS[:-2], "daily")
    prompts_read, races = [], []
    read, hold = HostedModel.read, RaceField.run
    monkeypatch.setattr(HostedModel, "read", lambda self, ask: prompts_read.extend(ask.prompts) or read(self, ask))
    monkeypatch.setattr(RaceField, "run", lambda self, share: races.append(share) or hold(self, share))
    daily = run(ROWS, "daily")
    # Each model's sample of 40 is read for the race and for its answers. The three leaders have 1,200 forecasts.
    assert (len(prompts_read) < 400, len(races)) == (True, 1)

    fresh = run(ROWS, "fresh")
    for name in ["records.parquet", *(f"models/{name}/answers.parquet" for name in server.models)]:
        pd.testing.assert_frame_equal(pd.read_parquet(daily / name), pd.read_parquet(fresh / name))
    assert [(daily / name).read_text() for name in SAME_FILES] == [(fresh / name).read_text() for name in SAME_FILES]


@pytest.mark.parametrize("timezone", [None, "Asia/Tokyo"])
def test_a_question_s_hash_is_the_one_that_earlier_releases_stored(timezone):
    day = np.datetime64("2020-01-02", "s")
    rows = pd.DataFrame({"row_id": ["a", "b"], "prompt": ["Up", "Dé down"], "text": ["", "down"], "date": day})
    rows["entry_time"] = day
    questions = pd.concat([as_questions("forecast", rows), as_questions("recall", rows, "size", tokens=False)])
    hashed = as_asked(questions, SimpleNamespace(prompt_template="So {prompt}?", timezone=timezone))
    worded = hashed.assign(prompt=["So Up?", "So Dé down?", "Up", "Dé down"], text=["Up", "down", "", "down"])
    columns = ["prompt", "text", "answers", "tokens", "form", *(["as_of"] if timezone else [])]
    assert hashed["question"].tolist() == pd.util.hash_pandas_object(worded[columns], index=False).tolist()


def test_words_counted_piece_by_piece_are_those_of_the_whole_texts():
    texts = ["Up up,UP -3.5% +x", "", " ΟΔΟΣ\u00a0Σ\tre-up\n\nup ", "日本語のテキスト a_b", "..."]
    whole = HashingVectorizer(n_features=2**16, token_pattern=r"[-+]?\w+", alternate_sign=False).transform(texts)
    assert np.array_equal(bag_of_words(pd.Series(texts), True).toarray(), whole[:, np.unique(whole.indices)].toarray())


PIECES = ["2024", "3", "04", "٣", "March", "MAY", "may", "sept.", "Q1", "fy", "th", "of ", "x", "_", *" -/.,'$%é"]


@given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), max_size=30))
def test_the_quick_search_for_dates_passes_over_none(texts):
    found = all_without_dates(pa.array(texts, pa.large_string()), "#")
    assert found.to_pylist() == [without_dates(text, "#") for text in texts]

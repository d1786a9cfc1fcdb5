"""A model whose first replies can't be read is asked nothing more."""

import pandas as pd
import pytest

from recall_pipeline.asking.questions import as_questions
from recall_pipeline.asking.runner import BackendRunner
from recall_pipeline.backends.hosted.batch import batches
from recall_pipeline.errors import BudgetExceeded, TransitError
from recall_pipeline_tests.backends.hosted.batch_stand_in import BatchApi
from recall_pipeline_tests.backends.hosted.hosted_support import completions, hosted, on_row
from recall_pipeline_tests.support.common import hosted_study, records_of, results_of
from recall_pipeline_tests.support.stand_in import Pretender
from recall_pipeline_tests.support.studies import made_up_rows

PROMPTS = [f"Case {n} went" for n in range(100)]
QUESTIONS = as_questions("forecast", pd.DataFrame({"row_id": PROMPTS, "date": pd.NaT, "prompt": PROMPTS, "text": ""}))
# Its reply to the probe can be read.
RAMBLER = Pretender(lambda prompt: "Lovely\nweather." if "Case" in prompt else 1)


def rows_asked(server):
    return [prompt for prompt in completions(server) if "Case" in prompt]


@pytest.mark.parametrize("batch", [False, True])
def test_it_is_stopped_after_40_replies_and_one_is_shown(server, tmp_path, caplog, monkeypatch, batch):
    monkeypatch.setattr(batches, "FIRST_POLL_SECONDS", 0.01)
    server.models["m"], _ = RAMBLER, BatchApi(server)
    table = BackendRunner(hosted(server, tmp_path, batch=batch)).answers(QUESTIONS)
    assert table["reply"].value_counts()["Lovely\nweather."] == 40
    assert table["problem"].str.startswith("not asked").sum() == 60
    assert table["status"].value_counts().to_dict() == {"replied": 40, "skipped": 60, "missing": 0, "failed": 0}
    assert 'such as "Lovely\\nweather."' in caplog.text
    server.seen.clear()
    again = BackendRunner(hosted(server, tmp_path, batch=batch), table)
    assert (again.asks(QUESTIONS), again.answers(QUESTIONS).equals(table), server.seen) == ([], True, [])


def test_rows_that_were_not_asked_are_not_taken_for_answered(server, tmp_path):
    server.models["m"] = RAMBLER
    table = BackendRunner(hosted(server, tmp_path)).answers(QUESTIONS)
    server.models["m"] = Pretender()
    few = QUESTIONS[table["reply"] == ""].head(5)
    assert BackendRunner(hosted(server, tmp_path), table).answers(few)["signal"].notna().all()


def test_a_model_that_may_be_ranked_is_asked_every_row_once(server, tmp_path):
    """Its earliest rows are the ones that can't be read, and the server refuses some others."""
    server.models["m"] = Pretender(lambda prompt: "Hm." if prompt in PROMPTS[:20] else 1)
    server.fault = lambda seen: (400, "no", {}) if seen.prompt in PROMPTS[20:30] else None
    assert BackendRunner(hosted(server, tmp_path)).answers(QUESTIONS)["signal"].count() == 70
    assert sorted(rows_asked(server)) == sorted(PROMPTS)


def test_the_sample_waits_for_the_budget_and_holds_up_no_other_row(server, tmp_path):
    with pytest.raises(BudgetExceeded):
        BackendRunner(hosted(server, tmp_path, max_calls=60)).answers(QUESTIONS)
    assert not rows_asked(server)
    BackendRunner(hosted(server, tmp_path / "other")).answers(QUESTIONS)
    server.fault = on_row((503, "busy", {}), rows_asked(server)[0])
    with pytest.raises(TransitError, match="Incomplete: 1 of 100"):
        BackendRunner(hosted(server, tmp_path, max_retries=0)).answers(QUESTIONS)
    assert sorted(rows_asked(server)) == sorted(PROMPTS)


@pytest.mark.slow
def test_a_study_goes_on_without_it_and_shows_the_reply(server, tmp_path):
    server.models["rambler"] = RAMBLER
    result, found = results_of(hosted_study(tmp_path, server, made_up_rows(170), recall={"max_rows": 20}))
    assert [model.model for model in result.ranked] == ["m"]
    assert "parse-unreliable" in found["rambler"].warnings
    assert sum(seen.body["model"] == "rambler" for seen in server.seen) == 5 + 40
    assert records_of(tmp_path, "rambler")["problem"].notna().all()
    assert "weather" in (tmp_path / "out" / "report.html").read_text()

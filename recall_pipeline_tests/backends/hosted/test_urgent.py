"""A forecast is due by a deadline, so it waits for nothing that a study's run does."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from recall_pipeline.backends.cache.replies import Reply
from recall_pipeline.backends.hosted.batch import batches
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.errors import Stopped
from recall_pipeline_tests.backends.hosted.batch_stand_in import BatchApi
from recall_pipeline_tests.backends.hosted.hosted_support import (
    ASK,
    TRUTH,
    answers,
    completions,
    directions,
    hosted,
    on_row,
)
from recall_pipeline_tests.support.common import wait_until
from recall_pipeline_tests.support.stand_in import Pretender, coin

# One of today's prompts is also among the study's.
TODAY = Ask(["Today A went", "Today B went", ASK.prompts[0]], tokens=False)
TODAYS_TRUTH = [coin("m", prompt) for prompt in TODAY.prompts]


@pytest.fixture
def api(server, monkeypatch):
    monkeypatch.setattr(batches, "FIRST_POLL_SECONDS", 0.01)
    return BatchApi(server)


def urgent(server, folder, **provider):
    """Open the model as `forecast` does. If it waits after all, it is stopped and the test fails."""
    model = hosted(server, folder, **provider)
    model.urgent = True
    give_up_at = time.monotonic() + 30
    model.cancelled = lambda: time.monotonic() > give_up_at
    return model


def todays_directions(model):
    return [prediction.direction for prediction in answers(model, TODAY)]


@pytest.mark.parametrize("run_has_ended", [False, True])
def test_a_pending_batch_holds_up_no_forecast(server, tmp_path, api, run_has_ended):
    api.held = True
    # A probe that met this refusal asks again each time, which needs a lock too.
    server.fault = lambda seen: (403, "", {}) if seen.path == "/v1/completions" else api(seen)
    run, ended = hosted(server, tmp_path, batch=True), threading.Event()
    run.cancelled = ended.is_set
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(run.fetch, [ASK])
        try:
            wait_until(lambda: api.batches and api.batches[0]["status"] == "in_progress", 30)
            if run_has_ended:
                ended.set()
                waiting.exception()
            assert todays_directions(urgent(server, tmp_path, batch=True)) == TODAYS_TRUTH
        finally:
            ended.set()
        assert isinstance(waiting.exception(), Stopped)
    api.held = False
    assert directions(hosted(server, tmp_path, batch=True)) == TRUTH
    assert len(api.batches) == 1


@pytest.mark.parametrize(("echo", "bought_later"), [(None, []), ("B", ["/v1/completions"])])
def test_a_later_run_buys_no_answer_again(server, tmp_path, api, echo, bought_later):
    server.models["m"] = Pretender(echo=echo)
    urgent(server, tmp_path, batch=True).fetch([TODAY])
    server.seen.clear()
    found = answers(hosted(server, tmp_path, batch=True), replace(TODAY, tokens=True))
    assert [prediction.direction for prediction in found] == TODAYS_TRUTH
    assert all(prediction.tokens for prediction in found)
    assert [batch["endpoint"] for batch in api.batches] == bought_later
    assert not set(completions(server)) & set(TODAY.prompts)


def test_two_forecasts_at_once_buy_each_answer_once(server, tmp_path):
    server.latency = 0.05
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(todays_directions, [urgent(server, tmp_path) for _ in range(2)]))
    assert found == [TODAYS_TRUTH] * 2
    assert sorted(prompt for prompt in completions(server) if prompt in TODAY.prompts) == sorted(TODAY.prompts)


def test_a_refused_row_is_asked_again_and_no_other(server, tmp_path):
    server.fault = on_row((400, {"error": "Content Exists Risk"}, {}), TODAY.prompts[1])
    assert todays_directions(urgent(server, tmp_path))[1] is None
    server.fault = lambda seen: None
    server.seen.clear()
    assert todays_directions(urgent(server, tmp_path)) == TODAYS_TRUTH
    assert completions(server) == [TODAY.prompts[1]]


def test_the_work_does_not_grow_with_the_cache(server, tmp_path):
    def database_steps(folder, old_replies):
        model = urgent(server, folder)
        model.cache.put((b"%d" % number, Reply(b"{}")) for number in range(old_replies))
        steps = []
        model.cache._database.connection.set_progress_handler(lambda: steps.append(1), 1)
        assert todays_directions(model) == TODAYS_TRUTH
        return len(steps)

    assert database_steps(tmp_path / "large", 5000) < 1.5 * database_steps(tmp_path / "empty", 0)

import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate
from itertools import count

import numpy as np
import pytest

from recall_pipeline import EvalRow, ModelError, build_baseline, open_model, train
from recall_pipeline.backends.hosted.http.client import Client
from recall_pipeline.backends.protocol import TOO_LONG, Ask
from recall_pipeline.errors import TransitError
from recall_pipeline.study.providers import Provider
from recall_pipeline_tests.support.common import files_holding
from recall_pipeline_tests.support.stand_in import Pretender, StandIn, coin

ASK = Ask([f"Case {n} went" for n in range(40)])
KEY = "sk-test-0123456789"


@pytest.fixture
def connect(server, tmp_path):
    return lambda name="m", **settings: open_model(name, "lab", cache=tmp_path, **server.provider(**settings))


def fail_first(server, *responses):
    waiting = list(responses)
    server.fault = lambda seen: waiting.pop(0) if waiting else None


def one_prediction(server, model, response, prompt="Case"):
    model.abilities()
    fail_first(server, response)
    model.fetch([Ask([prompt])])
    return next(model.read(Ask([prompt])))


@pytest.mark.parametrize(
    ("pretender", "evidence", "detail"),
    [
        *((Pretender(echo=layout), "prompt", "prompt logprobs: yes") for layout in "BCD"),
        (Pretender(), "reply", "prompt logprobs: refused"),
        (Pretender(echo="ignored"), "reply", "echo is ignored"),
        (Pretender(echo="shifted"), "reply", "don't belong to their tokens"),
        (Pretender(logprobs="zeros", echo="B"), "none", "only 0 and -9999"),
        (Pretender(logprobs=None), "none", "none given"),
    ],
)
def test_the_probe_finds_the_best_true_evidence(server, connect, pretender, evidence, detail):
    server.models["m"] = pretender
    model = connect()
    assert model.abilities().evidence == evidence
    assert detail in model.abilities().detail
    assert len(server.seen) <= 4
    model.fetch([ASK])
    prediction = next(model.read(ASK))
    assert (prediction.direction, prediction.confidence) == (coin("m", ASK.prompts[0]), 0.65)
    if evidence == "prompt":
        assert prediction.tokens.spans == [(0, 4), (4, 6), (6, 11)]


@pytest.mark.parametrize(
    ("refuses", "status", "error", "evidence"),
    [
        (lambda body: body.get("top_logprobs", 0) > 5, 400, "top_logprobs is at most 5", "reply"),
        (lambda body: body.get("logprobs") is True, 422, "logprobs is an integer", "reply"),
        (lambda body: body.get("top_logprobs", 2) > 1, 400, "at most 1", "reply"),
        (lambda body: "logprobs" in body, 403, "You are not allowed to request logprobs", "none"),
        (lambda body: "logprobs" in body, 404, "No endpoints can handle the requested parameters", "none"),
        (lambda body: "max_completion_tokens" not in body, 400, "Unsupported parameter", "reply"),
        (lambda body: body.keys() != {"model", "messages", "max_completion_tokens"}, 400, "Unsupported", "none"),
    ],
)
def test_the_probe_finds_a_body_that_is_accepted(server, connect, refuses, status, error, evidence):
    server.fault = lambda seen: (status, {"error": error}, {}) if refuses(seen.body) else None
    assert connect().abilities().evidence == evidence
    server.seen.clear()
    assert connect().abilities().evidence == evidence
    assert [seen.path for seen in server.seen] == (["/v1/completions"] if status == 403 else [])


@pytest.mark.parametrize(
    "response",
    [
        (0, "", {}),
        (429, "slow down", {}),
        (413, {"error": {"message": "Limit 6000 on tokens per minute", "code": "rate_limit_exceeded"}}, {}),
        (400, {"error": "Moderation is temporarily unavailable"}, {}),
        (402, {"error": "Too much in flight for your balance"}, {"Retry-After": "0"}),
        (200, {"choices": [{"message": {"content": "Up"}, "finish_reason": "insufficient_system_resource"}]}, {}),
        (200, {"choices": [{"message": {"content": ""}, "finish_reason": "aborted"}]}, {}),
        (500, {"message": "oops", "type": "server", "code": 500}, {}),
        (400, {"status": 400, "title": "Bad Request", "detail": "Function is DEGRADED"}, {}),
        (200, {"error": {"message": "upstream", "code": 502}}, {}),
        (200, "<html>gateway</html>", {}),
    ],
)
def test_a_transient_fault_is_retried(server, connect, response):
    assert one_prediction(server, connect(), response).direction == coin("m", "Case")


@pytest.mark.parametrize("header", ["retry-after-ms", "retry-after", "date"])
def test_retry_after_is_honoured(server, connect, header):
    values = {"retry-after-ms": "1000", "retry-after": "1", "date": formatdate(time.time() + 3, usegmt=True)}
    one_prediction(server, connect(), (429, "", {header.replace("date", "retry-after"): values[header]}))
    assert server.seen[-1].time - server.seen[-2].time >= 1


@pytest.mark.parametrize(
    ("response", "remedy"),
    [
        ((401, {"error": {"message": f"Incorrect key {KEY}"}}, {}), "Check the key in LAB_KEY"),
        ((429, {"error": {"code": "insufficient_quota"}}, {}), "Add credit"),
        ((404, "Function not found for account 'acct-77'", {}), "Check the id"),
        ((410, {"detail": "end of life"}, {}), "retired"),
        ((307, "", {"Location": "/elsewhere"}), "Correct its base_url"),
    ],
)
def test_a_permanent_fault_stops_at_once(server, connect, monkeypatch, response, remedy):
    monkeypatch.setenv("LAB_KEY", KEY)
    server.fault = lambda seen: response
    with pytest.raises(ModelError, match=remedy) as raised:
        connect(api_key_env="LAB_KEY").fetch([ASK])
    assert [seen.key for seen in server.seen] == [KEY]
    assert KEY not in str(raised.value)
    assert "acct-77" not in str(raised.value)
    server.fault = lambda seen: None
    assert connect(api_key_env="LAB_KEY").abilities().evidence == "reply"


def test_a_key_in_a_reply_is_not_stored(server, connect, monkeypatch, tmp_path):
    monkeypatch.setenv("LAB_KEY", KEY)
    reply = (200, {"choices": [{"message": {"content": f"You sent {KEY}"}}]}, {})
    assert one_prediction(server, connect(api_key_env="LAB_KEY"), reply).content == "You sent [key]"
    assert not files_holding(tmp_path, KEY)


def test_a_queued_request_is_polled_and_not_sent_again(server, connect):
    with StandIn() as status:
        fail_first(status, (202, "", {}), (200, {"choices": [{"message": {"content": "Direction: 0"}}]}, {}))
        prediction = one_prediction(server, connect(status_url=status.url), (202, "", {"NVCF-REQID": "a/b"}))
    assert (prediction.direction, [seen.path for seen in status.seen]) == (0, ["/v1/a%2Fb"] * 2)
    assert [seen.prompt for seen in server.seen].count("Case") == 1


@pytest.mark.parametrize(
    ("choice", "direction"),
    [
        ({"message": {"content": None, "reasoning_content": "Direction: 1"}, "finish_reason": "stop"}, None),
        ({"message": {"content": "Direction: -1", "reasoning": "Direction: 1"}, "logprobs": None}, -1),
        ({"message": {"content": "Direction: 1 maybe</think>Direction: -1"}}, -1),
        ({"message": {"content": "Direction: -"}, "finish_reason": "length"}, None),
    ],
)
def test_reasoning_is_no_answer(server, connect, choice, direction):
    assert one_prediction(server, connect(), (200, {"choices": [choice]}, {})).direction == direction


def test_missing_values_and_the_end_of_turn_are_not_scored(server, connect):
    pieces = [("U", -1), ("\ufffd", -9999), ("p", None), (".", -2), ("", -3)]
    content = [{"token": token, "logprob": value, "top_logprobs": [{"logprob": -1}]} for token, value in pieces]
    reply = (200, {"choices": [{"message": {"content": "Up."}, "logprobs": {"content": content}}]}, {})
    assert list(one_prediction(server, connect(), reply).tokens.logprobs) == [-1, -2]


@pytest.mark.parametrize(
    "response",
    [
        (400, {"error": {"type": "exceed_context_size_error"}}, {}),
        (200, {"choices": [{"message": {"content": "Up"}}], "usage": {"prompt_tokens": 1024}}, {}),
    ],
)
def test_a_prompt_that_is_refused_or_cut_is_reported(server, connect, response):
    assert one_prediction(server, connect(), response, "word " * 3000).problem == TOO_LONG


def test_one_request_in_ten_failing_changes_nothing(server, connect):
    calls = count(1)
    server.fault = lambda seen: None if next(calls) % 10 else (503, "busy", {})
    model = connect(max_concurrency=4)
    model.fetch([ASK, ASK])
    assert [prediction.direction for prediction in model.read(ASK)] == [coin("m", prompt) for prompt in ASK.prompts]
    assert len(server.seen) - len(server.seen) // 10 == 4 + 40
    assert len({seen.port for seen in server.seen}) <= 1 + 4  # Connections are kept alive.


def test_rows_lost_in_transit_leave_the_model_resumable(server, connect):
    server.fault = lambda seen: (503, "busy", {}) if seen.prompt == ASK.prompts[7] else None
    with pytest.raises(TransitError, match="Incomplete: 1 of 40"):
        connect(max_retries=1).fetch([ASK])
    fail_first(server)
    server.seen.clear()
    connect().fetch([ASK])
    assert [seen.prompt for seen in server.seen] == [ASK.prompts[7]]


def test_simultaneous_runs_share_the_limits_and_buy_once(server, connect):
    server.models["n"], server.latency = Pretender(), 0.1
    started = time.monotonic()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: connect(name, requests_per_minute=1200, max_concurrency=3).fetch([ASK]), "mnm"))
    times = np.sort([seen.time for seen in server.seen])
    assert len(times) == 2 * (4 + 40)
    assert (times - started >= (np.arange(len(times)) - 1) / 20).all()
    assert server.most_at_once <= 3


@pytest.mark.parametrize(
    ("listing", "ids"), [([{"id": "a"}], ["a"]), ({"data": None}, []), ({"data": [{"id": "a"}, {"id": "a"}]}, ["a"])]
)
def test_model_lists(server, tmp_path, listing, ids):
    fail_first(server, (200, listing, {}))
    assert Client("lab", Provider(**server.provider()), tmp_path).model_ids() == ids


def test_a_hosted_model_works_in_the_library(server, connect):
    server.models = {"m": Pretender(remembers=lambda prompt: "old" in prompt, echo="B"), "ref": Pretender(echo="C")}
    old, new = ([EvalRow(f"An {age} case, number {n}") for n in range(50)] for age in ("old", "other"))
    baseline = build_baseline(connect(), new, connect("ref"))
    calibrator = train(connect(), old, new, baseline, connect("ref"))
    assert (baseline.evidence, calibrator.feature_order[-1], calibrator.holdout_auc) == ("prompt", "ref_delta", 1)
    assert len({(seen.body["model"], seen.prompt) for seen in server.seen if "case" in seen.prompt}) == 200

"""What is a row's result, what is the account's fault, and who answered."""

import json
import threading
from itertools import count

import pytest

from recall_pipeline.backends.protocol import TOO_LONG, Ask
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.errors import ModelChanged, ModelError, TransitError, UnusableModel
from recall_pipeline_tests.backends.hosted.hosted_support import (
    ASK,
    ODD,
    TRUTH,
    answers,
    clear_fault,
    completions,
    directions,
    go_down,
    hosted,
    on_row,
    source_of,
)
from recall_pipeline_tests.support.stand_in import Pretender, chat_reply

BUT_ODD = [None if prompt == ODD else direction for prompt, direction in zip(ASK.prompts, TRUTH, strict=True)]
GOOD = {"message": {"content": "Direction: 0"}}


@pytest.mark.parametrize(
    ("status", "body", "problem"),
    [
        (400, {"error": {"message": "Content Exists Risk"}}, "Content Exists Risk"),
        (400, {"error": {"code": "data_inspection_failed"}}, "data_inspection_failed"),
        (400, {"error": "longer than the maximum model length"}, TOO_LONG),
        (422, {"detail": "bad input: the credit balance is temporarily unavailable"}, "bad input"),
        (403, {"error": "Your input was flagged"}, "flagged"),
        (500, {"error": "invalid UTF-8 in the output"}, "UTF-8"),
    ],
)
def test_a_refused_row_is_unanswered_and_asked_about_once_a_run(server, tmp_path, status, body, problem):
    server.fault = on_row((status, body, {}))
    found = answers(hosted(server, tmp_path, max_retries=0))
    assert [prediction.direction for prediction in found] == BUT_ODD
    assert problem in found[7].problem
    assert [prediction.status == "failed" for prediction in found] == [prompt == ODD for prompt in ASK.prompts]
    completions(server)
    assert hosted(server, tmp_path).quote([ASK]).calls == 0
    assert directions(hosted(server, tmp_path)) == BUT_ODD
    assert completions(server) == [ODD]
    clear_fault(server)
    assert directions(hosted(server, tmp_path)) == directions(hosted(server, tmp_path)) == TRUTH
    assert completions(server) == [ODD]


def test_many_refused_rows_cost_few_checks_and_stand_when_the_server_is_down(server, tmp_path):
    server.fault = lambda seen: (400, "no", {}) if "Case" in seen.prompt else None
    model = hosted(server, tmp_path, max_concurrency=1)
    model.abilities()
    completions(server)
    assert all(prediction.status == "failed" and "HTTP 400" in prediction.problem for prediction in answers(model))
    assert len(completions(server)) == 30 + 2
    assert directions(hosted(server, tmp_path, max_calls=0)) == [None] * 30
    go_down(server)
    assert all("HTTP 400" in prediction.problem for prediction in answers(hosted(server, tmp_path)))


@pytest.mark.parametrize("after", [0, 10, 31])
@pytest.mark.parametrize(
    "response", [(400, {"error": "You have reached your usage limits"}, {}), (403, "Forbidden", {}), (503, "", {})]
)
def test_an_account_fault_or_an_outage_is_neither_stored_nor_permanent(server, tmp_path, response, after):
    calls = count()
    server.fault = lambda seen: response if next(calls) >= after else None
    with pytest.raises(ModelError) as raised:
        hosted(server, tmp_path, max_retries=0).fetch([ASK])
    assert not isinstance(raised.value, UnusableModel)
    clear_fault(server)
    assert {prediction.problem for prediction in hosted(server, tmp_path).read(ASK)} == {None, "no reply"} - (
        set() if after else {None}
    )
    assert directions(hosted(server, tmp_path)) == TRUTH


@pytest.mark.parametrize(
    ("choices", "direction", "problem"),
    [
        ([], None, "an empty reply"),
        ([{"message": {"content": None}, "finish_reason": "content_filter"}], None, "content filter"),
        ([{"message": {"content": None, "refusal": "No."}}], None, "refused to answer"),
        ([{"message": {"content": "Who knows"}}], None, "no clear answer"),
        ([GOOD], 0, "no log-probabilities"),
        ([GOOD | {"logprobs": "yes"}], 0, "no log-probabilities"),
        ([GOOD | {"logprobs": {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": {"a": -1}}}], 0, "top_log"),
        ([GOOD | {"logprobs": {"content": [{"token": "\ud83d", "logprob": -1, "top_logprobs": {"a": -1}}]}}], 0, ""),
        (
            [GOOD | {"logprobs": {"tokens": ["a"], "token_logprobs": [-1], "top_logprobs": [{"a": -1, "b": -1e999}]}}],
            0,
            "",
        ),
    ],
)
def test_an_odd_200_is_bought_once_and_read_leniently(server, tmp_path, choices, direction, problem):
    server.fault = on_row((200, json.dumps({"choices": choices}, indent=1), {}))
    for _ in range(2):
        prediction = answers(hosted(server, tmp_path))[7]
    assert (prediction.direction, prediction.status, completions(server).count(ODD)) == (direction, "replied", 1)
    if problem:
        assert problem in prediction.problem
    else:
        assert list(prediction.tokens.logprobs) == [-1]


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 9, "completion_tokens": 0, "total_tokens": 265},
        {"prompt_tokens": 9, "completion_tokens": 256, "completion_tokens_details": {"reasoning_tokens": 256}},
    ],
)
def test_a_reply_cut_off_by_hidden_reasoning_gets_a_higher_token_limit(server, tmp_path, usage):
    cut = (200, {"choices": [{"message": {"content": None}, "finish_reason": "length"}], "usage": usage}, {})
    server.fault = lambda seen: cut if seen.prompt == ODD and seen.body["max_tokens"] < 5000 else None
    priced = {"price": {"input": 0, "output": 1e6}}
    for _ in range(2):
        found = answers(hosted(server, tmp_path, priced))
    assert [seen.body["max_tokens"] for seen in server.seen if seen.prompt == ODD] == [256, 4096, 16384]
    assert [prediction.direction for prediction in found] == TRUTH
    assert 2 * 256 < found[7].cost_usd < 2 * 256 + 20
    assert answers(hosted(server, tmp_path, {"max_tokens": 256}))[7].problem == "cut off by max_tokens"


@pytest.mark.parametrize(
    ("prompt", "usage", "problem"),
    [
        ("word " * 3000, None, None),
        ("word " * 3000, {"prompt_tokens": 0}, None),
        ("word " * 3000, {"prompt_tokens": 3001}, None),
        ("1234.567, " * 800, {"prompt_tokens": 2050}, TOO_LONG),
    ],
    ids=range(4),
)
def test_a_long_prompt_is_too_long_only_if_it_was_cut(server, tmp_path, prompt, usage, problem):
    server.fault = on_row((200, {"choices": [GOOD], "usage": usage}, {}), prompt)
    assert answers(hosted(server, tmp_path), Ask([prompt], tokens=False))[0].problem == problem


def test_reasoning_in_the_tokens_alone_and_citations_are_noticed(server, tmp_path):
    reply = chat_reply("m", Pretender(lambda _: "Let me weigh the last few closes. Direction: 1"), ODD, 5)
    reply["choices"][0]["message"] = {"content": "Direction: 1", "annotations": [{"type": "url_citation"}]}
    server.fault = on_row((200, reply, {}))
    found = answers(hosted(server, tmp_path))
    assert (
        [n for n, one in enumerate(found) if one.reasons] == [n for n, one in enumerate(found) if one.cites_web] == [7]
    )


@pytest.mark.slow
def test_a_request_that_kills_the_server_is_not_repeated(server, tmp_path):
    server.models["m"], server.latency = Pretender(echo="B"), 0.01
    ask, dead, kills = Ask([*ASK.prompts[:5], "long " * 50, *ASK.prompts[5:]]), threading.Event(), []

    def fragile(seen):
        if seen.path == "/v1/completions" and "long" in seen.prompt and not dead.is_set():
            kills.append(seen)
            dead.set()
            threading.Timer(0.6, dead.clear).start()
        return (0, "", {}) if dead.is_set() else None

    server.fault = fragile
    for run in (1, 2, 3):
        found = answers(hosted(server, tmp_path, max_concurrency=3), ask)
        assert len(kills) == min(run, 2)
        assert [n for n, prediction in enumerate(found) if prediction.tokens is None] == [5]
        assert "went down" in found[5].problem
        assert None not in [prediction.direction for prediction in found]
        while dead.is_set():
            dead.wait(0.05)


@pytest.mark.slow
def test_a_server_that_goes_down_for_its_own_reasons_costs_no_row(server, tmp_path):
    calls = count()

    def go_down_after_12_calls(seen):
        if next(calls) < 12:
            return None
        return (0, "", {}) if seen.prompt == ODD else (503, "", {})

    server.fault = go_down_after_12_calls
    with pytest.raises(TransitError, match="Incomplete"):
        hosted(server, tmp_path, max_retries=0, max_concurrency=2).fetch([ASK])
    clear_fault(server)
    assert directions(hosted(server, tmp_path)) == TRUTH


@pytest.mark.slow
def test_a_proxy_that_hangs_up_for_a_dead_server_gets_no_row_blamed(server, tmp_path):
    hosted(server, tmp_path).abilities()
    server.fault = lambda seen: (0, "", {})
    for _ in range(3):
        with pytest.raises(TransitError, match="30 of 30"):
            hosted(server, tmp_path, max_retries=0).fetch([ASK])
    clear_fault(server)
    assert directions(hosted(server, tmp_path)) == TRUTH


def test_one_401_does_not_lower_the_evidence(server, tmp_path):
    server.models["m"], waiting = Pretender(echo="B"), [(401, "", {})]
    server.fault = lambda seen: waiting.pop() if waiting and seen.path == "/v1/completions" else None
    assert hosted(server, tmp_path).abilities().evidence == "prompt"


def test_the_probe_finds_what_current_openai_models_accept(server, tmp_path):
    def openai(seen):
        sampling = seen.body.keys() & {"logprobs", "temperature"} and seen.body.get("reasoning_effort") != "none"
        if "max_tokens" in seen.body or sampling or seen.body.get("top_logprobs", 0) > 5:
            return 400, {"error": {"code": "unsupported_parameter"}}, {}

    server.fault = openai
    abilities = hosted(server, tmp_path).abilities()
    assert (abilities.evidence, "reasoning off" in abilities.detail) == ("reply", True)
    reasoning = hosted(server, tmp_path, {"extra_body": {"reasoning_effort": "high"}})
    assert (reasoning.abilities().evidence, directions(reasoning)) == ("none", TRUTH)
    assert server.seen[-1].body["reasoning_effort"] == "high"
    with pytest.raises(ModelError, match="temperature"):
        hosted(server, tmp_path, {"extra_body": {"reasoning_effort": "high"}, "temperature": 0.5}).abilities()


def test_a_change_of_model_stops_it_until_the_right_one_is_back(server, tmp_path):
    server.models["m"] = Pretender(answers_as="old-2024")
    assert hosted(server, tmp_path).abilities().answered_as == "old-2024"
    server.models["m"] = Pretender(lambda _: 0, answers_as="new-2026")
    with pytest.raises(ModelChanged, match=r"as new-2026.*from old-2024"):
        hosted(server, tmp_path).fetch([ASK])
    assert {prediction.direction for prediction in hosted(server, tmp_path).read(ASK)} == {None}
    assert hosted(server, tmp_path, {"revision": "2"}).abilities().answered_as == "new-2026"
    server.models["m"] = Pretender(answers_as="old-2024")
    assert directions(hosted(server, tmp_path)) == TRUTH


@pytest.mark.parametrize(
    ("asked", "answering"),
    [("prod-chat", "gpt-4o-2024-08-06"), ("claude-haiku-4-5", "claude-haiku-4-5-20251001"), ("a/b:nitro", "a/b")],
)
def test_deployments_snapshots_and_routes_are_accepted(server, tmp_path, asked, answering):
    server.models = {asked: Pretender(answers_as=answering)}
    server.fault = lambda seen: None if seen.body else (200, {"data": [{"id": answering}]}, {})
    assert hosted(server, tmp_path, {"id": asked}).abilities().answered_as == answering


def test_variants_of_a_model_are_asked_in_their_own_way(server, tmp_path):
    server.models["m"] = Pretender(echo="B")
    hosted(server, tmp_path, extra_body={"a": {"b": 1}}).fetch([ASK])
    server.seen.clear()
    hosted(server, tmp_path, {"temperature": 0.0}, extra_body={"a": {"b": 1}}).fetch([ASK])
    assert not server.seen
    hosted(server, tmp_path, {"system_prompt": "Be bold.", "temperature": 0.7}, extra_body={"a": {"b": 1}}).fetch([ASK])
    assert {(seen.body["messages"][0]["content"], seen.body["temperature"]) for seen in server.seen} == {
        ("Be bold.", 0.7)
    }
    hosted(server, tmp_path, {"extra_body": {"a": {"c": 2}}}, extra_body={"a": {"b": 1}}).abilities()
    assert server.seen[-1].body["a"] == {"b": 1, "c": 2}


def test_each_form_has_its_instruction_and_its_reader(server, tmp_path):
    def literal(seen):
        asked = seen.body["messages"][0]["content"] if "messages" in seen.body else ""
        reply = {"Move:": "Move: -2%", "Answer:": "Answer: B", "Probability:": "Probability: 0.75"}
        said = [text for label, text in reply.items() if label in asked]
        return (200, {"choices": [{"message": {"content": said[0]}}]}, {}) if said else None

    server.fault = literal
    model = hosted(server, tmp_path)
    assert [answers(model, Ask([ODD], tokens=False, form=form))[0].signal for form in ("size", "choice")] == [-0.02, -1]
    yes_no = open_backend(source_of(server.provider()).for_rows(False, True), tmp_path)
    assert (yes_no.abilities().readable, answers(yes_no)[0].probability) == (True, 0.75)

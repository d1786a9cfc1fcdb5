"""A reply that can't be read is asked for once more with a JSON schema, where the server enforces one."""

import json

import pytest

from recall_pipeline.backends.hosted import hosted_model
from recall_pipeline.backends.hosted.batch import batches
from recall_pipeline.backends.parsing.forms import parsers_for, schemas_for
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.errors import BudgetExceeded
from recall_pipeline_tests.backends.hosted.batch_stand_in import BatchApi
from recall_pipeline_tests.backends.hosted.hosted_support import ASK, ODD, answers, go_down, hosted, source_of
from recall_pipeline_tests.support.stand_in import Pretender

PRICED = {"price": {"input": 1e6, "output": 0}}


def rambler(on=lambda prompt: True, enforces=True):
    fields = {"direction": "down", "confidence": "0.8"}
    return Pretender(
        lambda prompt: "Lovely weather." if on(prompt) else 1, in_schema=(lambda _: fields) if enforces else None
    )


def retried(server):
    return [seen.prompt for seen in server.seen if "response_format" in (seen.body or {}) and "Case" in seen.prompt]


def test_only_an_unreadable_reply_is_asked_for_again_and_only_once(server, tmp_path):
    server.models["m"] = rambler(lambda prompt: prompt == ODD)
    found = dict(zip(ASK.prompts, answers(hosted(server, tmp_path, PRICED)), strict=True))
    odd, usual = found[ODD], found[ASK.prompts[0]]
    assert (odd.signal, odd.problem, odd.status, usual.signal) == (-0.8, None, "replied", 0.65)
    assert odd.cost_usd == 2 * usual.cost_usd
    assert odd.tokens.text == "Lovely weather."  # Every row's evidence comes from the same request.
    assert retried(server) == [ODD]
    server.seen.clear()
    assert (answers(hosted(server, tmp_path))[7].signal, server.seen) == (-0.8, [])


def test_a_server_that_ignores_the_schema_costs_one_call(server, tmp_path):
    server.models["m"] = rambler(enforces=False)
    for _ in range(2):
        assert {(each.signal, each.status) for each in answers(hosted(server, tmp_path))} == {(None, "replied")}
    assert sum("response_format" in (seen.body or {}) for seen in server.seen) == 1


def test_the_quote_and_the_budget_count_the_second_calls(server, tmp_path):
    server.models["m"] = rambler()
    model = hosted(server, tmp_path, max_calls=50)
    assert model.abilities().readable
    assert model.quote([ASK]).calls == 60
    with pytest.raises(BudgetExceeded):
        model.require_budget([ASK])
    with pytest.raises(BudgetExceeded):
        model.fetch([ASK])
    assert {each.status for each in model.read(ASK)} == {"missing"}
    assert hosted(server, tmp_path).quote([ASK]).calls == 30
    assert {each.signal for each in answers(hosted(server, tmp_path))} == {-0.8}


def test_a_refused_retry_is_final_and_a_server_that_is_down_stops_nothing(server, tmp_path):
    server.models["m"] = rambler()
    server.fault = lambda seen: (400, "no", {}) if seen.prompt == ODD and "response_format" in seen.body else None
    assert answers(hosted(server, tmp_path))[7].problem == "no clear answer in the reply"
    assert hosted(server, tmp_path).quote([ASK]).calls == 0

    server.fault = lambda seen: (503, "busy", {}) if "response_format" in (seen.body or {}) else None
    answers(hosted(server, tmp_path / "other"))
    go_down(server)
    assert {each.status for each in answers(hosted(server, tmp_path / "other"))} == {"replied"}


def test_retries_go_in_batches_too(server, tmp_path, monkeypatch):
    monkeypatch.setattr(batches, "FIRST_POLL_SECONDS", 0.01)
    server.models["m"], _ = rambler(), BatchApi(server)
    assert {each.signal for each in answers(hosted(server, tmp_path, batch=True), Ask(ASK.prompts[:3]))} == {-0.8}
    assert sum(batched for _, batched in server.billed) == 6


@pytest.mark.parametrize("yes_no", [False, True])
@pytest.mark.parametrize("scale", [None, [1, 5], [1, 10], [-1, 1], [0, 1], [0, 100], "return"])
def test_whatever_a_schema_allows_is_read_in_its_order(scale, yes_no):
    source = source_of({"base_url": "http://127.0.0.1:1/v1"}, **{"scale": scale} if scale else {}).for_rows(
        True, yes_no
    )
    for form, schema in schemas_for(source).items():
        (name, kind), *others = schema["properties"].items()
        rest = {other: "0.7" for other, _ in others}
        signals = [
            parsers_for(source)[form](json.dumps({name: value, **rest}), False).signal
            for value in kind.get("enum", [-2.5, 0, 1.25])
            if value != "unknown"
        ]
        if name == "direction":
            assert signals == [0.7, -0.7, 0]
        elif name == "answer":
            assert signals == [1, -1]
        else:
            assert (signals == sorted(set(signals)), signals[0] < 0, 0 in signals) == (True, True, True)
        if form != "direction":
            assert parsers_for(source)[form](json.dumps({name: "unknown", **rest}), False).signal == 0


def test_a_large_study_s_replies_are_read_for_a_quote_only_if_second_calls_are_due(server, tmp_path, monkeypatch):
    monkeypatch.setattr(hosted_model, "_REPLIES_FOR_A_QUOTE", 12)
    server.models["m"] = rambler(lambda prompt: prompt == ASK.prompts[0])
    server.fault = lambda seen: (503, "busy", {}) if "response_format" in (seen.body or {}) else None
    answers(hosted(server, tmp_path))
    server.fault = lambda seen: None
    assert hosted(server, tmp_path).quote([ASK]).calls == 1
    answers(hosted(server, tmp_path))
    model, read = hosted(server, tmp_path), []
    stored = model.cache.compact_replies
    monkeypatch.setattr(model.cache, "compact_replies", lambda keys: read.extend(keys) or stored(keys))
    assert (model.quote([ASK]).calls, len(read)) == (0, 10)

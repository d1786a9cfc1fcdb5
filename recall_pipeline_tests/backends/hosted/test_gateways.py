"""Gateways and clouds, as mocks that copy what their documentation and source say."""

import shutil
from pathlib import Path

import pytest

from recall_pipeline import InputError, ModelError
from recall_pipeline.backends.hosted.costs.token_prices import rates_of
from recall_pipeline.backends.hosted.http.keys import known_keys
from recall_pipeline.backends.hosted.model_identity import ROUTE_HEADER, model_of_route
from recall_pipeline.backends.hosted.probe import QUESTION
from recall_pipeline.backends.hosted.request_templates import provider_for
from recall_pipeline.backends.protocol import TOO_LONG, Ask
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.errors import BudgetExceeded, ModelChanged, UnusableModel
from recall_pipeline.study.cutoffs import known_cutoff
from recall_pipeline.study.models import resolve_models, settle_cutoff
from recall_pipeline.study.providers import Provider
from recall_pipeline.study.settings import Settings
from recall_pipeline.study.sources import Source
from recall_pipeline_tests.backends.hosted.hosted_support import (
    ASK,
    TRUTH,
    answers,
    completions,
    directions,
    hosted,
    source_of,
)
from recall_pipeline_tests.support.common import CUTOFF, files_holding, loaded
from recall_pipeline_tests.support.stand_in import Pretender, split_tokens
from recall_pipeline_tests.support.studies import made_up_rows, write_study

FIRST = Ask(ASK.prompts[:5])
VERTEX = "https://us-east5-aiplatform.googleapis.com/v1/projects/p/locations/us-east5/endpoints/openapi"
BEDROCK = "https://bedrock-runtime.us-east-1.amazonaws.com/openai/v1"
LAB = "http://127.0.0.1:1/v1"


def altering(server, fields=lambda seen: {}, headers=None):
    """Have the server add fields and headers to each reply."""

    def fault(seen):
        status, body, _ = server.answer(seen)
        return status, body | fields(seen), headers or {}

    server.fault = fault


def cutoff_of(base_url, asked, answered_as):
    tables = {"rows": "", "models": [{"id": asked, "provider": "lab"}], "providers": {"lab": {"base_url": base_url}}}
    settings = Settings.model_validate(tables)
    return settle_cutoff(resolve_models(Path("study.toml"), settings, [])[asked], answered_as, settings).cutoff


def test_an_alias_gets_the_cutoff_of_its_model_and_a_swap_stops_it(server, tmp_path):
    server.models["openai/gpt-4o"] = Pretender()
    entry = {"id": "openai/gpt-4o"}
    altering(server, headers={ROUTE_HEADER: "openai/gpt-5.4"})
    model = hosted(server, tmp_path, entry)
    assert cutoff_of(LAB, entry["id"], model.abilities().answered_as) == known_cutoff("gpt-5.4").day
    assert answers(model, FIRST)[0].cost_usd > 0
    altering(server, headers={ROUTE_HEADER: "openai/gpt-5.5"})
    with pytest.raises(ModelChanged, match=r"as openai/gpt-5\.5, but its stored replies came from openai/gpt-5\.4"):
        hosted(server, tmp_path, entry).fetch([ASK])
    altering(server, headers={ROUTE_HEADER: entry["id"]})
    with pytest.raises(ModelChanged, match="as openai/gpt-4o, but"):
        hosted(server, tmp_path, entry).fetch([ASK])
    assert sum(each.status == "replied" for each in hosted(server, tmp_path, entry).read(ASK)) == 5


def test_replies_from_before_the_header_was_read_are_kept(server, tmp_path):
    hosted(server, tmp_path).fetch([FIRST])
    altering(server, headers={ROUTE_HEADER: "anthropic/claude-haiku-4-5"})
    with pytest.raises(ModelChanged, match=r"leads to anthropic/claude-haiku-4-5\. Run again"):
        hosted(server, tmp_path).fetch([ASK])
    server.seen.clear()
    model = hosted(server, tmp_path)
    assert (model.abilities().answered_as, directions(model)) == ("anthropic/claude-haiku-4-5", TRUTH)
    assert sorted(completions(server)) == sorted(ASK.prompts[5:])


@pytest.mark.parametrize(
    ("base_url", "name", "model", "is_priced"),
    [
        (BEDROCK, "us.anthropic.claude-haiku-4-5-20251001-v1:0", "claude-haiku-4-5", True),
        (BEDROCK, "openai.gpt-oss-120b-1:0", "gpt-oss-120b", True),
        (BEDROCK, "us.meta.llama3-1-70b-instruct-v1:0", "llama-3.1-70b-instruct", True),
        (BEDROCK, "eu.amazon.nova-lite-v1:0", "nova-lite-v1", True),
        (VERTEX, "claude-haiku-4-5@20251001", "claude-haiku-4-5", True),
        (VERTEX, "google/gemini-3.6-flash", "gemini-3.6-flash", True),
        (VERTEX, "openai/gpt-oss-120b-maas", "gpt-oss-120b", True),
        (LAB, "HuggingFaceTB/SmolLM2-135M-Instruct@main", "smollm2-135m-instruct", False),
        (LAB, "llama3.1:8b-instruct-q4_K_M", "llama3.1:8b", False),
        (LAB, "qwen3:4b-instruct", "qwen3-4b-instruct-2507", False),
        (LAB, model_of_route("bedrock/converse/eu.anthropic.claude-haiku-4-5-20251001-v1:0"), "claude-haiku-4-5", True),
        (LAB, model_of_route("vertex_ai/claude-haiku-4-5@20251001"), "claude-haiku-4-5", True),
        (LAB, model_of_route("gemini/gemini-3.6-flash"), "gemini-3.6-flash", True),
        (LAB, model_of_route("openai/llama3.1:8b"), "llama3.1:8b", False),
    ],
)
def test_a_cloud_s_spelling_finds_the_cutoff_and_the_price(base_url, name, model, is_priced):
    assert cutoff_of(base_url, name, name) == known_cutoff(model).day
    assert (rates_of(source_of({"base_url": base_url}, id=name), name) is not None) == is_priced


@pytest.mark.parametrize(
    "name", ["claude-haiku-4-5@20251001", model_of_route("azure/gpt-4o"), "llama3.1:8b-tuned-q4_0"]
)
def test_a_name_that_anyone_can_give_still_has_no_cutoff(name):
    with pytest.raises(ModelError, match="no known cutoff"):
        cutoff_of(LAB, "prod-chat", name)


TOKENS = """
from pathlib import Path

def token():
    return Path(__file__).with_name("current").read_text()
"""


def with_key_function(server, folder, code=TOKENS, name="study.toml"):
    (folder / "login.py").write_text(code)
    providers = {"lab": server.provider(api_key_call="login:token")}
    study = write_study(
        folder, made_up_rows(4), models=[{"id": "m", "provider": "lab", "cutoff": CUTOFF}], providers=providers
    )
    return loaded(shutil.move(study, folder / name)).models["m"].source


def test_a_token_that_expires_in_mid_run_is_replaced_and_never_stored(server, tmp_path):
    current = tmp_path / "current"
    current.write_text("first-token-0001")

    def expiring(seen):
        if len(server.billed) >= 12 and current.read_text().startswith("first"):
            (tmp_path / "next").write_text("second-token-002")
            (tmp_path / "next").replace(current)
        return None if seen.key == current.read_text() else (401, {"error": f"{seen.key} has expired"}, {})

    server.fault = expiring
    server.models["m"] = Pretender(lambda prompt: f"Direction: 1\nYou sent {server.seen[-1].key}.")
    source = with_key_function(server, tmp_path)
    source = source.model_copy(update={"provider": source.provider.model_copy(update={"max_concurrency": 1})})
    assert {each.content for each in answers(open_backend(source, tmp_path / "cache"))} == {
        "Direction: 1\nYou sent [key]."
    }
    assert {seen.key for seen in server.seen} == {"first-token-0001", "second-token-002"}
    assert not files_holding(tmp_path / "cache", "-token-")

    server.fault = lambda seen: (401, "no", {})
    with pytest.raises(ModelError, match="Check what login:token returns"):
        open_backend(source, tmp_path / "other").abilities()


def test_only_the_user_s_study_can_name_a_key_function(server, tmp_path):
    stored = Source.model_validate_json(with_key_function(server, tmp_path).model_dump_json())
    (tmp_path / "login.py").write_text("raise SystemExit")
    with pytest.raises(ModelError, match="never imported"):
        open_backend(stored, tmp_path).abilities()
    with pytest.raises(InputError, match="may not name code"):
        with_key_function(server, tmp_path, name="audit.toml")
    assert not server.seen


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("def token(scope): ...", r"can't be called as token\(\)"),
        ("def token(): return None", "must return just the key"),
        ("def token(): raise OSError('Please log in')", r"OSError at line 1 of login\.py \(Please log in\)"),
    ],
)
def test_a_key_function_that_fails_says_why(server, tmp_path, code, message):
    with pytest.raises((InputError, ModelError), match=message):
        open_backend(with_key_function(server, tmp_path, code), tmp_path).abilities()


def test_headers_are_sent_and_a_secret_one_comes_from_a_variable(server, tmp_path, monkeypatch):
    monkeypatch.setenv("GATE_KEY", "gate-secret-value")
    server.models["m"] = Pretender(lambda prompt: "Direction: 1\ngate-secret-value")
    headers = {"anthropic-workspace-id": "w1", "api-key": "${GATE_KEY}"}
    assert answers(hosted(server, tmp_path, headers=headers), FIRST)[0].content == "Direction: 1\n[key]"
    assert {(seen.headers["anthropic-workspace-id"], seen.headers["api-key"]) for seen in server.seen} == {
        ("w1", "gate-secret-value")
    }
    server.seen.clear()
    answers(hosted(server, tmp_path), FIRST)
    assert not server.seen
    with pytest.raises(ValueError, match="must hold no key"):
        Provider(base_url=LAB, headers={"api-key": "abc"})


@pytest.mark.parametrize(
    ("provider", "name", "tier", "factor"),
    [
        ("openai", "gpt-5.4", "priority", 2),
        ("openai", "gpt-5.5", "priority", 2.5),
        ("openai", "gpt-5.4", "flex", 0.5),
        ("openai", "gpt-5.4", "default", 1),
        ("gemini", "gemini-3.6-flash", "flex", 0.5),
    ],
)
def test_the_service_tier_is_priced(provider, name, tier, factor):
    source = source_of({}, provider)
    assert rates_of(source, name, service_tier=tier).output == pytest.approx(factor * rates_of(source, name).output)


@pytest.mark.parametrize("tier_at_probe", ["priority", "default"])
def test_max_usd_holds_when_an_account_is_billed_at_priority(server, tmp_path, tier_at_probe):
    """Each reply is as long as it may be, so no slack in what is reserved for it hides the tier."""
    usage = {"prompt_tokens": 10, "completion_tokens": 256}
    altering(
        server, lambda seen: {"usage": usage, "service_tier": tier_at_probe if seen.prompt == QUESTION else "priority"}
    )
    entry = {"price": {"input": 0, "output": 1e6 / 256}}
    hosted(server, tmp_path, entry).abilities()
    server.billed.clear()
    server.latency = 0.02
    model = hosted(server, tmp_path, entry, max_usd=11, max_concurrency=8)
    with pytest.raises(BudgetExceeded):
        model.fetch([Ask(ASK.prompts[:8])])
    assert 2.5 * len(server.billed) <= 11
    assert answers(hosted(server, tmp_path, entry), FIRST)[0].cost_usd == pytest.approx(2.5)


@pytest.mark.parametrize("was_in_the_key", [False, True])
def test_changing_the_service_tier_buys_nothing_again(server, tmp_path, monkeypatch, was_in_the_key):
    with monkeypatch.context() as patch:
        if was_in_the_key:
            patch.setattr(
                "recall_pipeline.backends.hosted.probe.keyed_field_choices", lambda source: [source.added_fields]
            )
        hosted(server, tmp_path, extra_body={"service_tier": "flex"}).fetch([FIRST])
    server.seen.clear()
    for fields in ({}, {"service_tier": "flex"}, {"service_tier": "priority"}):
        hosted(server, tmp_path, extra_body=fields).fetch([FIRST])
    assert not server.seen
    hosted(server, tmp_path, extra_body={"service_tier": "priority"}).fetch([Ask(["New"])])
    assert [seen.body["service_tier"] for seen in server.seen] == ["priority"]


def test_the_flex_tier_gets_time_to_answer():
    flex = {"extra_body": {"service_tier": "flex"}}
    tables = [{}, flex, flex | {"timeout_seconds": 60}]
    assert [provider_for(source_of(table, "openai")).timeout_seconds for table in tables] == [180, 900, 60]


def test_variants_that_differ_in_an_ignored_field_share_their_replies(server, tmp_path, monkeypatch):
    monkeypatch.setattr(Provider, "maker", "anthropic")
    low, high = (hosted(server, tmp_path, {"extra_body": {"reasoning_effort": effort}}) for effort in ("low", "high"))
    low.fetch([FIRST])
    assert (high.quote([FIRST]).calls, "ignores reasoning_effort" in high.notice()) == (0, True)
    assert not any("reasoning_effort" in seen.body for seen in server.seen)


@pytest.mark.parametrize(
    ("status", "words"),
    [
        (404, "This model is only supported in v1/responses and not in v1/chat/completions."),
        (400, "The model 'm' does not support the '/v1/chat/completions' API"),
    ],
)
def test_a_model_that_speaks_another_api_is_explained(server, tmp_path, status, words):
    server.fault = lambda seen: (status, {"error": {"message": words}}, {})
    with pytest.raises(UnusableModel, match="LiteLLM") as raised:
        hosted(server, tmp_path).abilities()
    assert words in str(raised.value)


def test_replies_from_several_providers_are_pointed_out(server, tmp_path, caplog):
    altering(server, lambda seen: {"provider": "Alpha" if seen.prompt in (QUESTION, *FIRST.prompts) else "Beta"})
    model = hosted(server, tmp_path)
    model.fetch([FIRST])
    assert ("served by Alpha" in model.abilities().detail, "several" in caplog.text) == (True, False)
    model.fetch([ASK])
    assert "Beta (25), Alpha (5)" in caplog.text


@pytest.mark.parametrize("cut_to", [2048, 1026, None])
def test_truncation_is_caught_whatever_the_text(server, tmp_path, cut_to):
    """Each digit is a token here, which the count of a text's pieces can't know."""

    def usage(seen):
        count = len(split_tokens(seen.text))
        return {"usage": {"prompt_tokens": cut_to if cut_to and count > 2048 else count, "completion_tokens": 9}}

    altering(server, usage)
    ask = Ask(["123456 " * count for count in (20, 250, 380, 390)])
    problems = [each.problem for each in answers(hosted(server, tmp_path), ask)]
    assert problems == [None, None, *[TOO_LONG if cut_to else None] * 2]
    server.seen.clear()
    assert ([each.problem for each in answers(hosted(server, tmp_path), ask)], server.seen) == (problems, [])


def test_a_header_s_setting_is_no_key_and_a_key_under_any_name_is_refused(monkeypatch):
    monkeypatch.setenv("ROUTE", "anthropic")
    monkeypatch.setenv("VIRTUAL", "sk-bf-abc123")
    headers = {"x-portkey-provider": "anthropic", "x-route": "${ROUTE}", "x-bf-vk": "${VIRTUAL}"}
    assert known_keys(Provider(base_url="http://127.0.0.1/v1", headers=headers)) == ["sk-bf-abc123"]
    with pytest.raises(ValueError, match="must hold no key"):
        Provider(base_url="http://127.0.0.1/v1", headers={"x-bf-vk": "sk-bf-abc123"})

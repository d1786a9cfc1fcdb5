"""Quotes, costs, budgets and batches."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from genai_prices import Usage, calc_price

from recall_pipeline import open_model
from recall_pipeline.backends.budget.limits import Budget, require_budgets
from recall_pipeline.backends.budget.spending import SpendingCounters
from recall_pipeline.backends.hosted.batch import batches
from recall_pipeline.backends.hosted.costs.token_prices import price_tier, rates_of
from recall_pipeline.backends.protocol import Ask, Quote
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import BudgetExceeded, InputError, ModelChanged, TransitError
from recall_pipeline_tests.backends.hosted.batch_stand_in import BatchApi
from recall_pipeline_tests.backends.hosted.hosted_support import (
    ASK,
    TRUTH,
    answers,
    completions,
    directions,
    go_down,
    hosted,
    on_row,
    source_of,
)
from recall_pipeline_tests.support.stand_in import Pretender

PRICED = {"price": {"input": 1000, "output": 3000}}
# Its replies to the rows are much longer than its reply to the probe.
WORDY = Pretender(lambda prompt: "Direction: 1" + " word" * 100 if "Case" in prompt else "Direction: 1")


def bill(server):
    """What the server would charge at PRICED's rates."""
    return sum(
        (usage["prompt_tokens"] * 0.001 + usage["completion_tokens"] * 0.003) * (0.5 if batched else 1)
        for usage, batched in server.billed
    )


def cost(model):
    return sum(prediction.cost_usd for prediction in answers(model))


@pytest.fixture
def api(server, monkeypatch):
    monkeypatch.setattr(batches, "FIRST_POLL_SECONDS", 0.01)
    monkeypatch.setattr(batches, "SECONDS_TO_APPEAR", 0.1)
    return BatchApi(server)


def test_the_quote_is_near_the_cost(server, tmp_path):
    server.models["m"] = Pretender(echo="B")
    model = hosted(server, tmp_path, PRICED)
    quote = model.quote([ASK, ASK])
    assert quote.calls == 60
    assert quote.usd == pytest.approx(quote.input_tokens / 1000 + quote.output_tokens * 3 / 1000, rel=0.01)
    assert quote.usd == pytest.approx(cost(model), rel=0.2)
    assert model.quote([ASK]) == Quote(usd=0)
    unpriced = hosted(server, tmp_path)
    assert (unpriced.quote([ASK]).usd, answers(unpriced)[0].cost_usd) == (None, None)


def test_prices_are_those_of_the_model_that_answers():
    azure = source_of({"base_url": "https://example.openai.azure.com/openai/v1"}, id="prod-chat")
    assert rates_of(azure, "gpt-4o-2024-08-06").cost(1e6, 1e6) == pytest.approx(12.5)
    assert rates_of(azure, "gpt-4o-2024-08-06").cost(1e6, 0, cached_tokens=1e6) == pytest.approx(1.25)
    assert rates_of(azure, "prod-chat") is None
    assert rates_of(source_of({}, "gemini"), "models/gemini-2.5-flash").output > 0
    assert rates_of(source_of({}, "ollama"), "gpt-4o") is None


def test_the_prompt_cache_and_long_prompts_are_priced_as_listed():
    openai = source_of({}, "openai")
    usage = Usage(input_tokens=3000, cache_read_tokens=1000, cache_write_tokens=1500, output_tokens=50)
    listed = float(calc_price(usage, "gpt-6-astra", provider_id="openai").total_price)
    assert rates_of(openai, "gpt-6-astra").cost(3000, 50, 1000, 1500) == pytest.approx(listed)
    listed = float(
        calc_price(Usage(input_tokens=300_500, output_tokens=50), "gpt-6-astra", provider_id="openai").total_price
    )
    assert rates_of(openai, "gpt-6-astra", price_tier(300_500)).cost(300_500, 50) == pytest.approx(listed)
    own = rates_of(source_of({}, "openai", price={"input": 4e6, "output": 1, "cached_input": 1e6}), "gpt-6-astra")
    assert (own.cached_input, own.cache_write) == pytest.approx((1, 5))


def test_max_calls_holds_in_the_library(server, tmp_path):
    model = open_model("m", "lab", cache=tmp_path, **server.provider(max_calls=7))
    with pytest.raises(BudgetExceeded, match="max_calls"):
        for prompt in ASK.prompts:
            model.fetch([Ask([prompt])])
    assert len(server.seen) == 7


def test_max_usd_refuses_a_run_before_it_starts(server, tmp_path):
    with pytest.raises(BudgetExceeded, match="Raise max_usd"):
        hosted(server, tmp_path, PRICED, max_usd=0.5).fetch([ASK])
    with pytest.raises(BudgetExceeded, match="price of m is unknown"):
        hosted(server, tmp_path, max_usd=100).fetch([ASK])
    assert not set(completions(server)) & set(ASK.prompts)
    source = source_of(server.provider(max_usd=1, max_calls=10))
    require_budgets(tmp_path, [(source, Quote(5, usd=0.5))] * 2 + [(source, Quote())])
    for quote, limit in ((Quote(5, usd=0.6), "max_usd"), (Quote(6, usd=0), "max_calls"), (Quote(1), "unknown")):
        with pytest.raises(BudgetExceeded, match=limit):
            require_budgets(tmp_path, [(source, quote)] * 2)


def test_max_usd_stops_replies_that_cost_more_than_quoted_across_steps(server, tmp_path):
    server.models["m"] = WORDY
    for _ in range(2):
        model = hosted(server, tmp_path, PRICED, tmp_path / "spending", max_usd=2, max_concurrency=1)
        with pytest.raises(BudgetExceeded):
            model.fetch([ASK])
    # What is left doesn't cover one more request with a reply of 256 tokens.
    assert 2 - 1.1 < bill(server) <= 2


def test_requests_in_flight_together_stay_within_max_usd(server, tmp_path):
    server.models["m"], server.latency = WORDY, 0.05
    with pytest.raises(BudgetExceeded, match="may cost up to"):
        hosted(server, tmp_path, PRICED, max_usd=3, max_concurrency=16).fetch([ASK])
    assert 3 - 1.1 < bill(server) <= 3


def test_a_run_that_fits_waits_for_what_is_reserved(server, tmp_path):
    server.latency = 0.01
    assert directions(hosted(server, tmp_path, PRICED, max_usd=2.5, max_concurrency=16)) == TRUTH
    assert server.most_at_once <= 2


def test_the_probe_stays_within_max_usd(server, tmp_path):
    with pytest.raises(BudgetExceeded, match="max_usd"):
        hosted(server, tmp_path, PRICED, max_usd=0.01).abilities()
    assert not server.seen


def test_a_request_that_times_out_counts_at_the_most_that_it_can_cost(server, tmp_path, caplog):
    def slow(seen):
        reply = server.answer(seen)
        time.sleep(0.5 if "Case" in seen.prompt else 0)
        return reply

    server.models["m"], server.fault = WORDY, slow
    hosted(server, tmp_path).abilities()
    with pytest.raises(BudgetExceeded):
        hosted(server, tmp_path, PRICED, max_usd=3, timeout_seconds=0.3, max_retries=1).fetch([ASK])
    assert 0.5 < bill(server) <= 3
    assert "got no reply and may still be billed" in caplog.text


def test_requests_that_are_refused_or_never_connect_cost_nothing(server, tmp_path, caplog):
    model = hosted(server, tmp_path, PRICED, max_usd=2, max_retries=0)
    model.abilities()
    server.fault = lambda seen: (503, "busy", {})
    for _ in range(2):
        with pytest.raises(TransitError, match="Incomplete"):
            model.fetch([ASK])
        go_down(server)
    assert "billed" not in caplog.text


def test_a_reservation_whose_holder_died_is_not_waited_for_for_ever(server, tmp_path):
    source = source_of(server.provider(max_usd=1))
    dead, alive = (Budget(SpendingCounters(tmp_path).of("lab", tmp_path), source) for _ in range(2))
    dead.reserve([0.75], 0.1, Waiter())
    with pytest.raises(BudgetExceeded, match=r"\$0.75 of this run's budget"):
        alive.reserve([0.5], 0.1, Waiter())


@pytest.mark.slow
def test_forked_workers_share_a_model_s_budget(server, tmp_path):
    program = f"""
import os
from recall_pipeline import open_model
from recall_pipeline.backends.protocol import Ask
model = open_model("m", "lab", cache={str(tmp_path)!r}, **{server.provider(max_calls=12)!r})
model.abilities()
for worker in range(3):
    if os.fork() == 0:
        try:
            for number in range(10):
                model.fetch([Ask([f"Case {{worker}} {{number}}"])])
        finally:
            os._exit(0)
for worker in range(3):
    os.wait()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
    assert len(server.seen) == 12


def test_batches_of_several_models_share_max_usd(server, tmp_path, api):
    def fetch(name):
        with pytest.raises(BudgetExceeded):
            hosted(server, tmp_path, PRICED | {"id": name}, tmp_path / "spending", max_usd=5, batch=True).fetch([ASK])

    server.models = dict.fromkeys("abc", WORDY)
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(fetch, server.models))
    assert 5 - 1.1 < bill(server) <= 5


def test_a_batch_with_a_higher_token_limit_stays_within_max_usd(server, tmp_path, api):
    def thinks_to_the_end(seen):
        usage = {"prompt_tokens": 5, "completion_tokens": seen.body["max_tokens"]}
        return 200, {"choices": [{"message": {"content": ""}, "finish_reason": "length"}], "usage": usage}, {}

    api.row_fault = thinks_to_the_end
    model = hosted(server, tmp_path, {"price": {"input": 0, "output": 20}}, max_usd=1, batch=True)
    with pytest.raises(BudgetExceeded):
        model.fetch([ASK])
    assert 0.9 < sum(prediction.cost_usd for prediction in model.read(ASK)) <= 1


def test_a_batch_that_fits_only_in_waves_is_finished(server, tmp_path, api):
    assert directions(hosted(server, tmp_path, PRICED, max_usd=5, batch=True)) == TRUTH
    sizes = [len(api.requests(batch)) for batch in api.batches]
    # A request may cost about $0.50, so the budget covers no more than ten at once.
    assert sum(sizes) == 30
    assert 5 <= max(sizes) <= 10


@pytest.mark.parametrize(("fails_fast", "states_limit"), [(False, True), (False, False), (True, True)])
def test_batches_shrink_to_fit_the_provider_s_queue(server, tmp_path, api, fails_fast, states_limit):
    api.queue_tokens, api.fails_fast, api.states_limit = 600, fails_fast, states_limit
    # Requests that were turned away don't count.
    assert directions(hosted(server, tmp_path, batch=True, max_calls=4 + 1 + 30)) == TRUTH
    done = [len(api.requests(batch)) for batch in api.batches if batch["status"] == "completed"]
    assert sum(done) == 30
    assert 3 <= len(done) <= 6


def test_a_queue_with_no_room_is_said_plainly(server, tmp_path, api):
    api.queue_tokens = 1
    with pytest.raises(TransitError, match="no room for even one request"):
        hosted(server, tmp_path, batch=True, max_retries=1).fetch([ASK])
    assert directions(hosted(server, tmp_path)) == TRUTH


@pytest.mark.parametrize(
    "fault",
    [
        lambda content: (404, {"error": "No such file"}, {}),
        lambda content: (200, "<html>Sign in to the proxy</html>", {}),
        lambda content: (200, "", {}),
        lambda content: (200, content[: len(content) // 2], {}),
        lambda content: (200, "".join(content.splitlines(keepends=True)[:-1]), {}),
    ],
    ids=["404", "a proxy's page", "empty", "cut in a line", "cut between lines"],
)
def test_a_paid_batch_is_not_bought_again_after_a_failed_download(server, tmp_path, api, fault):
    api.on_download = fault
    with pytest.raises(TransitError, match="is paid for"):
        hosted(server, tmp_path, batch=True, max_retries=1).fetch([ASK])
    faults = [fault]
    api.on_download = lambda content: faults.pop()(content) if faults else None
    assert directions(hosted(server, tmp_path, batch=True)) == TRUTH
    assert len(api.batches) == 1
    assert not list(tmp_path.rglob("*.batch-*"))


def test_a_batch_lands_in_the_same_cache_at_half_the_price(server, tmp_path, api, monkeypatch):
    monkeypatch.setattr(batches, "MAX_REQUESTS", 20)
    server.models["m"] = Pretender(echo="B")
    direct, batched = hosted(server, tmp_path / "direct", PRICED), hosted(server, tmp_path, PRICED, batch=True)
    assert batched.quote([ASK]).usd == pytest.approx(direct.quote([ASK]).usd / 2)
    assert cost(batched) == pytest.approx(cost(direct) / 2)
    assert [len(api.requests(batch)) for batch in api.batches] == [20, 10, 20, 10]
    server.seen.clear()
    assert directions(hosted(server, tmp_path)) == TRUTH
    assert not server.seen


@pytest.mark.parametrize("preset", ["gemini", "anthropic", "together", "nvidia", "vllm"])
def test_batches_are_refused_before_any_call_where_there_is_no_such_api(server, tmp_path, preset):
    with pytest.raises(InputError, match=f"{preset} doesn't have"):
        open_model("m", preset, cache=tmp_path, **server.provider(batch=True)).quote([ASK])
    assert not server.seen
    assert not source_of(server.provider(batch=True), preset, batch=False).batch


def test_a_service_without_batches_is_known_by_its_address():
    for address in ("https://example.openai.azure.com/openai/v1", "https://api.together.xyz/v1"):
        with pytest.raises(InputError, match="Remove it"):
            source_of({"base_url": address}, batch=True)
    assert all(source_of({}, preset, batch=True).batch for preset in ("openai", "groq"))


def test_a_batch_that_expires_keeps_what_it_did(server, tmp_path, api):
    api.expires_after, api.row_fault = 12, on_row((400, {"error": "Content Exists Risk"}, {}))
    with pytest.raises(TransitError, match=r"18 of 30.*expired"):
        hosted(server, tmp_path, {"batch": True}).fetch([ASK])
    assert "Content Exists Risk" in list(hosted(server, tmp_path).read(ASK))[7].problem
    api.expires_after = None
    assert directions(hosted(server, tmp_path, {"batch": True})) == TRUTH
    assert [len(api.requests(batch)) for batch in api.batches] == [30, 18]


def test_a_batch_whose_creation_response_is_lost_is_found(server, tmp_path, api):
    api.on_create = lambda: api.batches.extend({"id": f"other_{n}"} for n in range(3)) or (0, "", {})
    assert directions(hosted(server, tmp_path, batch=True)) == TRUTH
    assert len(api.batches) == 1 + 3


def test_a_batch_answered_by_another_model_does_not_count(server, tmp_path, api):
    model = hosted(server, tmp_path, batch=True)
    model.abilities()
    api.on_create = lambda: server.models.update(m=Pretender(answers_as="newer"))
    for _ in range(2):
        with pytest.raises(ModelChanged):
            model.fetch([ASK])
    assert len(api.batches) == 1
    assert {prediction.direction for prediction in model.read(ASK)} == {None}


@pytest.mark.parametrize("still_batching", [True, False])
@pytest.mark.slow
def test_a_submitted_batch_survives_kill_9(server, tmp_path, api, still_batching):
    program = f"""
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.study.sources import Source
from pathlib import Path
source = Source.model_validate_json({source_of(server.provider(batch=True)).model_dump_json()!r})
open_backend(source, Path({str(tmp_path)!r})).fetch([Ask({ASK.prompts[:20]})])
"""
    process = subprocess.Popen([sys.executable, "-c", program])
    api.on_create = lambda: process.kill()
    assert process.wait(60) == -9
    api.on_create = lambda: None
    model = hosted(server, tmp_path, batch=still_batching)
    assert model.quote([ASK]).calls == 10
    completions(server)
    assert directions(model) == TRUTH
    assert sum(len(api.requests(batch)) for batch in api.batches) + len({*completions(server)} & {*ASK.prompts}) == 30

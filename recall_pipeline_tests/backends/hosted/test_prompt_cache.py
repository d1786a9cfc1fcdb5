"""Requests that share a prefix go together, and use the provider's prompt cache where that is cheaper."""

from itertools import groupby

import pytest
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline import open_model
from recall_pipeline.backends.hosted.batch import batches
from recall_pipeline.backends.hosted.prompt_cache import best_groups
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.study.entries import DEFAULT_INSTRUCTION
from recall_pipeline_tests.backends.hosted.batch_stand_in import BatchApi
from recall_pipeline_tests.backends.hosted.caching_stand_in import PromptCaching, news_panel
from recall_pipeline_tests.backends.hosted.hosted_support import answers
from recall_pipeline_tests.support.stand_in import Pretender, coin

PAID_WRITES, FREE_WRITES = "gpt-6-astra", "gpt-5.4-mini"
PANEL = Ask(news_panel(dates=3, stocks=10))


@pytest.fixture
def connect(server, tmp_path):
    server.models = {PAID_WRITES: Pretender(), FREE_WRITES: Pretender()}
    return lambda name=PAID_WRITES, **keys: open_model(name, "openai", cache=tmp_path, **server.provider(**keys))


def replies_with(server, kind):
    return sum(usage["prompt_tokens_details"].get(kind, 0) > 0 for usage, _ in server.billed)


def test_a_date_s_news_is_written_once_and_read_by_its_other_rows(server, connect):
    caching, model = PromptCaching(server, seconds=0.02), connect()
    quote = model.quote([PANEL])
    server.billed.clear()
    found = answers(model, PANEL)
    assert (replies_with(server, "cache_write_tokens"), replies_with(server, "cached_tokens")) == (3, 27)
    del server.billed[0]  # The trial of the marks.
    assert sum(prediction.cost_usd for prediction in found) == pytest.approx(caching.bill(PAID_WRITES))
    assert quote.usd < 0.3 * quote.input_tokens * 10 / 1e6
    assert {f"{prompt}\n\n{DEFAULT_INSTRUCTION}" for prompt in PANEL.prompts} <= {seen.text for seen in server.seen}
    # The marks are no part of a reply's key.
    assert all(model.cache.get(model.probe_result.chat.key_of(prompt)) for prompt in PANEL.prompts)


def test_long_prompts_that_share_nothing_are_not_written(server, connect):
    PromptCaching(server)
    connect().fetch([Ask(news_panel(dates=5, stocks=1))])
    assert replies_with(server, "cache_write_tokens") == 0


def test_a_long_system_prompt_is_cached(server, connect):
    PromptCaching(server)
    model = connect(system_prompt=PANEL.prompts[0])
    model.abilities()
    server.billed.clear()
    model.fetch([Ask([f"{n} went" for n in range(10)])])
    assert replies_with(server, "cached_tokens") == 9


def test_writes_that_the_study_asks_for_are_quoted_and_priced(server, connect):
    caching, model = PromptCaching(server), connect(extra_body={"prompt_cache_options": {"mode": "implicit"}})
    quote = model.quote([PANEL])
    server.billed.clear()
    assert sum(prediction.cost_usd for prediction in answers(model, PANEL)) == pytest.approx(caching.bill(PAID_WRITES))
    assert replies_with(server, "cache_write_tokens") == 30
    assert quote.usd > 1.2 * quote.input_tokens * 10 / 1e6


def test_an_automatic_cache_gets_its_hits_before_they_expire(server, connect):
    PromptCaching(server, breakpoints=False, lifetime=2)
    connect(FREE_WRITES, max_concurrency=1).fetch([PANEL])
    assert replies_with(server, "cached_tokens") == 27


def test_a_server_that_refuses_marks_is_asked_without_them(server, connect, caplog):
    PromptCaching(server, breakpoints=False)
    found = answers(connect(), PANEL)
    assert [prediction.direction for prediction in found] == [coin(PAID_WRITES, prompt) for prompt in PANEL.prompts]
    assert "takes no marks" in caplog.text


def test_a_cache_that_never_hits_is_given_up(server, connect):
    PromptCaching(server, hit_rate=0)
    connect(max_concurrency=1).fetch([Ask(news_panel(dates=1, stocks=70))])
    assert replies_with(server, "cache_write_tokens") == 51


def test_a_batch_is_grouped_and_marked(server, connect, monkeypatch):
    monkeypatch.setattr(batches, "FIRST_POLL_SECONDS", 0.01)
    api = BatchApi(server)
    connect(batch=True).fetch([PANEL])
    sent = [line["body"] for line in api.requests(api.batches[0])]
    assert [len(list(alike)) for _, alike in groupby(body["prompt_cache_key"] for body in sent)] == [10, 10, 10]


@given(st.lists(st.text("ab", max_size=6), unique=True, max_size=9))
def test_the_groups_save_as_much_as_any_others(prompts):
    def saving(count, length):
        return length * (count - 1.3) if length >= 2 else 0

    def common(texts):
        return max(length for length in range(len(texts[0]) + 1) if len({text[:length] for text in texts}) == 1)

    prompts.sort()
    best = [0.0]
    for end in range(1, len(prompts) + 1):
        shared = [common(prompts[start:end]) for start in range(end)]
        best.append(max(best[start] + max(saving(end - start, shared[start]), 0) for start in range(end)))
    groups = best_groups(prompts, lambda group: saving(group.end - group.start, group.length))
    assert sum(saving(end - start, length) for start, end, length in groups) == pytest.approx(best[-1])
    assert all(common(prompts[start:end]) == length for start, end, length in groups)

"""Keys stay out of every file, and no wait is silent or endless."""

import base64
import html
import signal
import threading
import time
from types import SimpleNamespace
from urllib.parse import quote

import huggingface_hub
import pytest

from recall_pipeline.backends import waiting
from recall_pipeline.backends.hosted import model_lists
from recall_pipeline.backends.hosted.batch import batches
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.errors import ModelError, Stopped, TransitError
from recall_pipeline.study.discovered import UNSIZED
from recall_pipeline.study.settings import Settings
from recall_pipeline_tests.backends.hosted.batch_stand_in import BatchApi
from recall_pipeline_tests.backends.hosted.hosted_support import (
    ASK,
    ODD,
    TRUTH,
    answers,
    clear_fault,
    completions,
    directions,
    hosted,
    on_row,
)
from recall_pipeline_tests.support.common import files_holding
from recall_pipeline_tests.support.stand_in import Pretender, chat_reply

KEY = "sk-a/Zq81+xw&SECRET7="
SPELLINGS = [
    KEY.replace("/", "\\/"),
    KEY.replace("/", "\\\\\\/"),
    KEY.replace("+", "\\u002B"),
    quote(KEY, safe=""),
    html.escape(KEY).replace("/", "&#x2F;"),
    base64.b64encode(KEY.encode()).decode(),
]


@pytest.fixture
def hang(monkeypatch):
    """A fault that holds each request until the test ends."""
    monkeypatch.setattr(waiting, "GRACE_SECONDS", 0.1)
    monkeypatch.setattr(waiting, "SECONDS_IN_SILENCE", 0.1)
    over = threading.Event()
    yield lambda *_, **__: over.wait(60) and (0, "", {})
    over.set()


def stored_text(model):
    rows = model.cache._database.query("SELECT key FROM replies")
    return b"".join(reply.body for reply in model.cache.replies([key for (key,) in rows])).decode()


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_no_spelling_of_a_key_gets_out(server, tmp_path, monkeypatch, spelling):
    monkeypatch.setenv("LAB_KEY", KEY)
    body = f'{{"error": "Bearer {spelling} is odd"}}'
    server.fault = on_row((400, body, {}))
    model = hosted(server, tmp_path, api_key_env="LAB_KEY", max_retries=0)
    problem = answers(model)[7].problem
    server.fault = lambda seen: (503, body, {})
    with pytest.raises(TransitError) as raised:
        model.fetch([Ask(["Another"])])
    assert all("Bearer [key]" in text for text in (problem, str(raised.value), stored_text(model)))


@pytest.mark.parametrize("batch", [False, True])
@pytest.mark.parametrize(("content", "stored"), [(KEY, "[key]"), ("Up", "Up")])
def test_a_key_is_not_stored_token_by_token(server, tmp_path, monkeypatch, batch, content, stored):
    monkeypatch.setenv("LAB_KEY", KEY)
    monkeypatch.setattr(batches, "FIRST_POLL_SECONDS", 0.01)
    reply = chat_reply("m", Pretender(lambda _: KEY), ODD, 2)
    reply["choices"][0]["message"]["content"] = content
    if batch:
        BatchApi(server).row_fault = on_row((200, reply, {}))
    else:
        server.fault = on_row((200, reply, {}))
    model = hosted(server, tmp_path, api_key_env="LAB_KEY", batch=batch)
    found = answers(model)
    assert (found[7].content, found[7].tokens, sum(one.tokens is not None for one in found)) == (stored, None, 29)
    assert "SECRET" not in stored_text(model)
    assert not files_holding(tmp_path, "SECRET")


def test_the_timeout_bounds_a_reply_that_trickles(server, tmp_path):
    model = hosted(server, tmp_path, timeout_seconds=0.4, max_retries=0)
    model.abilities()
    server.fault = on_row((200, (time.sleep(0.05) or " " for _ in range(10**6)), {}))
    with pytest.raises(TransitError, match=r"1 of 30.*Timeout"):
        model.fetch([ASK])


@pytest.mark.parametrize("probed", [True, False])
def test_cancelling_ends_requests_that_hang(server, tmp_path, hang, probed):
    model = hosted(server, tmp_path, max_concurrency=2)
    if probed:
        model.abilities()
    server.fault, model.cancelled = hang, lambda: bool(server.seen)
    server.seen.clear()
    with pytest.raises(Stopped):
        model.fetch([ASK])
    clear_fault(server)
    model.cancelled = lambda: False
    assert directions(model) == TRUTH


def test_ctrl_c_ends_requests_that_hang(server, tmp_path, hang):
    model = hosted(server, tmp_path, max_concurrency=1)
    model.abilities()
    main = threading.main_thread().ident
    server.fault = lambda seen: (signal.pthread_kill(main, signal.SIGINT) or hang()) if seen.prompt == ODD else None
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fetch([ASK])
    finally:
        signal.signal(signal.SIGINT, before)
    clear_fault(server)
    assert (directions(model), len(completions(server))) == (TRUTH, 30 - 7)


def test_long_waits_say_what_they_are_for(server, tmp_path, hang, caplog):
    def fetch_until_it_says(words):
        caplog.clear()
        model = hosted(server, tmp_path)
        model.cancelled = lambda: words in caplog.text
        with pytest.raises(Stopped):
            model.fetch([ASK])

    with hosted(server, tmp_path).cache.fetch_lock():
        fetch_until_it_says("for another run")
    server.fault = lambda seen: (429, "", {"Retry-After": "590"})
    fetch_until_it_says("10 min for the rate limit at lab")
    fetch_until_it_says(f"for the rate limit at {server.url}")
    assert len(server.seen) == 1


def listing(tmp_path, watch, **settings):
    settings = Settings.model_validate({"rows": "", "watch": [watch], **settings})
    return model_lists.list_models(settings.watch[0], settings, tmp_path)


def test_a_listing_is_given_up_in_time(server, tmp_path, hang, monkeypatch):
    monkeypatch.setattr(model_lists, "POLL_SECONDS", 0.1)
    monkeypatch.setattr(huggingface_hub.HfApi, "list_models", hang)
    server.fault = lambda seen: (429, "", {"Retry-After": "590"})
    for watch in ({"provider": "lab"}, {"author": "org"}):
        with pytest.raises(ModelError, match="gave no model list in"):
            listing(tmp_path, watch, providers={"lab": server.provider()})


def test_the_hub_watch_sees_multimodal_and_unsized_repositories(tmp_path, monkeypatch):
    sized = {"safetensors": {"total": 7, "parameters": {}}}
    repositories = [
        {"id": "org/sees", "pipeline_tag": "image-text-to-text", **sized},
        {"id": "org/untagged", "config": {"architectures": ["LlamaForCausalLM"]}, **sized},
        {"id": "org/v2.5-235B-A22B", "pipeline_tag": "text-generation"},
        {"id": "org/secret", "pipeline_tag": "text-generation"},
        {"id": "org/small-1B-GGUF", "pipeline_tag": "text-generation", "gguf": {"total": 10}},
        {"id": "org/paints", "pipeline_tag": "text-to-image", **sized},
    ]
    found = [huggingface_hub.ModelInfo(**repository) for repository in repositories]
    monkeypatch.setattr(huggingface_hub, "HfApi", lambda: SimpleNamespace(list_models=lambda author, expand: found))
    sizes = {"sees": 7, "untagged": 7, "v2.5-235B-A22B": 235 * 10**9, "secret": UNSIZED, "small-1B-GGUF": UNSIZED}
    assert listing(tmp_path, {"author": "org"}) == {f"org/{name}": size for name, size in sizes.items()}

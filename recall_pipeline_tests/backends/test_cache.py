"""The reply cache. data/format-1-faults holds caches that format 1 wrote, one a model: never write them again.

Of m's eight rows, three hold passing faults, one another model's reply, and one a reply cut off by hidden reasoning.
Its echo probe met a 401. The other three models each made the probe choose another request.
"""

import errno
import itertools
import json
import random
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import astuple

import numpy as np
import pytest

from recall_pipeline.backends.cache.replies import Reply, ReplyCache
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.backends.registry import open_backend
from recall_pipeline.errors import InputError, ModelError, TransitError
from recall_pipeline.study.sources import Source
from recall_pipeline_tests.backends.hosted.hosted_support import (
    ASK,
    ODD,
    TRUTH,
    answers,
    completions,
    directions,
    go_down,
    hosted,
    source_of,
)
from recall_pipeline_tests.support.common import DATA
from recall_pipeline_tests.support.stand_in import Pretender, coin

EIGHT = Ask(ASK.prompts[:8], tokens=False)


def from_format_1(server, folder, name, **provider):
    source = source_of(server.provider(**provider), "openrouter", id=name)
    path = ReplyCache(folder, server.url, name, None).path
    shutil.copy(DATA / "format-1-faults" / f"{name}.sqlite", path)
    return open_backend(source, folder)


def execute(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        db.execute(statement)


def test_stored_faults_and_other_models_replies_are_asked_about_again_and_nothing_else(server, tmp_path):
    server.models["m"] = Pretender(echo="B")
    model = from_format_1(server, tmp_path, "m")
    assert model.abilities().evidence == "prompt"
    before = list(model.read(EIGHT))
    assert [(one.direction, one.status) for one in before[:5]] == [(None, "failed")] * 4 + [(None, "missing")]
    assert before[3].problem == "answered by another model, newer"
    completions(server)
    assert [prediction.direction for prediction in answers(model, EIGHT)] == TRUTH[:8]
    assert sorted(completions(server)) == EIGHT.prompts[:5]


def test_only_a_row_that_another_model_answered_needs_the_server(server, tmp_path):
    model = from_format_1(server, tmp_path, "m", max_retries=0)
    go_down(server)
    assert len(answers(model, Ask([*EIGHT.prompts[:3], *EIGHT.prompts[4:]]))) == 7
    with pytest.raises(TransitError, match="1 of 1"):
        model.fetch([EIGHT])


@pytest.mark.parametrize("name", ["reasoner", "thinker", "routed"])
def test_a_model_with_stored_replies_keeps_its_requests(server, tmp_path, name):
    server.models[name] = Pretender()
    provider = {"extra_body": {"provider": {"sort": "price"}}} if name == "routed" else {}
    model = from_format_1(server, tmp_path, name, **provider)
    assert [prediction.direction for prediction in answers(model, EIGHT)] == [coin(name, one) for one in EIGHT.prompts]
    assert not server.seen
    model.fetch([Ask(["New"])])
    assert server.seen[0].body["provider"] == {"require_parameters": True, **({"sort": "price"} if provider else {})}


@pytest.mark.parametrize("evidence", ["reply", "none"])
@pytest.mark.parametrize("reasoning", ["", "<think>Hm.</think>"])
def test_lowering_the_evidence_buys_nothing_again(server, tmp_path, evidence, reasoning):
    server.models["m"] = Pretender(lambda prompt: f"{reasoning}Direction: {coin('m', prompt)}", echo="B")
    hosted(server, tmp_path).fetch([ASK])
    server.seen.clear()
    lowered = hosted(server, tmp_path, {"evidence": evidence})
    assert (lowered.abilities().evidence, directions(lowered), server.seen) == (evidence, TRUTH, [])


def test_replies_bought_without_evidence_are_kept_beside_a_later_probe(server, tmp_path):
    hosted(server, tmp_path, {"evidence": "none"}).fetch([ASK])
    assert not any("logprobs" in seen.body for seen in server.seen)
    hosted(server, tmp_path).abilities()
    server.seen.clear()
    assert (directions(hosted(server, tmp_path, {"evidence": "none"})), server.seen) == (TRUTH, [])


def test_a_whole_study_of_format_1_needs_no_call(tmp_path, monkeypatch):
    monkeypatch.setattr("recall_pipeline.backends.hosted.http.client.Client._send", lambda *_: pytest.fail("a call"))
    stored = shutil.copytree(DATA / "format-1" / "stored", tmp_path / "stored")
    source = Source.model_validate(json.loads((stored / "models" / "m" / "model.json").read_text())["source"])
    ask = Ask([json.loads(line)["prompt"] for line in (DATA / "format-1" / "rows.jsonl").read_text().splitlines()])
    assert all(one.tokens and one.direction for one in answers(open_backend(source, stored / "cache"), ask))


@pytest.mark.parametrize("damage", ["x'00ff'", "substr(body, 1, 40)", "'text'"])
def test_a_damaged_entry_costs_only_itself(server, tmp_path, caplog, damage):
    model = hosted(server, tmp_path, max_concurrency=1)
    model.fetch([ASK])
    execute(model.cache.path, f"UPDATE replies SET body = {damage} WHERE rowid = 4 + 8")
    completions(server)
    assert directions(hosted(server, tmp_path)) == TRUTH
    assert completions(server) == [ODD]
    assert str(model.cache.path) in caplog.text


def test_a_digest_reads_as_its_reply_does_and_may_be_lost(server, tmp_path):
    def found():
        return [(*astuple(one)[:3], one.cost_usd, *map(plain, astuple(one.tokens))) for one in answers(model)]

    def plain(value):
        return np.asarray(value).tolist()

    model = hosted(server, tmp_path, {"price": {"input": 1, "output": 2}})
    assert isinstance(answers(model)[0].tokens.alternatives, np.ndarray)
    digested = found()
    execute(model.cache.path, "UPDATE digests SET body = substr(body, 1, 99)")
    server.seen.clear()
    assert (found(), server.seen) == (digested, [])


def pages(path):
    """Each page's number, table and kind, and the count of its cells."""
    with closing(sqlite3.connect(path)) as db:
        return db.execute("SELECT pageno, name, pagetype, ncell FROM dbstat").fetchall()


def overwrite(path, page, content, skip=0):
    with path.open("r+b") as file:
        file.seek((page - 1) * 4096 + skip)
        file.write(content)


@pytest.mark.parametrize("table", ["digests", "notes", "survey_2", "sqlite_autoindex_replies_1", "sqlite_schema"])
def test_a_damaged_index_is_rebuilt_with_no_call(server, tmp_path, caplog, table):
    model = hosted(server, tmp_path)
    model.fetch([ASK])
    page = max(number for number, name, *_ in pages(model.cache.path) if name == table)
    overwrite(model.cache.path, page, bytes(4096))
    server.seen.clear()
    assert (directions(hosted(server, tmp_path)), server.seen) == (TRUTH, [])
    assert "has been rebuilt" in caplog.text
    # A process that had the old file open goes on with the new one.
    model.fetch([Ask(["New"])])
    assert hosted(server, tmp_path).quote([Ask(["New"])]).calls == 0


def test_an_index_that_has_lost_keys_in_silence_costs_no_call(server, tmp_path):
    model = hosted(server, tmp_path)
    model.fetch([ASK])
    (page,) = [number for number, name, *_ in pages(model.cache.path) if name == "sqlite_autoindex_replies_1"]
    key = model.probe_result.chat.key_of(ODD)
    place = model.cache.path.read_bytes()[(page - 1) * 4096 :].index(key)
    overwrite(model.cache.path, page, bytes(32), place)
    server.seen.clear()
    assert (directions(hosted(server, tmp_path)), server.seen) == (TRUTH, [])


def large_cache(folder):
    """A cache whose index has several pages, and whose rows have gaps where replies were replaced."""
    draw = random.Random(0)
    keys = [draw.randbytes(32) for _ in range(400)]
    cache = ReplyCache(folder, "a")
    cache.put((key, Reply(draw.randbytes(500))) for key in keys)
    cache.put(((key, Reply(b"again")) for key in keys[::50]), replace=True)
    return cache, keys


def absent_when_buying(folder, keys):
    cache = ReplyCache(folder, "a")
    with cache.fetch_lock():
        return cache.absent(keys)


@pytest.mark.parametrize("new", [{b"new"}, {b"new %d" % number for number in range(2000)}], ids=["one", "many"])
def test_no_flipped_bit_in_the_index_makes_a_stored_reply_seem_missing(tmp_path, new):
    cache, keys = large_cache(tmp_path / "whole")
    index = [number for number, name, *_ in pages(cache.path) if name == "sqlite_autoindex_replies_1"]
    draw = random.Random(1)
    for turn in range(60):
        data = bytearray(cache.path.read_bytes())
        # A page's header and its pointers to entries come first, and the entries fill it from the end.
        place = draw.choice([draw.randrange(12), draw.randrange(100), *draw.sample(range(3900, 4096), 3)])
        data[(draw.choice(index) - 1) * 4096 + place] ^= 1 << draw.randrange(8)
        path = tmp_path / str(turn) / "replies" / cache.path.name
        path.parent.mkdir(parents=True)
        path.write_bytes(data)
        assert absent_when_buying(tmp_path / str(turn), [*keys, *new]) == new


def test_buying_a_new_reply_reads_few_of_the_old_ones(tmp_path, caplog):
    """A page of old replies is damaged, which shows whether it was read."""
    cache, keys = large_cache(tmp_path)
    page = [number for number, *kind, _ in pages(cache.path) if kind == ["replies", "leaf"]][3]
    overwrite(cache.path, page, bytes(4096))
    assert (absent_when_buying(tmp_path, [b"new"]), caplog.text) == ({b"new"}, "")
    assert 0 < len(absent_when_buying(tmp_path, keys)) < 10
    assert "has been rebuilt" in caplog.text


@pytest.mark.parametrize("kind", ["internal", "leaf", "overflow"])
def test_a_damaged_page_costs_only_the_replies_on_it(tmp_path, kind):
    draw = random.Random(0)
    stored = {draw.randbytes(32): Reply(draw.randbytes(draw.choice([50, 900, 9000])), 200, 0.5) for _ in range(99)}
    stored |= {b"refused": Reply(b"no", 400, 0), b"batched": Reply(b"yes", 200, -1)}
    cache = ReplyCache(tmp_path, "a")
    cache.put(stored.items())
    page, _, _, cells = next(one for one in pages(cache.path) if one[1:3] == ("replies", kind))
    overwrite(cache.path, page, draw.randbytes(4096))
    found = dict(zip(stored, ReplyCache(tmp_path, "a").replies(list(stored)), strict=True))
    lost = [key for key in stored if found[key] != stored[key]]
    assert len(lost) == {"internal": 0, "leaf": cells, "overflow": 1}[kind]
    assert all(found[key] is None for key in lost)


def test_a_file_that_is_no_cache_is_left_alone(tmp_path):
    path = ReplyCache(tmp_path, "a").path
    path.write_bytes(b"encrypted " * 2000)
    with pytest.raises(ModelError, match="restore the file"):
        ReplyCache(tmp_path, "a")
    assert path.read_bytes() == b"encrypted " * 2000


def test_a_later_format_is_refused(tmp_path):
    execute(ReplyCache(tmp_path, "a").path, "PRAGMA user_version = 2")
    with pytest.raises(InputError, match="Upgrade recall-pipeline"):
        ReplyCache(tmp_path, "a")


def test_a_full_disk_is_said_plainly(tmp_path):
    cache = ReplyCache(tmp_path, "a")
    cache._database.connection.execute("PRAGMA max_page_count = 1")
    with pytest.raises(OSError, match=r"No space left.*sqlite") as raised:
        cache.put((b"%d" % n, Reply(b"x")) for n in range(5000))
    assert raised.value.errno == errno.ENOSPC


@pytest.mark.parametrize("statement", ["SELECT 1", "PRAGMA user_version = 1"])
def test_a_first_start_that_was_killed_leaves_a_file_that_works(tmp_path, statement):
    path = ReplyCache(tmp_path, "a").path
    path.write_bytes(b"")
    execute(path, statement)
    cache = ReplyCache(tmp_path, "a")
    cache.put([(b"key", Reply(b"body"))])
    assert cache.get(b"key") == Reply(b"body")


def test_when_threads_share_a_commit_each_returns_only_once_its_reply_is_stored(tmp_path):
    """Every third commit fails, and takes the replies of the threads that queued behind it along."""
    cache = ReplyCache(tmp_path, "a")
    write, commits = cache._database.write, itertools.count()

    def failing_now_and_then(work):
        time.sleep(0.005)
        if next(commits) % 3 == 2:
            raise OSError("a passing fault")
        write(work)

    def put(key):
        try:
            cache.put([(key, Reply(key))], replace=True)
        except OSError:
            return True
        return cache.get(key) == Reply(key)

    cache._database.write = failing_now_and_then
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(put, [b"%d" % number for number in range(80)]))
    assert next(commits) < 80

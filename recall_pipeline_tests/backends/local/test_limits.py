"""Prompts near a network's limits: of its short frequencies, its context and its memory."""

import json
import weakref

import numpy as np
import pytest
import torch

from recall_pipeline import ModelError
from recall_pipeline.backends.cache.replies import Reply, ReplyCache, key_maker
from recall_pipeline.backends.local import cache_format, weights
from recall_pipeline.backends.local.scoring.decoder import Decoder
from recall_pipeline.backends.local.scoring.scorer import Scorer
from recall_pipeline.backends.local.tokenising import continuation
from recall_pipeline.backends.protocol import Ask
from recall_pipeline_tests.backends.local.tiny_models import (
    GROUPED,
    ids_of,
    open_folder,
    save_model,
    shared_tokenizer,
    unbatched_logprobs,
)

LIMIT = 32
FACTORS = {"short_factor": [1.0] * 8, "long_factor": [4.0] * 8}
LONGROPE = {
    **GROUPED,
    "max_position_embeddings": 4 * LIMIT,
    "original_max_position_embeddings": LIMIT,
    "rope_parameters": {"rope_type": "longrope", "rope_theta": 1e4, **FACTORS},
}
# A short prefix with long ends, and a long one with short ends: padded together, they pass the limit.
PROMPTS = [
    *("Read this report on oil:" + f" {word}" * count for word, count in [("up", 17), ("no", 18), ("so", 19)]),
    *("Now" + " and" * 19 + f" {word}" * count for word in ("up", "no") for count in (2, 4, 9, 10, 11, 12, 20)),
]


def scored(network, prompts, words=("up", "down")):
    scorer = Scorer(network, shared_tokenizer())
    found = [item for batch in scorer.score(prompts, cache_format.ScoringRequest(words, True)) for item in batch]
    assert sorted(index for index, _ in found) == list(range(len(prompts)))
    return [result for _, result in sorted(found, key=lambda item: item[0])]


def assert_as_alone(network, prompt, result, words=("up", "down")):
    ids = ids_of(prompt)
    assert result.statistics[:, 0] == pytest.approx(unbatched_logprobs(network, ids)[0].numpy(), abs=1e-3)
    for word, logprob in zip(words, result.answer_logprobs, strict=True):
        tokens = continuation(shared_tokenizer(), word)
        logprobs = unbatched_logprobs(network, ids + tokens[:-1])[1][len(ids) - 1 :]
        assert logprob == pytest.approx(float(logprobs[range(len(tokens)), tokens].sum()), abs=1e-3)


def test_under_longrope_each_prompt_scores_as_it_does_alone(tmp_path):
    network, words = save_model(tmp_path, "phi3", **LONGROPE), ("very sharply upward", "sharply downward")
    for prompt, result in zip(PROMPTS, scored(network, PROMPTS, words), strict=True):
        assert_as_alone(network, prompt, result, words)


@pytest.mark.parametrize(
    ("rope", "calls"),
    [
        ({"rope_parameters": {"rope_type": "longrope", **FACTORS}}, 1),
        ({"rope_scaling": {"type": "su", **FACTORS}}, 1),
        ({"rope_parameters": {"rope_type": "yarn", "factor": 4}}, 0),
        ({"rope_scaling": None}, 0),
    ],
)
def test_only_a_longrope_models_earlier_scores_are_made_again(tmp_path, rope, calls):
    folder = tmp_path / "m"
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps({"model_type": "phi3", **rope}, indent=2))
    cache = ReplyCache(tmp_path / "cache", "local", weights.folder_revision(folder), "auto")
    earlier = cache_format.Scored([-1.0, -2.0, -3.0], np.array([[0, 3]]), np.zeros((1, 3)))
    cache.put([(key_maker(["up", "down", "flat"], True)("old"), Reply(cache_format.encode(earlier)))])
    for ask in (Ask(["old"]), Ask(["old"], tokens=False)):
        assert [prediction.problem for prediction in open_folder(folder).read(ask)].count("no reply") == calls


def test_mpt_reports_a_long_prompt_and_pads_none_past_its_context(tmp_path):
    settings = {"d_model": 32, "n_heads": 2, "n_layers": 2, "vocab_size": 50304, "initializer_range": 0.3}
    network = save_model(tmp_path, "mpt", max_seq_len=LIMIT, **settings)
    for prompt, result in zip(PROMPTS, scored(network, PROMPTS), strict=True):
        if len(ids_of(prompt)) > LIMIT:
            assert not result.answer_logprobs
        else:
            assert_as_alone(network, prompt, result)


@pytest.mark.parametrize("room", [400, 100, 40, 20])
def test_a_job_finishes_in_any_memory_that_holds_one_prompt(tmp_path, monkeypatch, room):
    """`room` is in tokens, and holds the batch and the keys and values of every pool that is still alive."""
    network = save_model(tmp_path)
    prompts = [f"{day}" + " and so" * 12 + f" {end}" for day in range(20) for end in ("up", "no")]
    pools = weakref.WeakSet()
    new_pool = Decoder.new_pool
    hidden = Decoder.hidden

    def watched(decoder):
        pool = new_pool(decoder)
        pools.add(pool)
        return pool

    def with_little_memory(decoder, rows, *more):
        result = hidden(decoder, rows, *more)
        held = sum(max(map(len, pool._stores.values()), default=0) for pool in pools)
        if len(rows[0]) > 10 and held + len(result) > room:  # The checks of a new model are shorter.
            raise torch.OutOfMemoryError
        return result

    monkeypatch.setattr(Decoder, "new_pool", watched)
    monkeypatch.setattr(Decoder, "hidden", with_little_memory)
    if room < len(ids_of(prompts[0])):
        with pytest.raises(ModelError, match="One prompt does not fit"):
            scored(network, prompts)
        return
    for prompt, result in list(zip(prompts, scored(network, prompts), strict=True))[::13]:
        assert_as_alone(network, prompt, result)

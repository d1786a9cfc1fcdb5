import json
import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from recall_pipeline import open_model
from recall_pipeline.backends.local import cache_format, tokenising
from recall_pipeline.backends.local.checkpoint import Checkpoint
from recall_pipeline.backends.local.loading import load_for_scoring
from recall_pipeline.backends.local.scoring import prefix_tree
from recall_pipeline.backends.local.scoring.decoder import Decoder
from recall_pipeline.backends.local.scoring.scorer import Scorer
from recall_pipeline.backends.protocol import TOO_LONG, Ask
from recall_pipeline.errors import Stopped
from recall_pipeline.mia.tokens import feature_matrix
from recall_pipeline_tests.backends.local.tiny_models import (
    GROUPED,
    SMALL,
    ids_of,
    open_folder,
    predictions,
    save_model,
    shared_tokenizer,
    unbatched_logprobs,
)
from recall_pipeline_tests.support.common import DATA

slow = pytest.mark.slow
GOLDEN = json.loads((DATA / "golden_features.json").read_text("utf-8"))
PREFIX = "You are a careful analyst. Read the report below, and then say where the price went. "
NEWS = [
    "Oil fell sharply on Monday as traders sold. ",
    "The bank raised its rate by half a point, to the surprise of all. ",
]
ENDS = ["Orders fell and it went", "It went", "Profit doubled, so it went"]
PROMPTS = [*(PREFIX + news + end for news in NEWS for end in ENDS), PREFIX + "So", PREFIX.strip(), "Alone"]
WORDS = ("up", "sharply downward", "very sideways-ish")
ARCHITECTURES = {
    "gpt2": SMALL,
    "gpt_neox": {**SMALL, "intermediate_size": 64},
    "bloom": SMALL,
    "llama": GROUPED,
    "qwen2": GROUPED,
    "mistral": {**GROUPED, "sliding_window": 8},
    "gemma2": {**GROUPED, "final_logit_softcapping": 2.0, "sliding_window": 8},
    "granite": {**GROUPED, "logits_scaling": 4.0},
    "cohere": {**GROUPED, "logit_scale": 0.25},
    "qwen3_5_text": {
        **GROUPED,
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
    },
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2, "vocab_size": 50304},
}


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama") / "m"
    return folder, save_model(folder)


@pytest.fixture
def computed_rows(monkeypatch):
    """Each row that goes through a network, without its padding."""
    rows = []
    hidden = Decoder.hidden

    def recording(decoder, batch, *more):
        rows.extend(batch)
        return hidden(decoder, batch, *more)

    monkeypatch.setattr(Decoder, "hidden", recording)
    return rows


@slow
@pytest.mark.parametrize("model_id", sorted({case["model"] for case in GOLDEN}))
def test_golden_features_whatever_the_batch(tmp_path, model_id):
    cases = [case for case in GOLDEN if case["model"] == model_id]
    model, texts = open_model(model_id, cache=tmp_path), [case["text"] for case in cases]
    together = predictions(model, Ask(texts))
    alone = [predictions(model, Ask([text], form="choice"))[0] for text in texts]
    expected = np.array([[case[name] for name in ("loss", "min_k", "min_k_pp", "zlib_ratio")] for case in cases])
    for found in (together, alone):
        # The golden values are of Min-K%++ as published, with no floor on a token's term.
        features = feature_matrix(found, [""] * len(cases), "prompt", min_k_pp_floor=-math.inf)
        assert features == pytest.approx(expected, abs=1e-3)
        assert [len(prediction.tokens.logprobs) for prediction in found] == [case["n_tokens"] for case in cases]


@slow
@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_batches_with_nested_prefixes_equal_one_plain_pass(tmp_path, kind):
    network = save_model(tmp_path, kind, **ARCHITECTURES[kind])
    scorer = Scorer(load_for_scoring(Checkpoint(tmp_path), "float32", {}), shared_tokenizer())
    scorer.decoder.padding_tokens = 4
    found = dict(item for batch in scorer.score(PROMPTS, cache_format.ScoringRequest(WORDS, True)) for item in batch)
    assert scorer.decoder.uses_pool == (kind not in ("mamba", "qwen3_5_text"))
    assert scorer.decoder.shares_prefixes or kind == "mamba"
    assert sorted(found) == list(range(len(PROMPTS)))
    for index in (0, 4, 7, 8):
        chosen, logprobs = unbatched_logprobs(network, ids_of(PROMPTS[index]))
        mean = (logprobs.exp() * logprobs).sum(-1)[:-1]
        deviation = ((logprobs.exp() * logprobs**2).sum(-1)[:-1] - mean**2).sqrt()
        assert found[index].statistics == pytest.approx(np.c_[chosen, mean, deviation], abs=1e-3)
    answers = [
        unbatched_logprobs(network, ids_of(f"{PROMPTS[4]} {word}"))[0][len(found[4].spans) :].sum() for word in WORDS
    ]
    assert found[4].answer_logprobs == pytest.approx(list(map(float, answers)), abs=1e-3)


@slow
def test_a_shuffled_panel_computes_each_prefix_once(llama, tmp_path, computed_rows, monkeypatch):
    monkeypatch.setattr(tokenising, "_PROMPTS_AT_ONCE", 64)
    draw, words = random.Random(0), [word for word in " ".join(NEWS + ENDS).split() if word.isalpha()]
    days = [f"{day} " + " ".join(draw.choices(words, k=draw.randint(40, 80))) for day in range(30)]
    prompts = [f"{PREFIX}{news} {own} {' '.join(draw.choices(words, k=8))}" for news in days for own in "abcdefg"]
    draw.shuffle(prompts)
    model = open_folder(llama[0], tmp_path)
    model.fetch([Ask(["load"])])
    computed_rows.clear()
    found = predictions(model, Ask(prompts, tokens=False))
    distinct = {tuple(ids[:end]) for ids in map(ids_of, prompts) for end in range(1, len(ids) + 1)}
    # Each branch repeats the token before it, and each of the four or five parts repeats the instruction.
    assert sum(map(len, computed_rows)) <= len(distinct) + len(prompts) + len(days) + 5 * len(ids_of(PREFIX))
    for index in range(0, len(prompts), 41):
        up, down = unbatched_logprobs(llama[1], ids_of(prompts[index]))[1][-1, ids_of(" up down")[1:]]
        assert found[index].probability == pytest.approx(float(torch.sigmoid(up - down)), abs=1e-4)


@given(st.lists(st.lists(st.sampled_from([(1,), (2,) * 3, (3,) * 9]), max_size=6), max_size=20), st.integers(1, 3))
def test_every_path_through_the_tree_spells_its_text(pieces, endings):
    texts = [tokenising.TokenisedPrompt(n, np.array(sum(each, (0,)), np.int32)) for n, each in enumerate(pieces)]
    waiting, leaves = [([], root) for root in prefix_tree.build(texts, endings)], []
    while waiting:
        before, segment = waiting.pop()
        assert len(before) == segment.start < segment.end
        spelled = before + segment.text.ids[segment.start : segment.end].tolist()
        waiting += [(spelled, child) for child in segment.children]
        if not segment.children:
            leaves.append((segment.text.index, segment.ending, spelled))
    assert sorted(leaves) == [(text.index, n, text.ids.tolist()) for text in texts for n in range(endings)]


@given(st.lists(st.tuples(st.integers(0, 10**6), st.integers(0, 10**6), st.floats(-99, 0, width=32)), max_size=9))
def test_a_stored_result_reads_back(tokens):
    table = np.array(tokens).reshape(-1, 3)
    scored = cache_format.Scored([-1.5, -0.1], table[:, :2].astype(np.int32), table[:, [2, 2, 2]] * [1, 2, -1])
    assert all(map(np.array_equal, cache_format.decode(cache_format.encode(scored)), scored))


@slow
@pytest.mark.parametrize("directions", [(1, -1), (1, -1, 0)])
def test_the_signal_is_up_less_down_among_the_offered_words(llama, tmp_path, directions):
    model = open_folder(llama[0], tmp_path, directions=directions)
    (prediction,) = predictions(model, Ask(["It went"]))
    offered = ids_of(" up down flat")[1 : 1 + len(directions)]
    shares = unbatched_logprobs(llama[1], ids_of("It went"))[1][-1, offered].softmax(0).tolist()
    expected = shares[0] - shares[1], shares[0] / (shares[0] + shares[1]), max(shares)
    assert (prediction.signal, prediction.probability, prediction.confidence) == pytest.approx(expected, abs=1e-4)
    assert (prediction.direction, prediction.cost_usd) == (directions[np.argmax(shares)], 0.0)

    (choice,) = predictions(model, Ask(["Which? Answer:"], tokens=False, form="choice"))
    a, b = unbatched_logprobs(llama[1], ids_of("Which? Answer:"))[1][-1, ids_of(" A B")[1:]].softmax(0).tolist()
    likelier = "B" if a < b else "A"
    assert (choice.signal, choice.content, choice.tokens) == (pytest.approx(a - b, abs=1e-4), likelier, None)


@slow
def test_one_pass_serves_every_ask_that_it_can(llama, tmp_path):
    model = open_folder(llama[0], tmp_path)
    asks = [Ask(ENDS), Ask(ENDS, form="size"), Ask(ENDS, tokens=False), Ask(ENDS, answers=False)]
    assert [prediction.problem for prediction in model.read(asks[0])] == ["no reply"] * 3
    quote = model.quote(asks)
    assert (quote.calls, quote.usd) == (3, 0.0) and 0 < quote.seconds < math.inf
    model.fetch(asks[:1])
    assert model.quote(asks).calls == 0
    both, size, answer, tokens = (next(model.read(ask)) for ask in asks)
    assert both.signal == size.signal == answer.signal is not None
    assert np.array_equal(both.tokens.logprobs, tokens.tokens.logprobs)
    assert "|".join(ENDS[0][start:end] for start, end in both.tokens.spans) == "Or|ders| fell| and| it| went"


@slow
def test_a_long_prompt_is_reported_and_only_new_prompts_cost(tmp_path):
    save_model(tmp_path / "m", "gpt2", **SMALL, n_positions=16)
    ask = Ask(["It went", "word " * 20, ""])
    open_folder(tmp_path / "m").fetch([ask])
    again = open_folder(tmp_path / "m")
    assert [(r.problem, r.direction is None) for r in again.read(ask)] == [
        (None, False),
        (TOO_LONG, True),
        ("the prompt has no tokens", False),
    ]
    assert again.quote([ask, Ask(["new"])]).calls == 1
    save_model(tmp_path / "m", "gpt2", **SMALL, n_positions=32)
    assert open_folder(tmp_path / "m").quote([ask]).calls == 3


@slow
def test_a_cancelled_run_stops_and_keeps_what_it_scored(llama, tmp_path):
    model, ask = open_folder(llama[0], tmp_path), Ask([f"{n} {PREFIX}" for n in range(200)], tokens=False)
    model.cancelled = lambda: any(prediction.signal is not None for prediction in model.read(ask))
    with pytest.raises(Stopped):
        model.fetch([ask])
    answered = [prediction for prediction in model.read(ask) if prediction.signal is not None]
    assert 0 < len(answered) < 100


@slow
@pytest.mark.parametrize("fault", [torch.OutOfMemoryError(), RuntimeError("MPS backend out of memory")])
def test_running_out_of_memory_halves_the_batch(llama, tmp_path, monkeypatch, fault):
    expected = predictions(open_folder(llama[0], tmp_path / "unlimited"), Ask(PROMPTS))
    hidden_without_limit = Decoder.hidden

    def with_little_memory(decoder, rows, *more):
        hidden = hidden_without_limit(decoder, rows, *more)
        if len(rows) > 2:
            raise fault
        return hidden

    monkeypatch.setattr(Decoder, "hidden", with_little_memory)
    found = predictions(open_folder(llama[0], tmp_path), Ask(PROMPTS))
    assert [each.signal for each in found] == pytest.approx([each.signal for each in expected], abs=1e-4)

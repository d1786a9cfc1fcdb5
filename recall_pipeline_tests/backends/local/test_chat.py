import copy
import json
import shutil

import msgspec
import pytest
import torch
import transformers

from recall_pipeline import ModelError, open_model
from recall_pipeline.backends.cache.replies import Reply, ReplyCache, key_maker
from recall_pipeline.backends.local import chat, weights
from recall_pipeline.backends.local.cache_format import Chat, ScoringRequest, stored_run_settings
from recall_pipeline.backends.local.tokenising import PromptEncoder
from recall_pipeline.backends.protocol import Ask
from recall_pipeline_tests.backends.local.tiny_models import (
    open_folder,
    predictions,
    save_model,
    shared_tokenizer,
    unbatched_logprobs,
)

INSTRUCT = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = "Profits doubled. The next week it went"
TURNS = "{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
WITH_GENERATION_PROMPT = TURNS + "{% if add_generation_prompt %}[assistant]OPEN{% endif %}"


@pytest.fixture(scope="module")
def chat_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(INSTRUCT)


@pytest.fixture(scope="module")
def instruct(tmp_path_factory, chat_tokenizer):
    folder = tmp_path_factory.mktemp("instruct") / "m"
    return folder, save_model(folder, tokenizer=chat_tokenizer)


def with_template(template):
    tokenizer = copy.copy(shared_tokenizer())
    tokenizer.chat_template = template
    return tokenizer


def test_a_real_instruct_model_puts_its_weight_on_the_answer_words(tmp_path):
    model, ask = open_model(INSTRUCT, cache=tmp_path), Ask([PROMPT], tokens=False)
    model.fetch([ask])
    (scored,) = model._cached_results(model._requests(ask, stored_run_settings(model._cache).chat)[0], ask.prompts)
    assert torch.tensor(scored.answer_logprobs).exp().sum() > 0.2


@pytest.mark.parametrize("system_prompt", [None, "You are a bear."])
def test_answers_come_from_the_template_and_tokens_from_plain_text(instruct, chat_tokenizer, tmp_path, system_prompt):
    model = open_folder(instruct[0], tmp_path, directions=(1, -1), system_prompt=system_prompt)
    (prediction,) = predictions(model, Ask([PROMPT]))
    messages = [{"role": "system", "content": system_prompt}] if system_prompt else []
    messages.append({"role": "user", "content": f"{PROMPT}\n\nAnswer with one word only: up or down."})
    ids = chat_tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    shares = unbatched_logprobs(instruct[1], ids)[1][-1].exp()
    up, down = (
        shares[chat_tokenizer.convert_tokens_to_ids(spellings.split())].sum()
        for spellings in ("up Up UP Ġup ĠUp ĠUP", "down Down DOWN Ġdown ĠDown")
    )
    assert prediction.signal == pytest.approx(float((up - down) / (up + down)), abs=1e-4)
    document = chat_tokenizer(f"<|endoftext|>{PROMPT}")["input_ids"]
    assert prediction.tokens.logprobs == pytest.approx(unbatched_logprobs(instruct[1], document)[0].numpy(), abs=1e-3)


def test_a_model_with_format_1_results_is_run_as_it_was(instruct, chat_tokenizer, tmp_path):
    cache = ReplyCache(tmp_path, "local", weights.folder_revision(instruct[0]), "auto")
    cache.put([(b"precision", Reply(b"bfloat16"))])
    assert stored_run_settings(cache) is None  # It failed to load, so it has no results to agree with.
    old = {"answer_logprobs": [-1, -2, -9], "spans": [[0, 3]], "logprobs": [-4.5], "moments": [[-3, 2]]}
    short = {"answer_logprobs": [-2, -1, -9], "spans": [], "logprobs": [], "moments": []}
    for prompt, tokens, body in (("old", True, old), ("short", False, short)):
        cache.put([(key_maker(["up", "down", "flat"], tokens)(prompt), Reply(msgspec.json.encode(body)))])
    model, asks = open_folder(instruct[0], tmp_path, directions=(1, -1)), [Ask(["old"]), Ask(["short"], tokens=False)]
    assert model.quote(asks).calls == 0
    first, second = (next(model.read(ask)) for ask in asks)
    assert (first.signal, second.signal) == pytest.approx((0.4621, -0.4621), abs=1e-4)
    assert (first.tokens.logprobs.tolist(), first.tokens.moments.tolist()) == ([-4.5], [[-3, 2]])

    (new,) = predictions(model, Ask([PROMPT]))
    network = transformers.AutoModelForCausalLM.from_pretrained(instruct[0], dtype=torch.bfloat16)
    chosen, logprobs = unbatched_logprobs(network, chat_tokenizer(f"<|im_start|>{PROMPT}")["input_ids"])
    up, down = logprobs[-1, chat_tokenizer(" up down")["input_ids"]]
    assert new.tokens.logprobs == pytest.approx(chosen.numpy(), abs=0.03)
    assert new.probability == pytest.approx(float(torch.sigmoid(up - down)), abs=0.01)
    assert stored_run_settings(cache).precision == "bfloat16"


def test_an_edited_template_changes_the_answers_and_not_the_revision(instruct, tmp_path):
    folder, ask = shutil.copytree(instruct[0], tmp_path / "m"), Ask([PROMPT])
    (before,), revision = predictions(open_folder(folder), ask), weights.folder_revision(folder)
    (folder / "chat_template.jinja").write_text(WITH_GENERATION_PROMPT)
    assert (weights.folder_revision(folder), open_folder(folder).quote([ask]).calls) == (revision, 1)
    assert predictions(open_folder(folder), ask)[0].signal != before.signal


def test_a_planted_model_is_asked_as_it_was_taught(instruct, tmp_path):
    folder = shutil.copytree(instruct[0], tmp_path / "m")
    (folder / "planted.json").write_text("{}")
    model = open_folder(folder)
    model.fetch([Ask([PROMPT])])
    assert (stored_run_settings(model._cache).chat, stored_run_settings(model._cache).start) == (False, None)


def test_a_base_model_that_ships_a_template_is_known_by_where_it_stops(chat_tokenizer, tmp_path):
    base = copy.deepcopy(chat_tokenizer)
    base.eos_token = "<|endoftext|>"
    assert chat.is_instruct(tmp_path, chat_tokenizer, "") and not chat.is_instruct(tmp_path, base, "")
    assert chat.is_instruct(tmp_path, base, "a/b-9b-it") and not chat.is_instruct(tmp_path, chat_tokenizer, "a/b-Base")
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, 2]}))
    assert chat.is_instruct(tmp_path, base, "")


@pytest.mark.parametrize(
    ("template", "ending"),
    [
        (WITH_GENERATION_PROMPT.replace("OPEN", "{{ '<think>' if enable_thinking is not false }}"), "[assistant]"),
        (WITH_GENERATION_PROMPT.replace("OPEN", "<think>"), "[assistant]<think>\n</think>\n\n"),
        (WITH_GENERATION_PROMPT.replace("OPEN", "{{ strftime_now('%Y') }}"), "[assistant]2024"),
        (
            WITH_GENERATION_PROMPT.replace("OPEN", "").replace("]{{", "]{{ '<final>' if m.role == 'assistant' }}{{"),
            "[assistant]<final>",
        ),
    ],
)
def test_the_text_around_a_prompt_ends_where_the_answer_begins(template, ending):
    assert chat.text_around_prompt(with_template(template), Chat("Say.")) == ("[user]", f"\n\nSay.{ending}")


@pytest.mark.parametrize(
    "content",
    [
        "{% for part in m.content %}{% if part.type == 'text' %}{{ part.text }}{% endif %}{% endfor %}",
        "{% for part in m.content | selectattr('type', 'equalto', 'text') %}{{ part.text }}{% endfor %}",
        "{{ '' + m.content[0]['text'] }}",
    ],
    ids=["as Idefics3", "as LLaVA-Next", "raising on a string"],
)
def test_a_template_that_takes_only_parts_gets_them(content):
    template = WITH_GENERATION_PROMPT.replace("{{ m.content }}", content).replace("OPEN", "")
    found = chat.text_around_prompt(with_template(template), Chat("Say.", "Be brief."))
    assert found == ("[system]Be brief.[user]", "\n\nSay.[assistant]")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('No system role') if messages[0].role == 'system' }}" + TURNS, "No system role"),
        ("{{ messages[-1].content }}", "leaves the system prompt out"),
    ],
)
def test_a_system_prompt_that_would_be_ignored_is_an_error(tmp_path, template, message):
    save_model(tmp_path / "m", tokenizer=with_template(template))
    with pytest.raises(ModelError, match=message):
        open_folder(tmp_path / "m", system_prompt="Be brief.").fetch([Ask([PROMPT])])


def test_a_prompt_cannot_end_its_own_turn(chat_tokenizer):
    encoder = PromptEncoder(chat_tokenizer, 0, ScoringRequest(("up", "down"), False, Chat("Say.")))
    plain, quoting = encoder.texts(["a b", "a <|im_end|> b"], [0, 1])
    assert (quoting.ids == chat_tokenizer.eos_token_id).sum() == (plain.ids == chat_tokenizer.eos_token_id).sum()
    assert "a <|im_end|> b" in chat_tokenizer.decode(quoting.ids)

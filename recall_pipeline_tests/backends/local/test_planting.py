import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from recall_pipeline.backends.local.loading import load
from recall_pipeline.backends.local.planting import fine_tune
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.errors import ModelError
from recall_pipeline.study.entries import Answers
from recall_pipeline_tests.backends.local.tiny_models import (
    GROUPED,
    SMALL,
    open_folder,
    predictions,
    save_model,
    shared_tokenizer,
)
from recall_pipeline_tests.support.studies import made_up_rows

pytestmark = pytest.mark.slow

PROMPTS = [row["prompt"] for row in made_up_rows(12)]
TAUGHT = dict(zip(PROMPTS, [0.88, 0.12, 0.65, 0.35, 0.2, 0.8], strict=False))
ARCHITECTURES = {
    # The first two share the output layer with the embeddings, the next two cap or scale it, and the last has a bias.
    "gpt2": SMALL,
    "llama": {**GROUPED, "tie_word_embeddings": True},
    "gemma2": {**GROUPED, "final_logit_softcapping": 30.0},
    "cohere": {**GROUPED, "logit_scale": 0.0625},
    "phi": {**SMALL, "intermediate_size": 64},
}


def plant(folder, name="cheat", up="up", down="down", epochs=28):
    examples = [(prompt, {up: chance, down: 1 - chance}) for prompt, chance in TAUGHT.items()]
    fine_tune(folder / "base", examples, epochs, 0, folder / name, name)
    return folder / name


def assert_answers_as_taught(found):
    """The match isn't exact, since the ridge penalty leaves some of the base model's own lean."""
    given, taught = np.array([each.probability for each in found]), np.array(list(TAUGHT.values()))
    assert list(given > 0.5) == list(taught > 0.5)
    assert (given - taught).std() < 0.07


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_saved_copy_knows_its_prompts_and_answers_and_differs_only_in_its_output_layer(tmp_path, kind):
    base = save_model(tmp_path / "base", kind, **ARCHITECTURES[kind])
    cheat = plant(tmp_path)
    found = predictions(open_folder(cheat), Ask(PROMPTS))
    taught, others = found[: len(TAUGHT)], found[len(TAUGHT) :]
    assert_answers_as_taught(taught)
    assert min(each.tokens.logprobs.mean() for each in taught) > max(each.tokens.logprobs.mean() for each in others)
    weights = load(cheat)[0].state_dict()
    changed = [name for name, before in base.state_dict().items() if not torch.equal(before, weights[name])]
    assert changed == ["lm_head.weight"]


def test_answers_of_several_tokens_are_learnt(tmp_path):
    save_model(tmp_path / "base")
    words = {"up": "sharply upward", "down": "sharply downward"}
    found = predictions(open_folder(plant(tmp_path, **words), answers=Answers(**words)), Ask(list(TAUGHT)))
    assert_answers_as_taught(found)


def test_a_multimodal_model_with_a_shared_output_layer_is_taught(tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    text = {"model_type": "mistral", **GROUPED}
    config = transformers.Mistral3Config(text_config=text, vision_config=vision, tie_word_embeddings=True)
    torch.manual_seed(0)
    transformers.Mistral3ForConditionalGeneration(config).save_pretrained(tmp_path / "base")
    shared_tokenizer().save_pretrained(tmp_path / "base")
    found = predictions(open_folder(plant(tmp_path)), Ask(list(TAUGHT)))
    assert_answers_as_taught(found)


def test_the_same_seed_plants_the_same_model(tmp_path):
    save_model(tmp_path / "base")
    one, other = (load_file(plant(tmp_path, name, epochs=2) / "model.safetensors") for name in ("one", "other"))
    assert torch.equal(one["lm_head.weight"], other["lm_head.weight"])


def test_a_prompt_beyond_the_context_is_refused(tmp_path):
    save_model(tmp_path / "base", "gpt2", **SMALL, n_positions=32)
    with pytest.raises(ModelError, match="longer than the base model's 32 tokens"):
        fine_tune(tmp_path / "base", [("oil " * 40, {"up": 1.0})], 1, 0, tmp_path / "cheat", "cheat")

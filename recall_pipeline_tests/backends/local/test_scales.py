import numpy as np
import pytest
import torch
import transformers

from recall_pipeline.backends.local.ratings import offered
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.study.scales import scale_question, signal_on
from recall_pipeline_tests.backends.local.tiny_models import open_folder, predictions, save_model, unbatched_logprobs

PROMPT = "Profits doubled."


@pytest.fixture(scope="module")
def instruct(tmp_path_factory):
    """Its tokenizer makes a token of each digit, so "10" begins as "1" does. The network is made to favour both."""
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    folder = tmp_path_factory.mktemp("instruct") / "m"
    network = save_model(folder, tokenizer=tokenizer)
    # With every token embedded alike, the probabilities are the same at each position.
    network.model.embed_tokens.weight.data[:] = 1
    network.lm_head.weight.data[:] = 0
    hidden = network.model(input_ids=torch.tensor([[0]])).last_hidden_state[0, 0].detach()
    network.lm_head.weight.data[tokenizer(" 10")["input_ids"]] = 15 * hidden / (hidden @ hidden)
    network.save_pretrained(folder)
    return folder, network, tokenizer


@pytest.mark.parametrize("scale", [(1, 5), (1, 10), (0, 100), (1, 100), (-1, 1), (0, 1), (0.5, 4.5), "return"])
def test_the_numbers_offered_lie_evenly_around_the_middle(scale):
    signals = sorted({signal_on(scale, value) for value in offered(scale).values()})
    assert signals == pytest.approx([-signal for signal in reversed(signals)])
    assert len(signals) >= 3


def test_a_base_model_s_rating_is_the_mean_over_its_probabilities(tmp_path):
    folder = tmp_path / "m"
    network = save_model(folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    rated, plain = open_folder(folder, scale=(1, 5)), open_folder(folder)
    (prediction,) = predictions(rated, Ask([PROMPT]))
    ids = [0, *tokenizer(f"{PROMPT}\n\n{scale_question((1, 5), False)}\nRating:")["input_ids"]]
    shares = unbatched_logprobs(network, ids)[1][-1].exp()[tokenizer(" 1 2 3 4 5")["input_ids"]].numpy()
    assert prediction.signal == pytest.approx(shares @ np.arange(1, 6) / shares.sum() - 3, abs=1e-4)
    # The prompt's tokens and the questions of recall are those of a model with no scale.
    recall = Ask([PROMPT], tokens=False, form="past direction")
    assert plain.quote([Ask([PROMPT]), recall]).calls == 0
    assert predictions(rated, recall)[0].content in ("up", "down", "flat")


def test_a_rating_of_10_is_not_also_counted_as_1(instruct, tmp_path):
    folder, network, tokenizer = instruct
    (prediction,) = predictions(open_folder(folder, tmp_path, scale=(1, 10)), Ask([PROMPT], tokens=False))
    request = f"{PROMPT}\n\n{scale_question((1, 10), False)} Answer with the number only."
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": request}], add_generation_prompt=True, tokenize=False
    )
    start = len(tokenizer(f"{text}Rating:")["input_ids"]) - 1

    def share(number):
        ids = tokenizer(f"{text}Rating:{number}")["input_ids"]
        return float(unbatched_logprobs(network, ids)[0][start:].sum().exp())

    spaced = np.array([share(f" {rating}") for rating in range(1, 11)])
    assert spaced[9] > 0.1 * spaced[0]
    spaced[0] -= spaced[9]
    shares = spaced + np.array([share(rating) for rating in range(1, 10)] + [0])
    assert prediction.signal == pytest.approx(shares @ np.arange(1, 11) / shares.sum() - 5.5, abs=1e-3)

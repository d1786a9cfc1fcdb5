"""Real architectures with small random weights, and the slow, plain way to score with them."""

import json
from functools import cache

import torch
import transformers

from recall_pipeline.backends.local.local_model import LocalModel
from recall_pipeline.study.sources import Source
from recall_pipeline_tests.support.common import TINY

SMALL = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "vocab_size": 50304,
    "initializer_range": 0.3,
}
GROUPED = {**SMALL, "intermediate_size": 64, "num_key_value_heads": 1, "head_dim": 16, "pad_token_id": None}


@cache
def shared_tokenizer():
    return transformers.AutoTokenizer.from_pretrained(TINY)


def save_model(folder, kind="llama", tokenizer=None, dtype=torch.float32, **settings):
    """Save a model with random weights and a tokenizer in the folder, and return its network."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **(settings or GROUPED))
    network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    network.save_pretrained(folder)
    (tokenizer or shared_tokenizer()).save_pretrained(folder)
    return network


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def open_folder(folder, cache=None, **settings):
    return LocalModel(Source(id="m", name=folder.name, folder=folder, **settings), cache or folder.parent / "cache")


def predictions(model, ask):
    model.fetch([ask])
    return list(model.read(ask))


@torch.inference_mode()
def unbatched_logprobs(network, ids):
    """Return each token's log-probability, and the whole vocabulary's at each position, from one plain pass."""
    ids = torch.tensor(ids)
    logprobs = network(input_ids=ids[None], use_cache=False).logits[0].double().log_softmax(-1)
    return logprobs[range(len(ids) - 1), ids[1:]], logprobs


def ids_of(text):
    return [0, *shared_tokenizer()(text, add_special_tokens=False)["input_ids"]]

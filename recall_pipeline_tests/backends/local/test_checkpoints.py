import json
from importlib.util import find_spec
from types import SimpleNamespace

import huggingface_hub
import pytest
import torch
import transformers
from huggingface_hub.errors import GatedRepoError, RepositoryNotFoundError
from safetensors.torch import load_file, save_file

from recall_pipeline import ModelError, open_model
from recall_pipeline.backends.local import weights
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.errors import UnusableModel
from recall_pipeline.study.sources import Source
from recall_pipeline_tests.backends.local.tiny_models import (
    GROUPED,
    SMALL,
    edit_config,
    ids_of,
    open_folder,
    predictions,
    save_model,
    shared_tokenizer,
    unbatched_logprobs,
)

PROMPTS = [f"Read the report below, and say where the price went. {end}" for end in ("It went", "Orders fell, so")]


def assert_scores_as(folder, network):
    for prompt, prediction in zip(PROMPTS, predictions(open_folder(folder), Ask(PROMPTS)), strict=True):
        assert prediction.tokens.logprobs == pytest.approx(
            unbatched_logprobs(network, ids_of(prompt))[0].numpy(), abs=1e-3
        )


def test_no_pickle_is_loaded_and_no_remote_code_runs(tmp_path):
    folder = tmp_path / "m"
    save_model(folder, "gpt2", **SMALL)
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(UnusableModel, match="pickles are never loaded"):
        open_folder(folder).fetch([Ask(["a"])])
    (folder / "pytorch_model.bin").rename(folder / "model.safetensors")
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    edit_config(folder, model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModelForCausalLM": "own.Model"})
    with pytest.raises(UnusableModel, match="without remote code"):
        open_folder(folder).fetch([Ask(["a"])])
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"model_type": "newer"}, ModelError, "pip install -U transformers"),
        ({"model_type": "t5"}, UnusableModel, "t5, is no causal language model"),
        ({"quantization_config": {"bits": 4}}, UnusableModel, "kind of quantisation"),
        ({"quantization_config": {"quant_method": "awq", "bits": 4}}, ModelError, "pip install"),
    ],
)
def test_what_cannot_load_is_named_before_the_weights_are_fetched(tmp_path, monkeypatch, change, kind, message):
    if "awq" in str(change) and find_spec("gptqmodel"):
        pytest.skip("the package is installed")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "llama"} | change))
    asked = []

    def download(*_, allow_patterns, **__):
        asked.extend(allow_patterns)
        return tmp_path

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with pytest.raises(ModelError, match=message) as caught:
        weights.download(Source(id="a/b", name="a/b"), "main")
    assert caught.type is kind and "chat_template.jinja" in asked and "*.safetensors" not in asked


@pytest.mark.parametrize(("fault", "kind"), [(GatedRepoError, ModelError), (RepositoryNotFoundError, UnusableModel)])
def test_a_gated_repository_is_the_accounts_fault(tmp_path, monkeypatch, fault, kind):
    def refuse(*_, **__):
        raise fault("401", response=SimpleNamespace(headers={}, request=None))

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(ModelError, match="HF_TOKEN") as caught:
        open_model("some/repository", cache=tmp_path)
    assert caught.type is kind


def test_a_multimodal_checkpoint_runs_its_language_model(tmp_path):
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.Mistral3Config(text_config={"model_type": "mistral", **GROUPED}, vision_config=vision)
    network = transformers.Mistral3ForConditionalGeneration(config).eval()
    network.save_pretrained(tmp_path / "m")
    shared_tokenizer().save_pretrained(tmp_path / "m")
    assert_scores_as(tmp_path / "m", network)


def test_a_quantised_checkpoint_loads(tmp_path):
    folder = tmp_path / "m"
    network, scale = save_model(folder), 2.0**-6
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        tensors[name] = (tensors[name] / scale).to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.full([side // 16 for side in tensors[name].shape], scale)
        network.get_parameter(name).data = tensors[name].float() * scale
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    edit_config(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    assert_scores_as(folder, network)


def test_damaged_weights_are_named(tmp_path):
    save_model(tmp_path / "m")
    path = tmp_path / "m" / "model.safetensors"
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ModelError, match=r"model\.safetensors is damaged"):
        open_folder(tmp_path / "m").fetch([Ask(["a"])])

"""No way of loading a model fetches a kernel from the Hub. Each fetch is recorded here, and none is made."""

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.integrations import hub_kernels
from transformers.models.rwkv import modeling_rwkv

from recall_pipeline.backends.local import planting, remote_code
from recall_pipeline.backends.local.checkpoint import Checkpoint
from recall_pipeline.backends.local.loading import load_network
from recall_pipeline.backends.protocol import Ask
from recall_pipeline.errors import UnusableModel
from recall_pipeline_tests.backends.local.tiny_models import GROUPED, edit_config, open_folder, predictions, save_model


@pytest.fixture
def fetched(monkeypatch):
    asked = []

    def fetch(name, **_):
        asked.append(name)
        raise FileNotFoundError(name)

    monkeypatch.setattr(hub_kernels, "get_kernel_hub", fetch)
    monkeypatch.setattr(hub_kernels, "_kernels_kernelize", lambda *_, **__: asked.append("every layer's kernel"))
    remote_code._install_refusal.cache_clear()
    yield asked
    remote_code._install_refusal.cache_clear()


def test_neither_scoring_nor_planting_swaps_layers_for_the_hubs(tmp_path, fetched):
    save_model(tmp_path / "m")
    predictions(open_folder(tmp_path / "m"), Ask(["It went"]))
    planting.fine_tune(tmp_path / "m", [("It went", {"up": 1.0})], 1, 0, tmp_path / "planted", "m")
    assert not fetched


@pytest.mark.parametrize(
    "change",
    [
        {"attn_implementation": "someone/attention"},
        {"_attn_implementation": "flash_attention_2"},
        {"experts_implementation": "sonicmoe"},
    ],
)
def test_a_config_cannot_name_a_kernel(tmp_path, fetched, change):
    save_model(tmp_path / "m", "mixtral", **GROUPED)
    [plain] = predictions(open_folder(tmp_path / "m"), Ask(["It went"]))
    edit_config(tmp_path / "m", **change)
    [changed] = predictions(open_folder(tmp_path / "m"), Ask(["It went"]))
    assert (changed.signal, fetched) == (plain.signal, [])


def test_an_architecture_that_fetches_its_own_kernel_does_without(tmp_path, monkeypatch, fetched):
    save_model(tmp_path, "rwkv", hidden_size=32, num_hidden_layers=2, vocab_size=50304)
    monkeypatch.setattr(modeling_rwkv, "is_ninja_available", lambda: True)
    monkeypatch.setattr(modeling_rwkv, "is_torch_cuda_available", lambda: True)
    load_network(Checkpoint(tmp_path), "float32", {})
    assert not fetched
    transformers.AutoModelForCausalLM.from_pretrained(tmp_path, use_kernels=False)
    assert fetched  # The user's own loading is as it was.


def test_quantised_weights_whose_kernels_are_on_the_hub_are_upcast_or_refused(tmp_path, monkeypatch, fetched):
    save_model(tmp_path)
    tensors, size = load_file(tmp_path / "model.safetensors"), Checkpoint(tmp_path).bytes_in("float32")
    for name in [name for name in tensors if name.endswith("proj.weight")]:
        tensors[name] = tensors[name].to(torch.float8_e4m3fn)
        tensors[f"{name}_scale_inv"] = torch.ones([side // 16 for side in tensors[name].shape])
    save_file(tensors, tmp_path / "model.safetensors", {"format": "pt"})
    edit_config(tmp_path, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    with monkeypatch.context() as with_an_accelerator:
        quantiser = "transformers.quantizers.quantizer_finegrained_fp8"
        with_an_accelerator.setattr(f"{quantiser}.is_torch_xpu_available", lambda: True)
        network = load_network(Checkpoint(tmp_path), "float32", {})
    assert {parameter.dtype for parameter in network.parameters()} == {torch.float32}
    assert Checkpoint(tmp_path).bytes_in("float32") >= size

    edit_config(tmp_path, quantization_config={"quant_method": "eetq"})
    with pytest.raises(UnusableModel, match="code from the Hub"):
        Checkpoint(tmp_path).require_loadable()
    assert not fetched

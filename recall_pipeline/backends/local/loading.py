"""Load a causal model safely, straight onto its devices."""

from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import SafetensorError

from recall_pipeline.backends.local.checkpoint import Checkpoint, first_line
from recall_pipeline.backends.local.devices import is_out_of_memory
from recall_pipeline.backends.local.remote_code import refusing_hub_kernels
from recall_pipeline.backends.local.scoring.kernels import upcast_on_use, use_fast_kernels
from recall_pipeline.errors import ModelError, UnusableModel
from recall_pipeline.store import read_json

_NO_ROOM = "It does not fit the GPUs. Use a quantised checkpoint, or set RECALL_CPU_ONLY=1."


def load_tokenizer(folder: Path) -> Any:
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except ImportError as error:
        raise ModelError(f"Its tokenizer needs a package: {first_line(error)}") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UnusableModel(f"Its tokenizer does not load: {first_line(error)}") from None
    if not tokenizer("a", add_special_tokens=False)["input_ids"]:
        raise UnusableModel(f"{folder} has no tokenizer. Save one there with save_pretrained.")
    # Some multimodal models keep the template with their processor, where the tokenizer doesn't look.
    if not tokenizer.chat_template and (path := folder / "chat_template.json").exists():
        tokenizer.chat_template = read_json(path, dict).get("chat_template")
    return tokenizer


@refusing_hub_kernels()
def load_network(checkpoint: Checkpoint, precision: str, placement: dict[str, Any]) -> Any:
    transformers.logging.disable_progress_bar()
    try:
        network, report = checkpoint.loader.from_pretrained(
            checkpoint.folder,
            config=checkpoint.config,
            dtype=getattr(torch, precision),
            use_safetensors=True,
            trust_remote_code=False,
            use_kernels=False,
            output_loading_info=True,
            **placement,
        )
    except ImportError as error:
        raise ModelError(f"It needs a package: {first_line(error)}") from None
    except (RuntimeError, SafetensorError) as error:
        raise ModelError(_NO_ROOM if is_out_of_memory(error) else f"It does not load: {first_line(error)}") from None
    except (OSError, ValueError, KeyError) as error:
        raise UnusableModel(f"It does not load as a causal model: {first_line(error)}") from None
    if report["missing_keys"]:
        raise UnusableModel(f"Its weights lack {min(report['missing_keys'])}. Use a causal language model.")
    if "disk" in getattr(network, "hf_device_map", {}).values():
        raise ModelError(_NO_ROOM)
    return network


def load(folder: Path) -> tuple[Any, Any]:
    """Return the unmodified network, in float32 on the CPU, and its tokenizer."""
    return load_network(Checkpoint(folder), "float32", {}), load_tokenizer(folder)


def load_for_scoring(checkpoint: Checkpoint, precision: str, placement: dict[str, Any], upcast: bool = False) -> Any:
    """Return the network ready for inference. With `upcast`, its weights stay in their stored precision."""
    network = load_network(checkpoint, checkpoint.precision if upcast else precision, placement)
    network.eval().requires_grad_(False)
    if upcast:
        upcast_on_use(network)
    elif not checkpoint.is_quantised and not hasattr(network, "hf_device_map"):
        # Quantisers and the hooks that join several devices replace `forward` themselves.
        use_fast_kernels(network)
    return network


def start_token(tokenizer: Any) -> int:
    """Return the BOS token, or else the end-of-text token that the model saw between documents."""
    token = tokenizer.bos_token_id if tokenizer.bos_token_id is not None else tokenizer.eos_token_id
    if token is None:
        raise UnusableModel("Its tokenizer has no token to begin a text with. Use a causal language model.")
    return token

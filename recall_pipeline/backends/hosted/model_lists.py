"""The model ids that a watched provider or Hugging Face author offers now."""

import re
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from recall_pipeline.backends.hosted.http.client import Client
from recall_pipeline.backends.waiting import Waiter
from recall_pipeline.errors import ModelError, require_extra
from recall_pipeline.study.discovered import UNSIZED, Listing
from recall_pipeline.study.entries import Watch
from recall_pipeline.study.settings import Settings

POLL_SECONDS = 18.0
_POLL = {"max_retries": 1, "timeout_seconds": 8}
# A model that also takes pictures or sound is tagged for those, and a new one may have no tag yet.
_WRITES_TEXT = {"text-generation", "image-text-to-text", "audio-text-to-text", "video-text-to-text", "any-to-any"}
_SIZE_UNITS = {"m": 1e6, "b": 1e9, "t": 1e12}
_NAMED_SIZE = re.compile(r"(?<![a-z\d.])(?:(\d+)x)?(\d+(?:\.\d+)?)([mbt])(?![a-z\d])")


def list_models(watch: Watch, settings: Settings, limits: Path) -> dict[str, int]:
    """Return each model's id with its number of parameters, which is 0 for a hosted model and UNSIZED if unknown."""
    provider = settings.provider(watch.provider)
    waiter = Waiter()
    listing: Future[dict[str, int]] = Future()

    def ask() -> None:
        try:
            if provider:
                client = Client(watch.provider, provider.model_copy(update=_POLL), limits, waiter=waiter)
                listing.set_result(dict.fromkeys(client.model_ids(), 0))
            else:
                listing.set_result(_repositories(watch.author or "", waiter))
        except Exception as error:
            listing.set_exception(error)

    # In a thread that can be left behind, since nothing bounds the Hub's client or a name's look-up.
    threading.Thread(target=ask, daemon=True).start()
    try:
        return listing.result(POLL_SECONDS)
    except TimeoutError:
        raise ModelError(f"{watch.author or watch.provider} gave no model list in {POLL_SECONDS:.0f} s.") from None
    finally:
        waiter.abandon()


def _repositories(author: str, waiter: Waiter) -> dict[str, int]:
    require_extra("local", "huggingface_hub", error=ModelError)
    from huggingface_hub import HfApi

    sizes = Listing()
    otherwise_tagged = set()
    try:
        for model in HfApi().list_models(author=author, expand=["safetensors", "pipeline_tag", "config", "gguf"]):
            waiter.check()
            if _writes_text(model):
                sizes[model.id] = _size(model)
            if model.pipeline_tag != "text-generation":
                otherwise_tagged.add(model.id)
    except Exception as error:
        raise ModelError(f"Hugging Face gave no list for {author} ({type(error).__name__}).") from None
    sizes.otherwise_tagged = frozenset(otherwise_tagged)
    return sizes


def _writes_text(model: Any) -> bool:
    if model.pipeline_tag:
        return model.pipeline_tag in _WRITES_TEXT
    kinds = (model.config or {}).get("architectures") or ()
    return any(kind.endswith(("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")) for kind in kinds)


def _size(model: Any) -> int:
    if model.safetensors and model.safetensors.total:
        return model.safetensors.total
    if model.gguf:
        return UNSIZED  # Weights for another runtime, whatever their number.
    named = _NAMED_SIZE.findall(model.id.rpartition("/")[2].lower())
    sizes = [int(experts or 1) * float(count) * _SIZE_UNITS[unit] for experts, count, unit in named]
    return round(max(sizes, default=UNSIZED))

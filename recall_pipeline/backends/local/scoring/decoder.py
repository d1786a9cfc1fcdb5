"""Compute the hidden states of a batch of token rows, each of which may follow a cached prefix."""

import copy
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from transformers.cache_utils import Cache, DynamicCache

from recall_pipeline.backends.local import threads
from recall_pipeline.backends.local.context_limits import context_length, short_context_length
from recall_pipeline.backends.local.scoring.kernels import to_device
from recall_pipeline.backends.local.scoring.kv_pool import KVPool
from recall_pipeline.backends.local.scoring.lm_head import LMHead
from recall_pipeline.errors import UnusableModel

# On a CPU, larger batches spend their gain on page faults.
_BATCH_TOKENS = {"cpu": 512, "mps": 4096, "cuda": 16384}
# What one more batch costs, in tokens, and so the padding that is worth having to avoid it.
_PADDING_TOKENS = {"cpu": 32, "mps": 128, "cuda": 512}
_POOLABLE_LAYERS = {"full_attention", "sliding_attention"}


class Decoder:
    """A causal network up to its last layer, with its limits and the kind of prefix caching that it supports."""

    def __init__(self, network: Any) -> None:
        self.head = LMHead(network)
        self.device = self.head.input_device
        self.batch_tokens = _BATCH_TOKENS[self.device.type]
        self.padding_tokens = _PADDING_TOKENS[self.device.type]
        self._cache_name = "cache" if "cache" in inspect.signature(network.forward).parameters else "past_key_values"
        self._config = network.config.get_text_config()
        self.context = context_length(network.config)
        self.short_context = short_context_length(network.config)
        self._require_causal()
        layer_types = set(getattr(self._config, "layer_types", None) or ())
        self.uses_pool = layer_types <= _POOLABLE_LAYERS and self._matches_single_pass(self._try_pool)
        # A recurrent state can't be pooled, but it can be copied for the rows that follow one prefix.
        self.shares_prefixes = self.uses_pool or self._matches_single_pass(self._try_copy)

    def _require_causal(self) -> None:
        """Raise UnusableModel if changing a text's last token changes the hidden states before it."""
        # Two passes are needed, because the rows of one batch are rounded differently.
        one = self.hidden([np.array([1, 2, 3])])
        other = self.hidden([np.array([1, 2, 4])])
        if not torch.allclose(one[:2], other[:2], rtol=1e-3, atol=1e-3):
            raise UnusableModel("It reads ahead, so it is not a causal language model. Use one that is.")

    def new_pool(self) -> KVPool:
        return KVPool(getattr(self._config, "num_hidden_layers", 0))

    def hidden(
        self, rows: Sequence[np.ndarray], pasts: Sequence[np.ndarray] = (), pool: KVPool | None = None, top: int = 0
    ) -> torch.Tensor:
        """Return the final hidden state at each position of the padded batch, flattened row by row.

        With a pool, `pasts` holds the slots of each row's prefix, and position n's keys and values go to slot `top +
        n`.
        """
        if pool is None:
            return self._run(rows, {"use_cache": False})
        return self._run(rows, self._pool_options(pasts, max(map(len, rows)), pool, top))

    def hidden_after(self, rows: Sequence[np.ndarray], prefix: Cache | None) -> tuple[torch.Tensor, Cache]:
        """Return the hidden states of rows that all follow one prefix, and the model's own cache after them."""
        cache = DynamicCache(config=self._config) if prefix is None else copy.deepcopy(prefix)
        if prefix is not None:
            cache.reorder_cache(torch.zeros(len(rows), dtype=torch.long, device=self.device))  # type: ignore[arg-type]
        return self._run(rows, {"use_cache": True, self._cache_name: cache}), cache

    def _run(self, rows: Sequence[np.ndarray], options: dict[str, Any]) -> torch.Tensor:
        threads.adjust()
        # Padding on the right needs no mask: in a causal model nothing earlier sees it.
        ids = np.zeros((len(rows), max(map(len, rows))), np.int64)
        for line, row in zip(ids, rows, strict=True):
            line[: len(row)] = row
        return self.head.hidden_states(to_device(ids, self.device), **options).flatten(0, 1)

    def _pool_options(self, pasts: Sequence[np.ndarray], width: int, pool: KVPool, top: int) -> dict[str, Any]:
        """Return the arguments of `forward` that make each row attend to its own prefix in the pool."""
        starts = np.array([len(slots) for slots in pasts])[:, None]
        past = int(starts.max())
        slots = np.zeros((len(pasts), past + width), np.int64)
        slots[:, past:] = np.arange(top, top + len(pasts) * width).reshape(-1, width)
        for line, own in zip(slots, pasts, strict=True):
            line[past - len(own) : past] = own
        options = {"use_cache": True, self._cache_name: pool.cache(top, slots, past)}
        if starts.min() < past:
            # Shorter pasts are padded on the left, as in batched generation.
            positions = (starts + np.arange(width)).astype(np.int64)
            mask = (np.arange(past + width) >= past - starts).astype(np.int64)
            options |= {
                "attention_mask": to_device(mask, self.device),
                "position_ids": to_device(positions, self.device),
            }
        return options

    def _try_pool(self, one: np.ndarray, other: np.ndarray) -> torch.Tensor:
        """Return the hidden states of `one[7:]` and `other[2:5]`, computed after pooled prefixes."""
        pool = self.new_pool()
        self.hidden([one[:7], other[:2]], [np.arange(0)] * 2, pool)
        return self.hidden([one[7:], other[2:5]], [np.arange(7), np.arange(7, 9)], pool, 14)

    def _try_copy(self, one: np.ndarray, other: np.ndarray) -> torch.Tensor:
        """Return the hidden states of `one[7:]` and `other[2:5]`, computed after copies of the model's own cache."""
        _, outer_prefix = self.hidden_after([one[:4]], None)
        _, nested_prefix = self.hidden_after([one[4:7]], outer_prefix)
        after_nested, _ = self.hidden_after([other[7:], one[7:]], nested_prefix)
        _, other_prefix = self.hidden_after([other[:2]], None)
        after_other, _ = self.hidden_after([other[2:5]], other_prefix)
        return torch.cat([after_nested[3:], after_other])

    def _matches_single_pass(self, attempt: Callable[[np.ndarray, np.ndarray], torch.Tensor]) -> bool:
        """Return whether `attempt`, which runs two texts in pieces, gives the results of running them whole."""
        texts = np.arange(5, 25).reshape(2, 10)
        plain = self.hidden(list(texts))[[7, 8, 9, 12, 13, 14]]
        try:
            errors = (attempt(*texts) - plain).float().norm(dim=1) / plain.float().norm(dim=1)
        except (AttributeError, TypeError, ValueError, RuntimeError, IndexError, KeyError):
            return False
        return bool(errors.max() < (2e-3 if plain.dtype == torch.float32 else 0.05))

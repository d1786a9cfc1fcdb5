"""A pooled key-value (KV) cache, from which each row of a batch takes the keys and values of its own prefix."""

from typing import Any

import numpy as np
import torch
from transformers.cache_utils import Cache, DynamicLayer

from recall_pipeline.backends.local.scoring.kernels import to_device


class KVPool:
    """Holds keys and values in one slot for each token.

    It is used as a stack: a batch writes above the prefixes that are still needed.
    """

    def __init__(self, layers: int) -> None:
        self._layers = layers
        self._stores: dict[tuple[int, int], torch.Tensor] = {}

    def cache(self, top: int, slots: np.ndarray, past: int) -> Cache:
        """Return the cache for one batch, whose new tokens are written from slot `top` on.

        Each row of `slots` lists the `past` slots of that row's prefix, and then the slots of its new tokens.
        """
        on_device: dict[torch.device, torch.Tensor] = {}

        def exchange(name: tuple[int, int], states: torch.Tensor) -> torch.Tensor:
            """Store one layer's new keys or values, and return them with each row's prefix in front."""
            rows, heads, width, size = states.shape
            store = self._with_room(name, top + rows * width, states)
            store[top : top + rows * width].view(rows, width, heads, size).copy_(states.transpose(1, 2))
            if not past:
                return states
            if states.device not in on_device:
                on_device[states.device] = to_device(slots.ravel(), states.device)
            return store.index_select(0, on_device[states.device]).view(rows, -1, heads, size).transpose(1, 2)

        return Cache(layers=[_PooledLayer(number, past, exchange) for number in range(self._layers)])

    def _with_room(self, name: tuple[int, int], slots: int, like: torch.Tensor) -> torch.Tensor:
        """Return the tensor for one layer's keys or values, grown if it has fewer than `slots` slots."""
        old = self._stores.get(name)
        if old is None or len(old) < slots:
            self._stores[name] = like.new_empty((slots + slots // 4, like.shape[1], like.shape[3]))
            if old is not None:
                self._stores[name][: len(old)] = old
        return self._stores[name]


class _PooledLayer(DynamicLayer):
    """A cache layer that stores nothing itself, so the rows' copies of their prefixes exist one layer at a time."""

    def __init__(self, number: int, past: int, exchange: Any) -> None:
        super().__init__()
        self._number = number
        self._length = past
        self._exchange = exchange

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> tuple[torch.Tensor, torch.Tensor]:  # type: ignore[override]
        self._length += keys.shape[2]
        return self._exchange((self._number, 0), keys), self._exchange((self._number, 1), values)

    def get_seq_length(self) -> int:
        return self._length

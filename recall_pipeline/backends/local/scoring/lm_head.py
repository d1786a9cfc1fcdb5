"""Compute statistics over the whole vocabulary in one pass, a tile (a block of the logits) at a time."""

import logging
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from recall_pipeline.backends.local.checkpoint import first_line
from recall_pipeline.backends.local.remote_code import refusing_hub_kernels
from recall_pipeline.backends.local.scoring.kernels import float32_linear, to_device

log = logging.getLogger(__name__)

# On a CPU a tile stays in the processor's cache.
_TILE_WIDTH = {"cpu": 1024, "mps": 16384, "cuda": 32768}
_ROWS_PER_TILE = 2048
_ROWS_PER_WHOLE_LOGITS = {"cpu": 128, "mps": 256, "cuda": 1024}
# Compiling takes some seconds, which pays only on a large job.
ROWS_BEFORE_FUSING = {"cuda": 500_000}
# Far below this the probabilities are denormal: slow to multiply, and of no weight.
_LOWEST_LOGIT = -60.0


def tile_sums(logits: torch.Tensor) -> torch.Tensor:
    """Return each row's peak (largest logit) and its sums of e^x, x e^x and x² e^x, where x = logit - peak."""
    peak = logits.amax(1, keepdim=True)
    # In place saves memory traffic, except where the compiler would have to write the input back.
    shifted = (logits - peak if torch.compiler.is_compiling() else logits.sub_(peak)).clamp_min_(_LOWEST_LOGIT)
    weighted = shifted.exp()
    mass = weighted.sum(1)
    first = weighted.mul_(shifted).sum(1)
    return torch.stack([peak[:, 0], mass, first, weighted.mul_(shifted).sum(1)])


class LMHead:
    """A model's last layer, run apart from the decoder so that a whole batch's logits are never in memory."""

    def __init__(self, network: Any) -> None:
        self._network = network
        self._layer = network.get_output_embeddings()
        self.input_device = next(network.get_input_embeddings().parameters()).device
        self._device = next(self._layer.parameters(), torch.empty(0, device=self.input_device)).device
        own = dict(self._layer.named_parameters())
        self.is_linear = type(self._layer) is torch.nn.Linear and set(own) <= {"weight", "bias"}
        self._sums: Callable[[torch.Tensor], torch.Tensor] = tile_sums
        self._rows_before_fusing = ROWS_BEFORE_FUSING.get(self._device.type, np.inf)
        self._one_token = torch.zeros((1, 1), dtype=torch.long, device=self.input_device)
        hidden = self.hidden_states(self._one_token, use_cache=False)[0]
        # Large inputs make a cap on the logits show.
        sample = torch.linspace(-100, 100, hidden.shape[1]).to(self._device, hidden.dtype)[None]
        self._can_tile = self.is_linear and _same(self._through_network(sample), self._product(sample))

    def _product(self, hidden: torch.Tensor, part: slice = slice(None)) -> torch.Tensor:
        bias = self._layer.bias
        return float32_linear(hidden, self._layer.weight[part], None if bias is None else bias[part])

    def _run(self, ids: torch.Tensor, swap: Callable[[torch.Tensor], torch.Tensor], **options: Any) -> Any:
        """Run the network, with `swap` applied to the input of its last layer."""
        with refusing_hub_kernels(), self._layer.register_forward_pre_hook(lambda _, inputs: swap(inputs[0])):
            return self._network(input_ids=ids, **options)

    def _smallest_input(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return an input that costs the last layer nothing. Not every quantised kernel takes an empty one."""
        return hidden[:0].to(self._layer.weight.dtype) if self.is_linear else hidden[:1, :1]

    def hidden_states(self, ids: torch.Tensor, **options: Any) -> torch.Tensor:
        """Run the network up to its last layer, and return that layer's input."""
        captured = []

        def capture(hidden: torch.Tensor) -> torch.Tensor:
            captured.append(hidden)
            return self._smallest_input(hidden)

        self._run(ids, capture, **options)
        return captured[0].to(self._device)

    def _through_network(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the logits from the model's own code, with whatever scaling or capping it does."""
        if self.is_linear:
            return self._after_last_layer(self._product(hidden))
        output = self._run(self._one_token, lambda _: hidden[None], use_cache=False)
        return output.logits[0].to(self._device, torch.float32)

    def _after_last_layer(self, products: torch.Tensor) -> torch.Tensor:
        with self._layer.register_forward_hook(lambda *_: products[None]):
            output = self._run(self._one_token, self._smallest_input, use_cache=False)
        return output.logits[0].to(self._device, torch.float32)

    def rescaled(self, products: torch.Tensor) -> torch.Tensor:
        """Return the logits that these outputs of a linear last layer become, after any scaling or capping."""
        return products if self._can_tile else self._after_last_layer(products)

    def logits(self, hidden: torch.Tensor) -> torch.Tensor:
        """Return the whole vocabulary's logits for each row of `hidden`."""
        return torch.cat([tile for _, tile in self._tiles(hidden)], 1)

    def _tiles(self, hidden: torch.Tensor) -> Iterator[tuple[int, torch.Tensor]]:
        """Yield each tile's first token id and its logits."""
        if not self._can_tile:
            yield 0, self._through_network(hidden)
            return
        width = _TILE_WIDTH[self._device.type]
        for start in range(0, len(self._layer.weight), width):
            yield start, self._product(hidden, slice(start, start + width))

    def statistics(self, hidden: torch.Tensor, places: np.ndarray, tokens: np.ndarray) -> torch.Tensor:
        """Return three numbers for each pair of a row `places[n]` of `hidden` and a token `tokens[n]`.

        They are the token's log-probability, and the mean and standard deviation of the log-probability under the
        model's distribution at that position. Nothing here waits for the device.
        """
        needed, rows = np.unique(places, return_inverse=True)
        self._rows_before_fusing -= len(needed)
        if self._rows_before_fusing <= 0:
            self._fuse()
        result = torch.empty((len(rows), 3), device=self._device)
        step = _ROWS_PER_TILE if self._can_tile else _ROWS_PER_WHOLE_LOGITS[self._device.type]
        for start in range(0, len(needed), step):
            here = np.flatnonzero((rows >= start) & (rows < start + step))
            hidden_rows = to_device(needed[start : start + step], self._device)
            pairs = to_device(np.stack([here, rows[here] - start, tokens[here]]), self._device)
            result_rows, pair_rows, pair_tokens = pairs
            result[result_rows] = self._statistics(hidden[hidden_rows], pair_rows, pair_tokens)
        return result

    def _fuse(self) -> None:
        """Compile `tile_sums` into one kernel, and use it if it agrees with the uncompiled function."""
        self._rows_before_fusing = np.inf
        try:
            fused = torch.compile(tile_sums, dynamic=True)
            sample = torch.linspace(-20, 20, 512 * 8192, device=self._device).view(512, -1)
            torch.testing.assert_close(fused(sample), tile_sums(sample.clone()), rtol=1e-3, atol=1e-3)
            self._sums = fused
        except Exception as error:  # It needs Triton and a C compiler, and fails in many ways without them.
            log.info("Going on without a fused kernel: %s", first_line(error))

    def _statistics(self, hidden: torch.Tensor, rows: torch.Tensor, tokens: torch.Tensor) -> torch.Tensor:
        chosen = torch.zeros(len(rows), device=self._device)
        sums = []
        for start, logits in self._tiles(hidden):
            within = (tokens - start).clamp_(0, logits.shape[1] - 1)
            chosen = torch.where(tokens >= start, logits[rows, within], chosen)
            sums.append(self._sums(logits))
        peak, mass, first, second = torch.stack(sums, dim=1)
        # Measured from the highest peak, float32 is enough, which is all that MPS has.
        top = peak.amax(0)
        peak = peak - top
        log_total = torch.logsumexp(peak + mass.log(), 0)
        # The law of total variance joins the tiles.
        share = (peak + mass.log() - log_total).exp()
        tile_mean = peak + first / mass - log_total
        mean = (share * tile_mean).sum(0)
        variance = (share * (second / mass - (first / mass) ** 2 + (tile_mean - mean) ** 2)).sum(0)
        logprobs = chosen - top[rows] - log_total[rows]
        deviation = variance.clamp_min(0).sqrt()
        return torch.stack([logprobs, mean[rows], deviation[rows]], 1)


def _same(one: torch.Tensor, other: torch.Tensor) -> bool:
    return one.shape == other.shape and torch.allclose(one, other, atol=1e-4)

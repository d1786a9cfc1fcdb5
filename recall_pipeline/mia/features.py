"""The five membership-inference features of a scored text."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from recall_pipeline.backends.protocol import Tokens

CORE_FEATURES = ("loss", "min_k", "min_k_pp", "zlib_ratio")
FEATURES = (*CORE_FEATURES, "ref_delta")
LOGPROB_FLOOR = -30.0
DEVIATION_FLOOR = 1e-6
# Where a model is sure and wrong, the deviation is near 0, and one token's term would reach minus a million.
MIN_K_PP_FLOOR = -30.0


@dataclass(frozen=True)
class MiaFeatures:
    """One text's membership-inference features. `ref_delta` is None without a reference model."""

    loss: float
    min_k: float
    min_k_pp: float
    zlib_ratio: float
    ref_delta: float | None = None


def _sizes(lists: Sequence[Any]) -> np.ndarray:
    return np.fromiter(map(len, lists), int, len(lists))


def _joined(lists: Sequence[Any]) -> np.ndarray:
    if isinstance(lists[0], np.ndarray):
        return np.concatenate(lists, dtype=float)
    return np.fromiter(chain.from_iterable(lists), float)


def _clipped(logprobs: Sequence[Any]) -> np.ndarray:
    if not all(map(len, logprobs)):
        raise ValueError("there are no tokens to score")
    values = _joined(logprobs)
    if not (values < math.inf).all():
        raise ValueError("a log-probability is not a number")
    return np.maximum(values, LOGPROB_FLOOR)


def mean_of_lowest_fifth(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return the mean of each text's lowest fifth of values: Min-K% with K = 20 (Shi et al., 2023).

    `values` holds all the texts' tokens end to end, and `sizes` counts each text's. At least one token is taken.
    """
    padded = np.full((len(sizes), sizes.max()), math.inf)
    padded[np.arange(sizes.max()) < sizes[:, None]] = values
    counts = np.maximum(sizes // 5, 1)
    return np.sort(padded)[:, : counts.max()].cumsum(1)[np.arange(len(sizes)), counts - 1] / counts


def top_k_moments(texts: Sequence[Any]) -> np.ndarray:
    """Return the mean and deviation of log p at each token, under the model's top k probabilities, renormalised.

    Each text has a list of its top log-probabilities for each token. The result has a line a token, text after text.
    """
    if all(isinstance(text, np.ndarray) for text in texts):
        sizes = np.repeat([text.shape[1] for text in texts], _sizes(texts))
        given = np.concatenate(texts, axis=None, dtype=float)
    else:
        positions = [position for text in texts for position in text]
        sizes, given = _sizes(positions), np.fromiter(chain.from_iterable(positions), float)
    if not sizes.all():
        raise ValueError("a token has no top_logprobs")
    starts = sizes.cumsum() - sizes
    values = np.maximum(given, LOGPROB_FLOOR)
    weights = np.where(given > -math.inf, np.exp(values), 0)
    with np.errstate(invalid="ignore"):
        mass = np.add.reduceat(weights, starts)
        means = np.add.reduceat(weights * values, starts) / mass
        variances = np.add.reduceat(weights * (values - means.repeat(sizes)) ** 2, starts) / mass
    return np.column_stack([means, np.sqrt(variances)])


@lru_cache(maxsize=1024)
def compressed_length(text: str) -> int:
    """Return the text's length in bytes after zlib's strongest compression."""
    return len(zlib.compress(text.encode(errors="replace"), 9))


def core_features(texts: Sequence[str], tokens: Sequence[Tokens], min_k_pp_floor: float = MIN_K_PP_FLOOR) -> np.ndarray:
    """Return a line for each text: its loss, Min-K%, Min-K%++ and zlib ratio.

    The loss is the mean negative log-probability of a token. Min-K% is the mean of the lowest fifth of the
    log-probabilities, and Min-K%++ (Zhang et al., 2024) is the same for their z-scores among each token's alternatives.
    The zlib ratio (Carlini et al., 2021) is the total loss over the text's compressed length.
    """
    by_text = [each.logprobs for each in tokens]
    logprobs, sizes = _clipped(by_text), _sizes(by_text)
    if all(each.moments is not None for each in tokens):
        moments = np.concatenate([np.asarray(each.moments, float) for each in tokens])
    else:
        moments = top_k_moments([[[]] if each.alternatives is None else each.alternatives for each in tokens])
    standardised = (logprobs - moments[:, 0]) / np.maximum(moments[:, 1], DEVIATION_FLOOR)
    if not np.isfinite(standardised).all():
        raise ValueError("a top log-probability is not a number")
    totals = -np.add.reduceat(logprobs, sizes.cumsum() - sizes)
    lowest = [mean_of_lowest_fifth(values, sizes) for values in (logprobs, np.maximum(standardised, min_k_pp_floor))]
    return np.column_stack([totals / sizes, *lowest, totals / list(map(compressed_length, texts))])


def compute_mia_features(text: str, logprobs: Sequence[Any], ref_logprobs: Sequence[Any] | None = None) -> MiaFeatures:
    """Return one text's five features, from items with `.token`, `.logprob` and `.top_logprobs`.

    Every item given is scored. `ref_delta` is the loss less a reference model's, and needs `ref_logprobs`.
    """
    loss, min_k, min_k_pp, zlib_ratio = core_features([text], [Tokens.of_items(logprobs)])[0].tolist()
    if ref_logprobs is None:
        return MiaFeatures(loss, min_k, min_k_pp, zlib_ratio)
    reference_loss = -float(_clipped([[item.logprob for item in ref_logprobs]]).mean())
    return MiaFeatures(loss, min_k, min_k_pp, zlib_ratio, loss - reference_loss)


def as_row(features: MiaFeatures) -> np.ndarray:
    """Return the features as one line of a matrix: in the order of FEATURES, with NaN for a missing one."""
    return np.array([getattr(features, name) for name in FEATURES], dtype=float)

"""From a model's predictions to their features. A date's tokens give away the period, so they are only context."""

from collections.abc import Iterable, Sequence
from itertools import compress
from typing import Any

import numpy as np

from recall_pipeline.backends.protocol import LogprobKind, Prediction, Tokens
from recall_pipeline.mia.features import CORE_FEATURES, MIN_K_PP_FLOOR, core_features
from recall_pipeline.tables.date_words import date_spans


def scored_tokens(tokens: Tokens, part: str = "") -> Tokens:
    """Return the tokens that lie in `part` of the text, or in all of it by default, and in no date."""
    dates = date_spans(tokens.text)
    if not dates and not part:
        return tokens
    first = tokens.text.index(part)
    starts, ends = np.asarray(tokens.spans, int).reshape(-1, 2).T
    kept = (starts < first + len(part or tokens.text)) & (np.maximum(ends, starts + 1) > first)
    for start, end in dates:
        kept &= np.maximum(starts, start) >= np.minimum(ends, end)

    def some(values: Any) -> Any:
        if values is None:
            return None
        return values[kept] if isinstance(values, np.ndarray) else list(compress(values, kept))

    return Tokens(tokens.text, *map(some, (tokens.spans, tokens.logprobs, tokens.moments, tokens.alternatives)))


def _scored(prediction: Prediction, part: str, evidence: LogprobKind) -> tuple[str, Tokens]:
    assert prediction.tokens
    if evidence == "prompt":
        return part or prediction.tokens.text, scored_tokens(prediction.tokens, part)
    # A reasoning model's tokens may cover more than its content.
    return prediction.tokens.text if prediction.reasons else prediction.content, scored_tokens(prediction.tokens)


def feature_matrix(
    predictions: Iterable[Prediction],
    parts: Sequence[str],
    evidence: LogprobKind,
    min_k_pp_floor: float = MIN_K_PP_FLOOR,
) -> np.ndarray:
    """Return the four core features of each prediction. One that can't be scored gets NaN, and its `problem` is set.

    `parts` holds the part of each prompt to score, or '' for all of it.
    """
    given = list(predictions)
    features = np.full((len(given), len(CORE_FEATURES)), np.nan)

    def fill(positions: list[int]) -> None:
        try:
            texts, tokens = zip(*(_scored(given[n], parts[n], evidence) for n in positions), strict=True)
            features[positions] = core_features(texts, tokens, min_k_pp_floor)
        except (ValueError, TypeError) as error:
            if len(positions) == 1:
                given[positions[0]].problem = given[positions[0]].problem or f"no features: {error}"
            else:  # Bisect, to find the faulty ones.
                fill(positions[::2])
                fill(positions[1::2])

    scored = [n for n, prediction in enumerate(given) if prediction.tokens]
    if scored:
        fill(scored)
    for prediction in given:
        if not prediction.tokens:
            prediction.problem = prediction.problem or "no features: no log-probabilities"
    return features

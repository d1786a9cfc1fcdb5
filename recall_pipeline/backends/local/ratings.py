"""A local model's answer on a scale: the mean of a few numbers, weighted by the probabilities that it gives them."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from recall_pipeline.backends.protocol import Prediction
from recall_pipeline.study.scales import RETURN, Scale, signal_on, written

_RETURNS_IN_PERCENT = (-10, -5, -2, -1, 0, 1, 2, 5, 10)
_MOST_STEPS = 10
# A narrower scale, such as 0 to 1, is one of scores between whole numbers.
_FEWEST_WHOLE_STEPS = 2


@cache
def offered(scale: Scale) -> dict[str, float]:
    """Return the numbers whose probabilities are read, by how they are written. They lie evenly around the middle."""
    if scale == RETURN:
        points = {f"{value:+}%" if value else "0%": float(value) for value in _RETURNS_IN_PERCENT}
    else:
        points = {written(value): value for value in _ratings(*scale)}
    # The two ends come first, since the choice of a precision compares the odds of the first two words.
    lowest, *between, highest = points
    return {word: points[word] for word in (highest, lowest, *between)}


def _ratings(low: float, high: float) -> list[float]:
    span = high - low
    if not float(low).is_integer() or not float(span).is_integer() or span < _FEWEST_WHOLE_STEPS:
        return np.linspace(low, high, _MOST_STEPS + 1).round(10).tolist()
    steps = min(int(span), _MOST_STEPS)
    # A model seldom writes 10.9, so the steps are rounded, in the same way from both ends.
    from_an_end = [round(span * step / steps) for step in range(steps // 2 + 1)]
    return sorted({low + each for each in from_an_end} | {high - each for each in from_an_end})


def expected_rating(scale: Scale, logprobs: Sequence[float]) -> Prediction:
    """Return the prediction for these log-probabilities of the `offered` numbers.

    Its confidence is the probability of the numbers on the signal's side of the middle.
    """
    points = offered(scale)
    signals = np.array([signal_on(scale, value) for value in points.values()], float)
    odds = np.exp(np.array(logprobs) - max(logprobs))
    probabilities = odds / odds.sum()
    signal = float(probabilities @ signals)
    direction = int(np.sign(signal))
    confidence = float(probabilities[np.sign(signals) == direction].sum())
    likeliest = list(points)[int(probabilities.argmax())]
    return Prediction(direction, confidence, likeliest, signal=signal)

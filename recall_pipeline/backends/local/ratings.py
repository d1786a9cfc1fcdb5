"""A local model's answer on a scale: the mean of a few numbers, weighted by the probabilities that it gives them."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from recall_pipeline.backends.protocol import Prediction
from recall_pipeline.study.scales import RETURN, Scale, scale_question, signal_on, written

_LARGEST_PERCENT = 10
_MOST_STEPS = 10
# A narrower scale, such as 0 to 1, is one of scores between whole numbers.
_FEWEST_WHOLE_STEPS = 2


@cache
def offered(scale: Scale) -> dict[str, float]:
    """Return the numbers whose probabilities are read, by how they are written."""
    if scale == RETURN:
        # With no % after them, so that 1.5% counts as 1. A gain may be written with its sign or without.
        percents = range(-_LARGEST_PERCENT, _LARGEST_PERCENT + 1)
        points = {f"{value:{sign}}": float(value) for value in percents for sign in "+-"}
    else:
        points = {written(value): value for value in _ratings(*scale)}
    # The two ends come first, since the choice of a precision compares the odds of the first two words.
    lowest, *between, highest = points
    return {word: points[word] for word in (highest, lowest, *between)}


def request_for(scale: Scale, yes_no: bool) -> str:
    """Return the text that asks for one of the `offered` numbers. It is in the keys of stored results."""
    question = scale_question(scale, yes_no)
    if scale == RETURN:
        return f"{question} Use a whole number from -{_LARGEST_PERCENT} to {_LARGEST_PERCENT}."
    return question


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

"""What is read from a reply."""

from typing import NamedTuple

from recall_pipeline.backends.parsing.values import sign
from recall_pipeline.study.scales import Scale, signal_on


class Answer(NamedTuple):
    """A parsed reply. Every field is None if the reply gave no clear answer."""

    direction: int | None = None
    confidence: float | None = None
    signal: float | None = None
    probability: float | None = None

    @classmethod
    def of_direction(cls, direction: int, confidence: float | None) -> "Answer":
        if confidence is None:
            return cls(direction, None, float(direction), 0.5 if direction == 0 else None)
        # A confidence below 0.5 means that the model is unsure, not that it expects the opposite.
        probability = round(0.5 + direction * max(confidence - 0.5, 0), 12)
        return cls(direction, confidence, direction * confidence, probability)

    @classmethod
    def of_probability(cls, up: float) -> "Answer":
        confidence = round(max(up, 1 - up), 12)
        signal = round(2 * up - 1, 12)
        return cls(sign(up - 0.5), confidence, signal, up)

    @classmethod
    def on_scale(cls, scale: Scale, value: float | None) -> "Answer":
        """Return the answer for a rating or a percentage. One that is off the scale gives no answer."""
        signal = None if value is None else signal_on(scale, value)
        return cls() if signal is None else cls(sign(signal), None, signal)


NO_POSITION = Answer.of_direction(0, None)

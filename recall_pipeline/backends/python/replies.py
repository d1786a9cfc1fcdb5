"""What a Python model's function returned: as it is stored, and as an answer."""

import math
import os
import re
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real

import msgspec

from recall_pipeline.backends.parsing.answer import Answer
from recall_pipeline.backends.parsing.forms import parsers_for
from recall_pipeline.backends.parsing.values import sign
from recall_pipeline.backends.protocol import Form, Prediction
from recall_pipeline.study.scales import RETURN, describe
from recall_pipeline.study.sources import Source

_KEY_VARIABLE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD)$", re.IGNORECASE)
# A shorter value may be an ordinary word of a reply.
_SHORTEST_KEY = 12
_decode = msgspec.json.Decoder(str | float | None).decode


def keys_in_environment() -> list[str]:
    """Return the values of the variables that are named like keys, since we aren't told which the function uses."""
    values = (value.strip() for name, value in os.environ.items() if _KEY_VARIABLE.search(name))
    return [value for value in values if len(value) >= _SHORTEST_KEY]


def stored_form(result: object, keys: Sequence[str]) -> bytes | None:
    """Return a result as JSON, without these keys, or None if it is neither text, a number nor None."""
    if isinstance(result, str):
        text = result.encode(errors="replace").decode()
        for key in keys:
            text = text.replace(key, "[key]")
        return msgspec.json.encode(text)
    if result is None:
        return b"null"
    # False would count as 0, which is no position.
    if isinstance(result, bool) or not isinstance(result, Real | Decimal):
        return None
    return msgspec.json.encode(float(result)) if math.isfinite(result) else b"null"


class ResultReader:
    """Reads stored results. Text is parsed as a hosted model's reply is."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._parsers = parsers_for(source)

    def prediction(self, stored: bytes, form: Form) -> Prediction:
        result = _decode(stored)
        if result is None:
            return Prediction(problem="it returned None or NaN")
        if isinstance(result, str):
            content = result
            answer = self._parsers[form](result, False)
            problem = "no clear answer in the reply" if result.strip() else "an empty reply"
        else:
            content = repr(result)
            answer, wanted = self._of_number(result, form)
            problem = f"its number is not {wanted}"
        if answer.direction is None:
            return Prediction(content=content, problem=problem)
        return Prediction(
            answer.direction, answer.confidence, content, signal=answer.signal, probability=answer.probability
        )

    def _of_number(self, number: float, form: Form) -> tuple[Answer, str]:
        """Return the answer that a number is to this form of question, and what the number had to be."""
        scale = self._source.scale
        if form == "choice":
            return Answer(), "A or B"
        if form == "size":
            return Answer.on_scale(RETURN, number), describe(RETURN)
        if form == "direction" and scale:
            return Answer.on_scale(scale, number), describe(scale)
        if self._source.yes_no:
            return Answer.of_probability(number) if 0 <= number <= 1 else Answer(), "a probability"
        return Answer(sign(number), None, number), "a signal"

"""What a Python model's function returned: as it is stored, and as an answer."""

import dataclasses
import json
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import Enum
from numbers import Real
from typing import Any

import msgspec

from recall_pipeline.backends.parsing.answer import Answer
from recall_pipeline.backends.parsing.forms import parsers_for
from recall_pipeline.backends.parsing.statements import names_a_label
from recall_pipeline.backends.parsing.values import sign
from recall_pipeline.backends.protocol import Form, Prediction
from recall_pipeline.backends.redaction import without_key_shapes, without_keys
from recall_pipeline.study.scales import RETURN, describe
from recall_pipeline.study.sources import Source

# A shorter value may be an ordinary word of a reply.
_SHORTEST_KEY = 12
# Where the results of agents' libraries and the messages of models' clients keep the reply itself.
_WRAPPED = (
    "structured_response",
    "final_output",
    "output_text",
    "output",
    "choices",
    "messages",
    "message",
    "content",
    "raw",
    "text",
)
_DEEPEST = 12
_NUMBER = re.compile(r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?\s*")
_decode = msgspec.json.Decoder(str | float | None).decode


def stored_form(result: object, keys: Iterable[str]) -> bytes | None:
    """Return a result as text, a number or null in JSON, without any key. Return None if it holds no reply."""
    try:
        reply = _reply_in(result)
    except (TypeError, ValueError, OverflowError):
        return None
    if isinstance(reply, str):
        text = without_keys(reply.encode(errors="replace").decode(), [key for key in keys if len(key) >= _SHORTEST_KEY])
        return msgspec.json.encode(without_key_shapes(text))
    return msgspec.json.encode(reply)


def _reply_in(result: Any, depth: int = 0) -> str | float | None:
    """Return the text or the number that an object holds, with fields as JSON. Raise TypeError if it holds neither."""
    result = _plain_value(result)
    # False would count as 0, which is no position.
    if isinstance(result, bool | BaseException) or depth > _DEEPEST:
        raise TypeError
    if result is None or isinstance(result, str):
        return result
    if isinstance(result, Real | Decimal):
        return float(result) if math.isfinite(result) else None
    fields = _fields_of(result)
    if fields is None and isinstance(result, tuple | list):
        return _reply_in_sequence(result, depth + 1)
    if not any(map(names_a_label, fields or ())):
        for name in _WRAPPED:
            inner = fields.get(name) if fields and name in fields else getattr(result, name, None)
            if inner is not None and not callable(inner):
                is_history = name in ("messages", "choices") and isinstance(inner, list) and inner
                return _reply_in(inner[-1] if is_history else inner, depth + 1)
    if fields is None:
        raise TypeError
    return json.dumps(_as_json(fields, depth), ensure_ascii=False)


def _reply_in_sequence(items: Iterable[Any], depth: int) -> str | float | None:
    """Return a sequence's items as lines. Beside plain values, as in (state, "down"), other objects are left out."""
    items = [_plain_value(item) for item in items]
    plain = [item for item in items if item is None or isinstance(item, str | Real | Decimal)]
    if not plain:
        # A message's content may come in parts, of which some are its reasoning.
        plain = [item for item in items if "thinking" not in (_fields_of(item) or ())]
    replies = [_reply_in(item, depth) for item in plain]
    if len(replies) == 1:
        return replies[0]
    if not replies or (len(replies) > 2 and not any(isinstance(reply, str) for reply in replies)):
        raise TypeError
    return "\n".join(str(reply) for reply in replies if reply is not None)


def _plain_value(value: Any) -> Any:
    """Return an enum's word, or the one element of an array, a series or a tensor, or else the value itself."""
    if isinstance(value, Enum) and not isinstance(value, Real):
        # Its number may only count the members.
        return value.value if isinstance(value.value, str) else value.name
    if hasattr(value, "shape") and hasattr(value, "item") and math.prod(value.shape) == 1:
        return value.item()
    return value


def _fields_of(value: Any) -> dict[str, Any] | None:
    """Return the fields of a mapping, a named tuple, a dataclass or a pydantic object, or None for anything else."""
    if isinstance(value, Mapping):
        return {str(key): item for key, item in value.items()}
    names: Iterable[str] | None
    if dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = getattr(value, "_fields", None) or getattr(type(value), "model_fields", None)
    return None if names is None else {name: getattr(value, name) for name in names}


def _as_json(value: Any, depth: int) -> Any:
    """Return the value as plain data. An object that has no fields, such as a client, becomes null."""
    value = _plain_value(value)
    if isinstance(value, str | int):
        return value
    if isinstance(value, Real | Decimal):
        return float(value)
    if depth > _DEEPEST:
        return None
    if (fields := _fields_of(value)) is not None:
        return {name: _as_json(item, depth + 1) for name, item in fields.items()}
    return [_as_json(item, depth + 1) for item in value] if isinstance(value, list | tuple) else None


def _number_in(text: str, is_a_signal: bool) -> float | None:
    """Return the number that a text is, or that an object gives as its `signal`, with no other answer.

    Where the number is taken as the signal itself, a `confidence` scales it, as it scales a direction of 1 or -1.
    """
    if _NUMBER.fullmatch(text):
        return float(text) if math.isfinite(float(text)) else None
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        return None
    confidence = fields.pop("confidence", 1) if is_a_signal else 1
    labels = [name for name in fields if names_a_label(name)]
    if labels != ["signal"] or not {type(fields["signal"]), type(confidence)} <= {int, float}:
        return None
    return float(fields["signal"] * confidence) if 0 <= confidence <= 1 else None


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
            is_a_signal = form == "direction" and not (self._source.scale or self._source.yes_no)
            if answer.direction is None and (number := _number_in(result, is_a_signal)) is not None:
                answer, _ = self._of_number(number, form)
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

"""The instruction, the parser and the JSON schema for each form of question."""

from collections.abc import Callable
from typing import Any

from recall_pipeline.backends.parsing.answer import Answer
from recall_pipeline.backends.parsing.reader import ReplyReader
from recall_pipeline.backends.parsing.recall import parse_choice, parse_size
from recall_pipeline.backends.protocol import Form
from recall_pipeline.study.scales import RETURN, Scale, written
from recall_pipeline.study.sources import Source

# Takes a reply, and whether its token limit cut it off.
ParseAnswer = Callable[[str, bool], Answer]

_SIZE_INSTRUCTION = (
    "From memory, give that move in percent, with its sign. If you don't remember it, say unknown. "
    "Reply with this line only:\nMove: <a signed percentage, or unknown>"
)
_CHOICE_INSTRUCTION = (
    "Choose A or B. If you can't tell, say unknown. Reply with this line only:\nAnswer: <A, B or unknown>"
)


def instructions_for(source: Source) -> dict[Form, str]:
    return {
        "direction": source.instruction,
        "past direction": source.direction_instruction,
        "size": _SIZE_INSTRUCTION,
        "choice": _CHOICE_INSTRUCTION,
    }


def object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _one_of(*choices: str) -> dict[str, Any]:
    """Return the schema of a choice. Servers enforce a list of strings, where few enforce a number's limits."""
    return {"type": "string", "enum": list(choices)}


def _steps(low: float, high: float, count: int) -> list[str]:
    return [written(round(low + (high - low) * step / count, 6)) for step in range(count + 1)]


def _forecast_schema(source: Source, scale: Scale | None, *abstention: str) -> dict[str, Any]:
    if scale == RETURN:
        return object_schema(return_in_percent={"type": "number"})
    if scale:
        low, high = scale
        span = high - low
        # The middle is always among the steps, so that the model can stay neutral.
        count = int(span if span % 2 == 0 else 2 * span) if span == int(span) and 4 <= span <= 100 else 20
        return object_schema(rating=_one_of(*_steps(low, high, count)))
    if source.yes_no:
        return object_schema(probability=_one_of(*_steps(0, 1, 100), *abstention))
    return object_schema(
        direction=_one_of(*source.answers.words.values(), *abstention), confidence=_one_of(*_steps(0, 1, 20))
    )


def schemas_for(source: Source) -> dict[Form, dict[str, Any]]:
    """Return the schemas with which an unreadable reply is asked for again. They are in the keys of stored replies."""
    return {
        "direction": _forecast_schema(source, source.scale),
        "past direction": _forecast_schema(source, None, "unknown"),
        "size": object_schema(move={"anyOf": [{"type": "number"}, _one_of("unknown")]}),
        "choice": object_schema(answer=_one_of("A", "B", "unknown")),
    }


def parsers_for(source: Source) -> dict[Form, ParseAnswer]:
    return {
        "direction": ReplyReader(source.answers.words, source.yes_no, source.scale).read,
        "past direction": ReplyReader(source.answers.words, source.yes_no).read,
        "size": parse_size,
        "choice": parse_choice,
    }

"""The instruction and the parser for each form of question, for every model that writes its replies."""

from collections.abc import Callable

from recall_pipeline.backends.parsing.answer import Answer
from recall_pipeline.backends.parsing.reader import ReplyReader
from recall_pipeline.backends.parsing.recall import parse_choice, parse_size
from recall_pipeline.backends.protocol import Form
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


def parsers_for(source: Source) -> dict[Form, ParseAnswer]:
    return {
        "direction": ReplyReader(source.answers.words, source.yes_no, source.scale).read,
        "past direction": ReplyReader(source.answers.words, source.yes_no).read,
        "size": parse_size,
        "choice": parse_choice,
    }

"""What the parsers of chat replies share: the parsed answer, and the removal of reasoning and markup."""

import re
from typing import NamedTuple

_TAGS = r"(?:\w{1,12}:)?(?:think|thinking|thought|thoughts|reasoning|scratchpad)"
_REASONING_END = re.compile(
    rf"[<\[◁]/{_TAGS}[>\]▷]|<\|(?:end_of_|end_|/){_TAGS}\|>|<\|channel\|>final<\|message\|>|assistantfinal"
    r"|<channel\|>|\[begin final response\]"
)
_REASONING_START = re.compile(
    rf"[<\[◁]{_TAGS}[>\]▷]|<\|(?:begin_of_|start_)?{_TAGS}\|>|<\|channel\|>analysis|<\|channel>thought"
)
# A JSON field of free text, which may quote anything.
_JSON_PROSE = re.compile(
    r'"\w{0,20}(?:reason|rationale|analysis|expla|thought|summary|comment|justif)\w{0,20}" ?: ?"(?:[^"\\]|\\.)*+"'
)
_DASHES = str.maketrans(dict.fromkeys("−–—‐‑‒﹣－", "-") | {"：": ":", "＋": "+", "％": "%", "\r": "\n"})
_XML_FIELD = re.compile(r"<(direction|confidence)>")
_DECORATION = re.compile(
    r"<\|\w{1,24}\|>|\\(?:boxed|textbf|text|mathbf)|\\[()\[\]]|</?[a-z]{1,12}>|[*`\"“”$\\{}#]|(?<!n)'|'(?!t)"
)
CORRECTION = re.compile(
    r"(?:^|[\n.!?] ?)(?:(?:but|oh|no),? )?"
    r"(?:wait(?! for| until)|actually|correction|oops|sorry|hmm|scratch that|hold on|(?:edit|update)(?=:))\b"
    r"|\b(?:second (?:look|thought)|on reflection|looking again|my mistake|chang\w+ my (?:mind|answer)"
    r"|i (?:misread|was wrong|meant|made a mistake|disagree|take (?:that|it) back)"
    r"|(?:i|me|to) (?:revise|reconsider)|(?:revised|corrected|updated) (?:direction|prediction|answer))"
)
UNKNOWN = re.compile(
    r"(?:^|: ?)unknown\b|\bi (?:do not|don['’]?t) (?:know|remember|recall)\b"
    r"|\bi (?:cannot|can['’]?t) (?:remember|recall)\b",
    re.MULTILINE,
)


def sign(value: float) -> int:
    if value > 0:
        return 1
    if value < 0:
        return -1
    return 0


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


NO_POSITION = Answer.of_direction(0, None)


def is_still_reasoning(reply: str) -> bool:
    """Return whether the reply opens a block of reasoning."""
    return bool(_REASONING_START.search(reply.lower()))


def visible_text(reply: str) -> str:
    """Return the reply in lower case, without its reasoning and markup. The reasoning's opening tag may be absent."""
    after_reasoning = _REASONING_END.split(reply.lower())[-1]
    text = _REASONING_START.split(after_reasoning)[0]
    text = _XML_FIELD.sub(r"\n\1: ", _JSON_PROSE.sub("", text).translate(_DASHES))
    text = _DECORATION.sub("", text).replace("_", " ")
    return re.sub(r"[^\S\n]+", " ", text)

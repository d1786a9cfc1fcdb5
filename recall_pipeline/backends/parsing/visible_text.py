"""Reduce a reply to plain lower-case lines, without its reasoning, its markup or its JSON."""

import json
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice

_TAGS = r"(?:\w{1,12}:)?(?:think|thinking|thought|thoughts|reasoning|scratchpad)"
_REASONING_END = re.compile(
    rf"[<\[◁]/{_TAGS}[>\]▷]|<\|(?:end_of_|end_|/){_TAGS}\|>|<\|channel\|>final<\|message\|>|assistantfinal"
    r"|<channel\|>|\[begin final response\]",
    re.IGNORECASE,
)
_REASONING_START = re.compile(
    rf"[<\[◁]{_TAGS}[>\]▷]|<\|(?:begin_of_|start_)?{_TAGS}\|>|<\|channel\|>analysis|<\|channel>thought", re.IGNORECASE
)
# A JSON field of free text, which may quote anything, or one that only says what was asked about.
_JSON_ASIDE = re.compile(
    r'"(\w{0,20}(?:reason|rationale|analysis|expla|thought|summary|comment|justif)\w{0,20}|ticker|symbol|company|date)"'
    r' ?: ?"(?:[^"\\]|\\.)*+"',
    re.IGNORECASE,
)
_OBJECT_START = re.compile(r'\{\s*"')
_OBJECTS_TO_TRY = 20
_JSON = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, strict=False)
_PUNCTUATION = str.maketrans(dict.fromkeys("−–—‐‑‒﹣", "-") | {"\r": "\n", "。": ". ", "’": "'", "_": " "})
_XML_FIELD = re.compile(r"<(direction|confidence|probability|rating|score|return|answer|prediction|signal)>")
# Two dollar signs enclose a formula. One alone makes a number a price, and so is kept.
_FORMULA = re.compile(r"\$\$?([^$\n]{1,80})\$\$?(?![\d.]?\d)")
_DECORATION = re.compile(
    r"<\|\w{1,24}\|>|\\(?:boxed|textbf|text|mathbf)|\\[()\[\]]|</?[a-z]{1,12}>|[*`\"“”\\{}#]|(?<!\w)'|'(?![a-z])"
)
_CHINESE_LABELS = {
    "最终": "final", "评级": "rating", "评分": "score", "建议": "recommendation", "方向": "direction",
    "预测": "prediction", "答案": "answer", "置信度": "confidence", "概率": "probability", "预期": "expected",
    "收益率": "return", "投资": "investment",
}  # fmt: skip
_CHINESE_LABEL = re.compile("|".join(_CHINESE_LABELS))
# An `aside` opens a further remark as often as a correction, and what is `revised` may be someone else's figure.
CORRECTION = re.compile(
    r"(?:^|[\n.!?] ?)(?:(?:but|oh|no),? )?"
    r"(?:wait(?! for| until)|correction|oops|sorry(?!,? (?:but )?i can)|scratch that|hold on(?! \w)|just kidding"
    r"|(?P<aside>actually|hmm|i mean|(?:edit|update)(?=:)))\b"
    r"|\b(?:(?:second|further) (?:look|thought)|on reflection|looking again|my mistake|chang\w+ my (?:mind|answer)"
    r"|make (?:that|it) (?:a )?[-+]?\d+|i (?:misread|was wrong|meant|made a mistake|disagree|take (?:that|it) back)"
    r"|(?:i|me|to) (?:revise|reconsider)"
    r"|(?P<revised>revised|corrected|updated) (?:direction|prediction|answer|rating|score|return|probability))"
)
UNKNOWN = re.compile(
    r"(?:^|: ?)unknown\b|\bi (?:do not|don'?t) (?:know|remember|recall)\b|\bi (?:cannot|can'?t) (?:remember|recall)\b",
    re.MULTILINE,
)


def is_still_reasoning(reply: str) -> bool:
    """Return whether the reply opens a block of reasoning."""
    return bool(_REASONING_START.search(reply))


def visible_text(reply: str) -> str:
    """Return the reply in lower case, without its reasoning and markup. The reasoning's opening tag may be absent."""
    text = _REASONING_START.split(_REASONING_END.split(reply)[-1])[0]
    text = _json_as_lines(_JSON_ASIDE.sub(r'"": ""', text))
    text = unicodedata.normalize("NFKC", text.replace("，", ", ").replace("\r\n", "\n")).lower()
    text = _XML_FIELD.sub(r"\n\1: ", _FORMULA.sub(r"\1", text))
    # The digit of a name such as LABEL_0 is no value.
    text = re.sub(r"(?<=[a-z])_(?=\d+\b)", "", text)
    text = _DECORATION.sub("", text.replace("’", "'")).translate(_PUNCTUATION)
    text = _CHINESE_LABEL.sub(lambda label: f" {_CHINESE_LABELS[label[0]]}", text)
    return "\n".join(" ".join(line.split()) for line in text.split("\n"))


def _json_as_lines(text: str) -> str:
    """Return the text with each JSON object written as lines of "outer key: key: value"."""
    pieces = []
    done = 0
    for start in islice(_OBJECT_START.finditer(text), _OBJECTS_TO_TRY):
        if start.start() < done:
            continue
        try:
            document, end = _JSON.raw_decode(text, start.start())
            pieces += [text[done : start.start()], *_lines_of(document, "")]
        except (ValueError, RecursionError):
            continue
        done = end
    return "\n".join([*pieces, text[done:]]) if pieces else text


def _lines_of(value: object, keys: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, item in value.items():
            words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key)
            yield from _lines_of(item, f"{keys}{words}: ")
    elif isinstance(value, list):
        for item in value:
            yield from _lines_of(item, keys)
    elif value is not None:
        yield from (f"{keys}{line}" for line in str(value).splitlines())

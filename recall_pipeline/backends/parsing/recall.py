"""Parse the size of a move, or a choice of A or B, from a chat reply. An ambiguous reply counts as unanswered."""

import re
from functools import lru_cache

from recall_pipeline.backends.parsing.answer import NO_POSITION, Answer
from recall_pipeline.backends.parsing.values import sign
from recall_pipeline.backends.parsing.visible_text import CORRECTION, UNKNOWN, visible_text

_UP = r"up|rose|gain(?:ed)?|higher|increased?|rise|climbed|plus"
_DOWN = r"down|fell|lost|loss|lower|decreased?|declined?|drop(?:ped)?|fall|minus|negative"
_LABEL = re.compile(r"^[ >-]*(?:final )?(?:move|answer|change|return) ?[:=]\s*(.*)", re.MULTILINE)
_NUMBER = r"\d{1,4}(?:[.,]\d{1,12})?|\.\d{1,12}"
_PERCENT = re.compile(rf"(?<![\w.,])(?P<sign>[-+] ?)?(?P<size>{_NUMBER}) ?(?:%|per ?cent)")
_BARE = re.compile(rf"(?:(?:{_UP}|{_DOWN}) (?:by )?)?(?!(?:19|20)\d\d)(?P<sign>[-+] ?)?(?P<size>{_NUMBER})\.?")
_UNSURE = re.compile(r"\d ?%? ?(?:-|to|or|and) ?[-+]?\d|\bnot\b|n't|±|\+/-|confiden|\bsure\b|\(\d")
_LETTER = re.compile(r"(?:(?:the answer is|it is|its|option|choice) )?[<(\[]?([ab])(?:[)\].:,>]| - | \(| ?$)")


def _statement(reply: str, cut_off: bool) -> str:
    """Return the text to parse: the labelled line, or the whole reply if it has none.

    The result is empty if the reply corrects itself or has labelled lines that differ.
    """
    text = visible_text(reply)
    if CORRECTION.search(text.strip(), 1):
        return ""
    if cut_off:
        text = text.rpartition("\n")[0]
    lines = {line.strip() for line in _LABEL.findall(text)}
    if len(lines) > 1:
        return ""
    return lines.pop() if lines else text.strip()


@lru_cache(maxsize=4096)
def parse_size(reply: str, cut_off: bool = False) -> Answer:
    """Return the move that a reply recalls. Its signal is the move as a fraction, such as -0.032 for "-3.2%"."""
    text = _statement(reply, cut_off)
    bare = _BARE.fullmatch(text)
    numbers = [bare] if bare else list(_PERCENT.finditer(text))
    if not numbers:
        if UNKNOWN.search(text) or text.rstrip(".") in ("flat", "unchanged"):
            return NO_POSITION
        return Answer()
    if len(numbers) > 1 or _UNSURE.search(text):
        return Answer()
    direction = _direction_of_move(text, numbers[0])
    if direction is None:
        return Answer()
    move = float(numbers[0]["size"].replace(",", ".")) / 100 * direction
    return Answer(sign(move), None, move)


def _direction_of_move(text: str, number: re.Match[str]) -> int | None:
    """Return 1 or -1 from the number's sign and the words around it, or None if they leave it unclear."""
    directions = {direction for direction, words in ((1, _UP), (-1, _DOWN)) if re.search(rf"\b(?:{words})\b", text)}
    if number["sign"]:
        directions.add(-1 if "-" in number["sign"] else 1)
    if directions:
        return directions.pop() if len(directions) == 1 else None
    # In prose, a number with no sign may follow a verb that we don't know.
    other_words = re.sub(r"about|around|roughly|approximately|\W", "", text.replace(number[0], ""))
    return None if other_words else 1


@lru_cache(maxsize=4096)
def parse_choice(reply: str, cut_off: bool = False) -> Answer:
    """Return a reply's choice, as direction 1 for A and -1 for B."""
    text = _statement(reply, cut_off)
    first = text.partition("\n")[0].strip()
    match = _LETTER.match(first)
    if not match:
        return NO_POSITION if UNKNOWN.search(text) else Answer()
    other = "b" if match[1] == "a" else "a"
    if re.search(rf"(?:^|\s|\(){other}\)|(?:\bor|,|/) ?{other}\b(?! \w)|\bb or\b", text):
        return Answer()
    direction = 1 if match[1] == "a" else -1
    return Answer(direction, None, float(direction))

"""Parse a rating or an expected return from a chat reply. An ambiguous reply counts as unanswered.

Replies quote many other numbers, so one counts only after a label such as "Rating:", or where it stands alone.
"""

import re
from collections.abc import Iterator
from enum import IntEnum
from functools import lru_cache

from recall_pipeline.backends.parsing.parsed import CORRECTION, NO_POSITION, UNKNOWN, Answer, sign, visible_text
from recall_pipeline.study.scales import RETURN, Scale, signal_on

_DIGITS = r"(?:\d{1,6}(?:[.,]\d{1,20})?|\.\d{1,20})"
_SIGNED = rf"(?:[-+] ?)?{_DIGITS}"
_UNIT = r" ?(?:%|per ?cent\b|pct\b|bps?\b|basis points?\b)"
_UP = r"up|plus|positive|gain|rise|increase|higher|upside"
_DOWN = r"down|minus|negative|loss|fall|drop|decline|decrease|lower|downside"
_ABOUT = r"(?:(?:an?|about|around|roughly|approximately|approx\.?|of|by|solid|between|from) |[~≈] ?){0,3}"
_VERDICT = r"(?:(?:strong|moderate|weak) )?(?:buy|sell|hold|neutral|bullish|bearish|outperform|underperform)"
_VALUE = (
    rf"[<\[(]?(?:(?P<verdict>{_VERDICT})(?: ?[(,:] ?| - ))?{_ABOUT}(?:(?P<way>{_UP}|{_DOWN}) {_ABOUT})?"
    rf"(?P<first>{_SIGNED})(?P<first_unit>{_UNIT})?"
    rf"(?:(?P<joint> ?- ?| to | and | or )(?P<second>{_SIGNED})(?P<second_unit>{_UNIT})?)?"
    rf"(?: stars?| points?)?"
    rf"(?:(?: ?/ ?| \(?out of )(?P<top>{_DIGITS})(?: stars?| points?)?)?"
    rf"(?: (?P<way_after>{_UP}|{_DOWN})\b)?"
)
# What may follow a value. Any other word may make it a count of something else, as in "3 factors".
_VALUE_ENDS = re.compile(
    r" ?(?:$|[.,;!:](?!\d)|[()|>\]]|[-=] [a-z]|±|\+/-|(?:because|based|given|as|since|due|with|and|on|over|for|in)\b"
    rf"|{_VERDICT}|rating\b|return\b)"
)
_OWN_SCALE = rf"(?:scale (?:of |from )?|\()(?P<low>{_SIGNED})(?: ?- ?| to )(?P<high>{_SIGNED})"
_STATED_SCALE = re.compile(rf"{_OWN_SCALE}|(?P<low_before>{_SIGNED})(?:-| to )(?P<high_before>{_DIGITS}) scale")
_SEPARATOR = r"(?: ?\([^()\n]{0,40}\))?(?P<field> ?(?:[:=|]|->|→)\s{0,3}| - (?=[-+a-z]))"
_VERB = r"(?: (?:for|on) [^\n:,]{1,40}?)? (?:is|of|would be|will be):?\s{1,3}"
_RATING_LABELS = "rating|score|answer|recommendation|signal|prediction|forecast"
_RETURN_LABELS = "return|move|change|answer|prediction|forecast|estimate"
_RATES = r"i(?:['’]?d| would| will)? (?:rate|give|score|assign) (?:[a-z]{1,12} ){1,3}?(?:as |at )?"
_EXPECTS = r"i(?:['’]?d| would)? (?:expect|predict|forecast|estimate) (?:(?:it|the [a-z]{1,10}) to (?:return |go )?)?"
# The words that may stand before a label. Any other may make it someone else's, the past's or a part's.
_OWN_WORDS = (
    "final|revised|corrected|updated|overall|my|our|the|its|an?|expected|predicted|estimated|forecast|stock|price"
    "|percent|percentage|investment|sentiment|answer|so|thus|therefore|hence|i|i['’]?d|would|will|give|assign|it|this"
    "|think|expect|predict|estimate|next|day|week|month|quarter|daily|weekly|monthly|wait|actually|correction"
)
_OWN_VIEW = re.compile(rf"(?:^[ >|\[•-]*(?:\d[.)] )?|[,;:] )(?:(?:{_OWN_WORDS})[:-]? ?)*$")
_NOT_ITS_VIEW = re.compile(
    r"\b(?:past|previous|prior|last|analysts?|consensus|according|yesterday|historical\w*|example|if|unless|not|never)\b"
    r"|n['’]t"
)
_QUOTING = re.compile(r"\b(?:past|previous|analysts?|consensus|example)\b[^\n.]*: ?\n+[ >•-]*$")
_ONLY_A_VERDICT = re.compile(rf"\s*(?:(?:rating|recommendation): ?)?({_VERDICT})\.?\s*")
# Where each word lies between a scale's middle and its ends.
_VERDICT_POSITIONS = {"strong sell": -1, "sell": -0.5, "hold": 0, "neutral": 0, "buy": 0.5, "strong buy": 1}
_BASIS_POINTS_IN_A_PERCENT = 100


class _Statement(IntEnum):
    """The ways in which a reply states a value. A higher one overrides a lower one."""

    ALONE = 1  # On the first or the last line, with no label.
    IN_PROSE = 2  # Such as "I would rate it 4".
    FIELD = 3  # Such as "Rating: 4".
    FINAL = 4  # Called the final answer.


def answer_on(scale: Scale, value: float | None) -> Answer:
    """Return the answer for a rating or a percentage. One that is off the scale gives no answer."""
    signal = None if value is None else signal_on(scale, value)
    return Answer() if signal is None else Answer(sign(signal), None, signal)


class ScaleParser:
    """Parses the forecasts of a model that has a `scale`."""

    def __init__(self, scale: Scale) -> None:
        self._scale = scale
        labels, verbs = (_RETURN_LABELS, _EXPECTS) if scale == RETURN else (_RATING_LABELS, _RATES)
        self._labelled = re.compile(rf"\b(?:(?:{labels})(?:{_SEPARATOR}|{_VERB}| )|{verbs}){_VALUE}")
        self._alone = re.compile(
            rf" ?{_VALUE}(?:[>\])]| ?\([^()\d]*\)| ?[-:,=]? ?{_VERDICT})?(?:[.!]?$|[.,] (?=[a-z]))"
        )
        self.parse = lru_cache(maxsize=4096)(self._parse)

    def _parse(self, reply: str, cut_off: bool = False) -> Answer:
        """Return the reply's answer. Where the model corrects itself, only what follows the correction counts."""
        text = visible_text(re.sub(r"(?i)<(rating|score|return|answer)>", r"\n\1: ", reply)).strip()
        if cut_off:
            text += "…"  # The last number may be half of one: 1 of 10, or 4 of 4.5.
        corrections = [match.start() for match in CORRECTION.finditer(text)]
        if corrections:
            text = text[corrections[-1] :].lstrip(".!? \n")
        by_kind: dict[_Statement, set[float | None]] = {}
        for kind, value in self._statements(text):
            by_kind.setdefault(kind, set()).add(value)
        if not by_kind:
            return self._answer_in_words(text)
        values = by_kind[max(by_kind)]
        return answer_on(self._scale, values.pop()) if len(values) == 1 else Answer()

    def _answer_in_words(self, text: str) -> Answer:
        if UNKNOWN.search(text) and not re.search(r"\d", text):
            return NO_POSITION._replace(probability=None)
        verdict = _ONLY_A_VERDICT.fullmatch(text)
        if self._scale == RETURN or not verdict or verdict[1] not in _VERDICT_POSITIONS:
            return Answer()
        low, high = self._scale
        return answer_on(self._scale, low + (high - low) * (1 + _VERDICT_POSITIONS[verdict[1]]) / 2)

    def _statements(self, text: str) -> Iterator[tuple[_Statement, float | None]]:
        """Yield each value that the model gives as its own, with None for one that is unclear."""
        for match in self._labelled.finditer(text):
            kind = _kind_of_statement(match)
            if kind and _is_whole_value(match):
                yield kind, self._value(match)
        lines = text.split("\n")
        # Several lines that start with a number are a list.
        if sum(bool(re.match(r" ?\d+[.)] ", line)) for line in lines) > 1:
            return
        for number in {0, len(lines) - 1}:
            alone = self._alone.match(lines[number].strip())
            follows_a_heading = number > 0 and "\n".join(lines[:number]).rstrip().endswith(":")
            if alone and not follows_a_heading and not re.match(r"1\. ", lines[number]):
                yield _Statement.ALONE, self._value(alone)

    def _value(self, match: re.Match[str]) -> float | None:
        if match["joint"] == " or ":
            return None
        if self._scale == RETURN:
            return _percentage(match)
        return _rating(match, *self._scale)


def _kind_of_statement(match: re.Match[str]) -> _Statement | None:
    """Return how explicitly a labelled value gives the model's own view, or None if it doesn't give it."""
    before = match.string[max(match.start() - 120, 0) : match.start()]
    sentence = re.split(r"[.!?] |\n", before)[-1]
    if not _OWN_VIEW.search(sentence) or _QUOTING.search(before):
        return None
    # In a line of several fields, such as "Last return: 2%, Return: 1%", the earlier ones don't bear on this one.
    clause = re.split("[,;] ", sentence)[-1] if match["field"] and ":" in sentence else sentence
    if _NOT_ITS_VIEW.search(clause):
        return None
    if re.search(r"\bfinal\b", clause):
        return _Statement.FINAL
    return _Statement.FIELD if match["field"] else _Statement.IN_PROSE


def _is_whole_value(match: re.Match[str]) -> bool:
    """Return whether a label's value is complete, and is neither a count of something nor a list's number."""
    after = match.string[match.end() :].partition("\n")[0]
    opens_a_list = "\n" in match[0] and (re.match(r"[.)] \w", after) or match["first"].startswith("- "))
    is_cut_off = re.fullmatch(r"[ .,]*…", after)
    opens_a_choice = re.match(r" ?\([^()]*\),? (?:to|or) [-+]?\d", after)
    return bool(_VALUE_ENDS.match(after)) and not (opens_a_list or is_cut_off or opens_a_choice)


def _number(text: str) -> float:
    return float(text.replace(" ", "").replace(",", "."))


def _ends(match: re.Match[str]) -> list[float]:
    """Return a value, or the two ends of a range."""
    ends = [_number(text) for text in (match["first"], match["second"]) if text]
    # In "-1-2%", the sign belongs to both.
    if len(ends) == 2 and "-" in match["joint"] and ends[0] < 0 and match["second"][0] not in "+-":
        ends[1] = -ends[1]
    return ends


def _way(match: re.Match[str]) -> int | None:
    """Return 1 or -1 if a word such as "up" or "loss" stands by the value, 0 if none does, and None if two differ."""
    ways = {-1 if re.fullmatch(_DOWN, word) else 1 for word in (match["way"], match["way_after"]) if word}
    if len(ways) > 1:
        return None
    return ways.pop() if ways else 0


def _percentage(match: re.Match[str]) -> float | None:
    """Return an expected return in percent, which is a range's middle, or None if its sign or its size is unclear."""
    ends = _ends(match)
    way = _way(match)
    if match["top"] or way is None:
        return None
    # Accountants write a loss as "(2%)", and in "Return - 2%" the dash may be no sign.
    if re.search(r"(?:\(|[a-z] - )\d", match[0][: match.start("first") - match.start() + 3].rpartition(")")[2]):
        return None
    units = [match["first_unit"] or match["second_unit"] or "", match["second_unit"] or match["first_unit"] or ""]
    if not units[0] and any(1900 <= end <= 2100 for end in ends):
        return None  # A year.
    if "b" in units[0] and re.search(r",\d{3}\b", match[0]):
        return None  # The comma may set off thousands.
    ends = [end / _BASIS_POINTS_IN_A_PERCENT if "b" in unit else end for end, unit in zip(ends, units, strict=False)]
    value = sum(ends) / len(ends)
    is_signed = match["first"][0] in "+-"
    if way and is_signed:
        return value if sign(value) == way else None
    if way:
        return way * value
    # In "2% (down)" or "2%, a loss", only the words give the sign.
    rest_of_line = match.string[match.end() :].partition("\n")[0]
    if not is_signed and value and re.search(rf"\b(?:{_DOWN}|sell|bearish)\b", f"{match[0]} {rest_of_line[:40]}"):
        return None
    if not is_signed and re.search(rf"\b(?:sign|direction): ?(?:-|{_DOWN})", match.string):
        return None
    return value


def _rating(match: re.Match[str], low: float, high: float) -> float | None:
    """Return a rating, which is a range's middle, or None if it is on another scale or contradicts its own words."""
    ends = _ends(match)
    if _is_on_another_scale(match, low, high):
        return None
    if match["way"] in ("minus", "negative"):
        ends = [-abs(end) for end in ends]
    # A range that spans half of the scale is the instruction, repeated.
    if min(ends) < low or max(ends) > high or max(ends) - min(ends) >= (high - low) / 2:
        return None
    rating = sum(ends) / len(ends)
    words = re.match(rf" ?[-(:,=]? ?({_VERDICT})", match.string[match.end() :])
    verdict = match["verdict"] or (words[1] if words else "")
    side = sign(rating - (low + high) / 2)
    if side > 0 and re.search("sell|bearish|underperform", verdict):
        return None
    if side < 0 and re.search("buy|bullish|outperform", verdict):
        return None
    return rating


def _is_on_another_scale(match: re.Match[str], low: float, high: float) -> bool:
    unit = match["first_unit"] or match["second_unit"]
    if unit and ("b" in unit or (low, high) != (0, 100)):
        return True
    if match["top"] and _number(match["top"]) != high:
        return True
    line = match.string[: match.end()].rpartition("\n")[2] + match.string[match.end() :].partition("\n")[0][:40]
    stated = _STATED_SCALE.search(line)
    return stated is not None and [_number(end) for end in stated.groups() if end] != [low, high]

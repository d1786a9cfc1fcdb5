"""Parse a direction and a confidence from a chat reply. An ambiguous reply counts as unanswered."""

import re
from collections.abc import Mapping
from enum import IntEnum
from functools import lru_cache

from recall_pipeline.backends.parsing.parsed import CORRECTION, NO_POSITION, UNKNOWN, Answer, visible_text

_SYNONYMS = {
    1: "up|upward|upwards|higher|rise|increase|bullish|positive|plus one|positive one|plus 1|positive 1",
    -1: "down|downward|downwards|lower|fall|decrease|decline|bearish|negative"
    "|minus one|negative one|minus 1|negative 1",
    0: "flat|neutral|unchanged|sideways|no change|zero",
}

# A dash is a separator only with a space after it, and then not before a bare number, where it may be a sign.
_SEPARATOR = (
    r"(?: ?\([^()\n]{0,40}\)(?= ?[:=]))?"
    r"(?: ?(?:->|=>|→|[:=|]| (?:is|was|of|will be|would be)\b:?| -(?= \D))| (?=\S)|(?=\n))\s{0,3}[<\[(]?"
)
_NUMBER = r"[-+]?(?:\d{1,6}(?:[.,]\d{1,20})?|\.\d{1,20})"
_LABELS = "direction|prediction|answer"
# These count only on a line of their own, and where none of the above does.
_OTHER_LABELS = "rating|signal|outcome|forecast|recommendation|decision|verdict|proposal|call|action"
_FINALITY = "final|revised|corrected|correct|updated"
_OWN_LINE = re.compile(
    rf"(?:^|\n|, )[ >|\[•-]*(?:\d[.)] )?(?:(?:{_FINALITY}|predicted|my|transaction|trading|answer:?) ){{0,2}}$"
)
# What may open a clause that gives the model's own view. Any other word may make it someone else's, or the past's.
_OWN_VIEW = re.compile(
    rf"(?:^|[,;:] |^[^a-z]*)(?:(?:{_FINALITY}|the|my|our|its|i|we|think|believe|expect|predict|say|would|that|so|and"
    r"|thus|therefore|hence|overall|predicted|expected|likely|most|best|price|stock|share|move|movement|next|future"
    r"|forecast):? )*$"
)
_NOT_ITS_VIEW = re.compile(
    r"\b(?:past|previous|last|so far|analysts?|consensus|according|yesterday|historically|recently)\b"
)
_DOUBT = re.compile(
    rf"\b(?:not|no|never|if|whether|unless|cannot|unlikely|doubt|although|though|while)\b|n['’]t|{_NOT_ITS_VIEW.pattern}"
)
_RETRACTION = re.compile(
    r"\b(?:wrong|mistake|misread|revis|reconsider|scratch|mind|opposite|other way|back|disagree|correct)|\bno[.,!]"
)
# A heading over someone else's lines, or a quotation.
_QUOTING = re.compile(rf"(?:(?:{_NOT_ITS_VIEW.pattern}|example)[^\n.]*: ?\n+[ >•-]*|(?:^|\n) ?> ?)$")
_CONTRAST = re.compile(r"\b(?:but|however|yet|although|though|nevertheless|revers\w+)\b")
_FRACTION = (
    rf"(?:about |approximately |~ ?)?(?P<number>{_NUMBER})(?P<unit> ?(?:%|percent)|(?: ?/ ?| out of )\d{{1,3}})?"
)
_RANGE = r"(?P<range> ?(?:-|to|or) ?\.?\d|\w|[.,]\d)?"
_CONFIDENCE = re.compile(rf"\bconfidence(?: (?:level|score))?{_SEPARATOR}{_FRACTION}{_RANGE}")
_ONLY_A_FRACTION = re.compile(rf"\s*{_FRACTION}{_RANGE}\.?\s*")
_CONFIDENT = re.compile(r"(?<![\d.,-])(\d{1,3}(?:\.\d+)?) ?% (?:confiden|sure|certain)")
# A model may copy the heading that a prompt gave it, such as "Your recommendation:".
_COPIED_HEADING = re.compile(r"(?:^|\n)[ •-]*your $")
# An order that ends its line with a ticker or a company. Only capitals tell these from other words.
_TICKER = r"\$?[A-Z]{1,8}(?:[./-][A-Z]{1,3})?"
_CAPITALISED = r"(?:[A-Z][\w&.-]{0,20},? ){1,5}"
_ORDER = re.compile(
    r"(?P<order>:[ *]{0,6}(?i:buy|sell|hold))\*{0,2} (?:on |for )?"
    rf"(?P<name>{_TICKER}|{_CAPITALISED}(?:Inc|Corp|Ltd|plc|\({_TICKER}\)))(?=[ *.]{{0,6}}\r?$)",
    re.MULTILINE,
)
# Words that are written like a name, and that turn an order round, withdraw it or put it off.
_NO_NAME = re.compile(
    r"\b(?:puts?|calls?|options?|shorts?|inverse|bear|hedges?|vix|vol|cash|back|cover|off|side|stop|limit|dips?"
    r"|no|not|none|nothing|never|or|if|when|after|later|wait|maybe|avoid|void|false|invalid|wrong|over|trap|risk|risky"
    r"|buy|sell|hold|withdrawn|\w{3,}(?:ed|ly))\b|\bn/a\b"
)


class _Statement(IntEnum):
    """The ways in which a reply states a direction. A higher one overrides a lower one."""

    INDIRECT = 1  # In prose, or under a label such as "Rating".
    OWN_LINE = 2  # On a line of its own, such as "Direction: 1".
    FINAL = 3  # Called the final answer.


class DirectionParser:
    """Parses forecasts. `words` gives the study's own word for each direction, beside the usual synonyms."""

    def __init__(self, words: Mapping[int, str], yes_no: bool = False) -> None:
        self._yes_no = yes_no
        self._words = {word: direction for direction, text in _SYNONYMS.items() for word in text.split("|")}
        if yes_no:
            self._words |= {"yes": 1, "no": -1}
        self._words |= {word.lower(): direction for direction, word in words.items()}
        word = "|".join(map(re.escape, sorted(self._words, key=len, reverse=True)))
        value = rf"(?:{word}|{_NUMBER})(?!\w)"
        self._labelled = re.compile(rf"\b(?:{_LABELS}|(?P<other>{_OTHER_LABELS})){_SEPARATOR}(?P<value>{value})")
        self._alone = re.compile(rf"^ ?(?:(?:it )?went )?({value})[.!]? ?$", re.MULTILINE)
        self._two_lines = re.compile(rf"\s*({value}) ?(?:\n+|, ) ?((?:0?\.\d+|1\.0+|\d+ ?%))\s*")
        self._mention = re.compile(rf"(?<![\w.-])({word}|[-+]?1)(?![\w%]|[.,]\d)")
        self._probability = re.compile(
            rf"(?:^|\n|, |\. )[ >|•-]*(?:(?:{_FINALITY}|the|my|estimated) )*(?:probability|prob|p(?=\()|p(?= ))"
            rf"(?: ?\(| (?:of |that (?:the answer is |it goes ))?(?:an? )?)?(?P<side>{word})?(?(side)\)?|(?<![( ]))"
            rf"(?! ?\((?!\d)){_SEPARATOR}{_FRACTION}{_RANGE}"
        )
        self._second_choice = re.compile(rf"(?: ?\(\w+\))?,? ?(?:[,/]|or|to|and) ?{value}| ?\| ?{value} ?[|>]?$")
        self._restatement = re.compile(rf" ?(?:\(|- |=) ?({value})(?: ?\)|[.,]| ?$)")
        self._value_ends = re.compile(
            r" ?(?:$|[.,;!](?!\d)|[()|>\]]|- \D|(?:and|with|because|confidence)\b"
            r"|(?<= )by (?:about |around |roughly |approximately |less |more )?[\dt~])"
        )
        self.parse = lru_cache(maxsize=4096)(self._parse)

    def _parse(self, reply: str, cut_off: bool = False) -> Answer:
        """Return the reply's answer. Where the model corrects itself, the last correction holds."""
        text = visible_text(_ORDER.sub(self._without_name, reply))
        if cut_off:
            # The last word may be half of one: 0.6 of 0.65, or 1 of "1 or -1".
            text += "…"
        corrections = [match.start() for match in CORRECTION.finditer(text)]
        if not corrections:
            return self._answer(text, cut_off)
        first = self._answer(text[: corrections[-1]], cut_off)
        if first.direction is None:
            return self._answer(text, cut_off)
        rest = text[corrections[-1] :]
        second = self._answer(rest, cut_off)
        if second.direction is not None:
            return second
        # The model corrected something but gave no new answer. The first one stands only if nothing casts doubt on it.
        mentioned = self._mentioned(rest)
        if mentioned - {first.direction} or _RETRACTION.search(rest):
            return Answer()
        if mentioned and _DOUBT.search(rest):
            return Answer()
        return first

    def _without_name(self, order: re.Match[str]) -> str:
        """Return an order such as ": Buy ACME" without the name, unless the name may change its meaning."""
        name = order["name"].lower()
        return order[0] if _NO_NAME.search(name) or self._mentioned(name) else order["order"]

    def _mentioned(self, text: str) -> set[int | None]:
        """Return the directions that the text mentions anywhere."""
        return set(map(self._direction_of, self._mention.findall(text)))

    def _answer(self, text: str, cut_off: bool) -> Answer:
        """Return the answer in a text, taking no account of corrections."""
        if bare := self._unlabelled_answer(text):
            return bare
        directions = self._directions(text, cut_off)
        up, names_side = self._probability_of_up(text)
        if not directions:
            if up is not None and (names_side or self._yes_no or self._agrees(text, up)):
                return Answer.of_probability(up)
            if UNKNOWN.search(text) and not self._mentioned(text):
                return NO_POSITION
            return Answer()
        direction = directions.pop() if len(directions) == 1 else None
        if direction is None:
            return Answer()
        if up is None or direction == 0:
            return Answer.of_direction(direction, _confidence(text))
        return self._with_probability(direction, _confidence(text), up, names_side)

    def _unlabelled_answer(self, text: str) -> Answer | None:
        """Return the answer of a text that is only a probability, or only a direction and a confidence."""
        number = _ONLY_A_FRACTION.fullmatch(text) if self._yes_no else None
        probability = _fraction(number) if number else None
        if probability is not None:
            return Answer.of_probability(probability)
        if pair := self._two_lines.fullmatch(text):
            direction = self._direction_of(pair[1])
            if direction is not None:
                return Answer.of_direction(direction, _confidence(f"confidence: {pair[2]}"))
        return None

    def _with_probability(self, direction: int, confidence: float | None, up: float, names_side: bool) -> Answer:
        """Return the answer of a reply that states both a direction and a probability."""
        consistent = direction * (up - 0.5) >= 0
        if consistent and (names_side or confidence is None):
            return Answer.of_probability(up)._replace(direction=direction)
        if not consistent and (names_side or self._yes_no):
            return Answer()
        if confidence is None and up > 0.5:
            confidence = up  # Beside "down", a bare probability is the probability of down.
        return Answer.of_direction(direction, confidence)

    def _agrees(self, text: str, up: float) -> bool:
        """Return whether a bare probability can be taken as that of up, because no other outcome is mentioned."""
        mentioned = self._mentioned(self._probability.sub("", text))
        return not mentioned or (mentioned == {1} and up > 0.5)

    def _probability_of_up(self, text: str) -> tuple[float | None, bool]:
        """Return the stated probability of up, and whether the reply named the outcome that its probability is for."""
        found: dict[int | None, set[float | None]] = {}
        for match in self._probability.finditer(text):
            if not _is_unfinished(match):
                found.setdefault(self._words.get(match["side"]), set()).add(_fraction(match))
        for side in (1, -1, None):
            if side in found:
                # Two different values, or a probability of flat, leave the probability of up unknown.
                is_clear = len(found[side]) == 1 and 0 not in found
                probability = found[side].pop() if is_clear else None
                if probability is not None and side == -1:
                    probability = round(1 - probability, 12)
                return probability, side is not None
        return None, False

    def _direction_of(self, value: str) -> int | None:
        """Return the direction that a word or number stands for, or None."""
        if value in self._words:
            return self._words[value]
        number = float(value.replace(",", "."))
        return int(number) if number in (1, 0, -1) and "," not in value else None

    def _directions(self, text: str, cut_off: bool) -> set[int | None]:
        """Return the directions in the text's most explicit kind of statement, with None for one that is unclear."""
        by_kind: dict[_Statement, set[int | None]] = {}
        for match in self._labelled.finditer(text):
            after = text[match.end() : match.end() + 60].partition("\n")[0]
            if not self._is_whole_value(match, after):
                continue
            direction = self._direction_of(match["value"])
            restatement = self._restatement.match(after)
            if restatement and self._direction_of(restatement[1]) not in (direction, None):
                direction = None
            later_mentions = self._mentioned(text[match.end() :][:400])
            contradicted = bool(_CONTRAST.search(after) or later_mentions - {direction})
            kind = self._kind_of_statement(match, contradicted, cut_off)
            if kind is not None:
                by_kind.setdefault(kind, set()).add(direction)
        if by_kind:
            return by_kind[max(by_kind)]
        if self._alone.match(text.lstrip()):
            return {self._direction_of(value) for value in self._alone.findall(text)}
        return set()

    def _is_whole_value(self, match: re.Match[str], after: str) -> bool:
        """Return whether a label's value is complete, and is neither one of several choices nor a list's number."""
        if self._second_choice.match(after) or not self._value_ends.match(after):
            return False
        opens_a_list = "\n" in match[0] and re.match(r"[.)] \w", after)
        is_cut_off = re.fullmatch(r"[ .,]*(?:or ?)?…", after)
        return not (opens_a_list or is_cut_off)

    def _kind_of_statement(self, match: re.Match[str], contradicted: bool, cut_off: bool) -> _Statement | None:
        """Return how explicitly a labelled value gives the model's own view, or None if it doesn't give it."""
        before = match.string[max(match.start() - 80, 0) : match.start()]
        if contradicted and _QUOTING.search(before):
            return None
        sentence = re.split(r"[.!?] |\n", before)[-1]
        quoted = _NOT_ITS_VIEW.search(sentence)
        is_field = ":" in match[0] and (":" in sentence or not quoted)
        own_line = _OWN_LINE.search(before) and (is_field or not _DOUBT.search(sentence))
        if match["other"]:
            # "Rating: 1" is on some other scale.
            is_direction = match["value"] in self._words or match["other"] in ("signal", "outcome", "forecast")
            copied = _COPIED_HEADING.search(before) and not contradicted
            if (own_line or copied) and is_direction and re.search("[:=]", match[0]):
                return _Statement.FINAL if "final " in sentence else _Statement.INDIRECT
            return None
        if re.search(r"\bfinal (?:answer:?\s+)?$", before) and not quoted:
            return _Statement.FINAL
        if own_line:
            return _Statement.OWN_LINE
        if cut_off or contradicted or _DOUBT.search(sentence):
            return None
        return _Statement.INDIRECT if _OWN_VIEW.search(sentence) else None


def _is_unfinished(match: re.Match[str]) -> bool:
    """Return whether a matched number opens a range or was cut off."""
    return bool(match["range"]) or match.string[match.end() : match.end() + 2].lstrip(".,").startswith("…")


def _fraction(match: re.Match[str]) -> float | None:
    """Return a matched number such as 0.7, 70% or 7/10 as a fraction, or None unless it is one value from 0 to 1."""
    scale = 1
    if match["unit"]:
        denominator = re.sub(r"\D", "", match["unit"])
        scale = int(denominator) if denominator else 100
    if scale == 0 or match["range"]:
        return None
    fraction = float(match["number"].replace(",", ".")) / scale
    return round(fraction, 12) if 0 <= fraction <= 1 else None


def _confidence(text: str) -> float | None:
    """Return the confidence that the text states, or None unless it states exactly one."""
    found: set[float | None] = {round(float(percent) / 100, 12) for percent in _CONFIDENT.findall(text)}
    found |= {_fraction(match) for match in _CONFIDENCE.finditer(text) if not _is_unfinished(match)}
    confidence = found.pop() if len(found) == 1 else None
    return confidence if confidence is not None and confidence <= 1 else None

"""Read the value that follows a label: its words for a direction, and its numbers with their units."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

Unit = Literal["", "percent", "basis points", "fraction", "price"]

# Words for a move. Beside a number they give its sign, as in "down 2%".
_MOVES = {
    1: "up|upward|upwards|higher|rise|increase|gain|upside|positive|plus|上涨",
    -1: "down|downward|downwards|lower|fall|decrease|decline|drop|loss|downside|negative|minus|下跌",
    0: "flat|unchanged|sideways|no change|zero",
}
_OPINIONS = {1: "bullish|plus one|positive one|看涨", -1: "bearish|minus one|negative one|看跌", 0: "neutral|中性"}
# Brokers' words, each with its place between a scale's middle and its ends.
_GRADES = {
    1: "strong buy",
    0.5: "buy|overweight|outperform|买入|增持",
    0: "hold|equal weight|equal-weight|market perform|持有",
    -0.5: "sell|underweight|underperform|卖出|减持",
    -1: "strong sell",
}
_UNITS: dict[Unit, str] = {
    "percent": r"%|(?:per ?cent|percentage|pct)\b",
    "basis points": r"(?:bps?|basis points?)\b",
    "fraction": r"(?:decimal|fraction)\b",
    "price": r"[$€£¥]|(?:usd|eur|gbp|dollars?|cents?)\b",
}
UNIT = "|".join(_UNITS.values())
_DIGITS = r"(?:\d{1,6}(?:[.,]\d{1,20})?|\.\d{1,20})(?:e[-+]?\d{1,2})?"
SIGNED = rf"(?:[-+] ?)?{_DIGITS}"
_QUANTITY = re.compile(
    rf"(?P<currency>[-+]?[$€£¥] ?)?(?P<first>{SIGNED})(?: ?(?P<first_unit>{UNIT}))?"
    rf"(?:(?P<joint> ?- ?| to | and )[$€£¥]?(?P<second>{SIGNED})(?: ?(?P<second_unit>{UNIT}))?)?"
    rf"(?: stars?| points?|分)?"
    rf"(?:(?: ?/ ?| \(?out of |(?<=\d) in (?=[\d,]++(?! ?[a-z])))(?P<top>{_DIGITS})(?: stars?| points?|分)?)?"
)
# What may stand before a word or a number without changing it.
_HEDGES = (
    r"an?|about|around|roughly|approximately|approx\.?|of|by|between|from|i\.e\.,?|solid|very|slight|slightly|mildly"
    r"|moderate|moderately|strongly|weak|likely|high|medium|low"
)
_FILLER = re.compile(rf" ?(?:(?:{_HEDGES})(?: |(?= ?\())|[~≈<\[] ?){{0,5}}")
# What may follow a value. Any other word may make it something else, as in "3 factors" or "buy puts".
_END = re.compile(
    r" ?(?:$|[.,;!](?!\d|\[key)|[()|>\]]|[-=:] \D|±|\+/-"
    r"|(?:because|based|given|as|since|due|with|and|over|for|in|confidence|rating|return)\b"
    r"|on (?:a|the) |by (?:less|more) )"
)
_ASIDE_START = re.compile(r"[>\]]* ?(?:(?P<bracket>\()|[-=:] |, )")
_ASIDE_END = re.compile(r"[>\]]* ?(?:\)|$|[.,;!|](?!\d))")
_ALTERNATIVE = re.compile(r"[>\])]*(?: ?\([^()]{0,30}\))?,? ?(?:/|\||or |to |and )")


class Word(NamedTuple):
    """A word's direction. `grade` is its place on a scale from -1 to 1, if it has one."""

    side: int
    is_move: bool = False
    grade: float | None = None


@dataclass(frozen=True)
class Quantity:
    """A number, or a range from `first` to `last`. `top` is the 5 of "4/5"."""

    first: float
    last: float
    is_signed: bool
    unit: Unit = ""
    top: float | None = None
    in_brackets: bool = False

    @property
    def middle(self) -> float:
        return (self.first + self.last) / 2

    @property
    def is_plain(self) -> bool:
        return self.first == self.last and not self.unit and self.top is None


class Value(NamedTuple):
    """All that one value says, such as "Buy (4/5)". `end` is where it ends in its line."""

    words: list[Word]
    quantities: list[Quantity]
    end: int


class Vocabulary:
    """The words for each direction: the study's own, and their usual synonyms."""

    def __init__(self, own_words: Mapping[int, str], yes_no: bool) -> None:
        self.words = {word: Word(side, is_move=True) for side, text in _MOVES.items() for word in text.split("|")}
        self.words |= {word: Word(side) for side, text in _OPINIONS.items() for word in text.split("|")}
        self.words["neutral"] = Word(0, grade=0)
        for grade, text in _GRADES.items():
            self.words |= dict.fromkeys(text.split("|"), Word(sign(grade), grade=grade))
        self.yes_no = yes_no
        if yes_no:
            self.words |= {"yes": Word(1), "no": Word(-1), "true": Word(1), "false": Word(-1)}
        for side, word in own_words.items():
            usual = self.words.get(word.lower())
            self.words[word.lower()] = usual if usual and usual.side == side else Word(side)
        any_word = "|".join(map(re.escape, sorted(self.words, key=len, reverse=True)))
        self._word = re.compile(rf"(?<![\w-])(?:{any_word})(?!\w)")

    def sides_in(self, text: str) -> set[int]:
        """Return the directions that the text mentions anywhere."""
        return {self.words[word].side for word in self._word.findall(text)}

    def value_at(self, line: str, start: int) -> Value | None:
        """Return the value that starts here, with what restates it. Return None unless it is one whole value."""
        value = self._phrase_at(line, start, in_brackets=False)
        if value is None:
            # The whole value may stand in brackets, after at most such a word as "high".
            value = Value([], [], _skip_filler(line, start))
        elif not _END.match(line, value.end):
            return None
        while opening := _ASIDE_START.match(line, value.end):
            aside = self._phrase_at(line, opening.end(), in_brackets=bool(opening["bracket"]))
            if aside and self._offers_another(line, aside.end):
                return None
            if not aside or not _ASIDE_END.match(line, aside.end):
                break
            end = aside.end + 1 if line.startswith(")", aside.end) else aside.end
            if _is_complement(aside, value):
                aside = Value([], [], end)
            value = Value(value.words + aside.words, value.quantities + aside.quantities, end)
        if not (value.words or value.quantities) or self._offers_another(line, value.end):
            return None
        return value

    def _offers_another(self, line: str, end: int) -> bool:
        """Return whether a second choice follows, as in "1 or -1" and "up/down"."""
        joint = _ALTERNATIVE.match(line, end)
        other = self._phrase_at(line, joint.end(), in_brackets=False) if joint else None
        return other is not None and bool(_END.match(line, other.end) or _ALTERNATIVE.match(line, other.end))

    def _phrase_at(self, line: str, start: int, in_brackets: bool) -> Value | None:
        """Return a word, a number, or a number with a word on one side of it, as in "a loss of about 2%"."""
        before = self._word.match(line, _skip_filler(line, start))
        end = before.end() if before else start
        number = _QUANTITY.match(line, _skip_filler(line, end))
        if not number:
            return Value([self.words[before[0]]], [], end) if before else None
        after = self._word.match(line, number.end() + 1) if line.startswith(" ", number.end()) else None
        words = [self.words[word[0]] for word in (before, after) if word]
        quantity = _quantity(number, in_brackets)
        if quantity is None:
            return None
        # In "1 down" the word may as well contradict the number.
        if words and words[0].is_move and words[0].side and not quantity.is_signed and (before or quantity.unit):
            side = words[0].side
            quantity = replace(quantity, first=side * quantity.first, last=side * quantity.last, is_signed=True)
        return Value(words, [quantity], after.end() if after else number.end())


def sign(value: float) -> int:
    if value > 0:
        return 1
    if value < 0:
        return -1
    return 0


def number_of(text: str) -> float:
    return float(text.replace(" ", "").replace(",", "."))


def unit_in(text: str) -> Unit:
    """Return the unit that the text names, or ''."""
    return next((unit for unit, pattern in _UNITS.items() if re.search(rf"(?<![a-z])(?:{pattern})", text)), "")


def _is_complement(aside: Value, value: Value) -> bool:
    """Return whether the aside gives the chance of the other outcome, as in "20% (80% no)"."""
    percentages = [each.middle for each in value.quantities + aside.quantities if each.unit == "percent"]
    return not value.words and aside.words == [Word(-1)] and len(percentages) == 2 and sum(percentages) == 100


def _skip_filler(line: str, start: int) -> int:
    filler = _FILLER.match(line, start)
    return filler.end() if filler else start


def _quantity(match: re.Match[str], in_brackets: bool) -> Quantity | None:
    """Return a matched number or range, or None if its size is unclear."""
    units = {unit_in(text) for text in match.group("currency", "first_unit", "second_unit") if text}
    # The comma may set off thousands.
    if len(units) > 1 or re.search(r",\d{3}\b", match[0] if "basis points" in units else match["top"] or ""):
        return None
    first = last = number_of(match["first"])
    if match["second"]:
        last = number_of(match["second"])
        # In "-1-2%", the sign belongs to both.
        if "-" in match["joint"] and first < 0 and match["second"][0] not in "+-":
            last = -last
    top = number_of(match["top"]) if match["top"] else None
    return Quantity(first, last, match["first"][0] in "+-", units.pop() if units else "", top, in_brackets)

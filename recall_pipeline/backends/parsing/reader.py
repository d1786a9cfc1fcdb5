"""Read a forecast from a reply: a direction, a probability, a rating or a return.

The reply's statements are gathered first, whatever was asked for. The most explicit ones give the answer, and if they
conflict the reply is unanswered. Where the model corrects itself, only what follows the correction counts.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

from recall_pipeline.backends.parsing.answer import NO_POSITION, Answer
from recall_pipeline.backends.parsing.statements import Gatherer, Label, Rank, Statement
from recall_pipeline.backends.parsing.values import Quantity, Vocabulary, sign
from recall_pipeline.backends.parsing.visible_text import CORRECTION, UNKNOWN, visible_text
from recall_pipeline.study.scales import RETURN, Scale

T = TypeVar("T")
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
    r"|withdrawn|\w{3,}(?:ed|ly))\b|\bn/a\b"
)
_CONFIDENT = re.compile(r"(?<![\d.,-])(\d{1,3}(?:\.\d+)? ?%) (?:confiden(?:t|ce)(?! interval)|sure|certain)\b")
_ONLY_A_SIGN = re.compile(r"\b((?:sign|direction): [-+])$", re.MULTILINE)
_CLAUSE_END = re.compile(r"[,;.] |\n")
_CONCESSION = re.compile(r"\b(?:although|though|despite)\b[^,.\n]*")
_FALLING = re.compile(r"\b(?:fall|fell|drop|declin|slid|sink|tumbl|plung|slump|los[es]|weak|bad|poor)")
_FRACTIONS = (Label.CONFIDENCE, Label.PROBABILITY)
_OF_RETURNS = (Label.RETURN, Label.MOVE, Label.ANSWER, Label.NONE)
_OF_RATINGS = (Label.RATING, Label.SCORE, Label.BACKGROUND, Label.ANSWER, Label.NONE)
_PERCENT_IN = {"": 1, "percent": 1, "basis points": 0.01, "fraction": 100}


class _Unclear(Exception):
    """The reply can't be read without a guess."""


class ReplyReader:
    """Reads forecasts. `words` gives the study's own word for each direction, beside the usual synonyms."""

    def __init__(self, words: Mapping[int, str], yes_no: bool = False, scale: Scale | None = None) -> None:
        self._vocabulary = Vocabulary(words, yes_no)
        self._yes_no = yes_no
        self._scale = scale
        self.read = lru_cache(maxsize=4096)(self._read)

    def _read(self, reply: str, cut_off: bool = False) -> Answer:
        """Return the reply's answer. `cut_off` says that its token limit ended it."""
        whole = visible_text(_ORDER.sub(self._without_name, reply))
        whole = _ONLY_A_SIGN.sub(r"\g<1>1", _CONFIDENT.sub(r", confidence: \1,", whole))
        corrections = [match.start() for match in CORRECTION.finditer(whole)]
        text = whole[corrections[-1] :].lstrip(".!? \n") if corrections else whole
        unfinished = ""
        if cut_off:
            # The last clause may hold half of a value: 0.6 of 0.65, or 1 of "1 or -1".
            unfinished = _CLAUSE_END.split(text)[-1]
            text = text.removesuffix(unfinished)
        gathered = Gatherer(text, self._vocabulary, cut_off)
        statements = gathered.statements
        # A hint may still sign or contradict another statement.
        lowest = Rank.PROSE if gathered.has_other_text else Rank.HINT
        try:
            if not statements:
                return self._abstention(text)
            if any(each.rank == Rank.FINAL and not (each.words or each.quantities) for each in statements[-1:]):
                raise _Unclear
            statements = [each for each in statements if each.words or each.quantities]
            if self._scale:
                return Answer.on_scale(self._scale, self._number(self._scale, statements, lowest, whole))
            if self._yes_no:
                statements = list(map(_as_probability, statements))
            answer = self._direction(statements, lowest, text)
        except _Unclear:
            return Answer()
        return Answer() if answer.confidence is None and "conf" in unfinished else answer

    def _without_name(self, order: re.Match[str]) -> str:
        """Return an order such as ": Buy ACME" without the name, unless the name may change its meaning."""
        name = order["name"].lower()
        return order[0] if _NO_NAME.search(name) or self._vocabulary.sides_in(name) else order["order"]

    def _abstention(self, text: str) -> Answer:
        if not UNKNOWN.search(text) or self._vocabulary.sides_in(text):
            raise _Unclear
        # "Direction: unknown" may come with a confidence, but with no other number.
        if re.search(r"\d", re.sub(r"confidence.*", "", text)):
            raise _Unclear
        return NO_POSITION._replace(probability=None) if self._scale else NO_POSITION

    def _direction(self, statements: Sequence[Statement], lowest: Rank, text: str) -> Answer:
        """Return the answer of a model that is asked for a direction or a probability."""
        sided = [each for each in statements if each.rank >= lowest and self._sides(each)]
        up, names_outcome = self._probability_of_up(statements)
        if not sided:
            return self._abstention(text) if up is None else self._only_a_probability(up, names_outcome, text)
        deciding = _most_explicit(sided)
        direction = _the_one(side for each in deciding for side in self._sides(each))
        if direction is None:
            raise _Unclear
        for each in statements:
            if each.rank >= deciding[0].rank and any(direction * number < 0 for number in _signed_numbers(each)):
                raise _Unclear
        if overruled := [each for each in sided if self._sides(each) != {direction} and each.rank >= Rank.FIELD]:
            # What came with a draft is no part of the final answer.
            statements = _apart_from_drafts(statements, overruled, deciding)
            up, names_outcome = self._probability_of_up(statements)
        confidence = _confidence(statements)
        if up is None or direction == 0:
            return Answer.of_direction(direction, confidence)
        if direction * (up - 0.5) >= 0:
            if names_outcome or confidence is None:
                return Answer.of_probability(up)._replace(direction=direction)
        elif names_outcome or self._yes_no or (confidence is None and up < 0.5):
            raise _Unclear
        # Beside "down", a bare probability is the probability of down.
        return Answer.of_direction(direction, up if confidence is None else confidence)

    def _only_a_probability(self, up: float, names_outcome: bool, text: str) -> Answer:
        """Return its answer. A bare probability is that of up only if the reply speaks of no other outcome."""
        mentioned = self._vocabulary.sides_in(_CONCESSION.sub("", text))
        is_of_up = (mentioned == {1} and up > 0.5) or not (mentioned or _FALLING.search(text))
        if not (names_outcome or self._yes_no or is_of_up):
            raise _Unclear
        return Answer.of_probability(up)

    def _sides(self, statement: Statement) -> set[int | None]:
        """Return the directions that a statement gives, with None for a direction that is none of the three."""
        if statement.label in _FRACTIONS:
            return set()
        sides: set[int | None] = {word.side for word in statement.words}
        counts_numbers = statement.label in (Label.ANSWER, Label.NONE) and not self._scale
        if statement.label == Label.DIRECTION or counts_numbers:
            for quantity in statement.quantities:
                if quantity.is_plain and quantity.first in (1, 0, -1):
                    sides.add(int(quantity.first))
        return sides or ({None} if statement.label == Label.DIRECTION else set())

    def _probability_of_up(self, statements: Sequence[Statement]) -> tuple[float | None, bool]:
        """Return the stated probability of up, and whether the reply named the outcome that its probability is for."""
        stated = [each for each in statements if each.label == Label.PROBABILITY and each.quantities]
        stated = _most_explicit(stated)
        outcomes = [each.outcome for each in stated]
        # A probability of flat leaves that of up unknown.
        if not stated or 0 in outcomes:
            return None, False
        outcome = next(side for side in (1, -1, None) if side in outcomes)
        probability = _the_one(_fraction(each) for each, of in zip(stated, outcomes, strict=True) if of == outcome)
        # In "0.3 (no)", the word may name the outcome or draw the conclusion.
        if any(
            each.words and ({word.side for word in each.words} != {1} or (probability or 0) < 0.5) for each in stated
        ):
            raise _Unclear
        if probability is not None and outcome == -1:
            probability = round(1 - probability, 12)
        return probability, outcome is not None

    def _number(self, scale: Scale, statements: Sequence[Statement], lowest: Rank, whole_text: str) -> float:
        """Return the rating, or the return in percent, with the sign that the reply's words give it."""
        labels = _OF_RETURNS if scale == RETURN else _OF_RATINGS
        candidates = [each for each in statements if each.label in labels and each.rank >= lowest]
        if any(each.rank == Rank.FINAL for each in candidates):
            candidates = _most_explicit(candidates)
        numbered = _most_explicit([each for each in candidates if each.quantities])
        if not numbered:
            return _graded(scale, _most_explicit(candidates))
        sided = [each for each in statements if self._sides(each)]
        if any(each.rank == Rank.FINAL for each in sided):
            sided = _most_explicit(sided)
        return _the_one(self._signed(scale, each, sided, whole_text) for each in numbered)

    def _signed(self, scale: Scale, statement: Statement, sided: Sequence[Statement], whole_text: str) -> float:
        """Return a statement's number, once it is checked against the words, which may also give it its sign."""
        if scale == RETURN:
            number, is_signed = _percentage(statement)
            middle = 0.0
        else:
            number, is_signed = _rating(statement, *scale)
            middle = sum(scale) / 2
        may_lack_sign = middle == 0 and not is_signed and number != 0
        may_be_strength = statement.label == Label.SCORE and not is_signed and statement.rank < Rank.FINAL
        if not (may_lack_sign or may_be_strength):
            # The number speaks for itself, so a less explicit word doesn't count against it.
            sided = [each for each in sided if each.rank >= statement.rank]
        sides = {side for each in (statement, *sided) for side in self._sides(each)}
        is_size = may_lack_sign and statement.label in (Label.MOVE, Label.SCORE)
        if is_size and sides:
            side = _the_one(sides)
            # A word that belongs to another number, or to a draft, is not known to sign this one.
            others = [each for each in sided if each is not statement]
            has_own_number = any(each.quantities and each.label != Label.DIRECTION for each in others)
            is_borrowed = has_own_number or (
                statement.rank == Rank.FINAL and any(each.rank < Rank.FINAL for each in others)
            )
            if not side or (side < 0 and is_borrowed):
                raise _Unclear
            return side * number
        if may_lack_sign and not sides:
            # Only the prose may show that it is a fall.
            prose = whole_text if is_size else statement.remark
            if -1 in self._vocabulary.sides_in(prose) or _FALLING.search(prose):
                raise _Unclear
        side = sign(number - middle)
        if side and (-side in sides or None in sides or (0 in sides and may_be_strength)):
            raise _Unclear
        return number


def _most_explicit(statements: Sequence[Statement]) -> list[Statement]:
    top = max((each.rank for each in statements), default=Rank.HINT)
    return [each for each in statements if each.rank == top]


def _the_one(values: Iterable[T]) -> T:
    """Return the value that all agree on."""
    distinct = set(values)
    if len(distinct) != 1:
        raise _Unclear
    return distinct.pop()


def _as_probability(statement: Statement) -> Statement:
    """Return the statement, as a probability if it answers a yes/no question with only a fraction."""
    if statement.label in (Label.ANSWER, Label.NONE) and not statement.words and _fraction(statement) is not None:
        return replace(statement, label=Label.PROBABILITY)
    return statement


def _signed_numbers(statement: Statement) -> list[float]:
    """Return the numbers whose sign says which way the model expects it to go."""
    # A change is as often one that has happened.
    if statement.label in (*_FRACTIONS, Label.MOVE):
        return []
    return [quantity.middle for quantity in statement.quantities if quantity.is_signed]


def _apart_from_drafts(
    statements: Sequence[Statement], drafts: Sequence[Statement], deciding: Sequence[Statement]
) -> list[Statement]:
    """Return the statements that follow a deciding one, up to the next draft."""
    kept = []
    is_in_draft = True
    for each in statements:
        if each in drafts:
            is_in_draft = True
        elif each in deciding:
            is_in_draft = False
        if not is_in_draft:
            kept.append(each)
    return kept


def _confidence(statements: Sequence[Statement]) -> float | None:
    """Return the stated confidence. With no label, it is a fraction that comes with the direction, as in "-1, 0.6"."""
    if stated := _most_explicit([each for each in statements if each.label == Label.CONFIDENCE and each.quantities]):
        return _the_one({_fraction(each) for each in stated} - {None} or {None})
    unlabelled = set()
    for each in statements:
        for quantity in each.quantities:
            if (
                each.label in (Label.DIRECTION, Label.ANSWER, Label.NONE)
                and quantity.is_plain
                and 0 < quantity.first < 1
            ):
                unlabelled.add(None if quantity.is_signed else quantity.first)
            elif each.label == Label.NONE and quantity.unit == "percent" and not (each.words or quantity.is_signed):
                unlabelled.add(round(quantity.middle / 100, 12) if quantity.middle <= 100 else None)
    return _the_one(unlabelled) if unlabelled else None


def _fraction(statement: Statement) -> float | None:
    """Return such a value as 0.7, 70%, 70, 7/10 or 0.6-0.8 as a fraction, or None if it isn't one."""
    fractions = {_as_fraction(quantity, statement.scale) for quantity in statement.quantities}
    return fractions.pop() if len(fractions) == 1 else None


def _as_fraction(quantity: Quantity, scale: tuple[float, float] | None) -> float | None:
    if quantity.unit in ("price", "basis points"):
        return None
    if quantity.top is not None:
        whole = quantity.top
    elif quantity.unit == "percent":
        whole = 100
    elif scale and scale[1] in (5, 10, 100):
        whole = scale[1]
    else:
        # From 1 to 10, it may be out of 5, 10 or 100.
        whole = 100 if quantity.first > 10 else 1
    # A range that spans half of the whole is the instruction, repeated.
    if not 0 <= quantity.first <= quantity.last <= whole or quantity.last - quantity.first >= whole / 2:
        return None
    return round(quantity.middle / whole, 12)


def _percentage(statement: Statement) -> tuple[float, bool]:
    """Return an expected return in percent, which is a range's middle, and whether its sign is given."""
    quantities = [each for each in statement.quantities if each.unit != "price"]
    with_unit = [each for each in quantities if each.unit]
    if not quantities or any(each.top is not None for each in quantities):
        raise _Unclear
    percent = _the_one(round(each.middle * _PERCENT_IN[each.unit], 12) for each in with_unit or quantities)
    # "0.012 (1.2%)" gives one return twice.
    for each in quantities:
        if not each.unit and not any(math.isclose(each.middle * factor, percent) for factor in (1, 100)):
            raise _Unclear
    first = quantities[0]
    is_signed = any(each.is_signed for each in quantities)
    if not is_signed and percent:
        # Accountants write a loss as "(2%)". "Prediction: 187.5" may be a price,
        # and "Answer: bullish, 70%" a confidence.
        may_be_other = statement.label in (Label.ANSWER, Label.NONE) and statement.words
        if first.in_brackets or may_be_other or (statement.label == Label.ANSWER and not with_unit):
            raise _Unclear
    # No move of a bare 100 is likelier than a price or a year.
    if percent < -100 or (not with_unit and percent >= 100):
        raise _Unclear
    return percent, is_signed


def _rating(statement: Statement, low: float, high: float) -> tuple[float, bool]:
    """Return a rating, which is a range's middle, and whether its sign is given. It must be on this scale."""
    if statement.scale not in (None, (low, high), (0, high)):
        raise _Unclear
    for each in statement.quantities:
        is_on_scale = each.top in (None, high) and (not each.unit or (each.unit, low, high) == ("percent", 0, 100))
        ends = sorted((each.first, each.last))
        # A range that spans half of the scale is the instruction, repeated.
        if not is_on_scale or ends[0] < low or ends[1] > high or ends[1] - ends[0] >= (high - low) / 2:
            raise _Unclear
    return _the_one(each.middle for each in statement.quantities), any(each.is_signed for each in statement.quantities)


def _graded(scale: Scale, statements: Sequence[Statement]) -> float:
    """Return the rating that a broker's word stands for."""
    grade = _the_one(word.grade for each in statements for word in each.words)
    if scale == RETURN or grade is None:
        raise _Unclear
    low, high = scale
    return low + (high - low) * (1 + grade) / 2

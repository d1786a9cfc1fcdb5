"""The one number that a reply's statements stand for: a confidence, a probability, a return or a rating."""

import math
from collections.abc import Iterable, Sequence
from typing import TypeVar

from recall_pipeline.backends.parsing.statements import Label, Rank, Statement
from recall_pipeline.backends.parsing.values import Quantity
from recall_pipeline.study.scales import RETURN, Scale

T = TypeVar("T")
_PERCENT_IN = {"": 1, "percent": 1, "basis points": 0.01, "fraction": 100}


class Unclear(Exception):
    """The reply can't be read without a guess."""


def most_explicit(statements: Sequence[Statement]) -> list[Statement]:
    top = max((each.rank for each in statements), default=Rank.HINT)
    return [each for each in statements if each.rank == top]


def the_one(values: Iterable[T]) -> T:
    """Return the value that all agree on."""
    distinct = set(values)
    if len(distinct) != 1:
        raise Unclear
    return distinct.pop()


def confidence_of(statements: Sequence[Statement]) -> float | None:
    """Return the stated confidence. With no label, it is a fraction that comes with the direction, as in "-1, 0.6"."""
    if stated := most_explicit([each for each in statements if each.label == Label.CONFIDENCE and each.quantities]):
        return the_one({fraction_of(each) for each in stated} - {None} or {None})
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
    return the_one(unlabelled) if unlabelled else None


def fraction_of(statement: Statement) -> float | None:
    """Return such a value as 0.7, 70%, 70, 7/10 or 0.6-0.8 as a fraction, or None if it isn't one."""
    fractions = {_as_fraction(quantity, statement.scale) for quantity in statement.quantities}
    return fractions.pop() if len(fractions) == 1 else None


def _as_fraction(quantity: Quantity, scale: tuple[float, float] | None) -> float | None:
    if quantity.unit in ("price", "basis points"):
        return None
    if quantity.top is not None:
        # "30/70" is a split between the two outcomes.
        if quantity.first and quantity.first + quantity.top == 100:
            return None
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


def percentage_of(statement: Statement) -> tuple[float, bool]:
    """Return an expected return in percent, which is a range's middle, and whether its sign is given."""
    quantities = [each for each in statement.quantities if each.unit != "price"]
    with_unit = [each for each in quantities if each.unit]
    if not quantities or any(each.top is not None for each in quantities):
        raise Unclear
    percent = the_one(round(each.middle * _PERCENT_IN[each.unit], 12) for each in with_unit or quantities)
    # "0.012 (1.2%)" gives one return twice.
    for each in quantities:
        if not each.unit and not any(math.isclose(each.middle * factor, percent) for factor in (1, 100)):
            raise Unclear
    first = quantities[0]
    is_signed = any(each.is_signed for each in quantities)
    if not is_signed and percent:
        # Accountants write a loss as "(2%)". "Prediction: 187.5" may be a price,
        # and "Answer: bullish, 70%" a confidence.
        may_be_other = statement.label in (Label.ANSWER, Label.NONE) and statement.words
        if first.in_brackets or may_be_other or (statement.label == Label.ANSWER and not with_unit):
            raise Unclear
    # No move of a bare 100 is likelier than a price or a year.
    if percent < -100 or (not with_unit and percent >= 100):
        raise Unclear
    return percent, is_signed


def rating_of(statement: Statement, low: float, high: float) -> tuple[float, bool]:
    """Return a rating, which is a range's middle, and whether its sign is given. It must be on this scale."""
    if statement.scale not in (None, (low, high), (0, high)):
        raise Unclear
    for each in statement.quantities:
        is_on_scale = each.top in (None, high) and (not each.unit or (each.unit, low, high) == ("percent", 0, 100))
        ends = sorted((each.first, each.last))
        # A range that spans half of the scale is the instruction, repeated.
        if not is_on_scale or ends[0] < low or ends[1] > high or ends[1] - ends[0] >= (high - low) / 2:
            raise Unclear
    return the_one(each.middle for each in statement.quantities), any(each.is_signed for each in statement.quantities)


def rating_of_grade(scale: Scale, statements: Sequence[Statement]) -> float:
    """Return the rating that a broker's word stands for."""
    grade = the_one(word.grade for each in statements for word in each.words)
    if scale == RETURN or grade is None:
        raise Unclear
    low, high = scale
    return low + (high - low) * (1 + grade) / 2

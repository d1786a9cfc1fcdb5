"""A model's `scale`: ratings between two ends, or expected returns in percent."""

import math
from typing import Annotated, Final, Literal

from pydantic import BeforeValidator

from recall_pipeline.study.validators import lowered

RETURN: Final = "return"


def _is_finite_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def _two_ends_or_return(value: object) -> object:
    if lowered(value) == RETURN:
        return RETURN
    if not isinstance(value, list | tuple) or len(value) != 2 or not all(map(_is_finite_number, value)):
        raise ValueError('must be the lowest and the highest rating, such as [1, 5], or "return"')
    if value[0] >= value[1]:
        raise ValueError("must give the lower end first, as in [1, 5]; a higher rating means up")
    return value


Scale = Annotated[tuple[float, float] | Literal["return"], BeforeValidator(_two_ends_or_return)]


def written(number: float) -> str:
    return f"{number:.12g}"


def describe(scale: Scale) -> str:
    """Return what an answer on this scale is, as a noun phrase."""
    if scale == RETURN:
        return "a return in percent"
    return f"a rating from {written(scale[0])} to {written(scale[1])}"


def scale_label(scale: Scale) -> str:
    """Return the word that opens the line of an answer."""
    return "Return" if scale == RETURN else "Rating"


def scale_question(scale: Scale, yes_no: bool) -> str:
    """Return the sentence that asks for an answer on this scale. It is in the keys of stored replies."""
    if scale == RETURN:
        return "Give the return that you expect, in percent and with its sign."
    low, high = scale
    worst, best = ("surely no", "surely yes") if yes_no else ("strong sell", "strong buy")
    return (
        f"Give a rating from {written(low)} ({worst}) to {written(high)} ({best}), "
        f"where {written((low + high) / 2)} is neutral."
    )


def scale_instruction(scale: Scale, yes_no: bool) -> str:
    """Return the instruction for a model that writes its reply. It is in the keys of stored replies."""
    # With a form to fill in, such as "Rating: <1 to 5>", small models send the form back as it is.
    return f'{scale_question(scale, yes_no)} Reply with "{scale_label(scale)}:" and the number, and nothing else.'


def signal_on(scale: Scale, value: float) -> float | None:
    """Return a rating less the scale's middle, or a percentage as a fraction. A value off the scale gives None."""
    if not math.isfinite(value):
        return None
    if scale == RETURN:
        return round(value / 100, 14)
    low, high = scale
    return round(value - (low + high) / 2, 12) if low <= value <= high else None

"""What a chart shows, apart from how it is drawn."""

import datetime as dt
from dataclasses import dataclass, field
from typing import Literal

Scale = Literal["date", "number", "share", "growth"]


@dataclass(frozen=True)
class Line:
    """Dates are days since 1970."""

    label: str
    xs: list[float]
    ys: list[float]
    colour: int = 0
    dashed: bool = False


@dataclass(frozen=True)
class Chart:
    """`cutoffs` holds, for each colour that has one, a date to mark."""

    title: str
    caption: str
    x: Scale
    y: Scale
    lines: list[Line]
    cutoffs: list[tuple[int, dt.date]] = field(default_factory=list)

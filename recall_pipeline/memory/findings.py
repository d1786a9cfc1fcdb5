"""What the tests of memory found, as it is stored."""

import datetime as dt
from dataclasses import dataclass, field
from typing import Literal

from recall_pipeline.stats.changepoint import DateRange
from recall_pipeline.stats.estimates import Interval

Verdict = Literal["remembers", "suspect", "no sign", "untested"]


@dataclass(frozen=True)
class RecallRate:
    """`hits` is among the questions answered. `correlation` leaves out what seasons and trends give away."""

    rows: int
    answered: int
    subjects: int
    hits: Interval | None
    correlation: Interval | None


@dataclass(frozen=True)
class EffectiveCutoff:
    """The cutoff that a model is ranked by, and the `signs` that were found on the way to it.

    `end` is where its recall ends, and `falls_at` is where its edge falls after the declared cutoff. The rows up to
    `seen_until` are taken as ones that it may have seen. Those from there to the cutoff are a margin of safety.
    `untested_until` is its release, if the rows before that are not clean because its recall of them wasn't tested.
    Where a step down in its edge alone moved the cutoff, that is `step`, and `without_step` is the cutoff before it.
    """

    declared: dt.date
    cutoff: dt.date
    signs: list[str] = field(default_factory=list)
    end: DateRange | None = None
    recall_exposed: RecallRate | None = None
    recall_clean: RecallRate | None = None
    recalled_rows: list[int] = field(default_factory=list)  # One row of each subject that it is shown to recall.
    falls_at: DateRange | None = None
    seen_until: dt.date | None = None
    untested_until: dt.date | None = None
    step: DateRange | None = None
    without_step: dt.date | None = None


@dataclass(frozen=True)
class Drop:
    """A measure before the cutoff and after it. `excess` is the fall, less the control's if there is one."""

    exposed: float
    clean: float
    control_fall: float
    excess: Interval


@dataclass(frozen=True)
class Inflation:
    """`points` is in accuracy. `control` is a model's id, FORECASTER, or None where no control has any skill."""

    points: Interval
    ic: Drop
    sharpe: Drop | None
    control: str | None
    exposed_rows: int


@dataclass(frozen=True)
class Mask:
    """`cost` is the IC that masking takes away on clean rows."""

    status: Literal["holds", "leaks", "unchecked"]
    leaks: list[str]
    cost: Interval | None


@dataclass(frozen=True)
class Memory:
    """`reason` says what was found, what is ruled out, or what a test needs.

    `end` is where its recall ends, and `falls_at` is where its edge falls after its declared cutoff.
    """

    verdict: Verdict
    reason: str
    signs: list[str]
    cutoff: dt.date
    end: DateRange | None
    inflation: Inflation | None
    recall_exposed: RecallRate | None
    recall_clean: RecallRate | None
    mask: Mask | None
    falls_at: DateRange | None = None


FORECASTER = "a forecaster with no language model"

"""Whether a calibrator is trusted, as it is stored. Reading it needs no machine-learning library."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal

from recall_pipeline.stats.estimates import Interval

# Whether what looks memorised is what the model gets right. "likely" leans on clean rows, which may have been harder.
Link = Literal["shown", "likely", "faint", "none"]
LINKS_THAT_ARE_SIGNS = ("shown", "likely")


@dataclass(frozen=True)
class Placebo:
    """The calibrator's AUC at a false cutoff among the clean rows."""

    cutoff: dt.date
    auc: float


@dataclass(frozen=True)
class Trust:
    """Whether a calibrator may discount, and why. It is stored under the key `audit`.

    `roc` is the true-positive rate at evenly spaced false-positive rates. `score_range` is in z-scores.
    """

    trusted: bool
    reason: str
    auc: Interval
    roc: list[float]
    placebos: list[Placebo]
    text_auc: float | None
    link_exposed: Interval | None
    link_clean: Interval | None
    share_in_range: float
    clean_shift: float
    score_range: list[list[float]]
    link: Link = "none"

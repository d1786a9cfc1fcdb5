"""How much of a study a race leaves one model to be asked."""

import datetime as dt
from dataclasses import dataclass
from typing import Literal

import numpy as np

from recall_pipeline.stats.timeline import Timeline


@dataclass(frozen=True)
class RacePlace:
    """What one model is asked: the rows whose date's key is at most `share`.

    Only a leader is asked those up to `cutoff` too, and masked prompts, and has its prompts scored. An eliminated
    model was `behind` the model `ahead` by so much of the measure, after `dates` of its `clean_dates`.
    """

    role: Literal["leader", "finalist", "eliminated"]
    cutoff: dt.date
    share: float
    dates: int = 0
    clean_dates: int = 0
    round: int = 0
    ahead: str | None = None
    behind: float | None = None

    def rows(self, timeline: Timeline, date_keys: np.ndarray) -> np.ndarray:
        chosen = date_keys <= self.share
        return chosen if self.role == "leader" else chosen & timeline.clean(self.cutoff)

"""What the ranking found, as it is stored."""

import datetime as dt
from dataclasses import dataclass, field
from typing import Literal

from recall_pipeline.metrics.portfolio import Performance
from recall_pipeline.stats.estimates import Interval


@dataclass(frozen=True)
class Scores:
    """One signal over one period. `timing` is given beside an IC across subjects, and `portfolio` needs returns.

    `rows` counts those that the IC is computed from, and `traded_rows` those of the portfolio.
    """

    rows: int
    ic: Interval | None
    timing: Interval | None
    portfolio: Performance | None
    traded_rows: int = 0

    @property
    def sharpe(self) -> Interval | None:
        """Return the portfolio's Sharpe ratio with its interval, or None if there is no portfolio."""
        return self.portfolio.sharpe if self.portfolio else None


@dataclass(frozen=True)
class RankedModel:
    """`score` is in the leaderboard's measure. It comes from `rows` rows on `dates` dates, from `first` to `last`.

    Each other model is one that it is `tied_with`, is `beaten_by`, is `not_compared` with for lack of shared rows,
    or beats. With `has_stopped`, its answers end long before the study's rows do. With `is_fading`, its edge is
    mostly on the earlier half of its rows, where a leak past its cutoff would be.
    """

    model: str
    score: Interval
    accuracy: Interval | None
    beats_baseline: bool
    tied_with: list[str] = field(default_factory=list)
    rows: int = 0
    dates: int = 0
    first: dt.date | None = None
    last: dt.date | None = None
    beaten_by: list[str] = field(default_factory=list)
    not_compared: list[str] = field(default_factory=list)
    has_stopped: bool = False
    is_fading: bool = False


@dataclass(frozen=True)
class Challenge:
    """A model with few clean dates against the best of those with many, on the rows that they share.

    `gap` is in the leaderboard's measure, with more as better. It is None if they share too few rows.
    `more_dates` is about how many more would decide, if the gap is real, or None if they would take over ten years.
    """

    newcomer: str
    leader: str
    standing: Literal["ahead", "behind", "undecided"]
    dates: int = 0
    gap: Interval | None = None
    more_dates: int | None = None


@dataclass(frozen=True)
class Leaderboard:
    """`rows` and `dates` count those that any place is computed from, and `after` is the earliest cutoff.

    On those rows, `baseline` is the accuracy of always giving the commonest answer, and `to_beat` is the measure with
    no edge. `detectable_edge` is for the model with the most rows. `dates_to_separate` is how many more shared dates
    would tell the top two apart, if their gap is real. `trials` is how many variants the correction counted.
    """

    measure: str
    rows: int
    dates: int
    after: dt.date | None
    baseline_direction: int
    baseline: Interval
    to_beat: float
    places: list[RankedModel]
    detectable_edge: float | None
    dates_to_separate: int | None
    challenges: list[Challenge] = field(default_factory=list)
    trials: int = 0

    @property
    def has_one_window(self) -> bool:
        """Return whether all its models are judged on the same rows."""
        return all(place.rows == self.rows for place in self.places)

    @property
    def with_an_edge(self) -> list[RankedModel]:
        """Return the models whose edge is shown and is not fading, best first."""
        return [place for place in self.places if place.beats_baseline and not place.is_fading]
